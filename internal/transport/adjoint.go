package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

// A gradientRequest selects the gradients that the geometry does not decide on.
type gradientRequest struct {
	weights [2]bool // of the rows and of the columns
	epsilon bool
}

// A subproblemAdjoint holds the scalar parts of a subproblem's gradient. The value
// is ε·φ(C/ε, η), so its derivative in ε is φ - innerProduct/ε + penaltyTerm.
type subproblemAdjoint struct {
	request      gradientRequest
	factor       float64 // the gradient in the subproblem's value
	innerProduct float64 // <∂φ/∂c, C>
	penaltyTerm  float64 // Σ η·∂φ/∂η over both sides
	costAdjoint  costAdjoint
}

// beginGradient does the part of the gradient that subproblems can do concurrently.
func (s *subproblem) beginGradient(factor float64, request gradientRequest) error {
	for _, side := range [...]*marginal{&s.rows, &s.columns} {
		side.logWeightGradient, side.potentialGradient = resize(side.logWeightGradient, len(side.weights)), resizeZeroed(side.potentialGradient, len(side.weights))
	}
	a := &s.adjoint
	// A symmetric W contributes equally through its rows and its columns.
	*a = subproblemAdjoint{request: request, factor: factor, costAdjoint: costAdjoint{
		kind: planAdjoint, rowSums: s.rows.planSums, rowsOnly: s.isSymmetric(), requiresInnerProduct: request.epsilon,
	}}
	if s.differentiatesTransportCost() {
		if err := s.differentiateTransportCost(); err != nil {
			return err
		}
	} else {
		s.differentiateDual(&s.rows, &s.columns)
		s.differentiateDual(&s.columns, &s.rows)
	}
	a.innerProduct = s.forward.backpropagate(&a.costAdjoint)
	return nil
}

// finishGradient adds factor times the gradient of the value, in cost units, to that
// of the inputs. It returns the same multiple of the derivative in ε.
func (s *subproblem) finishGradient() (epsilonGradient float64) {
	a := &s.adjoint
	if s.isSymmetric() {
		s.forward.accumulateGradient(2 * a.factor)
	} else {
		s.forward.accumulateGradient(a.factor)
	}
	if s.isUnrolled() {
		s.backpropagateIterations()
	}
	for sideIndex, isRequired := range a.request.weights {
		if !isRequired {
			continue
		}
		side, other := s.getSides(sideIndex)
		for i, index := range side.supportIndices {
			side.weightGradient[index] += a.factor * s.epsilon * side.logWeightGradient[i] / side.weights[i]
		}
		if e := s.extendToZeroWeights(sideIndex); e != nil {
			e.addWeightGradient(s, side, other)
		}
	}
	return a.factor * (s.value - a.innerProduct/s.epsilon + a.penaltyTerm)
}

func (s *subproblem) isUnrolled() bool {
	return s.options.Gradient == Unrolled && s.usesPlainIterations()
}

// differentiatesTransportCost reports whether the gradient is that of <P,C>, rather than of the dual.
func (s *subproblem) differentiatesTransportCost() bool {
	return s.options.Value == TransportCost && s.options.Gradient != Plan
}

// differentiateDual computes one side's partial derivatives of the dual at fixed f
// and g. At the optimum they are the total derivatives, and the gradient in C is P.
func (s *subproblem) differentiateDual(side, other *marginal) {
	a, target, sums := &s.adjoint, side.computeTarget(side.potential), side.planSums
	if s.isUnrolled() {
		kernel.Sub(side.potentialGradient, target, sums)
	}
	if a.request.epsilon && side.eta > 0 {
		a.penaltyTerm += kernel.Dot(target, side.potential) - side.computeDualTerm()
	}
	if !s.usesPlainIterations() {
		sums = target
	}
	for i := 0; a.request.weights != [2]bool{} && i < len(sums); i++ {
		side.logWeightGradient[i] = side.weights[i]*(side.computeConjugate(side.potential[i])+other.mass) - sums[i]
	}
}

// differentiateTransportCost prepares the gradient of <P,c>, which is
// P∘(1 + λᵢ + μⱼ - c). λ and μ account for the change of the potentials, and are
// zero if unrolling does that.
func (s *subproblem) differentiateTransportCost() error {
	a, rows, columns := &s.adjoint, &s.rows, &s.columns
	lambda, mu := rows.scratch, columns.scratch
	if s.isUnrolled() {
		for _, side := range [...]*marginal{rows, columns} {
			copy(side.logWeightGradient, side.costSums)
			copy(side.potentialGradient, side.costSums)
			clear(side.scratch)
		}
	} else {
		if err := s.solveMultipliers(rows.potentialGradient, columns.potentialGradient); err != nil {
			return err
		}
		for _, side := range [...]*marginal{rows, columns} {
			kernel.Mul(side.logWeightGradient, side.potentialGradient, side.planSums)
			a.penaltyTerm -= side.eta * kernel.Dot(side.logWeightGradient, side.potential)
			kernel.Scale(side.logWeightGradient, side.logWeightGradient, 1+side.eta)
			copy(side.scratch, side.potentialGradient)
		}
	}
	kernel.Shift(lambda, lambda, 1)
	a.costAdjoint.kind, a.costAdjoint.lambda, a.costAdjoint.mu = transportCostAdjoint, lambda, mu
	return nil
}
