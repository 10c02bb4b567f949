// Package sinkhorn provides the objectives that minimize a Sinkhorn loss: over a flow, or over free points.
package sinkhorn

import (
	"cmp"
	"errors"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/distance"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/objective/density"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/vm"
)

// BuildFlow returns the job that fits a flow by the Sinkhorn loss between its samples and the data.
func BuildFlow[T kernel.Float](s *objective.Setup) (*objective.Job, error) {
	return density.Build(s, newFlowTask[T])
}

func newFlowTask[T kernel.Float](d *density.Density[T]) (task train.Task, err error) {
	g := gorgonia.NewGraph()
	flow, in := d.Model.Bind(g), d.Training.NewInputs(g, d.Config.Train.BatchSize)
	task = train.Task{Weights: flow.Weights(), Batches: in.Batches}
	for _, name := range listNoiseNames(in) {
		task.Noise = append(task.Noise, objective.NewInput[T](g, name, nil, in.Targets.Shape()...))
	}
	if task.Loss, err = buildFlowLoss(d, flow, task.Noise, in); err == nil && d.ValidationBatch.N > 0 {
		task.Validate, err = buildFlowValidation(d)
	}
	return task, err
}

// listNoiseNames names the noise input of each batch of draws that the loss needs.
func listNoiseNames(in dataset.Inputs) []string {
	switch {
	case in.Targets == nil:
		return nil
	case in.Given == nil:
		return []string{"noise"}
	}
	return []string{"noise", "second noise"}
}

// buildFlowLoss compares the flow's draws with rows of data, and adds the negative
// log-likelihood of any discrete states.
//
// With conditions, each draw shares those of one row, and the joint distributions are
// compared. S(draws, data) alone then pairs a draw with its own row, which shrinks the
// conditional spread. S(draws, data) - S(draws, other draws)/2 is stationary at the true
// distribution, where the data and the other draws are exchangeable.
func buildFlowLoss[T kernel.Float](d *density.Density[T], flow *models.Flow, noise gorgonia.Nodes, in dataset.Inputs) (*gorgonia.Node, error) {
	clouds := gorgonia.Nodes{in.Targets}
	for _, input := range noise {
		draws, err := drawCoordinates(d, flow, input, in.Given)
		if err != nil {
			return nil, err
		}
		clouds = append(clouds, draws)
	}
	var terms gorgonia.Nodes
	var coefficients []T
	for i := range noise { // the data, and then the other draws
		term, err := compareClouds(d, clouds[1], clouds[2*i], in)
		if err != nil {
			return nil, err
		}
		terms, coefficients = append(terms, term), append(coefficients, []T{1, -0.5}[i])
	}
	if in.States != nil {
		logProbabilities, err := flow.LogProbability(nil, in.Given, in.States)
		if err != nil {
			return nil, err
		}
		term, err := losses.Likelihood(logProbabilities, in.Weights)
		if err != nil {
			return nil, err
		}
		terms, coefficients = append(terms, term), append(coefficients, 1)
	}
	return density.CombineScalars(0, coefficients, terms...)
}

// drawCoordinates returns the flow's draws, with the inactive coordinates at 0 as in the data.
func drawCoordinates[T kernel.Float](d *density.Density[T], flow *models.Flow, noise, given *gorgonia.Node) (draws *gorgonia.Node, err error) {
	if masks := d.Transform.Masks; masks != nil {
		if noise, err = op.Apply[T]("mask noise", maskOp[T]{masks, d.Transform.GivenWidth}, noise.Shape(), noise, given); err != nil {
			return nil, err
		}
	}
	draws, _, err = flow.Sample(noise, given)
	return draws, err
}

// maskOp multiplies column j of its first input by condition masks[j], unless that is -1.
type maskOp[T kernel.Float] struct {
	masks      []int
	givenWidth int
}

func (m maskOp[T]) Forward(out []T, in [][]T) error {
	for i, v := range in[0] {
		if mask := m.masks[i%len(m.masks)]; mask >= 0 {
			v *= in[1][i/len(m.masks)*m.givenWidth+mask]
		}
		out[i] = v
	}
	return nil
}

func (maskOp[T]) Backward([][]T, []T, []T, [][]T) error {
	return errors.New("the noise has no gradient")
}

// compareClouds returns the Sinkhorn loss between x and y, each joined with the batch's conditions.
func compareClouds[T kernel.Float](d *density.Density[T], x, y *gorgonia.Node, in dataset.Inputs) (*gorgonia.Node, error) {
	x, errX := withConditions[T](x, in.Given)
	y, errY := withConditions[T](y, in.Given)
	masses, err := asMasses[T](in.Weights)
	if err = cmp.Or(errX, errY, err); err != nil {
		return nil, err
	}
	var drawMasses *gorgonia.Node
	if in.Given != nil {
		drawMasses = masses
	}
	return losses.Sinkhorn(x, y, append(distance.GetLossOptions(d.Config.Loss.Transport), losses.WithWeights(drawMasses, masses), losses.WithDevice(d.Config.Device))...)
}

// buildFlowValidation returns a function that computes the loss on fixed noise and held-out rows.
func buildFlowValidation[T kernel.Float](d *density.Density[T]) (func() (float64, error), error) {
	g := gorgonia.NewGraph()
	in, drawCount := d.ValidationBatch.NewInputs(g, d.ValidationBatch.N), density.MaxValidationRows
	if in.Given != nil {
		drawCount = d.ValidationBatch.N
	}
	var noise gorgonia.Nodes
	for i, name := range listNoiseNames(in) {
		values := make([]T, drawCount*d.Transform.Dim)
		random.Normal(values, 0, "validation noise", i)
		noise = append(noise, objective.NewInput(g, name, values, drawCount, d.Transform.Dim))
	}
	loss, err := buildFlowLoss(d, d.Model.Bind(g), noise, in)
	if err != nil {
		return nil, err
	}
	machine, err := vm.New(g.SubgraphRoots(loss), vm.WithOutputs(loss), vm.WithDevice("cpu"))
	return func() (float64, error) {
		if err := machine.RunAll(); err != nil {
			return 0, err
		}
		value, err := op.Floats[T](loss.Value())
		if err != nil {
			return 0, err
		}
		return float64(value[0]), nil
	}, err
}
