package cuda

import (
	"fmt"
	"math"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// These match internal/kernel/gen/ptx/matmul.go, which describes the kernel.
const (
	smallTileSize, largeTileSize = 16, 32
	maxWarpCount                 = 8
	sharedRowPadding             = 4
)

// A matMulPlan divides a product among warps. A block has tilesDown×tilesAcross
// tiles, each with sliceCount warps that share its depth. splitCount blocks
// divide the depth further, and then need a second pass.
type matMulPlan struct {
	tileSize, tilesDown, tilesAcross int
	sliceCount, splitCount           int
}

// planMatMul aims for one full block on each multiprocessor of a large GPU. The
// more tiles there are, the fewer warps share the depth of one.
func planMatMul(call *backend.MatMulCall) matMulPlan {
	const targetBlockCount, minSplitDepth, maxSplitCount = 128, 512, 64
	const maxResidentBlockCount = 132 // one for each multiprocessor of an H100
	countTiles := func(size int) int {
		return call.Batch.Count * divideRoundingUp(call.Rows, size) * divideRoundingUp(call.Cols, size)
	}
	countSplits := func(tileCount int) int {
		if call.Depth <= 2*minSplitDepth {
			return 1
		}
		return max(1, min(targetBlockCount/tileCount, call.Depth/minSplitDepth, maxSplitCount))
	}
	tileCount := countTiles(largeTileSize)
	if tileCount*countSplits(tileCount) <= targetBlockCount/2 {
		return matMulPlan{smallTileSize, 1, 1, maxWarpCount, countSplits(countTiles(smallTileSize))}
	}
	plan := matMulPlan{largeTileSize, 1, 1, maxWarpCount, countSplits(tileCount)}
	for ; plan.sliceCount > 1 && tileCount > maxResidentBlockCount; tileCount /= 2 {
		plan.sliceCount /= 2
		if plan.tilesAcross*largeTileSize < call.Cols && (plan.tilesAcross <= plan.tilesDown || plan.tilesDown*largeTileSize >= call.Rows) {
			plan.tilesAcross *= 2
		} else if plan.tilesDown*largeTileSize < call.Rows {
			plan.tilesDown *= 2
		}
	}
	return plan
}

// selectLayout returns the letter of the kernel variant that reads an operand of
// outerCount×depth: in vectors along the depth, along the outer axis, or not at all.
func selectLayout(m backend.Operand, outerCount, depth, batchStride, elementSize, tileSize int) string {
	isAligned := func(length, otherStride, width int) bool {
		return elementSize == 4 && (int(m.Address/4)|length|otherStride|batchStride)%width == 0
	}
	switch {
	case m.ColStride == 1 && isAligned(depth, m.RowStride, 4):
		return "D"
	case m.RowStride == 1 && isAligned(outerCount, m.ColStride, tileSize/8):
		return "O"
	}
	return "S"
}

// MatMul implements backend.Accelerator.
func (a *Accelerator) MatMul(call *backend.MatMulCall) {
	const maxDimension, maxBatchCount = 1 << 30, math.MaxUint16
	if max(call.Rows, call.Cols, call.Depth) > maxDimension {
		a.setError(fmt.Errorf("a product of %d×%d and %[2]d×%d matrices exceeds the limit of %d for a dimension", call.Rows, call.Depth, call.Cols, maxDimension))
		return
	}
	part := *call
	for done := 0; done < call.Batch.Count; done += maxBatchCount {
		part.Batch.Count = min(call.Batch.Count-done, maxBatchCount)
		a.launchMatMul(&part, planMatMul(&part))
		strides := [...]int{call.Batch.AStride, call.Batch.BStride, call.Batch.CStride, call.Batch.CStride}
		for i, operand := range [...]*backend.Operand{&part.A, &part.B, &part.C, &part.Mask} {
			if operand.Address != 0 {
				operand.Address += uint64(maxBatchCount * strides[i] * call.ElementSize)
			}
		}
	}
}

func (a *Accelerator) launchMatMul(call *backend.MatMulCall, plan matMulPlan) {
	rows, cols, batch := call.Rows, call.Cols, call.Batch
	output, splitStride := call, 0
	if plan.splitCount > 1 {
		splitStride = batch.Count * rows * cols
		output = &backend.MatMulCall{
			Rows: rows, Cols: cols, Batch: backend.Batch{Count: batch.Count * plan.splitCount, CStride: rows * cols},
			C: backend.Operand{Address: a.reserveWorkspace(plan.splitCount * splitStride * call.ElementSize), RowStride: cols, ColStride: 1},
		}
	}
	rowBlocks, colBlocks := divideRoundingUp(rows, plan.tilesDown*plan.tileSize), divideRoundingUp(cols, plan.tilesAcross*plan.tileSize)
	transposedB := backend.Operand{Address: call.B.Address, RowStride: call.B.ColStride, ColStride: call.B.RowStride}
	b := a.beginLaunch(call.ElementSize)
	b.addIntegers(rows, cols, call.Depth, colBlocks, plan.tilesAcross)
	b.addBatch(readOnly, call.A, rows, call.Depth, batch.Count, batch.AStride)
	b.addBatch(readOnly, transposedB, cols, call.Depth, batch.Count, batch.BStride)
	b.addEpilogue(output)
	b.addStrides(splitStride)
	name := fmt.Sprint("MatMul", plan.tileSize,
		selectLayout(call.A, rows, call.Depth, batch.AStride, call.ElementSize, plan.tileSize),
		selectLayout(transposedB, cols, call.Depth, batch.BStride, call.ElementSize, plan.tileSize))
	tileCount := plan.tilesDown * plan.tilesAcross
	b.submit(name, driver.LaunchConfig{
		Grid: [3]int{rowBlocks * colBlocks, plan.splitCount, batch.Count}, Block: [3]int{warpSize, tileCount, plan.sliceCount},
		SharedBytes: tileCount * plan.sliceCount * plan.tileSize * (plan.tileSize + sharedRowPadding) * call.ElementSize,
	})
	if plan.splitCount == 1 {
		return
	}
	b = a.beginLaunch(call.ElementSize)
	b.addIntegers(rows, cols, plan.splitCount)
	b.addBatch(readOnly, output.C, rows, cols, output.Batch.Count, output.Batch.CStride)
	b.addStrides(splitStride)
	b.addEpilogue(call)
	config := coverMatrix(rows, cols, blockSize)
	config.Grid[2] = batch.Count
	b.submit("SplitSum", config)
}

// addEpilogue appends the result, the addend, the mask and the floor.
func (b *launchBuilder) addEpilogue(call *backend.MatMulCall) {
	addend, addendStride, floor := call.Bias, 0, math.Inf(-1)
	if call.Accumulate {
		addend, addendStride = call.C, call.Batch.CStride
	}
	if call.ReLU {
		floor = 0
	}
	mask := backend.Operand{Address: call.Mask.Address, RowStride: call.C.RowStride, ColStride: call.C.ColStride}
	b.addBatch(readWrite, call.C, call.Rows, call.Cols, call.Batch.Count, call.Batch.CStride)
	b.addBatch(readOnly, addend, call.Rows, call.Cols, call.Batch.Count, addendStride)
	b.addBatch(readOnly, mask, call.Rows, call.Cols, call.Batch.Count, call.Batch.CStride)
	b.addFloat(floor)
}
