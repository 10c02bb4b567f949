package transport

import (
	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A plainIteration is the state of Sinkhorn's own iterations.
type plainIteration struct {
	previousRowPotential []float64
	// For the unrolled gradient: f after each iteration, and g before the first and after each.
	rowHistory, columnHistory []float64
}

// runPlainIterations starts from g = 0, and updates f and then g in each iteration.
func (s *subproblem) runPlainIterations() error {
	p, rows, columns := &s.plain, &s.rows, &s.columns
	p.rowHistory, p.columnHistory = p.rowHistory[:0], append(p.columnHistory[:0], columns.potential...)
	hasFixedCount := s.options.Iterations > 0
	for isDone := false; !isDone; {
		if err := s.checkInterrupted(); err != nil {
			return err
		}
		s.iterations++
		isDone = s.iterations == s.options.Iterations
		p.previousRowPotential = append(p.previousRowPotential[:0], rows.potential...)
		updatePotential(s.forward, rows, columns)
		if !hasFixedCount && s.iterations > 1 {
			s.marginalError = s.computePreviousError()
			if isDone = s.marginalError <= s.tolerance; !isDone && s.iterations >= s.options.MaxIterations {
				return s.newConvergenceError("the transport plan", s.marginalError, s.tolerance)
			}
		}
		updatePotential(s.getReverse(), columns, rows)
		s.reportProgress()
		if s.options.Gradient == Unrolled {
			p.rowHistory, p.columnHistory = append(p.rowHistory, rows.potential...), append(p.columnHistory, columns.potential...)
		}
	}
	s.computeRowSums()
	copy(columns.planSums, columns.computeTarget(columns.potential))
	s.marginalError = s.computeRowError(rows.potential)
	return nil
}

// computePreviousError derives the marginal error of the previous iteration from
// the change in f. It overwrites the row sums.
func (s *subproblem) computePreviousError() float64 {
	rows, previous := &s.rows, s.plain.previousRowPotential
	kernel.Scale(rows.planSums, rows.potential, -1/rows.tau)
	kernel.Add(rows.planSums, rows.planSums, previous)
	kernel.WeightedExp(rows.planSums, rows.weights, rows.planSums, 1, 0)
	return s.computeRowError(previous)
}

// computeRowError returns the relative error of the row sums, for the potential f.
func (s *subproblem) computeRowError(f []float64) float64 {
	target := s.rows.computeTarget(f)
	return s.rows.computeRelativeError(floats.Distance(s.rows.planSums, target, 1), target)
}
