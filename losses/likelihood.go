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
)

// Likelihood returns the negative mean log-likelihood, -mean(w·logQ), of a batch
// whose rows have the log-densities logQ.
//
// rowWeights may be nil. They are not normalised within the batch, which would
// bias the gradient, so scale them to average 1 over the data set. A row of
// weight 0 adds nothing, whatever its density. A negative weight is an error,
// and on a GPU makes the loss NaN.
func Likelihood(logQ, rowWeights *gorgonia.Node) (*gorgonia.Node, error) {
	if logQ == nil || logQ.Type() == nil {
		return nil, errors.New("likelihood: the log-densities are nil")
	}
	inputs := gorgonia.Nodes{logQ}
	if rowWeights != nil {
		if rowWeights.Type() == nil {
			return nil, errors.New("likelihood: the weights are not a node of a graph")
		}
		if op.Size(rowWeights.Shape()) != op.Size(logQ.Shape()) {
			return nil, fmt.Errorf("likelihood: the weights have shape %v, but the log-densities %v", rowWeights.Shape(), logQ.Shape())
		}
		inputs = append(inputs, rowWeights)
	}
	if logQ.Dtype() == tensor.Float32 {
		return op.ApplyArrays("likelihood", likelihood[float32]{}, tensor.ScalarShape(), inputs...)
	}
	return op.ApplyArrays("likelihood", likelihood[float64]{}, tensor.ScalarShape(), inputs...)
}

// likelihood takes the log-densities, and optionally the weights.
type likelihood[T kernel.Float] struct{}

func (likelihood[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	scale := backend.Constant(-1 / T(in[0].Cols))
	if len(in) == 1 {
		backend.Sum(out, in[0])
		backend.Scale(out, out, scale)
		return nil
	}
	if weights := in[1]; weights.Device() == nil {
		if i := slices.IndexFunc(weights.Slice(), func(w T) bool { return w < 0 }); i >= 0 {
			return fmt.Errorf("row %d of the batch has the negative weight %g", i+1, weights.Slice()[i])
		}
	}
	backend.SumWeighted(out, in[0], in[1], scale)
	return nil
}

func (likelihood[T]) Backward(grads []backend.Array[T], dOut, _ backend.Array[T], in []backend.Array[T]) error {
	scale := backend.Constant(-1 / T(in[0].Cols))
	if len(in) == 1 {
		backend.Fill(grads[0], dOut.AsScalar())
		backend.Scale(grads[0], grads[0], scale)
		return nil
	}
	for i, gradient := range grads {
		if !gradient.IsAbsent() {
			backend.ScaleByProduct(gradient, in[1-i], dOut.AsScalar(), scale)
		}
	}
	return nil
}
