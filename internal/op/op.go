// Package op turns a forward and a backward pass into a Gorgonia node that is
// correct on package vm's machine and on both of Gorgonia's.
package op

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// ErrNotFinite is wrapped by the error of an op that encountered NaN or an infinity.
var ErrNotFinite = kernel.ErrNotFinite

// An ArrayFunc is the arithmetic of one node, on any device. Each array is one
// row of elements in row-major order, on the device of out, and is valid only
// during the call. Backward follows a Forward on the same inputs, so an
// ArrayFunc may keep workspace between the two.
//
// On an accelerator, a pass that transferred no data in its second call is
// recorded and from then on replayed without calling it. Such a pass must queue
// the same work every time.
type ArrayFunc[T kernel.Float] interface {
	// Forward overwrites all of out.
	Forward(out backend.Array[T], in []backend.Array[T]) error
	// Backward overwrites all of grads[i] with the gradient in input i, given
	// the gradient dOut in the output. grads[i] is absent if it is not required.
	Backward(grads []backend.Array[T], dOut, out backend.Array[T], in []backend.Array[T]) error
}

// An OperationCounter is an ArrayFunc that estimates the floating-point
// operations of its forward pass, by which the device "auto" is chosen.
type OperationCounter interface{ CountOperations() float64 }

// ApplyArrays adds a node of the given shape that runs f, which must serve no other node.
func ApplyArrays[T kernel.Float](name string, f ArrayFunc[T], shape tensor.Shape, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	for i, input := range inputs {
		if input == nil {
			return nil, fmt.Errorf("%s: input %d is nil", name, i+1)
		}
		if input.Dtype() != Dtype[T]() {
			return nil, fmt.Errorf("%s: input %d is %v, not %v", name, i+1, input.Dtype(), Dtype[T]())
		}
	}
	return addNode[T](&forwardOp[T]{f: f}, name, shape, inputs...)
}

// A Call describes one of this package's ops to a machine that provides the memory.
type Call[T kernel.Float] struct {
	Name   string
	Func   ArrayFunc[T]
	Inputs gorgonia.Nodes // of the forward node
	// GradientIndex is -1 for the forward node. Otherwise the node is the
	// gradient in that input. The children of gradient 0 are dOut, out and the
	// inputs; each other gradient has gradient 0 as its only child.
	GradientIndex int
	// IsCopy marks a node that equals its first child.
	IsCopy         bool
	IsHostOnly     bool
	OperationCount float64
}

// Inspect describes o, if it is an op of this package with element type T.
func Inspect[T kernel.Float](o gorgonia.Op) (call Call[T], ok bool) {
	var forward *forwardOp[T]
	switch o := o.(type) {
	case *forwardOp[T]:
		forward, call.GradientIndex = o, -1
	case *detachOp[T]:
		forward, call.GradientIndex = &o.forwardOp, -1
	case *gradientOp[T]:
		forward, call.GradientIndex = o.forward, o.inputIndex
	default:
		return call, false
	}
	call.Name, call.Func, call.Inputs = forward.name, forward.f, forward.inputs
	_, call.IsCopy = forward.f.(copyFunc[T])
	if adapter, ok := forward.f.(*hostAdapter[T]); ok {
		_, usesDevice := adapter.f.(DeviceObserver)
		call.IsHostOnly = !usesDevice
	}
	if counter, ok := forward.f.(OperationCounter); ok {
		call.OperationCount = counter.CountOperations()
	}
	return call, true
}

// A forwardOp runs an ArrayFunc on Gorgonia's machines, in buffers of its own.
type forwardOp[T kernel.Float] struct {
	signature
	f                 ArrayFunc[T]
	readers           []Reader[T]
	arrays, requested []backend.Array[T]
	out               hostBuffer[T]
	grads             []hostBuffer[T]
}

func (o *forwardOp[T]) readValues(values []gorgonia.Value) ([]backend.Array[T], error) {
	o.arrays = o.arrays[:0]
	for i, v := range values {
		if i == len(o.readers) {
			o.readers = append(o.readers, Reader[T]{})
		}
		data, err := o.readers[i].Read(v)
		if err != nil {
			return nil, err
		}
		o.arrays = append(o.arrays, backend.FromVector(data))
	}
	return o.arrays, nil
}

func (o *forwardOp[T]) Do(values ...gorgonia.Value) (_ gorgonia.Value, err error) {
	defer o.recoverAsError(&err)
	in, err := o.readValues(values)
	if err != nil {
		return nil, err
	}
	if err := o.f.Forward(o.out.getArray(o.shape), in); err != nil {
		return nil, err
	}
	return o.out.getValue(o.shape), nil
}

// runBackward fills o.grads for the inputs that require a gradient. values
// holds the gradient in the output, the output, and the inputs.
func (o *forwardOp[T]) runBackward(values []gorgonia.Value, requiresGradient func(*gorgonia.Node) bool) (err error) {
	defer o.recoverAsError(&err)
	arrays, err := o.readValues(values)
	if err != nil {
		return err
	}
	if o.grads == nil {
		o.grads, o.requested = make([]hostBuffer[T], len(o.inputs)), make([]backend.Array[T], len(o.inputs))
	}
	for i, input := range o.inputs {
		if o.requested[i] = (backend.Array[T]{}); requiresGradient(input) {
			o.requested[i] = o.grads[i].getArray(o.inputShapes[i])
		}
	}
	return o.f.Backward(o.requested, arrays[0], arrays[1], arrays[2:])
}

func (o *forwardOp[T]) DiffWRT(inputCount int) []bool { return slices.Repeat([]bool{true}, inputCount) }

// SymDiff adds one node that runs the backward pass and holds the first
// gradient, and after it a node for each other gradient. The first reads the
// output and the inputs, which stops stock ops from overwriting them before then.
func (o *forwardOp[T]) SymDiff(inputs gorgonia.Nodes, output, grad *gorgonia.Node) (gorgonia.Nodes, error) {
	nodes := make(gorgonia.Nodes, len(inputs))
	children := append(gorgonia.Nodes{grad, output}, inputs...)
	for i := range nodes {
		var err error
		name := fmt.Sprintf("%s gradient %d", o.name, i+1)
		if nodes[i], err = addNode[T](&gradientOp[T]{forward: o, inputIndex: i}, name, o.inputShapes[i], children...); err != nil {
			return nil, err
		}
		children = nodes[:1]
	}
	return nodes, nil
}

// DoDiff serves LispMachine, which expects gradients added to those of the inputs.
func (o *forwardOp[T]) DoDiff(_ gorgonia.ExecutionContext, inputs gorgonia.Nodes, output *gorgonia.Node) error {
	grad, err := output.Grad()
	if err != nil {
		return err
	}
	values := []gorgonia.Value{grad, output.Value()}
	for _, input := range inputs {
		values = append(values, input.Value())
	}
	if err := o.runBackward(values, isVariable); err != nil {
		return err
	}
	for i, input := range inputs {
		if o.requested[i].IsAbsent() {
			continue
		}
		if grad, err = input.Grad(); err != nil {
			return err
		}
		if err := updateElements(grad, o.requested[i].Slice(), func(element *T, term T) { *element += term }); err != nil {
			return err
		}
	}
	return nil
}

// isVariable reports whether n is anything but a constant, whose op holds a value.
func isVariable(n *gorgonia.Node) bool {
	_, isConstant := n.Op().(interface{ Value() gorgonia.Value })
	return !isConstant
}

// A gradientOp holds the gradient in one input of a forwardOp.
type gradientOp[T kernel.Float] struct {
	signature
	forward    *forwardOp[T]
	inputIndex int
}

func (o *gradientOp[T]) Do(values ...gorgonia.Value) (gorgonia.Value, error) {
	if o.inputIndex == 0 {
		// gorgonia.Grad gives a derivative only to nodes on a path from a weight.
		if err := o.forward.runBackward(values, func(n *gorgonia.Node) bool { return n.Deriv() != nil }); err != nil {
			return nil, err
		}
	}
	return o.forward.grads[o.inputIndex].getValue(o.shape), nil
}
