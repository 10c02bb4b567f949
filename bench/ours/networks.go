package main

import (
	"fmt"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train"
)

// A network is a stack of Gorgonia's own ops; see networks.py.
type network struct {
	BatchSize int
	Widths    []int
	ImageSize int // if positive, Widths are the channels of 3×3 convolutions
	Tanh      bool
}

// prepareNetworkStep returns a training step. The loss is the Sinkhorn
// divergence if Epsilon is positive, and otherwise the mean squared error.
func (t task) prepareNetworkStep(outcome) (func() error, error) {
	g, must, dtype := gorgonia.NewGraph(), gorgonia.Must, tensor.Float32
	if t.Double {
		dtype = tensor.Float64
	}
	addInput := func(variance float64, shape ...int) *gorgonia.Node {
		return gorgonia.NewTensor(g, dtype, len(shape), gorgonia.WithShape(shape...),
			gorgonia.WithName(fmt.Sprint("input ", len(g.AllNodes()))), gorgonia.WithInit(gorgonia.Gaussian(0, math.Sqrt(variance))))
	}
	n := t.Network
	shape, activate := []int{n.BatchSize, n.Widths[0]}, gorgonia.Rectify
	if n.ImageSize > 0 {
		shape = append(shape, n.ImageSize, n.ImageSize)
	}
	if n.Tanh {
		activate = gorgonia.Tanh
	}

	var weights gorgonia.Nodes
	x := addInput(1, shape...)
	for i, width := range n.Widths[1:] {
		fanIn := n.Widths[i]
		if i > 0 {
			x = must(activate(x))
		}
		if n.ImageSize > 0 {
			filter := addInput(1/float64(9*fanIn), width, fanIn, 3, 3)
			x, weights = must(gorgonia.Conv2d(x, filter, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, nil)), append(weights, filter)
		} else {
			matrix, bias := addInput(1/float64(fanIn), fanIn, width), addInput(1/float64(fanIn), 1, width)
			x, weights = must(gorgonia.BroadcastAdd(must(gorgonia.Mul(x, matrix)), bias, nil, []byte{0})), append(weights, matrix, bias)
		}
	}
	var loss *gorgonia.Node
	if target := addInput(1, x.Shape()...); t.Epsilon > 0 {
		loss = must(losses.Sinkhorn(x, target, losses.WithEpsilon(t.Epsilon)))
	} else {
		loss = must(gorgonia.Mean(must(gorgonia.Square(must(gorgonia.Sub(x, target))))))
	}

	stepper, err := train.NewStepper(train.Task{Loss: loss, Weights: weights}, train.Defaults())
	if err != nil {
		return nil, err
	}
	stepCount := 0
	takeStep := func() error {
		_, err := stepper.Step(stepCount)
		stepCount++
		return err
	}
	return takeStep, takeStep()
}
