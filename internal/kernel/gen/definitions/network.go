package definitions

import "github.com/sinkflow/sinkflow/internal/kernel/gen/ir"

// defineNetwork defines the kernels that Gorgonia's elementwise ops and pooling are lowered to.
func defineNetwork(area *ir.Area) {
	defineUnary := func(name, formula string, f func(x *ir.Value) *ir.Value) {
		area.Define(name, "sets dst = "+formula+".", func(k *ir.Kernel) { k.Store("dst", f(k.Load("x"))) })
	}
	defineBinary := func(name, formula string, f func(x, y *ir.Value) *ir.Value) {
		area.Define(name, "sets dst = "+formula+".", func(k *ir.Kernel) { k.Store("dst", f(k.Load("x"), k.Load("y"))) })
	}
	defineUnary("Abs", "|x|", (*ir.Value).Abs)
	defineUnary("Expm1", "exp(x) - 1", (*ir.Value).Expm1)
	defineUnary("Log1p", "log(1 + x)", (*ir.Value).Log1p)
	defineUnary("Sin", "sin(x)", (*ir.Value).Sin)
	defineUnary("Cos", "cos(x)", (*ir.Value).Cos)
	defineUnary("Tanh", "tanh(x)", (*ir.Value).Tanh)
	defineUnary("Sigmoid", "1/(1 + exp(-x))", (*ir.Value).Sigmoid)
	defineUnary("Softplus", "log(1 + exp(x))", func(x *ir.Value) *ir.Value { return x.Max(0).Add(x.Abs().Neg().Exp().Log1p()) })
	defineUnary("ReLU", "max(x, 0)", func(x *ir.Value) *ir.Value { return x.Max(0) })
	defineUnary("Sign", "the sign of x: -1, 0 or 1", func(x *ir.Value) *ir.Value {
		return ir.Select(x.Less(0), -1, ir.Select(x.Greater(0), 1, x))
	})

	defineBinary("Maximum", "max(x, y), or NaN if either is", func(x, y *ir.Value) *ir.Value { return ir.Select(y.IsNumber(), x.Max(y), y) })
	defineBinary("Minimum", "min(x, y), or NaN if either is", func(x, y *ir.Value) *ir.Value { return ir.Select(y.IsNumber(), x.Min(y), y) })
	defineBinary("Less", "1 where x < y, and 0 elsewhere", func(x, y *ir.Value) *ir.Value { return ir.Select(x.Less(y), 1, 0) })
	defineBinary("LessOrEqual", "1 where x ≤ y, and 0 elsewhere", func(x, y *ir.Value) *ir.Value { return ir.Select(x.LessEqual(y), 1, 0) })
	defineBinary("Equal", "1 where x = y, and 0 elsewhere", func(x, y *ir.Value) *ir.Value { return ir.Select(x.Equal(y), 1, 0) })

	area.Define("ReLUBackward", "sets dx = dy where y is positive, and 0 elsewhere.", func(k *ir.Kernel) {
		k.Store("dx", ir.Select(k.Load("y").Greater(0), k.Load("dy"), 0))
	})
	area.Define("MaxPoolBackward", "moves dy into dx where x equals the maximum y, so that no later tap gets it.", func(k *ir.Kernel) {
		dy, isMaximum := k.Load("dy"), k.Load("x").Equal(k.Load("y"))
		k.Accumulate("dx", ir.Select(isMaximum, dy, 0))
		k.Store("dy", ir.Select(isMaximum, 0, dy))
	})
}
