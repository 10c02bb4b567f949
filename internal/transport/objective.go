package transport

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

var errNeedsDouble = errors.New("float32 is not accurate enough")

// An objective combines the subproblems of the value, on the geometries of one precision.
type objective struct {
	*problem
	factory      geometryFactory
	cross        *subproblem   // between x and y
	subproblems  []*subproblem // cross and, for the divergence, x with x and y with y
	scale        costScale
	scaleProxy   scaleProxy
	pyramid      multiscalePyramid
	hasConverged bool // the last solve reached at least its initial tolerance
}

func newObjective(p *problem, factory geometryFactory, roundoff float64) *objective {
	x, y := &p.measures[0], &p.measures[1]
	o := &objective{problem: p, factory: factory, cross: newSubproblem(&p.Options, factory, roundoff, x, y)}
	o.subproblems = []*subproblem{o.cross}
	if p.Value == Divergence {
		o.subproblems = append(o.subproblems, newSubproblem(&p.Options, factory, roundoff, x, x), newSubproblem(&p.Options, factory, roundoff, y, y))
	}
	return o
}

// forEachSubproblem runs subproblems concurrently if they are small, on a grid or on an
// accelerator, and otherwise in sequence, each across its shards. It returns the first error.
func (o *objective) forEachSubproblem(run func(index int, s *subproblem) error) error {
	var errs [3]error
	runOne := func(i int) { errs[i] = run(i, o.subproblems[i]) }
	if size := max(o.measures[0].size, o.measures[1].size); size*size < 4*minPairsPerShard || o.GridShape != nil || o.Accelerator != nil {
		parallel.For(len(o.subproblems), runOne)
	} else {
		for i := 0; i < len(o.subproblems) && cmp.Or(errs[:]...) == nil; i++ {
			runOne(i)
		}
	}
	return cmp.Or(errs[:]...)
}

// solve starts from the potentials of start, a solution in the other precision, unless that is nil.
func (o *objective) solve(start *objective) (Result, error) {
	o.hasConverged = false
	o.forEachMeasure(func(i int) { o.factory.loadMeasure(&o.measures[i]) })
	for _, s := range o.subproblems {
		s.reset()
	}
	o.scale.subproblem = o.selectScaleSubproblem()
	if err := o.scale.compute(&o.measures[0], &o.measures[1]); err != nil {
		return Result{}, cmp.Or(o.cross.checkInterrupted(), err)
	}
	epsilon, tolerance := o.Epsilon*o.scale.value, o.getInitialTolerance()
	if start != nil {
		tolerance = start.cross.tolerance
	}
	if epsilon == 0 { // every cost is zero, so take the limit
		epsilon = max(1e-14*max(o.Rho[0], o.Rho[1]), 1e-100)
	}
	if err := o.checkPrecision(epsilon, tolerance); err != nil {
		return Result{}, err
	}
	if o.Multiscale || o.GridShape != nil && !o.usesPlainIterations() {
		if err := o.pyramid.buildLevels(o); err != nil {
			return Result{}, err
		}
	}
	err := o.forEachSubproblem(func(index int, s *subproblem) error {
		var err error
		if start != nil {
			kernel.Scale(s.columns.potential, start.subproblems[index].columns.potential, start.cross.epsilon/epsilon)
			err = s.anneal(epsilon, epsilon, tolerance)
		} else {
			err = o.solveSubproblem(s, index, epsilon, tolerance)
		}
		if err != nil {
			return err
		}
		return s.computeValue()
	})
	switch {
	case err != nil:
		return Result{}, err
	case o.Accuracy > 0:
		err = o.reachAccuracy()
	default:
		err = o.refineDivergence()
	}
	o.hasConverged = true
	return o.getResult(), err
}

func (o *objective) solveSubproblem(s *subproblem, index int, epsilon, tolerance float64) error {
	if s.isSymmetric() {
		tolerance = o.getSymmetricTolerance(epsilon, tolerance)
	}
	if s.usesPlainIterations() {
		s.setEpsilon(epsilon, tolerance)
		return s.runPlainIterations()
	}
	if o.loadPotentials(s, epsilon, tolerance) {
		s.restartAscent()
		return s.continueAscent()
	}
	return o.solveFromLevel(s, index, 0, epsilon, tolerance)
}

// solveCold solves s without an initial potential.
func (o *objective) solveCold(s *subproblem, epsilon, tolerance float64) error {
	if o.Scale == RobustCost {
		if s.ascent.interClusterEpsilon, s.ascent.interClusterTolerance = o.scale.value, tolerance; o.Accuracy > 0 {
			s.ascent.interClusterTolerance = o.getMassTolerance()
		}
	}
	if s.isSymmetric() { // g = 0 is close enough to need no annealing
		return s.anneal(epsilon, epsilon, tolerance)
	}
	firstEpsilon := getFirstStageEpsilon(epsilon, o.scale.typicalCost)
	s.alignMeans(firstEpsilon)
	return s.anneal(firstEpsilon, epsilon, tolerance)
}

// alignMeans sets g to the potential of the translation between the means, if the
// plan is invariant to it and the origins have not removed it.
func (s *subproblem) alignMeans(epsilon float64) {
	x, y := s.rows.measure, s.columns.measure
	if !s.options.isTranslationInvariant() || s.options.centersEachCloud() {
		return
	}
	for j, index := range y.supportIndices {
		for k, coordinate := range y.getPoint(index) {
			s.columns.potential[j] += 2 * (y.mean[k] - x.mean[k]) * (coordinate - y.mean[k]) / epsilon
		}
	}
}

// checkPrecision returns errNeedsDouble if the geometries are float32, and that lacks
// the digits for tolerance or the range for the costs and weights.
func (o *objective) checkPrecision(epsilon, tolerance float64) error {
	if !o.cross.isSinglePrecision() {
		return nil
	}
	isWithin := func(value, limit float64) bool { return 1/limit < value && value < limit }
	for i := range o.measures {
		if m := &o.measures[i]; !isWithin(m.mass, 1e8) || slices.Min(m.weights) < 1e-6*kernel.Max(m.weights) {
			return errNeedsDouble
		}
	}
	maxExponent := o.scale.maxCost / epsilon
	if o.Multiscale && o.Value != TransportCost { // sparse tiles use local coordinates
		maxExponent = min(maxExponent, 16*math.Sqrt(maxExponent))
	}
	maxRoundingError := 4 * tolerance
	if o.cross.isUnrolled() && o.Value == TransportCost { // this gradient amplifies rounding as the implicit one does
		maxRoundingError = tolerance * transportCostToleranceFactor
	}
	minTolerance := 1e-5
	if tolerance < o.getInitialTolerance() && o.Value != TransportCost && o.Accuracy == 0 && o.Accelerator == nil && o.Cost != MatrixCost {
		// This tolerance is for the point gradients. Rounding moves mass by under √ε, and a marginal error by the size of the clouds.
		minTolerance, maxRoundingError = 1e-6, maxRoundingError*max(1, 3*math.Sqrt(o.scale.typicalCost/epsilon))
	}
	if tolerance >= minTolerance && isWithin(epsilon, 1e12) && maxExponent*o.cross.roundoff <= maxRoundingError {
		return nil
	}
	return errNeedsDouble
}

func (o *objective) getResult() Result {
	x, y, cross := &o.measures[0], &o.measures[1], o.cross
	value := cross.value
	if o.Value == Divergence {
		value += ((x.mass-y.mass)*(x.mass-y.mass) - o.subproblems[1].value - o.subproblems[2].value) / 2
	}
	result := Result{cross.epsilon*value + y.mass*computeSquaredDistance(x.origin, y.origin), cross.epsilon, cross.iterations, cross.marginalError}
	if o.scale.value == 0 && o.isBalanced() {
		result.Value, result.Epsilon = 0, 0
	}
	if o.Value == Divergence && o.Iterations == 0 {
		result.Value = math.Max(result.Value, 0) // a negative value is within the tolerance and rounding
	}
	return result
}

// differentiate adds factor times the gradient of the value to the gradients of the
// measures and of the cost matrix.
func (o *objective) differentiate(factor float64, requiresWeightGradient [2]bool) error {
	request := gradientRequest{weights: requiresWeightGradient, epsilon: o.Scale != Absolute && o.Gradient != Plan && o.scale.value > 0}
	err := o.forEachSubproblem(func(i int, s *subproblem) error {
		if i == 0 {
			return s.beginGradient(factor, request)
		}
		return s.beginGradient(-factor/2, gradientRequest{[2]bool{request.weights[i-1], request.weights[i-1]}, request.epsilon})
	})
	if err != nil {
		return err
	}
	epsilonGradient := 0.0
	for _, s := range o.subproblems {
		epsilonGradient += s.finishGradient()
	}
	if x, y := &o.measures[0], &o.measures[1]; o.Value == Divergence {
		massDifference := x.mass - y.mass
		epsilonGradient += factor * massDifference * massDifference / 2
		kernel.Shift(x.weightGradient, x.weightGradient, factor*o.cross.epsilon*massDifference)
		kernel.Shift(y.weightGradient, y.weightGradient, -factor*o.cross.epsilon*massDifference)
	}
	if request.epsilon {
		o.backpropagateScale(epsilonGradient*o.Epsilon, request)
	}
	return o.forEachSubproblem(func(_ int, s *subproblem) error { return s.checkInterrupted() })
}
