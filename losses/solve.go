package losses

import (
	"cmp"
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// Solve is [Sinkhorn] on tensors, without a graph.
func Solve(x, y tensor.Tensor, options ...Option) (*Result, error) {
	return solveTensors(newSettings(options), normalizeNilTensor(x), normalizeNilTensor(y))
}

// SolveCost is [SinkhornCost] on a tensor, without a graph.
func SolveCost(c tensor.Tensor, options ...Option) (*Result, error) {
	return solveTensors(newSettings(options), normalizeNilTensor(c))
}

func solveTensors(s *settings, data ...tensor.Tensor) (*Result, error) {
	if s.weightNodes != [2]*gorgonia.Node{} {
		return prefixError[Result](nil, errors.New("without a graph, weights come from WithWeightTensors, not WithWeights"))
	}
	l, inputs, err := newLayout(data, s.weightTensors)
	if err != nil {
		return prefixError[Result](nil, err)
	}
	return solveLayout(s, l, inputs)
}

func solveLayout(s *settings, l layout, inputs []tensor.Tensor) (*Result, error) {
	options, err := s.resolveOptions(l)
	if err != nil {
		return prefixError[Result](nil, err)
	}
	if s.result = cmp.Or(s.result, &Result{}); l.dtype == tensor.Float32 {
		err = runForward(newSinkhornOp[float32](l, options, s), inputs)
	} else {
		err = runForward(newSinkhornOp[float64](l, options, s), inputs)
	}
	if err != nil {
		return nil, err
	}
	return s.result, nil
}

// normalizeNilTensor turns a nil or zero-value *tensor.Dense into a nil interface.
func normalizeNilTensor(t tensor.Tensor) tensor.Tensor {
	if dense, ok := t.(*tensor.Dense); ok && (dense == nil || dense.Dtype().Type == nil) {
		return nil
	}
	return t
}

func runForward[T kernel.Float](o *sinkhornOp[T], inputs []tensor.Tensor) (err error) {
	values := make([][]T, len(inputs))
	for i, input := range inputs {
		if values[i], err = op.Floats[T](input); err != nil {
			return fmt.Errorf("sinkhorn: %v: %w", o.roles[i], err)
		}
	}
	return o.Forward(make([]T, o.itemCount), values)
}
