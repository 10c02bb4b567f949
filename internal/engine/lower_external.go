package engine

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// lowerSinkflowOp lowers a node of package op: a forward pass, or one gradient of a
// backward pass.
func lowerSinkflowOp[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	call, ok := op.Inspect[T](n.Op())
	switch {
	case !ok:
		return view[T]{}, false
	case call.IsCopy:
		return e.lowerChild(n, 0), true
	case call.GradientIndex < 0:
		return e.newCallValue(call, n, op.Size(n.Shape()), call.Func.Forward).viewAs(n.Shape()...), true
	case call.Inputs[call.GradientIndex].Deriv() == nil: // no weight is upstream of that input
		return newConstant[T](0, n.Shape()...), true
	}
	backwardNode := n
	if call.GradientIndex > 0 {
		backwardNode = getChildren(n)[0]
	}
	if e.backwardPasses[backwardNode] == nil {
		e.backwardPasses[backwardNode] = e.newBackwardValue(call, backwardNode)
	}
	return e.backwardPasses[backwardNode].extraOutputs[call.GradientIndex].viewAs(n.Shape()...), true
}

// newBackwardValue returns an empty value whose extraOutputs are the gradients.
func (e *Engine[T]) newBackwardValue(call op.Call[T], n *gorgonia.Node) *value[T] {
	gradients, arrays := make([]*value[T], len(call.Inputs)), make([]backend.Array[T], len(call.Inputs))
	v := e.newCallValue(call, n, 1, func(_ backend.Array[T], in []backend.Array[T]) error {
		for i, gradient := range gradients {
			if gradient != nil {
				arrays[i] = gradient.array
			}
		}
		return call.Func.Backward(arrays, in[0], in[1], in[2:])
	})
	v.operationCount *= 2
	v.extraOutputs = gradients
	for i, input := range call.Inputs {
		if input.Deriv() != nil {
			gradients[i] = &value[T]{name: call.Name, size: op.Size(input.Shape()), operands: []view[T]{v.viewAs(1, 1)}}
		}
	}
	return v
}

func (e *Engine[T]) newCallValue(call op.Call[T], n *gorgonia.Node, size int, run routine[T]) *value[T] {
	return &value[T]{
		name: call.Name, size: size, operands: e.lowerDenseChildren(n),
		isHostOnly: call.IsHostOnly, operationCount: call.OperationCount,
		newRoutine: func(*value[T], *backend.Device) routine[T] { return run },
	}
}

func (e *Engine[T]) lowerDenseChildren(n *gorgonia.Node) (operands []view[T]) {
	for _, child := range getChildren(n) {
		operands = append(operands, e.lower(child).makeDense(1))
	}
	return operands
}

// lowerToHostFallback returns the value that runs any op on the host, through its Do method.
func (e *Engine[T]) lowerToHostFallback(n *gorgonia.Node) *value[T] {
	children := getChildren(n)
	v := &value[T]{name: describeNode(n), size: op.Size(n.Shape()), operands: e.lowerDenseChildren(n), isHostOnly: true}
	// A gradient op may read state that its forward op saved, as BatchNorm's does,
	// without being its descendant. An extra operand orders the two.
	for _, child := range children {
		for _, primal := range e.primals[child] {
			if primal.ID() < n.ID() && e.lower(primal).source.isHostOnly {
				v.operands = append(v.operands, e.lower(primal).makeDense(1))
			}
		}
	}
	v.newRoutine = func(v *value[T], _ *backend.Device) routine[T] {
		arguments, mirrors := make([]gorgonia.Value, len(children)), make([]op.HostMirror[T], len(children))
		var reader op.Reader[T]
		return func(out backend.Array[T], in []backend.Array[T]) (err error) {
			for i, child := range children {
				if arguments[i] = v.operands[i].source.otherDtypeValue; hasDtype[T](child) {
					// A copy protects the operand's other readers from an op that writes to it.
					if arguments[i], err = mirrors[i].GetValue(in[i], child, n.Op().OverwritesInput() == i); err != nil {
						return err
					}
				}
			}
			result, err := n.Op().Do(slices.Clone(arguments)...)
			if err != nil || !hasDtype[T](n) {
				v.otherDtypeValue = result
				return wrapError(v.name, err)
			}
			return wrapError(v.name, storeValue(out, result, &reader))
		}
	}
	return v
}

// storeValue copies a Gorgonia value to an array of its size.
func storeValue[T kernel.Float](dst backend.Array[T], src gorgonia.Value, reader *op.Reader[T]) error {
	data, err := reader.Read(src)
	if err == nil && len(data) != dst.Size() {
		err = fmt.Errorf("the value has shape %v, but the node has %d elements", src.Shape(), dst.Size())
	}
	if err == nil {
		dst.Upload(data)
	}
	return err
}

func wrapError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
