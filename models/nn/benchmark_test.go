package nn

import (
	"fmt"
	"testing"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train"
)

// BenchmarkStep times a training step of the networks of bench/networks.py, built from layers.
func BenchmarkStep(b *testing.B) {
	newConvolutions := func(p *Parameters, name string, channels ...int) Layer {
		var layers []Layer
		for i := 1; i < len(channels); i++ {
			layers = append(layers, NewConv2D(p, fmt.Sprint(name, i), channels[i-1], channels[i], 3, 1, 1), G.Rectify)
		}
		return NewSequential(layers[:len(layers)-1]...)
	}
	for _, workload := range []struct {
		name               string
		newNetwork         func(*Parameters, string, ...int) Layer
		inputShape, widths []int
	}{
		{"generator", NewMLP, []int{256, 16}, []int{16, 128, 128, 2}},
		{"autoencoder", NewMLP, []int{128, 64}, []int{64, 256, 256, 8, 256, 256, 64}},
		{"wide", NewMLP, []int{256, 784}, []int{784, 1024, 1024, 10}},
		{"convolution", newConvolutions, []int{64, 3, 28, 28}, []int{3, 16, 32, 3}},
	} {
		b.Run(workload.name, func(b *testing.B) {
			g, p := G.NewGraph(), NewParameters(G.Float32, 1)
			newData := func(name string, shape []int) *G.Node {
				value := tensor.New(tensor.Of(G.Float32), tensor.WithShape(shape...))
				random.Normal(value.Float32s(), 1, name, 0)
				return G.NodeFromAny(g, value, G.WithName(name))
			}
			y := must(workload.newNetwork(p, "network", workload.widths...)(newData("x", workload.inputShape)))
			target := newData("target", y.Shape())
			loss := must(G.Mean(must(G.Square(must(G.Sub(y, target))))))
			if workload.name == "generator" {
				loss = must(losses.Sinkhorn(y, target, losses.WithEpsilon(0.1)))
			}
			stepper := unwrap(train.NewStepper(train.Task{Loss: loss, Weights: p.GetWeights(g, "")}, train.Defaults()))
			for step := 0; b.Loop(); step++ {
				unwrap(stepper.Step(step))
			}
		})
	}
}
