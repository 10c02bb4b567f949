package cuda

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

const (
	maxReductionWidth = 512 // threads per row
	// maxSingleBlockCols is the row length up to which one block is faster than a second pass.
	maxSingleBlockCols = 8 * maxReductionWidth
)

// Elementwise implements backend.Accelerator.
func (a *Accelerator) Elementwise(call *backend.ElementwiseCall) {
	rows, cols := call.Rows, call.Cols
	if canMergeRows(call) {
		rows, cols = 1, rows*cols
	}
	if len(call.Reductions) == 0 {
		a.launchElementwise(call, rows, cols, coverMatrix(rows, cols, blockSize))
		return
	}
	config := coverReducedRows(rows, cols)
	// The kernel gives one result for each row and block. If a reduction combines
	// several, they go to the workspace, and a second pass reduces that.
	colBlocks, partialBytes := config.Grid[0], uint64(rows*config.Grid[0]*call.ElementSize)
	needsSecondPass := func(r backend.Operand) bool { return r.Address != 0 && (colBlocks > 1 || rows > 1 && r.RowStride == 0) }
	if !slices.ContainsFunc(call.Reductions, needsSecondPass) {
		a.launchElementwise(call, rows, cols, config)
		return
	}
	workspace, firstPass := a.reserveWorkspace(len(call.Reductions)*int(partialBytes)), *call
	firstPass.Reductions = slices.Clone(call.Reductions)
	for i, result := range call.Reductions {
		if needsSecondPass(result) {
			firstPass.Reductions[i] = backend.Operand{Address: workspace + uint64(i)*partialBytes, RowStride: colBlocks, ColStride: 1}
		}
	}
	a.launchElementwise(&firstPass, rows, cols, config)
	for i, result := range call.Reductions {
		if needsSecondPass(result) {
			a.reducePartials(signatures[call.Kernel].reducers[i], call.ElementSize, result, firstPass.Reductions[i], rows, colBlocks)
		}
	}
}

// reducePartials reduces each row of partials, or all of them, in one block.
func (a *Accelerator) reducePartials(reducer string, elementSize int, result, partials backend.Operand, rows, cols int) {
	if result.RowStride == 0 {
		rows, cols = 1, rows*cols
	}
	config := coverMatrix(rows, cols, maxReductionWidth)
	config.Grid[0] = 1
	a.launchElementwise(&backend.ElementwiseCall{
		Kernel: reducer, ElementSize: elementSize, Arrays: []backend.Operand{partials}, Reductions: []backend.Operand{result},
	}, rows, cols, config)
}

func coverReducedRows(rows, cols int) driver.LaunchConfig {
	config := coverMatrix(rows, cols, maxReductionWidth)
	if cols <= maxSingleBlockCols {
		config.Grid[0] = 1
	}
	return config
}

// canMergeRows reports whether the call is equivalent to one on a single row.
func canMergeRows(call *backend.ElementwiseCall) bool {
	variesByRow := func(m backend.Operand) bool { return m.RowStride != 0 }
	hasGaps := func(m backend.Operand) bool { return m.RowStride != call.Cols*m.ColStride }
	return len(call.Groups) == 0 && !slices.ContainsFunc(call.Arrays, hasGaps) &&
		!slices.ContainsFunc(call.Scalars, variesByRow) && !slices.ContainsFunc(call.Reductions, variesByRow)
}

// launchElementwise launches the kernel of call on rows×cols elements.
func (a *Accelerator) launchElementwise(call *backend.ElementwiseCall, rows, cols int, config driver.LaunchConfig) {
	b, s := a.beginLaunch(call.ElementSize), signatures[call.Kernel]
	b.addIntegers(rows, cols)
	for i, array := range call.Arrays {
		b.addMatrix(i < s.outputCount, array, rows, cols)
	}
	for _, scalar := range call.Scalars {
		b.addAddress(readOnly, scalar.Address, getLastOffset(scalar, rows, 1))
		b.addStrides(scalar.RowStride)
		b.addFloat(scalar.Value)
	}
	for _, result := range call.Reductions {
		b.addMatrix(readWrite, result, rows, config.Grid[0])
	}
	for i, group := range s.groups {
		b.addMatrix(group.mode, call.Groups[i], rows*(group.multiplier*call.GroupSize+group.offset), cols)
	}
	if len(s.groups) > 0 {
		b.addIntegers(call.GroupSize)
	}
	b.submit(call.Kernel, config)
}
