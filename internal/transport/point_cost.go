package transport

import (
	"sync"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A pointFactory creates dense geometries between point clouds.
type pointFactory[K kernel.Float] struct {
	function *radialFunction[K] // nil for the squared distance
	clouds   sync.Map           // *measure to *packedCloud[K]
}

func newPointFactory[K kernel.Float](cost costDefinition, function radialFunction[K]) *pointFactory[K] {
	if cost.isSquaredDistance {
		return &pointFactory[K]{}
	}
	return &pointFactory[K]{function: &function}
}

func (f *pointFactory[K]) getCloud(m *measure) *packedCloud[K] {
	cloud, ok := f.clouds.Load(m)
	if !ok {
		cloud, _ = f.clouds.LoadOrStore(m, &packedCloud[K]{measure: m})
	}
	return cloud.(*packedCloud[K])
}

func (f *pointFactory[K]) loadMeasure(m *measure) { f.getCloud(m).pack() }

func (f *pointFactory[K]) newGeometry(x, y *measure, streamed bool) geometry {
	return &denseGeometry[K]{x: x, y: y, streamed: streamed, costs: &pointCost[K]{x: f.getCloud(x), y: f.getCloud(y), function: f.function}}
}

// A packedCloud holds the support of a measure, relative to its origin, as the
// two operands of |x - y|² = |x|² + (x, 1)·(-2y, |y|²).
type packedCloud[K kernel.Float] struct {
	*measure
	leftFactor   kernel.Matrix[K] // n×(dimension+1): x, 1
	rightFactor  kernel.Matrix[K] // (dimension+1)×padded n: -2x, |x|²
	ones         []K
	pointScratch []float64
}

func (c *packedCloud[K]) pack() {
	n, dimension := len(c.supportIndices), c.dimension
	c.leftFactor = resizeContiguous(c.leftFactor, n, dimension+1)
	c.rightFactor = resizeMatrix(c.rightFactor, dimension+1, padToLanes[K](n))
	c.ones = resize(c.ones, c.rightFactor.Cols)
	kernel.Fill(c.ones, 1)
	for k := range dimension {
		clear(c.rightFactor.Row(k)[n:])
	}
	clear(c.rightFactor.Row(dimension))
	c.pointScratch = resize(c.pointScratch, dimension+1)
	for i, index := range c.supportIndices {
		row := c.leftFactor.Row(i)
		convertDifference(row, c.getPoint(index), c.origin)
		row[dimension] = 1
	}
	kernel.Transpose(c.rightFactor.RowRange(0, dimension).ColRange(0, n), c.leftFactor.ColRange(0, dimension))
	for k := range dimension {
		kernel.AddSquares(c.rightFactor.Row(dimension), c.rightFactor.Row(k))
		kernel.Scale(c.rightFactor.Row(k), c.rightFactor.Row(k), -2)
	}
}

// accumulateGradient adds factor·2·Σⱼ Wᵢⱼ·(xᵢ - yⱼ) to pointGradient, given the rows Σⱼ Wᵢⱼ·(yⱼ, 1).
func (c *packedCloud[K]) accumulateGradient(moments kernel.Matrix[K], factor float64) {
	for i, index := range c.supportIndices {
		moment := moments.Row(i)
		// The difference below cancels if W is large, as under the Euclidean cost between nearby points.
		roundingError := 2 * factor * kernel.Epsilon[K]() * float64(moment[c.dimension])
		c.gradientRoundingError += roundingError * roundingError * float64(c.rightFactor.Row(c.dimension)[i]) / (c.weights[i] * c.mass)
		addScaled(moment, c.leftFactor.Row(i), -moment[c.dimension])
		kernel.Convert(c.pointScratch, moment)
		addScaled(c.getPointGradient(index), c.pointScratch[:c.dimension], -2*factor)
	}
}

// A pointCost is the costSource between two clouds.
type pointCost[K kernel.Float] struct {
	x, y     *packedCloud[K]
	function *radialFunction[K] // nil for the squared distance

	// With W the gradient in the squared distances, rowMoments is W·(y, 1) and
	// columnMoments is (x, 1)ᵀ·W for each shard.
	rowMoments                                kernel.Matrix[K]
	columnMoments                             []kernel.Matrix[K]
	computesRowMoments, computesColumnMoments bool

	clusterScratch kernel.Matrix[K]
}

func (p *pointCost[K]) reset() (hasForbiddenPairs bool) { return false }

func (p *pointCost[K]) getRows(scratch kernel.Matrix[K], firstRow int) kernel.Matrix[K] {
	left, dimension := p.x.leftFactor.RowRange(firstRow, firstRow+scratch.Rows), p.x.dimension
	if p.function == nil {
		kernel.MatMul(scratch, left, p.y.rightFactor, kernel.MatMulOptions[K]{Bias: p.x.rightFactor.Row(dimension)[firstRow:][:scratch.Rows]})
		for i := 0; p.x == p.y && i < scratch.Rows; i++ {
			scratch.Row(i)[firstRow+i] = 0
		}
		return scratch
	}
	// A square root would magnify the rounding of the product near zero, so subtract first.
	for i := range scratch.Rows {
		row, x := scratch.Row(i), left.Row(i)
		clear(row)
		k := 0
		for ; k+4 <= dimension; k += 4 {
			y := p.y.rightFactor.RowRange(k, k+4)
			kernel.AddFourSquaredDifferences(row, y.Row(0), y.Row(1), y.Row(2), y.Row(3), x[k], x[k+1], x[k+2], x[k+3])
		}
		for ; k < dimension; k++ {
			kernel.AddSquaredDifference(row, p.y.rightFactor.Row(k), x[k])
		}
		p.function.apply(row, row)
	}
	return scratch
}

func (p *pointCost[K]) beginGradient(shardCount int, rowsOnly bool) (isRequired, readsCosts bool) {
	p.computesRowMoments, p.computesColumnMoments = p.x.requiresGradient, !rowsOnly && p.y.requiresGradient
	if p.computesRowMoments {
		p.rowMoments = resizeContiguous(p.rowMoments, p.x.leftFactor.Rows, p.x.leftFactor.Cols)
	}
	p.columnMoments = resize(p.columnMoments, shardCount)
	for shard := 0; p.computesColumnMoments && shard < shardCount; shard++ {
		p.columnMoments[shard] = resizeMatrix(p.columnMoments[shard], p.y.rightFactor.Rows, p.y.rightFactor.Cols)
		clear(p.columnMoments[shard].Data)
	}
	return p.computesRowMoments || p.computesColumnMoments, p.function != nil
}

func (p *pointCost[K]) backpropagateRows(adjoint, costs kernel.Matrix[K], firstRow, shard int) {
	for i := 0; p.function != nil && i < adjoint.Rows; i++ {
		p.function.backpropagate(adjoint.Row(i), costs.Row(i))
	}
	if p.computesColumnMoments {
		kernel.MatMul(p.columnMoments[shard], p.x.leftFactor.RowRange(firstRow, firstRow+adjoint.Rows).Transposed(), adjoint, kernel.MatMulOptions[K]{Accumulate: true})
	}
	if !p.computesRowMoments {
		return
	}
	moments, dimension := p.rowMoments.RowRange(firstRow, firstRow+adjoint.Rows), p.x.dimension
	var products [maxBlockRows]K
	setMoment := func(k int, y []K, scale K) {
		kernel.MatVec(products[:adjoint.Rows], adjoint, y)
		for i, product := range products[:adjoint.Rows] {
			moments.Row(i)[k] = scale * product
		}
	}
	setMoment(dimension, p.y.ones, 1)
	if dimension >= 8 { // enough coordinates to fill a vector
		kernel.MatMul(moments.ColRange(0, dimension), adjoint.ColRange(0, p.y.leftFactor.Rows), p.y.leftFactor.ColRange(0, dimension), kernel.MatMulOptions[K]{})
		return
	}
	for k := range dimension {
		setMoment(k, p.y.rightFactor.Row(k), -0.5)
	}
}

func (p *pointCost[K]) accumulateGradient(factor float64) {
	if p.computesRowMoments {
		p.x.accumulateGradient(p.rowMoments, factor)
	}
	if p.computesColumnMoments {
		total, left := p.columnMoments[0], p.y.leftFactor
		for _, moments := range p.columnMoments[1:] {
			kernel.Add(total.Data, total.Data, moments.Data)
		}
		p.rowMoments = resizeContiguous(p.rowMoments, left.Rows, left.Cols)
		kernel.Transpose(p.rowMoments, total.ColRange(0, left.Rows))
		p.y.accumulateGradient(p.rowMoments, factor)
	}
}
