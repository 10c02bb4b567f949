package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

// A geometry performs every O(n·m) operation on the cost matrix C between the
// supports of a row measure x (n points, weights a) and a column measure y
// (m points, weights b). Vectors are float64, in the order of supportIndices.
//
// With c = C/ε, computeLogSums and computeLogSumsAndColumnSums set the row-stochastic matrix
//
//	Qᵢⱼ = exp(hⱼ - cᵢⱼ - Lᵢ),  Lᵢ = log Σⱼ exp(hⱼ - cᵢⱼ),
//
// which the other methods read. The plan is P = diag(r)·Q, with row sums r.
// A cost of +Inf counts as 0 in products with C. A row whose costs are all +Inf
// has L = -Inf and a finite row of Q.
//
// Different geometries may run concurrently, except in accumulateGradient.
type geometry interface {
	// reset reads the supports of both measures. It starts each solve.
	reset()
	// setEpsilon sets ε and discards any cached kernel. Each row of Q may omit
	// entries that sum to at most truncation.
	setEpsilon(epsilon, truncation float64)

	// computeLogSums sets Q for the column exponents h, and logSums = L.
	computeLogSums(logSums, h []float64)
	// computeLogSumsAndColumnSums is computeLogSums followed by columnSums = Qᵀ·r with
	// r = a∘exp(exponent·L), in one pass. exponent is 0 or positive.
	computeLogSumsAndColumnSums(logSums, columnSums, h []float64, exponent float64)
	// applyTransposed sets dst = Qᵀ·u, for u of any sign.
	applyTransposed(dst, u []float64)
	// applyGram sets rowProducts = Q·v and columnProducts = Qᵀ·(r∘rowProducts),
	// for v of any sign.
	applyGram(rowProducts, columnProducts, v, r []float64)
	// applyToMatrix sets dst = Q·values.
	applyToMatrix(dst, values kernel.Matrix[float64])
	// sumCosts sets rowMeans = (Q∘c)·1 and columnSums = (Q∘c)ᵀ·r.
	sumCosts(rowMeans, columnSums, r []float64)
	// copyRows fills dst, which has m columns, with the rows of Q from firstRow on.
	copyRows(dst kernel.Matrix[float64], firstRow int)

	// computeCostStatistics fills the outputs of statistics. It does not read Q or ε.
	computeCostStatistics(statistics *costStatistics)

	// backpropagate applies the chain rule to a gradient W in C, for the inputs
	// that require a gradient, and buffers the result. It returns <W,C> if
	// adjoint.requiresInnerProduct is set.
	backpropagate(adjoint *costAdjoint) (innerProduct float64)
	// accumulateGradient adds factor times the result of the last backpropagate
	// to the pointGradient of the measures, or to the gradient of the cost matrix.
	accumulateGradient(factor float64)

	// getError returns the first device error since reset.
	getError() error
}

// A geometryFactory creates the geometries of one device, precision and kind of cost.
type geometryFactory interface {
	// loadMeasure converts the support of m, relative to m.origin, to the layout
	// that the geometries share. It precedes their reset, and may run
	// concurrently for different measures.
	loadMeasure(m *measure)
	// newGeometry returns the geometry with rows x and columns y, which may be
	// the same measure. Unless streamed is set, it may store an n×m kernel.
	newGeometry(x, y *measure, streamed bool) geometry
}

// costStatistics holds weighted sums over the pairs with a finite cost, of
//
//	q = 1/(1 + damping·|C|)  and  ψ = (|C| - scale)·q.
type costStatistics struct {
	scale, damping float64 // inputs

	rowResiduals     []float64 // Σⱼ bⱼ·ψᵢⱼ; the caller sets the length
	columnResiduals  []float64 // Σᵢ aᵢ·ψᵢⱼ; likewise
	robustWeightSum  float64   // Σ aᵢ·bⱼ·qᵢⱼ
	squaredWeightSum float64   // Σ aᵢ·bⱼ·qᵢⱼ²
	maxCost          float64   // the largest finite |C|
	maxCostRow       int       // the first row that contains it
}

// An adjointKind selects the formula of a gradient W in C.
type adjointKind int

const (
	planAdjoint          adjointKind = iota // rᵢ·Qᵢⱼ
	transportCostAdjoint                    // rᵢ·Qᵢⱼ·(λᵢ + μⱼ - cᵢⱼ)
	lowRankAdjoint                          // Qᵢⱼ·Σₖ rowFactorsₖᵢ·columnFactorsₖⱼ
	scaleAdjoint                            // aᵢ·bⱼ·sign(Cᵢⱼ)/(1 + damping·|Cᵢⱼ|)²
	maxCostAdjoint                          // sign(Cᵢⱼ) at the first largest finite |C| of maxCostRow, and 0 elsewhere
)

// A costAdjoint describes a gradient W in C. W is 0 where C is +Inf.
type costAdjoint struct {
	kind                      adjointKind
	rowSums, lambda, mu       []float64 // r, λ and μ
	rowFactors, columnFactors kernel.Matrix[float64]
	damping                   float64
	maxCostRow                int

	rowsOnly             bool // omit the gradient in the column points
	requiresInnerProduct bool
}
