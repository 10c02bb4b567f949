package cuda

import (
	"errors"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

const (
	alignment         = 256
	minWorkspaceBytes = 4 << 20
	// Transfers up to stagingBytes go through page-locked memory. Those up to
	// maxKernelTransferBytes are copied by a kernel, which starts sooner than a copy engine.
	stagingBytes           = 4 << 20
	maxKernelTransferBytes = 64 << 10
)

var (
	errClosed    = errors.New("the device is closed")
	errRecording = errors.New("a recording can contain only kernels")
)

// A ringBuffer hands out consecutive sections of one allocation.
type ringBuffer struct {
	address      driver.Pointer
	size, offset int
}

func (r *ringBuffer) hasRoom(byteCount int) bool { return r.offset+byteCount <= r.size }

// reserve returns the offset of the next section, which must fit.
func (r *ringBuffer) reserve(byteCount int) (offset int) {
	offset, r.offset = r.offset, r.offset+divideRoundingUp(byteCount, alignment)*alignment
	return offset
}

// Allocate implements backend.Accelerator.
func (a *Accelerator) Allocate(byteCount int) (uint64, error) {
	if a.err != nil {
		return 0, a.err
	}
	pointer, err := a.device.Allocate(byteCount)
	if errors.Is(err, driver.ErrOutOfMemory) && a.recorder == nil {
		collectUnreachableArrays()
		if err = a.Synchronize(); err == nil {
			pointer, err = a.device.Allocate(byteCount)
		}
	}
	if err != nil {
		return 0, err
	}
	a.allocations[pointer] = true
	a.setError(a.stream.Fill(pointer, 0, byteCount))
	return uint64(pointer), a.err
}

// collectUnreachableArrays runs the garbage collector, and waits for the
// cleanups that it queues, which call Free.
func collectUnreachableArrays() {
	const timeout = time.Second // a cleanup of another package may block
	runtime.GC()
	counts := []metrics.Sample{{Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/cleanups/executed:cleanups"}}
	for start := time.Now(); time.Since(start) < timeout; time.Sleep(time.Millisecond) {
		if metrics.Read(counts); counts[1].Value.Uint64() >= counts[0].Value.Uint64() {
			return
		}
	}
}

// Free implements backend.Accelerator. The next synchronization releases the memory.
func (a *Accelerator) Free(address uint64) {
	a.freeMutex.Lock()
	defer a.freeMutex.Unlock()
	a.pendingFrees = append(a.pendingFrees, driver.Pointer(address))
}

// reserveWorkspace returns uninitialised memory for the launches of one
// operation, which must call it only once. Successive operations get different
// sections, so that a recording can run them concurrently. An outgrown buffer
// lives until Close, because recordings may refer to it.
func (a *Accelerator) reserveWorkspace(byteCount int) uint64 {
	if a.err == nil && byteCount > a.workspace.size {
		size := max(minWorkspaceBytes, roundUpToPowerOfTwo(byteCount))
		pointer, err := a.device.Allocate(size)
		if a.setError(err); err == nil {
			a.allocations[pointer], a.workspace = true, ringBuffer{address: pointer, size: size}
		}
	}
	if !a.workspace.hasRoom(byteCount) {
		a.workspace.offset = 0
	}
	return uint64(a.workspace.address) + uint64(a.workspace.reserve(byteCount))
}

// reserveStaging returns page-locked memory that no queued work uses, or nil if
// byteCount exceeds stagingBytes or an error occurred.
func (a *Accelerator) reserveStaging(byteCount int) (host []byte, address uint64) {
	if a.recorder != nil {
		a.setError(errRecording)
	}
	if a.err != nil || byteCount > stagingBytes {
		return nil, 0
	}
	if a.stagingMemory.Bytes == nil {
		memory, err := a.device.AllocateHost(stagingBytes)
		a.setError(err)
		a.stagingMemory, a.staging = memory, ringBuffer{address: memory.Pointer, size: stagingBytes}
	}
	if !a.staging.hasRoom(byteCount) {
		a.waitForStream()
	}
	if a.err != nil {
		return nil, 0
	}
	offset := a.staging.reserve(byteCount)
	return a.stagingMemory.Bytes[offset:][:byteCount], uint64(a.staging.address) + uint64(offset)
}

func (a *Accelerator) copyStaged(dst, src uint64, byteCount int) {
	const wordSize = 4
	if byteCount <= maxKernelTransferBytes && (dst|src|uint64(byteCount))%wordSize == 0 {
		a.Copy(&backend.CopyCall{ElementSize: wordSize, Dst: dst, Src: src, Axes: []backend.Axis{{Length: byteCount / wordSize, DstStride: 1, SrcStride: 1}}})
	} else {
		a.setError(a.stream.Copy(driver.Pointer(dst), driver.Pointer(src), byteCount))
	}
}

// Upload implements backend.Accelerator.
func (a *Accelerator) Upload(dst uint64, src []byte) {
	if len(src) == 0 {
		return
	}
	if host, address := a.reserveStaging(len(src)); host != nil {
		copy(host, src)
		a.copyStaged(dst, address, len(src))
	} else if a.err == nil {
		a.setError(a.stream.Upload(driver.Pointer(dst), src))
	}
}

// Download implements backend.Accelerator.
func (a *Accelerator) Download(dst []byte, src uint64) error {
	if len(dst) == 0 {
		return a.Synchronize()
	}
	host, address := a.reserveStaging(len(dst))
	if host != nil {
		a.copyStaged(address, src, len(dst))
	} else if a.err == nil {
		a.setError(a.stream.Download(dst, driver.Pointer(src)))
	}
	if a.Synchronize() == nil {
		copy(dst, host)
	}
	return a.err
}

func (a *Accelerator) waitForStream() {
	if a.recorder != nil {
		a.setError(errRecording)
	}
	if a.err == nil {
		a.setError(a.stream.Synchronize())
		a.staging.offset = 0
	}
}

// Synchronize implements backend.Accelerator.
func (a *Accelerator) Synchronize() error {
	if a.waitForStream(); a.err != nil {
		return a.err
	}
	a.freeMutex.Lock()
	pointers := a.pendingFrees
	a.pendingFrees = nil
	a.freeMutex.Unlock()
	for _, pointer := range pointers {
		delete(a.allocations, pointer)
		a.setError(a.device.Free(pointer))
	}
	return a.err
}

// Close implements backend.Accelerator.
func (a *Accelerator) Close() error {
	if a.allocations == nil {
		return nil
	}
	err := a.stream.Synchronize()
	for graph := range a.graphs {
		err = errors.Join(err, graph.Close())
	}
	for pointer := range a.allocations {
		err = errors.Join(err, a.device.Free(pointer))
	}
	if a.stagingMemory.Bytes != nil {
		err = errors.Join(err, a.device.FreeHost(a.stagingMemory))
	}
	a.allocations, a.graphs = nil, nil
	a.setError(errClosed)
	return errors.Join(err, a.stream.Close())
}
