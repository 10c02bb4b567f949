package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// newPaddedMatrix returns a matrix of drawSmallInteger integers, so that products are exact,
// with guardValue elements around it and between its rows.
func newPaddedMatrix[T Float](r *rand.Rand, rows, cols int) (m Matrix[T], buffer []T) {
	stride := cols + r.IntN(3)
	values, buffer := newGuardedSlice[T](rows*stride, func() float64 { return guardValue })
	m = Matrix[T]{values, rows, cols, stride, 1, 0}
	for i := range rows {
		for j := range cols {
			m.Row(i)[j] = T(r.IntN(9) - 4)
		}
	}
	return m, buffer
}

func drawDimension(r *rand.Rand) int { return r.IntN([]int{4, 20, 20, 90, 90, 300}[r.IntN(6)]) }

func TestMatMul(t *testing.T) {
	forEachInstructionSet(t, func(t *testing.T) {
		checkMatMul[float32](t)
		checkMatMul[float64](t)
	})
}

func checkMatMul[T Float](t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		rows, depth, cols := r.IntN(15), drawDimension(r), drawDimension(r)
		a, _ := newPaddedMatrix[T](r, rows, depth)
		if r.IntN(2) == 0 {
			a, _ = newPaddedMatrix[T](r, depth, rows)
			a = a.Transposed()
		}
		b, _ := newPaddedMatrix[T](r, depth, cols)
		c, buffer := newPaddedMatrix[T](r, rows, cols)
		options := MatMulOptions[T]{Accumulate: r.IntN(3) == 0, ReLU: r.IntN(2) == 0}
		if bias, _ := newPaddedMatrix[T](r, 1, rows); r.IntN(2) == 0 {
			options.Bias = bias.Row(0)
		}
		if mask, _ := newPaddedMatrix[T](r, 1, len(c.Data)); r.IntN(2) == 0 {
			options.ReLUMask = mask.Row(0)
		}
		expected := slices.Clone(buffer)
		for index := range rows * cols {
			i, j := index/cols, index%cols
			sum := &expected[guardLength+i*c.RowStride+j]
			if !options.Accumulate {
				if *sum = 0; options.Bias != nil {
					*sum = options.Bias[i]
				}
			}
			for k := range depth {
				*sum += a.Data[i*a.RowStride+k*a.ColStride] * b.Row(k)[j]
			}
			if options.ReLU {
				*sum = max(*sum, 0)
			}
			if options.ReLUMask != nil && options.ReLUMask[i*c.RowStride+j] <= 0 {
				*sum = 0
			}
		}
		if MatMul(c, a, b, options); !slices.Equal(buffer, expected) {
			t.Fatalf("%d×%d by %d×%d with %+v differs from the triple loop", rows, depth, depth, cols, options)
		}
	}
}

func TestMatVec(t *testing.T) {
	forEachInstructionSet(t, func(t *testing.T) {
		checkMatVec[float32](t)
		checkMatVec[float64](t)
	})
}

func checkMatVec[T Float](t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		a, _ := newPaddedMatrix[T](r, r.IntN(15), drawDimension(r))
		x, _ := newPaddedMatrix[T](r, 1, a.Cols)
		dst, buffer := newGuardedSlice[T](a.Rows, r.Float64)
		expected := slices.Clone(buffer)
		for i := range a.Rows {
			expected[guardLength+i] = 0
			for j, v := range a.Row(i) {
				expected[guardLength+i] += v * x.Row(0)[j]
			}
		}
		if MatVec(dst, a, x.Row(0)); !slices.Equal(buffer, expected) {
			t.Fatalf("incorrect MatVec for %d×%d", a.Rows, a.Cols)
		}
		transposed, _ := newPaddedMatrix[T](r, a.Cols, a.Rows)
		Transpose(transposed, a)
		Fill(dst, guardValue)
		if MatTransVec(dst, transposed, x.Row(0), false); !slices.Equal(buffer, expected) {
			t.Fatalf("incorrect MatTransVec for %d×%d", a.Rows, a.Cols)
		}
	}
}

func TestGatherAndScatter(t *testing.T) {
	forEachInstructionSet(t, func(t *testing.T) {
		checkGatherAndScatter[float32](t)
		checkGatherAndScatter[float64](t)
	})
}

// Gather and scatter are products with a selection matrix that has one entry in each row.
func checkGatherAndScatter[T Float](t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	drawSmallInteger := func() float64 { return float64(r.IntN(9) - 4) }
	for width := 1; width < 40; width++ {
		rows := make([]int, r.IntN(9))
		weights, _ := newGuardedSlice[T](len(rows), drawSmallInteger)
		selection := NewMatrix(make([]T, 3*len(rows)), len(rows), 3)
		for i := range rows {
			rows[i] = r.IntN(3)
			selection.Row(i)[rows[i]] = weights[i]
		}
		gathered, gatheredBuffer := newGuardedSlice[T](len(rows)*width, drawSmallInteger)
		table, tableBuffer := newGuardedSlice[T](3*width, drawSmallInteger)
		expectedGathered, expectedTable := slices.Clone(gatheredBuffer), slices.Clone(tableBuffer)
		gatheredMatrix, tableMatrix := NewMatrix(expectedGathered[guardLength:], len(rows), width), NewMatrix(expectedTable[guardLength:], 3, width)
		MatMul(gatheredMatrix, selection, tableMatrix, MatMulOptions[T]{Accumulate: true})
		MatMul(tableMatrix, selection.Transposed(), gatheredMatrix, MatMulOptions[T]{Accumulate: true})
		GatherRows(gathered, table, width, rows, weights)
		ScatterRows(table, gathered, width, rows, weights)
		if !slices.Equal(gatheredBuffer, expectedGathered) || !slices.Equal(tableBuffer, expectedTable) {
			t.Fatalf("incorrect result for width %d", width)
		}
	}
}

func TestTransposeAndCopyRows(t *testing.T) {
	forEachInstructionSet(t, func(t *testing.T) {
		checkCopies[float32](t)
		checkCopies[float64](t)
	})
}

func checkCopies[T Float](t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		src, _ := newPaddedMatrix[T](r, r.IntN(40), r.IntN(40))
		dst, buffer := newPaddedMatrix[T](r, src.Cols, src.Rows)
		expected := slices.Clone(buffer)
		for i := range src.Rows {
			for j, v := range src.Row(i) {
				expected[guardLength+j*dst.RowStride+i] = v
			}
		}
		if Transpose(dst, src); !slices.Equal(buffer, expected) {
			t.Fatalf("incorrect transpose of %d×%d", src.Rows, src.Cols)
		}
		dst, buffer = newPaddedMatrix[T](r, src.Rows, src.Cols)
		expected = slices.Clone(buffer)
		for i := range src.Rows {
			copy(expected[guardLength+i*dst.RowStride:], src.Row(i))
		}
		if CopyRows(dst, src); !slices.Equal(buffer, expected) {
			t.Fatalf("incorrect copy of %d×%d", src.Rows, src.Cols)
		}
	}
}

func BenchmarkMatMul(b *testing.B) {
	for _, s := range [][3]int{{64, 64, 128}, {128, 128, 128}, {256, 256, 128}} {
		b.Run(fmt.Sprintf("%dx%dx%d", s[0], s[1], s[2]), func(b *testing.B) {
			newZeroMatrix := func(rows, cols int) Matrix[float32] { return NewMatrix(make([]float32, rows*cols), rows, cols) }
			c, left, right := newZeroMatrix(s[0], s[2]), newZeroMatrix(s[0], s[1]), newZeroMatrix(s[1], s[2])
			for b.Loop() {
				MatMul(c, left, right, MatMulOptions[float32]{})
			}
			b.ReportMetric(2*float64(s[0]*s[1]*s[2]*b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
		})
	}
}
