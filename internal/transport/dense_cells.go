package transport

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

const maxDenseCellCount = 32

func (d *denseGeometry[K]) estimateCellSumsCost() int { return 8 }

func (d *denseGeometry[K]) computeCellSums(sums *cellSums, r []float64) {
	cellCount := d.costs.partitionColumns(sums.cells, min(maxDenseCellCount, d.columnCount/2))
	indicators, rowSums := resizeContiguous(d.factorScratch[0], d.columnCount, cellCount), resizeContiguous(d.factorScratch[1], d.rowCount+cellCount, cellCount)
	d.factorScratch = [2]kernel.Matrix[K]{indicators, rowSums}
	clear(indicators.Data)
	for j, cell := range sums.cells {
		indicators.Row(j)[cell] = 1
	}
	gram, rowSums := rowSums.RowRange(d.rowCount, rowSums.Rows), rowSums.RowRange(0, d.rowCount)
	kernel.Sqrt(d.scratch[:d.rowCount], r)
	factors := d.divideByRowSums(d.scratch[:d.rowCount])
	squareSums := d.sumColumns(func(block rowBlock[K], squareSums []K) {
		rows := d.computeScaledRows(block, factors)
		kernel.MatMul(rowSums.RowRange(block.start, block.end), rows.ColRange(0, d.columnCount), indicators, kernel.MatMulOptions[K]{})
		for i := range rows.Rows {
			kernel.AddSquares(squareSums, rows.Row(i))
		}
	})
	kernel.Convert(sums.diagonal, squareSums[:d.columnCount])
	kernel.MatMul(gram, rowSums.Transposed(), rowSums, kernel.MatMulOptions[K]{})
	sums.gram = resizeContiguous(sums.gram, cellCount, cellCount)
	kernel.Convert(sums.gram.Data, gram.Data[:cellCount*cellCount])
}

// partitionColumns assigns each point of y to the nearest of some centres, each of which
// is the point farthest from the earlier ones (Gonzalez 1985).
func (p *pointCost[K]) partitionColumns(cells []int32, maxCellCount int) (cellCount int) {
	p.clusterScratch = resizeContiguous(p.clusterScratch, 3, len(cells))
	distances, nearest, nearestCells := p.clusterScratch.Row(0), p.clusterScratch.Row(1), p.clusterScratch.Row(2)
	kernel.Fill(nearest, K(math.Inf(1)))
	clear(nearestCells)
	for center, largest := 0, K(1); cellCount == 0 || cellCount < maxCellCount && largest > 0; cellCount++ {
		kernel.MatTransVec(distances, p.y.rightFactor.ColRange(0, len(cells)), p.y.leftFactor.Row(center), false)
		largest = kernel.UpdateNearestCell(nearestCells, nearest, distances, -distances[center], K(cellCount))
		center = max(slices.Index(nearest, largest), 0)
	}
	for j, cell := range nearestCells {
		cells[j] = int32(cell)
	}
	return cellCount
}
