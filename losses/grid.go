package losses

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/transport"
)

// DefaultGridEpsilon is the default ε on a grid, whose costs are at most its dimension.
const DefaultGridEpsilon = 0.002

const (
	maxGridDimension = 3
	maxGridLength    = 4096 // each axis has a square kernel
)

// SinkhornGrid is [Sinkhorn] between two histograms on one regular grid in [0,1]^d,
// with the squared Euclidean cost. a and b have one shape of one to three axes, each of
// which runs from 0 to 1, and give a scalar. [WithBatchAxis] adds a leading axis.
//
// An iteration takes one matrix product per axis, instead of a pass over all pairs.
func SinkhornGrid(a, b *gorgonia.Node, options ...Option) (*gorgonia.Node, error) {
	s := newGridSettings(options)
	if err := checkSameGraph(a, b); err != nil {
		return prefixError[gorgonia.Node](nil, err)
	}
	l, err := newGridLayout(s, a, b)
	if err != nil {
		return prefixError[gorgonia.Node](nil, err)
	}
	return prefixError(applySinkhornOp(s, l, gorgonia.Nodes{a, b}))
}

// SolveGrid is [SinkhornGrid] on tensors, without a graph.
func SolveGrid(a, b tensor.Tensor, options ...Option) (*Result, error) {
	s := newGridSettings(options)
	l, err := newGridLayout(s, normalizeNilTensor(a), normalizeNilTensor(b))
	if err != nil {
		return prefixError[Result](nil, err)
	}
	return solveLayout(s, l, []tensor.Tensor{a, b})
}

// WithBatchAxis makes the first axis of the inputs of SinkhornGrid a batch, with one value per item.
func WithBatchAxis() Option { return func(s *settings) { s.hasBatchAxis = true } }

func newGridSettings(options []Option) *settings {
	return newSettings(slices.Concat([]Option{WithEpsilon(DefaultGridEpsilon)}, options))
}

func newGridLayout[V operand](s *settings, a, b V) (l layout, err error) {
	var nilOperand V
	if a == nilOperand || b == nilOperand {
		return l, errors.New("a histogram is nil")
	}
	if !slices.Equal(a.Shape(), b.Shape()) {
		return l, fmt.Errorf("the histograms have shapes %v and %v, which differ", a.Shape(), b.Shape())
	}
	l.roles, l.gridShape = []inputRole{roleA, roleB}, slices.Clone(a.Shape())
	if s.hasBatchAxis && len(l.gridShape) > 0 {
		l.batchShape, l.gridShape = l.gridShape[:1:1], l.gridShape[1:]
	}
	if err := s.checkGrid(l.gridShape); err != nil {
		return l, err
	}
	l.itemCount, l.n, l.m, l.dimension = op.Size(l.batchShape), op.Size(l.gridShape), op.Size(l.gridShape), len(l.gridShape)
	if l.itemCount == 0 {
		return l, errors.New("the batch is empty")
	}
	return l, setDtype(&l, []V{a, b})
}

func (s *settings) checkGrid(shape []int) error {
	switch {
	case len(shape) < 1 || len(shape) > maxGridDimension || slices.Min(shape) < 1 || slices.Max(shape) > maxGridLength:
		return fmt.Errorf("the grid has shape %v; it must have 1 to %d axes besides a batch axis, with lengths from 1 to %d", shape, maxGridDimension, maxGridLength)
	case s.cost != "" && transport.Cost(s.cost) != transport.SquaredEuclidean:
		return fmt.Errorf("a grid has the squared Euclidean cost, not %q", s.cost)
	case s.storage != "" || s.gradient == UnrolledGradient || s.iterations != nil:
		return errors.New("a grid has its own passes: WithStorage, WithIterations and UnrolledGradient do not apply")
	case s.weightNodes != [2]*gorgonia.Node{} || s.weightTensors != [2]tensor.Tensor{}:
		return errors.New("the histograms are the weights: WithWeights and WithWeightTensors do not apply")
	}
	return nil
}
