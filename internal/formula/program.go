package formula

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

const (
	minParallelSize = 8192 // elements in a batch from which it is split into groups of draws
	minLanes        = 16
	maxGroups       = 16
)

// LogDensity maps a (draws, dimensions) node, whose columns are the Dimensions, to the (draws) node
// of log p. Where an argument leaves its domain, that draw's value is -Inf or NaN.
func (d *Density) LogDensity(draws *gorgonia.Node) (*gorgonia.Node, error) {
	if draws == nil {
		return nil, errors.New("log density: the draws are nil")
	}
	if shape := draws.Shape(); len(shape) != 2 || shape[0] < 1 || shape[1] != len(d.dimensions) {
		return nil, fmt.Errorf("log density: the draws have shape %v, not (n, %d)", shape, len(d.dimensions))
	}
	if err := checkStorage(d.steps, draws.Shape()[0]); err != nil {
		return nil, err
	}
	if draws.Dtype() == tensor.Float32 {
		return op.Apply("formula", newProgram[float32](d, draws), draws.Shape()[:1].Clone(), draws)
	}
	return op.Apply("formula", newProgram[float64](d, draws), draws.Shape()[:1].Clone(), draws)
}

// checkStorage refuses steps that would store over maxStoredValues numbers for drawCount draws.
func checkStorage(steps []*step, drawCount int) error {
	storedCount := 0
	for _, s := range steps {
		if storedCount += s.outputCount(); s.function == recurrence {
			storedCount += s.length * len(s.args)
		}
	}
	if storedCount > maxStoredValues/drawCount {
		return fmt.Errorf("the formulas store %d numbers for each of %d draws, and the limit is %d in all; use a smaller batch or fewer rows", storedCount, drawCount, maxStoredValues)
	}
	return nil
}

// A program runs all the steps inside one node. It splits the draws into groups, which share no
// memory and are the parallel tasks. Within a group each array has a row per element and a column,
// or lane, per draw, so that indexing moves whole vectors. It runs on the host, since
// accelerators have no scatter.
type program[T kernel.Float] struct {
	draws  *gorgonia.Node
	lanes  int
	groups []stageList[T]
}

func newProgram[T kernel.Float](d *Density, draws *gorgonia.Node) *program[T] {
	drawCount := draws.Shape()[0]
	p := &program[T]{draws: draws, lanes: drawCount}
	if d.CountElements()*drawCount >= minParallelSize {
		p.lanes = min(drawCount, max(minLanes, min(drawCount/2, 2*minLanes), drawCount/maxGroups))
		for drawCount%p.lanes != 0 {
			p.lanes++
		}
	}
	steps := compileSteps[T](d.steps, d.replacements)
	for range drawCount / p.lanes {
		p.groups = append(p.groups, newStages(steps, p.lanes))
	}
	return p
}

// requiresGradient reports whether gorgonia.Grad has asked for a gradient through the formula.
func (p *program[T]) requiresGradient() bool { return p.draws.Deriv() != nil }

// viewGroup returns one group's rows of a matrix with a row per draw, transposed.
func (p *program[T]) viewGroup(matrix []T, group int) backend.Array[T] {
	size := len(matrix) / len(p.groups)
	return backend.FromSlice(matrix[group*size:], p.lanes, size/p.lanes).Transposed()
}

func (p *program[T]) Forward(out []T, in [][]T) error {
	withGradient := p.requiresGradient()
	parallel.For(len(p.groups), func(group int) {
		stages := p.groups[group]
		backend.Copy(stages[0].out, p.viewGroup(in[0], group))
		stages.evaluate(withGradient)
		copy(out[group*p.lanes:], stages[len(stages)-1].out.Slice())
	})
	return nil
}

func (p *program[T]) Backward(grads [][]T, dOut, _ []T, _ [][]T) error {
	hasJacobians := p.requiresGradient() // a LispMachine does not call Grad
	parallel.For(len(p.groups), func(group int) {
		stages := p.groups[group]
		if !hasJacobians {
			stages.evaluate(true)
		}
		stages.backpropagate(dOut[group*p.lanes:])
		backend.Copy(p.viewGroup(grads[0], group).Transposed(), stages[0].dOut.Transposed())
	})
	return nil
}
