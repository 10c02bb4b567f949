package bijector

import (
	"math/rand/v2"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// CountRadialWeights returns the weight count of one radial map: the center,
// then log α, then log(1 + β/α).
func CountRadialWeights(dim int) int { return dim + 2 }

// InitRadial draws each map's center. β stays zero, which is the identity.
func InitRadial(weights []float64, dim int, rng *rand.Rand) {
	for ; len(weights) > 0; weights = weights[CountRadialWeights(dim):] {
		for j := range dim {
			weights[j] = rng.NormFloat64()
		}
	}
}

// radial is a stack of maps x + factor·(x - center), where factor is
// β/(α + |x - center|). Tile.Saved holds each map's squared distance and factor,
// from which Backward recovers x.
type radial[T kernel.Float] struct {
	dim, mapCount int
	inverse       bool
	weights       backend.Array[T]
}

// NewRadial returns a stack of radial maps, or its inverse.
func NewRadial[T kernel.Float](batch Batch, mapCount int, inverse bool) Bijector[T] {
	return &radial[T]{dim: batch.Dim, mapCount: mapCount, inverse: inverse}
}

func (r *radial[T]) GetSizes() Sizes {
	weightCount := r.mapCount * CountRadialWeights(r.dim)
	return Sizes{WeightCount: weightCount, SavedRows: 2 * r.mapCount, ScratchRows: r.dim + 1, GradientLength: weightCount}
}

func (r *radial[T]) SetWeights(weights backend.Array[T]) { r.weights = weights }

func (r *radial[T]) FinishGradient(dWeights, gradient backend.Array[T]) {
	backend.Copy(dWeights, gradient)
}

// sliceMap views the weights of one map, or their gradients, as columns.
func (r *radial[T]) sliceMap(weights *backend.Array[T], index int) (center, logAlpha, logGain backend.Array[T]) {
	offset := index * CountRadialWeights(r.dim)
	return weights.Section(offset, r.dim, 1), weights.Section(offset+r.dim, 1, 1), weights.Section(offset+r.dim+1, 1, 1)
}

func (r *radial[T]) Forward(t *Tile[T]) {
	backend.Copy(t.Out, t.In)
	x, logDet := splitState(t.Out)
	dim := backend.Constant(T(r.dim))
	for step := range r.mapCount {
		i := getMapIndex(step, r.mapCount, r.inverse)
		squaredDistance, factor := t.Saved.Row(2*i), t.Saved.Row(2*i+1)
		if center, logAlpha, logGain := r.sliceMap(&r.weights, i); r.inverse {
			backend.RadialInverse(squaredDistance, factor, logDet, x, center, logAlpha.AsScalar(), logGain.AsScalar(), dim, r.dim)
		} else {
			backend.Radial(squaredDistance, factor, logDet, x, center, logAlpha.AsScalar(), logGain.AsScalar(), dim, r.dim)
		}
	}
}

func (r *radial[T]) Backward(t *Tile[T]) {
	x, dSquared := t.Scratch.RowRange(0, r.dim), t.Scratch.Row(r.dim)
	backend.Copy(x, t.Out.RowRange(0, r.dim))
	backend.Copy(t.DIn, t.DOut)
	dx, dLogDet := splitState(t.DIn)
	dim := backend.Constant(T(r.dim))
	for step := range r.mapCount {
		i := getMapIndex(step, r.mapCount, !r.inverse)
		squaredDistance, factor := t.Saved.Row(2*i), t.Saved.Row(2*i+1)
		center, logAlpha, logGain := r.sliceMap(&r.weights, i)
		dCenter, dLogAlpha, dLogGain := r.sliceMap(&t.Gradient, i)
		if r.inverse {
			backend.RadialInverseBackward(dLogAlpha, dLogGain, dSquared, factor, dLogDet, squaredDistance, x, center, dx,
				logAlpha.AsScalar(), logGain.AsScalar(), dim, r.dim)
		} else {
			backend.RadialBackward(dLogAlpha, dLogGain, dSquared, factor, dLogDet, squaredDistance, x, center, dx,
				logAlpha.AsScalar(), logGain.AsScalar(), dim, r.dim)
		}
		backend.RadialUpdateBackward(dCenter, dx, x, factor.Broadcast(r.dim, x.Cols), dSquared.Broadcast(r.dim, x.Cols), center.AsScalar())
	}
}
