package models

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/models/nn"
)

// MLP is a plain generator: a ReLU network from the noise and the conditions to a
// row. It is not invertible, so its model draws samples but has no density:
// scoring is an error, and the log-density from [Flow.Sample] is NaN.
type MLP struct {
	// Hidden lists the widths of the hidden layers.
	Hidden []int `json:"hidden"`
}

// Kind implements [Layer].
func (MLP) Kind() string { return "mlp" }

// Weights implements [Layer]. They are a matrix and a bias for each dense layer,
// and then the first layer's matrix for the conditions, if there are any.
func (m MLP) Weights(dim, given int) (weights []Weight, err error) {
	widths := slices.Concat([]int{dim}, m.Hidden, []int{dim})
	if slices.Min(widths) < 1 {
		return nil, fmt.Errorf("its layers have the widths %v, but each must be at least 1", widths)
	}
	describeMatrix := func(name string, rowCount, columnCount int) Weight {
		return Weight{Name: name, Shape: []int{rowCount, columnCount}, Init: func(values []float64, rng *rand.Rand) {
			for i := range values {
				values[i] = rng.NormFloat64() / math.Sqrt(float64(columnCount))
			}
		}}
	}
	for i, width := range widths[1:] {
		weights = append(weights, describeMatrix(fmt.Sprint("weight", i+1), width, widths[i]), Weight{Name: fmt.Sprint("bias", i+1), Shape: []int{width}})
	}
	if given > 0 {
		weights = append(weights, describeMatrix("given", widths[1], given))
	}
	return weights, nil
}

// Apply implements [Layer].
func (m MLP) Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	if to == ToBase {
		return nil, nil, errors.New("an MLP generator has no density; it can only be sampled")
	}
	layerCount := len(m.Hidden) + 1
	if len(weights) < 2*layerCount || (given != nil) != (len(weights) > 2*layerCount) {
		return nil, nil, fmt.Errorf("it was given %d weights, which are not those that it describes", len(weights))
	}
	y, err = nn.ApplyDense(x, weights[0], weights[1])
	if err == nil && given != nil {
		var term *gorgonia.Node
		if term, err = nn.ApplyDense(given, weights[2*layerCount], nil); err == nil {
			y, err = gorgonia.Add(y, term)
		}
	}
	for i := 1; i < layerCount && err == nil; i++ {
		if y, err = gorgonia.Rectify(y); err == nil {
			y, err = nn.ApplyDense(y, weights[2*i], weights[2*i+1])
		}
	}
	if err != nil {
		return nil, nil, err
	}
	newLogDet := newUndefinedLogDet[float64]
	if x.Dtype() == tensor.Float32 {
		newLogDet = newUndefinedLogDet[float32]
	}
	logDet, err = newLogDet(x)
	return y, logDet, err
}

func newUndefinedLogDet[T kernel.Float](x *gorgonia.Node) (*gorgonia.Node, error) {
	return op.Apply[T]("undefined log-determinant", nanFunc[T]{}, tensor.Shape{x.Shape()[0]}, x)
}

// nanFunc is the constant NaN.
type nanFunc[T kernel.Float] struct{}

func (nanFunc[T]) Forward(out []T, _ [][]T) error {
	for i := range out {
		out[i] = T(math.NaN())
	}
	return nil
}

func (nanFunc[T]) Backward(grads [][]T, _, _ []T, _ [][]T) error {
	clear(grads[0])
	return nil
}
