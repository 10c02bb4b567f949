package models

import (
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/bijector"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

func init() {
	registerLayer(Linear.newBijector[float32], Linear.newBijector[float64])
	registerLayer(Permutation.newBijector[float32], Permutation.newBijector[float64])
}

// Linear is a learned matrix and shift, A·x + b towards the base (Kingma and
// Dhariwal, 2018). It starts as the identity and ignores conditions.
type Linear struct{}

// Kind implements [Layer].
func (Linear) Kind() string { return "linear" }

// Weights implements [Layer].
func (l Linear) Weights(dim, _ int) ([]Weight, error) {
	return describePackedWeights(l, dim*(dim+1), nil), nil
}

// Apply implements [Layer].
func (l Linear) Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	return applyBuiltInLayer(l, to, x, given, weights)
}

func (Linear) newBijector[T kernel.Float](batch bijector.Batch, to Direction) bijector.Bijector[T] {
	return bijector.NewLinear[T](batch, to == ToData)
}

// Permutation reorders the columns: towards the data, column i of the result is
// column Order[i] of the input.
type Permutation struct {
	Order []int `json:"order"`
}

// Kind implements [Layer].
func (Permutation) Kind() string { return "permutation" }

// Weights implements [Layer].
func (p Permutation) Weights(dim, _ int) ([]Weight, error) { return nil, checkOrder(p.Order, dim) }

// Apply implements [Layer].
func (p Permutation) Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	return applyBuiltInLayer(p, to, x, given, weights)
}

func (p Permutation) newBijector[T kernel.Float](batch bijector.Batch, to Direction) bijector.Bijector[T] {
	return bijector.NewPermutation[T](batch, p.Order, to == ToBase)
}
