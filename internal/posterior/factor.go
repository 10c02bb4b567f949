package posterior

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
)

// A factor is the Cholesky factor L of a covariance matrix, either diagonal or lower triangular.
type factor struct {
	diagonal            []float64
	lower               []float64 // L, row-major; nil if L is diagonal
	upper, inverseUpper []float64 // Lᵀ and L⁻ᵀ, computed on first use
}

func newTriangularFactor(lower []float64, n int) *factor {
	f := &factor{diagonal: make([]float64, n), lower: lower}
	for i := range n {
		f.diagonal[i] = lower[i*n+i]
		clear(lower[i*n+i+1 : (i+1)*n])
	}
	return f
}

// factorizeCovariance returns the factor of an n×n covariance matrix or its diagonal, or nil if it is
// not positive definite.
func factorizeCovariance(covariance []float64, n int) *factor {
	lower := slices.Clone(covariance)
	if len(lower) == n {
		for i, variance := range lower {
			if lower[i] = math.Sqrt(variance); !numeric.IsFinite(math.Log(variance)) {
				return nil
			}
		}
		return &factor{diagonal: lower}
	}
	if _, ok := lapack64.Potrf(blas64.Symmetric{N: n, Stride: n, Data: lower, Uplo: blas.Lower}); !ok || !numeric.IsFinite(floats.Sum(lower)) {
		return nil
	}
	return newTriangularFactor(lower, n)
}

// factorizePrecision returns L with L·Lᵀ = precision⁻¹, or nil if precision is not positive definite.
// precision is an n×n matrix or its diagonal. Factorising with rows and columns reversed gives L
// without forming the inverse, so scales may differ by any number of orders of magnitude.
func factorizePrecision(precision []float64, n int) *factor {
	data := slices.Clone(precision)
	if len(data) == n {
		for i, p := range data {
			if data[i] = 1 / math.Sqrt(p); !numeric.IsFinite(p + data[i]) {
				return nil
			}
		}
		return &factor{diagonal: data}
	}
	slices.Reverse(data)
	upper, ok := lapack64.Potrf(blas64.Symmetric{N: n, Stride: n, Data: data, Uplo: blas.Upper})
	if !ok || !lapack64.Trtri(upper) || !numeric.IsFinite(floats.Sum(data)) {
		return nil
	}
	slices.Reverse(data)
	return newTriangularFactor(data, n)
}

// multiply returns L·z for each row z.
func (f *factor) multiply(rows []float64) []float64 { return f.multiplyRight(rows, f.getUpper()) }

// multiplyTransposed returns Lᵀ·z for each row z.
func (f *factor) multiplyTransposed(rows []float64) []float64 { return f.multiplyRight(rows, f.lower) }

// solve returns L⁻¹·x for each row x.
func (f *factor) solve(rows []float64) []float64 {
	n := len(f.diagonal)
	if f.lower == nil {
		return f.mapRows(rows, kernel.Div)
	}
	if f.inverseUpper == nil {
		f.inverseUpper = slices.Clone(f.getUpper())
		lapack64.Trtri(blas64.Triangular{N: n, Stride: n, Data: f.inverseUpper, Uplo: blas.Upper, Diag: blas.NonUnit})
	}
	return f.multiplyRight(rows, f.inverseUpper)
}

func (f *factor) getUpper() []float64 {
	if n := len(f.diagonal); f.upper == nil && f.lower != nil {
		f.upper = make([]float64, n*n)
		kernel.Transpose(kernel.NewMatrix(f.upper, n, n), kernel.NewMatrix(f.lower, n, n))
	}
	return f.upper
}

// multiplyRight returns rows·matrix. A nil matrix stands for f.diagonal.
func (f *factor) multiplyRight(rows, matrix []float64) []float64 {
	if matrix == nil {
		return f.mapRows(rows, kernel.Mul)
	}
	n, product := len(f.diagonal), make([]float64, len(rows))
	kernel.MatMul(kernel.NewMatrix(product, len(rows)/n, n), kernel.NewMatrix(rows, len(rows)/n, n), kernel.NewMatrix(matrix, n, n), kernel.MatMulOptions[float64]{})
	return product
}

// mapRows applies an elementwise kernel to each row and f.diagonal.
func (f *factor) mapRows(rows []float64, apply func(dst, row, diagonal []float64)) []float64 {
	n, result := len(f.diagonal), make([]float64, len(rows))
	for i := range len(rows) / n {
		apply(getRow(result, i, n), getRow(rows, i, n), f.diagonal)
	}
	return result
}

// compose returns the product f·right.
func (f *factor) compose(right *factor) *factor {
	n := len(f.diagonal)
	if f.lower != nil {
		return newTriangularFactor(right.multiplyTransposed(f.lower), n)
	}
	if right.lower == nil {
		return &factor{diagonal: right.multiply(f.diagonal)}
	}
	lower := slices.Clone(right.lower)
	for i, scale := range f.diagonal {
		floats.Scale(scale, getRow(lower, i, n))
	}
	return newTriangularFactor(lower, n)
}

func (f *factor) computeLogDeterminant() (sum float64) {
	for _, x := range f.diagonal {
		sum += math.Log(x)
	}
	return sum
}

// computeCrossProducts returns the symmetric part of aᵀ·b for matrices of n columns, or only its
// diagonal unless isDense is set.
func computeCrossProducts(a, b []float64, n int, isDense bool) []float64 {
	rowCount := len(a) / n
	if !isDense {
		diagonal := make([]float64, n)
		for i := range rowCount {
			kernel.AddMul(diagonal, getRow(a, i, n), getRow(b, i, n))
		}
		return diagonal
	}
	products := make([]float64, n*n)
	kernel.MatMul(kernel.NewMatrix(products, n, n), kernel.NewMatrix(a, rowCount, n).Transposed(), kernel.NewMatrix(b, rowCount, n), kernel.MatMulOptions[float64]{})
	symmetrize(products, n)
	return products
}

// symmetrize replaces the n×n matrix a with (a + aᵀ)/2.
func symmetrize(a []float64, n int) {
	for i := range n {
		for j := range i {
			a[i*n+j] = (a[i*n+j] + a[j*n+i]) / 2
			a[j*n+i] = a[i*n+j]
		}
	}
}
