package transport

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A subproblem is one entropic transport problem, between two measures or between
// a measure and itself. Its plan is P = diag(rows.planSums)·Q, with the Q of forward.
type subproblem struct {
	options          *Options
	factory          geometryFactory
	roundoff         float64 // the machine epsilon of the geometries
	rows, columns    marginal
	forward, reverse geometry // on C and on Cᵀ
	isReverseReady   bool
	extensions       [2]outOfSampleExtension // from points outside each support

	epsilon       float64
	tolerance     float64
	iterations    int
	marginalError float64
	value         float64   // in units of ε
	rowCostMeans  []float64 // of c under Q, for the transport cost

	ascent   dualAscent
	hessian  hessianFactor
	twoLevel twoLevelPreconditioner
	plain    plainIteration
	adjoint  subproblemAdjoint
	implicit implicitSystem
	unrolled unrolledPass
}

func newSubproblem(options *Options, factory geometryFactory, roundoff float64, x, y *measure) *subproblem {
	s := &subproblem{options: options, factory: factory, roundoff: roundoff, rows: marginal{measure: x}, columns: marginal{measure: y}}
	s.forward = factory.newGeometry(x, y, options.Streamed)
	// Only plain iterations use the reverse kernel often enough to store it.
	s.reverse = factory.newGeometry(y, x, options.Streamed || !s.usesPlainIterations())
	return s
}

func (s *subproblem) reset() {
	s.forward.reset()
	s.rows.reset()
	s.columns.reset()
	s.ascent.reset(len(s.columns.weights))
	s.iterations, s.isReverseReady, s.twoLevel.isReady = 0, false, false
	s.extensions[0].isReady, s.extensions[1].isReady = false, false
}

// usesPlainIterations reports whether s runs Sinkhorn's own iterations. Between a
// measure and itself they converge slowly, so only a fixed count selects them there.
func (s *subproblem) usesPlainIterations() bool {
	return s.options.Iterations > 0 || s.options.usesPlainIterations() && s.rows.measure != s.columns.measure
}

// isSymmetric reports whether one potential serves both sides.
func (s *subproblem) isSymmetric() bool {
	return s.rows.measure == s.columns.measure && !s.usesPlainIterations()
}

func (s *subproblem) isSinglePrecision() bool { return s.roundoff > kernel.Epsilon[float64]() }

func (s *subproblem) isBalanced() bool { return s.options.isBalanced() }

// truncationFraction is the mass that a sparse geometry may omit, as a fraction of the tolerance.
const truncationFraction = 0.25

// setEpsilon starts a stage. The potentials keep their values in units of ε.
func (s *subproblem) setEpsilon(epsilon, tolerance float64) {
	s.epsilon, s.tolerance = epsilon, tolerance
	s.rows.setPenalty(epsilon, s.options.Rho[0])
	s.columns.setPenalty(epsilon, s.options.Rho[1])
	if s.forward.setEpsilon(epsilon, truncationFraction*tolerance); s.isReverseReady {
		s.reverse.setEpsilon(epsilon, truncationFraction*tolerance)
	}
}

// getReverse prepares the geometry on Cᵀ at its first use, since most solves never need it.
func (s *subproblem) getReverse() geometry {
	if !s.isReverseReady {
		s.reverse.reset()
		s.reverse.setEpsilon(s.epsilon, truncationFraction*s.tolerance)
		s.isReverseReady = true
	}
	return s.reverse
}

// checkInterrupted returns the error that must end an iteration early, if any.
func (s *subproblem) checkInterrupted() error {
	err := s.forward.getError()
	if s.options.Context != nil {
		err = cmp.Or(err, context.Cause(s.options.Context))
	}
	if s.isReverseReady {
		err = cmp.Or(err, s.reverse.getError())
	}
	for i := range s.extensions {
		if e := &s.extensions[i]; e.isReady {
			err = cmp.Or(err, e.geometry.getError())
		}
	}
	return err
}

func (s *subproblem) reportProgress() {
	if s.options.ReportProgress != nil {
		s.options.ReportProgress(Result{Epsilon: s.epsilon, Iterations: s.iterations, MarginalError: s.marginalError})
	}
}

func (s *subproblem) newConvergenceError(subject string, reachedError, tolerance float64) error {
	return fmt.Errorf("%s %w: the error is %.3g after %d iterations, for a tolerance of %.3g; raise epsilon, the tolerance or the iteration limit",
		subject, ErrNotConverged, reachedError, s.options.MaxIterations, tolerance)
}

// computeDual returns the objective that the potentials maximise. Its maximum is V/ε.
func (s *subproblem) computeDual() float64 {
	return s.rows.computeDualTerm() + s.columns.computeDualTerm() + (s.rows.mass*s.columns.mass - kernel.Sum(s.rows.planSums))
}

// updatePotential is Sinkhorn's update of the side along the rows of geometry.
func updatePotential(geometry geometry, rows, columns *marginal) {
	geometry.computeLogSums(rows.potential, columns.computeExponents())
	rows.convertLogSums(rows.potential)
}

// updateRowPotential sets f to the maximiser of the dual for fixed g, and computes
// both marginals of the plan in the same pass.
func (s *subproblem) updateRowPotential() {
	rows := &s.rows
	s.forward.computeLogSumsAndColumnSums(rows.potential, s.columns.planSums, s.columns.computeExponents(), rows.eta*rows.tau)
	rows.convertLogSums(rows.potential)
	copy(rows.planSums, rows.computeTarget(rows.potential))
}

// computeRowSums sets Q and the row sums of the plan for the current f and g.
func (s *subproblem) computeRowSums() {
	rows := &s.rows
	s.forward.computeLogSums(rows.planSums, s.columns.computeExponents())
	kernel.Add(rows.planSums, rows.planSums, rows.potential)
	kernel.WeightedExp(rows.planSums, rows.weights, rows.planSums, 1, 0)
}

// computeTransportCost returns <P,c>, and keeps its sums by row and by column.
func (s *subproblem) computeTransportCost() float64 {
	rows, columns := &s.rows, &s.columns
	n := len(rows.weights)
	s.rowCostMeans, rows.costSums, columns.costSums = resize(s.rowCostMeans, n), resize(rows.costSums, n), resize(columns.costSums, len(columns.weights))
	s.forward.sumCosts(s.rowCostMeans, columns.costSums, rows.planSums)
	kernel.Mul(rows.costSums, s.rowCostMeans, rows.planSums)
	return kernel.Sum(rows.costSums)
}

// computeValue ends a solve.
func (s *subproblem) computeValue() error {
	if s.options.Value == TransportCost {
		s.value = s.computeTransportCost()
	} else {
		s.value = s.computeDual()
	}
	return s.checkInterrupted()
}
