package engine

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An Observer gives nodes their values after a program that has fused them away
// or does not need them. It recomputes them from what that program stored, so
// observing a run does not change its results.
type Observer[T kernel.Float] struct {
	engine    *Engine[T]
	reads     []Read
	userNodes gorgonia.Nodes
	// The programs are compiled on first use, for the nodes whose inputs have
	// values by then.
	readProgram, nodeProgram *Program[T]
	hasBoundValues           bool
}

// NewObserver returns the observer of the engine's graph, and removes the
// values that its nodes have.
func NewObserver[T kernel.Float](e *Engine[T], g *gorgonia.ExprGraph) (*Observer[T], error) {
	UnbindValues(g.AllNodes())
	reads, err := ListReads(g)
	return &Observer[T]{engine: e, reads: reads, userNodes: ListUserNodes(g)}, err
}

// Run executes the graph's Read statements and, with observeAll, binds the
// values of all user nodes.
func (o *Observer[T]) Run(observeAll bool) (err error) {
	if o.readProgram == nil {
		hasInputs := newInputChecker()
		o.reads = slices.DeleteFunc(o.reads, func(read Read) bool { return !hasInputs(read.Node) })
		var nodes gorgonia.Nodes
		for _, read := range o.reads {
			nodes = append(nodes, read.Node)
		}
		if o.readProgram, err = o.engine.Compile(nodes...); err != nil {
			return err
		}
	}
	if err := o.readProgram.Run(); err != nil {
		return err
	}
	if err := o.readProgram.StoreReads(0, o.reads); err != nil || !observeAll {
		return err
	}
	if o.nodeProgram == nil {
		hasInputs := newInputChecker()
		o.userNodes = slices.DeleteFunc(o.userNodes, func(n *gorgonia.Node) bool { return !hasInputs(n) })
		if o.nodeProgram, err = o.engine.Compile(o.userNodes...); err != nil {
			return err
		}
	}
	if err := o.nodeProgram.Run(); err != nil {
		return err
	}
	o.hasBoundValues = true
	return o.nodeProgram.BindOutputs(len(o.userNodes))
}

// HasBoundValues reports whether the user nodes hold the values of the latest run.
func (o *Observer[T]) HasBoundValues() bool { return o.hasBoundValues }

// UnbindValues removes the values that Run bound, before they become stale.
func (o *Observer[T]) UnbindValues() {
	if o.hasBoundValues {
		UnbindValues(o.userNodes)
		o.hasBoundValues = false
	}
}

// newInputChecker returns a function that reports whether all the inputs that a
// node depends on have values.
func newInputChecker() func(n *gorgonia.Node) bool {
	results := map[*gorgonia.Node]bool{}
	var hasInputs func(n *gorgonia.Node) bool
	hasInputs = func(n *gorgonia.Node) bool {
		if _, isKnown := results[n]; !isKnown {
			results[n] = (n.Op() != nil || n.Value() != nil) &&
				!slices.ContainsFunc(getChildren(n), func(child *gorgonia.Node) bool { return !hasInputs(child) })
		}
		return results[n]
	}
	return hasInputs
}
