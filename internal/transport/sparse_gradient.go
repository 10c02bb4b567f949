package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

// sparseColumnAccumulators is the number of sums per column of a gradient pass:
// Σᵢ Wᵢⱼ·(yⱼ - xᵢ), one for each coordinate.
const sparseColumnAccumulators = MaxMultiscaleDimension

func (g *sparseGeometry[K]) backpropagate(adjoint *costAdjoint) (innerProduct float64) {
	if adjoint.kind != planAdjoint && adjoint.kind != transportCostAdjoint {
		return g.geometry.backpropagate(adjoint)
	}
	g.hasRowGradient, g.hasColumnGradient = g.x.requiresGradient, g.y.requiresGradient && !adjoint.rowsOnly
	if !g.hasRowGradient && !g.hasColumnGradient && !adjoint.requiresInnerProduct {
		return 0
	}
	accumulatorCount := 0
	if g.hasColumnGradient {
		accumulatorCount = sparseColumnAccumulators
	}
	if g.hasRowGradient {
		g.rowGradient = resize(g.rowGradient, len(g.x.weights))
	}
	var innerProducts [sparseShardCount]struct {
		sum float64
		_   [56]byte // avoids false sharing
	}
	g.runPass(asColumn(adjoint.mu), accumulatorCount, func(group *rowGroup[K]) {
		if len(group.ones) != group.rows.Cols {
			group.ones = grow(group.ones, group.rows.Cols)
			kernel.Fill(group.ones, 1)
		}
		var factors [sparseGroupRows]float64 // W = diag(factors)·rows
		for i := range group.rows.Rows {
			row, entries := group.firstRow+i, group.rows.Row(i)
			factors[i] = adjoint.rowSums[row] / float64(group.sums[i])
			if adjoint.kind == planAdjoint && !adjoint.requiresInnerProduct {
				continue
			}
			costs := group.computeCostRow(g.getRowPoint(row))
			if adjoint.kind == transportCostAdjoint {
				kernel.ComputeTransportCostAdjointRow(entries, entries, group.ones, group.operands.Row(0), costs, 1, K(adjoint.lambda[row]), K(g.y.inverseEpsilon))
			}
			innerProducts[group.shard].sum += factors[i] * float64(kernel.Dot(entries, costs))
		}
		if g.hasRowGradient {
			g.storeRowGradient(group, &factors)
		}
		if g.hasColumnGradient {
			g.accumulateColumnGradient(group, &factors)
		}
	})
	for i := range innerProducts {
		innerProduct += innerProducts[i].sum
	}
	return innerProduct
}

// storeRowGradient sets Σⱼ Wᵢⱼ·(xᵢ - yⱼ) = (xᵢ - q)·Σⱼ Wᵢⱼ - Σⱼ Wᵢⱼ·(yⱼ - q).
func (g *sparseGeometry[K]) storeRowGradient(group *rowGroup[K], factors *[sparseGroupRows]float64) {
	var totals [sparseGroupRows]K
	copy(totals[:], group.multiplyRows(group.ones))
	for k, offsets := range group.offsets {
		for i, moment := range group.multiplyRows(offsets) {
			row := group.firstRow + i
			g.rowGradient[row][k] = factors[i] * ((g.x.coordinates[k][row]-group.conditionalMean[k])*float64(totals[i]) - float64(moment))
		}
	}
}

// accumulateColumnGradient adds Σᵢ Wᵢⱼ·(yⱼ - xᵢ) = (yⱼ - q)·Σᵢ Wᵢⱼ + Σᵢ Wᵢⱼ·(q - xᵢ).
func (g *sparseGeometry[K]) accumulateColumnGradient(group *rowGroup[K], factors *[sparseGroupRows]float64) {
	rowCount, totals := group.rows.Rows, group.growMatrix(&group.costs, 1).Data
	kernel.Convert(group.scratch[:], factors[:])
	kernel.MatTransVec(totals, group.rows, group.scratch[:rowCount], false)
	for k, offsets := range group.offsets {
		kernel.AddMul(group.columnSums.Row(k), totals, offsets)
		for i := range rowCount {
			group.scratch[i] = K(factors[i] * (group.conditionalMean[k] - g.x.coordinates[k][group.firstRow+i]))
		}
		group.accumulateColumns(k)
	}
}

func (g *sparseGeometry[K]) accumulateGradient(factor float64) {
	g.geometry.accumulateGradient(factor)
	for i := 0; g.hasRowGradient && i < len(g.rowGradient); i++ {
		addScaled(g.x.getPointGradient(g.x.supportIndices[i]), g.rowGradient[i][:g.x.dimension], 2*factor)
	}
	for j := 0; g.hasColumnGradient && j < len(g.y.weights); j++ {
		gradient := g.y.getPointGradient(g.y.supportIndices[j])
		for k := range gradient {
			gradient[k] += 2 * factor * float64(g.shardSums.Data[j*sparseColumnAccumulators+k])
		}
	}
	g.hasRowGradient, g.hasColumnGradient = false, false
}
