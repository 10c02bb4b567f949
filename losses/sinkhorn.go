package losses

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/parallel"
	"github.com/sinkflow/sinkflow/internal/transport"
)

// Sinkhorn returns the Sinkhorn divergence between two clouds of points
// (Feydy et al. 2019), or another [Value]. Clouds of shape (n,d) and (m,d) give
// a scalar; batches of shape (B,n,d) and (B,m,d) give B values.
//
// Gradients reach x, y and the weights, and only those that gorgonia.Grad asks
// for are computed. A run fails on non-finite input, on unequal masses, and if
// it does not converge.
//
// Name the input nodes: Gorgonia merges unnamed inputs of one shape.
func Sinkhorn(x, y *gorgonia.Node, options ...Option) (*gorgonia.Node, error) {
	return prefixError(newSinkhornNode(newSettings(options), x, y))
}

// SinkhornCost is [Sinkhorn] for any cost matrix, of shape (n,m) or (B,n,m). Its
// default value is [Regularized]. A cost of +Inf forbids that pair. With
// [PlanGradient], the gradient in c is the transport plan.
func SinkhornCost(c *gorgonia.Node, options ...Option) (*gorgonia.Node, error) {
	return prefixError(newSinkhornNode(newSettings(options), c))
}

func prefixError[R any](result *R, err error) (*R, error) {
	if err != nil {
		return nil, fmt.Errorf("sinkhorn: %w", err)
	}
	return result, nil
}

func newSinkhornNode(s *settings, data ...*gorgonia.Node) (*gorgonia.Node, error) {
	if s.weightTensors != [2]tensor.Tensor{} {
		return nil, errors.New("a node takes its weights from WithWeights, not WithWeightTensors")
	}
	if err := checkSameGraph(slices.Concat(data, s.weightNodes[:])...); err != nil {
		return nil, err
	}
	l, inputs, err := newLayout(data, s.weightNodes)
	if err != nil {
		return nil, err
	}
	return applySinkhornOp(s, l, inputs)
}

func applySinkhornOp(s *settings, l layout, inputs []*gorgonia.Node) (*gorgonia.Node, error) {
	if err := checkNotMerged(l.roles, inputs); err != nil {
		return nil, err
	}
	l.isInGraph = true
	options, err := s.resolveOptions(l)
	if err != nil {
		return nil, err
	}
	if l.dtype == tensor.Float32 {
		return op.Apply("sinkhorn", newSinkhornOp[float32](l, options, s), l.batchShape, inputs...)
	}
	return op.Apply("sinkhorn", newSinkhornOp[float64](l, options, s), l.batchShape, inputs...)
}

// A sinkhornOp is the op behind a Sinkhorn node, with one solver per item.
type sinkhornOp[T kernel.Float] struct {
	layout
	settings      *settings
	options       transport.Options // on the CPU, but with the accelerator of the settings
	machineDevice *backend.Device
	solvers       []*transport.Solver[T]
	results       []transport.Result
	itemErrors    []error
	result        *Result   // or nil
	warmStart     []float64 // the solvers' stored potentials, or nil
}

func newSinkhornOp[T kernel.Float](l layout, options transport.Options, s *settings) *sinkhornOp[T] {
	o := &sinkhornOp[T]{layout: l, results: make([]transport.Result, l.itemCount), itemErrors: make([]error, l.itemCount), result: s.result}
	if s.warmStart {
		o.warmStart = make([]float64, l.itemCount*transport.GetWarmStartSize(l.n, l.m))
	}
	o.settings, o.options = s, options
	o.setAccelerator(options.Accelerator)
	return o
}

// GetState returns what carries over between runs, for checkpoints.
func (o *sinkhornOp[T]) GetState() []float64 { return o.warmStart }

// forEachItem runs the items in parallel, and returns the error of the first that failed.
func (o *sinkhornOp[T]) forEachItem(task func(item int) error) error {
	parallel.For(o.itemCount, func(item int) { o.itemErrors[item] = task(item) })
	for item, err := range o.itemErrors {
		if err != nil && len(o.batchShape) > 0 {
			return fmt.Errorf("sinkhorn: item %d: %w", item, err)
		} else if err != nil {
			return fmt.Errorf("sinkhorn: %w", err)
		}
	}
	return nil
}

func (o *sinkhornOp[T]) Forward(output []T, inputs [][]T) error {
	err := o.forEachItem(func(item int) (err error) {
		o.results[item], err = o.solvers[item].Solve(getItemArrays(&o.layout, inputs, item))
		output[item] = T(o.results[item].Value)
		return err
	})
	if o.fallBackToCPU(err) {
		return o.Forward(output, inputs)
	}
	if o.result != nil {
		if *o.result = (Result{Items: o.result.Items[:0]}); err == nil {
			o.result.setSolution(o, o.results)
		}
	}
	return err
}

func (o *sinkhornOp[T]) Backward(gradients [][]T, outputGradient, output []T, inputs [][]T) error {
	err := o.forEachItem(func(item int) error {
		return o.solvers[item].ComputeGradient(getItemArrays(&o.layout, gradients, item), float64(outputGradient[item]))
	})
	if o.fallBackToCPU(err) {
		if err = o.Forward(make([]T, len(output)), inputs); err == nil {
			err = o.Backward(gradients, outputGradient, output, inputs)
		}
	}
	return err
}
