package backend

import (
	"fmt"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// RowIndices is a constant list of row indices, prepared for one device.
type RowIndices[T kernel.Float] struct {
	indices  []int
	rowCount int      // that a source must have
	resident Array[T] // the indices, on an accelerator
}

// NewRowIndices keeps indices, which must be from 0 to 2²⁴.
func NewRowIndices[T kernel.Float](device *Device, indices []int) RowIndices[T] {
	r := RowIndices[T]{indices: indices}
	if len(indices) == 0 {
		return r
	}
	if r.rowCount = slices.Max(indices) + 1; device != nil {
		values := make([]T, len(indices))
		for i, index := range indices {
			values[i] = T(index)
		}
		r.resident = NewArray[T](device, 1, len(values))
		r.resident.Upload(values)
	}
	return r
}

// A GatherRowsCall is [GatherRows]. Dst is Rows×Cols, and Indices holds Rows
// consecutive integers of the element type. Dst and Src have a ColStride of 1.
type GatherRowsCall struct {
	ElementSize         int
	Rows, Cols, SrcRows int
	Dst, Src, Indices   Operand
}

// GatherRows copies row rows[i] of src to row i of dst. Both must be contiguous
// along rows, and no row of dst may be read.
func GatherRows[T kernel.Float](dst, src Array[T], rows *RowIndices[T]) {
	if dst.Rows != len(rows.indices) || src.Rows < rows.rowCount || dst.Cols != src.Cols || !dst.hasContiguousRows() || !src.hasContiguousRows() {
		panic(fmt.Sprintf("backend: cannot gather %d of %d rows from %v to %v", len(rows.indices), rows.rowCount, src, dst))
	}
	if dst.buffer == nil {
		for i, row := range rows.indices {
			copy(dst.getHostRow(i, dst.Cols), src.getHostRow(row, dst.Cols))
		}
	} else if queue := dst.getQueue(); queue != nil {
		queue.GatherRows(&GatherRowsCall{kernel.Size[T](), dst.Rows, dst.Cols, src.Rows, dst.Operand(), src.Operand(), rows.resident.Operand()})
	}
}
