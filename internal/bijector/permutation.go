package bijector

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

type permutation[T kernel.Float] struct{ forwardRows, backwardRows backend.RowIndices[T] }

// NewPermutation returns the map whose output coordinate i is input coordinate
// order[i], or its inverse.
func NewPermutation[T kernel.Float](batch Batch, order []int, inverse bool) Bijector[T] {
	rows := appendLogDetRow(order)
	if inverse {
		rows = invertPermutation(rows)
	}
	return &permutation[T]{backend.NewRowIndices[T](batch.Device, rows), backend.NewRowIndices[T](batch.Device, invertPermutation(rows))}
}

func (*permutation[T]) GetSizes() Sizes                      { return Sizes{} }
func (*permutation[T]) SetWeights(backend.Array[T])          {}
func (*permutation[T]) FinishGradient(_, _ backend.Array[T]) {}

func (p *permutation[T]) Forward(t *Tile[T])  { backend.GatherRows(t.Out, t.In, &p.forwardRows) }
func (p *permutation[T]) Backward(t *Tile[T]) { backend.GatherRows(t.DIn, t.DOut, &p.backwardRows) }

// appendLogDetRow extends a permutation of the coordinates to the rows of a state.
func appendLogDetRow(order []int) []int { return slices.Concat(order, []int{len(order)}) }

func invertPermutation(order []int) []int {
	inverse := make([]int, len(order))
	for i, j := range order {
		inverse[j] = i
	}
	return inverse
}
