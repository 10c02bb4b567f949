package transport

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// These constants were tuned on iteration counts over many shapes, dimensions and values of ε.
const (
	firstStageFraction = 0.05 // the largest ε of the annealing, as a fraction of the typical cost
	stageRatio         = 4.0
	stageTolerance     = 0.02
	maxStageCount      = 16   // each stage multiplies the rounding error of the potentials by stageRatio
	initialTrustRadius = 30.0 // bounds the change of a potential in an L-BFGS step
)

// Below these marginal errors the dual is nearly quadratic, so its curvature is worth measuring.
const (
	quadraticRegimeMarginalError          = 0.05
	symmetricQuadraticRegimeMarginalError = 0.2 // between a measure and itself
)

// negligibleMarginalFraction is the fraction of a weight below which a marginal counts as zero.
const negligibleMarginalFraction = 1e-14

// A dualAscent is the state of the accelerated iteration: L-BFGS on the dual as a
// function of g, preconditioned so that its first step is Sinkhorn's update.
type dualAscent struct {
	history            lbfgsHistory
	dual               float64
	gradient           []float64 // of the dual: the target minus the marginal
	preconditioner     []float64 // preconditioner·gradient = log(target/marginal)
	hasColumnUnderflow bool      // a column sum is too small for the forward kernel to resolve
	trustRadius        float64
	firstIteration     int // of the current stage

	// Stages above interClusterEpsilon see only distant clusters. They converge quickly, and
	// only they can move potentials far enough to balance the clusters' masses, so
	// they run to interClusterTolerance.
	interClusterEpsilon, interClusterTolerance float64

	startPotential, startGradient []float64 // at the start of the step
	sinkhornDirection, direction  []float64
}

func (a *dualAscent) reset(columnCount int) {
	for _, vector := range [...]*[]float64{&a.gradient, &a.preconditioner, &a.startPotential, &a.startGradient, &a.sinkhornDirection, &a.direction} {
		*vector = resize(*vector, columnCount)
	}
	a.interClusterEpsilon = math.Inf(1)
}

// getFirstStageEpsilon returns the ε at which to start annealing down to epsilon.
func getFirstStageEpsilon(epsilon, typicalCost float64) float64 {
	if epsilon >= firstStageFraction*typicalCost {
		return epsilon
	}
	stageCount := int(math.Log(firstStageFraction*typicalCost/epsilon) / math.Log(stageRatio))
	return epsilon * math.Pow(stageRatio, float64(min(stageCount, maxStageCount)))
}

// anneal solves at each ε from firstEpsilon down to epsilon (ε-scaling). On entry,
// g is in units of firstEpsilon.
func (s *subproblem) anneal(firstEpsilon, epsilon, tolerance float64) error {
	for stageEpsilon := firstEpsilon; stageEpsilon > epsilon; {
		if stageEpsilon > s.ascent.interClusterEpsilon {
			s.setEpsilon(stageEpsilon, min(tolerance, s.ascent.interClusterTolerance))
		} else {
			s.setEpsilon(stageEpsilon, max(stageTolerance, tolerance))
		}
		if err := s.maximizeDual(); err != nil {
			return err
		}
		stageEpsilon = max(stageEpsilon/stageRatio, epsilon)
		s.rescalePotential(stageEpsilon)
	}
	s.setEpsilon(epsilon, tolerance)
	return s.maximizeDual()
}

// rescalePotential converts g to units of the next ε.
func (s *subproblem) rescalePotential(nextEpsilon float64) {
	s.removeMean(s.columns.potential)
	kernel.Scale(s.columns.potential, s.columns.potential, s.epsilon/nextEpsilon)
}

// removeMean centres a change of g, if adding a constant to g leaves the plan unchanged.
func (s *subproblem) removeMean(values []float64) {
	if s.isBalanced() && !s.isSymmetric() {
		kernel.Shift(values, values, -kernel.Dot(values, s.columns.weights)/s.columns.mass)
	}
}

// maximizeDual iterates from the current g until the marginal error is within the tolerance.
func (s *subproblem) maximizeDual() error {
	s.evaluateDual()
	s.restartAscent()
	return s.continueAscent()
}

// restartAscent discards what earlier steps revealed of the curvature.
func (s *subproblem) restartAscent() {
	s.ascent.history.reset()
	s.hessian.reset(s.iterations, len(s.columns.potential))
	s.ascent.trustRadius, s.ascent.firstIteration, s.twoLevel.isReady = initialTrustRadius, s.iterations, false
}

// continueAscent is maximizeDual after evaluateDual and restartAscent.
func (s *subproblem) continueAscent() error {
	a, g := &s.ascent, s.columns.potential
	for !(s.marginalError <= s.tolerance) {
		if err := s.checkInterrupted(); err != nil {
			return err
		}
		if s.iterations >= s.options.MaxIterations {
			return s.newConvergenceError("the transport plan", s.marginalError, s.tolerance)
		}
		if a.hasColumnUnderflow && !s.isSymmetric() {
			// The reverse kernel normalises each of our columns, so its update cannot underflow.
			updatePotential(s.getReverse(), &s.columns, &s.rows)
			a.history.reset()
			s.evaluateDual()
			continue
		}
		startError := s.marginalError
		copy(a.startPotential, g)
		copy(a.startGradient, a.gradient)
		kernel.Mul(a.sinkhornDirection, a.preconditioner, a.gradient)
		// The ridge bounds a step along a flat direction by about 30.
		if !s.isSymmetric() && s.refreshHessian(s.iterations, s.marginalError/30) {
			a.history.reset()
		}
		if !s.isSymmetric() && s.marginalError < quadraticRegimeMarginalError && s.twoLevel.shouldBuild(s.forward, s.iterations-a.firstIteration, s.marginalError/s.tolerance) {
			s.twoLevel.build(s)
		}
		if a.history.count == 0 && !s.hessian.isReady || !s.searchLine() {
			a.history.reset()
			copy(a.direction, a.sinkhornDirection)
			s.takeStep(s.getSinkhornStepSize())
		}
		if !s.isSymmetric() || startError < symmetricQuadraticRegimeMarginalError {
			a.history.addPair(g, a.startPotential, a.gradient, a.startGradient)
		}
	}
	return nil
}

// getSinkhornStepSize returns the multiple of log(target/marginal) that Sinkhorn's update adds to g.
func (s *subproblem) getSinkhornStepSize() float64 {
	if s.isSymmetric() {
		return 1 / (2 + s.columns.eta)
	}
	return s.columns.tau
}

// evaluateDual computes the dual and its gradient at g, in one pass over the kernel.
func (s *subproblem) evaluateDual() {
	const underflowLogRatio = 25 // log(target/marginal)
	a, columns := &s.ascent, &s.columns
	s.iterations++
	if s.isSymmetric() {
		copy(s.rows.potential, columns.potential)
		s.computeRowSums()
		copy(columns.planSums, s.rows.planSums)
		a.dual = s.computeDual() / 2
	} else {
		s.updateRowPotential()
		a.dual = s.computeDual()
	}
	target := columns.computeTarget(columns.potential)
	l1Error, maxLogRatio := kernel.ComputeMarginalError(a.gradient, a.preconditioner, target, columns.planSums, columns.weights, negligibleMarginalFraction)
	s.marginalError, a.hasColumnUnderflow = columns.computeRelativeError(l1Error, target), maxLogRatio > underflowLogRatio
	s.reportProgress()
}

func (s *subproblem) takeStep(stepSize float64) {
	copy(s.columns.potential, s.ascent.startPotential)
	kernel.Axpy(s.columns.potential, s.ascent.direction, stepSize)
	s.evaluateDual()
}

// searchLine backtracks along the L-BFGS direction, and reports whether the dual
// increased. Sinkhorn's update, which always increases it, is the fallback.
func (s *subproblem) searchLine() bool {
	a := &s.ascent
	a.history.computeDirection(a.direction, a.gradient, func(x []float64) { s.precondition(x, a.preconditioner) })
	s.removeMean(a.direction)
	if s.hessian.isReady { // clipping distorts a Newton step, which the ridge already bounds
		a.trustRadius = max(a.trustRadius, initialTrustRadius)
	}
	isClipped := kernel.Clip(a.direction, a.trustRadius) > a.trustRadius
	startDual, startDerivative := a.dual, kernel.Dot(a.direction, a.gradient)
	roundingError := 10 * s.roundoff * (s.columns.mass + math.Abs(startDual))
	for stepSize, attempt := 1.0, 0; startDerivative > 0 && attempt < 3; attempt++ {
		s.takeStep(stepSize)
		// The dual is concave, so the derivative decides where rounding hides the increase.
		increase, derivative := a.dual-startDual, kernel.Dot(a.direction, a.gradient)
		if s.marginalError <= s.tolerance || increase > roundingError || increase >= -roundingError && derivative > -startDerivative {
			if attempt > 0 {
				a.trustRadius = max(a.trustRadius/2, 1)
			} else if isClipped {
				a.trustRadius *= 2
			}
			return true
		}
		// Move to the maximum of the interpolating parabola, within [0.1, 0.5] of the step.
		fraction := startDerivative * stepSize / (2 * (startDerivative*stepSize - increase))
		if stepSize *= 0.1; fraction > 0.1 {
			stepSize *= 10 * min(fraction, 0.5)
		}
	}
	return false
}
