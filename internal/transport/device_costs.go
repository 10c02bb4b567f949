package transport

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// This file provides the costs of a deviceGeometry. Points of low dimension have
// theirs computed inside each reduction. Other costs are a matrix, which is stored
// in both orientations or recomputed in blocks of outputs.

const (
	// scratchMemoryDivisor limits a block of costs or weights to this fraction of the device's memory.
	scratchMemoryDivisor = 64

	// Tensor cores are used for float32 points from minTensorCoreDimension on. The error of a
	// cost is at most tensorCoreRoundoff·(|x|² + |y|²).
	minTensorCoreDimension = 32
	tensorCoreRoundoff     = 3.0 / (1 << 18)
	minTensorCoreTolerance = 1e-4
)

// computesCostsOnTheFly reports whether reductions can compute the costs from the points.
func (g *deviceGeometry[K]) computesCostsOnTheFly() bool {
	return g.matrixCost == nil && g.sides[rowSide].dimension <= backend.MaxFusedDimension
}

func (g *deviceGeometry[K]) storesCosts() bool {
	return g.matrixCost != nil || !g.streamed && !g.computesCostsOnTheFly()
}

func (g *deviceGeometry[K]) isSymmetric() bool {
	return g.sides[rowSide].measure == g.sides[columnSide].measure
}

// resetCosts starts a solve. The caller's matrix may change after it, so that is copied at once.
func (g *deviceGeometry[K]) resetCosts() {
	rows, columns := &g.sides[rowSide], &g.sides[columnSide]
	g.areCostsCurrent = g.matrixCost != nil
	g.usesTensorCores = kernel.Single[K]() && g.matrixCost == nil && !g.isEuclidean && rows.dimension >= minTensorCoreDimension && g.options.Tolerance >= minTensorCoreTolerance
	if g.matrixCost == nil {
		return
	}
	g.matrixCost.reset()
	costs := g.matrixCost.getRows(kernel.Matrix[K]{Rows: rows.count}, 0)
	columns.costs.upload(g.queue, rows.count, columns.count, rows.paddedCount, columns.paddedCount, func(dst []K, i int) { copy(dst, costs.Row(i)) })
	rows.costs.reserve(g.queue, columns.paddedCount*rows.paddedCount)
	g.queue.Transpose(kernel.Size[K](), rows.costs.view(0, rows.paddedCount), columns.costs.view(0, columns.paddedCount), rows.paddedCount, columns.paddedCount)
}

// checkTensorCorePrecision disables tensor cores for the rest of the solve if their
// error exceeds the bound that checkPrecision applies to float32.
func (g *deviceGeometry[K]) checkTensorCorePrecision(tolerance float64) {
	maxError := tensorCoreRoundoff * (g.sides[rowSide].maxSquaredNorm + g.sides[columnSide].maxSquaredNorm)
	if g.usesTensorCores && (tolerance < minTensorCoreTolerance || maxError/g.epsilon > 4*tolerance) {
		g.usesTensorCores, g.areCostsCurrent = false, false
	}
}

// computeDistances queues the costs from all inputs to count outputs, from start on.
func (g *deviceGeometry[K]) computeDistances(dst, mirror backend.Operand, side, start, count int) {
	outputs, inputs := &g.sides[side], &g.sides[1-side]
	g.queue.MultiplyPairs(&backend.PairProduct{
		ElementSize: kernel.Size[K](), Rows: inputs.paddedCount, Cols: count, Depth: inputs.rows.stride, SliceDepth: inputs.rows.stride,
		Dst: dst, A: inputs.coordinates.view(0, inputs.paddedCount), B: outputs.coordinates.view(start, outputs.paddedCount),
		AllowsSplitPrecision: g.usesTensorCores, ANorms: inputs.squaredNorms.address, BNorms: outputs.squaredNorms.view(start, 0).Address,
		IsDistance: true, IsRoot: g.isEuclidean, Mirror: mirror, HasDiagonal: g.isSymmetric(), DiagonalOffset: start,
	})
}

// getCosts returns the costs from all inputs to count outputs, from start on.
func (g *deviceGeometry[K]) getCosts(side, start, count int) backend.Operand {
	outputs, inputs := &g.sides[side], &g.sides[1-side]
	if !g.storesCosts() {
		g.costBlock.reserve(g.queue, inputs.paddedCount*count)
		g.computeDistances(g.costBlock.view(0, count), backend.Operand{}, side, start, count)
		return g.costBlock.view(0, count)
	}
	if g.isSymmetric() {
		outputs, inputs = &g.sides[rowSide], &g.sides[rowSide]
	}
	if !g.areCostsCurrent {
		outputs.costs.reserve(g.queue, inputs.paddedCount*outputs.paddedCount)
		inputs.costs.reserve(g.queue, inputs.paddedCount*outputs.paddedCount)
		g.computeDistances(outputs.costs.view(0, outputs.paddedCount), inputs.costs.view(0, inputs.paddedCount), side, 0, outputs.paddedCount)
		g.areCostsCurrent = true
	}
	return outputs.costs.view(start, outputs.paddedCount)
}

// forEachBlock divides the padded outputs from start up to end into blocks that fit the scratch memory.
func (g *deviceGeometry[K]) forEachBlock(side, start, end int, visit func(start, count int)) {
	tileBytes := backend.PairTileSize * g.sides[1-side].paddedCount * kernel.Size[K]()
	blockSize := max(g.scratchBytes/tileBytes, 1) * backend.PairTileSize
	for ; start < end; start += blockSize {
		visit(start, min(blockSize, end-start))
	}
}

// reduceBlock queues call, which holds the kind, the scalars and the weights, for
// count outputs from start on. Vectors that it leaves absent are those of the sides.
func (g *deviceGeometry[K]) reduceBlock(call backend.PairReduction, side, start, count int) {
	if g.err != nil { // the points may have no memory
		return
	}
	outputs, inputs := &g.sides[side], &g.sides[1-side]
	call.ElementSize = kernel.Size[K]()
	call.OutputCount, call.InputCount = count, roundUp(inputs.count, backend.PairDepthStep)
	if g.computesCostsOnTheFly() && call.Weights.Address == 0 {
		call.OutputPoints, call.InputPoints = outputs.coordinates.view(start, outputs.paddedCount), inputs.coordinates.view(0, inputs.paddedCount)
		call.Dimension, call.IsRoot = outputs.dimension, g.isEuclidean
	} else {
		call.Costs = g.getCosts(side, start, count)
	}
	if call.InputVectors.Address == 0 {
		call.InputVectors = inputs.vectors.view(0, inputs.paddedCount)
	}
	// PairLogSum reads each α once, so it needs no copy on the device.
	if call.OutputVectors = outputs.vectors.view(start, outputs.paddedCount); call.Kind == backend.PairLogSum {
		call.OutputVectors = outputs.staging.view(start, outputs.paddedCount)
	}
	call.Results, call.Reduced = outputs.results.view(start, outputs.paddedCount), outputs.deviceResults.view(start, 0).Address
	g.queue.ReducePairs(&call)
}

// reduce queues call for all outputs of one side.
func (g *deviceGeometry[K]) reduce(call backend.PairReduction, side int) {
	if outputs := &g.sides[side]; g.computesCostsOnTheFly() || g.storesCosts() {
		g.reduceBlock(call, side, 0, outputs.count)
	} else {
		g.forEachBlock(side, 0, outputs.paddedCount, func(start, count int) { g.reduceBlock(call, side, start, count) })
	}
}
