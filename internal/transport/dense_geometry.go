package transport

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A costSource gives a denseGeometry its costs, one block of rows at a time.
// Rows are padded with finite numbers.
type costSource[K kernel.Float] interface {
	// reset reads the supports, and reports whether any cost is +Inf.
	reset() (hasForbiddenPairs bool)
	// getRows returns the costs from firstRow on, in the shape of scratch, which it may fill.
	getRows(scratch kernel.Matrix[K], firstRow int) kernel.Matrix[K]
	// partitionColumns groups similar columns into at most max(1, maxCellCount) cells, and returns their count.
	partitionColumns(cells []int32, maxCellCount int) (cellCount int)

	// beginGradient prepares backpropagateRows. It reports whether any input
	// requires a gradient, and whether backpropagateRows reads the costs.
	beginGradient(shardCount int, rowsOnly bool) (isRequired, readsCosts bool)
	// backpropagateRows consumes the gradient in the costs from firstRow on, and may overwrite it.
	backpropagateRows(adjoint, costs kernel.Matrix[K], firstRow, shard int)
	// accumulateGradient adds factor times the buffered result to the gradient of the inputs.
	accumulateGradient(factor float64)
}

// A denseGeometry visits every pair on the CPU, in precision K. It stores, or
// recomputes in each pass, the Gibbs kernel
//
//	Kᵢⱼ = exp(absorbedⱼ - cᵢⱼ - rowMaximaᵢ),
//
// whose rows have a maximum of 1. Exponents h near the absorbed ones need no new kernel:
//
//	Q = diag(1/s)·K·diag(v),  v = exp(h - absorbed - logScale),  s = K·v.
type denseGeometry[K kernel.Float] struct {
	rowPartition[K]
	x, y              *measure
	costs             costSource[K]
	streamed          bool
	hasForbiddenPairs bool
	inverseEpsilon    float64

	hasAbsorbed   bool
	isKernelStale bool // the next pass must compute the row maxima, and store K
	storedKernel  kernel.Matrix[K]
	absorbed      []float64
	rowMaxima     []float64
	absorbedLog2  []K // absorbed and rowMaxima as the kernels read them, in base 2
	rowMaximaLog2 []K

	logScale      float64
	v             []K // padded with zeros
	kernelRowSums []K // s

	rowScratch, columnScratch []K
	scratch                   []float64
	factorScratch             [2]kernel.Matrix[K]
	hasGradient               bool // backpropagate buffered a result
}

// getKernelLimits returns the base-2 logarithm of the smallest entry of K, and the
// largest range of log v. Products then stay normal numbers, and the effect of
// the floor stays below rounding.
func getKernelLimits[K kernel.Float]() (floorLog2 K, maxLogRange float64) {
	if kernel.Single[K]() {
		return -80, 40
	}
	return -700, 400
}

func (d *denseGeometry[K]) reset() {
	n, m := len(d.x.supportIndices), len(d.y.supportIndices)
	d.setShape(n, m)
	d.hasForbiddenPairs = d.costs.reset()
	d.absorbedLog2, d.absorbed, d.scratch = resize(d.absorbedLog2, d.paddedColumnCount), resize(d.absorbed, m), resize(d.scratch, max(n, m))
	d.rowMaximaLog2, d.rowMaxima, d.kernelRowSums, d.rowScratch = resize(d.rowMaximaLog2, n), resize(d.rowMaxima, n), resize(d.kernelRowSums, n), resize(d.rowScratch, n)
	d.v = resizeZeroed(d.v, d.paddedColumnCount)
}

func (d *denseGeometry[K]) setEpsilon(epsilon, _ float64) {
	d.inverseEpsilon, d.hasAbsorbed = 1/epsilon, false
}

func (d *denseGeometry[K]) getError() error { return nil }

// absorb makes h - max(h), rounded to K, the column exponents of the kernel.
func (d *denseGeometry[K]) absorb(h []float64) {
	largest := kernel.Max(h)
	for j, exponent := range h {
		d.absorbedLog2[j] = K((exponent - largest) * math.Log2E)
		d.absorbed[j] = float64(d.absorbedLog2[j]) * math.Ln2
	}
	kernel.Fill(d.absorbedLog2[d.columnCount:], K(math.Inf(-1)))
	if !d.streamed {
		d.storedKernel = resizeMatrix(d.storedKernel, d.rowCount, d.paddedColumnCount)
	}
	d.hasAbsorbed, d.isKernelStale = true, true
}

// setExponents sets v for the column exponents h, absorbing them if v would leave its range.
func (d *denseGeometry[K]) setExponents(h []float64) {
	_, maxLogRange := getKernelLimits[K]()
	logV := d.scratch[:d.columnCount]
	largest, negatedSmallest := kernel.SubWithRange(logV, h, d.absorbed)
	if !d.hasAbsorbed || !(largest+negatedSmallest <= maxLogRange) {
		d.absorb(h)
		largest, negatedSmallest = kernel.SubWithRange(logV, h, d.absorbed)
	}
	d.logScale = (largest - negatedSmallest) / 2
	kernel.Shift(logV, logV, -d.logScale)
	kernel.Exp(logV, logV)
	kernel.Convert(d.v, logV)
}

func (d *denseGeometry[K]) getKernelRows(block rowBlock[K]) kernel.Matrix[K] {
	var rows kernel.Matrix[K]
	if d.streamed {
		rows = d.resizeTile(&block.gibbs, block)
	} else if rows = d.storedKernel.RowRange(block.start, block.end); !d.isKernelStale {
		return rows
	}
	floorLog2, _ := getKernelLimits[K]()
	costs, scale := d.costs.getRows(rows, block.start), K(d.inverseEpsilon*math.Log2E)
	for i := range rows.Rows {
		rowMaximum := &d.rowMaximaLog2[block.start+i]
		if d.isKernelStale {
			*rowMaximum = kernel.FindMaxGibbsExponent(costs.Row(i), d.absorbedLog2, scale)
			d.rowMaxima[block.start+i] = float64(*rowMaximum) * math.Ln2
			if d.hasForbiddenPairs && math.IsInf(float64(*rowMaximum), -1) {
				*rowMaximum = 0
			}
		}
		kernel.ComputeGibbsRow(rows.Row(i), costs.Row(i), d.absorbedLog2, scale, *rowMaximum, floorLog2)
	}
	return rows
}

// hasStoredSingleShardKernel reports whether K is stored and small, so that one kernel call can pass over it.
func (d *denseGeometry[K]) hasStoredSingleShardKernel() bool {
	return d.shardCount == 1 && !d.streamed && !d.isKernelStale
}

// storeLogSums sets logSums[start:end] from s.
func (d *denseGeometry[K]) storeLogSums(logSums []float64, start, end int) {
	logSums = logSums[start:end]
	kernel.Convert(logSums, d.kernelRowSums[start:end])
	kernel.ShiftedLog(logSums, logSums, d.rowMaxima[start:end], 1, d.logScale)
}

// storeColumnSums sets dst = v∘kernelSums, and overwrites kernelSums.
func (d *denseGeometry[K]) storeColumnSums(dst []float64, kernelSums []K) {
	kernel.Mul(kernelSums, kernelSums, d.v)
	kernel.Convert(dst, kernelSums[:d.columnCount])
}

// divideByRowSums returns u/s, in rowScratch.
func (d *denseGeometry[K]) divideByRowSums(u []float64) []K {
	kernel.Convert(d.rowScratch, u)
	kernel.Div(d.rowScratch, d.rowScratch, d.kernelRowSums)
	return d.rowScratch
}

func (d *denseGeometry[K]) computeLogSums(logSums, h []float64) {
	if d.setExponents(h); d.hasStoredSingleShardKernel() {
		kernel.MatVec(d.kernelRowSums, d.storedKernel, d.v)
	} else {
		d.forEachBlock(func(block rowBlock[K]) {
			kernel.MatVec(d.kernelRowSums[block.start:block.end], d.getKernelRows(block), d.v)
		})
	}
	d.isKernelStale = false
	d.storeLogSums(logSums, 0, d.rowCount)
}

func (d *denseGeometry[K]) computeLogSumsAndColumnSums(logSums, columnSums, h []float64, exponent float64) {
	d.setExponents(h)
	kernel.Convert(d.rowScratch, d.x.weights)
	sums := d.sumColumns(func(block rowBlock[K], sums []K) {
		start, end := block.start, block.end
		rows, u, s := d.getKernelRows(block), d.rowScratch[start:end], d.kernelRowSums[start:end]
		kernel.MatVec(s, rows, d.v)
		if exponent != 0 {
			d.storeLogSums(logSums, start, end)
			kernel.WeightedExp(d.scratch[start:end], d.x.weights[start:end], logSums[start:end], exponent, 0)
			kernel.Convert(u, d.scratch[start:end])
		}
		kernel.Div(u, u, s)
		kernel.MatTransVec(sums, rows, u, true)
	})
	d.isKernelStale = false
	if exponent == 0 {
		d.storeLogSums(logSums, 0, d.rowCount)
	}
	d.storeColumnSums(columnSums, sums)
}

func (d *denseGeometry[K]) applyTransposed(dst, u []float64) {
	scaled, sums := d.divideByRowSums(u), d.shardSums.Row(0)
	if d.hasStoredSingleShardKernel() {
		kernel.MatTransVec(sums, d.storedKernel, scaled, false)
	} else {
		sums = d.sumColumns(func(block rowBlock[K], sums []K) {
			kernel.MatTransVec(sums, d.getKernelRows(block), scaled[block.start:block.end], true)
		})
	}
	d.storeColumnSums(dst, sums)
}

func (d *denseGeometry[K]) applyGram(rowProducts, columnProducts, v, r []float64) {
	d.columnScratch = convertPadded(d.columnScratch, v)
	kernel.Mul(d.columnScratch, d.columnScratch, d.v)
	d.storeColumnSums(columnProducts, d.sumColumns(func(block rowBlock[K], sums []K) {
		rows, u := d.getKernelRows(block), d.rowScratch[block.start:block.end]
		kernel.MatVec(u, rows, d.columnScratch)
		for i := block.start; i < block.end; i++ {
			rowProducts[i] = float64(d.rowScratch[i]) / float64(d.kernelRowSums[i])
			d.rowScratch[i] = K(r[i] * rowProducts[i] / float64(d.kernelRowSums[i]))
		}
		kernel.MatTransVec(sums, rows, u, true)
	}))
}

// computeScaledRows fills the block's adjoint tile with diag(u)·K·diag(v), or with Q if u is nil.
func (d *denseGeometry[K]) computeScaledRows(block rowBlock[K], u []K) kernel.Matrix[K] {
	rows, scaled := d.getKernelRows(block), d.resizeTile(&block.adjoint, block)
	for i := range rows.Rows {
		factor := 1 / d.kernelRowSums[block.start+i]
		if u != nil {
			factor = u[block.start+i]
		}
		kernel.ComputePlanRow(scaled.Row(i), rows.Row(i), d.v, factor)
	}
	return scaled
}

func (d *denseGeometry[K]) applyToMatrix(dst, values kernel.Matrix[float64]) {
	converted, products := resizeContiguous(d.factorScratch[0], values.Rows, values.Cols), resizeContiguous(d.factorScratch[1], dst.Rows, dst.Cols)
	d.factorScratch = [2]kernel.Matrix[K]{converted, products}
	kernel.Convert(converted.Data, values.Data)
	d.forEachBlock(func(block rowBlock[K]) {
		rows := d.computeScaledRows(block, nil).ColRange(0, d.columnCount)
		kernel.MatMul(products.RowRange(block.start, block.end), rows, converted, kernel.MatMulOptions[K]{})
	})
	kernel.Convert(dst.Data, products.Data)
}

func (d *denseGeometry[K]) getCostRows(block rowBlock[K]) kernel.Matrix[K] {
	return d.costs.getRows(d.resizeTile(&block.costs, block), block.start)
}

// getFiniteCostRows is getCostRows with 0 for +Inf.
func (d *denseGeometry[K]) getFiniteCostRows(block rowBlock[K]) kernel.Matrix[K] {
	costs := d.getCostRows(block)
	if !d.hasForbiddenPairs {
		return costs
	}
	for i := range costs.Rows {
		kernel.MaskInfiniteCosts(block.costs.Row(i), costs.Row(i), costs.Row(i))
	}
	return block.costs
}

func (d *denseGeometry[K]) sumCosts(rowMeans, columnSums, r []float64) {
	kernel.Convert(d.rowScratch, r)
	sums := d.sumColumns(func(block rowBlock[K], sums []K) {
		rows, costs := d.getKernelRows(block), d.getFiniteCostRows(block)
		for i := range rows.Rows {
			row := block.start + i
			rowMeans[row] = d.inverseEpsilon * float64(kernel.AccumulatePlanCost(sums, rows.Row(i), d.v, costs.Row(i), 1/d.kernelRowSums[row], d.rowScratch[row]))
		}
	})
	kernel.Convert(columnSums, sums[:d.columnCount])
	kernel.Scale(columnSums, columnSums, d.inverseEpsilon)
}

func (d *denseGeometry[K]) copyRows(dst kernel.Matrix[float64], firstRow int) {
	block := rowBlock[K]{blockScratch: d.scratchPool.acquire()}
	defer d.scratchPool.release(block.blockScratch)
	for block.start = firstRow; block.start < firstRow+dst.Rows; block.start = block.end {
		block.end = min(block.start+d.blockRows, firstRow+dst.Rows)
		rows := d.computeScaledRows(block, nil)
		for i := range rows.Rows {
			kernel.Convert(dst.Row(block.start-firstRow+i), rows.Row(i)[:d.columnCount])
		}
	}
}
