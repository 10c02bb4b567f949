package interpreter

import (
	"encoding/binary"
	"fmt"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// poisonWord fills new memory, and loading it is a fault. It is a signalling NaN
// as a float32, which no arithmetic produces. A pattern, unlike a shadow bitmap,
// also tracks the host's writes to mapped memory.
const poisonWord = 0x7fb5a5c3

// offsetBits is the width of the offset in an address; the allocation's index is above it.
const offsetBits = 40

func fillWithPoison(memory []byte) {
	if len(memory) < 4 {
		return
	}
	binary.LittleEndian.PutUint32(memory, poisonWord)
	for filled := 4; filled < len(memory); filled *= 2 {
		copy(memory[filled:], memory[:filled])
	}
}

func (d *device) AllocateHost(byteCount int) (driver.HostMemory, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if byteCount <= 0 {
		return driver.HostMemory{}, fmt.Errorf("allocation size %d is not positive", byteCount)
	}
	if a := d.driver.Attributes; byteCount > a.MemoryBytes-d.allocatedBytes {
		return driver.HostMemory{}, fmt.Errorf("allocating %d bytes on %s: %w", byteCount, a.Name, driver.ErrOutOfMemory)
	}
	memory := make([]byte, (byteCount+7)&^7)[:byteCount:byteCount]
	fillWithPoison(memory)
	d.allocations, d.allocatedBytes = append(d.allocations, memory), d.allocatedBytes+byteCount
	return driver.HostMemory{Bytes: memory, Pointer: driver.Pointer(len(d.allocations)-1) << offsetBits}, nil
}

func (d *device) Allocate(byteCount int) (driver.Pointer, error) {
	memory, err := d.AllocateHost(byteCount)
	return memory.Pointer, err
}

func (d *device) Free(pointer driver.Pointer) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	index := int(pointer >> offsetBits)
	if pointer%(1<<offsetBits) != 0 || index >= len(d.allocations) || d.allocations[index] == nil {
		return fmt.Errorf("address %#x is not the start of a live allocation", pointer)
	}
	d.allocatedBytes -= len(d.allocations[index])
	d.allocations[index] = nil
	return nil
}

func (d *device) FreeHost(memory driver.HostMemory) error { return d.Free(memory.Pointer) }

// resolveAddress returns byteCount bytes of global memory. d.mutex must be held.
func (d *device) resolveAddress(address uint64, byteCount int) []byte {
	index, offset := address>>offsetBits, int(address%(1<<offsetBits))
	if index >= uint64(len(d.allocations)) || d.allocations[index] == nil {
		raiseFault("out of bounds: address %#x is in no live allocation", address)
	}
	memory := d.allocations[index]
	if byteCount < 0 || offset+byteCount > len(memory) {
		raiseFault("out of bounds: %d bytes at offset %d of an allocation of %d bytes", byteCount, offset, len(memory))
	}
	return memory[offset : offset+byteCount]
}

// An accessRecord identifies the threads that last accessed a word of shared memory.
type accessRecord struct {
	blockEpoch, warpEpoch uint32
	warp, lane            int8 // severalThreads if more than one
}

const severalThreads = -1

// conflictsWith reports whether no barrier orders r before an access by this lane.
func (r *accessRecord) conflictsWith(w *warp, lane int) bool {
	return r.blockEpoch == w.block.epoch && (int(r.warp) != w.index || r.warpEpoch == w.epoch && int(r.lane) != lane)
}

// resolveShared returns byteCount bytes of shared memory, and checks for races.
func (w *warp) resolveShared(address uint64, byteCount, lane int, isWrite bool) []byte {
	b, offset := w.block, int(uint32(address))
	if offset+byteCount > len(b.shared) {
		raiseFault("out of bounds: %d bytes at offset %d of %d bytes of shared memory", byteCount, offset, len(b.shared))
	}
	access := accessRecord{b.epoch, w.epoch, int8(w.index), int8(lane)}
	for word := offset / 4; word < (offset+byteCount+3)/4; word++ {
		writer, reader := &b.writers[word], &b.readers[word]
		if writer.conflictsWith(w, lane) || isWrite && reader.conflictsWith(w, lane) {
			raiseFault("data race: lane %d and another thread access shared offset %d with no barrier between them", lane, 4*word)
		}
		switch {
		case isWrite:
			*writer = access
		case !reader.conflictsWith(w, lane):
			*reader = access
		case int(reader.warp) == w.index:
			reader.lane = severalThreads
		default:
			reader.warp = severalThreads
		}
	}
	return b.shared[offset : offset+byteCount]
}
