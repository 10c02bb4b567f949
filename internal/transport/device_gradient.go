package transport

import (
	"math"
	"runtime"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// This file has the operations of a deviceGeometry that form a matrix of weights
// W: the cost gradient, products with Q, and rows of Q.

// uploadAdjoint uploads the vectors of adjoint, and returns the reduction that forms it.
func (g *deviceGeometry[K]) uploadAdjoint(adjoint *costAdjoint) backend.PairReduction {
	rows, columns := &g.sides[rowSide], &g.sides[columnSide]
	uploadSigns := func(rowWeights, columnWeights []float64) backend.PairReduction {
		g.uploadVectors(rowSide, rowWeights, nil, 0)
		g.uploadVectors(columnSide, columnWeights, nil, 0)
		return backend.PairReduction{Kind: backend.PairSign, Coefficient: adjoint.damping}
	}
	switch adjoint.kind {
	case scaleAdjoint:
		return uploadSigns(rows.weights, columns.weights)
	case maxCostAdjoint:
		clear(rows.scratch)
		clear(columns.scratch)
		rows.scratch[adjoint.maxCostRow] = 1
		g.reduceStatistics(rows.scratch, 0, 0, columnSide)
		_, column := findMaximum(columns.getResults(3))
		columns.scratch[column] = 1
		return uploadSigns(rows.scratch, columns.scratch)
	case lowRankAdjoint:
		for side, factors := range [2]kernel.Matrix[float64]{adjoint.rowFactors, adjoint.columnFactors} {
			g.sides[side].factors.uploadMatrix(g.queue, factors, roundUp(factors.Rows, backend.PairDepthStep), g.sides[side].paddedCount)
		}
		g.rank = adjoint.rowFactors.Rows
		g.uploadVectors(rowSide, rows.exponents, nil, math.Inf(-1))
		g.uploadVectors(columnSide, columns.exponents, nil, math.Inf(-1))
		return g.newReduction(backend.PairMaskedPlan, 0)
	}
	for i, sum := range adjoint.rowSums {
		rows.scratch[i] = rows.exponents[i] + math.Log2(sum)
	}
	if adjoint.kind == planAdjoint {
		return g.uploadPlan(rows.scratch)
	}
	g.uploadVectors(rowSide, rows.scratch, adjoint.lambda, math.Inf(-1))
	g.uploadVectors(columnSide, columns.exponents, adjoint.mu, math.Inf(-1))
	return g.newReduction(backend.PairPlan, 1/g.epsilon)
}

// uploadPlan returns the reduction whose weights are Q with these row exponents.
func (g *deviceGeometry[K]) uploadPlan(rowExponents []float64) backend.PairReduction {
	columns := &g.sides[columnSide]
	kernel.Fill(columns.scratch, 1)
	g.uploadVectors(rowSide, rowExponents, nil, math.Inf(-1))
	g.uploadVectors(columnSide, columns.exponents, columns.scratch, math.Inf(-1))
	return g.newReduction(backend.PairPlan, 0)
}

// computePairWeights queues call for count outputs from start on, and has it store W in weights.
func (g *deviceGeometry[K]) computePairWeights(call backend.PairReduction, weights backend.Operand, side, start, count int) {
	if outputs, inputs := &g.sides[side], &g.sides[1-side]; call.Kind == backend.PairMaskedPlan {
		depth := roundUp(g.rank, backend.PairDepthStep)
		g.queue.MultiplyPairs(&backend.PairProduct{
			ElementSize: kernel.Size[K](), Rows: inputs.paddedCount, Cols: count, Depth: depth, SliceDepth: depth,
			Dst: weights, A: inputs.factors.view(0, inputs.paddedCount), B: outputs.factors.view(start, outputs.paddedCount),
		})
	}
	call.Weights = weights
	g.reduceBlock(call, side, start, count)
}

// multiplyPairWeights queues the products of one side: -W·values, plus ΣW times the
// side's points if addsPoints is set.
func (g *deviceGeometry[K]) multiplyPairWeights(call backend.PairReduction, side int, values *deviceMatrix[K], addsPoints bool) {
	// Slices provide enough tiles to fill a GPU, and bound the length of a running sum.
	const minTileCount, minSliceDepth, maxSliceDepth = 512, 128, 4096
	outputs, inputs := &g.sides[side], &g.sides[1-side]
	depth, width := roundUp(inputs.count, backend.PairDepthStep), roundUp(values.stride, backend.PairTileSize)
	outputs.products.reserveMapped(g.queue, outputs.paddedCount*values.stride)
	g.forEachBlock(side, 0, outputs.paddedCount, func(start, count int) {
		if g.err != nil {
			return
		}
		tileCount := count * width / (backend.PairTileSize * backend.PairTileSize)
		sliceDepth := min(max(roundUp(depth*tileCount/minTileCount, backend.PairDepthStep), minSliceDepth), maxSliceDepth)
		sliceCount := (depth + sliceDepth - 1) / sliceDepth
		g.pairWeightBlock.reserve(g.queue, inputs.paddedCount*count)
		g.splitKPartials.reserve(g.queue, sliceCount*count*width)
		g.computePairWeights(call, g.pairWeightBlock.view(0, count), side, start, count)
		g.queue.MultiplyPairs(&backend.PairProduct{
			ElementSize: kernel.Size[K](), Rows: count, Cols: values.stride, Depth: depth, SliceDepth: sliceDepth,
			Dst: g.splitKPartials.view(0, width), A: g.pairWeightBlock.view(0, count), B: values.view(0, values.stride), AllowsSplitPrecision: g.usesTensorCores,
		})
		sum := backend.SliceSum{
			ElementSize: kernel.Size[K](), Rows: count, Cols: values.stride, SliceCount: sliceCount,
			Dst: outputs.products.view(start*values.stride, 0).Address, Slices: g.splitKPartials.view(0, width),
		}
		if addsPoints {
			sum.Points, sum.Factors = outputs.rows.view(start*values.stride, 0).Address, outputs.deviceResults.view(start, 0).Address
		}
		g.queue.SumSlices(&sum)
	})
}

func (g *deviceGeometry[K]) backpropagate(adjoint *costAdjoint) (innerProduct float64) {
	rows, columns := &g.sides[rowSide], &g.sides[columnSide]
	if g.matrixCost != nil {
		g.hasCostGradient, _ = g.matrixCost.beginGradient(1, false)
	} else {
		rows.hasGradient, columns.hasGradient = rows.requiresGradient, columns.requiresGradient && !adjoint.rowsOnly
	}
	if !g.hasCostGradient && !rows.hasGradient && !columns.hasGradient && !adjoint.requiresInnerProduct {
		return 0
	}
	call := g.uploadAdjoint(adjoint)
	call.DividesWeights = g.isEuclidean
	g.isGradientFused = g.computesCostsOnTheFly() && call.Kind != backend.PairMaskedPlan
	reducedSide := -1
	for side := range g.sides {
		if !g.sides[side].hasGradient {
			continue
		}
		if reducedSide = side; g.isGradientFused {
			g.reduce(call, side)
		} else {
			g.multiplyPairWeights(call, side, &g.sides[1-side].rows, true)
		}
	}
	if reducedSide < 0 {
		reducedSide = columnSide
		g.reduceColumns(call)
	}
	g.synchronize()
	return kernel.Sum(g.sides[reducedSide].getResults(1))
}

// reduceColumns queues call for the columns, and keeps W if it is the gradient of a cost matrix.
func (g *deviceGeometry[K]) reduceColumns(call backend.PairReduction) {
	rows, columns := &g.sides[rowSide], &g.sides[columnSide]
	switch {
	case g.hasCostGradient:
		g.hostPairWeights.reserveMapped(g.queue, rows.paddedCount*columns.paddedCount)
		g.computePairWeights(call, g.hostPairWeights.view(0, columns.paddedCount), columnSide, 0, columns.paddedCount)
	case call.Kind == backend.PairMaskedPlan:
		g.forEachBlock(columnSide, 0, columns.paddedCount, func(start, count int) {
			g.pairWeightBlock.reserve(g.queue, rows.paddedCount*count)
			g.computePairWeights(call, g.pairWeightBlock.view(0, count), columnSide, start, count)
		})
	default:
		g.reduce(call, columnSide)
	}
}

func (g *deviceGeometry[K]) accumulateGradient(factor float64) {
	defer runtime.KeepAlive(g.queue)
	if rows, columns := &g.sides[rowSide], &g.sides[columnSide]; g.hasCostGradient {
		weights := kernel.NewMatrix(g.hostPairWeights.host, rows.count, columns.paddedCount).ColRange(0, padToLanes[K](columns.count))
		g.matrixCost.backpropagateRows(weights, kernel.Matrix[K]{}, 0, 0)
		g.matrixCost.accumulateGradient(factor)
	}
	g.hasCostGradient = false
	for side := range g.sides {
		switch s := &g.sides[side]; {
		case !s.hasGradient || g.err != nil:
		case g.isGradientFused:
			s.addFusedGradient(2 * factor)
		case g.usesTensorCores:
			s.addProductGradient(2*factor, tensorCoreRoundoff)
		default:
			s.addProductGradient(2*factor, kernel.Epsilon[K]())
		}
		g.sides[side].hasGradient = false
	}
}

// addFusedGradient adds factor times the sums of differences, which are in the results.
func (s *deviceSide[K]) addFusedGradient(factor float64) {
	forEachRowRange(s.count, s.dimension, func(_, start, end int) {
		for k := range s.dimension {
			for i, sum := range s.getResults(2 + k)[start:end] {
				s.pointGradient[s.supportIndices[start+i]*s.dimension+k] += factor * sum
			}
		}
	})
}

// addProductGradient adds factor times the products, ΣW·x - ΣW·y. That difference
// may cancel, so it also estimates the rounding error.
func (s *deviceSide[K]) addProductGradient(factor, roundoff float64) {
	weightSums := s.getResults(0)
	squaredError, _ := s.reduceSupport(func(i int) (float64, float64) {
		addScaledConverted(s.getPointGradient(s.supportIndices[i]), s.products.host[i*s.rows.stride:], factor)
		relativeError := factor * roundoff * weightSums[i]
		return relativeError * relativeError * s.hostNorms[i] / s.weights[i], 0
	})
	s.gradientRoundingError += squaredError / s.mass
}

func (g *deviceGeometry[K]) applyToMatrix(dst, values kernel.Matrix[float64]) {
	defer runtime.KeepAlive(g.queue)
	rows := &g.sides[rowSide]
	g.values.uploadMatrix(g.queue, values, g.sides[columnSide].paddedCount, roundUp(values.Cols, backend.PairDepthStep))
	g.multiplyPairWeights(g.uploadPlan(rows.exponents), rowSide, &g.values, false)
	g.synchronize()
	for i, correction := range g.getRowCorrections() {
		kernel.Convert(dst.Row(i), rows.products.host[i*g.values.stride:][:dst.Cols])
		kernel.Scale(dst.Row(i), dst.Row(i), -correction)
	}
}

// copyRows forms the tiles of rows that contain the requested ones.
func (g *deviceGeometry[K]) copyRows(dst kernel.Matrix[float64], firstRow int) {
	defer runtime.KeepAlive(g.queue)
	start := firstRow / backend.PairTileSize * backend.PairTileSize
	count := roundUp(firstRow+dst.Rows, backend.PairTileSize) - start
	weights := g.hostPairWeights.reserveMapped(g.queue, g.sides[columnSide].paddedCount*count)
	g.computePairWeights(g.uploadPlan(g.sides[rowSide].exponents), g.hostPairWeights.view(0, count), rowSide, start, count)
	g.synchronize()
	corrections := g.getRowCorrections()[firstRow:]
	for j := range dst.Cols {
		for i, weight := range weights[j*count+firstRow-start:][:dst.Rows] {
			dst.Data[i*dst.RowStride+j] = corrections[i] * float64(weight)
		}
	}
}
