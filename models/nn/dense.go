package nn

import (
	"fmt"
	"sync"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// NewDense returns the layer y = x·Wᵀ + b over the last axis, with the weights
// NAME.weight of shape (outputWidth, inputWidth) and NAME.bias.
func NewDense(p *Parameters, name string, inputWidth, outputWidth int) Layer {
	weight := p.declareWeight(name+".weight", newUniformInitializer(inputWidth), outputWidth, inputWidth)
	bias := p.declareWeight(name+".bias", newUniformInitializer(inputWidth), outputWidth)
	return func(x *gorgonia.Node) (*gorgonia.Node, error) {
		return buildNodes(name, gorgonia.Nodes{x}, func() *gorgonia.Node { return buildDense(x, weight.bindTo(x), bias.bindTo(x)) })
	}
}

// ApplyDense is the layer of [NewDense] for weights that are nodes already. bias may be nil.
func ApplyDense(x, weight, bias *gorgonia.Node) (*gorgonia.Node, error) {
	return buildNodes("dense", gorgonia.Nodes{x, weight}, func() *gorgonia.Node { return buildDense(x, weight, bias) })
}

func buildDense(x, weight, bias *gorgonia.Node) *gorgonia.Node {
	require(weight.Dims() == 2, "the weight %q has shape %v, but must be a matrix", weight.Name(), weight.Shape())
	y := multiplyByTransposed(flattenRows(x, weight.Shape()[1]), weight)
	if bias != nil {
		y = applyAlongAxis(gorgonia.BroadcastAdd, y, bias, 1)
	}
	return reshape(y, append(x.Shape().Clone()[:x.Dims()-1], weight.Shape()[0])...)
}

// NewMLP returns dense layers with ReLU between them. widths lists the input,
// each hidden layer and the output. The layers are NAME.0, NAME.2 and so on, as
// in a PyTorch nn.Sequential.
func NewMLP(p *Parameters, name string, widths ...int) Layer {
	if len(widths) < 2 {
		return func(*gorgonia.Node) (*gorgonia.Node, error) {
			return nil, fmt.Errorf("nn: layer %q has the widths %v, but needs at least those of its input and output", name, widths)
		}
	}
	var layers []Layer
	for i := 1; i < len(widths); i++ {
		layers = append(layers, NewDense(p, fmt.Sprint(name, ".", len(layers)), widths[i-1], widths[i]), gorgonia.Rectify)
	}
	return NewSequential(layers[:len(layers)-1]...)
}

// NewConv2D returns a convolution of images of shape (n, inputChannels, height,
// width) with zero padding. Its weights are NAME.weight, of shape
// (outputChannels, inputChannels, kernelSize, kernelSize), and NAME.bias.
func NewConv2D(p *Parameters, name string, inputChannels, outputChannels, kernelSize, stride, padding int) Layer {
	initialize := newUniformInitializer(inputChannels * kernelSize * kernelSize)
	weight := p.declareWeight(name+".weight", initialize, outputChannels, inputChannels, kernelSize, kernelSize)
	bias := p.declareWeight(name+".bias", initialize, outputChannels)
	return func(x *gorgonia.Node) (*gorgonia.Node, error) {
		return buildNodes(name, gorgonia.Nodes{x}, func() *gorgonia.Node {
			w := weight.bindTo(x)
			require(stride > 0 && padding >= 0, "stride is %d and padding %d, but they must be at least 1 and 0", stride, padding)
			require(x.Dims() == 4 && x.Shape()[1] == inputChannels, "expected the shape (n, %d, height, width)", inputChannels)
			require(min(x.Shape()[2], x.Shape()[3])+2*padding >= kernelSize, "the padded image is smaller than the kernel of size %d", kernelSize)
			y := must(gorgonia.Conv2d(x, w, tensor.Shape{kernelSize, kernelSize}, []int{padding, padding}, []int{stride, stride}, []int{1, 1}))
			return applyAlongAxis(gorgonia.BroadcastAdd, y, bias.bindTo(x), 1)
		})
	}
}

// flattenRows returns x, whose last axis must have the given width, as a matrix.
func flattenRows(x *gorgonia.Node, width int) *gorgonia.Node {
	require(x.Dims() >= 2 && x.Shape()[x.Dims()-1] == width, "expected the shape (n, ..., %d)", width)
	return reshape(x, x.Shape().TotalSize()/width, width)
}

// multiplyByTransposed returns a·bᵀ as one node. With gorgonia.Transpose, the
// gradient in b would be computed transposed and then copied.
func multiplyByTransposed(a, b *gorgonia.Node) *gorgonia.Node {
	return must(gorgonia.ApplyOp(getTransposedProductOp(), a, b))
}

// getTransposedProductOp returns Gorgonia's op for a·bᵀ. It has no public
// constructor, but it is the op of the gradient of a product in its first operand.
var getTransposedProductOp = sync.OnceValue(func() gorgonia.Op {
	g := gorgonia.NewGraph()
	newMatrix := func(name string) *gorgonia.Node {
		return gorgonia.NewMatrix(g, tensor.Float64, gorgonia.WithName(name), gorgonia.WithShape(2, 2))
	}
	a := newMatrix("a")
	gradients, err := gorgonia.Backpropagate(gorgonia.Nodes{must(gorgonia.Mul(a, newMatrix("b")))}, gorgonia.Nodes{newMatrix("dy")}, gorgonia.Nodes{a})
	require(err == nil, "%v", err)
	return gradients[0].Op()
})
