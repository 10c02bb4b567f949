package transport

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
)

const (
	// maxRobustScalePointCount bounds the points per side from which a multiscale solve computes its robust scale.
	maxRobustScalePointCount = 4096
	// minSharedVarianceRatio is the least ratio of a shared coordinate's variance to that of the coordinates that differ.
	minSharedVarianceRatio = 10
)

// A scaleProxy holds the measures from which the robust scale is computed, where those
// are not x and y themselves. They are coarse in a multiscale solve, since the scale
// takes passes over all pairs, and they omit identifier coordinates.
type scaleProxy struct {
	measures    [2]coarseMeasure
	subproblem  *subproblem
	coordinates [2][]float64 // scratch memory, for x and y
}

// selectScaleSubproblem returns the subproblem whose costs set the scale.
func (o *objective) selectScaleSubproblem() *subproblem {
	if o.Scale != RobustCost || o.Cost == MatrixCost || o.GridShape != nil {
		return o.cross
	}
	p, sharedCoordinates := &o.scaleProxy, o.scaleProxy.findDominantSharedCoordinates(&o.measures[0], &o.measures[1])
	if sharedCoordinates == nil && !o.Multiscale {
		return o.cross
	}
	if p.subproblem == nil {
		cost := getCostDefinition(o.Cost)
		var factory geometryFactory = newPointFactory(cost, cost.double)
		if o.cross.isSinglePrecision() {
			factory = newPointFactory(cost, cost.single)
		}
		p.subproblem = newSubproblem(&o.Options, factory, o.cross.roundoff, &p.measures[0].measure, &p.measures[1].measure)
	}
	for side := range p.measures {
		m, cellSize := &p.measures[side], 1
		for o.Multiscale && len(o.measures[side].weights) > cellSize*maxRobustScalePointCount {
			cellSize *= 2
		}
		if m.build(&o.measures[side], cellSize, true); sharedCoordinates != nil {
			m.omitCoordinates(sharedCoordinates)
		}
		p.subproblem.factory.loadMeasure(&m.measure)
	}
	p.subproblem.reset()
	return p.subproblem
}

// findDominantSharedCoordinates returns the coordinates that hold the same values in x and y,
// and that dominate the distances, such as a row number or a time. No mass needs to move along
// them, so an ε on their scale would blur all that differs between x and y.
func (p *scaleProxy) findDominantSharedCoordinates(x, y *measure) (sharedCoordinates []int) {
	for k := 0; k < x.dimension && len(x.weights) == len(y.weights); k++ {
		// These conditions dismiss most coordinates, constant ones included, without a pass.
		mayVary := x.getPoint(0)[k] != x.mean[k] || x.getPoint(x.size - 1)[k] != x.mean[k]
		if mayVary && math.Abs(x.mean[k]-y.mean[k]) < 1e-9*math.Sqrt(x.variance) && haveSameValues(p.gatherCoordinate(x, k), p.gatherCoordinate(y, k)) {
			sharedCoordinates = append(sharedCoordinates, k)
		}
	}
	if sharedCoordinates == nil {
		return nil
	}
	variances, otherVariance := make([]float64, x.dimension), 0.0
	for k := range variances {
		variances[k] = stat.PopVariance(p.gatherCoordinate(x, k), x.weights) + stat.PopVariance(p.gatherCoordinate(y, k), y.weights)
		if _, isShared := slices.BinarySearch(sharedCoordinates, k); !isShared {
			otherVariance += variances[k] + (x.mean[k]-y.mean[k])*(x.mean[k]-y.mean[k])
		}
	}
	sharedCoordinates = slices.DeleteFunc(sharedCoordinates, func(k int) bool { return variances[k] < minSharedVarianceRatio*otherVariance })
	if len(sharedCoordinates) == 0 || otherVariance < minPointScaleRatio*(x.variance+y.variance) {
		return nil
	}
	return sharedCoordinates
}

// haveSameValues reports whether p is a permutation of q, and may sort both.
func haveSameValues(p, q []float64) bool {
	if slices.Max(p) != slices.Max(q) {
		return false
	}
	slices.Sort(p)
	slices.Sort(q)
	return slices.Equal(p, q)
}

// gatherCoordinate returns coordinate k of each point in the support of m.
func (p *scaleProxy) gatherCoordinate(m *measure, k int) []float64 {
	values := resize(p.coordinates[m.side], len(m.supportIndices))
	p.coordinates[m.side] = values
	for i, index := range m.supportIndices {
		values[i] = m.getPoint(index)[k]
	}
	return values
}

// omitCoordinates moves every point to the origin in the given coordinates.
func (c *coarseMeasure) omitCoordinates(coordinates []int) {
	for index := range c.size {
		for _, k := range coordinates {
			c.getPoint(index)[k] = c.origin[k]
		}
	}
	c.mean = nil // it is shared with the fine measure
	c.computeMoments()
}

// backpropagateScale is costScale.backpropagate through any scaleProxy.
func (o *objective) backpropagateScale(factor float64, request gradientRequest) {
	if o.scale.subproblem == o.cross {
		o.scale.backpropagate(factor, request)
		return
	}
	coarse := &o.scaleProxy.measures
	for side := range coarse {
		coarse[side].resetGradient()
		coarse[side].requiresGradient = coarse[side].requiresGradient || request.weights[side] // a weight also moves its centroid
	}
	o.scale.backpropagate(factor, request)
	coarse[0].backpropagate()
	coarse[1].backpropagate()
}
