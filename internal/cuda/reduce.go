package cuda

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

var groupKernels = [...]string{backend.ReduceSum: "GroupSum", backend.ReduceMax: "GroupMax"}

// Reduce implements backend.Accelerator. Long groups that would leave most of
// the GPU idle are reduced in two passes.
func (a *Accelerator) Reduce(call *backend.ReduceCall) {
	const maxSerialRows = 4 * rowsPerThread
	config := coverGroups(call)
	serialRows := divideRoundingUp(call.GroupSize, config.Block[1])
	partCount := min(serialRows/rowsPerThread, maxBlockCount/(config.Grid[0]*config.Grid[2]))
	if serialRows <= maxSerialRows || partCount < 2 {
		a.launchReduce(call, config)
		return
	}
	partials := backend.Operand{Address: a.reserveWorkspace(call.Rows * partCount * call.Cols * call.ElementSize), RowStride: call.Cols, ColStride: 1}
	first, second := *call, *call
	first.Dst, config.Grid[1] = partials, partCount
	a.launchReduce(&first, config)
	second.Src, second.GroupSize = partials, partCount
	a.launchReduce(&second, coverGroups(&second))
}

// rowsPerThread is how many loads a thread of the kernel issues at once.
const rowsPerThread = 8

// coverGroups returns a launch with one block along each group.
func coverGroups(call *backend.ReduceCall) driver.LaunchConfig {
	const minWidth, maxDepth = 8, 64 // a 32-byte sector of float32, and CUDA's limit on ntid.z
	width := roundUpToPowerOfTwo(call.Cols)
	height := min(roundUpToPowerOfTwo(divideRoundingUp(call.GroupSize, rowsPerThread)), blockSize/min(width, minWidth))
	width = min(width, blockSize/height)
	depth := min(blockSize/(width*height), maxDepth)
	colBlocks := min(divideRoundingUp(call.Cols, width), maxBlockCount)
	groupBlocks := min(divideRoundingUp(call.Rows, depth), maxBlockCount/colBlocks)
	return driver.LaunchConfig{Grid: [3]int{colBlocks, 1, groupBlocks}, Block: [3]int{width, height, depth}}
}

func (a *Accelerator) launchReduce(call *backend.ReduceCall, config driver.LaunchConfig) {
	b := a.beginLaunch(call.ElementSize)
	b.addIntegers(call.Rows, call.Cols, call.GroupSize)
	b.addMatrix(readWrite, call.Dst, call.Rows*config.Grid[1], call.Cols)
	b.addMatrix(readOnly, call.Src, call.Rows*call.GroupSize, call.Cols)
	b.submit(groupKernels[call.Kind], config)
}
