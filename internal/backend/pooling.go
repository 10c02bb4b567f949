package backend

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Pooling takes the maximum or the mean of each window. The mean counts
// padding as zeros. Arrays have one channel of one image in each row.
type Pooling[T kernel.Float] struct {
	tiler imageTiler[T]
	kind  Reduction
}

// NewPooling plans the pooling of planeCount planes. ReduceSum gives the mean.
func NewPooling[T kernel.Float](device *Device, kind Reduction, window Window, planeCount int) *Pooling[T] {
	return &Pooling[T]{newImageTiler[T](device, window, planeCount, 2, 2), kind}
}

func (p *Pooling[T]) getPadding() T {
	if p.kind == ReduceMax {
		return T(math.Inf(-1))
	}
	return 0
}

// Forward sets y to the pooling of x.
func (p *Pooling[T]) Forward(y, x Array[T]) {
	p.tiler.forEachTile(func(t *imageTile[T]) {
		inputs, outputs := t.packInputs(x, 1, p.getPadding()), t.takeScratch(1, t.getRunLength())
		Fill(outputs, Constant(p.getPadding()))
		for tap := range t.countTaps() {
			if p.kind == ReduceMax {
				Maximum(outputs, outputs, t.getTap(inputs, tap))
			} else {
				Axpy(outputs, t.getTap(inputs, tap), Constant(1/T(t.countTaps())))
			}
		}
		copyOutputs(&t.phaseLayout, outOfLayout, outputs, y.RowRange(t.start, t.end))
	})
}

// Backward sets dx to the gradient in x. Among equal maxima, the first gets it.
func (p *Pooling[T]) Backward(dx, dy, x, y Array[T]) {
	p.tiler.forEachTile(func(t *imageTile[T]) {
		outputGradients, inputGradients := t.packOutputs(dy, 1), t.takeScratch(1, t.getRowLength())
		Fill(inputGradients, Constant[T](0))
		var inputs, outputs Array[T]
		if p.kind == ReduceMax {
			inputs, outputs = t.packInputs(x, 1, p.getPadding()), t.packOutputs(y, 1)
		}
		for tap := range t.countTaps() {
			if p.kind == ReduceMax {
				MaxPoolBackward(t.getTap(inputGradients, tap), outputGradients, t.getTap(inputs, tap), outputs)
			} else {
				Axpy(t.getTap(inputGradients, tap), outputGradients, Constant(1/T(t.countTaps())))
			}
		}
		t.unpackInputs(dx, inputGradients)
	})
}
