package op

import (
	"fmt"
	"hash"
	"hash/fnv"
	"slices"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// signature supplies every method of gorgonia.Op but Do, for an op that serves
// one node and returns a buffer of its own.
type signature struct {
	name        string
	serial      int // the graph's size when the node was added; makes the hash unique
	inputs      gorgonia.Nodes
	inputShapes []tensor.Shape
	dtype       tensor.Dtype
	shape       tensor.Shape
}

type nodeOp interface {
	gorgonia.Op
	setSignature(signature)
}

// addNode adds a node for o to the graph of its inputs.
func addNode[T kernel.Float](o nodeOp, name string, shape tensor.Shape, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	graphIndex := slices.IndexFunc(inputs, func(n *gorgonia.Node) bool { return n.Graph() != nil })
	if graphIndex < 0 {
		return nil, fmt.Errorf("%s: no input belongs to a graph", name)
	}
	g := inputs[graphIndex].Graph()
	var inputShapes []tensor.Shape
	for _, input := range inputs {
		inputShapes = append(inputShapes, input.Shape())
	}
	o.setSignature(signature{name, len(g.AllNodes()), slices.Clone(inputs), inputShapes, Dtype[T](), shape.Clone()})
	node, err := gorgonia.ApplyOp(o, slices.Clone(inputs)...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return node, nil
}

func (s *signature) setSignature(other signature) { *s = other }

func (s *signature) Arity() int           { return len(s.inputs) }
func (s *signature) ReturnsPtr() bool     { return false }
func (s *signature) CallsExtern() bool    { return false }
func (s *signature) OverwritesInput() int { return -1 }
func (s *signature) String() string       { return s.name }

func (s *signature) Type() hm.Type {
	var types []hm.Type
	for _, input := range s.inputs {
		types = append(types, input.Type())
	}
	var result hm.Type = s.dtype
	if len(s.shape) > 0 {
		result = gorgonia.TensorType{Dims: len(s.shape), Of: s.dtype}
	}
	return hm.NewFnType(append(types, result)...)
}

func (s *signature) InferShape(...gorgonia.DimSizer) (tensor.Shape, error) {
	return s.shape.Clone(), nil
}

func (s *signature) WriteHash(h hash.Hash) {
	_, _ = fmt.Fprintf(h, "%s %d", s.name, s.serial) // a hash never fails
}

func (s *signature) Hashcode() uint32 {
	h := fnv.New32a()
	s.WriteHash(h)
	return h.Sum32()
}

// recoverAsError turns a panic into an error. The tape runs ops in a goroutine of its
// own, where no caller could recover.
func (s *signature) recoverAsError(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%s: internal error: %v", s.name, p)
	}
}
