package formula

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A function names a pair of elementwise kernels.
type function string

// Functions that the compiler uses and formulas cannot name.
const (
	identity       function = "(identity)"
	square         function = "(square)"
	reciprocal     function = "(reciprocal)"
	product        function = "(product)"
	squaredProduct function = "(squared product)"
	power          function = "(power)"
	less           function = "(less)"
	lessOrEqual    function = "(less or equal)"
	equal          function = "(equal)"
	logNormalCDF   function = "(log normal CDF)"
	// logNormalizer is logaddexp where it does not form a mixture.
	logNormalizer function = "(log normalizer)"
	// The barriers are 0 for a non-negative argument. Otherwise supportBarrier is -Inf, and
	// domainBarrier is NaN, which also invalidates any mixture that contains it.
	supportBarrier function = "(support barrier)"
	domainBarrier  function = "(domain barrier)"
	// recurrence is not elementwise, and has no kernels: see recurrenceStage.
	recurrence function = "(recurrence)"
)

type kernels[T kernel.Float] struct {
	arity           int
	forward         func(out backend.Array[T], args []backend.Array[T])
	withDerivatives func(out backend.Array[T], derivatives, args []backend.Array[T])
}

// bindKernels returns the kernels of each function.
func bindKernels[T kernel.Float]() map[function]kernels[T] {
	type array = backend.Array[T]
	bindBarrier := func(penalty float64) kernels[T] {
		return bindLinear(1, 0, func(out array, x []array) { backend.Barrier(out, x[0], backend.Constant(T(penalty))) })
	}
	bindComparison := func(compare func(out, x, y array)) kernels[T] {
		return bindLinear(2, 0, func(out array, x []array) { compare(out, x[0], x[1]) })
	}
	return map[function]kernels[T]{
		"abs":       bindUnary(backend.Abs[T], backend.AbsWithDerivatives),
		"cos":       bindUnary(backend.Cos[T], backend.CosWithDerivatives),
		"exp":       bindUnary(backend.Exp[T], backend.ExpWithDerivatives),
		"expm1":     bindUnary(backend.Expm1[T], backend.Expm1WithDerivatives),
		"lgamma":    bindUnary(backend.LogGamma[T], backend.LogGammaWithDerivatives),
		"log":       bindUnary(backend.Log[T], backend.LogWithDerivatives),
		"log1p":     bindUnary(backend.Log1p[T], backend.Log1pWithDerivatives),
		"logaddexp": bindBinary(backend.LogAddExp[T], backend.LogAddExpWithDerivatives),
		"max":       bindBinary(backend.Maximum[T], backend.MaximumWithDerivatives),
		"min":       bindBinary(backend.Minimum[T], backend.MinimumWithDerivatives),
		"sigmoid":   bindUnary(backend.Sigmoid[T], backend.SigmoidWithDerivatives),
		"sin":       bindUnary(backend.Sin[T], backend.SinWithDerivatives),
		"softplus":  bindUnary(backend.FormulaSoftplus[T], backend.FormulaSoftplusWithDerivatives),
		"sqrt":      bindUnary(backend.Sqrt[T], backend.SqrtWithDerivatives),
		"tanh":      bindUnary(backend.Tanh[T], backend.TanhWithDerivatives),
		"where":     bindTernary(backend.Where[T], backend.WhereWithDerivatives),

		identity:       bindLinear(1, 1, func(out array, x []array) { backend.Copy(out, x[0]) }),
		square:         bindUnary(backend.FormulaSquare[T], backend.FormulaSquareWithDerivatives),
		reciprocal:     bindUnary(backend.FormulaReciprocal[T], backend.FormulaReciprocalWithDerivatives),
		product:        bindBinary(backend.Mul[T], backend.MulWithDerivatives),
		squaredProduct: bindBinary(backend.SquaredProduct[T], backend.SquaredProductWithDerivatives),
		power:          bindTernary(backend.SignedPower[T], backend.SignedPowerWithDerivatives),
		less:           bindComparison(backend.Less),
		lessOrEqual:    bindComparison(backend.LessOrEqual),
		equal:          bindComparison(backend.Equal),
		logNormalCDF:   bindUnary(backend.LogNormalCDF[T], backend.LogNormalCDFWithDerivatives),
		logNormalizer:  bindBinary(backend.LogAddExp[T], backend.LogAddExpWithDerivatives),
		supportBarrier: bindBarrier(math.Inf(-1)),
		domainBarrier:  bindBarrier(math.NaN()),
	}
}

func bindUnary[T kernel.Float](forward func(out, x backend.Array[T]), withDerivatives func(out, dx, x backend.Array[T])) kernels[T] {
	return kernels[T]{
		1,
		func(out backend.Array[T], x []backend.Array[T]) { forward(out, x[0]) },
		func(out backend.Array[T], d, x []backend.Array[T]) { withDerivatives(out, d[0], x[0]) },
	}
}

func bindBinary[T kernel.Float](forward func(out, x, y backend.Array[T]), withDerivatives func(out, dx, dy, x, y backend.Array[T])) kernels[T] {
	return kernels[T]{
		2,
		func(out backend.Array[T], x []backend.Array[T]) { forward(out, x[0], x[1]) },
		func(out backend.Array[T], d, x []backend.Array[T]) { withDerivatives(out, d[0], d[1], x[0], x[1]) },
	}
}

func bindTernary[T kernel.Float](forward func(out, x, y, z backend.Array[T]), withDerivatives func(out, dx, dy, dz, x, y, z backend.Array[T])) kernels[T] {
	return kernels[T]{
		3,
		func(out backend.Array[T], x []backend.Array[T]) { forward(out, x[0], x[1], x[2]) },
		func(out backend.Array[T], d, x []backend.Array[T]) {
			withDerivatives(out, d[0], d[1], d[2], x[0], x[1], x[2])
		},
	}
}

// bindLinear binds a function whose derivative in every argument is constant almost everywhere.
func bindLinear[T kernel.Float](arity int, derivative T, forward func(backend.Array[T], []backend.Array[T])) kernels[T] {
	return kernels[T]{arity, forward, func(out backend.Array[T], derivatives, args []backend.Array[T]) {
		forward(out, args)
		for _, d := range derivatives {
			backend.Fill(d, backend.Constant(derivative))
		}
	}}
}

// float64Kernels holds the kernels that data is folded with.
var float64Kernels = bindKernels[float64]()

// apply applies f to args: at once if they are all data, and otherwise as a step.
func (f function) apply(args ...value) value {
	n := getBroadcastLength(args)
	if f == "log" && len(args[0].parts) > 1 {
		// logaddexp cannot underflow, and shows the components of a mixture to ListBranches.
		if exponents := args[0].listExponents(); exponents != nil {
			total := exponents[0]
			for _, exponent := range exponents[1:] {
				total = function("logaddexp").apply(total, exponent)
			}
			return total.broadcast(n)
		}
	}
	if slices.ContainsFunc(args, func(arg value) bool { return !arg.isData() }) {
		firstIndices, groups := findRepeatedElements(args)
		if len(firstIndices) == len(groups) {
			return newStep(f, args...).value()
		}
		reduced := make([]value, len(args))
		for i, arg := range args {
			if reduced[i] = arg; arg.length > 1 {
				reduced[i] = arg.gather(firstIndices)
			}
		}
		return f.apply(reduced...).gather(groups)
	}
	numbers := make([]backend.Array[float64], len(args))
	for i, arg := range args {
		numbers[i] = backend.FromVector(broadcastSeries[float64](arg.offset, n))
	}
	result := make([]float64, n)
	float64Kernels[f].forward(backend.FromVector(result), numbers)
	return constant(result...)
}

// findRepeatedElements finds the elements that must be equal because args vary only by one index, as in
// tau*eta[group]. It returns each group's first element and each element's group, or nothing.
func findRepeatedElements(args []value) (firstIndices, groups []int) {
	var index []int
	for _, arg := range args {
		if len(arg.offset) > 1 {
			return nil, nil
		}
		for _, p := range arg.parts {
			if index == nil && len(p.rows) > 1 {
				index = p.rows
			}
			if len(p.weights) > 1 || len(p.rows) > 1 && !slices.Equal(p.rows, index) {
				return nil, nil
			}
		}
	}
	groupOf := map[int]int{}
	for i, row := range index {
		if _, seen := groupOf[row]; !seen {
			groupOf[row], firstIndices = len(firstIndices), append(firstIndices, i)
		}
		groups = append(groups, groupOf[row])
	}
	return firstIndices, groups
}

func (v value) raiseTo(exponent value) value {
	sign := constant(math.NaN()) // of a negative number raised to the exponent
	switch {
	case v.isData() && exponent.isData():
		return v.mapCoefficients(exponent, math.Pow)
	case !exponent.isData():
	case exponent.length == 1 && exponent.offset[0] == 2:
		return v.square()
	default:
		sign = constant(-1).mapCoefficients(exponent, math.Pow)
	}
	return power.apply(v, exponent, sign)
}

// square returns v². The square of a product, as in a normal density, is one step.
func (v value) square() value {
	if len(v.parts) == 1 && !slices.ContainsFunc(v.offset, func(x float64) bool { return x != 0 }) {
		if p := v.parts[0]; p.source.function == product && p.readsAllElements() {
			weights := value{length: v.length, offset: p.weights}
			return squaredProduct.apply(p.source.args[0].multiply(weights), p.source.args[1])
		}
	}
	return square.apply(v)
}
