package definitions

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// defineDensities defines the functions of the formula language, in terms of which its densities are
// written. Each has a kernel that gives the value and the derivatives. A kernel for the value alone
// is defined here only if no other area has it.
func defineDensities(area *ir.Area) {
	defineDerivative := func(name string, f func(x *ir.Value) *ir.Value) {
		defineWithDerivatives(area, name, func(x []*ir.Value) *ir.Value { return f(x[0]) }, "x")
	}
	defineDerivative("Abs", (*ir.Value).Abs)
	defineDerivative("Exp", (*ir.Value).Exp)
	defineDerivative("Expm1", (*ir.Value).Expm1)
	defineDerivative("Log", (*ir.Value).Log)
	defineDerivative("Log1p", (*ir.Value).Log1p)
	defineDerivative("Sin", (*ir.Value).Sin)
	defineDerivative("Cos", (*ir.Value).Cos)
	defineDerivative("Tanh", (*ir.Value).Tanh)
	defineDerivative("Sigmoid", (*ir.Value).Sigmoid)
	// The derivative at 0 is taken as 0, so that a row in which data make x zero has a finite gradient.
	defineDerivative("Sqrt", func(x *ir.Value) *ir.Value {
		return x.Sqrt().WithDerivative(x, ir.Select(x.Equal(0), 0, x.Sqrt().DivideInto(0.5)))
	})
	maximum := func(x, y *ir.Value) *ir.Value { return ir.Select(y.IsNumber(), x.Max(y), y) }
	defineWithDerivatives(area, "Maximum", func(x []*ir.Value) *ir.Value { return maximum(x[0], x[1]) }, "x", "y")
	defineWithDerivatives(area, "Minimum", func(x []*ir.Value) *ir.Value { return maximum(x[0].Neg(), x[1].Neg()).Neg() }, "x", "y")
	defineWithDerivatives(area, "Mul", func(x []*ir.Value) *ir.Value { return x[0].Mul(x[1]) }, "x", "y")

	defineUnary := func(name, formula string, f func(x *ir.Value) *ir.Value) {
		defineFunction(area, name, formula, func(x []*ir.Value) *ir.Value { return f(x[0]) }, "x")
	}
	defineBinary := func(name, formula string, f func(x, y *ir.Value) *ir.Value) {
		defineFunction(area, name, formula, func(x []*ir.Value) *ir.Value { return f(x[0], x[1]) }, "x", "y")
	}
	defineUnary("FormulaSquare", "x²", (*ir.Value).Square)
	defineUnary("FormulaReciprocal", "1/x", func(x *ir.Value) *ir.Value { return x.DivideInto(1) })
	defineUnary("FormulaSoftplus", "log(1 + exp(x))", func(x *ir.Value) *ir.Value {
		return x.Max(0).Add(computeSoftplusExcess(x)).WithDerivative(x, x.Sigmoid())
	})
	defineUnary("LogGamma", "log Γ(x), or NaN for x < 0", computeLogGamma)
	defineUnary("LogNormalCDF", "log Φ(x)", computeLogNormalCDF)
	defineBinary("SquaredProduct", "(x·y)²", func(x, y *ir.Value) *ir.Value { return x.Mul(y).Square() })
	defineBinary("LogAddExp", "log(exp(x) + exp(y))", func(x, y *ir.Value) *ir.Value {
		difference := ir.Select(x.Equal(y), 0, x.Sub(y)) // both may be -Inf
		// A ratio below exp(-60) counts as 0, as arithmetic on subnormal numbers is slow.
		difference = difference.Mul(ir.Select(difference.Abs().Less(60), 1, math.Inf(1)))
		sum := x.Max(y).Add(computeSoftplusExcess(difference))
		return sum.WithDerivative(x, difference.Sigmoid()).Add(x.Kernel.ToValue(0).WithDerivative(y, difference.Neg().Sigmoid()))
	})
	defineFunction(area, "SignedPower", "|x|ʸ, times sign where x < 0", func(args []*ir.Value) *ir.Value {
		x, y, sign := args[0], args[1], args[2]
		magnitude := ir.Select(x.Equal(0), 1, x.Abs()).Log().Mul(y).Exp()
		powerOfZero := ir.Select(y.Greater(0), 0, ir.Select(y.Less(0), math.Inf(1), 1))
		return ir.Select(x.Equal(0), powerOfZero, magnitude.Mul(ir.Select(x.Less(0), sign, 1)))
	}, "x", "y", "sign")
	defineFunction(area, "Where", "x where condition is not 0, and y elsewhere", func(args []*ir.Value) *ir.Value {
		return ir.Select(args[0].Equal(0), args[2], args[1])
	}, "condition", "x", "y")

	area.Define("Barrier", "sets dst = 0 where x ≥ 0, and penalty elsewhere.", func(k *ir.Kernel) {
		k.Store("dst", ir.Select(k.Load("x").GreaterEqual(0), 0, k.LoadScalar("penalty")))
	})
	// A branch that does not affect the result may have an undefined derivative.
	applyChainRule := func(k *ir.Kernel) *ir.Value {
		derivative, dy := k.Load("derivative"), k.Load("dy")
		return ir.Select(dy.Equal(0), 0, derivative.Mul(dy))
	}
	area.Define("ApplyChainRule", "sets dx = derivative·dy, or 0 where dy is 0.", func(k *ir.Kernel) { k.Store("dx", applyChainRule(k)) })
	area.Define("AccumulateChainRule", "adds derivative·dy to dx where dy is not 0.", func(k *ir.Kernel) { k.Accumulate("dx", applyChainRule(k)) })
}

// defineFunction defines a function's kernel, and one that also gives its derivatives.
func defineFunction(area *ir.Area, name, formula string, f func(args []*ir.Value) *ir.Value, argNames ...string) {
	area.Define(name, "sets dst = "+formula+".", func(k *ir.Kernel) { k.Store("dst", f(loadArguments(k, argNames))) })
	defineWithDerivatives(area, name, f, argNames...)
}

func defineWithDerivatives(area *ir.Area, name string, f func(args []*ir.Value) *ir.Value, argNames ...string) {
	area.Define(name+"WithDerivatives", "is "+name+", and also gives the derivative in each argument.", func(k *ir.Kernel) {
		args := loadArguments(k, argNames)
		result := f(args)
		k.Store("dst", result)
		for i, derivative := range ir.ComputeGradients([]ir.Seed{ir.NewSeed(result, 1)}, args...) {
			k.Store(argNames[i]+"Derivative", derivative)
		}
	})
}

func loadArguments(k *ir.Kernel, names []string) (args []*ir.Value) {
	for _, name := range names {
		args = append(args, k.Load(name))
	}
	return args
}

// computeLogNormalCDF writes erfc(z), for z = |x|/√2, as t·exp(P(2t - 1) - z²) with t = 2/(2 + z).
// P is a Chebyshev interpolant on [-1, 1], with an error of 4e-16, or 2e-7 in float32.
func computeLogNormalCDF(x *ir.Value) *ir.Value {
	t := x.Abs().Mul(1 / math.Sqrt2).Add(2).DivideInto(2)
	s := t.Mul(2).Sub(1)
	p := s.Polynomial(
		-0.6717940840566923, 0.6726432239776576, 0.047343306841898185, -0.04689561023126843, -0.009872689365754328,
		0.00882493855975445, 0.0017589335383343834, -0.002345812534455851, -0.00014624658593819772, 0.0006736790125595953,
		-9.373724844136099e-05, -0.00017430363340430627, 7.141197420995916e-05, 3.174564452587232e-05, -3.0223285604111394e-05,
		1.4209509994658064e-07, 8.63948536674404e-06, -2.965932985910632e-06, -1.3853380961247155e-06, 1.2851059663435587e-06,
		-5.745724111914076e-08, -2.9024439955999927e-07, 8.354694238740855e-08, 2.992327305770758e-08, -1.3791307091711107e-08,
	).WithFloat32Form(s.Polynomial(
		-0.6717940836784178, 0.6726430208570031, 0.0473433338506981, -0.046885404630513945, -0.009874861753246453,
		0.0087412051769649, 0.0017782677965962291, -0.0020981557017241866, -0.0002087448395630227, 0.000355556846462258,
	))
	// The tail probability Φ(-|x|) is ratio·gaussian.
	logRatio, logGaussian := t.Mul(0.5).Log().Add(p), x.Square().Mul(-0.5)
	logTail := logRatio.Add(logGaussian)
	result := ir.Select(x.Less(0), logTail, logTail.Exp().Neg().Log1p())
	logDerivative := ir.Select(x.Less(0), logRatio.Neg(), logGaussian.Sub(result))
	return result.WithDerivative(x, logDerivative.Exp().Mul(1/math.Sqrt(2*math.Pi)))
}

// computeSoftplusExcess returns log(1 + e) for e = exp(-|x|), as k·log 2 + 2·atanh((e - k)/(e + 2 + k)) with k
// 0 or 1. Logistic regressions and mixtures spend their time here, and since e is at most 1, this
// needs half the dependent instructions of log1p.
func computeSoftplusExcess(x *ir.Value) *ir.Value {
	e := x.Abs().Neg().Exp()
	k := ir.Select(e.Less(math.Sqrt2-1), 0, 1)
	s := e.Sub(k).Div(e.Add(k.Add(2)))
	square := s.Abs().Max(1e-8).Square() // never subnormal
	fourth := square.Square()
	even, odd := fourth.Polynomial(2, 2.0/5, 2.0/9, 2.0/13, 2.0/17), fourth.Polynomial(2.0/3, 2.0/7, 2.0/11, 2.0/15, 2.0/19)
	series := odd.Mul(square).Add(even).WithFloat32Form(square.Polynomial(2, 2.0/3, 2.0/5, 2.0/7, 2.0/9))
	return series.Mul(s).Add(k.Mul(math.Ln2))
}

// computeLogGamma evaluates Stirling's series at z = x + 8, less log x(x+1)…(x+7). Each factor is divided by z,
// so that the product cannot overflow.
func computeLogGamma(x *ir.Value) *ir.Value {
	const shift = 8
	z := x.Add(shift)
	r := z.DivideInto(1)
	factors := x.Kernel.ToValue(1)
	for i := range shift {
		factors = factors.Mul(x.Add(i).Mul(r))
	}
	series := r.Square().Polynomial(1.0/12, -1.0/360, 1.0/1260, -1.0/1680, 1.0/1188, -691.0/360360, 1.0/156).Mul(r)
	result := x.Sub(0.5).Mul(z.Log()).Sub(z).Add(math.Log(2*math.Pi) / 2).Add(series).Sub(factors.Log())
	return ir.Select(x.Less(0), math.NaN(), result)
}
