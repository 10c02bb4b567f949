package engine

import (
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// lowerProduct lowers each of Gorgonia's products as a batch of matrix products.
func lowerProduct[T kernel.Float](e *Engine[T], n *gorgonia.Node) view[T] {
	a, b := e.lowerChild(n, 0), e.lowerChild(n, 1)
	switch getKind(n) {
	case kindMatVec:
		b = b.reshape(b.size(), 1)
	case kindDot:
		a, b = a.reshape(1, a.size()), b.reshape(b.size(), 1)
	case kindOuter:
		a, b = a.reshape(a.size(), 1), b.reshape(1, b.size())
	}
	transposeA, transposeB := getTranspositions(n)
	a, b = convertToBatch(a, transposeA), convertToBatch(b, transposeB)
	if a.shape[0] != b.shape[0] || a.shape[2] != b.shape[1] {
		failf("it multiplies batches of shapes %v and %v", a.shape, b.shape)
	}
	rows, cols := a.shape[1], b.shape[2]
	batch := backend.Batch{Count: a.shape[0], CStride: rows * cols, AStride: a.strides[0], BStride: b.strides[0]}
	getFirstMatrix := func(x view[T]) view[T] { return view[T]{x.source, x.offset, x.shape[1:], x.strides[1:]} }

	v := &value[T]{
		name: "matrix product", size: batch.Count * rows * cols,
		operands:       []view[T]{getFirstMatrix(a), getFirstMatrix(b), biasOperand: {}, maskOperand: {}},
		operationCount: 2 * float64(a.size()) * float64(cols),
		epilogue:       epilogue{acceptsReLU: true, rowBias: biasAxis{cols, 1}, columnBias: biasAxis{rows, cols}, maskRows: batch.Count * rows},
		newRoutine: func(v *value[T], _ *backend.Device) routine[T] {
			return func(out backend.Array[T], in []backend.Array[T]) error {
				options := backend.MatMulOptions[T]{Batch: batch, Bias: in[biasOperand], ReLU: v.epilogue.isRectified, Mask: in[maskOperand].RowRange(0, rows)}
				backend.MatMul(out.Section(0, rows, cols), in[0], in[1], options)
				return nil
			}
		},
	}
	return v.viewAs(batch.Count, rows, cols)
}

// convertToBatch merges all but the last two axes of x into one.
func convertToBatch[T kernel.Float](x view[T], isTransposed bool) view[T] {
	rank := len(x.shape)
	x = x.reshape(op.Size(x.shape[:rank-2]), x.shape[rank-2], x.shape[rank-1])
	if isTransposed {
		return x.transpose(0, 2, 1)
	}
	return x
}
