package transport

import (
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An implicitSystem is the workspace of the conjugate gradient method.
type implicitSystem struct {
	residual, preconditioned, direction, product []float64
	diagonal, inverseDiagonal                    []float64
}

// solveMultipliers solves the linearised optimality conditions,
//
//	(1+η)·rᵢ·λᵢ + (P·μ)ᵢ = Σⱼ Pᵢⱼ·cᵢⱼ,  (Pᵀ·λ)ⱼ + (1+η)·qⱼ·μⱼ = Σᵢ Pᵢⱼ·cᵢⱼ,
//
// where r and q are the marginals and η is that of each side. Eliminating λ leaves
// the Hessian of the dual, on which it runs conjugate gradients. The residual is
// the error in the column sums of the cost gradient.
func (s *subproblem) solveMultipliers(lambda, mu []float64) error {
	w, rows, columns := &s.implicit, &s.rows, &s.columns
	for _, vector := range [...]*[]float64{&w.residual, &w.preconditioned, &w.direction, &w.product, &w.diagonal, &w.inverseDiagonal} {
		*vector = resizeZeroed(*vector, len(mu))
	}
	kernel.Scale(w.diagonal, columns.planSums, 1+columns.eta)
	kernel.Axpy(w.diagonal, columns.weights, 1e-30)
	for j, entry := range w.diagonal {
		w.inverseDiagonal[j] = 1 / entry
	}
	s.hessian.reset(0, len(mu))
	// applyHessian sets w.product, and leaves Q·v in lambda.
	applyHessian := func(v []float64, ridge float64) {
		s.forward.applyGram(lambda, w.product, v, rows.planSums)
		for j, product := range w.product {
			w.product[j] = (1+ridge)*w.diagonal[j]*v[j] - rows.tau*product
		}
	}
	computeLambda := func() {
		applyHessian(mu, 0)
		kernel.Sub(lambda, s.rowCostMeans, lambda)
		kernel.Scale(lambda, lambda, rows.tau)
	}

	// c is near f + g wherever P has mass, so g is a good initial μ.
	copy(mu, columns.potential)
	computeLambda()
	kernel.Mul(lambda, lambda, rows.planSums)
	s.forward.applyTransposed(w.residual, lambda)
	kernel.AddMul(w.residual, w.diagonal, mu)
	kernel.Sub(w.residual, columns.costSums, w.residual)

	// The matrix is singular if balanced, and nearly so at a small ε. A ridge at
	// the level of rounding bounds the steps.
	ridge, previousNorm := 4*s.roundoff, math.Inf(1)
	for iteration := 0; ; iteration++ {
		if err := s.checkInterrupted(); err != nil {
			return err
		}
		relativeError := columns.computeRelativeError(floats.Norm(w.residual, 1), columns.planSums)
		if relativeError <= s.tolerance {
			break
		}
		if iteration == s.options.MaxIterations || math.IsNaN(relativeError) {
			return s.newConvergenceError("the implicit gradient", relativeError, s.tolerance)
		}
		if !s.hessian.isReady && s.refreshHessian(iteration, 0) {
			previousNorm = math.Inf(1)
		}
		if s.twoLevel.shouldBuild(s.forward, s.iterations, relativeError/s.tolerance) && iteration == 0 {
			s.twoLevel.build(s)
		}
		copy(w.preconditioned, w.residual)
		s.precondition(w.preconditioned, w.inverseDiagonal)
		norm := kernel.Dot(w.preconditioned, w.residual)
		kernel.Scale(w.direction, w.direction, norm/previousNorm)
		kernel.Add(w.direction, w.direction, w.preconditioned)
		applyHessian(w.direction, ridge)
		stepSize := norm / kernel.Dot(w.direction, w.product)
		kernel.Axpy(mu, w.direction, stepSize)
		kernel.Axpy(w.residual, w.product, -stepSize)
		previousNorm = norm
	}
	computeLambda()
	return nil
}
