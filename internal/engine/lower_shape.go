package engine

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

func lowerSize[T kernel.Float](_ *Engine[T], n *gorgonia.Node) view[T] {
	if shape := getChildren(n)[0].Shape(); len(shape) > 0 {
		return newConstant(T(shape[getAxis(n)]))
	}
	return newConstant[T](1)
}

func lowerReshape[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	return e.lowerChild(n, 0)
}

func lowerTranspose[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	return e.lowerChild(n, 0).transpose(getPermutation(n)...)
}

// lowerRepeat repeats each element of an axis, through a new axis of stride 0.
func lowerRepeat[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	x, shape, axis := e.lowerChild(n, 0), n.Shape(), getRepeatedAxis(n)
	repeatCount := op.Size(shape) / x.size()
	shape[axis] /= repeatCount
	shape = slices.Insert(shape, axis+1, 1)
	return x.reshape(shape...).slice(axis+1, 0, repeatCount, 0)
}

func lowerSlice[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	return e.applySlice(n, e.lowerChild(n, 0), op.Size(n.Shape()))
}

// lowerSliceGradient puts the gradient in a slice into an array of zeros.
func lowerSliceGradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	gradient, shape := e.lowerChild(n, 1), n.Shape()
	dst := e.applySlice(n, view[T]{shape: shape, strides: computeRowMajorStrides(shape)}, gradient.size())
	return assembleRegions(op.Size(shape), copyRegion[T]{dst, gradient.reshape(dst.shape...)}).viewAs(shape...)
}

// A sliceBoundsSnapshot is a slice node and the bounds that it was lowered with.
type sliceBoundsSnapshot struct {
	node             *gorgonia.Node
	bounds           *tensor.Slice
	start, end, step int
}

func newSliceBoundsSnapshot(n *gorgonia.Node, bounds *tensor.Slice) sliceBoundsSnapshot {
	if *bounds == nil {
		return sliceBoundsSnapshot{node: n, bounds: bounds}
	}
	return sliceBoundsSnapshot{n, bounds, (*bounds).Start(), (*bounds).End(), (*bounds).Step()}
}

func (u sliceBoundsSnapshot) isCurrent() bool { return u == newSliceBoundsSnapshot(u.node, u.bounds) }

// applySlice slices x by the bounds of n, for which Gorgonia inferred expectedSize elements.
func (e *Engine[T]) applySlice(n *gorgonia.Node, x view[T], expectedSize int) view[T] {
	axis, bounds := getSlice(n)
	e.sliceBoundsSnapshots = append(e.sliceBoundsSnapshots, newSliceBoundsSnapshot(n, bounds))
	start, end, step, err := tensor.SliceDetails(*bounds, x.shape[axis])
	if err != nil {
		failf("%v", err)
	}
	step = max(step, 1)
	sliced := x.slice(axis, start, (end-start+step-1)/step, step)
	if sliced.size() != expectedSize {
		failf("Gorgonia infers a wrong shape for the slice %d:%d:%d; make the length a multiple of the step", start, end, step)
	}
	return sliced
}

func lowerConcat[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	shape, axis := n.Shape(), getAxis(n)
	result := view[T]{shape: shape, strides: computeRowMajorStrides(shape)}
	var regions []copyRegion[T]
	start := 0
	for _, child := range getChildren(n) {
		src := e.lower(child)
		regions = append(regions, copyRegion[T]{result.slice(axis, start, src.shape[axis], 1), src})
		start += src.shape[axis]
	}
	return assembleRegions(result.size(), regions...).viewAs(shape...)
}
