package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

// Marginal errors at which a stored potential is rejected.
const (
	maxColumnWarmStartError = 0.2 // above it, the stored f is tried in place of g
	maxWarmStartError       = 0.7 // above it, the solve starts cold
)

// GetWarmStartSize returns the length of the state that SetWarmStart takes.
func GetWarmStartSize(n, m int) int { return 1 + 4*(n+m) }

// SetWarmStart makes each solve start from the potentials in state, and store its own
// there. A state of zeros gives a cold start. Nothing else carries over between
// solves, so a copy of state reproduces the next solve exactly.
func (s *Solver[T]) SetWarmStart(state []float64) { s.warmStart = state }

// getStoredPotential returns the last potential of one side of s, and its change in the
// last solve, in cost units and in the order of the input points. The state is the
// number of solves, then these two vectors for f and g between x and y, and for x and
// y with themselves.
func (p *problem) getStoredPotential(s *subproblem, side *marginal) (potential, change []float64) {
	n, m := p.measures[0].size, p.measures[1].size
	start := 1 + 2*side.side*n
	if s.isSymmetric() {
		start += 2 * (n + m)
	}
	return p.warmStart[start:][:side.size], p.warmStart[start+side.size:][:side.size]
}

func (o *objective) storePotentials() {
	if o.warmStart == nil {
		return
	}
	o.warmStart[0]++
	for _, s := range o.subproblems {
		sides := []*marginal{&s.columns, &s.rows}
		if s.isSymmetric() {
			sides = sides[:1]
		}
		for _, side := range sides {
			potential, change := o.getStoredPotential(s, side)
			for i, index := range side.supportIndices {
				value := s.epsilon * side.potential[i]
				potential[index], change[index] = value, value-potential[index]
			}
		}
	}
}

// loadPotentials evaluates the dual at the stored potentials, and reports whether they
// are a useful start. Otherwise it sets g to zero.
func (o *objective) loadPotentials(s *subproblem, epsilon, tolerance float64) bool {
	if o.warmStart == nil || o.warmStart[0] == 0 {
		return false
	}
	s.setEpsilon(epsilon, tolerance)
	// start loads a potential plus a multiple of its last change.
	start := func(side *marginal, extrapolation float64) {
		potential, change := o.getStoredPotential(s, side)
		for i, index := range side.supportIndices {
			side.potential[i] = (potential[index] + extrapolation*change[index]) / epsilon
		}
		if side == &s.rows {
			updatePotential(s.getReverse(), &s.columns, &s.rows)
		}
		s.removeMean(s.columns.potential)
		s.evaluateDual()
	}
	side := &s.columns
	if start(side, 0); !(s.marginalError <= maxColumnWarmStartError) && !s.isSymmetric() { // y may be a new minibatch
		side = &s.rows
		start(side, 0)
	}
	if !(s.marginalError <= maxWarmStartError) {
		kernel.Fill(s.columns.potential, 0)
		return false
	}
	// An optimiser moves the points steadily, so the last change predicts the next.
	if dual := s.ascent.dual; o.warmStart[0] > 1 && s.marginalError > tolerance && !s.isSymmetric() {
		if start(side, 1); !(s.ascent.dual >= dual) {
			start(side, 0)
		}
	}
	return true
}
