package transport

import (
	"fmt"
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A costInput is the caller's row-major cost matrix and its gradient.
type costInput[T kernel.Float] struct {
	values            []T // the caller's slice, or retained
	gradient          []T // nil unless required
	columnCount       int
	hasForbiddenPairs bool
	retained          []T
}

// load validates values. It copies them if they are read after the solve.
func (c *costInput[T]) load(values []T, hasZeroWeights bool) error {
	c.values, c.hasForbiddenPairs = values, false
	for i := findNonFinite(values); 0 <= i && i < len(values); i++ {
		if isForbidden(values[i]) {
			c.hasForbiddenPairs = true
		} else if values[i]*0 != 0 {
			return fmt.Errorf("the cost matrix is %w: row %d contains %v", kernel.ErrNotFinite, i/c.columnCount, values[i])
		}
	}
	if hasZeroWeights || c.hasForbiddenPairs {
		c.retained = append(c.retained[:0], values...)
		c.values = c.retained
	}
	return nil
}

func isForbidden[T kernel.Float](cost T) bool { return math.IsInf(float64(cost), 1) }

// A matrixFactory creates dense geometries on parts of a cost matrix or of its transpose.
type matrixFactory[T, K kernel.Float] struct{ input *costInput[T] }

func (matrixFactory[T, K]) loadMeasure(*measure) {}

func (f matrixFactory[T, K]) newGeometry(x, y *measure, streamed bool) geometry {
	return &denseGeometry[K]{x: x, y: y, streamed: streamed, costs: f.newCost(x, y)}
}

func (f matrixFactory[T, K]) newCost(x, y *measure) costSource[K] {
	costs := &matrixCost[T, K]{input: f.input, x: x, y: y, rowStride: f.input.columnCount, columnStride: 1}
	if x.side == 1 {
		costs.rowStride, costs.columnStride = 1, f.input.columnCount
	}
	return costs
}

// A matrixCost is the costSource of a cost matrix, restricted to two supports.
type matrixCost[T, K kernel.Float] struct {
	input                   *costInput[T]
	x, y                    *measure
	rowStride, columnStride int // of the input
	costs, gradient         kernel.Matrix[K]
}

func (c *matrixCost[T, K]) reset() (hasForbiddenPairs bool) {
	m := len(c.y.supportIndices)
	c.costs = resizeMatrix(c.costs, len(c.x.supportIndices), padToLanes[K](m))
	for i, row := range c.x.supportIndices {
		dst, src := c.costs.Row(i), c.input.values[row*c.rowStride:]
		for j, column := range c.y.supportIndices {
			dst[j] = K(src[column*c.columnStride])
		}
		clear(dst[m:])
	}
	return c.input.hasForbiddenPairs
}

func (c *matrixCost[T, K]) getRows(scratch kernel.Matrix[K], firstRow int) kernel.Matrix[K] {
	return c.costs.RowRange(firstRow, firstRow+scratch.Rows)
}

func (c *matrixCost[T, K]) beginGradient(int, bool) (isRequired, readsCosts bool) {
	if c.input.gradient != nil {
		c.gradient = resizeMatrix(c.gradient, c.costs.Rows, c.costs.Cols)
	}
	return c.input.gradient != nil, false
}

func (c *matrixCost[T, K]) backpropagateRows(adjoint, _ kernel.Matrix[K], firstRow, _ int) {
	for i := range adjoint.Rows {
		kernel.MaskInfiniteCosts(c.gradient.Row(firstRow+i), adjoint.Row(i), c.costs.Row(firstRow+i))
	}
}

func (c *matrixCost[T, K]) accumulateGradient(factor float64) {
	for i, row := range c.x.supportIndices {
		dst, src := c.input.gradient[row*c.rowStride:], c.gradient.Row(i)
		for j, column := range c.y.supportIndices {
			dst[column*c.columnStride] += T(factor) * T(src[j])
		}
	}
}

// partitionColumns returns one cell, since a cost matrix has no distance between columns.
func (*matrixCost[T, K]) partitionColumns(cells []int32, _ int) (cellCount int) {
	clear(cells)
	return 1
}
