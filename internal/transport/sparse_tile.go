package transport

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A sparseBlock is a range of rows that is small relative to √ε, with its bounding box.
type sparseBlock struct {
	box
	start, end int
	seed       columnRange // the leaf with the largest exponent in the last pass, or empty
}

// A sparseTile holds the columns that matter to one block of rows, and is the scratch
// memory of one thread.
//
// Let x₀ be the centre of the block, and L₀ and q the log-sum and the mean of y for x₀
// over any set of columns. Jensen's inequality bounds the log-sum of every row from below, so
//
//	log(Qᵢⱼ/bⱼ) ≤ eⱼ(x₀) - L₀ + 2·(xᵢ - x₀)·(yⱼ - q)/ε.
//
// The tile omits a column only if that is below log(truncation/Σb) over the whole box.
// The right side is also the exponent that it computes: it has no large terms, so
// float32 is accurate at a small ε.
type sparseTile[K kernel.Float] struct {
	block           *sparseBlock
	logSum          float64 // L₀
	conditionalMean vector3 // q

	columns []int32
	// The rest is padded to whole vectors.
	exponents []K                         // eⱼ(x₀) + log bⱼ - L₀, in base 2
	offsets   [MaxMultiscaleDimension][]K // yⱼ - q

	operands, columnSums kernel.Matrix[K] // one row for each vector that a pass reads or accumulates
	gibbs, costs         kernel.Matrix[K]
	ones                 []K

	candidates                          []columnRange
	candidateExponents, candidateBounds []float64
	candidateMaxima                     []float64 // of the exponents in each range
}

// selectColumns fills the tile for a block.
func (t *sparseTile[K]) selectColumns(block *sparseBlock, tree *columnTree, logTruncation float64) {
	t.block = block
	root := len(tree.tree) - 1
	query := columnQuery{x: block.center, threshold: math.Inf(-1)}
	if block.seed.end == 0 {
		block.seed = tree.findSeedLeaf(&query, root, 0, tree.getLeaf(0))
	}
	t.candidates = append(t.candidates[:0], block.seed)
	t.evaluateCandidates(tree)
	for k, halfWidth := range block.halfWidth {
		query.boundCoefficients[k] = 2 * tree.inverseEpsilon * halfWidth
	}
	query.conditionalMean, query.threshold = t.conditionalMean, t.logSum+logTruncation
	t.candidates = tree.appendCandidates(t.candidates[:0], &query, root, 0)
	t.evaluateCandidates(tree)
	query.conditionalMean, query.threshold = t.conditionalMean, t.logSum+logTruncation
	t.gatherColumns(tree, &query)
}

// A range whose exponents are this far below the largest adds little to logSum and conditionalMean.
const maxExponentGap = 4

// evaluateCandidates sets candidateExponents, logSum, conditionalMean and the seed of the block.
func (t *sparseTile[K]) evaluateCandidates(tree *columnTree) {
	count := 0
	for _, r := range t.candidates {
		count += r.end - r.start
	}
	t.candidateExponents = grow(t.candidateExponents, count)
	largest, rest := math.Inf(-1), t.candidateExponents
	var bestStart int
	var bestExponents []float64
	t.candidateMaxima = grow(t.candidateMaxima, len(t.candidates))
	for i, r := range t.candidates {
		exponents := rest[:r.end-r.start]
		if t.candidateMaxima[i] = tree.computeExponents(exponents, r.start, &t.block.center); t.candidateMaxima[i] > largest {
			largest, bestStart, bestExponents = t.candidateMaxima[i], r.start, exponents
		}
		rest = rest[len(exponents):]
	}
	t.block.seed = tree.getLeaf((bestStart + max(slices.Index(bestExponents, largest), 0)) / leafSize)
	var total, sum1, sum2, sum3 float64
	rest = t.candidateExponents
	for i, r := range t.candidates {
		if t.candidateMaxima[i] < largest-maxExponentGap { // any subset gives a valid bound
			rest = rest[r.end-r.start:]
			continue
		}
		y1, y2, y3 := tree.getCoordinates(r.start, r.end)
		mass, moment1, moment2, moment3 := kernel.SumExponentialMoments(rest[:r.end-r.start], tree.weights[r.start:r.end], y1, y2, y3, largest)
		total, sum1, sum2, sum3, rest = total+mass, sum1+moment1, sum2+moment2, sum3+moment3, rest[r.end-r.start:]
	}
	t.logSum, t.conditionalMean = largest+math.Log(total), vector3{sum1 / total, sum2 / total, sum3 / total}
}

// gatherColumns packs the candidates that the query selects.
func (t *sparseTile[K]) gatherColumns(tree *columnTree, query *columnQuery) {
	capacity := len(t.candidateExponents) + kernel.Lanes[K]()
	t.candidateBounds, t.columns, t.exponents = grow(t.candidateBounds, capacity), grow(t.columns, capacity), grow(t.exponents, capacity)
	count, rest, q, coefficients := 0, t.candidateExponents, &t.conditionalMean, &query.boundCoefficients
	for _, r := range t.candidates {
		y1, y2, y3 := tree.getCoordinates(r.start, r.end)
		bounds, exponents := t.candidateBounds[:len(y1)], rest[:len(y1)]
		kernel.AddAbsoluteDifferences(bounds, exponents, y1, y2, y3, q[0], q[1], q[2], coefficients[0], coefficients[1], coefficients[2])
		count += selectAbove(t.columns[count:], bounds, query.threshold, int32(r.start))
		rest = rest[len(y1):]
	}
	width := padToLanes[K](count)
	t.columns, t.exponents = t.columns[:count], t.exponents[:width]
	for k := range t.offsets {
		t.offsets[k] = grow(t.offsets[k], width)
	}
	t.gatherPoints(tree)
	for j := count; j < width; j++ {
		t.exponents[j], t.offsets[0][j], t.offsets[1][j], t.offsets[2][j] = K(math.Inf(-1)), 0, 0, 0
	}
}

// selectAbove writes first plus the index of each value above threshold to dst, and returns their count.
//
//go:noinline
func selectAbove(dst []int32, values []float64, threshold float64, first int32) (count int) {
	for j, value := range values { // without a branch: the sign bit is 1 if the value is selected
		dst[count] = first + int32(j)
		count += int(math.Float64bits(threshold-value) >> 63)
	}
	return count
}

// gatherPoints fills exponents and offsets for the selected columns.
func (t *sparseTile[K]) gatherPoints(tree *columnTree) {
	// Equal lengths leave one bounds check in the loop.
	columns, h := t.columns, tree.exponents
	exponents, offsets1, offsets2, offsets3 := t.exponents[:len(columns)], t.offsets[0][:len(columns)], t.offsets[1][:len(columns)], t.offsets[2][:len(columns)]
	y1, y2, y3 := tree.coordinates[0][:len(h)], tree.coordinates[1][:len(h)], tree.coordinates[2][:len(h)]
	q1, q2, q3, x1, x2, x3 := t.conditionalMean[0], t.conditionalMean[1], t.conditionalMean[2], t.block.center[0], t.block.center[1], t.block.center[2]
	logSum, inverseEpsilon := t.logSum, tree.inverseEpsilon
	for j, column := range columns {
		exponent, a, b, c := h[column], y1[column], y2[column], y3[column]
		offsets1[j], offsets2[j], offsets3[j] = K(a-q1), K(b-q2), K(c-q3)
		exponents[j] = K((exponent - logSum - inverseEpsilon*((a-x1)*(a-x1)+(b-x2)*(b-x2)+(c-x3)*(c-x3))) * math.Log2E)
	}
}

// grow is resize with spare capacity, for lengths that change from call to call.
func grow[E any](x []E, length int) []E {
	if cap(x) < length {
		return make([]E, length, 2*length)
	}
	return x[:length]
}

// growMatrix gives m the width of the tile.
func (t *sparseTile[K]) growMatrix(m *kernel.Matrix[K], rowCount int) kernel.Matrix[K] {
	*m = kernel.NewMatrix(grow(m.Data, rowCount*len(t.exponents)), rowCount, len(t.exponents))
	return *m
}

// computeGibbsRow fills dst with a multiple of the row of Q for the point x. It returns
// the sum of dst, and logScale such that the log-sum of the row is L = logScale + log(sum).
func (t *sparseTile[K]) computeGibbsRow(dst []K, x vector3, inverseEpsilon float64) (sum K, logScale float64) {
	// Jensen's inequality gives sum ≥ 1, so only an overflow needs the row's maximum.
	const maxLog2 = 30
	floorLog2, _ := getKernelLimits[K]()
	var gradient [MaxMultiscaleDimension]K
	logScale = t.logSum
	for k, coordinate := range x {
		offset := coordinate - t.block.center[k]
		gradient[k] = K(2 * inverseEpsilon * math.Log2E * offset)
		logScale += inverseEpsilon * offset * (2*(t.conditionalMean[k]-t.block.center[k]) - offset)
	}
	y := &t.offsets
	sum = kernel.ComputeAffineGibbsRow(dst, t.exponents, y[0], y[1], y[2], gradient[0], gradient[1], gradient[2], 0, floorLog2, maxLog2+1)
	if sum > 1<<maxLog2 {
		largest := kernel.FindMaxAffine(t.exponents, y[0], y[1], y[2], gradient[0], gradient[1], gradient[2])
		sum = kernel.ComputeAffineGibbsRow(dst, t.exponents, y[0], y[1], y[2], gradient[0], gradient[1], gradient[2], largest, floorLog2, maxLog2+1)
		logScale += float64(largest) * math.Ln2
	}
	return sum, logScale
}

// computeCostRow returns the costs from the point x to the tile's columns.
func (t *sparseTile[K]) computeCostRow(x vector3) []K {
	costs, y := t.growMatrix(&t.costs, 1).Data, &t.offsets
	clear(costs)
	kernel.SubtractSquaredDistances(costs, costs, y[0], y[1], y[2], K(x[0]-t.conditionalMean[0]), K(x[1]-t.conditionalMean[1]), K(x[2]-t.conditionalMean[2]), -1)
	return costs
}
