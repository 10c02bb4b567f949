package backend

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An Array is a strided matrix view of host or accelerator memory: element
// (i, j) is i·RowStride + j·ColStride elements after the first. The zero Array
// stands for an absent operand.
type Array[T kernel.Float] struct {
	Rows, Cols           int
	RowStride, ColStride int

	host   []T     // from the first element on; nil on an accelerator
	buffer *buffer // nil on the host
	offset int     // of the first element in buffer
	_      int     // an even word count avoids overlapping moves, which stall
}

// A buffer is an allocation on an accelerator. The garbage collector frees it.
type buffer struct {
	device  *Device
	address uint64
	length  int
}

// NewArray returns a zeroed row-major array on the device. See [Device.Err].
func NewArray[T kernel.Float](device *Device, rows, cols int) Array[T] {
	length := rows * cols
	if device == nil {
		return FromSlice(makeAligned[T](length), rows, cols)
	}
	b := &buffer{device: device, length: length}
	if device.allocationErr == nil {
		if b.address, device.allocationErr = device.accelerator.Allocate(max(length, 1) * kernel.Size[T]()); device.allocationErr == nil {
			runtime.AddCleanup(b, device.accelerator.Free, b.address)
		}
	}
	return Array[T]{Rows: rows, Cols: cols, RowStride: cols, ColStride: 1, buffer: b}
}

// makeAligned returns a slice that starts on a cache line.
func makeAligned[T kernel.Float](length int) []T {
	const cacheLineSize = 64
	data := make([]T, length+cacheLineSize/kernel.Size[T]())
	padding := int(-uintptr(unsafe.Pointer(&data[0]))%cacheLineSize) / kernel.Size[T]()
	return data[padding:][:length:length]
}

// FromSlice views data as a row-major array on the host.
func FromSlice[T kernel.Float](data []T, rows, cols int) Array[T] {
	return Array[T]{Rows: rows, Cols: cols, RowStride: cols, ColStride: 1, host: data[:rows*cols]}
}

// FromVector views data as a host array of one row. A nil slice gives an absent array.
func FromVector[T kernel.Float](data []T) Array[T] { return FromSlice(data, 1, len(data)) }

// IsAbsent reports whether the array has no memory.
func (a Array[T]) IsAbsent() bool { return a.host == nil && a.buffer == nil }

// Device returns the device that holds the array.
func (a Array[T]) Device() *Device {
	if a.buffer == nil {
		return nil
	}
	return a.buffer.device
}

// Size returns Rows·Cols.
func (a Array[T]) Size() int { return a.Rows * a.Cols }

// View returns the array with the given layout that starts offset elements
// after a's first. It may reach any later part of the same allocation.
func (a Array[T]) View(offset, rows, cols, rowStride, colStride int) Array[T] {
	a.Rows, a.Cols, a.RowStride, a.ColStride = rows, cols, rowStride, colStride
	if a.buffer != nil {
		a.offset += offset
	} else {
		a.host = a.host[min(offset, len(a.host)):]
	}
	return a
}

// Section returns the row-major array that starts offset elements after a's first.
func (a Array[T]) Section(offset, rows, cols int) Array[T] {
	return a.View(offset, rows, cols, cols, 1)
}

// Reshape views a row-major array without padding in another shape of the same size.
func (a Array[T]) Reshape(rows, cols int) Array[T] {
	if !a.isDense() || rows*cols != a.Size() {
		panic(fmt.Sprintf("backend: cannot view %v as %d×%d", a, rows, cols))
	}
	return a.Section(0, rows, cols)
}

// RowRange views the rows from lo up to hi.
func (a Array[T]) RowRange(lo, hi int) Array[T] {
	return a.View(lo*a.RowStride, hi-lo, a.Cols, a.RowStride, a.ColStride)
}

// Row views row i.
func (a Array[T]) Row(i int) Array[T] { return a.RowRange(i, i+1) }

// ColRange views the columns from lo up to hi.
func (a Array[T]) ColRange(lo, hi int) Array[T] {
	return a.View(lo*a.ColStride, a.Rows, hi-lo, a.RowStride, a.ColStride)
}

// Transposed views the same elements with rows and columns swapped.
func (a Array[T]) Transposed() Array[T] {
	return a.View(0, a.Cols, a.Rows, a.ColStride, a.RowStride)
}

// Broadcast repeats each axis of length 1 to give a view of rows×cols.
func (a Array[T]) Broadcast(rows, cols int) Array[T] {
	if a.Rows == 1 && rows != 1 {
		a.Rows, a.RowStride = rows, 0
	}
	if a.Cols == 1 && cols != 1 {
		a.Cols, a.ColStride = cols, 0
	}
	a.checkShape(rows, cols)
	return a
}

// Slice returns the memory of a row-major host array without padding.
func (a Array[T]) Slice() []T {
	if a.buffer != nil || !a.isDense() {
		panic(fmt.Sprintf("backend: %v is not a dense host array", a))
	}
	return a.host[:a.Size()]
}

// Upload copies Size elements from src to a row-major array without padding.
func (a Array[T]) Upload(src []T) {
	if src = src[:a.Size()]; a.buffer == nil {
		copy(a.Slice(), src)
	} else if device := a.buffer.device; device.allocationErr == nil {
		device.CountTransfer()
		device.accelerator.Upload(a.Reshape(1, len(src)).Operand().Address, asBytes(src))
	}
}

// Download waits for the device, then copies a row-major array without padding
// to the start of dst. It returns the device's first error.
func (a Array[T]) Download(dst []T) error {
	if dst = dst[:a.Size()]; a.buffer == nil {
		copy(dst, a.Slice())
		return nil
	}
	device := a.buffer.device
	if device.allocationErr != nil {
		return device.allocationErr
	}
	device.CountTransfer()
	return device.accelerator.Download(asBytes(dst), a.Reshape(1, len(dst)).Operand().Address)
}

// Operand describes an accelerator array, or an absent one, to its [Accelerator].
func (a Array[T]) Operand() Operand {
	if a.IsAbsent() {
		return Operand{}
	}
	a.checkAcceleratorExtent((a.Rows-1)*a.RowStride + (a.Cols-1)*a.ColStride + 1)
	return Operand{Address: a.buffer.address + uint64(a.offset*kernel.Size[T]()), RowStride: a.RowStride, ColStride: a.ColStride}
}

// String describes the layout.
func (a Array[T]) String() string {
	return fmt.Sprintf("a %d×%d array with strides (%d, %d) on %s", a.Rows, a.Cols, a.RowStride, a.ColStride, a.Device().Name())
}

func (a *Array[T]) checkAcceleratorExtent(extent int) {
	if a.buffer == nil || a.Size() > 0 && a.offset+extent > a.buffer.length {
		panic(fmt.Sprintf("backend: %v is not inside an accelerator allocation", *a))
	}
}

func (a *Array[T]) checkShape(rows, cols int) {
	if a.Rows != rows || a.Cols != cols {
		panic(fmt.Sprintf("backend: shape mismatch: expected %d×%d, got %v", rows, cols, *a))
	}
}

func (a *Array[T]) hasContiguousRows() bool { return a.ColStride == 1 || a.Cols < 2 }

func (a *Array[T]) isDense() bool {
	return a.hasContiguousRows() && (a.RowStride == a.Cols || a.Rows < 2)
}

// getQueue returns the array's accelerator, or nil if its operations are to be skipped.
func (a *Array[T]) getQueue() Accelerator {
	if a.buffer.device.allocationErr != nil || a.Size() == 0 {
		return nil
	}
	return a.buffer.device.accelerator
}

// AsMatrix views a host array for package kernel.
func (a Array[T]) AsMatrix() kernel.Matrix[T] {
	return kernel.Matrix[T]{Data: a.host, Rows: a.Rows, Cols: a.Cols, RowStride: a.RowStride, ColStride: a.ColStride}
}

func asBytes[T kernel.Float](data []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*kernel.Size[T]())
}
