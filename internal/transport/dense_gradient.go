package transport

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// This file has the cost statistics and the cost gradient of a denseGeometry.

func (d *denseGeometry[K]) computeCostStatistics(statistics *costStatistics) {
	type shardTotals struct {
		robustWeightSum, squaredWeightSum, maxCost float64
		maxCostRow                                 int
		_                                          [32]byte // avoids false sharing
	}
	totals, m := make([]shardTotals, d.shardCount), d.columnCount
	d.columnScratch = convertPadded(d.columnScratch, d.y.weights)
	sums := d.sumColumns(func(block rowBlock[K], sums []K) {
		costs, total := d.getCostRows(block), &totals[block.shard]
		for row := block.start; row < block.end; row++ {
			weight := d.x.weights[row]
			residual, robustWeightSum, squaredWeightSum, maxCost := kernel.AccumulateCostStatistics(
				sums[:m], costs.Row(row - block.start)[:m], d.columnScratch[:m], K(weight), K(statistics.scale), K(statistics.damping))
			statistics.rowResiduals[row] = float64(residual)
			total.robustWeightSum += weight * float64(robustWeightSum)
			total.squaredWeightSum += weight * float64(squaredWeightSum)
			if float64(maxCost) > total.maxCost {
				total.maxCost, total.maxCostRow = float64(maxCost), row
			}
		}
	})
	kernel.Convert(statistics.columnResiduals, sums[:m])
	statistics.robustWeightSum, statistics.squaredWeightSum, statistics.maxCost, statistics.maxCostRow = 0, 0, 0, 0
	for _, total := range totals {
		statistics.robustWeightSum += total.robustWeightSum
		statistics.squaredWeightSum += total.squaredWeightSum
		if total.maxCost > statistics.maxCost {
			statistics.maxCost, statistics.maxCostRow = total.maxCost, total.maxCostRow
		}
	}
}

func (d *denseGeometry[K]) backpropagate(adjoint *costAdjoint) (innerProduct float64) {
	isRequired, readsCosts := d.costs.beginGradient(d.shardCount, adjoint.rowsOnly)
	if d.hasGradient = isRequired; !isRequired && !adjoint.requiresInnerProduct {
		return 0
	}
	readsCosts = readsCosts || adjoint.requiresInnerProduct || adjoint.kind != planAdjoint && adjoint.kind != lowRankAdjoint
	d.convertAdjoint(adjoint)
	innerProducts := make([]float64, d.shardCount)
	d.forEachBlock(func(block rowBlock[K]) {
		var costs kernel.Matrix[K]
		if readsCosts {
			costs = d.getFiniteCostRows(block)
		}
		rows := d.computeAdjointRows(adjoint, costs, block)
		if adjoint.requiresInnerProduct {
			var sum float64
			for i := range rows.Rows {
				sum += float64(kernel.Dot(rows.Row(i), costs.Row(i)))
			}
			innerProducts[block.shard] += sum
		}
		if isRequired {
			d.costs.backpropagateRows(rows, costs, block.start, block.shard)
		}
	})
	return kernel.Sum(innerProducts)
}

func (d *denseGeometry[K]) accumulateGradient(factor float64) {
	if d.hasGradient {
		d.costs.accumulateGradient(factor)
	}
	d.hasGradient = false
}

// convertAdjoint fills the scratch vectors that computeAdjointRows reads.
func (d *denseGeometry[K]) convertAdjoint(adjoint *costAdjoint) {
	switch adjoint.kind {
	case planAdjoint:
		d.divideByRowSums(adjoint.rowSums)
	case transportCostAdjoint:
		d.divideByRowSums(adjoint.rowSums)
		d.columnScratch = convertPadded(d.columnScratch, adjoint.mu)
	case scaleAdjoint:
		d.columnScratch = convertPadded(d.columnScratch, d.y.weights)
	case lowRankAdjoint:
		for side, factors := range [2]kernel.Matrix[float64]{adjoint.rowFactors, adjoint.columnFactors} {
			converted := resizeMatrix(d.factorScratch[side], factors.Rows, padToLanes[K](factors.Cols))
			for k := range factors.Rows {
				convertPadded(converted.Row(k), factors.Row(k))
			}
			d.factorScratch[side] = converted
		}
	}
}

// computeAdjointRows returns one block of W.
func (d *denseGeometry[K]) computeAdjointRows(adjoint *costAdjoint, costs kernel.Matrix[K], block rowBlock[K]) kernel.Matrix[K] {
	if adjoint.kind == planAdjoint {
		return d.computeScaledRows(block, d.rowScratch)
	}
	rows := d.resizeTile(&block.adjoint, block)
	switch adjoint.kind {
	case transportCostAdjoint:
		gibbs := d.getKernelRows(block)
		for i := range rows.Rows {
			row := block.start + i
			kernel.ComputeTransportCostAdjointRow(rows.Row(i), gibbs.Row(i), d.v, d.columnScratch, costs.Row(i), d.rowScratch[row], K(adjoint.lambda[row]), K(d.inverseEpsilon))
		}
	case lowRankAdjoint:
		kernel.MatMul(rows, d.factorScratch[0].Transposed().RowRange(block.start, block.end), d.factorScratch[1], kernel.MatMulOptions[K]{})
		gibbs := d.getKernelRows(block)
		for i := range rows.Rows {
			kernel.Mul(rows.Row(i), rows.Row(i), d.v)
			kernel.ComputePlanRow(rows.Row(i), gibbs.Row(i), rows.Row(i), 1/d.kernelRowSums[block.start+i])
		}
	case scaleAdjoint:
		for i := range rows.Rows {
			kernel.ComputeScaleAdjointRow(rows.Row(i), d.columnScratch, costs.Row(i), K(d.x.weights[block.start+i]), K(adjoint.damping))
		}
	case maxCostAdjoint:
		clear(rows.Data)
		if i := adjoint.maxCostRow - block.start; 0 <= i && i < rows.Rows {
			row := costs.Row(i)[:d.columnCount]
			largest := max(slices.Max(row), -slices.Min(row))
			j := slices.IndexFunc(row, func(cost K) bool { return cost == largest || cost == -largest })
			rows.Row(i)[j] = K(math.Copysign(1, float64(row[j])))
		}
	}
	return rows
}
