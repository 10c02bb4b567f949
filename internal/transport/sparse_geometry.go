package transport

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

const (
	maxSparseBlockRows = 256
	// A block is halved while its row count times its squared half-diagonal exceeds this multiple of ε.
	maxBlockRowsTimesSquaredRadius = 1024
	sparseShardCount               = 16
	sparseGroupRows                = 4 // rows that are in the cache together
	// maxSparseTruncation keeps columns that are far from converged in the plan, so that their gradient is right.
	maxSparseTruncation = 2.5e-4
)

// A sparseFactory creates block-sparse geometries, for the squared distance in up to
// MaxMultiscaleDimension dimensions.
type sparseFactory[K kernel.Float] struct {
	dense     pointFactory[K]
	clouds    sync.Map     // *measure to *sortedCloud
	pairCount atomic.Int64 // computed by its geometries so far
}

func (f *sparseFactory[K]) getCloud(m *measure) *sortedCloud {
	cloud, _ := f.clouds.LoadOrStore(m, &sortedCloud{measure: m})
	return cloud.(*sortedCloud)
}

// loadMeasure reorders the support of m.
func (f *sparseFactory[K]) loadMeasure(m *measure) {
	f.getCloud(m).sortSupport()
	f.dense.loadMeasure(m)
}

func (f *sparseFactory[K]) newGeometry(x, y *measure, _ bool) geometry {
	return &sparseGeometry[K]{geometry: f.dense.newGeometry(x, y, true), x: f.getCloud(x), y: columnTree{sortedCloud: f.getCloud(y)}, pairCount: &f.pairCount}
}

// A sparseGeometry computes only the entries of Q that an error bound does not show to
// be negligible; see sparseTile. Between passes it stores only g and one seed for each block.
type sparseGeometry[K kernel.Float] struct {
	geometry // dense, for the cost statistics and their gradient

	x             *sortedCloud
	y             columnTree
	logTruncation float64
	blocks        []sparseBlock
	rowSums       []float64 // of rowGroup.rows
	tilePool      scratchPool[sparseTile[K]]
	shardSums     kernel.Matrix[K] // for each shard, the accumulators of each column
	pairCount     *atomic.Int64

	rowGradient                       []vector3 // half the gradient in the points
	hasRowGradient, hasColumnGradient bool
}

// reset leaves the dense geometry's buffers to computeCostStatistics, which few solves call.
func (g *sparseGeometry[K]) reset() {}

func (g *sparseGeometry[K]) computeCostStatistics(statistics *costStatistics) {
	g.geometry.reset()
	g.geometry.computeCostStatistics(statistics)
}

func (g *sparseGeometry[K]) setEpsilon(epsilon, truncation float64) {
	g.y.inverseEpsilon, g.logTruncation = 1/epsilon, math.Log(min(truncation, maxSparseTruncation)/g.y.mass)
	g.blocks = g.blocks[:0]
	for start := 0; start < len(g.x.weights); start += maxSparseBlockRows {
		g.appendBlocks(start, min(start+maxSparseBlockRows, len(g.x.weights)), epsilon)
	}
}

func (g *sparseGeometry[K]) appendBlocks(start, end int, epsilon float64) {
	bounds := g.x.computeBox(start, end)
	if float64(end-start)*dot3(&bounds.halfWidth, &bounds.halfWidth) <= maxBlockRowsTimesSquaredRadius*epsilon {
		g.blocks = append(g.blocks, sparseBlock{box: bounds, start: start, end: end})
		return
	}
	split := start + getCellSplit(end-start)
	g.appendBlocks(start, split, epsilon)
	g.appendBlocks(split, end, epsilon)
}

func (g *sparseGeometry[K]) getRowPoint(row int) vector3 {
	return vector3{g.x.coordinates[0][row], g.x.coordinates[1][row], g.x.coordinates[2][row]}
}

// A rowGroup is a few consecutive rows of Q, as diag(1/sums)·gibbs on the columns of the tile.
type rowGroup[K kernel.Float] struct {
	*sparseTile[K]
	firstRow, shard int
	rows            kernel.Matrix[K]
	sums            [sparseGroupRows]K
	logScales       [sparseGroupRows]float64
	scratch         [sparseGroupRows]K
}

// accumulateColumns adds the rows, weighted by scratch, to one accumulator of the tile.
func (r *rowGroup[K]) accumulateColumns(accumulator int) {
	kernel.MatTransVec(r.columnSums.Row(accumulator), r.rows, r.scratch[:r.rows.Rows], true)
}

// multiplyRows returns the products of the rows with a vector, in scratch.
func (r *rowGroup[K]) multiplyRows(vector []K) []K {
	kernel.MatVec(r.scratch[:r.rows.Rows], r.rows, vector)
	return r.scratch[:r.rows.Rows]
}

// runPass calls visit for every group of rows. Each column of operands, which has m
// rows, is gathered into a row of the tile's operands. The tile's columnSums has
// accumulatorCount rows, and runPass returns their totals, interleaved by column.
func (g *sparseGeometry[K]) runPass(operands kernel.Matrix[float64], accumulatorCount int, visit func(group *rowGroup[K])) []K {
	g.shardSums = resizeContiguous(g.shardSums, sparseShardCount, accumulatorCount*len(g.y.weights))
	parallel.For(sparseShardCount, func(shard int) {
		group, totals, pairCount := rowGroup[K]{sparseTile: g.tilePool.acquire(), shard: shard}, g.shardSums.Row(shard), 0
		defer g.tilePool.release(group.sparseTile)
		clear(totals)
		// Interleaved runs of blocks balance dense and sparse regions between the shards.
		runLength := 1 + len(g.blocks)/(16*sparseShardCount)
		for first := shard * runLength; first < len(g.blocks); first += sparseShardCount * runLength {
			for i := first; i < min(first+runLength, len(g.blocks)); i++ {
				g.visitBlock(&group, &g.blocks[i], operands, accumulatorCount, visit)
				for k := range accumulatorCount {
					sums := group.columnSums.Row(k)
					for j, column := range group.columns {
						totals[int(column)*accumulatorCount+k] += sums[j]
					}
				}
				pairCount += len(group.columns) * (g.blocks[i].end - g.blocks[i].start)
			}
		}
		g.pairCount.Add(int64(pairCount))
	})
	totals := g.shardSums.Row(0)
	for shard := 1; shard < sparseShardCount; shard++ {
		kernel.Add(totals, totals, g.shardSums.Row(shard))
	}
	return totals
}

func (g *sparseGeometry[K]) visitBlock(group *rowGroup[K], block *sparseBlock, operands kernel.Matrix[float64], accumulatorCount int, visit func(*rowGroup[K])) {
	group.selectColumns(block, &g.y, g.logTruncation)
	clear(group.growMatrix(&group.columnSums, accumulatorCount).Data)
	clear(group.growMatrix(&group.operands, operands.Cols).Data)
	for k := range operands.Cols {
		gathered := group.operands.Row(k)
		for j, column := range group.columns {
			gathered[j] = K(operands.Data[int(column)*operands.RowStride+k])
		}
	}
	for group.firstRow = block.start; group.firstRow < block.end; group.firstRow += sparseGroupRows {
		group.rows = group.growMatrix(&group.gibbs, min(sparseGroupRows, block.end-group.firstRow))
		for i := range group.rows.Rows {
			group.sums[i], group.logScales[i] = group.computeGibbsRow(group.rows.Row(i), g.getRowPoint(group.firstRow+i), g.y.inverseEpsilon)
		}
		visit(group)
	}
}

// asColumn views a vector as a matrix with one column, or with none if it is empty.
func asColumn(vector []float64) kernel.Matrix[float64] {
	return kernel.NewMatrix(vector, len(vector), min(len(vector), 1))
}

func (g *sparseGeometry[K]) computeLogSums(logSums, h []float64) {
	g.setExponents(h)
	g.runPass(asColumn(nil), 0, func(group *rowGroup[K]) { g.storeRowSums(logSums, group) })
	kernel.ShiftedLog(logSums, g.rowSums, logSums, 1, 0)
}

func (g *sparseGeometry[K]) setExponents(h []float64) {
	g.y.setExponents(h)
	g.rowSums = resize(g.rowSums, len(g.x.weights))
}

// storeRowSums keeps both parts of L, so that one call takes all the logarithms after the pass.
func (g *sparseGeometry[K]) storeRowSums(logScales []float64, group *rowGroup[K]) {
	for i := range group.rows.Rows {
		logScales[group.firstRow+i], g.rowSums[group.firstRow+i] = group.logScales[i], float64(group.sums[i])
	}
}

func (g *sparseGeometry[K]) computeLogSumsAndColumnSums(logSums, columnSums, h []float64, exponent float64) {
	g.setExponents(h)
	kernel.Convert(columnSums, g.runPass(asColumn(nil), 1, func(group *rowGroup[K]) {
		g.storeRowSums(logSums, group)
		for i, sum := range group.sums[:group.rows.Rows] {
			planSum := g.x.weights[group.firstRow+i]
			if exponent != 0 {
				planSum *= math.Exp(exponent * (group.logScales[i] + math.Log(float64(sum))))
			}
			group.scratch[i] = K(planSum) / sum
		}
		group.accumulateColumns(0)
	}))
	kernel.ShiftedLog(logSums, g.rowSums, logSums, 1, 0)
}

func (g *sparseGeometry[K]) applyTransposed(dst, u []float64) {
	kernel.Convert(dst, g.runPass(asColumn(nil), 1, func(group *rowGroup[K]) {
		for i := range group.rows.Rows {
			group.scratch[i] = K(u[group.firstRow+i]) / group.sums[i]
		}
		group.accumulateColumns(0)
	}))
}

func (g *sparseGeometry[K]) applyGram(rowProducts, columnProducts, v, r []float64) {
	kernel.Convert(columnProducts, g.runPass(asColumn(v), 1, func(group *rowGroup[K]) {
		for i, product := range group.multiplyRows(group.operands.Row(0)) {
			row := group.firstRow + i
			rowProducts[row] = float64(product / group.sums[i])
			group.scratch[i] = K(r[row]*rowProducts[row]) / group.sums[i]
		}
		group.accumulateColumns(0)
	}))
}

func (g *sparseGeometry[K]) applyToMatrix(dst, values kernel.Matrix[float64]) {
	g.runPass(values, 0, func(group *rowGroup[K]) {
		for k := range values.Cols {
			for i, product := range group.multiplyRows(group.operands.Row(k)) {
				dst.Row(group.firstRow + i)[k] = float64(product / group.sums[i])
			}
		}
	})
}

func (g *sparseGeometry[K]) sumCosts(rowMeans, columnSums, r []float64) {
	kernel.Convert(columnSums, g.runPass(asColumn(nil), 1, func(group *rowGroup[K]) {
		for i := range group.rows.Rows {
			row, products := group.firstRow+i, group.rows.Row(i)
			kernel.Mul(products, products, group.computeCostRow(g.getRowPoint(row)))
			rowMeans[row], group.scratch[i] = g.y.inverseEpsilon*float64(kernel.Sum(products)/group.sums[i]), K(r[row])/group.sums[i]
		}
		group.accumulateColumns(0)
	}))
	kernel.Scale(columnSums, columnSums, g.y.inverseEpsilon)
}

func (g *sparseGeometry[K]) copyRows(dst kernel.Matrix[float64], firstRow int) {
	for i := range dst.Rows {
		row, x := dst.Row(i), g.getRowPoint(firstRow+i)
		kernel.WeightedExp(row, g.y.weights, row, 1, -g.y.computeExponents(row, 0, &x))
		kernel.Scale(row, row, 1/kernel.Sum(row))
	}
}
