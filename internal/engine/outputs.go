package engine

import (
	"errors"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// An output is a node whose value a program stores.
type output[T kernel.Float] struct {
	node   *gorgonia.Node
	value  *value[T]
	mirror op.HostMirror[T]
}

// GetOutputValue returns an output of the latest run in host memory, which the
// next run overwrites.
func (p *Program[T]) GetOutputValue(index int) (gorgonia.Value, error) {
	o := &p.outputs[index]
	if o.value.otherDtypeValue != nil {
		return o.value.otherDtypeValue, nil
	}
	return o.mirror.GetValue(o.value.array, o.node, false)
}

// BindOutputs gives the first count output nodes their values.
func (p *Program[T]) BindOutputs(count int) error {
	for i := range count {
		if n := p.outputs[i].node; n.Op() != nil {
			v, err := p.GetOutputValue(i)
			if err != nil {
				return err
			}
			bindValue(n, v)
		}
	}
	return nil
}

// UnbindOutputs reverses BindOutputs.
func (p *Program[T]) UnbindOutputs() {
	for _, o := range p.outputs {
		UnbindValues(gorgonia.Nodes{o.node})
	}
}

// UnbindValues removes the values of all but the input nodes, so that none
// shows a stale one.
func UnbindValues(nodes gorgonia.Nodes) {
	for _, n := range nodes {
		if n.Op() != nil {
			bindValue(n, nil)
		}
	}
}

// DropDualValue makes Node.Grad of an input return the value of its derivative node.
func DropDualValue(input *gorgonia.Node) { bindValue(input, input.Value()) }

// A Read is a gorgonia.Read statement.
type Read struct {
	Node   *gorgonia.Node
	target *gorgonia.Value
}

// ListReads returns the graph's Read statements.
func ListReads(g *gorgonia.ExprGraph) (reads []Read, err error) {
	for _, n := range g.AllNodes() {
		switch getKind(n) {
		case kindRead:
			reads = append(reads, Read{getChildren(n)[0], getReadTarget(n)})
		case kindSet:
			return nil, errors.New("gorgonia.Set is not supported, and has no effect on Gorgonia's TapeMachine: use gorgonia.Let between runs")
		}
	}
	return reads, nil
}

// StoreReads copies the outputs from firstIndex on to the targets of reads.
func (p *Program[T]) StoreReads(firstIndex int, reads []Read) error {
	for i, read := range reads {
		v, err := p.GetOutputValue(firstIndex + i)
		switch {
		case err != nil:
		case *read.target == nil:
			*read.target, err = gorgonia.CloneValue(v)
		default:
			_, err = gorgonia.Copy(*read.target, v)
		}
		if err != nil {
			return wrapError("reading "+describeNode(read.Node), err)
		}
	}
	return nil
}

// IsLeaf reports whether n is an input or a constant.
func IsLeaf(n *gorgonia.Node) bool {
	kind := getKind(n)
	return n.Op() == nil || kind == kindScalarConstant || kind == kindTensorConstant
}

// ListUserNodes returns the nodes that the graph's author can refer to:
// those built by calls of Gorgonia's API, and their derivatives. It leaves out
// inputs, constants, the inner nodes of broadcasts and convolutions, and the
// intermediate and unused nodes of gorgonia.Grad.
func ListUserNodes(g *gorgonia.ExprGraph) (userNodes gorgonia.Nodes) {
	isHidden, isGradientPart, isInputGradient := map[*gorgonia.Node]bool{}, map[*gorgonia.Node]bool{}, map[*gorgonia.Node]bool{}
	for _, n := range g.AllNodes() {
		if path := followConvolution(n); path != nil {
			for _, inner := range path[1:] {
				isHidden[inner] = true
			}
		}
		if derivative := n.Deriv(); derivative != nil && !IsLeaf(derivative) {
			isGradientPart[derivative] = true
			isInputGradient[derivative] = isInputGradient[derivative] || n.Op() == nil
		}
	}
	// Children precede their parents in AllNodes. A function of an input's
	// gradient, such as its norm, is the author's.
	for _, n := range g.AllNodes() {
		isGradientPart[n] = isGradientPart[n] || slices.ContainsFunc(getChildren(n), func(child *gorgonia.Node) bool {
			return isGradientPart[child] && !isInputGradient[child]
		})
	}
	isListed := map[*gorgonia.Node]bool{}
	for _, n := range g.AllNodes() {
		if kind := getKind(n); isHidden[n] || isGradientPart[n] || kind == kindRepeat || kind == kindRead || kind == kindSet {
			continue
		}
		for _, candidate := range []*gorgonia.Node{n, n.Deriv()} {
			if candidate != nil && !IsLeaf(candidate) && !isListed[candidate] {
				userNodes, isListed[candidate] = append(userNodes, candidate), true
			}
		}
	}
	return userNodes
}
