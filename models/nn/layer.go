// Package nn provides neural network layers as ordinary Gorgonia nodes, for
// packages train and train/vm.
//
// A [Parameters] owns the named weights of its layers, so one layer serves any
// number of graphs and batch sizes. Names, shapes and results follow PyTorch, so
// a state_dict saved as safetensors loads as it is.
//
// A graph is in inference mode, with no dropout and with running statistics,
// except during the steps of train.Run or of a train.Stepper.
package nn

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// A Layer adds its computation to the graph of x, and returns the result.
// Gorgonia's activations, such as gorgonia.Rectify, are Layers too. Invalid
// arguments to a layer's constructor are reported when the layer is applied.
type Layer func(x *gorgonia.Node) (*gorgonia.Node, error)

// NewSequential returns the layer that applies the given ones in order.
func NewSequential(layers ...Layer) Layer {
	return func(x *gorgonia.Node) (y *gorgonia.Node, err error) {
		if x == nil {
			return nil, errNilInput
		}
		for i, layer := range layers {
			if layer == nil {
				return nil, fmt.Errorf("nn: layer %d of a sequence is nil", i+1)
			}
			if x, err = layer(x); err != nil {
				return nil, err
			}
		}
		return x, nil
	}
}

var errNilInput = errors.New("nn: an input node is nil")

// buildNodes returns the result of build, and converts a panic in it to an error
// that names the layer and its first input. Gorgonia panics on many shape errors.
func buildNodes(layerName string, inputs gorgonia.Nodes, build func() *gorgonia.Node) (y *gorgonia.Node, err error) {
	for _, input := range inputs {
		if input == nil || input.Type() == nil {
			return nil, fmt.Errorf("%w: layer %q", errNilInput, layerName)
		}
	}
	defer func() {
		if cause := recover(); cause != nil {
			y, err = nil, fmt.Errorf("nn: layer %q on node %q of shape %v: %v", layerName, inputs[0].Name(), inputs[0].Shape(), cause)
		}
	}()
	return build(), nil
}

// require fails the enclosing buildNodes unless condition holds.
func require(condition bool, format string, args ...any) {
	if !condition {
		panic(fmt.Sprintf(format, args...))
	}
}

// must fails the enclosing buildNodes on an error.
var must = gorgonia.Must

func reshape(x *gorgonia.Node, shape ...int) *gorgonia.Node {
	if x.Dims() == len(shape) && x.Shape().Eq(shape) && x.Shape()[0] == shape[0] { // Eq equates (n,1) and (1,n).
		return x
	}
	return must(gorgonia.Reshape(x, shape))
}

// A broadcastOp is gorgonia.BroadcastAdd or one of its kind.
type broadcastOp func(a, b *gorgonia.Node, leftAxes, rightAxes []byte) (*gorgonia.Node, error)

// applyAlongAxis combines x with a vector that has one element for each index of the given axis.
func applyAlongAxis(operation broadcastOp, x, vector *gorgonia.Node, axis int) *gorgonia.Node {
	var shape []int
	var repeatedAxes []byte
	for i, length := range x.Shape() {
		if i != axis && length > 1 {
			length, repeatedAxes = 1, append(repeatedAxes, byte(i))
		}
		shape = append(shape, length)
	}
	return must(operation(x, reshape(vector, shape...), nil, repeatedAxes))
}

// newScalar returns a constant with the element type of x.
func newScalar(x *gorgonia.Node, value float64) *gorgonia.Node {
	if x.Dtype() == tensor.Float32 {
		return gorgonia.NewConstant(float32(value))
	}
	return gorgonia.NewConstant(value)
}
