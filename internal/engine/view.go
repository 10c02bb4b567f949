package engine

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// A view is a strided array of any rank in the memory of a value. Reshapes,
// transposes, slices and broadcasts only make views. Its slices are immutable.
type view[T kernel.Float] struct {
	source         *value[T] // nil for an absent operand
	offset         int
	shape, strides []int
}

// viewAs returns the row-major view of all of v.
func (v *value[T]) viewAs(shape ...int) view[T] {
	return view[T]{source: v, shape: shape, strides: computeRowMajorStrides(shape)}
}

func computeRowMajorStrides(shape []int) []int {
	strides := make([]int, len(shape))
	for axis := range shape {
		strides[axis] = op.Size(shape[axis+1:])
	}
	return strides
}

func (x view[T]) size() int { return op.Size(x.shape) }

// isDense reports whether x is row-major without gaps.
func (x view[T]) isDense() bool {
	flat, ok := x.tryReshape(x.size())
	return ok && (flat.strides[0] == 1 || x.size() == 1)
}

// isScalarBroadcast reports whether all elements of x are one element of its source.
func (x view[T]) isScalarBroadcast() bool {
	flat, ok := x.tryReshape(x.size())
	return ok && flat.strides[0] == 0
}

// coversSource reports whether x is all of its source, in the source's order.
func (x view[T]) coversSource() bool {
	return x.source != nil && x.size() == x.source.size && x.isDense()
}

// getConstant returns the value of all elements of x, if that is known.
func (x view[T]) getConstant() (constant T, ok bool) { return x.source.constant, x.source.isConstant }

// tryReshape returns x in another shape, if strides can express that. Axes of
// length 1 get the stride 0.
func (x view[T]) tryReshape(shape ...int) (view[T], bool) {
	strides := make([]int, len(shape))
	// The innermost axes of x that are not yet assigned form a run of runLength
	// elements at runStride.
	nextAxis, runLength, runStride := len(x.shape)-1, 1, 0
	for axis, length := range slices.Backward(shape) {
		if length == 1 {
			continue
		}
		for ; runLength%length != 0; nextAxis-- {
			switch {
			case nextAxis < 0:
				return x, false
			case x.shape[nextAxis] == 1:
			case runLength == 1:
				runLength, runStride = x.shape[nextAxis], x.strides[nextAxis]
			case x.strides[nextAxis] == runLength*runStride:
				runLength *= x.shape[nextAxis]
			default:
				return x, false
			}
		}
		strides[axis], runLength, runStride = runStride, runLength/length, runStride*length
	}
	return view[T]{x.source, x.offset, shape, strides}, op.Size(shape) == x.size()
}

// reshape returns x in another shape, by a copy if need be.
func (x view[T]) reshape(shape ...int) view[T] {
	if op.Size(shape) != x.size() {
		failf("shape %v does not hold the %d elements of shape %v", shape, x.size(), x.shape)
	}
	if reshaped, ok := x.tryReshape(shape...); ok {
		return reshaped
	}
	return copyOf(x).viewAs(shape...)
}

// makeDense returns x as a row-major matrix with the given number of rows.
func (x view[T]) makeDense(rows int) view[T] {
	if !x.isDense() {
		return copyOf(x).viewAs(rows, x.size()/rows)
	}
	dense := x.source.viewAs(rows, x.size()/rows)
	dense.offset = x.offset
	return dense
}

func (x view[T]) transpose(permutation ...int) view[T] {
	transposed := view[T]{source: x.source, offset: x.offset}
	for _, axis := range permutation {
		transposed.shape, transposed.strides = append(transposed.shape, x.shape[axis]), append(transposed.strides, x.strides[axis])
	}
	return transposed
}

// slice selects the indices start + k·step of an axis, for k < count.
func (x view[T]) slice(axis, start, count, step int) view[T] {
	sliced := view[T]{x.source, x.offset + start*x.strides[axis], slices.Clone(x.shape), slices.Clone(x.strides)}
	sliced.shape[axis], sliced.strides[axis] = count, step*x.strides[axis]
	return sliced
}

// broadcast repeats each axis of length 1 to the length that it has in shape.
func (x view[T]) broadcast(shape ...int) view[T] {
	for axis, length := range x.shape {
		if length == 1 {
			x = x.slice(axis, 0, shape[axis], 0)
		}
	}
	return x
}

// resolve returns the array of a view of rank 2, for the current run.
func (x *view[T]) resolve() backend.Array[T] {
	if x.source == nil {
		return backend.Array[T]{}
	}
	return x.source.array.View(x.offset, x.shape[0], x.shape[1], x.strides[0], x.strides[1])
}
