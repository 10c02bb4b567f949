package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

// resize returns a slice of the given length, reusing the memory of x if it is large enough.
func resize[E any](x []E, length int) []E {
	if cap(x) < length {
		return make([]E, length)
	}
	return x[:length]
}

func resizeZeroed[E any](x []E, length int) []E {
	x = resize(x, length)
	clear(x)
	return x
}

// padToLanes rounds a row length up to a multiple of the vector width.
func padToLanes[K kernel.Float](length int) int {
	lanes := kernel.Lanes[K]()
	return (length + lanes - 1) &^ (lanes - 1)
}

// convertPadded converts values into the memory of dst, padded with zeros to the vector width.
func convertPadded[K kernel.Float](dst []K, values []float64) []K {
	dst = resize(dst, padToLanes[K](len(values)))
	kernel.Convert(dst, values)
	clear(dst[len(values):])
	return dst
}

// resizeMatrix returns a rows×cols matrix, reusing the memory of m if it is large
// enough. The stride avoids multiples of 1 KB, which map all rows to a few cache sets.
func resizeMatrix[K kernel.Float](m kernel.Matrix[K], rows, cols int) kernel.Matrix[K] {
	stride := cols
	if cols*kernel.Size[K]()%1024 == 0 {
		stride += 64 / kernel.Size[K]()
	}
	return kernel.Matrix[K]{Data: resize(m.Data, rows*stride), Rows: rows, Cols: cols, RowStride: stride, ColStride: 1}
}

// resizeContiguous is resizeMatrix without a gap between rows.
func resizeContiguous[K kernel.Float](m kernel.Matrix[K], rows, cols int) kernel.Matrix[K] {
	return kernel.NewMatrix(resize(m.Data, rows*cols), rows, cols)
}
