package cuda

import (
	"errors"
	"math"
	"runtime"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// A pairwiseQueue is the handle of a pairwiseStream, which is closed once the
// handle is unreachable.
type pairwiseQueue struct{ *pairwiseStream }

// A pairwiseStream implements backend.PairwiseQueue on an accelerator of its own.
type pairwiseStream struct {
	accelerator *Accelerator // its stream is nil until first used
	mapped      map[uint64]driver.HostMemory
}

// GetMemoryBytes implements backend.PairwiseAccelerator.
func (g *gpu) GetMemoryBytes() int { return g.attributes.MemoryBytes }

// NewPairwiseQueue implements backend.PairwiseAccelerator.
func (g *gpu) NewPairwiseQueue() backend.PairwiseQueue {
	queue := &pairwiseQueue{&pairwiseStream{&Accelerator{gpu: g, allocations: map[driver.Pointer]bool{}}, map[uint64]driver.HostMemory{}}}
	runtime.AddCleanup(queue, (*pairwiseStream).release, queue.pairwiseStream)
	return queue
}

func (s *pairwiseStream) release() {
	if s.accelerator.stream == nil {
		return
	}
	s.accelerator.Close()
	for _, memory := range s.mapped {
		_ = s.accelerator.device.FreeHost(memory) // no caller is left to report to
	}
}

// isReady creates the stream, and reports whether there is no error. Every use
// of a queue starts with an allocation, which calls it.
func (s *pairwiseStream) isReady() bool {
	if a := s.accelerator; a.err == nil && a.stream == nil {
		var err error
		a.stream, err = a.device.CreateStream()
		a.setError(err)
	}
	return s.accelerator.err == nil
}

func (s *pairwiseStream) ClearError() { s.accelerator.err = nil }

func (s *pairwiseStream) Synchronize() error {
	if a := s.accelerator; a.stream != nil {
		a.setError(a.stream.Synchronize()) // also after an error, so that no queued work remains
	}
	return s.accelerator.err
}

func (s *pairwiseStream) Allocate(byteCount int) uint64 {
	if !s.isReady() {
		return 0
	}
	a := s.accelerator
	pointer, err := a.device.Allocate(byteCount)
	if errors.Is(err, driver.ErrOutOfMemory) {
		collectUnreachableArrays()
		pointer, err = a.device.Allocate(byteCount)
	}
	if a.setError(err); err == nil {
		a.allocations[pointer] = true
	}
	return uint64(pointer)
}

func (s *pairwiseStream) AllocateMapped(byteCount int) (host []byte, address uint64) {
	if s.isReady() {
		memory, err := s.accelerator.device.AllocateHost(byteCount)
		if s.accelerator.setError(err); err == nil {
			s.mapped[uint64(memory.Pointer)] = memory
			return memory.Bytes, uint64(memory.Pointer)
		}
	}
	return make([]byte, byteCount), 0
}

func (s *pairwiseStream) Free(address uint64) {
	a := s.accelerator
	a.setError(a.stream.Synchronize())
	if memory, ok := s.mapped[address]; ok {
		delete(s.mapped, address)
		a.setError(a.device.FreeHost(memory))
	} else {
		delete(a.allocations, driver.Pointer(address))
		a.setError(a.device.Free(driver.Pointer(address)))
	}
}

func (s *pairwiseStream) Copy(dst, src uint64, byteCount int) {
	if s.isReady() {
		s.accelerator.copyStaged(dst, src, byteCount)
	}
}

// addDenseMatrices appends the address and the row stride of each operand.
func (b *launchBuilder) addDenseMatrices(operands ...backend.Operand) {
	for _, m := range operands {
		b.arguments = append(b.arguments, m.Address)
		b.addStrides(m.RowStride)
	}
}

func encodeFlag(flag bool) int {
	if flag {
		return 1
	}
	return 0
}

func (s *pairwiseStream) ReducePairs(call *backend.PairReduction) {
	const maxWarpCount, minInputsPerWarp = 16, 32
	name, source := "pair_"+string(call.Kind), call.Costs
	if call.Dimension > 0 {
		name, source = name+fusedSuffixes[encodeFlag(call.IsRoot)][encodeFlag(call.Dimension > 3)], call.OutputPoints
	}
	b := s.accelerator.beginLaunch(call.ElementSize)
	b.addDenseMatrices(source, call.InputPoints, call.OutputVectors, call.InputVectors, call.Weights)
	b.arguments = append(b.arguments, call.Results.Address, uint64(8*call.Results.RowStride), call.Reduced, uint64(call.InputCount))
	b.addFloat(call.Scale)
	b.addFloat(call.Coefficient)
	b.addIntegers(encodeFlag(call.DividesWeights))
	b.submit(name, driver.LaunchConfig{
		Grid:  [3]int{divideRoundingUp(call.OutputCount, warpSize)},
		Block: [3]int{warpSize, min(divideRoundingUp(call.InputCount, minInputsPerWarp), maxWarpCount)},
	})
}

// fusedSuffixes names the kernels for points by cost and by largest dimension.
var fusedSuffixes = [2][2]string{{"_squared3", "_squared8"}, {"_root3", "_root8"}}

func (s *pairwiseStream) MultiplyPairs(call *backend.PairProduct) {
	name, tileSize := "pair_", backend.PairTileSize/2
	if call.AllowsSplitPrecision {
		name, tileSize = "pair_split_", backend.PairTileSize
	}
	diagonalOffset := math.MaxInt32 / 2
	if call.HasDiagonal {
		diagonalOffset = call.DiagonalOffset
	}
	b := s.accelerator.beginLaunch(call.ElementSize)
	b.addDenseMatrices(call.Dst, call.A, call.B, call.Mirror)
	b.arguments = append(b.arguments, call.ANorms, call.BNorms)
	b.addIntegers(call.Rows, call.Depth, call.SliceDepth, encodeFlag(call.IsRoot), diagonalOffset)
	b.submit(name+[2]string{"product", "distance"}[encodeFlag(call.IsDistance)], driver.LaunchConfig{
		Grid:  [3]int{divideRoundingUp(call.Cols, tileSize), call.Rows / tileSize, divideRoundingUp(call.Depth, call.SliceDepth)},
		Block: [3]int{blockSize},
	})
}

func (s *pairwiseStream) SumSlices(call *backend.SliceSum) {
	b := s.accelerator.beginLaunch(call.ElementSize)
	b.addDenseMatrices(backend.Operand{Address: call.Dst, RowStride: call.Cols}, backend.Operand{Address: call.Points, RowStride: call.Cols}, call.Slices)
	b.arguments = append(b.arguments, call.Factors)
	b.addIntegers(call.Rows, call.Cols, call.SliceCount)
	b.submit("pair_slice_sum", coverMatrix(call.Rows, call.Cols, blockSize))
}

func (s *pairwiseStream) Transpose(elementSize int, dst, src backend.Operand, rows, cols int) {
	const groupSize = 4 // columns per thread
	b := s.accelerator.beginLaunch(elementSize)
	b.addDenseMatrices(dst, src)
	b.addIntegers(rows, cols/groupSize)
	b.submit("pair_transpose", coverMatrix(cols/groupSize, rows, 2*warpSize))
}
