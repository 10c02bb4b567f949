package engine

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// A value is an array that a program loads or computes, and the operation that computes it.
// It has an input, a constant, an elementwise function or a routine.
type value[T kernel.Float] struct {
	name     string // for errors and logs
	size     int
	operands []view[T] // of rank 2

	input       *gorgonia.Node
	isConstant  bool
	constant    T
	elementwise *elementwiseSpec[T]
	// newRoutine plans the computation for a device.
	newRoutine func(v *value[T], device *backend.Device) routine[T]

	epilogue epilogue
	// isHostOnly marks a routine that has no form for an accelerator.
	isHostOnly bool
	// operationCount estimates the routine's floating-point operations.
	operationCount float64
	// extraOutputs are values that this value's routine also writes.
	extraOutputs []*value[T]

	isMaterialized bool // some program stores it in array
	isOutput       bool // an output owns array
	isResident     bool // an input whose array is set once, on an accelerator
	array          backend.Array[T]
	// otherDtypeValue replaces array if the element type is not T.
	otherDtypeValue gorgonia.Value
}

// A routine overwrites out, of one row, given the arrays of the operands.
type routine[T kernel.Float] func(out backend.Array[T], in []backend.Array[T]) error

// newValue returns the value of a routine that needs no planning and cannot fail.
func newValue[T kernel.Float](name string, size int, run func(out backend.Array[T], in []backend.Array[T]), operands ...view[T]) *value[T] {
	return &value[T]{name: name, size: size, operands: operands, newRoutine: func(*value[T], *backend.Device) routine[T] {
		return func(out backend.Array[T], in []backend.Array[T]) error {
			run(out, in)
			return nil
		}
	}}
}

// newConstant returns a view whose elements all equal constant.
func newConstant[T kernel.Float](constant T, shape ...int) view[T] {
	source := &value[T]{name: "constant", size: 1, isConstant: true, constant: constant}
	return view[T]{source: source, shape: shape, strides: make([]int, len(shape))}
}

// A copyRegion is a view to copy, and the elements of the result that it goes to.
type copyRegion[T kernel.Float] struct{ dst, src view[T] }

// assembleRegions returns a value of the given size that holds the regions, and 0 elsewhere.
func assembleRegions[T kernel.Float](size int, regions ...copyRegion[T]) *value[T] {
	var operands []view[T]
	var axes [][]backend.Axis
	uncoveredCount := size
	for _, p := range regions {
		uncoveredCount -= p.src.size()
		operands = append(operands, view[T]{p.src.source, p.src.offset, []int{1, 1}, []int{0, 0}})
		partAxes := []backend.Axis{{Length: 1}}
		for axis, length := range p.src.shape {
			if length > 1 {
				partAxes = append(partAxes, backend.Axis{Length: length, DstStride: p.dst.strides[axis], SrcStride: p.src.strides[axis]})
			}
		}
		axes = append(axes, partAxes[min(1, len(partAxes)-1):])
	}
	return newValue("copy", size, func(out backend.Array[T], in []backend.Array[T]) {
		if uncoveredCount > 0 {
			backend.Fill(out, backend.Constant[T](0))
		}
		for i, p := range regions {
			dst, outer := out.Section(p.dst.offset, 1, 1), axes[i][0]
			parallelizeRange(out.Device(), outer.Length, p.src.size(), func(lo, hi int) {
				var storage [backend.MaxCopyAxes]backend.Axis
				block := append(storage[:0], axes[i]...)
				block[0].Length = hi - lo
				backend.CopyStrided(dst.Section(lo*outer.DstStride, 1, 1), in[i].Section(lo*outer.SrcStride, 1, 1), block...)
			})
		}
	}, operands...)
}

// copyOf returns a value that holds x in row-major order.
func copyOf[T kernel.Float](x view[T]) *value[T] {
	return assembleRegions(x.size(), copyRegion[T]{view[T]{strides: computeRowMajorStrides(x.shape)}, x})
}

// parallelizeRange calls run on sub-ranges of [0, length), in parallel if
// elementCount is large enough. The split must not affect the result.
func parallelizeRange(device *backend.Device, length, elementCount int, run func(lo, hi int)) {
	const minTaskElements = 1 << 14
	taskCount := min(length, elementCount/minTaskElements)
	if device != nil || taskCount < 2 {
		run(0, length)
		return
	}
	taskCount = min(taskCount, parallel.CountIdleThreads())
	parallel.For(taskCount, func(task int) { run(parallel.Split(length, taskCount, task)) })
}

// A loweringError is the panic by which failf leaves the recursive lowering.
type loweringError struct{ error }

func failf(format string, args ...any) { panic(loweringError{fmt.Errorf(format, args...)}) }
