package vm_test

import (
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/train/vm"
)

// benchmarkGradient times the mean squared output of a stack of rectified
// layers, and its gradient in all inputs but x.
func benchmarkGradient(b *testing.B, inputShape, widths []int, addLayer func(g *graphBuilder, x *gorgonia.Node, width int) *gorgonia.Node) {
	g := newGraphBuilder(1, tensor.Float32, 2)
	x := g.addInput(inputShape...)
	for i, width := range widths {
		if i > 0 {
			x = must(gorgonia.Rectify(x))
		}
		x = addLayer(g, x, width)
	}
	loss := must(gorgonia.Mean(must(gorgonia.Square(x))))
	if _, err := gorgonia.Grad(loss, g.inputs[1:]...); err != nil {
		b.Fatal(err)
	}
	machine := newMachine(b, g.graph, vm.WithOutputs(loss))
	runMachine(b, machine)
	b.ReportAllocs()
	for b.Loop() {
		runMachine(b, machine)
	}
}

func BenchmarkGradient(b *testing.B) {
	addDense := func(g *graphBuilder, x *gorgonia.Node, width int) *gorgonia.Node {
		return must(gorgonia.BroadcastAdd(must(gorgonia.Mul(x, g.addInput(x.Shape()[1], width))), g.addInput(1, width), nil, []byte{0}))
	}
	addConvolution := func(g *graphBuilder, x *gorgonia.Node, width int) *gorgonia.Node {
		return must(gorgonia.Conv2d(x, g.addInput(width, x.Shape()[1], 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, nil))
	}
	b.Run("autoencoder", func(b *testing.B) { benchmarkGradient(b, []int{128, 64}, []int{256, 256, 8, 256, 256, 64}, addDense) })
	b.Run("wide", func(b *testing.B) { benchmarkGradient(b, []int{256, 784}, []int{1024, 1024, 10}, addDense) })
	b.Run("convolution", func(b *testing.B) { benchmarkGradient(b, []int{64, 3, 28, 28}, []int{16, 32, 3}, addConvolution) })
	b.Run("convolution, ten times the batch", func(b *testing.B) { benchmarkGradient(b, []int{640, 3, 28, 28}, []int{16, 32, 3}, addConvolution) })
}
