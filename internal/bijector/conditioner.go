package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A conditioner evaluates the network of a ConditionerLayout. Its methods take
// the activations, or their gradients, with one row for each unit.
type conditioner[T kernel.Float] struct {
	*ConditionerLayout // exact or merged
	weights            backend.Array[T]
	firstRows          []int // of each dense layer, in the activations
}

// sliceUnits views the rows of the units from lo up to hi of a dense layer.
func (c *conditioner[T]) sliceUnits(activations *backend.Array[T], layer, lo, hi int) backend.Array[T] {
	return activations.View((c.firstRows[layer]+lo)*activations.RowStride, hi-lo, activations.Cols, activations.RowStride, 1)
}

// sliceMatrix views the weights to the units from lo up to hi of a dense layer,
// from its inputs from inputLo up to inputHi.
func (c *conditioner[T]) sliceMatrix(weights *backend.Array[T], layer, lo, hi, inputLo, inputHi int) backend.Array[T] {
	stride := c.layers[layer-1].countUnits()
	return weights.View(c.layers[layer].matrixOffset+lo*stride+inputLo, hi-lo, inputHi-inputLo, stride, 1)
}

// computeStage computes the units of one stage.
func (c *conditioner[T]) computeStage(activations *backend.Array[T], stage int) {
	for i := 1; i < len(c.layers); i++ {
		l := &c.layers[i]
		lo, hi, inputCount := l.unitOffsets[stage], l.unitOffsets[stage+1], c.layers[i-1].unitOffsets[stage+1]
		if lo == hi {
			continue
		}
		out, matrix, in := c.sliceUnits(activations, i, lo, hi), c.sliceMatrix(&c.weights, i, lo, hi, 0, inputCount), c.sliceUnits(activations, i-1, 0, inputCount)
		options := backend.MatMulOptions[T]{Bias: c.weights.Section(l.biasOffset+lo, hi-lo, 1), ReLU: i < len(c.layers)-1}
		if out.Cols == 1 && min(matrix.Rows, matrix.Cols) >= vectorWidth && out.Device() == nil {
			multiplySinglePoint(out, matrix.AsMatrix(), in.AsMatrix(), options.Bias.Slice(), options.ReLU)
		} else {
			backend.MatMul(out, matrix, in, options)
		}
	}
}

// backpropagateStage computes the gradient in the hidden units of one stage from
// that in the units of this and later stages, and adds to the gradient in its inputs.
func (c *conditioner[T]) backpropagateStage(gradients, activations *backend.Array[T], stage int) {
	for i := len(c.layers) - 2; i >= 0; i-- {
		lo, hi := c.layers[i].unitOffsets[stage], c.layers[i].unitOffsets[stage+1]
		if lo == hi {
			continue
		}
		nextLo, nextHi := c.layers[i+1].unitOffsets[stage], c.layers[i+1].countUnits()
		options := backend.MatMulOptions[T]{Accumulate: i == 0}
		if i > 0 {
			options.Mask = c.sliceUnits(activations, i, lo, hi)
		}
		backend.MatMul(c.sliceUnits(gradients, i, lo, hi), c.sliceMatrix(&c.weights, i+1, nextLo, nextHi, lo, hi).Transposed(),
			c.sliceUnits(gradients, i+1, nextLo, nextHi), options)
	}
}

// computeWeightGradient writes t.Gradient, except that the entries of masked weights
// are arbitrary. scratch is as for [newOuterProduct].
func (c *conditioner[T]) computeWeightGradient(t *Tile[T], gradients, scratch backend.Array[T]) {
	for i := 1; i < len(c.layers); i++ {
		l, previous := &c.layers[i], &c.layers[i-1]
		sumRows(t.Gradient.Section(l.biasOffset, l.countUnits(), 1), c.sliceUnits(&gradients, i, 0, l.countUnits()), scratch, t.Accumulate)
		product := newOuterProduct(c.sliceUnits(&t.Saved, i-1, 0, previous.countUnits()), l.countUnits(), scratch)
		for stage := range c.countStages() {
			lo, hi := l.unitOffsets[stage], l.unitOffsets[stage+1]
			product.compute(c.sliceMatrix(&t.Gradient, i, lo, hi, 0, previous.unitOffsets[stage+1]), c.sliceUnits(&gradients, i, lo, hi), t.Accumulate)
		}
	}
}
