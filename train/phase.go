package train

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/annotation"
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/engine"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/optim"
)

// A compiledPhase computes one loss and its gradients, and updates its weights.
type compiledPhase[T kernel.Float] struct {
	Phase
	engine *engine.Engine[T]
	// The program's outputs are the loss, the gradients, and a node for each statistic observer.
	program            *engine.Program[T]
	statisticObservers []func(gorgonia.Value) error
	optimizer          *optim.Optimizer[T]
	resident           *optim.Resident[T] // nil if the update runs on the host

	// The means over the batches of the current step.
	meanLoss      float64
	meanGradients [][]T
}

func compilePhase[T kernel.Float](p Phase, task Task, settings Settings) (c *compiledPhase[T], err error) {
	if p.Optimizer == nil {
		p.Optimizer = &settings.Optimizer
	}
	c = &compiledPhase[T]{Phase: p, meanGradients: make([][]T, len(p.Weights))}
	if c.optimizer, err = optim.New[T](p.Weights, *p.Optimizer, settings.Train.Steps); err != nil {
		return nil, err
	}
	c.optimizer.Schedule = task.Schedule
	if err := c.optimizer.SetGroups(task.Groups); err != nil {
		return nil, err
	}
	dependencies := p.Loss.Graph().ExactSubgraphRoots(p.Loss).AllNodes()
	gradients, err := differentiateLoss(p, dependencies)
	if err != nil {
		return nil, err
	}
	outputs := append(gorgonia.Nodes{p.Loss}, gradients...)
	for _, node := range p.Loss.Graph().AllNodes() { // in the order of creation, unlike dependencies
		if a := annotation.Get(node); a.Observe != nil && dependencies.Contains(node) && !task.isFrozen(a) {
			outputs, c.statisticObservers = append(outputs, node), append(c.statisticObservers, a.Observe)
		}
	}
	c.engine = engine.New[T](p.Loss.Graph())
	c.program, err = c.engine.Compile(outputs...)
	return c, err
}

// differentiateLoss calls gorgonia.Grad at most once: a second call over the same
// nodes is silently wrong, so a task that is trained again reuses the first.
func differentiateLoss(p Phase, dependencies gorgonia.Nodes) (gradients gorgonia.Nodes, err error) {
	for _, weight := range p.Weights {
		if !dependencies.Contains(weight) {
			return nil, fmt.Errorf("the loss does not depend on the weight %q", weight.Name())
		}
		if gradient := weight.Deriv(); gradient != nil {
			gradients = append(gradients, gradient)
		}
	}
	if p.Loss.Deriv() != nil && len(gradients) == len(p.Weights) {
		return gradients, nil
	}
	if slices.ContainsFunc(dependencies, func(node *gorgonia.Node) bool { return node.Deriv() != nil }) {
		return nil, errors.New("part of the graph has been differentiated for another loss or other weights: build a new graph")
	}
	if gradients, err = gorgonia.Grad(p.Loss, p.Weights...); err != nil {
		return nil, fmt.Errorf("differentiating the loss: %w", err)
	}
	return gradients, nil
}

// makeResident keeps the weights, their gradients and the loss on the engine's accelerator.
func (c *compiledPhase[T]) makeResident() {
	c.resident = optim.NewResident(c.optimizer, c.engine.Device)
	c.program.SetOutputArray(0, c.resident.GetLossArray())
	for i, node := range c.Weights {
		weight, gradient := c.resident.GetArrays(i)
		c.engine.MakeResident(node, weight)
		c.program.SetOutputArray(1+i, gradient)
	}
}

func (c *compiledPhase[T]) runProgram() error {
	if c.resident != nil {
		if err := c.resident.Upload(); err != nil {
			return err
		}
	}
	err := c.program.Run()
	if err != nil {
		c.program.UnbindOutputs()
	}
	return err
}

// collectResults adds the outputs of the step's batch with the given index to the means. After the
// last of batchCount it updates the weights.
func (c *compiledPhase[T]) collectResults(index, batchCount int) (err error) {
	if c.resident != nil { // batchCount is 1
		if c.meanLoss, err = c.resident.Update(); err != nil {
			return err
		}
		return c.observeStatistics()
	}
	if err := c.program.BindOutputs(1 + len(c.Weights)); err != nil {
		return err
	}
	loss, err := readOutput(c.program, 0)
	if err != nil {
		return err
	}
	if index == 0 {
		c.meanLoss = 0
	}
	if c.meanLoss += float64(loss[0]) / float64(batchCount); !numeric.IsFinite(c.meanLoss) {
		return fmt.Errorf("the loss is %w", ErrNotFinite)
	}
	if err := c.accumulateGradients(index, batchCount); err != nil {
		return err
	}
	if index == batchCount-1 {
		if err := c.optimizer.Update(c.meanGradients); err != nil {
			return err
		}
	}
	return c.observeStatistics()
}

func (c *compiledPhase[T]) accumulateGradients(index, batchCount int) error {
	for i, mean := range c.meanGradients {
		gradient, err := readOutput(c.program, 1+i)
		switch {
		case err != nil:
			return err
		case batchCount == 1:
			c.meanGradients[i] = gradient
		case index == 0:
			c.meanGradients[i] = append(mean[:0], gradient...)
		default:
			backend.UpdateMovingAverage(backend.FromVector(mean), backend.FromVector(gradient), backend.Constant(1/T(index+1)))
		}
	}
	return nil
}

func (c *compiledPhase[T]) observeStatistics() error {
	for i, observe := range c.statisticObservers {
		value, err := c.program.GetOutputValue(1 + len(c.Weights) + i)
		if err != nil {
			return err
		}
		if err := observe(value); err != nil {
			return err
		}
	}
	return nil
}

// readOutput returns an output in host memory, which the program's next run overwrites.
func readOutput[T kernel.Float](program *engine.Program[T], index int) ([]T, error) {
	if array := program.GetOutputArray(index); array.Device() == nil {
		return array.Slice(), nil
	}
	value, err := program.GetOutputValue(index)
	if err != nil {
		return nil, err
	}
	return op.Floats[T](value)
}
