package transport

import (
	"math"
	"slices"
)

// A marginal error δ moves a fraction δ of the mass by up to the size of the clouds,
// so the absolute error of the gradient is proportional to δ. These factors tighten
// the tolerance where that would be a large relative error.
const (
	// The gradient of <P,C> depends on entries of P that carry little mass.
	transportCostToleranceFactor = 0.03
	// These multiply the size of the gradient, relative to that between unrelated clouds.
	divergenceToleranceFactor = 10 // estimated as √(S/typical cost), before any gradient
	gradientToleranceFactor   = 4  // measured
	// The smallest factor that a measured gradient leads to. It is reached at a stationary point.
	minGradientToleranceFactor = 1e-3
	// minTightenedTolerance keeps a tightened tolerance within reach of float64.
	minTightenedTolerance = 1e-10
)

func (o *objective) tightenTolerance(factor float64) float64 {
	return min(o.Tolerance, max(factor*o.Tolerance, minTightenedTolerance))
}

func (o *objective) getInitialTolerance() float64 {
	if o.cross.differentiatesTransportCost() && !o.usesPlainIterations() {
		return o.tightenTolerance(transportCostToleranceFactor)
	}
	return o.Tolerance
}

// getSymmetricTolerance returns the initial tolerance between a measure and itself. A marginal error
// there moves mass by about √ε, not by the size of the clouds, so a larger one has the same effect.
func (o *objective) getSymmetricTolerance(epsilon, tolerance float64) float64 {
	if o.Accuracy > 0 {
		return tolerance
	}
	return max(tolerance, min(tolerance*math.Sqrt(o.scale.typicalCost/epsilon)/2, stageTolerance))
}

// needsRefinement reports whether tolerance is well below the one that was reached.
func (o *objective) needsRefinement(tolerance float64) bool {
	return tolerance < o.cross.tolerance/1.5 && !o.usesPlainIterations() && o.scale.typicalCost > 0
}

// refineDivergence continues the solve until the tolerance suits the size of the divergence.
func (o *objective) refineDivergence() error {
	for o.Value == Divergence {
		tolerance := o.tightenTolerance(divergenceToleranceFactor * math.Sqrt(o.getResult().Value/(o.measures[1].mass*o.scale.typicalCost)))
		if !o.needsRefinement(tolerance) {
			break
		}
		// The value is not accurate enough to justify a larger step.
		if err := o.refine(o.cross.epsilon, max(tolerance, o.cross.tolerance/100)); err != nil {
			return err
		}
	}
	return nil
}

// getGradientTolerance returns the tolerance that suits the size of the point
// gradients, which hold factor times the gradient of the value. It also reports whether
// float32 rounding is a significant part of them.
func (o *objective) getGradientTolerance(factor float64) (tolerance float64, needsDouble bool) {
	x, y := &o.measures[0], &o.measures[1]
	relativeSize := math.Inf(1)
	for _, m := range [...]*measure{x, y} {
		if !m.requiresGradient || factor == 0 || x.variance+y.variance == 0 {
			continue
		}
		meanSquare := m.computeGradientMeanSquare()
		needsDouble = needsDouble || o.cross.isSinglePrecision() && m.gradientRoundingError > 25*o.Tolerance*o.Tolerance*meanSquare
		distance := math.Sqrt(x.variance + y.variance)
		costDerivative := 2 * getCostDefinition(o.Cost).evaluate(distance*distance) / distance
		relativeSize = min(relativeSize, math.Sqrt(meanSquare)/(math.Abs(factor)*costDerivative))
	}
	return o.tightenTolerance(max(gradientToleranceFactor*relativeSize, minGradientToleranceFactor)), needsDouble
}

// refine continues the solve at a lower ε or tolerance.
func (o *objective) refine(epsilon, tolerance float64) error {
	if err := o.checkPrecision(epsilon, tolerance); err != nil {
		return err
	}
	for _, s := range slices.Backward(o.subproblems) {
		// The dual is short of its maximum by several times ε·δ², which may hide all of S.
		mayBeEqual := s == o.cross && o.Value == Divergence && epsilon == s.epsilon && o.getResult().Value < 10*epsilon*s.rows.mass*s.tolerance*s.tolerance
		if epsilon != s.epsilon || o.Multiscale || o.Accelerator != nil { // the latter kernels depend on the tolerance
			s.rescalePotential(epsilon)
			s.setEpsilon(epsilon, tolerance)
			s.evaluateDual()
			s.restartAscent()
		}
		if s.tolerance = tolerance; mayBeEqual {
			s.selectPotential(o.subproblems[2].columns.potential)
		}
		if err := s.continueAscent(); err != nil {
			return err
		}
		if err := s.computeValue(); err != nil {
			return err
		}
	}
	return nil
}

// selectPotential replaces g by candidate if that has a lower marginal error. For
// nearly equal measures, the potential of y with itself is nearly optimal.
func (s *subproblem) selectPotential(candidate []float64) {
	g, previousError := s.columns.potential, s.marginalError
	copy(s.ascent.startPotential, g)
	copy(g, candidate)
	if s.evaluateDual(); !(s.marginalError < previousError) {
		copy(g, s.ascent.startPotential)
		s.evaluateDual()
	}
}
