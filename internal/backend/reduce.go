package backend

import (
	"fmt"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Reduction combines numbers into one.
type Reduction int

// The reductions.
const (
	ReduceSum Reduction = iota
	ReduceMax
)

// Reduce combines groups of src.Rows/dst.Rows consecutive rows of src, column by
// column, into the rows of dst. Both must be contiguous along rows.
func Reduce[T kernel.Float](kind Reduction, dst, src Array[T]) {
	groupSize := src.Rows / max(dst.Rows, 1)
	if src.checkShape(groupSize*dst.Rows, dst.Cols); groupSize == 0 || !dst.hasContiguousRows() || !src.hasContiguousRows() {
		panic(fmt.Sprintf("backend: cannot reduce %v to %v", src, dst))
	}
	if dst.buffer != nil {
		if queue := dst.getQueue(); queue != nil {
			queue.Reduce(&ReduceCall{kind, kernel.Size[T](), dst.Rows, dst.Cols, groupSize, dst.Operand(), src.Operand()})
		}
		return
	}
	one := [1]T{1}
	for i := range dst.Rows {
		result, group := dst.getHostRow(i, dst.Cols), src.RowRange(i*groupSize, (i+1)*groupSize)
		if kind == ReduceSum {
			ones := kernel.Matrix[T]{Data: one[:], Rows: 1, Cols: groupSize}
			kernel.MatMul(kernel.NewMatrix(result, 1, dst.Cols), ones, group.AsMatrix(), kernel.MatMulOptions[T]{})
			continue
		}
		copy(result, group.getHostRow(0, dst.Cols))
		for row := 1; row < groupSize; row++ {
			kernel.Maximum(result, result, group.getHostRow(row, dst.Cols))
		}
	}
}
