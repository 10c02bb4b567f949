package backend

import (
	"fmt"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Scalar is a kernel's parameter that is the same along a row.
type Scalar[T kernel.Float] struct {
	value T
	array *Array[T]
}

// Constant returns the scalar that is value in every row.
func Constant[T kernel.Float](value T) Scalar[T] { return Scalar[T]{value: value} }

// AsScalar returns the scalar that is read, when the kernel runs, from an array
// of 1×1 or rows×1.
func (a *Array[T]) AsScalar() Scalar[T] { return Scalar[T]{array: a} }

func (s Scalar[T]) isUniform() bool { return s.array == nil || s.array.Rows == 1 }

func (s Scalar[T]) getValue(row int) T {
	switch {
	case s.array == nil:
		return s.value
	case s.array.Rows == 1:
		return s.array.host[0]
	}
	return s.array.host[row*s.array.RowStride]
}

// planHostLoop checks the operands of an elementwise kernel, and returns the
// count and length of its calls: one call if mergeRows and all arrays are dense.
func planHostLoop[T kernel.Float](mergeRows bool, arrays ...*Array[T]) (rows, cols int) {
	rows, cols = arrays[0].Rows, arrays[0].Cols
	for _, a := range arrays {
		if a.Rows != rows || a.Cols != cols || !a.hasContiguousRows() || a.buffer != nil {
			panic(fmt.Sprintf("backend: expected a %d×%d host array with contiguous rows, got %v", rows, cols, *a))
		}
		mergeRows = mergeRows && a.RowStride == cols
	}
	if mergeRows {
		return 1, rows * cols
	}
	return rows, cols
}

func (a *Array[T]) getHostRow(row, length int) []T { return a.host[row*a.RowStride:][:length] }

// groupOperands holds the groups of a kernel call, and its groupSize.
type groupOperands[T kernel.Float] struct {
	arrays []*Array[T]
	size   int
}

// checkGroup checks the shape of a group operand, and that it is on the host if other is nil.
func (a *Array[T]) checkGroup(rows, cols int, other *buffer) {
	if a.Rows != rows || a.Cols != cols || !a.hasContiguousRows() || (a.buffer == nil) != (other == nil) {
		panic(fmt.Sprintf("backend: expected a %d×%d group with contiguous rows, got %v", rows, cols, *a))
	}
}

func (a *Array[T]) getHostGroup(firstRow int) kernel.Group[T] {
	return kernel.Group[T]{Data: a.host[firstRow*a.RowStride:], Stride: a.RowStride}
}

// storeReduction puts the result of one row in a host array of 1×1 or rows×1.
func (a *Array[T]) storeReduction(kind Reduction, row int, value T) {
	switch {
	case a.host == nil:
	case a.Rows > 1 || row == 0:
		a.host[row*a.RowStride] = value
	case kind == ReduceSum:
		a.host[0] += value
	default:
		a.host[0] = max(a.host[0], value)
	}
}

// launchElementwise queues a kernel whose first outputCount arrays are written.
func launchElementwise[T kernel.Float](name string, outputCount int, arrays []*Array[T], scalars []Scalar[T], reductions []*Array[T], groups groupOperands[T]) {
	queue := arrays[0].getQueue()
	if queue == nil {
		return
	}
	call := &ElementwiseCall{Kernel: name, ElementSize: kernel.Size[T](), Rows: arrays[0].Rows, Cols: arrays[0].Cols}
	for i, a := range arrays {
		a.checkShape(call.Rows, call.Cols)
		if i < outputCount && a.Rows > 1 && a.RowStride == 0 {
			panic("backend: an output of " + name + " is a broadcast")
		}
		call.Arrays = append(call.Arrays, a.Operand())
	}
	describeColumn := func(a *Array[T]) Operand {
		if a.IsAbsent() {
			return Operand{}
		}
		operand := a.Broadcast(call.Rows, 1).Operand()
		if call.Rows == 1 {
			operand.RowStride = 0
		}
		return operand
	}
	for _, s := range scalars {
		operand := Operand{Value: float64(s.value)}
		if s.array != nil {
			operand = describeColumn(s.array)
		}
		call.Scalars = append(call.Scalars, operand)
	}
	for _, a := range reductions {
		call.Reductions = append(call.Reductions, describeColumn(a))
	}
	for _, a := range groups.arrays {
		operand := a.Operand()
		if a.Cols == 1 {
			operand.ColStride = 0
		}
		call.Groups = append(call.Groups, operand)
	}
	call.GroupSize = groups.size
	queue.Elementwise(call)
}
