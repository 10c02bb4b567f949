package transport

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An outOfSampleExtension evaluates a solution at query points outside the support of one
// side, such as its zero-weight points: as if each had an infinitesimal weight.
type outOfSampleExtension struct {
	queries   measure
	target    *measure // the columns of geometry
	geometry  geometry
	isReady   bool      // geometry has been reset in this solve
	potential []float64 // at the queries
}

// setQueries prepares the geometry from the points of source at indices to target.
func (e *outOfSampleExtension) setQueries(factory geometryFactory, source *measure, indices []int, target *measure) {
	e.queries.selectPoints(source, indices) // loadMeasure may reorder indices
	if e.target != target {
		e.target, e.geometry = target, factory.newGeometry(&e.queries, target, true)
	}
	factory.loadMeasure(&e.queries)
	e.geometry.reset()
	e.isReady = true
}

// computePotential applies Sinkhorn's update of side, from the potential of other, and sets Q.
func (e *outOfSampleExtension) computePotential(s *subproblem, side, other *marginal) {
	e.potential = resize(e.potential, len(e.queries.weights))
	e.geometry.setEpsilon(s.epsilon, truncationFraction*s.tolerance)
	e.geometry.computeLogSums(e.potential, other.computeExponents())
	side.convertLogSums(e.potential)
}

// addWeightGradient adds the one-sided derivative of the subproblem's value in the
// weight of each query. It follows finishGradient.
func (e *outOfSampleExtension) addWeightGradient(s *subproblem, side, other *marginal) {
	e.computePotential(s, side, other)
	derivatives := make([]float64, len(e.potential))
	if s.differentiatesTransportCost() {
		multipliers, products := make([]float64, len(other.weights)), make([]float64, len(e.potential))
		for j, gradient := range other.logWeightGradient {
			multipliers[j] = other.tau * gradient / max(other.planSums[j], 1e-300)
		}
		e.geometry.sumCosts(derivatives, other.scratch, e.queries.weights)
		e.geometry.applyGram(products, other.scratch, multipliers, e.queries.weights)
		kernel.Sub(derivatives, derivatives, products)
		kernel.WeightedExp(derivatives, derivatives, e.potential, -side.eta, 0)
	} else {
		for i, potential := range e.potential {
			derivatives[i] = side.computeConjugate(potential) - math.Exp(-side.eta*potential) + other.mass
		}
	}
	for i, index := range e.queries.supportIndices {
		if !math.IsInf(e.potential[i], 1) { // a padding point may have no finite cost
			side.weightGradient[index] += s.adjoint.factor * s.epsilon * derivatives[i]
		}
	}
}

// getSides returns side 0 (the rows) or side 1 (the columns), and the other one.
func (s *subproblem) getSides(index int) (side, other *marginal) {
	if index == 0 {
		return &s.rows, &s.columns
	}
	return &s.columns, &s.rows
}

// extendToZeroWeights returns the extension from the zero-weight points of one side
// to the support of the other, or nil if there are none.
func (s *subproblem) extendToZeroWeights(index int) *outOfSampleExtension {
	side, other := s.getSides(index)
	if len(side.zeroWeightIndices) == 0 {
		return nil
	}
	e := &s.extensions[index]
	e.setQueries(s.factory, side.measure, side.zeroWeightIndices, other.measure)
	return e
}
