package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

// maxSharedKernelLogRange bounds the range of log v within an interval, so that float32 holds v and 1/v.
const maxSharedKernelLogRange = 40

// An unrolledPass is the workspace of backpropagation through the plain iterations.
type unrolledPass struct{ rowUpdates, columnUpdates updateAdjoint }

// An updateAdjoint backpropagates through the updates p = -τ·L(h) of one side, last
// first. With p̄ the gradient in p and Q that of the update, the gradient in c is
// diag(τ·p̄)·Q, and the gradient in h is -Qᵀ·τ·p̄.
//
// Consecutive updates form an interval that shares one reference Q₀, since
// Q = diag(exp(L₀ - L))·Q₀·diag(v) with v = exp(h - h₀). The gradient in c of an
// interval is then Q₀ times a low-rank matrix, and no update stores n×m numbers.
type updateAdjoint struct {
	geometry      geometry
	rows, columns *marginal

	referenceExponents, referenceLogSums []float64 // h₀ and L₀
	rowFactors, columnFactors            []float64 // τ·p̄·exp(L₀ - L) and v, for each update of the interval
	updateCount                          int       // in the interval
	logV                                 []float64
}

// backpropagateIterations carries the gradients in f and g back to the inputs.
func (s *subproblem) backpropagateIterations() {
	rows, columns := &s.rows, &s.columns
	rowUpdates, columnUpdates := &s.unrolled.rowUpdates, &s.unrolled.columnUpdates
	rowUpdates.geometry, rowUpdates.rows, rowUpdates.columns = s.forward, rows, columns
	columnUpdates.geometry, columnUpdates.rows, columnUpdates.columns = s.reverse, columns, rows
	f := kernel.NewMatrix(s.plain.rowHistory, s.iterations, len(rows.weights))
	g := kernel.NewMatrix(s.plain.columnHistory, s.iterations+1, len(columns.weights))
	for iteration := s.iterations - 1; iteration >= 0; iteration-- {
		s.backpropagateUpdate(columnUpdates, g.Row(iteration+1), f.Row(iteration))
		s.backpropagateUpdate(rowUpdates, f.Row(iteration), g.Row(iteration))
	}
	s.flushLowRankAdjoint(rowUpdates)
	s.flushLowRankAdjoint(columnUpdates)
	s.computeRowSums() // restores Q for readers of the plan
}

// backpropagateUpdate consumes the potentialGradient of u.rows, for the update that
// computed output from input, and adds to the gradients of u.columns.
func (s *subproblem) backpropagateUpdate(u *updateAdjoint, output, input []float64) {
	rows, columns := u.rows, u.columns
	n, m := len(output), len(input)
	exponents := columns.scratch
	kernel.Add(exponents, input, columns.logWeights)
	u.logV = resize(u.logV, m)
	var logScale float64
	if u.updateCount > 0 {
		largest, negatedSmallest := kernel.SubWithRange(u.logV, exponents, u.referenceExponents)
		if logScale = (largest - negatedSmallest) / 2; largest+negatedSmallest > maxSharedKernelLogRange {
			s.flushLowRankAdjoint(u)
		}
	}
	if u.updateCount == 0 {
		u.referenceExponents, u.referenceLogSums = append(u.referenceExponents[:0], exponents...), resize(u.referenceLogSums, n)
		u.geometry.setEpsilon(s.epsilon, truncationFraction*s.tolerance) // absorbs h₀ exactly
		u.geometry.computeLogSums(u.referenceLogSums, exponents)
		clear(u.logV)
		logScale = 0
	}

	outputGradient := rows.potentialGradient
	kernel.Scale(outputGradient, outputGradient, rows.tau)
	if s.adjoint.request.epsilon && rows.eta > 0 { // ∂p/∂η = -τ·p
		s.adjoint.penaltyTerm -= rows.eta * kernel.Dot(outputGradient, output)
	}
	u.rowFactors, u.columnFactors = append(u.rowFactors, u.referenceLogSums...), append(u.columnFactors, u.logV...)
	rowFactor, v := u.rowFactors[u.updateCount*n:], u.columnFactors[u.updateCount*m:]
	u.updateCount++
	kernel.Axpy(rowFactor, output, 1/rows.tau)
	kernel.WeightedExp(rowFactor, outputGradient, rowFactor, 1, logScale)
	kernel.Shift(v, v, -logScale)
	kernel.Exp(v, v)
	clear(outputGradient)

	inputGradient := columns.scratch
	u.geometry.applyTransposed(inputGradient, rowFactor)
	kernel.Mul(inputGradient, inputGradient, v)
	kernel.Sub(columns.potentialGradient, columns.potentialGradient, inputGradient)
	kernel.Sub(columns.logWeightGradient, columns.logWeightGradient, inputGradient)
}

// flushLowRankAdjoint backpropagates the interval's gradient in c.
func (s *subproblem) flushLowRankAdjoint(u *updateAdjoint) {
	s.adjoint.innerProduct += u.geometry.backpropagate(&costAdjoint{
		kind:          lowRankAdjoint,
		rowFactors:    kernel.NewMatrix(u.rowFactors, u.updateCount, len(u.rows.weights)),
		columnFactors: kernel.NewMatrix(u.columnFactors, u.updateCount, len(u.columns.weights)),

		requiresInnerProduct: s.adjoint.request.epsilon,
	})
	u.geometry.accumulateGradient(s.adjoint.factor)
	u.rowFactors, u.columnFactors, u.updateCount = u.rowFactors[:0], u.columnFactors[:0], 0
}
