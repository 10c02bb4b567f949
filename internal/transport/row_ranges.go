package transport

import "github.com/sinkflow/sinkflow/internal/parallel"

const maxRowRangeCount = 64

// countRowRanges returns the number of parallel tasks for a pass over rowCount
// points. It depends only on the shape.
func countRowRanges(rowCount, dimension int) int {
	const minElementsPerRange, rowOverhead = 1 << 15, 16
	return min(max(rowCount*(dimension+rowOverhead)/minElementsPerRange, 1), maxRowRangeCount, rowCount)
}

// forEachRowRange runs a pass of O(rowCount·dimension) work in parallel.
func forEachRowRange(rowCount, dimension int, visit func(rangeIndex, start, end int)) {
	rangeCount := countRowRanges(rowCount, dimension)
	parallel.For(rangeCount, func(i int) {
		start, end := parallel.Split(rowCount, rangeCount, i)
		visit(i, start, end)
	})
}
