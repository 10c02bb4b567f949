package definitions

import "github.com/sinkflow/sinkflow/internal/kernel/gen/ir"

func defineBasic(area *ir.Area) {
	area.Define("Sum", "returns Σ x.", func(k *ir.Kernel) { k.ReduceSum("total", k.Load("x")) })
	area.Define("Dot", "returns Σ x·y.", func(k *ir.Kernel) { k.ReduceSum("total", k.Load("x").Mul(k.Load("y"))) })
	area.Define("Max", "returns the largest x, ignoring NaN.", func(k *ir.Kernel) { k.ReduceMax("maximum", k.Load("x")) })
	area.Define("Fill", "sets every element of dst to a.", func(k *ir.Kernel) { k.Store("dst", k.LoadScalar("a")) })
	area.Define("Scale", "sets dst = a·x.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Mul(k.LoadScalar("a"))) })
	area.Define("Shift", "sets dst = x + a.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Add(k.LoadScalar("a"))) })
	area.Define("Axpy", "adds a·x to y.", func(k *ir.Kernel) { k.Accumulate("y", k.Load("x").Mul(k.LoadScalar("a"))) })
	area.Define("Add", "sets dst = x + y.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Add(k.Load("y"))) })
	area.Define("Sub", "sets dst = x - y.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Sub(k.Load("y"))) })
	area.Define("Mul", "sets dst = x·y.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Mul(k.Load("y"))) })
	area.Define("AddMul", "adds x·y to sum.", func(k *ir.Kernel) { k.Accumulate("sum", k.Load("x").Mul(k.Load("y"))) })
	area.Define("Div", "sets dst = x/y.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Div(k.Load("y"))) })
	area.Define("Sqrt", "sets dst = √x.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Sqrt()) })
	area.Define("Exp", "sets dst = exp(x). Subnormal results may be flushed to zero.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Exp()) })
	area.Define("Log", "sets dst = log(x). A subnormal x may count as zero.", func(k *ir.Kernel) { k.Store("dst", k.Load("x").Log()) })
}
