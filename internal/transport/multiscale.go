package transport

import (
	"cmp"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

const (
	coarseningFactor = 8
	maxCoarsestSize  = 1024 // a measure of up to this many points is not coarsened
	// A coarse level is solved at an ε of at least this multiple of its cells' variance.
	// At a smaller ε its potentials would resolve the cells, and extend badly.
	cellVarianceMultiple = 2
	minCoarseTolerance   = 1e-4
)

// A coarseMeasure replaces each k-d cell of a sorted measure by its centroid. Point i is
// cell i. The zero-weight points of the fine measure follow, if they are kept.
type coarseMeasure struct {
	measure
	fine         *measure
	cellSize     int
	cellVariance float64 // the median
}

func (c *coarseMeasure) build(fine *measure, cellSize int, keepsZeroWeights bool) {
	cellCount, dimension := (len(fine.weights)+cellSize-1)/cellSize, fine.dimension
	c.fine, c.cellSize = fine, cellSize
	c.side, c.dimension, c.origin, c.mean, c.variance = fine.side, dimension, fine.origin, fine.mean, fine.variance
	c.points, c.weights, c.supportIndices = resizeZeroed(c.points, cellCount*dimension), resize(c.weights, cellCount), resize(c.supportIndices, cellCount)
	variances := make([]float64, cellCount)
	for cell := range cellCount {
		start, end, centroid := cell*cellSize, min((cell+1)*cellSize, len(fine.weights)), c.getPoint(cell)
		c.supportIndices[cell], c.weights[cell] = cell, kernel.Sum(fine.weights[start:end])
		for i := start; i < end; i++ {
			addScaled(centroid, fine.getPoint(fine.supportIndices[i]), fine.weights[i]/c.weights[cell])
		}
		for i := start; i < end; i++ {
			variances[cell] += fine.weights[i] / c.weights[cell] * computeSquaredDistance(fine.getPoint(fine.supportIndices[i]), centroid)
		}
	}
	slices.Sort(variances)
	c.cellVariance, c.zeroWeightIndices = variances[cellCount/2], c.zeroWeightIndices[:0]
	for i := 0; keepsZeroWeights && i < len(fine.zeroWeightIndices); i++ {
		c.points, c.zeroWeightIndices = append(c.points, fine.getPoint(fine.zeroWeightIndices[i])...), append(c.zeroWeightIndices, cellCount+i)
	}
	c.size = cellCount + len(c.zeroWeightIndices)
	c.updateMass()
}

// resetGradient prepares c to receive a gradient for backpropagate.
func (c *coarseMeasure) resetGradient() {
	c.requiresGradient = c.fine.requiresGradient
	c.pointGradient, c.weightGradient = resizeZeroed(c.pointGradient, len(c.points)), resizeZeroed(c.weightGradient, c.size)
}

// backpropagate adds the gradient of c, whose support must be in its original order, to that of the fine measure.
func (c *coarseMeasure) backpropagate() {
	fine := c.fine
	for i, index := range fine.supportIndices {
		cell := i / c.cellSize
		gradient, centroid := c.getPointGradient(cell), c.getPoint(cell)
		fine.weightGradient[index] += c.weightGradient[cell]
		for k, coordinate := range fine.getPoint(index) {
			fine.weightGradient[index] += gradient[k] * (coordinate - centroid[k]) / c.weights[cell]
		}
		if fine.requiresGradient {
			addScaled(fine.getPointGradient(index), gradient, fine.weights[i]/c.weights[cell])
		}
	}
	for i, index := range c.zeroWeightIndices {
		fine.weightGradient[fine.zeroWeightIndices[i]] += c.weightGradient[index]
	}
}

// A coarseLevel holds the coarser version of every subproblem of the level below it.
type coarseLevel struct {
	measures    [2]coarseMeasure
	subproblems []*subproblem
	// prolongations[i] has the fine columns of subproblem i as rows, and its coarse rows as columns.
	prolongations []geometry
}

// A multiscalePyramid provides initial potentials from ever coarser measures (Schmitzer 2019).
type multiscalePyramid struct {
	levels     []*coarseLevel // finest first; those from levelCount on are unused
	levelCount int
}

// buildLevels coarsens the measures of the objective, which are on a grid or have been sorted by its factory.
func (p *multiscalePyramid) buildLevels(o *objective) error {
	measures, subproblems := [2]*measure{&o.measures[0], &o.measures[1]}, o.subproblems
	for p.levelCount = 0; ; p.levelCount++ {
		shape := halveGridShape(measures[0].gridShape)
		if shape == nil && (o.GridShape != nil || max(len(measures[0].weights), len(measures[1].weights)) <= maxCoarsestSize) {
			return nil
		}
		if p.levelCount == len(p.levels) {
			p.levels = append(p.levels, newCoarseLevel(subproblems, shape))
		}
		level := p.levels[p.levelCount]
		var errs [2]error
		o.forEachMeasure(func(side int) {
			switch coarse := &level.measures[side]; {
			case shape != nil:
				errs[side] = coarse.buildOnGrid(measures[side])
			case len(measures[side].weights) > maxCoarsestSize:
				coarse.build(measures[side], coarseningFactor, false)
			default:
				coarse.build(measures[side], 1, false)
			}
			measures[side] = &level.measures[side].measure
			o.factory.loadMeasure(measures[side])
		})
		if err := cmp.Or(errs[:]...); err != nil {
			return err
		}
		subproblems = level.subproblems
	}
}

func newCoarseLevel(fineSubproblems []*subproblem, gridShape []int) *coarseLevel {
	level := &coarseLevel{}
	for side := range level.measures {
		if m := &level.measures[side]; gridShape != nil {
			m.gridShape, m.points = gridShape, ListGridPoints[float64](gridShape)
		}
		level.measures[side].side = side
	}
	for _, fine := range fineSubproblems {
		x, y := &level.measures[fine.rows.side].measure, &level.measures[fine.columns.side].measure
		level.subproblems = append(level.subproblems, newSubproblem(fine.options, fine.factory, fine.roundoff, x, y))
		level.prolongations = append(level.prolongations, fine.factory.newGeometry(fine.columns.measure, x, true))
	}
	return level
}

// solveFromLevel solves s, which is subproblem index of the level below depth, starting
// from the solution at depth.
func (o *objective) solveFromLevel(s *subproblem, index, depth int, epsilon, tolerance float64) error {
	if depth == o.pyramid.levelCount {
		return o.solveCold(s, epsilon, tolerance)
	}
	level := o.pyramid.levels[depth]
	coarse, prolongation := level.subproblems[index], level.prolongations[index]
	coarseEpsilon := max(epsilon, cellVarianceMultiple*max(level.measures[s.rows.side].cellVariance, level.measures[s.columns.side].cellVariance))
	if s.isSymmetric() && coarseEpsilon > epsilon { // g = 0 is then as good a start
		return o.solveCold(s, epsilon, tolerance)
	}
	coarse.reset()
	if err := o.solveFromLevel(coarse, index, depth+1, coarseEpsilon, max(tolerance, minCoarseTolerance)); err != nil {
		return err
	}
	prolongation.reset()
	prolongation.setEpsilon(coarseEpsilon, truncationFraction*tolerance)
	s.columns.setPenalty(coarseEpsilon, o.Rho[1])
	updatePotential(prolongation, &s.columns, &coarse.rows)
	if s.isSymmetric() {
		// In units of ε this potential depends little on ε, and the diagonal of the plan bounds it.
		for i, logWeight := range s.columns.logWeights {
			s.columns.potential[i] = min(s.columns.potential[i], -logWeight/2)
		}
		return s.anneal(epsilon, epsilon, tolerance)
	}
	s.epsilon = coarseEpsilon
	firstEpsilon := max(epsilon, coarseEpsilon/stageRatio)
	s.rescalePotential(firstEpsilon)
	return s.anneal(firstEpsilon, epsilon, tolerance)
}
