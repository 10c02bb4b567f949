package transport

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// ErrDevice is wrapped by the error of a solve that its accelerator could not run.
var ErrDevice = errors.New("the GPU failed")

// The indices of deviceGeometry.sides.
const (
	rowSide = iota
	columnSide
)

// resultCount is the largest number of results of a backend.PairReduction.
const resultCount = 2 + backend.MaxFusedDimension

// A deviceGeometry runs on an accelerator. Every operation is a reduction over one
// side for each point of the other, in the log domain, so there is no Gibbs kernel
// to absorb or to underflow. Exponents are in bits.
type deviceGeometry[K kernel.Float] struct {
	queue        backend.PairwiseQueue
	err          error
	options      *Options
	sides        [2]deviceSide[K]
	matrixCost   costSource[K] // nil for points
	isEuclidean  bool          // the cost is the Euclidean distance
	streamed     bool
	scratchBytes int
	epsilon      float64

	usesTensorCores bool
	areCostsCurrent bool // of the stored costs

	costBlock, pairWeightBlock, splitKPartials deviceBuffer[K]
	values                                     deviceMatrix[K] // the operand of applyToMatrix
	hostPairWeights                            deviceBuffer[K] // mapped
	hasCostGradient                            bool            // in hostPairWeights
	isGradientFused                            bool            // the point gradients are in the results, not the products
	rank                                       int             // of the factors
}

// A deviceSide is the state of the rows or of the columns.
type deviceSide[K kernel.Float] struct {
	*deviceMeasure[K]
	exponents []float64 // Q = 2^(rows.exponents + columns.exponents - c·log₂e)
	scratch   []float64

	staging, vectors deviceBuffer[K]       // two rows, in mapped and in device memory
	results          deviceBuffer[float64] // mapped
	deviceResults    deviceBuffer[K]
	costs            deviceMatrix[K] // a column for each point of this side

	factors     deviceMatrix[K] // of a low-rank adjoint
	products    deviceBuffer[K] // mapped; a row for each point
	hasGradient bool
}

func (s *deviceSide[K]) getResults(index int) []float64 {
	return s.results.host[index*s.paddedCount:][:s.count]
}

// stageVector sets one row of staging to values, or to zeros if they are nil.
func (s *deviceSide[K]) stageVector(row int, values []float64, padding float64) {
	dst := s.staging.host[row*s.paddedCount:][:s.paddedCount]
	if values == nil {
		clear(dst)
		return
	}
	kernel.Convert(dst[:s.count], values)
	kernel.Fill(dst[s.count:], K(padding))
}

func (g *deviceGeometry[K]) uploadVectors(side int, first, second []float64, firstPadding float64) {
	s := &g.sides[side]
	s.stageVector(0, first, firstPadding)
	s.stageVector(1, second, 0)
	s.vectors.copyFrom(g.queue, &s.staging, 2*s.paddedCount)
}

func (g *deviceGeometry[K]) synchronize() { g.err = cmp.Or(g.err, g.queue.Synchronize()) }

func (g *deviceGeometry[K]) getError() error {
	if g.err != nil {
		return fmt.Errorf("%w: %w", ErrDevice, g.err)
	}
	return nil
}

func (g *deviceGeometry[K]) reset() {
	g.queue.ClearError()
	g.err = cmp.Or(g.sides[rowSide].err, g.sides[columnSide].err)
	for i := range g.sides {
		s := &g.sides[i]
		s.exponents, s.scratch = resize(s.exponents, s.count), resize(s.scratch, s.count)
		s.staging.reserveMapped(g.queue, 2*s.paddedCount)
		s.results.reserveMapped(g.queue, resultCount*s.paddedCount)
		s.vectors.reserve(g.queue, 2*s.paddedCount)
		s.deviceResults.reserve(g.queue, s.paddedCount)
	}
	g.resetCosts()
}

func (g *deviceGeometry[K]) setEpsilon(epsilon, truncation float64) {
	g.epsilon = epsilon
	g.checkTensorCorePrecision(truncation / truncationFraction)
}

func (g *deviceGeometry[K]) newReduction(kind backend.PairKind, coefficient float64) backend.PairReduction {
	return backend.PairReduction{Kind: kind, Scale: math.Log2E / g.epsilon, Coefficient: coefficient}
}

// queueLogSums queues L, and leaves log₂ a + coefficient·L in the deviceResults of the rows.
func (g *deviceGeometry[K]) queueLogSums(h []float64, coefficient float64) {
	rows, columns := &g.sides[rowSide], &g.sides[columnSide]
	kernel.Scale(columns.exponents, h, math.Log2E)
	columns.stageVector(0, columns.exponents, math.Inf(-1))
	kernel.Convert(columns.exponents, columns.staging.host[:columns.count]) // as rounded
	columns.vectors.copyFrom(g.queue, &columns.staging, columns.paddedCount)
	kernel.Scale(rows.scratch, rows.logWeights, math.Log2E)
	rows.stageVector(0, rows.scratch, math.Inf(-1))
	g.reduce(g.newReduction(backend.PairLogSum, coefficient), rowSide)
}

func (g *deviceGeometry[K]) readLogSums(logSums []float64) {
	g.synchronize()
	rows := &g.sides[rowSide]
	kernel.Scale(rows.exponents, rows.getResults(0), -1)
	kernel.Scale(logSums, rows.exponents, -math.Ln2)
	for i := 0; g.matrixCost != nil && i < rows.count; i++ {
		if math.IsInf(rows.exponents[i], 1) { // every cost of the row is +Inf
			rows.exponents[i] = 0
		}
	}
}

func (g *deviceGeometry[K]) computeLogSums(logSums, h []float64) {
	g.queueLogSums(h, 0)
	g.readLogSums(logSums)
}

func (g *deviceGeometry[K]) computeLogSumsAndColumnSums(logSums, columnSums, h []float64, exponent float64) {
	rows, columns := &g.sides[rowSide], &g.sides[columnSide]
	g.queueLogSums(h, exponent-1)
	call := g.newReduction(backend.PairLogSum, 0)
	call.InputVectors = rows.deviceResults.view(0, 0)
	g.reduce(call, columnSide)
	g.readLogSums(logSums)
	kernel.Add(columnSums, columns.getResults(0), columns.exponents)
	kernel.Scale(columnSums, columnSums, math.Ln2)
	kernel.Exp(columnSums, columnSums)
}

// getRowCorrections returns, in scratch, the factors that undo the rounding of the
// row exponents to K, so that each row of Q still sums to 1.
func (g *deviceGeometry[K]) getRowCorrections() []float64 {
	rows := &g.sides[rowSide]
	for i, exponent := range rows.exponents {
		rows.scratch[i] = 1 + math.Ln2*(exponent-float64(K(exponent)))
	}
	return rows.scratch
}

// reducePlanProduct sums Qᵢⱼ·rowFactorsᵢ or Qᵢⱼ·columnFactorsⱼ for each point of side. One
// of the factors is nil. The results hold the sums, and the sums weighted by C.
func (g *deviceGeometry[K]) reducePlanProduct(side int, rowFactors, columnFactors []float64) {
	g.uploadVectors(rowSide, g.sides[rowSide].exponents, rowFactors, math.Inf(-1))
	g.uploadVectors(columnSide, g.sides[columnSide].exponents, columnFactors, math.Inf(-1))
	g.reduce(g.newReduction(backend.PairPlan, 0), side)
	g.synchronize()
}

// multiplyTransposed is multiply for Qᵀ·u.
func (g *deviceGeometry[K]) multiplyTransposed(u []float64) *deviceSide[K] {
	factors := g.getRowCorrections()
	kernel.Mul(factors, factors, u)
	g.reducePlanProduct(columnSide, factors, nil)
	return &g.sides[columnSide]
}

func (g *deviceGeometry[K]) applyTransposed(dst, u []float64) {
	copy(dst, g.multiplyTransposed(u).getResults(0))
}

func (g *deviceGeometry[K]) applyGram(rowProducts, columnProducts, v, r []float64) {
	g.reducePlanProduct(rowSide, nil, v)
	rows := &g.sides[rowSide]
	kernel.Mul(rowProducts, rows.getResults(0), g.getRowCorrections())
	weighted := rows.getResults(1) // the column pass leaves it alone
	kernel.Mul(weighted, rowProducts, r)
	g.applyTransposed(columnProducts, weighted)
}

func (g *deviceGeometry[K]) sumCosts(rowMeans, columnSums, r []float64) {
	g.reducePlanProduct(rowSide, g.getRowCorrections(), nil)
	kernel.Scale(rowMeans, g.sides[rowSide].getResults(1), 1/g.epsilon)
	kernel.Scale(columnSums, g.multiplyTransposed(r).getResults(1), 1/g.epsilon)
}

// reduceStatistics runs backend.PairStatistics for the given sides.
func (g *deviceGeometry[K]) reduceStatistics(rowWeights []float64, scale, damping float64, sides ...int) {
	g.uploadVectors(rowSide, rowWeights, nil, 0)
	g.uploadVectors(columnSide, g.sides[columnSide].weights, nil, 0)
	for _, side := range sides {
		g.reduce(backend.PairReduction{Kind: backend.PairStatistics, Scale: scale, Coefficient: damping}, side)
	}
	g.synchronize()
}

func (g *deviceGeometry[K]) computeCostStatistics(statistics *costStatistics) {
	rows := &g.sides[rowSide]
	g.reduceStatistics(rows.weights, statistics.scale, statistics.damping, rowSide, columnSide)
	copy(statistics.rowResiduals, rows.getResults(0))
	copy(statistics.columnResiduals, g.sides[columnSide].getResults(0))
	statistics.robustWeightSum, statistics.squaredWeightSum = kernel.Dot(rows.getResults(1), rows.weights), kernel.Dot(rows.getResults(2), rows.weights)
	statistics.maxCost, statistics.maxCostRow = findMaximum(rows.getResults(3))
}

// findMaximum returns the largest value and its first index.
func findMaximum(values []float64) (maximum float64, index int) {
	maximum = kernel.Max(values)
	return maximum, max(slices.Index(values, maximum), 0)
}
