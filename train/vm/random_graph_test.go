package vm_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/op"
)

var must = gorgonia.Must

// A graphBuilder builds the same random graph for the same seed, in either precision.
type graphBuilder struct {
	random  *rand.Rand
	graph   *gorgonia.ExprGraph
	dtype   tensor.Dtype
	maxSize int // of an axis
	inputs  gorgonia.Nodes
	nodes   gorgonia.Nodes // the result of each layer
	names   []string       // of the layers
	// isWrongOnTape marks a layer that Gorgonia's TapeMachine gets wrong.
	isWrongOnTape bool
}

func newGraphBuilder(seed uint64, dtype tensor.Dtype, maxSize int) *graphBuilder {
	return &graphBuilder{random: rand.New(rand.NewPCG(seed, 1)), graph: gorgonia.NewGraph(), dtype: dtype, maxSize: maxSize}
}

func (b *graphBuilder) drawSize() int { return 2 + b.random.IntN(b.maxSize-1) }

func (b *graphBuilder) drawValue(shape ...int) gorgonia.Value {
	single, double := make([]float32, op.Size(shape)), make([]float64, op.Size(shape))
	for i := range single {
		single[i] = float32(b.random.NormFloat64() * 0.7)
		double[i] = float64(single[i])
	}
	if b.dtype == tensor.Float32 {
		return op.NewValue(single, shape...)
	}
	return op.NewValue(double, shape...)
}

func (b *graphBuilder) addInput(shape ...int) *gorgonia.Node {
	b.inputs = append(b.inputs, gorgonia.NodeFromAny(b.graph, b.drawValue(shape...), gorgonia.WithName(fmt.Sprint("input", len(b.inputs)))))
	return b.inputs[len(b.inputs)-1]
}

func (b *graphBuilder) newConstant(x float64) *gorgonia.Node {
	if b.dtype == tensor.Float32 {
		return gorgonia.NewConstant(float32(x))
	}
	return gorgonia.NewConstant(x)
}

// makePositive returns x² + ½.
func (b *graphBuilder) makePositive(x *gorgonia.Node) *gorgonia.Node {
	return must(gorgonia.Add(must(gorgonia.Square(x)), b.newConstant(0.5)))
}

// getOperandLike returns an earlier node of the shape of x, or a new input.
func (b *graphBuilder) getOperandLike(x *gorgonia.Node) *gorgonia.Node {
	index := slices.IndexFunc(b.nodes, func(n *gorgonia.Node) bool { return n != x && slices.Equal(n.Shape(), x.Shape()) })
	if index >= 0 && b.random.IntN(2) == 0 {
		return b.nodes[index]
	}
	return b.addInput(x.Shape()...)
}

type (
	unaryOp     = func(x *gorgonia.Node) (*gorgonia.Node, error)
	binaryOp    = func(x, y *gorgonia.Node) (*gorgonia.Node, error)
	broadcastOp = func(x, y *gorgonia.Node, left, right []byte) (*gorgonia.Node, error)
)

// A layer extends a graph from a node whose rank is in [minRank, maxRank].
type layer struct {
	name             string
	minRank, maxRank int
	isWrongOnTape    bool
	build            func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node
}

func chooseOne[E any](b *graphBuilder, choices ...E) E { return choices[b.random.IntN(len(choices))] }

func drawPair(b *graphBuilder, least, most int) []int {
	return []int{least + b.random.IntN(most-least+1), least + b.random.IntN(most-least+1)}
}

var layers = []layer{
	{"unary", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne[unaryOp](b, gorgonia.Tanh, gorgonia.Sigmoid, gorgonia.Softplus, gorgonia.Sin, gorgonia.Cos, gorgonia.Abs, gorgonia.Square, gorgonia.Mish)(x))
	}},
	{"unary of bounded", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne[unaryOp](b, gorgonia.Exp, gorgonia.Expm1, gorgonia.Cube, gorgonia.Neg)(must(gorgonia.Tanh(x))))
	}},
	{"unary of positive", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne[unaryOp](b, gorgonia.Log, gorgonia.Log1p, gorgonia.Sqrt, gorgonia.Inverse)(b.makePositive(x)))
	}},
	{"corrected unary", 1, 4, true, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne[unaryOp](b, gorgonia.Log2, gorgonia.InverseSqrt)(b.makePositive(x)))
	}},
	{"power", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.Pow(b.makePositive(must(gorgonia.Sin(x))), b.newConstant(chooseOne(b, -2, -0.3, 1.5, 3))))
	}},
	{"rectify", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		if b.random.IntN(4) == 0 {
			return must(gorgonia.LeakyRelu(x, 0.1))
		}
		return must(gorgonia.Rectify(x))
	}},
	{"binary", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne[binaryOp](b, gorgonia.Add, gorgonia.Sub, gorgonia.HadamardProd)(x, b.getOperandLike(x)))
	}},
	{"between", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne[binaryOp](b, gorgonia.MinBetween, gorgonia.MaxBetween)(x, b.addInput(x.Shape()...)))
	}},
	{"comparison", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		compare := chooseOne(b, gorgonia.Lt, gorgonia.Gt, gorgonia.Lte, gorgonia.Gte, gorgonia.Ne)
		return must(gorgonia.Add(x, must(gorgonia.HadamardProd(x, must(compare(x, b.newConstant(0.123), true))))))
	}},
	{"quotient", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.HadamardDiv(x, b.makePositive(b.getOperandLike(x))))
	}},
	{"scalar", 1, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne[binaryOp](b, gorgonia.Add, gorgonia.Sub, gorgonia.Mul)(b.addInput(), x))
	}},
	{"broadcast", 2, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		shape, axes := x.Shape(), []byte(nil)
		for _, axis := range b.random.Perm(len(shape))[:1+b.random.IntN(len(shape)-1)] {
			shape[axis], axes = 1, append(axes, byte(axis))
		}
		// tensor.Sum, and so the gradient, is wrong on the third of four axes.
		b.isWrongOnTape = b.isWrongOnTape || len(shape) == 4 && slices.Contains(axes, 2)
		return must(chooseOne[broadcastOp](b, gorgonia.BroadcastAdd, gorgonia.BroadcastSub, gorgonia.BroadcastHadamardProd)(x, b.addInput(shape...), nil, axes))
	}},
	{"dense", 2, 2, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		width := b.drawSize()
		product := must(gorgonia.Mul(x, b.addInput(x.Shape()[1], width)))
		return must(gorgonia.Rectify(must(gorgonia.BroadcastAdd(product, b.addInput(1, width), nil, []byte{0}))))
	}},
	{"transposed product", 2, 2, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.Mul(b.addInput(b.drawSize(), x.Shape()[1]), must(gorgonia.Transpose(x))))
	}},
	{"matrix by vector", 2, 2, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.Mul(x, b.addInput(x.Shape()[1])))
	}},
	{"vector by matrix", 1, 1, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.Mul(must(gorgonia.Mul(x, b.addInput(x.Shape()...))), must(gorgonia.Mul(x, b.addInput(x.Shape()[0], b.drawSize())))))
	}},
	{"batched product", 3, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		shape, last, transposeX, transposeY := x.Shape(), x.Dims()-1, chooseOne(b, false, true), chooseOne(b, false, true)
		if !transposeX {
			shape[last-1] = shape[last]
		}
		if shape[last] = b.drawSize(); transposeY {
			shape[last-1], shape[last] = shape[last], shape[last-1]
		}
		return must(gorgonia.BatchedMatMul(x, b.addInput(shape...), transposeX, transposeY))
	}},
	{"reduction", 2, 2, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne(b, gorgonia.Sum, gorgonia.Mean, gorgonia.Max)(must(gorgonia.Add(x, b.addInput(x.Shape()...))), b.random.IntN(2)))
	}},
	{"centring", 3, 4, true, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		shape, axes := x.Shape(), b.random.Perm(x.Dims())[:1+b.random.IntN(2)]
		slices.Sort(axes)
		var pattern []byte
		for _, axis := range axes {
			shape[axis], pattern = 1, append(pattern, byte(axis))
		}
		return must(gorgonia.BroadcastSub(x, must(gorgonia.Reshape(must(gorgonia.Mean(x, axes...)), shape)), nil, pattern))
	}},
	{"softmax", 1, 4, true, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(chooseOne(b, gorgonia.SoftMax, gorgonia.LogSoftMax)(x, b.random.IntN(x.Dims())))
	}},
	{"concat and slice", 2, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		axis, bounds := b.random.IntN(x.Dims()), make([]tensor.Slice, x.Dims())
		bounds[axis] = chooseOne(b, gorgonia.S(1, x.Shape()[axis]+2), gorgonia.S(0, 2*x.Shape()[axis], 2))
		return must(gorgonia.Slice(must(gorgonia.Concat(axis, x, b.addInput(x.Shape()...))), bounds[:axis+1]...))
	}},
	{"transpose", 2, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.Transpose(x, b.random.Perm(x.Dims())...))
	}},
	{"reshape", 2, 4, true, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.Reshape(x, chooseOne(b, tensor.Shape{-1, x.Shape()[0]}, tensor.Shape{x.Shape()[0], -1})))
	}},
	{"convolution", 4, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		window, channelCount := drawPair(b, 1, 3), b.drawSize()
		filter := b.addInput(channelCount, x.Shape()[1], window[0], window[1])
		y := must(gorgonia.Conv2d(x, filter, window, drawPair(b, 3, 4), drawPair(b, 1, 3), drawPair(b, 1, 2)))
		if b.random.IntN(2) == 0 {
			return y
		}
		return must(gorgonia.Rectify(must(gorgonia.BroadcastAdd(y, b.addInput(1, channelCount, 1, 1), nil, []byte{0, 2, 3}))))
	}},
	{"max pooling", 4, 4, false, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.MaxPool2D(must(gorgonia.Add(x, b.addInput(x.Shape()...))), tensor.Shape{2, 2}, []int{1, 1}, drawPair(b, 1, 2)))
	}},
	{"average pooling", 4, 4, true, func(b *graphBuilder, x *gorgonia.Node) *gorgonia.Node {
		return must(gorgonia.AveragePool2D(x, tensor.Shape{2, 2}, []int{1, 1}, drawPair(b, 1, 2)))
	}},
}

// buildLoss adds layerCount random layers and a loss, and differentiates it in all inputs.
func (b *graphBuilder) buildLoss(layerCount int) (*gorgonia.Node, error) {
	shape := make([]int, chooseOne(b, 2, 2, 3, 4, 4))
	for axis := range shape {
		shape[axis] = b.drawSize()
	}
	x := b.addInput(shape...)
	for len(b.names) < layerCount {
		if l := chooseOne(b, layers...); l.minRank <= x.Dims() && x.Dims() <= l.maxRank {
			x = l.build(b, x)
			b.nodes, b.names, b.isWrongOnTape = append(b.nodes, x), append(b.names, l.name), b.isWrongOnTape || l.isWrongOnTape
		}
	}
	loss := must(gorgonia.Sum(must(gorgonia.HadamardProd(x, b.addInput(x.Shape()...)))))
	_, err := gorgonia.Grad(loss, b.inputs...)
	return loss, err
}
