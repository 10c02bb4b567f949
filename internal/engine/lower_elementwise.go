package engine

import (
	"math"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A formula builds an elementwise op from operands of one shape. A unary one ignores y.
type formula[T kernel.Float] func(x, y view[T]) view[T]

func listElementwiseFormulas[T kernel.Float]() map[opKind]formula[T] {
	unary := func(function func(dst, x backend.Array[T])) formula[T] {
		return func(x, _ view[T]) view[T] { return applyUnary(function, x) }
	}
	binary := func(function func(dst, x, y backend.Array[T])) formula[T] {
		return func(x, y view[T]) view[T] { return applyBinary(function, x, y) }
	}
	return map[opKind]formula[T]{
		kindAdd:            add[T],
		kindSub:            subtract[T],
		kindMul:            multiply[T],
		kindDiv:            binary(backend.Div[T]),
		kindMinimum:        binary(backend.Minimum[T]),
		kindMaximum:        binary(backend.Maximum[T]),
		kindLess:           binary(backend.Less[T]),
		kindLessOrEqual:    binary(backend.LessOrEqual[T]),
		kindEqual:          binary(backend.Equal[T]),
		kindGreater:        func(x, y view[T]) view[T] { return applyBinary(backend.Less[T], y, x) },
		kindGreaterOrEqual: func(x, y view[T]) view[T] { return applyBinary(backend.LessOrEqual[T], y, x) },
		kindNotEqual:       func(x, y view[T]) view[T] { return shift(scale(applyBinary(backend.Equal[T], x, y), -1), 1) },

		kindAbs:         unary(backend.Abs[T]),
		kindSign:        unary(backend.Sign[T]),
		kindSqrt:        unary(backend.Sqrt[T]),
		kindExp:         unary(backend.Exp[T]),
		kindExpm1:       unary(backend.Expm1[T]),
		kindLog:         unary(backend.Log[T]),
		kindLog1p:       unary(backend.Log1p[T]),
		kindSin:         unary(backend.Sin[T]),
		kindCos:         unary(backend.Cos[T]),
		kindTanh:        unary(backend.Tanh[T]),
		kindSigmoid:     unary(backend.Sigmoid[T]),
		kindSoftplus:    unary(backend.Softplus[T]),
		kindNeg:         func(x, _ view[T]) view[T] { return scale(x, -1) },
		kindLog2:        func(x, _ view[T]) view[T] { return scale(applyUnary(backend.Log[T], x), math.Log2E) },
		kindSquare:      func(x, _ view[T]) view[T] { return raiseToPower(x, 2) },
		kindCube:        func(x, _ view[T]) view[T] { return raiseToPower(x, 3) },
		kindInverse:     func(x, _ view[T]) view[T] { return raiseToPower(x, -1) },
		kindInverseSqrt: func(x, _ view[T]) view[T] { return raiseToPower(x, -0.5) },
	}
}

// lowerElementwiseOperands returns the children of n in its shape.
func (e *Engine[T]) lowerElementwiseOperands(n *gorgonia.Node) (operands []view[T]) {
	for _, child := range getChildren(n) {
		operand := e.lower(child)
		if operand.size() == 1 {
			operand.shape, operand.strides = n.Shape(), make([]int, n.Dims())
		}
		operands = append(operands, operand.reshape(n.Shape()...))
	}
	return operands
}

// lowerPower declines an exponent that is not a constant.
func lowerPower[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	operands := e.lowerElementwiseOperands(n)
	exponent, ok := operands[1].getConstant()
	if !ok || math.IsInf(float64(exponent), 0) {
		return view[T]{}, false
	}
	return raiseToPower(operands[0], float64(exponent)), true
}

func raiseToPower[T kernel.Float](x view[T], exponent float64) view[T] {
	switch {
	case exponent == 0:
		return newConstant[T](1, x.shape...)
	case exponent == 1:
		return x
	case exponent == 0.5:
		return applyUnary(backend.Sqrt[T], x)
	case exponent < 0:
		return applyBinary(backend.Div[T], newConstant[T](1, x.shape...), raiseToPower(x, -exponent))
	case math.Mod(exponent, 2) == 0:
		return raiseToPower(multiply(x, x), exponent/2)
	case math.Mod(exponent, 2) == 1:
		return multiply(x, raiseToPower(x, exponent-1))
	}
	return applyUnary(backend.Exp[T], scale(applyUnary(backend.Log[T], x), T(exponent)))
}

func add[T kernel.Float](x, y view[T]) view[T] {
	if constant, ok := x.getConstant(); ok {
		return shift(y, constant)
	}
	if constant, ok := y.getConstant(); ok {
		return shift(x, constant)
	}
	return applyElementwise(elementwiseSpec[T]{function: backend.Add[T], role: roleAdd}, x, y)
}

func subtract[T kernel.Float](x, y view[T]) view[T] {
	if constant, ok := y.getConstant(); ok {
		return shift(x, -constant)
	}
	return applyBinary(backend.Sub[T], x, y)
}

func multiply[T kernel.Float](x, y view[T]) view[T] {
	if constant, ok := x.getConstant(); ok {
		return scale(y, constant)
	}
	if constant, ok := y.getConstant(); ok {
		return scale(x, constant)
	}
	return applyBinary(backend.Mul[T], x, y)
}

func scale[T kernel.Float](x view[T], factor T) view[T] {
	if factor == 1 {
		return x
	}
	return applyUnary(func(dst, x backend.Array[T]) { backend.Scale(dst, x, backend.Constant(factor)) }, x)
}

func shift[T kernel.Float](x view[T], term T) view[T] {
	return applyUnary(func(dst, x backend.Array[T]) { backend.Shift(dst, x, backend.Constant(term)) }, x)
}
