package transport

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

const (
	// Both factors of a product are floored here, so that it stays a normal number.
	gridFloorLog2 = -500
	// minExactGridSum is the sum below which that floor could exceed rounding.
	minExactGridSum = 0x1p-440
)

// ListGridPoints returns the coordinates of a regular grid in [0,1]^d, in row-major
// order. Each axis runs from 0 to 1, and an axis of length 1 is at 0.
func ListGridPoints[T kernel.Float](shape []int) []T {
	count := 1
	for _, length := range shape {
		count *= length
	}
	points := make([]T, count*len(shape))
	for index := range count {
		for axis, rest := len(shape)-1, index; axis >= 0; axis-- {
			points[index*len(shape)+axis], rest = T(float64(rest%shape[axis])*getGridSpacing(shape[axis])), rest/shape[axis]
		}
	}
	return points
}

func getGridSpacing(length int) float64 { return 1 / float64(max(length-1, 1)) }

// A gridKernel applies exp(-|x - y|²/ε) from one regular grid to another that is at least as fine, in the
// log domain and one axis at a time.
type gridKernel struct {
	shape, resultShape []int
	epsilon            float64
	// For each axis, the kernel with a row for each input index.
	axisKernels []kernel.Matrix[float64]

	result, exponentials, sums, lineMaxima, zeros, indices, lineScratch []float64
}

func (k *gridKernel) setEpsilon(epsilon float64) {
	if epsilon == k.epsilon {
		return
	}
	k.epsilon, k.axisKernels, k.zeros = epsilon, resize(k.axisKernels, len(k.shape)), resizeZeroed(k.zeros, slices.Max(k.resultShape))
	for axis, n := range k.shape {
		k.axisKernels[axis] = resizeMatrix(k.axisKernels[axis], n, k.resultShape[axis])
		for i := range n {
			row := k.axisKernels[axis].Row(i)
			k.subtractCosts(row, k.zeros, float64(i)*getGridSpacing(n))
			kernel.ComputeGibbsRow(row, row, k.zeros[:len(row)], -math.Log2E, 0, gridFloorLog2)
		}
	}
}

// subtractCosts sets dst to line minus the costs, in units of ε, from x to the points of an axis of that length.
func (k *gridKernel) subtractCosts(dst, line []float64, x float64) {
	for len(k.indices) < len(dst) {
		k.indices = append(k.indices, float64(len(k.indices)))
	}
	spacing, zeros := getGridSpacing(len(dst)), k.zeros[:len(dst)]
	kernel.SubtractSquaredDistances(dst, line[:len(dst)], k.indices[:len(dst)], zeros, zeros, x/spacing, 0, 0, spacing*spacing/k.epsilon)
}

// exponentiate sets dst = exp(exponents - maximum), floored, and returns the maximum.
func (k *gridKernel) exponentiate(dst, exponents []float64) (maximum float64) {
	if maximum = kernel.Max(exponents); math.IsInf(maximum, -1) {
		kernel.Fill(dst, 1)
	} else {
		kernel.ComputeGibbsRow(dst, exponents, k.zeros[:len(dst)], -math.Log2E, maximum*math.Log2E, gridFloorLog2)
	}
	return maximum
}

// applyLogSumExp returns log Σⱼ exp(hⱼ - cᵢⱼ) for an array h, which may contain -Inf. The
// result is valid until the next call.
func (k *gridKernel) applyLogSumExp(h []float64) []float64 {
	for axis := len(k.shape) - 1; axis >= 0; axis-- {
		n, resultLength := k.shape[axis], k.resultShape[axis]
		lines := kernel.NewMatrix(h, len(h)/n, n)
		size := lines.Rows * resultLength
		k.exponentials, k.sums = resize(k.exponentials, size), resize(k.sums, size)
		k.lineMaxima, k.lineScratch = resize(k.lineMaxima, lines.Rows), resize(k.lineScratch, resultLength)
		exponentials, sums, zeros := kernel.NewMatrix(k.exponentials, lines.Rows, n), kernel.NewMatrix(k.sums, lines.Rows, resultLength), k.zeros[:resultLength]
		for line := range lines.Rows {
			k.lineMaxima[line] = k.exponentiate(exponentials.Row(line), lines.Row(line))
		}
		kernel.MatMul(sums, exponentials, k.axisKernels[axis], kernel.MatMulOptions[float64]{})
		logSums := kernel.NewMatrix(k.exponentials, lines.Rows, resultLength)
		for line, maximum := range k.lineMaxima {
			kernel.ShiftedLog(logSums.Row(line), sums.Row(line), zeros, 1, maximum)
			if _, negatedMinimum := kernel.SubWithRange(k.lineScratch, sums.Row(line), zeros); -negatedMinimum < minExactGridSum {
				k.recomputeSmallSums(logSums.Row(line), sums.Row(line), lines.Row(line))
			}
		}
		// The transpose makes the previous axis the last. After all axes the order is restored.
		k.result = resize(k.result, size)
		h = k.result
		kernel.Transpose(kernel.NewMatrix(h, resultLength, lines.Rows), logSums)
	}
	return h
}

// recomputeSmallSums uses a separate maximum for each sum that underflowed, so any ε is stable.
func (k *gridKernel) recomputeSmallSums(logSums, sums, line []float64) {
	exponents := k.lineScratch[:len(line)]
	for i, sum := range sums {
		if sum < minExactGridSum {
			k.subtractCosts(exponents, line, float64(i)*getGridSpacing(len(sums)))
			maximum := k.exponentiate(exponents, exponents)
			logSums[i] = maximum + math.Log(kernel.Sum(exponents))
		}
	}
}
