// Package bijector holds the arithmetic of the built-in flow layers, for any
// device of package backend.
//
// A layer maps a state of dim+1 rows and one column for each point: the point's
// coordinates, then its log-determinant so far. A [Bijector] maps one tile of
// columns, and an [Op] runs it over the whole batch.
package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Bijector is one layer in one direction, on one device. Forward and Backward
// run on several tiles concurrently. No method transfers data or allocates
// device memory.
type Bijector[T kernel.Float] interface {
	GetSizes() Sizes
	// SetWeights computes what depends only on the weights, which are one row.
	SetWeights(weights backend.Array[T])
	// Forward overwrites Out.
	Forward(t *Tile[T])
	// Backward overwrites DIn and DConditions, and writes Gradient: see [Sizes].
	Backward(t *Tile[T])
	// FinishGradient sets dWeights from the sum of Gradient over the tiles, which
	// it may overwrite.
	FinishGradient(dWeights, gradient backend.Array[T])
}

// Sizes describes the operands and the memory of a Bijector.
type Sizes struct {
	WeightCount, ConditionCount int
	SavedRows, ScratchRows      int
	// GradientLength is the length of Tile.Gradient, which Backward overwrites.
	// If it is 0, Tile.Gradient is the weight gradient itself, and Backward adds
	// to it if Tile.Accumulate is set.
	GradientLength int
}

// A Tile is a range of columns of a batch. Names that start with D are
// gradients. DConditions and Gradient are absent unless they are required.
type Tile[T kernel.Float] struct {
	In, Out, DIn, DOut      backend.Array[T] // states
	Conditions, DConditions backend.Array[T] // one row for each condition
	// Saved is preserved from Forward to Backward. It has the row stride of
	// Scratch, and neither is zeroed.
	Saved, Scratch backend.Array[T]
	Gradient       backend.Array[T]
	Accumulate     bool
}

// splitState returns the coordinate rows and the log-determinant row of a state.
func splitState[T kernel.Float](state backend.Array[T]) (coordinates, logDet backend.Array[T]) {
	return state.RowRange(0, state.Rows-1), state.Row(state.Rows - 1)
}

// getMapIndex returns the index of the map of a stack that runs at the given step.
func getMapIndex(step, mapCount int, reversed bool) int {
	if reversed {
		return mapCount - 1 - step
	}
	return step
}

// getDirectionSign returns -1 for the inverse direction, and otherwise 1.
func getDirectionSign[T kernel.Float](inverse bool) backend.Scalar[T] {
	if inverse {
		return backend.Constant[T](-1)
	}
	return backend.Constant[T](1)
}

func fillZero[T kernel.Float](a backend.Array[T]) { backend.Fill(a, backend.Constant[T](0)) }
