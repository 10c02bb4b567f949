package kernel

import (
	"fmt"
	"unsafe"
)

// A Matrix is a strided view: element (i, j) is Data[i·RowStride + j·ColStride].
type Matrix[T Float] struct {
	Data                 []T
	Rows, Cols           int
	RowStride, ColStride int
	// Padding: Go copies a struct with an odd word count by overlapping moves, which
	// stall store forwarding.
	_ int
}

// NewMatrix views data as a row-major matrix without padding.
func NewMatrix[T Float](data []T, rows, cols int) Matrix[T] {
	return Matrix[T]{data, rows, cols, cols, 1, 0}
}

// Transposed views the same elements with rows and columns swapped.
func (m Matrix[T]) Transposed() Matrix[T] {
	return Matrix[T]{m.Data, m.Cols, m.Rows, m.ColStride, m.RowStride, 0}
}

// RowRange views the rows in [start, end).
func (m Matrix[T]) RowRange(start, end int) Matrix[T] {
	return Matrix[T]{m.Data[min(start*m.RowStride, len(m.Data)):], end - start, m.Cols, m.RowStride, m.ColStride, 0}
}

// ColRange views the columns in [start, end).
func (m Matrix[T]) ColRange(start, end int) Matrix[T] {
	return Matrix[T]{m.Data[min(start*m.ColStride, len(m.Data)):], m.Rows, end - start, m.RowStride, m.ColStride, 0}
}

// Row returns row i of a matrix whose ColStride is 1.
func (m Matrix[T]) Row(i int) []T { return m.Data[i*m.RowStride:][:m.Cols] }

// isInBounds reports whether every element lies inside Data.
func (m *Matrix[T]) isInBounds() bool {
	return m.Rows|m.Cols|m.RowStride|m.ColStride >= 0 && m.getExtent() <= len(m.Data)
}

// getExtent returns the index in Data of the last element, plus one.
func (m *Matrix[T]) getExtent() int {
	if m.Rows == 0 || m.Cols == 0 {
		return 0
	}
	return (m.Rows-1)*m.RowStride + (m.Cols-1)*m.ColStride + 1
}

// hasContiguousRows reports whether m is in bounds and has unit column stride.
func (m *Matrix[T]) hasContiguousRows() bool {
	return m.isInBounds() && (m.ColStride == 1 || m.Cols < 2)
}

// getElementAddress returns the address of element (i, j) without a bounds check,
// or that of Data if m is empty.
func (m *Matrix[T]) getElementAddress(i, j int) *byte {
	if m.Rows == 0 || m.Cols == 0 {
		return getAddress(m.Data)
	}
	return (*byte)(unsafe.Add(unsafe.Pointer(getAddress(m.Data)), (i*m.RowStride+j*m.ColStride)*Size[T]()))
}

func (m *Matrix[T]) formatLayout() string {
	return fmt.Sprintf("%d×%d with strides (%d, %d) in %d elements", m.Rows, m.Cols, m.RowStride, m.ColStride, len(m.Data))
}

// CopyRows sets dst = src. Both must be contiguous along rows, and must not overlap.
func CopyRows[T Float](dst, src Matrix[T]) {
	if dst.Rows != src.Rows || dst.Cols != src.Cols || !dst.hasContiguousRows() || !src.hasContiguousRows() {
		panic(fmt.Sprintf("kernel.CopyRows: invalid shapes or strides: dst is %s, src is %s", dst.formatLayout(), src.formatLayout()))
	}
	if size := Size[T](); activeVariant != usePortable && dst.Rows > 1 {
		dispatchCopyRows(getVariant[T](), dst.Rows, dst.Cols*size, dst.RowStride*size, src.RowStride*size, getAddress(dst.Data), getAddress(src.Data))
		return
	}
	for i := 0; i < dst.Rows && dst.Cols > 0; i++ {
		copy(dst.Row(i), src.Row(i))
	}
}

// Transpose copies src to dst with rows and columns swapped. Both must be
// contiguous along rows, and must not overlap.
func Transpose[T Float](dst, src Matrix[T]) {
	if dst.Rows != src.Cols || dst.Cols != src.Rows || !dst.hasContiguousRows() || !src.hasContiguousRows() {
		panic(fmt.Sprintf("kernel.Transpose: invalid shapes or strides: dst is %s, src is %s", dst.formatLayout(), src.formatLayout()))
	}
	size, v, blockRows := Size[T](), getVariant[T](), Lanes[T]()
	if activeVariant == useAVX512Single && src.Rows < blockRows {
		v, blockRows = v-useAVX512Single+useAVX2Single, blockRows/2
	}
	blockCols := 16 / size
	if activeVariant == usePortable || src.Rows < blockRows || src.Cols < blockCols {
		transposePortable(dst, src)
		return
	}
	transposeBlocks := func(i, j, blockCount int) {
		dispatchTranspose(v, blockCount, dst.RowStride*size, src.RowStride*size, dst.getElementAddress(j, i), src.getElementAddress(i, j))
	}
	// A partial last block is shifted to overlap the previous block.
	for i := 0; i < src.Rows; i += blockRows {
		i := min(i, src.Rows-blockRows)
		transposeBlocks(i, 0, src.Cols/blockCols)
		if src.Cols%blockCols != 0 {
			transposeBlocks(i, src.Cols-blockCols, 1)
		}
	}
}

// transposePortable iterates over the longer dimension in its inner loop.
func transposePortable[T Float](dst, src Matrix[T]) {
	if dst = dst.Transposed(); src.Rows > src.Cols {
		dst, src = dst.Transposed(), src.Transposed()
	}
	for i := range src.Rows {
		dstIndex, srcIndex := i*dst.RowStride, i*src.RowStride
		for range src.Cols {
			dst.Data[dstIndex] = src.Data[srcIndex]
			dstIndex, srcIndex = dstIndex+dst.ColStride, srcIndex+src.ColStride
		}
	}
}
