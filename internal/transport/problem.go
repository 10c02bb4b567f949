package transport

import (
	"fmt"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// A problem holds the validated inputs, which the objectives of both precisions share.
type problem struct {
	Options
	measures                [2]measure // x and y
	isMassShiftProportional bool       // see equalizeMasses
	warmStart               []float64  // see SetWarmStart; or nil
}

// isTranslationInvariant reports whether translating one cloud leaves the converged plan unchanged.
func (o *Options) isTranslationInvariant() bool {
	return getCostDefinition(o.Cost).isSquaredDistance && o.isBalanced() && !o.usesPlainIterations()
}

// centersEachCloud reports whether the geometries may see each cloud relative to its
// own mean. A scale that is computed from all pairs needs the true costs, and so
// does a grid.
func (o *Options) centersEachCloud() bool {
	return o.isTranslationInvariant() && (o.Scale == Absolute || o.Scale == MeanCost) && o.GridShape == nil
}

// forEachMeasure runs task for x and y, concurrently if they are large, but not so
// large that their passes are parallel themselves.
func (p *problem) forEachMeasure(task func(index int)) {
	if x := &p.measures[0]; x.size*max(x.dimension, 1) >= 1<<11 && countRowRanges(x.size, x.dimension) < 4 {
		parallel.For(2, task)
		return
	}
	task(0)
	task(1)
}

// setOrigins moves the clouds near zero, which preserves the digits of their distances.
func (p *problem) setOrigins() error {
	x, y := &p.measures[0], &p.measures[1]
	if !(computeMeanSquaredDistance(x, y) < 1e290) {
		return fmt.Errorf("the costs are %w: the points are too far apart", kernel.ErrNotFinite)
	}
	x.origin, y.origin = append(x.origin[:0], x.mean...), append(y.origin[:0], y.mean...)
	if !p.centersEachCloud() {
		kernel.Add(x.origin, x.mean, y.mean)
		kernel.Scale(x.origin, x.origin, 0.5)
		copy(y.origin, x.origin)
	}
	return nil
}

// computeOriginOffset returns the part of the costs of one point that separate origins
// remove. With Δ the difference of the origins, C = C̃ + 2Δ·x̃ - 2Δ·ỹ + |Δ|².
func computeOriginOffset(m, other *measure, index int) (sum float64) {
	for k, coordinate := range m.getPoint(index) {
		difference := m.origin[k] - other.origin[k]
		sum += difference * (2*(coordinate-m.origin[k]) + difference/2)
	}
	return sum
}

// addOriginGradient adds factor times the gradient of mass·|Δ|² in the points.
func (m *measure) addOriginGradient(other *measure, factor float64) {
	forEachRowRange(len(m.weights), m.dimension, func(_, start, end int) {
		for i := start; i < end; i++ {
			addScaledDifference(m.getPointGradient(m.supportIndices[i]), m.origin, other.origin, 2*factor*m.weights[i])
		}
	})
}

// finishWeightGradients adds the origin offsets, and backpropagates through
// equalizeMasses. That centres the gradient in a, and assigns the effect of the
// common mass to b.
func (p *problem) finishWeightGradients(factor float64) {
	if !p.isBalanced() {
		return
	}
	for i := range p.measures {
		m := &p.measures[i]
		for index := range m.weightGradient {
			m.weightGradient[index] += factor * computeOriginOffset(m, &p.measures[1-i], index)
		}
	}
	x, y, massGradient := &p.measures[0], &p.measures[1], 0.0
	for i, index := range x.supportIndices {
		fraction := 1 / float64(len(x.weights))
		if p.isMassShiftProportional {
			fraction = x.weights[i] / x.mass
		}
		massGradient += fraction * x.weightGradient[index]
	}
	kernel.Shift(x.weightGradient, x.weightGradient, -massGradient)
	kernel.Shift(y.weightGradient, y.weightGradient, massGradient)
}
