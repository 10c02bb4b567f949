package transport

import (
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A cellGeometry is a geometry that can sum its plan over cells of nearby columns.
type cellGeometry interface {
	// estimateCellSumsCost returns the time of computeCellSums, in iterations.
	estimateCellSumsCost() int
	// computeCellSums partitions the columns, and fills sums for the row sums r.
	computeCellSums(sums *cellSums, r []float64)
}

// cellSums summarises G = Qᵀ·diag(r)·Q. With Z the indicator matrix of the cells, gram is Zᵀ·G·Z.
type cellSums struct {
	cells    []int32 // of each column; the caller sets the length
	diagonal []float64
	gram     kernel.Matrix[float64] // only the upper triangle is read
}

// cellTermWeight is w below. The terms overlap, so 1 would overshoot.
const cellTermWeight = 0.6

// A twoLevelPreconditioner approximates the inverse of the Hessian H of [hessianFactor] by
//
//	diag(H)⁻¹ + w·Z·(Zᵀ·H·Z)⁻¹·Zᵀ.
//
// Sinkhorn's update is slow along potentials that are smooth, or that move a few isolated
// points. The second term solves for the former, and the first for the latter.
type twoLevelPreconditioner struct {
	cellSums
	isReady             bool
	diagonalCorrections []float64 // by which diag(H) is less than the column sums
	cholesky            blas64.Triangular
	cellValues          []float64
}

// shouldBuild reports whether an iteration that is errorRatio times above its tolerance
// after iterationCount steps is slow enough to repay the preconditioner.
func (p *twoLevelPreconditioner) shouldBuild(forward geometry, iterationCount int, errorRatio float64) bool {
	cells, ok := forward.(cellGeometry)
	return ok && !p.isReady && iterationCount >= cells.estimateCellSumsCost() && errorRatio > 6
}

func (p *twoLevelPreconditioner) build(s *subproblem) {
	columns := &s.columns
	p.cells, p.diagonal, p.diagonalCorrections = resize(p.cells, len(columns.weights)), resize(p.diagonal, len(columns.weights)), resize(p.diagonalCorrections, len(columns.weights))
	s.forward.(cellGeometry).computeCellSums(&p.cellSums, s.rows.planSums)
	kernel.Scale(p.gram.Data, p.gram.Data, -s.rows.tau)
	// The bounds limit the steps along directions that are flat at this g, but not at the optimum.
	const minDiagonalFraction, ridge = 0.15, 1e-3
	for j, cell := range p.cells {
		sum := (1+columns.eta)*columns.planSums[j] + negligibleMarginalFraction*columns.weights[j]
		p.diagonalCorrections[j] = 1 / max(1-s.rows.tau*p.diagonal[j]/sum, minDiagonalFraction)
		p.gram.Row(int(cell))[cell] += (1 + ridge) * sum
	}
	var isFactorized bool
	if p.cholesky, isFactorized = lapack64.Potrf(blas64.Symmetric{Uplo: blas.Upper, N: p.gram.Rows, Stride: p.gram.RowStride, Data: p.gram.Data}); !isFactorized {
		p.cholesky.N = 0
	}
	p.isReady = true
}

// apply preconditions x, given the diagonal preconditioner of Sinkhorn's update.
func (p *twoLevelPreconditioner) apply(x, diagonal []float64) {
	hasCells := p.isReady && p.cholesky.N > 1
	if hasCells {
		p.cellValues = resizeZeroed(p.cellValues, p.cholesky.N)
		for j, cell := range p.cells {
			p.cellValues[cell] += x[j]
		}
		solveCholesky(p.cholesky, p.cellValues)
	}
	if kernel.Mul(x, x, diagonal); p.isReady {
		kernel.Mul(x, x, p.diagonalCorrections)
	}
	for j := 0; hasCells && j < len(x); j++ {
		x[j] += cellTermWeight * p.cellValues[p.cells[j]]
	}
}
