package transport

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

const (
	leafSize   = 32
	treeFanOut = 32
)

// A treeLevel holds the nodes of one size, and their boxes again by coordinate, for vector instructions.
type treeLevel struct {
	nodes               []treeNode
	centers, halfWidths [MaxMultiscaleDimension][]float64
}

// A treeNode is one cell of a sortedCloud.
type treeNode struct {
	box
	start, end int
	mean       vector3
	// inverseScatter is the regularised inverse of Σ (y - mean)·(y - mean)ᵀ.
	inverseScatter [MaxMultiscaleDimension]vector3
}

func (c *sortedCloud) buildTree() {
	count := len(c.weights)
	c.tree = c.tree[:0]
	for size := leafSize; len(c.tree) == 0 || size < count; size *= treeFanOut {
		level := treeLevel{nodes: make([]treeNode, (count+size-1)/size)}
		for i := range level.nodes {
			node := c.newTreeNode(i*size, min((i+1)*size, count))
			level.nodes[i] = node
			for k := range node.center {
				level.centers[k], level.halfWidths[k] = append(level.centers[k], node.center[k]), append(level.halfWidths[k], node.halfWidth[k])
			}
		}
		c.tree = append(c.tree, level)
	}
}

func (c *sortedCloud) newTreeNode(start, end int) treeNode {
	node := treeNode{box: c.computeBox(start, end), start: start, end: end}
	for k, coordinates := range c.coordinates {
		node.mean[k] = kernel.Sum(coordinates[start:end]) / float64(end-start)
	}
	y1, y2, y3 := c.getCoordinates(start, end)
	var scatter [MaxMultiscaleDimension]vector3
	for k, coordinates := range c.coordinates {
		scatter[k][0], scatter[k][1], scatter[k][2] = kernel.SumCenteredProducts(coordinates[start:end], y1, y2, y3, node.mean[k], node.mean[0], node.mean[1], node.mean[2])
	}
	trace := scatter[0][0] + scatter[1][1] + scatter[2][2]
	for k := range scatter {
		scatter[k][k] += 1e-6 * trace
	}
	getCofactor := func(i, j int) float64 {
		return scatter[(i+1)%3][(j+1)%3]*scatter[(i+2)%3][(j+2)%3] - scatter[(i+1)%3][(j+2)%3]*scatter[(i+2)%3][(j+1)%3]
	}
	determinant := scatter[0][0]*getCofactor(0, 0) + scatter[0][1]*getCofactor(0, 1) + scatter[0][2]*getCofactor(0, 2)
	for i := 0; determinant > 1e-300 && determinant < 1e300 && i < len(scatter); i++ {
		for j := range scatter {
			node.inverseScatter[i][j] = getCofactor(i, j) / determinant
		}
	}
	return node
}

// affineBounds bound φⱼ = gⱼ - |yⱼ - center|²/ε over each node of a level, by intercept +
// gradient·(yⱼ - center). Near the optimum φ is concave, so the bound is tight, and
// it holds for any g.
type affineBounds struct {
	gradients  [MaxMultiscaleDimension][]float64
	intercepts []float64
	scratch    []float64
}

// A columnTree bounds the exponents eⱼ(x) = gⱼ - |yⱼ - x|²/ε over the nodes of a cloud.
type columnTree struct {
	*sortedCloud
	potential      []float64 // g
	exponents      []float64 // h = g + log b
	inverseEpsilon float64
	bounds         []affineBounds // for each level
}

func dot3(p, q *vector3) float64 { return p[0]*q[0] + p[1]*q[1] + p[2]*q[2] }

// computeExponents fills dst with eⱼ(x) from column start on, and returns their maximum.
func (t *columnTree) computeExponents(dst []float64, start int, x *vector3) float64 {
	y1, y2, y3 := t.getCoordinates(start, start+len(dst))
	return kernel.SubtractSquaredDistances(dst, t.potential[start:][:len(dst)], y1, y2, y3, x[0], x[1], x[2], t.inverseEpsilon)
}

// A columnQuery selects the columns j with eⱼ(x) + Σₖ spreadₖ·|yⱼₖ - targetₖ| ≥ threshold.
type columnQuery struct {
	x, boundCoefficients, conditionalMean vector3
	threshold                             float64
}

// setExponents sets g = h - log b, and fits the bounds.
func (t *columnTree) setExponents(h []float64) {
	t.potential, t.bounds = resize(t.potential, len(h)), resize(t.bounds, len(t.tree))
	t.exponents = append(t.exponents[:0], h...)
	kernel.Sub(t.potential, h, t.logWeights)
	parallel.For(len(t.tree), func(level int) {
		nodes, bounds := t.tree[level].nodes, &t.bounds[level]
		bounds.intercepts, bounds.scratch = resize(bounds.intercepts, len(nodes)), resize(bounds.scratch, nodes[0].end)
		for k := range bounds.gradients {
			bounds.gradients[k] = resize(bounds.gradients[k], len(nodes))
		}
		for i := range nodes {
			t.fitBound(bounds, i, &nodes[i])
		}
	})
}

// fitBound finds the gradient by least squares, and then the lowest valid intercept.
func (t *columnTree) fitBound(bounds *affineBounds, index int, node *treeNode) {
	phi := bounds.scratch[:node.end-node.start]
	y1, y2, y3 := t.getCoordinates(node.start, node.end)
	largest := t.computeExponents(phi, node.start, &node.center)
	var moments, gradient vector3
	moments[0], moments[1], moments[2] = kernel.SumCenteredProducts(phi, y1, y2, y3, largest, node.mean[0], node.mean[1], node.mean[2])
	for k := range gradient {
		gradient[k] = dot3(&node.inverseScatter[k], &moments)
		bounds.gradients[k][index] = gradient[k]
	}
	bounds.intercepts[index] = kernel.FindMaxAffine(phi, y1, y2, y3, -gradient[0], -gradient[1], -gradient[2]) + dot3(&gradient, &node.center)
}

// computeUpperBounds bounds the left side of the query over the nodes of a level that have the
// given parent. The bound is convex in each coordinate of y, so its maximum is at a corner of a box.
func (t *columnTree) computeUpperBounds(buffer *[treeFanOut]float64, query *columnQuery, level, parent int) []float64 {
	nodes, bounds := &t.tree[level], &t.bounds[level]
	start, end := parent*treeFanOut, min((parent+1)*treeFanOut, len(nodes.nodes))
	c, h, g, x, q, coefficients := &nodes.centers, &nodes.halfWidths, &bounds.gradients, &query.x, &query.conditionalMean, &query.boundCoefficients
	kernel.BoundExponentsOverBoxes(buffer[:end-start], bounds.intercepts[start:end],
		c[0][start:end], h[0][start:end], g[0][start:end], c[1][start:end], h[1][start:end], g[1][start:end], c[2][start:end], h[2][start:end], g[2][start:end],
		t.inverseEpsilon, x[0], q[0], coefficients[0], x[1], q[1], coefficients[1], x[2], q[2], coefficients[2])
	return buffer[:end-start]
}

// A columnRange is the columns from start up to end.
type columnRange struct{ start, end int }

func (t *columnTree) getLeaf(index int) columnRange {
	return columnRange{index * leafSize, min((index+1)*leafSize, len(t.potential))}
}

// appendCandidates appends the leaves that the query may select, merging neighbours, below
// the nodes of a level that have the given parent.
func (t *columnTree) appendCandidates(ranges []columnRange, query *columnQuery, level, parent int) []columnRange {
	var buffer [treeFanOut]float64
	for child, bound := range t.computeUpperBounds(&buffer, query, level, parent) {
		index, last := parent*treeFanOut+child, len(ranges)-1
		switch {
		case bound < query.threshold:
		case level > 0:
			ranges = t.appendCandidates(ranges, query, level-1, index)
		case last >= 0 && ranges[last].end == index*leafSize:
			ranges[last].end = t.getLeaf(index).end
		default:
			ranges = append(ranges, t.getLeaf(index))
		}
	}
	return ranges
}

// findSeedLeaf returns the best leaf, in the same part of the tree, whose largest eⱼ(x) is
// above query.threshold, or else best. It raises the threshold as it goes, with a margin:
// any leaf is a valid seed, and a better one only saves work.
func (t *columnTree) findSeedLeaf(query *columnQuery, level, parent int, best columnRange) columnRange {
	var buffer [treeFanOut]float64
	upperBounds := t.computeUpperBounds(&buffer, query, level, parent)
	for {
		largest := kernel.Max(upperBounds)
		child := slices.Index(upperBounds, largest)
		if child < 0 || !(largest > query.threshold) {
			return best
		}
		upperBounds[child] = math.Inf(-1)
		if index := parent*treeFanOut + child; level > 0 {
			best = t.findSeedLeaf(query, level-1, index, best)
		} else if t.raiseThreshold(query, t.getLeaf(index)) {
			best = t.getLeaf(index)
		}
	}
}

// raiseThreshold reports whether leaf is a better seed than those before it.
func (t *columnTree) raiseThreshold(query *columnQuery, leaf columnRange) bool {
	const margin = 2
	var exponents [leafSize]float64
	threshold := t.computeExponents(exponents[:leaf.end-leaf.start], leaf.start, &query.x) + margin
	if !(threshold > query.threshold) {
		return false
	}
	query.threshold = threshold
	return true
}
