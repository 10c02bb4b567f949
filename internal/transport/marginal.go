package transport

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A marginal is the state of one side of a subproblem.
type marginal struct {
	*measure
	eta       float64   // ε/ρ, or 0 for a constraint
	tau       float64   // 1/(1+η), the damping of Sinkhorn's update
	potential []float64 // f or g
	planSums  []float64 // the row or column sums of P
	costSums  []float64 // those of P∘c, for the transport cost
	scratch   []float64

	logWeightGradient []float64 // of the subproblem's value, in units of ε
	potentialGradient []float64 // likewise; λ or μ for the implicit gradient
}

func (m *marginal) reset() {
	count := len(m.supportIndices)
	m.potential, m.planSums, m.scratch = resizeZeroed(m.potential, count), resize(m.planSums, count), resize(m.scratch, count)
}

func (m *marginal) setPenalty(epsilon, rho float64) {
	if m.eta = 0; rho > 0 {
		m.eta = epsilon / rho
	}
	m.tau = 1 / (1 + m.eta)
}

// computeExponents returns the potential plus the log-weights, in scratch.
func (m *marginal) computeExponents() []float64 {
	kernel.Add(m.scratch, m.potential, m.logWeights)
	return m.scratch
}

// convertLogSums replaces L by Sinkhorn's update -τ·L.
func (m *marginal) convertLogSums(logSums []float64) {
	kernel.Scale(logSums, logSums, -m.tau)
	m.limitInfinitePotentials(logSums)
}

// limitInfinitePotentials gives each point whose costs are all +Inf a finite
// potential at which it keeps no mass.
func (m *marginal) limitInfinitePotentials(potentials []float64) {
	if m.eta == 0 || !math.IsInf(kernel.Max(potentials), 1) {
		return
	}
	for i, potential := range potentials {
		if math.IsInf(potential, 1) {
			potentials[i] = 50 / m.eta
		}
	}
}

// computeDualTerm returns Σ w·ψ(p) for the potential p; see computeConjugate.
func (m *marginal) computeDualTerm() float64 {
	if m.eta == 0 {
		return kernel.Dot(m.weights, m.potential)
	}
	return -kernel.Expm1Dot(m.weights, m.potential, -m.eta) / m.eta
}

// computeConjugate returns ψ(p) = (1 - exp(-η·p))/η, which is p for a constraint.
func (m *marginal) computeConjugate(potential float64) float64 {
	if m.eta == 0 {
		return potential
	}
	return -math.Expm1(-m.eta*potential) / m.eta
}

// computeTarget returns the marginal w·exp(-η·p) of an optimal plan with the
// potential p. The result may be scratch.
func (m *marginal) computeTarget(potential []float64) []float64 {
	if m.eta == 0 {
		return m.weights
	}
	kernel.WeightedExp(m.scratch, m.weights, potential, -m.eta, 0)
	return m.scratch
}

// computeRelativeError divides an L1 error by the transported mass, or by 10⁻⁶ of
// the measure's mass if that is larger.
func (m *marginal) computeRelativeError(l1Error float64, target []float64) float64 {
	return l1Error / max(kernel.Sum(target), 1e-6*m.mass)
}
