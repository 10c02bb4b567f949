package transport

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// VisitPlanRows calls visit with each row of the n×m plan between x and y, in order.
// A row is valid during the call. The first error from visit ends the iteration.
func (s *Solver[T]) VisitPlanRows(visit func(index int, row []float64) error) error {
	if s.solution == nil {
		return errNoSolution
	}
	cross, x, y := s.solution.cross, &s.measures[0], &s.measures[1]
	positions := slices.Repeat([]int{-1}, x.size) // in the support
	for i, index := range x.supportIndices {
		positions[index] = i
	}
	block, row := kernel.Matrix[float64]{}, make([]float64, y.size)
	firstPosition := 0 // of the block
	for index, position := range positions {
		clear(row)
		if position >= 0 {
			if position < firstPosition || position >= firstPosition+block.Rows {
				rowCount := 1 // extended while the next rows are consecutive in the support
				for rowCount < maxBlockRows && index+rowCount < x.size && positions[index+rowCount] == position+rowCount {
					rowCount++
				}
				block, firstPosition = resizeContiguous(block, rowCount, len(y.weights)), position
				cross.forward.copyRows(block, firstPosition)
			}
			for j, probability := range block.Row(position - firstPosition) {
				if column := y.supportIndices[j]; !s.costs.hasForbiddenPairs || !isForbidden(s.costs.values[index*y.size+column]) {
					row[column] = cross.rows.planSums[position] * probability
				}
			}
		}
		if err := cross.checkInterrupted(); err != nil {
			return err
		}
		if err := visit(index, row); err != nil {
			return err
		}
	}
	return nil
}

// ComputePotentials fills f and g, in units of the cost: P = a⊗b·exp((f⊕g - C)/ε).
func (s *Solver[T]) ComputePotentials(f, g []T) error {
	if s.solution == nil {
		return errNoSolution
	}
	cross := s.solution.cross
	for sideIndex, dst := range [2][]T{f, g} {
		side, other := cross.getSides(sideIndex)
		store := func(indices []int, potential []float64) {
			for i, index := range indices {
				dst[index] = T(cross.epsilon*potential[i] + computeOriginOffset(side.measure, other.measure, index))
			}
		}
		store(side.supportIndices, side.potential)
		if e := cross.extendToZeroWeights(sideIndex); e != nil {
			e.computePotential(cross, side, other)
			store(side.zeroWeightIndices, e.potential)
		}
	}
	return cross.checkInterrupted()
}

// ComputeBarycentricMap fills dst with the mean of y under each row of the plan.
// The costs must come from points.
func (s *Solver[T]) ComputeBarycentricMap(dst []T) error {
	if s.solution == nil {
		return errNoSolution
	}
	cross, x, y := s.solution.cross, &s.measures[0], &s.measures[1]
	storeRowMeans(dst, cross.forward, x, y)
	if e := cross.extendToZeroWeights(0); e != nil {
		e.computePotential(cross, &cross.rows, &cross.columns)
		storeRowMeans(dst, e.geometry, &e.queries, y)
	}
	return cross.checkInterrupted()
}

// MapPoints fills dst with the entropic map of the rows of points (Pooladian and
// Niles-Weed 2021): the barycentric map that each would have as a zero-weight
// point of x. The costs must come from points.
func (s *Solver[T]) MapPoints(dst, points []T, pointCount int) error {
	if s.solution == nil {
		return errNoSolution
	}
	cross, x, y := s.solution.cross, &s.measures[0], &s.measures[1]
	queries := measure{pointsName: "points", size: pointCount, origin: x.origin}
	if err := loadWeights[T](&queries, nil); err != nil {
		return err
	}
	if err := loadPoints(&queries, points, getCostDefinition(s.Cost)); err != nil {
		return err
	}
	e := &cross.extensions[0]
	e.setQueries(cross.factory, &queries, queries.supportIndices, y)
	e.computePotential(cross, &cross.rows, &cross.columns)
	storeRowMeans(dst, e.geometry, &e.queries, y)
	if err := cross.checkInterrupted(); err != nil {
		return err
	}
	return checkFinite("the map of the points", dst, len(dst)/pointCount)
}

// storeRowMeans writes Q times the input points of y to the support rows of dst.
func storeRowMeans[T kernel.Float](dst []T, geometry geometry, x, y *measure) {
	dimension := len(dst) / x.size
	isProjected, center := dimension != y.dimension, y.mean
	if isProjected {
		center = make([]float64, dimension)
	}
	targets, means := resizeContiguous(kernel.Matrix[float64]{}, len(y.weights), dimension), resizeContiguous(kernel.Matrix[float64]{}, len(x.weights), dimension)
	for j, index := range y.supportIndices {
		if kernel.Sub(targets.Row(j), y.getPoint(index)[:dimension], center); isProjected {
			kernel.Scale(targets.Row(j), targets.Row(j), y.norms[index]/sphereRadius)
		}
	}
	geometry.applyToMatrix(means, targets)
	for i, index := range x.supportIndices {
		addScaled(means.Row(i), center, 1)
		kernel.Convert(dst[index*dimension:], means.Row(i))
	}
}
