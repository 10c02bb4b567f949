package models

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/bijector"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// A flowPass builds the nodes of one pass of a batch through layers.
type flowPass struct {
	to    Direction
	state *gorgonia.Node
	// given is the conditions as users' layers take them, and givenState as built-in ones do.
	given, givenState *gorgonia.Node
}

func newFlowPass(to Direction, x, given *gorgonia.Node) (p *flowPass, err error) {
	p = &flowPass{to: to, given: given}
	if given != nil {
		if given.Graph() != x.Graph() {
			return nil, errors.New("the conditions and the rows are in different graphs")
		}
		if given.Shape()[0] != x.Shape()[0] {
			return nil, fmt.Errorf("there are %d rows of conditions for %d rows", given.Shape()[0], x.Shape()[0])
		}
		if p.givenState, err = newState(given); err != nil {
			return nil, err
		}
	}
	p.state, err = newState(x)
	return p, err
}

func (p *flowPass) applyLayer(layer Layer, weights gorgonia.Nodes) error {
	if applyBuiltIn := builtInLayersByType[reflect.TypeOf(layer)]; applyBuiltIn != nil {
		return applyBuiltIn(p, layer, weights)
	}
	return p.applyUserLayer(layer, weights)
}

func (p *flowPass) applyBijector[L Layer, T kernel.Float](layer L, newBijector bijectorConstructor[L, T], weights gorgonia.Nodes) (err error) {
	batch, to := bijector.Batch{Dim: p.state.Shape()[0] - 1, PointCount: p.state.Shape()[1]}, p.to
	if p.given != nil {
		batch.ConditionCount = p.given.Shape()[1]
	}
	layerOp := bijector.NewOp(func(batch bijector.Batch) bijector.Bijector[T] { return newBijector(layer, batch, to) }, batch)
	inputs := append(gorgonia.Nodes{p.state}, weights...)
	if layerOp.GetSizes().ConditionCount > 0 {
		inputs = append(inputs, p.givenState)
	}
	p.state, err = op.ApplyArrays(layer.Kind(), layerOp, p.state.Shape().Clone(), inputs...)
	return err
}

func (p *flowPass) applyUserLayer(layer Layer, weights gorgonia.Nodes) error {
	x, err := extractRows(p.state)
	if err != nil {
		return err
	}
	y, logDet, err := layer.Apply(p.to, x, p.given, weights)
	if err != nil {
		return err
	}
	if y == nil || !slices.Equal(y.Shape(), x.Shape()) {
		return fmt.Errorf("it must return rows of the shape that it took, %v", x.Shape())
	}
	if n := x.Shape()[0]; logDet == nil || op.Size(logDet.Shape()) != n && !logDet.IsScalar() {
		return fmt.Errorf("it must return a log-determinant for each of the %d rows, or one scalar for all", n)
	}
	p.state, err = newState(y, logDet, p.state)
	return err
}

// applyBuiltInLayer is the Apply method of every built-in layer.
func applyBuiltInLayer(layer Layer, to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	if err := checkMatrix("the rows", x, 0); err != nil {
		return nil, nil, err
	}
	givenWidth := 0
	if given != nil {
		if err := checkMatrix("the conditions", given, 0); err != nil {
			return nil, nil, err
		}
		givenWidth = given.Shape()[1]
	}
	expected, err := layer.Weights(x.Shape()[1], givenWidth)
	if err != nil {
		return nil, nil, err
	}
	hasShape := func(w Weight, node *gorgonia.Node) bool { return node != nil && slices.Equal(w.Shape, node.Shape()) }
	if !slices.EqualFunc(expected, weights, hasShape) {
		return nil, nil, fmt.Errorf("%s: the weights are not those that its Weights method describes", layer.Kind())
	}
	p, err := newFlowPass(to, x, given)
	if err != nil {
		return nil, nil, err
	}
	if err := p.applyLayer(layer, weights); err != nil {
		return nil, nil, err
	}
	return splitState(p.state)
}
