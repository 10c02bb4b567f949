package models

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
)

// A Flow is a model within one graph. Its methods take nodes of n rows: x and
// noise have one column for each target, and given is [Columns.GivenWidth] wide,
// or nil if the model has no conditions.
type Flow struct {
	model    *Model
	weights  []gorgonia.Nodes // by layer
	detached bool
	bindErr  error
}

// Weights returns the nodes to train. Leave some out of a task to freeze them.
func (f *Flow) Weights() gorgonia.Nodes {
	if f == nil {
		return nil
	}
	return slices.Concat(f.weights...)
}

// Detach returns the same flow, except that no gradient reaches its weights.
// Scoring a flow's draws with it gives the sticking-the-landing gradient of
// the ELBO (Roeder, Wu and Duvenaud, 2017).
func (f *Flow) Detach() *Flow {
	if f == nil {
		return nil
	}
	detached := *f
	detached.detached = true
	return &detached
}

// LogDensity returns log q(x | given) of scaled rows, with shape (n).
func (f *Flow) LogDensity(x, given *gorgonia.Node) (*gorgonia.Node, error) {
	_, end, err := f.applyLayers(ToBase, x, given)
	if err != nil {
		return nil, err
	}
	return f.model.base.logDensity(end)
}

// Sample turns standard normal noise, whatever the base, into scaled draws x.
// It also returns log q(x | given), with shape (n).
func (f *Flow) Sample(noise, given *gorgonia.Node) (x, logQ *gorgonia.Node, err error) {
	start, end, err := f.applyLayers(ToData, noise, given)
	if err != nil {
		return nil, nil, err
	}
	x, logDet, err := splitState(end)
	if err != nil {
		return nil, nil, err
	}
	if logQ, err = f.model.base.logDensity(start); err != nil {
		return nil, nil, err
	}
	logQ, err = subtractNodes(logQ, logDet)
	return x, logQ, err
}

// sampleRows is Sample without the density.
func (f *Flow) sampleRows(noise, given *gorgonia.Node) (*gorgonia.Node, error) {
	_, end, err := f.applyLayers(ToData, noise, given)
	if err != nil {
		return nil, err
	}
	return extractRows(end)
}

// Unscale takes scaled rows and their log-density to the columns' units.
func (f *Flow) Unscale(x, logQ *gorgonia.Node) (y, logQY *gorgonia.Node, err error) {
	if err := f.checkBound(); err != nil {
		return nil, nil, err
	}
	y, logDet, err := f.model.Columns().Unscale(x)
	if err != nil {
		return nil, nil, err
	}
	if logQ == nil || op.Size(logQ.Shape()) != x.Shape()[0] {
		return nil, nil, fmt.Errorf("unscale: it needs a log-density for each of the %d rows", x.Shape()[0])
	}
	logQY, err = subtractNodes(logQ, logDet)
	return y, logQY, err
}

// applyLayers returns the states before and after all the layers.
func (f *Flow) applyLayers(to Direction, x, given *gorgonia.Node) (start, end *gorgonia.Node, err error) {
	if err := f.checkInputs(x, given); err != nil {
		return nil, nil, err
	}
	order := slices.Backward(f.model.config.Layers)
	if to == ToData {
		order = slices.All(f.model.config.Layers)
		if x, err = f.model.base.transformNoise(x); err != nil {
			return nil, nil, err
		}
	}
	p, err := newFlowPass(to, x, given)
	if err != nil {
		return nil, nil, err
	}
	start = p.state
	for i, layer := range order {
		weights := slices.Clone(f.weights[i])
		for j := 0; f.detached && j < len(weights); j++ {
			if weights[j], err = op.Detach(weights[j]); err != nil {
				return nil, nil, err
			}
		}
		if err := p.applyLayer(layer, weights); err != nil {
			return nil, nil, layerError(i, layer, err)
		}
	}
	return start, p.state, nil
}

func (f *Flow) checkBound() error {
	if f == nil || f.model == nil && f.bindErr == nil {
		return errors.New("the flow is not bound to a graph: create it with Model.Bind")
	}
	return f.bindErr
}

func (f *Flow) checkInputs(x, given *gorgonia.Node) error {
	if err := f.checkBound(); err != nil {
		return err
	}
	if err := checkMatrix("the rows", x, f.model.dim()); err != nil {
		return err
	}
	if weights := f.Weights(); len(weights) > 0 && x.Graph() != weights[0].Graph() {
		return errors.New("the rows are not in the graph that the flow is bound to")
	}
	if x.Dtype() != f.model.Dtype() {
		return fmt.Errorf("the rows are %v, but the model is %v", x.Dtype(), f.model.Dtype())
	}
	if width := f.model.transform.GivenWidth; width > 0 {
		return checkMatrix("the conditions", given, width)
	}
	if given != nil {
		return errors.New("the model has no conditions, so given must be nil")
	}
	return nil
}
