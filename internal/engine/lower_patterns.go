package engine

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// followFirstChildren returns the path from n through first children, if the
// nodes on it have the given kinds, and otherwise nil.
func followFirstChildren(n *gorgonia.Node, kinds ...opKind) (path gorgonia.Nodes) {
	for _, kind := range kinds {
		if getKind(n) != kind {
			return nil
		}
		path, n = append(path, n), getChildren(n)[0]
	}
	return path
}

// findParent returns a node of the given kind whose first child is n, or nil.
func (e *Engine[T]) findParent(n *gorgonia.Node, kind opKind, matches func(parent *gorgonia.Node) bool) *gorgonia.Node {
	for _, parent := range e.parents[n] {
		if getKind(parent) == kind && getChildren(parent)[0] == n && matches(parent) {
			return parent
		}
	}
	return nil
}

func isConstantEqualTo[T kernel.Float](n *gorgonia.Node, expected T) bool {
	return getKind(n) == kindScalarConstant && n.Value().Data() == any(expected)
}

// getReLUInput returns x if n is gorgonia.Rectify(x), which is x·(x ≥ 0).
// The same product within gorgonia.LeakyRelu does not count, since its
// derivative at 0 must stay 1.
func (e *Engine[T]) getReLUInput(n *gorgonia.Node) *gorgonia.Node {
	x, comparison := getChildren(n)[0], getChildren(n)[1]
	comparesWithZero := func(n *gorgonia.Node, kind opKind) bool {
		return getKind(n) == kind && getChildren(n)[0] == x && isConstantEqualTo[T](getChildren(n)[1], 0)
	}
	isLeakyReLU := func(sum *gorgonia.Node) bool { // n + x·(x < 0)·α
		path := followFirstChildren(getChildren(sum)[1], kindMul, kindMul)
		return path != nil && comparesWithZero(getChildren(path[1])[1], kindLess)
	}
	if !comparesWithZero(comparison, kindGreaterOrEqual) || e.findParent(n, kindAdd, isLeakyReLU) != nil {
		return nil
	}
	return x
}

func matchReLU[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	x := e.getReLUInput(n)
	if x == nil {
		return view[T]{}, false
	}
	relu := func(dst, x, _ backend.Array[T]) { backend.ReLU(dst, x) }
	return applyElementwise(elementwiseSpec[T]{function: relu, role: roleReLU}, e.lower(x)), true
}

// matchReLUGradient rewrites (x ≥ 0)·dy in terms of y = Rectify(x), so that x
// need not be stored. The derivative at x = 0 becomes 0.
func matchReLUGradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	comparison, dy := getChildren(n)[0], getChildren(n)[1]
	if getKind(comparison) != kindGreaterOrEqual {
		return view[T]{}, false
	}
	y := e.findParent(getChildren(comparison)[0], kindMul, func(y *gorgonia.Node) bool {
		return y.Deriv() == dy && getChildren(y)[1] == comparison && e.getReLUInput(y) != nil
	})
	if y == nil {
		return view[T]{}, false
	}
	spec := elementwiseSpec[T]{function: backend.ReLUBackward[T], role: roleReLUBackward}
	return applyElementwise(spec, e.lower(y).reshape(n.Shape()...), e.lower(dy).reshape(n.Shape()...)), true
}

// followConvolution returns the nodes of gorgonia.Conv2d from its result n down
// to the im2col, or nil.
func followConvolution(n *gorgonia.Node) gorgonia.Nodes {
	path := followFirstChildren(n, kindTranspose, kindReshape, kindMatMul, kindReshape, kindIm2Col)
	if path == nil || !slices.Equal(getPermutation(n), []int{0, 3, 1, 2}) || !hasTranspositions(path[2], false, true) ||
		!isFlattenedNHWC(path[3]) || !slices.Equal(path[1].Shape()[:3], path[4].Shape()[:3]) {
		return nil
	}
	return path
}

// getChannelsFirstNode returns the NCHW node of which n has one pixel in each row, or nil.
func getChannelsFirstNode(n *gorgonia.Node) *gorgonia.Node {
	path := followFirstChildren(n, kindReshape, kindTranspose)
	if path == nil || !slices.Equal(getPermutation(path[1]), []int{0, 2, 3, 1}) || !isFlattenedNHWC(n) {
		return nil
	}
	return getChildren(path[1])[0]
}

// isFlattenedNHWC reports whether a reshape merges the first three of four axes.
func isFlattenedNHWC(reshape *gorgonia.Node) bool {
	from, to := getChildren(reshape)[0].Shape(), reshape.Shape()
	return len(from) == 4 && len(to) == 2 && from[3] == to[1]
}

func hasTranspositions(product *gorgonia.Node, expectedFirst, expectedSecond bool) bool {
	first, second := getTranspositions(product)
	return first == expectedFirst && second == expectedSecond
}
