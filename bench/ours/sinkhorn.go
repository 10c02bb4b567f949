package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"codeberg.org/sbinet/npyio"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/optim"
)

// cloud reads a float64 .npy file into a node of the task's precision.
func (t task) cloud(g *gorgonia.ExprGraph, name string) (*gorgonia.Node, error) {
	file, err := os.Open(filepath.Join(t.Directory, name+".npy"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	reader, err := npyio.NewReader(file)
	if err != nil {
		return nil, err
	}
	var double []float64
	if err := reader.Read(&double); err != nil {
		return nil, err
	}
	var backing any = double
	if !t.Double {
		single := make([]float32, len(double))
		for i, v := range double {
			single[i] = float32(v)
		}
		backing = single
	}
	value := tensor.New(tensor.WithShape(reader.Header.Descr.Shape...), tensor.WithBacking(backing))
	return gorgonia.NodeFromAny(g, value, gorgonia.WithName(name)), nil
}

// loss builds the Sinkhorn node, summed over a batch.
func (t task) loss(options ...losses.Option) (x, loss *gorgonia.Node, err error) {
	g := gorgonia.NewGraph()
	x, errX := t.cloud(g, "x")
	y, errY := t.cloud(g, "y")
	if err = errors.Join(errX, errY); err == nil {
		loss, err = losses.Sinkhorn(x, y, options...)
	}
	if err == nil && !loss.IsScalar() {
		loss, err = gorgonia.Sum(loss)
	}
	return x, loss, err
}

// stockMachine returns a run of the loss and its gradient on Gorgonia's own TapeMachine.
func stockMachine(x, loss *gorgonia.Node) (func() error, error) {
	if x.Deriv() == nil {
		if _, err := gorgonia.Grad(loss, x); err != nil {
			return nil, err
		}
	}
	machine := gorgonia.NewTapeMachine(loss.Graph())
	return func() error {
		defer machine.Reset()
		return machine.RunAll()
	}, nil
}

func (t task) sinkhorn(result outcome) (func() error, error) {
	options := []losses.Option{losses.WithEpsilon(t.Epsilon), losses.WithTolerance(t.Tolerance),
		losses.WithCost(t.Cost), losses.WithValue(t.Value), losses.WithStorage(t.Storage)}
	if t.Rho > 0 {
		options = append(options, losses.WithUnbalanced(t.Rho))
	}
	if t.Iterations > 0 {
		options = append(options, losses.WithIterations(t.Iterations))
	}
	run, gradient, err := t.evaluateLoss(result, options...)
	if err != nil {
		return nil, err
	}
	result["gradient"] = gradient
	return run, nil
}

// evaluateLoss runs the loss once on a TapeMachine and stores its value in
// result. It returns the call to time and the gradient in x.
func (t task) evaluateLoss(result outcome, options ...losses.Option) (run func() error, gradient any, err error) {
	x, loss, err := t.loss(options...)
	if err != nil {
		return nil, nil, err
	}
	if run, err = stockMachine(x, loss); err == nil {
		err = run()
	}
	if err != nil {
		return nil, nil, err
	}
	result["value"] = loss.Value().Data()
	return run, x.Deriv().Value().Data(), nil
}

// matching moves ten points onto ten others by 100 steps of Adam: Gorgonia's
// own, or that of package train.
func (t task) matching(result outcome) (func() error, error) {
	t.Double = true
	x, loss, err := t.loss(losses.WithValue(losses.TransportCost), losses.WithGradient(t.Gradient),
		losses.WithMaxRelativeEpsilon(0.01), losses.WithIterations(200))
	if err != nil {
		return nil, err
	}
	newStepper := trainStepper
	if t.Stock {
		newStepper = stockStepper
	}
	points := x.Value().Data().([]float64)
	start, curve := slices.Clone(points), make([]float64, 100)
	result["losses"] = curve
	// Each experiment compiles its graph, which gives it a fresh optimiser.
	experiment := func() error {
		copy(points, start)
		step, err := newStepper(x, loss)
		for i := 0; err == nil && i < len(curve); i++ {
			curve[i], err = step(i)
		}
		return err
	}
	return experiment, experiment()
}

type stepper func(step int) (loss float64, err error)

func trainStepper(x, loss *gorgonia.Node) (stepper, error) {
	settings := train.Defaults()
	settings.Optimizer.LearningRate, settings.Optimizer.Schedule, settings.Optimizer.ClipNorm = 0.1, optim.Constant, 0
	s, err := train.NewStepper(train.Task{Loss: loss, Weights: gorgonia.Nodes{x}}, settings)
	if err != nil {
		return nil, err
	}
	return s.Step, nil
}

func stockStepper(x, loss *gorgonia.Node) (stepper, error) {
	run, err := stockMachine(x, loss)
	adam := gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.1))
	return func(int) (float64, error) {
		if err := run(); err != nil {
			return 0, err
		}
		return loss.Value().Data().(float64), adam.Step([]gorgonia.ValueGrad{x})
	}, err
}
