package engine

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// An elementwiseSpec computes a value from one or two operands.
type elementwiseSpec[T kernel.Float] struct {
	function func(dst, x, y backend.Array[T])
	role     epilogueRole
	// cols is the row length that the operands' strides require, or 0 if they
	// are all dense or uniform.
	cols int
	// originalOperands are the operands before their conversion to rank 2.
	originalOperands []view[T]
}

func applyUnary[T kernel.Float](function func(dst, x backend.Array[T]), x view[T]) view[T] {
	return applyElementwise(elementwiseSpec[T]{function: func(dst, x, _ backend.Array[T]) { function(dst, x) }}, x)
}

func applyBinary[T kernel.Float](function func(dst, x, y backend.Array[T]), x, y view[T]) view[T] {
	return applyElementwise(elementwiseSpec[T]{function: function}, x, y)
}

// applyElementwise returns the spec's result for operands of one shape. It
// folds constants, and computes only once along an axis that all operands repeat.
func applyElementwise[T kernel.Float](spec elementwiseSpec[T], operands ...view[T]) view[T] {
	fullShape := operands[0].shape
	x, isConstantX := operands[0].getConstant()
	y, isConstantY := operands[len(operands)-1].getConstant()
	if isConstantX && isConstantY {
		cells := backend.FromSlice([]T{0, x, y}, 3, 1)
		spec.function(cells.Row(0), cells.Row(1), cells.Row(2))
		return newConstant(cells.Slice()[0], fullShape...)
	}
	operands = slices.Clone(operands)
	for axis := range fullShape {
		if !slices.ContainsFunc(operands, func(x view[T]) bool { return x.strides[axis] != 0 }) {
			for i := range operands {
				operands[i] = operands[i].slice(axis, 0, 1, 0)
			}
		}
	}
	shape := operands[0].shape
	v := &value[T]{name: "elementwise op", size: op.Size(shape), elementwise: &spec}
	v.operationCount, spec.originalOperands = float64(v.size), operands

	rowAxisCount := 0
	if slices.ContainsFunc(operands, func(x view[T]) bool { return !x.isDense() && !x.isScalarBroadcast() }) {
		rowAxisCount = chooseRowAxisCount(operands)
		spec.cols = op.Size(shape[rowAxisCount:])
	}
	for _, operand := range operands {
		matrix, _ := convertToMatrix(operand, rowAxisCount)
		v.operands = append(v.operands, matrix)
	}
	return v.viewAs(shape...).broadcast(fullShape...)
}

// chooseRowAxisCount returns how many leading axes to merge into rows so that
// the operands need the least copying.
func chooseRowAxisCount[T kernel.Float](operands []view[T]) (best int) {
	leastCopied := -1
	for rowAxisCount := range len(operands[0].shape) + 1 {
		totalCopied := 0
		for _, operand := range operands {
			_, copiedCount := convertToMatrix(operand, rowAxisCount)
			totalCopied += copiedCount
		}
		if leastCopied < 0 || totalCopied < leastCopied {
			best, leastCopied = rowAxisCount, totalCopied
		}
	}
	return best
}

// convertToMatrix merges the first rowAxisCount axes of x into rows and the
// others into columns, and returns how many elements it copies for that.
func convertToMatrix[T kernel.Float](x view[T], rowAxisCount int) (matrix view[T], copiedCount int) {
	rows, cols := op.Size(x.shape[:rowAxisCount]), op.Size(x.shape[rowAxisCount:])
	if matrix, ok := x.tryReshape(rows, cols); ok {
		return matrix, 0
	}
	firstColumn := view[T]{x.source, x.offset, x.shape[:rowAxisCount], x.strides[:rowAxisCount]}
	firstRow := view[T]{x.source, x.offset, x.shape[rowAxisCount:], x.strides[rowAxisCount:]}
	switch {
	case firstRow.isScalarBroadcast():
		return firstColumn.reshape(rows, 1).broadcast(rows, cols), rows
	case firstColumn.isScalarBroadcast():
		return firstRow.reshape(1, cols).broadcast(rows, cols), cols
	}
	return x.reshape(rows, cols), rows * cols
}
