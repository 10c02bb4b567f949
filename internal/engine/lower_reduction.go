package engine

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

func lowerReduction[T kernel.Float](kind backend.Reduction) rule[T] {
	return func(e *Engine[T], n *gorgonia.Node) (view[T], bool) {
		return reduce(kind, e.lowerChild(n, 0), getReducedAxes(n)...), true
	}
}

// reduce reduces the given axes of x to length 1, each run of adjacent axes in one pass.
func reduce[T kernel.Float](kind backend.Reduction, x view[T], axes ...int) view[T] {
	for end := len(x.shape); end > 0; end-- {
		start, shape := end, slices.Clone(x.shape)
		for ; slices.Contains(axes, start-1); start-- {
			shape[start-1] = 1
		}
		if groupSize := op.Size(x.shape[start:end]); groupSize > 1 {
			x = reduceMiddleAxis(kind, x, op.Size(x.shape[:start]), groupSize, op.Size(x.shape[end:])).viewAs(shape...)
		}
	}
	return x
}

// reduceMiddleAxis reduces axis 1 of x, seen as outerSize×groupSize×innerSize.
func reduceMiddleAxis[T kernel.Float](kind backend.Reduction, x view[T], outerSize, groupSize, innerSize int) *value[T] {
	reduceRows := [...]func(result, x backend.Array[T]){backend.ReduceSum: backend.Sum[T], backend.ReduceMax: backend.Max[T]}[kind]
	const colsPerBlock = 64
	return newValue("reduction", outerSize*innerSize, func(out backend.Array[T], in []backend.Array[T]) {
		dst, src := out.Reshape(outerSize, innerSize), in[0]
		switch {
		case innerSize == 1:
			parallelizeRange(out.Device(), outerSize, src.Size(), func(lo, hi int) {
				reduceRows(dst.RowRange(lo, hi), src.Reshape(outerSize, groupSize).RowRange(lo, hi))
			})
		case outerSize == 1:
			parallelizeRange(out.Device(), (innerSize+colsPerBlock-1)/colsPerBlock, src.Size(), func(lo, hi int) {
				lo, hi = lo*colsPerBlock, min(innerSize, hi*colsPerBlock)
				backend.Reduce(kind, dst.ColRange(lo, hi), src.ColRange(lo, hi))
			})
		default:
			parallelizeRange(out.Device(), outerSize, src.Size(), func(lo, hi int) {
				backend.Reduce(kind, dst.RowRange(lo, hi), src.RowRange(lo*groupSize, hi*groupSize))
			})
		}
	}, x.makeDense(outerSize*groupSize))
}

// lowerSoftmax subtracts each slice's own maximum, so no exponential overflows.
func lowerSoftmax[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	x := e.lowerChild(n, 0)
	axis, isLog := getSoftmax(n)
	shifted := subtract(x, reduce(backend.ReduceMax, x, axis).broadcast(x.shape...))
	exponentials := applyUnary(backend.Exp[T], shifted)
	totals := reduce(backend.ReduceSum, exponentials, axis).broadcast(x.shape...)
	if isLog {
		return subtract(shifted, applyUnary(backend.Log[T], totals))
	}
	return applyBinary(backend.Div[T], exponentials, totals)
}

// lowerSoftmaxGradient gives y·(dy − Σ y·dy), or dy − eʸ·Σ dy for a log-softmax.
func lowerSoftmaxGradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	y := e.lowerChild(n, 1)
	dy := e.lowerChild(n, 2).reshape(y.shape...)
	axis, isLog := getSoftmax(n)
	sum := func(x view[T]) view[T] { return reduce(backend.ReduceSum, x, axis).broadcast(y.shape...) }
	if isLog {
		return subtract(dy, multiply(applyUnary(backend.Exp[T], y), sum(dy)))
	}
	return multiply(y, subtract(dy, sum(multiply(y, dy))))
}

func lowerGlobalAveragePool[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	x := e.lowerChild(n, 0)
	return scale(reduce(backend.ReduceSum, x, 2, 3), 1/T(op.Size(x.shape[2:])))
}
