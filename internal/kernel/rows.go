package kernel

import (
	"fmt"
	"unsafe"
)

// GatherRows adds weights[i] times row rows[i] of table to row i of dst. Both
// are row-major, with the given width.
func GatherRows[T Float](dst, table []T, width int, rows []int, weights []T) {
	addRows(dst, table, width, rows, weights, false)
}

// ScatterRows is the transpose of GatherRows: it adds weights[i] times row i of
// src to row rows[i] of table.
func ScatterRows[T Float](table, src []T, width int, rows []int, weights []T) {
	addRows(src, table, width, rows, weights, true)
}

func addRows[T Float](gathered, table []T, width int, rows []int, weights []T, scatter bool) {
	var maxIndex uint
	for _, row := range rows {
		maxIndex = max(maxIndex, uint(row))
	}
	if width < 1 || len(gathered) != len(rows)*width || len(weights) != len(rows) || maxIndex >= uint(len(table)/width) {
		panic(fmt.Sprintf("kernel: invalid gather or scatter: %d rows of width %d with %d weights and %d elements; maximum row index %d in a table of %d elements",
			len(rows), width, len(weights), len(gathered), maxIndex, len(table)))
	}
	if activeVariant != usePortable {
		dispatchAddRows(getVariant[T](), len(rows), width*Size[T](), getAddress(gathered), getAddress(table), getAddress(weights), unsafe.SliceData(rows), scatter)
		return
	}
	for i, row := range rows {
		dst, src := gathered[i*width:][:width], table[row*width:][:width]
		if scatter {
			dst, src = src, dst
		}
		Axpy(dst, src, weights[i])
	}
}
