package formula

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"
)

// maxRegressors bounds the cost of a factorisation, rows·regressors², to that of a few steps.
const maxRegressors = 256

// maxIndicators bounds the numbers in the columns that stand for group effects.
const maxIndicators = 1 << 23

// foldSumOfSquares folds the rows out of Σ wᵢ·(rᵢ·s)², the likelihood of a linear regression. Where the
// residuals are r = X·b for scalars b, and √|w|·X = QR, the sum is ±|R·b|²·s², which has as many
// elements as b however many rows there are. It reports whether the step has this form.
func foldSumOfSquares(s *step, weights series[float64]) (value, bool) {
	factor, sign := constant(1), math.Copysign(1, weights[0])
	if s.function == squaredProduct {
		factor = s.args[1]
	}
	columns, indexed := 1, false
	for _, p := range s.args[0].parts {
		columns, indexed = columns+len(p.distinctRows()), indexed || len(p.rows) > 1
	}
	if factor.length > 1 || columns > maxRegressors || s.length <= 4*columns || indexed && (columns-1)*s.length > maxIndicators ||
		slices.ContainsFunc(weights, func(w float64) bool { return w*sign < 0 }) {
		return value{}, false
	}
	residuals := expandIndicators(s.args[0])
	roots := function("sqrt").apply(constant(weights...).multiply(constant(sign)))
	return reduceByQR(residuals.multiply(roots)).multiply(factor).square().sum().multiply(constant(sign)), true
}

// expandIndicators writes each indexed part, as in effect[group], as a scalar part for each group
// whose weights are zero outside it.
func expandIndicators(v value) value {
	expanded := value{length: v.length, offset: v.offset}
	for _, p := range v.parts {
		if len(p.rows) == 1 {
			expanded.parts = append(expanded.parts, p)
			continue
		}
		for _, group := range p.distinctRows() {
			weights := make(series[float64], v.length)
			for i, row := range p.rows {
				if row == group {
					weights[i] = p.weights.at(i)
				}
			}
			expanded.parts = append(expanded.parts, part{p.source, series[int]{group}, weights})
		}
	}
	return expanded
}

// reduceByQR returns a value of length len(v.parts)+1 with the same sum of squares as v, whose parts are scalars.
func reduceByQR(v value) value {
	// The LQ factorisation of Xᵀ is the QR factorisation of X, and runs along memory.
	var data []float64
	for _, p := range v.parts {
		data = append(data, broadcastSeries[float64](p.weights, v.length)...)
	}
	data = append(data, broadcastSeries[float64](v.offset, v.length)...)
	n := len(v.parts) + 1
	lapack64.Gelqf(blas64.General{Rows: n, Cols: v.length, Stride: v.length, Data: data}, make([]float64, n), make([]float64, n), n)
	column := func(j int) series[float64] {
		c := make(series[float64], n)
		copy(c, data[j*v.length:][:j+1])
		return c
	}
	reduced := value{length: n, offset: column(n - 1)}
	for j, p := range v.parts {
		reduced.parts = append(reduced.parts, part{p.source, p.rows, column(j)})
	}
	return reduced
}
