package losses

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// A Target gives the log-density of each row of y, an (n, d) node, as an (n)
// node. It need not be normalised.
type Target func(y *gorgonia.Node) (*gorgonia.Node, error)

// ELBO returns the negative evidence lower bound, mean(logQ - β·target(y)), for
// draws y from a distribution q and their log-densities logQ. At β = 1 its
// expectation is KL(q, p) - log Z, where the target is log p + log Z.
//
// β is the scalar inverseTemperature, or 1 if that is nil. Raising it from near 0
// over the first steps (annealing) helps q to find separate modes.
func ELBO(y, logQ *gorgonia.Node, target Target, inverseTemperature *gorgonia.Node) (*gorgonia.Node, error) {
	if y == nil || logQ == nil || target == nil {
		return nil, errors.New("elbo: it needs draws, their log-densities and a target")
	}
	n := op.Size(logQ.Shape())
	if len(y.Shape()) != 2 || y.Shape()[0] != n {
		return nil, fmt.Errorf("elbo: the draws have shape %v, but must be one row for each of the %d log-densities", y.Shape(), n)
	}
	logP, err := target(y)
	if err != nil {
		return nil, fmt.Errorf("elbo: the target: %w", err)
	}
	if logP == nil || op.Size(logP.Shape()) != n {
		return nil, fmt.Errorf("elbo: the target must give one log-density for each of the %d draws", n)
	}
	inputs := gorgonia.Nodes{logQ, logP}
	if inverseTemperature != nil {
		if op.Size(inverseTemperature.Shape()) != 1 {
			return nil, fmt.Errorf("elbo: the inverse temperature has shape %v, but must be a scalar", inverseTemperature.Shape())
		}
		inputs = append(inputs, inverseTemperature)
	}
	if logQ.Dtype() == tensor.Float32 {
		return op.Apply("elbo", negativeELBO[float32]{}, tensor.ScalarShape(), inputs...)
	}
	return op.Apply("elbo", negativeELBO[float64]{}, tensor.ScalarShape(), inputs...)
}

// negativeELBO takes log q, log p, and optionally β.
type negativeELBO[T kernel.Float] struct{}

func (negativeELBO[T]) getBeta(in [][]T) T {
	if len(in) == 2 {
		return 1
	}
	return in[2][0]
}

func (e negativeELBO[T]) Forward(out []T, in [][]T) error {
	sum, beta := 0.0, float64(e.getBeta(in))
	for i, logQ := range in[0] {
		sum += float64(logQ) - beta*float64(in[1][i])
	}
	out[0] = T(sum / float64(len(in[0])))
	return nil
}

func (e negativeELBO[T]) Backward(grads [][]T, dOut, _ []T, in [][]T) error {
	scale := dOut[0] / T(len(in[0]))
	for i := range grads[0] {
		grads[0][i] = scale
	}
	for i := range grads[1] {
		grads[1][i] = -scale * e.getBeta(in)
	}
	if len(grads) > 2 && grads[2] != nil {
		grads[2][0] = -scale * kernel.Sum(in[1])
	}
	return nil
}
