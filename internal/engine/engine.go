// Package engine compiles a Gorgonia graph to a program for a back end.
//
// Gorgonia builds and differentiates the graph. [Engine.Compile] then lowers the
// nodes that the outputs need to values and views of them, absorbs biases and
// activations into products, and groups elementwise chains. A [Program]
// allocates each stored value once, on its first run, and never reuses that
// memory, so a later program can read all that an earlier one stored.
package engine

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An Engine holds the lowered values of one graph. Nodes of an element type
// other than T run through their ops' Do methods.
type Engine[T kernel.Float] struct {
	// Device may be set until the first program runs.
	Device *backend.Device

	rules                map[opKind][]rule[T]
	parents              map[*gorgonia.Node]gorgonia.Nodes
	primals              map[*gorgonia.Node]gorgonia.Nodes // the nodes of which a node is the derivative
	views                map[*gorgonia.Node]view[T]
	backwardPasses       map[*gorgonia.Node]*value[T]
	sliceBoundsSnapshots []sliceBoundsSnapshot
	currentNode          *gorgonia.Node // the node being lowered, for errors
}

// New returns an engine for the graph, which must be complete.
func New[T kernel.Float](g *gorgonia.ExprGraph) *Engine[T] {
	e := &Engine[T]{
		rules: listRules[T](), parents: map[*gorgonia.Node]gorgonia.Nodes{}, primals: map[*gorgonia.Node]gorgonia.Nodes{},
		views: map[*gorgonia.Node]view[T]{}, backwardPasses: map[*gorgonia.Node]*value[T]{},
	}
	for _, n := range g.AllNodes() {
		for _, child := range getChildren(n) {
			e.parents[child] = append(e.parents[child], n)
		}
		e.primals[n.Deriv()] = append(e.primals[n.Deriv()], n)
	}
	return e
}

// Compile returns the program that computes the outputs, each in memory of its
// own. It must run after the engine's earlier programs, whose results it reads.
func (e *Engine[T]) Compile(outputs ...*gorgonia.Node) (p *Program[T], err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case loweringError:
			p, err = nil, fmt.Errorf("%s: %w", describeNode(e.currentNode), cause.error)
		default:
			p, err = nil, fmt.Errorf("compiling the graph: internal error: %v", cause)
		}
	}()
	p = &Program[T]{engine: e}
	var roots []*value[T]
	for _, n := range outputs {
		lowered := e.lower(n)
		v := lowered.source
		if hasDtype[T](n) && (v.isOutput || v.input != nil || v.isConstant || !lowered.coversSource()) {
			v = copyOf(lowered)
		}
		v.isOutput = true
		roots, p.outputs = append(roots, v), append(p.outputs, output[T]{node: n, value: v})
	}

	values := sortUnmaterialized(roots)
	readerCounts := map[*value[T]]int{}
	for _, v := range values {
		for _, operand := range v.operands {
			readerCounts[operand.source]++
		}
	}
	for _, v := range values {
		if v.elementwise != nil {
			absorbIntoEpilogue(v, readerCounts)
		}
	}
	p.values = sortUnmaterialized(roots)
	p.groups = groupElementwiseValues(p.values)
	for _, v := range p.values {
		v.isMaterialized = v.elementwise == nil || p.groups[v].isStored(v)
	}
	return p, nil
}

// sortUnmaterialized lists the values that the roots need and that no program
// stores yet, operands first.
func sortUnmaterialized[T kernel.Float](roots []*value[T]) (sorted []*value[T]) {
	isVisited := map[*value[T]]bool{}
	var visit func(v *value[T])
	visit = func(v *value[T]) {
		if v == nil || v.isMaterialized || isVisited[v] {
			return
		}
		isVisited[v] = true
		for _, operand := range v.operands {
			visit(operand.source)
		}
		sorted = append(sorted, v)
	}
	for _, root := range roots {
		visit(root)
	}
	return sorted
}

// MakeResident makes programs read an input node from array, on the engine's
// accelerator, and no longer upload the node's value.
func (e *Engine[T]) MakeResident(input *gorgonia.Node, array backend.Array[T]) {
	v := e.lower(input).source
	v.array, v.isResident = array, true
}

// checkSlices detects gorgonia.UnsafeLet on a slice node, whose bounds are part
// of the compiled program.
func (e *Engine[T]) checkSlices() error {
	index := slices.IndexFunc(e.sliceBoundsSnapshots, func(use sliceBoundsSnapshot) bool { return !use.isCurrent() })
	if index < 0 {
		return nil
	}
	return fmt.Errorf("%s: its bounds changed after compilation; give the selected rows to an input node instead", describeNode(e.sliceBoundsSnapshots[index].node))
}
