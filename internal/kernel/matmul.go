package kernel

import "fmt"

// MatMulOptions select the initial value of c and the epilogue of MatMul. The
// zero value gives c = a·b.
type MatMulOptions[T Float] struct {
	Accumulate bool // add the product to c; Bias is then ignored
	Bias       []T  // one value per row of c, or nil
	ReLU       bool // replace negative results by zero
	// ReLUMask, unless nil, has the layout of c. Results are zero where it is not
	// positive, which backpropagates a gradient through a ReLU.
	ReLUMask []T
}

// MatMul sets c = a·b. a may have any strides; b and c must be contiguous
// along rows, which is the vectorized dimension. Each sum is accumulated in index
// order, so an element's value does not depend on how c is partitioned into calls.
func MatMul[T Float](c, a, b Matrix[T], options MatMulOptions[T]) {
	if c.Rows != a.Rows || a.Cols != b.Rows || b.Cols != c.Cols || !a.isInBounds() || !b.hasContiguousRows() || !c.hasContiguousRows() ||
		options.Bias != nil && len(options.Bias) != c.Rows || options.ReLUMask != nil && len(options.ReLUMask) < c.getExtent() {
		panic(fmt.Sprintf("kernel.MatMul: invalid shapes or strides: c is %s, a is %s, b is %s, len(Bias) is %d, len(ReLUMask) is %d",
			c.formatLayout(), a.formatLayout(), b.formatLayout(), len(options.Bias), len(options.ReLUMask)))
	}
	if activeVariant == usePortable {
		matMulPortable(c, a, b, options)
		return
	}
	// A panel of b stays in the L2 cache for all rows of a.
	const maxRows, panelDepth, panelBytes = 6, 256, 1024
	size := Size[T]()
	for j := 0; j < c.Cols; j += panelBytes / size {
		width := min(panelBytes, (c.Cols-j)*size)
		for k := 0; k == 0 || k < a.Cols; k += panelDepth {
			depth := min(panelDepth, a.Cols-k)
			accumulate, isLastPanel := options.Accumulate || k > 0, k+depth == a.Cols
			for i, rows := 0, 0; i < c.Rows; i += rows {
				// Fewer than four rows cannot saturate the FMA units.
				if rows = min(maxRows, c.Rows-i); c.Rows-i > maxRows && c.Rows-i < maxRows+4 {
					rows = (c.Rows - i + 1) / 2
				}
				var bias, mask *byte
				if options.Bias != nil {
					bias = getAddress(options.Bias[i:])
				}
				if options.ReLUMask != nil && isLastPanel {
					mask = getAddress(options.ReLUMask[i*c.RowStride+j:])
				}
				dispatchMatMul(getVariant[T](), rows, width, depth, c.RowStride*size, a.RowStride*size, a.ColStride*size, b.RowStride*size,
					c.getElementAddress(i, j), a.getElementAddress(i, k), b.getElementAddress(k, j), bias, mask, accumulate, options.ReLU && isLastPanel)
			}
		}
	}
}

// MatTransVec sets dst = aᵀ·x, or adds it to dst if accumulate, for an a that is contiguous along rows.
func MatTransVec[T Float](dst []T, a Matrix[T], x []T, accumulate bool) {
	if len(dst) != a.Cols || len(x) != a.Rows || !a.hasContiguousRows() {
		panic(fmt.Sprintf("kernel.MatTransVec: invalid shapes or strides: a is %s, len(dst) is %d, len(x) is %d", a.formatLayout(), len(dst), len(x)))
	}
	if activeVariant == usePortable {
		matMulPortable(NewMatrix(dst, 1, a.Cols), NewMatrix(x, 1, a.Rows), a, MatMulOptions[T]{Accumulate: accumulate})
		return
	}
	size := Size[T]()
	dispatchMatMul(getVariant[T](), 1, a.Cols*size, a.Rows, 0, 0, size, a.RowStride*size,
		getAddress(dst), getAddress(x), getAddress(a.Data), nil, nil, accumulate, false)
}

func matMulPortable[T Float](c, a, b Matrix[T], options MatMulOptions[T]) {
	for i := 0; i < c.Rows && c.Cols > 0; i++ {
		row := c.Row(i)
		switch {
		case options.Accumulate:
		case options.Bias != nil:
			Fill(row, options.Bias[i])
		default:
			clear(row)
		}
		getCoefficient := func(k int) T { return a.Data[i*a.RowStride+k*a.ColStride] }
		k := 0
		for ; k+4 <= a.Cols; k += 4 {
			a0, a1, a2, a3 := getCoefficient(k), getCoefficient(k+1), getCoefficient(k+2), getCoefficient(k+3)
			b0, b1, b2, b3 := b.Row(k)[:len(row)], b.Row(k + 1)[:len(row)], b.Row(k + 2)[:len(row)], b.Row(k + 3)[:len(row)]
			for j, sum := range row {
				row[j] = sum + a0*b0[j] + a1*b1[j] + a2*b2[j] + a3*b3[j]
			}
		}
		for ; k < a.Cols; k++ {
			Axpy(row, b.Row(k), getCoefficient(k))
		}
		for j := 0; options.ReLU && j < len(row); j++ {
			row[j] = max(row[j], 0)
		}
		for j := 0; options.ReLUMask != nil && j < len(row); j++ {
			row[j] = selectValue(options.ReLUMask[i*c.RowStride+j] > 0, row[j], 0)
		}
	}
}

// MatVec sets dst = a·x, for an a that is contiguous along rows.
func MatVec[T Float](dst []T, a Matrix[T], x []T) {
	if len(dst) != a.Rows || len(x) != a.Cols || !a.hasContiguousRows() {
		panic(fmt.Sprintf("kernel.MatVec: invalid shapes or strides: a is %s, len(dst) is %d, len(x) is %d", a.formatLayout(), len(dst), len(x)))
	}
	if activeVariant != usePortable {
		dispatchMatVec(getVariant[T](), a.Rows, a.Cols*Size[T](), a.RowStride*Size[T](), getAddress(dst), getAddress(a.Data), getAddress(x))
		return
	}
	for i := range dst {
		dst[i] = Dot(a.Row(i), x)
	}
}
