package transport

import (
	"math"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// maxHessianOrder bounds the m×m memory and m³ time of a factorisation.
const maxHessianOrder = 2048

// A hessianFactor is the Cholesky factor of the negated Hessian of the dual in g,
//
//	(1+η)·diag(Pᵀ1) - τ·Qᵀ·diag(P1)·Q,
//
// with the η of the columns and the τ of the rows. When the plan is nearly an
// assignment, the eigenvalues span many orders of magnitude, and a diagonal
// preconditioner needs thousands of iterations to reach a tight tolerance. The
// factor costs about m iterations, so it is computed only after that many.
type hessianFactor struct {
	factor        blas64.Triangular
	rows          kernel.Matrix[float64] // a block of diag(√P1)·Q
	isReady       bool
	nextIteration int // at which to recompute it
}

func (h *hessianFactor) reset(iteration, order int) {
	h.isReady, h.nextIteration = false, iteration+order+50
}

// refreshHessian recomputes the factor if that is due, and reports whether it did.
// ridge is the fraction of the diagonal to add.
func (s *subproblem) refreshHessian(iteration int, ridge float64) bool {
	h, n, m := &s.hessian, len(s.rows.weights), len(s.columns.weights)
	if iteration < h.nextIteration || m > maxHessianOrder || s.options.Streamed {
		return false
	}
	h.nextIteration = iteration + m/4 + 5
	hessian := kernel.NewMatrix(resizeZeroed(h.factor.Data, m*m), m, m)
	for firstRow := 0; firstRow < n; firstRow += maxBlockRows {
		h.rows = resizeContiguous(h.rows, min(maxBlockRows, n-firstRow), m)
		s.forward.copyRows(h.rows, firstRow)
		for i := range h.rows.Rows {
			kernel.Scale(h.rows.Row(i), h.rows.Row(i), math.Sqrt(s.rows.planSums[firstRow+i]))
		}
		kernel.MatMul(hessian, h.rows.Transposed(), h.rows, kernel.MatMulOptions[float64]{Accumulate: true})
	}
	kernel.Scale(hessian.Data, hessian.Data, -s.rows.tau)
	ridge = max(ridge, 100*s.roundoff)
	for j, sum := range s.columns.planSums {
		hessian.Row(j)[j] += (1+s.columns.eta+ridge)*sum + negligibleMarginalFraction*s.columns.weights[j]
	}
	h.factor, h.isReady = lapack64.Potrf(blas64.Symmetric{Uplo: blas.Upper, N: m, Stride: m, Data: hessian.Data})
	return true
}

// precondition multiplies x by the best available estimate of the inverse Hessian. The simplest is diagonal.
func (s *subproblem) precondition(x, diagonal []float64) {
	if s.hessian.isReady {
		solveCholesky(s.hessian.factor, x)
	} else {
		s.twoLevel.apply(x, diagonal)
	}
}

// solveCholesky replaces x by (Uᵀ·U)⁻¹·x.
func solveCholesky(upper blas64.Triangular, x []float64) {
	vector := blas64.Vector{N: len(x), Data: x, Inc: 1}
	blas64.Trsv(blas.Trans, upper, vector)
	blas64.Trsv(blas.NoTrans, upper, vector)
}
