package op

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// Dtype returns the tensor type of T.
func Dtype[T kernel.Float]() tensor.Dtype {
	if kernel.Single[T]() {
		return tensor.Float32
	}
	return tensor.Float64
}

// Size is the number of elements in a shape: 1 for a scalar.
func Size(shape []int) int {
	size := 1
	for _, n := range shape {
		size *= n
	}
	return size
}

// NewValue wraps data as a value of the given shape, without copying it.
func NewValue[T kernel.Float](data []T, shape ...int) gorgonia.Value {
	if len(shape) > 0 {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data))
	}
	if single, ok := any(&data[0]).(*float32); ok {
		return (*gorgonia.F32)(single)
	}
	return (*gorgonia.F64)(any(&data[0]).(*float64))
}

// Floats returns the elements of v in row-major order. They are v's own memory
// if that is its layout, and otherwise a copy.
func Floats[T kernel.Float](v gorgonia.Value) ([]T, error) { return new(Reader[T]).Read(v) }

// A Reader is [Floats] with a reusable buffer for the copy.
type Reader[T kernel.Float] struct{ scratch []T }

// Read returns the elements of v, which are valid until the next call.
func (r *Reader[T]) Read(v gorgonia.Value) ([]T, error) {
	data, strided, err := getStorage[T](v)
	if strided == nil {
		return data, err
	}
	r.scratch = slices.Grow(r.scratch[:0], strided.Size())
	visitOffsets(strided.Shape(), strided.Strides(), 0, func(offset int) { r.scratch = append(r.scratch, data[offset]) })
	return r.scratch, nil
}

// SetFloats sets the elements of v, in any layout, from src in row-major order.
func SetFloats[T kernel.Float](v gorgonia.Value, src []T) error {
	data, strided, err := getStorage[T](v)
	if strided != nil {
		return updateElements(v, src, func(element *T, x T) { *element = x })
	}
	if err == nil && &data[0] != &src[0] {
		copy(data, src)
	}
	return err
}

// updateElements calls update on each element of v, in row-major order, and its
// counterpart in src.
func updateElements[T kernel.Float](v gorgonia.Value, src []T, update func(element *T, x T)) error {
	data, strided, err := getStorage[T](v)
	if err != nil {
		return err
	}
	shape, strides := []int{len(src)}, []int{1}
	if strided != nil {
		shape, strides = strided.Shape(), strided.Strides()
	}
	visitOffsets(shape, strides, 0, func(offset int) {
		update(&data[offset], src[0])
		src = src[1:]
	})
	return nil
}

// getStorage returns the memory behind v, and v's layout if that is not row-major.
func getStorage[T kernel.Float](v gorgonia.Value) (data []T, strided *tensor.Dense, err error) {
	if v == nil {
		return nil, nil, errors.New("a node has no value")
	}
	if v.Dtype() != Dtype[T]() {
		return nil, nil, fmt.Errorf("a value is %v, not %v", v.Dtype(), Dtype[T]())
	}
	switch v := v.(type) {
	case *gorgonia.F32:
		return unsafe.Slice((*T)(unsafe.Pointer(v)), 1), nil, nil
	case *gorgonia.F64:
		return unsafe.Slice((*T)(unsafe.Pointer(v)), 1), nil, nil
	case *tensor.Dense:
		data = unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(v.Raw))), len(v.Raw)/kernel.Size[T]())
		if isRowMajor(v) {
			return data[:Size(v.Shape())], nil, nil
		}
		return data, v, nil
	}
	return nil, nil, fmt.Errorf("a value of type %T is not a dense tensor", v)
}

func isRowMajor(t *tensor.Dense) bool {
	expectedStride, strides := 1, t.Strides()
	for axis, n := range slices.Backward(t.Shape()) {
		// Package tensor gives row and column vectors a single stride.
		if n != 1 && strides[min(axis, len(strides)-1)] != expectedStride {
			return false
		}
		expectedStride *= n
	}
	return true
}

// visitOffsets visits the offsets of a strided array in row-major order.
func visitOffsets(shape, strides []int, firstOffset int, visit func(offset int)) {
	for i := range shape[0] {
		if offset := firstOffset + i*strides[0]; len(shape) == 1 {
			visit(offset)
		} else {
			visitOffsets(shape[1:], strides[min(1, len(strides)-1):], offset, visit)
		}
	}
}
