package engine

import (
	"math"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// rejectIncorrectOp fails for the ops that Gorgonia gets wrong and that no rule corrects.
func rejectIncorrectOp(n *gorgonia.Node) {
	switch kind, isDifferentiated := getKind(n), n.Deriv() != nil; {
	case kind == kindOuter && isDifferentiated:
		failf("gorgonia.OuterProd has a wrong gradient; multiply a column by a row with gorgonia.Mul")
	case kind == kindSparsemax && isDifferentiated && getAxis(n) != -1 && getAxis(n) != n.Dims()-1:
		failf("gorgonia.Sparsemax has a wrong gradient on axis %d; transpose that axis to the end", getAxis(n))
	case kind == kindByIndices && isDifferentiated && getAxis(n) != 0:
		failf("gorgonia.ByIndices has a wrong gradient on axis %d; transpose that axis to the front", getAxis(n))
	case kind == kindLog:
		// gorgonia.LogSumExp builds log(Σ exp(x − max x) + max x).
		path := followFirstChildren(n, kindLog, kindAdd, kindSum, kindExp, kindSub)
		if path != nil && getKind(getChildren(path[1])[1]) == kindMax && getChildren(path[1])[1] == getChildren(path[4])[1] {
			failf("gorgonia.LogSumExp has a wrong value; build it from Max, Exp, Sum and Log")
		}
	}
}

// correctInverseSqrtGradient replaces Gorgonia's −dy/(2y³), for y = x^−½, by −dy·y³/2.
func correctInverseSqrtGradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	quotient := getChildren(n)[0]
	if getKind(quotient) != kindDiv || getKind(getChildren(quotient)[1]) != kindMul {
		return view[T]{}, false
	}
	dy, factors := getChildren(quotient)[0], getChildren(getChildren(quotient)[1])
	path := followFirstChildren(factors[1], kindCube, kindInverseSqrt)
	if path == nil || path[1].Deriv() != dy || !isConstantEqualTo[T](factors[0], 2) {
		return view[T]{}, false
	}
	return scale(multiply(e.lower(dy).reshape(n.Shape()...), e.lower(path[0]).reshape(n.Shape()...)), -0.5), true
}

// correctLog2Gradient replaces Gorgonia's dy/(x/ln 2), for y = log₂ x, by dy/(x·ln 2).
func correctLog2Gradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	dy, divisor := getChildren(n)[0], getChildren(n)[1]
	if getKind(divisor) != kindDiv || !isConstantEqualTo[T](getChildren(divisor)[1], math.Ln2) {
		return view[T]{}, false
	}
	x := getChildren(divisor)[0]
	if e.findParent(x, kindLog2, func(y *gorgonia.Node) bool { return y.Deriv() == dy }) == nil {
		return view[T]{}, false
	}
	return applyBinary(backend.Div[T], e.lower(dy).reshape(n.Shape()...), scale(e.lower(x).reshape(n.Shape()...), math.Ln2)), true
}

// correctDropoutGradient replaces Gorgonia's dy/p, where dy/(1 − p) is correct,
// by dy·y/x. Where x is 0 the mask is unknown, and its expectation, 1, is used.
func correctDropoutGradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	operands := e.lowerElementwiseOperands(n)
	x, y, dy := operands[0], operands[1], operands[2]
	isZero := applyBinary(backend.Equal[T], x, newConstant[T](0, x.shape...))
	return multiply(dy, applyBinary(backend.Div[T], add(y, isZero), add(x, isZero)))
}
