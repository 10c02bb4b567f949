package sinkhorn

import (
	"errors"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// These small ops stand in for stock ones, which may overwrite their inputs or
// drop an axis of width 1.

// asMasses scales row weights to sum to 1. It returns nil for nil.
func asMasses[T kernel.Float](weights *gorgonia.Node) (*gorgonia.Node, error) {
	if weights == nil {
		return nil, nil
	}
	return op.Apply[T]("masses", shares[T]{}, weights.Shape(), weights)
}

type shares[T kernel.Float] struct{}

func (shares[T]) Forward(out []T, in [][]T) error {
	var sum float64
	for _, w := range in[0] {
		sum += float64(w)
	}
	for i, w := range in[0] {
		out[i] = T(float64(w) / sum)
	}
	return nil
}

func (shares[T]) Backward([][]T, []T, []T, [][]T) error {
	return errors.New("row weights have no gradient")
}

// withConditions puts the columns of given, if any, after those of x.
func withConditions[T kernel.Float](x, given *gorgonia.Node) (*gorgonia.Node, error) {
	if given == nil {
		return x, nil
	}
	j := join[T]{x.Shape()[1], given.Shape()[1]}
	return op.Apply[T]("join", j, tensor.Shape{x.Shape()[0], j.left + j.right}, x, given)
}

type join[T kernel.Float] struct{ left, right int }

func (j join[T]) Forward(out []T, in [][]T) error {
	for i := range len(in[0]) / j.left {
		row := out[i*(j.left+j.right):]
		copy(row[:j.left], in[0][i*j.left:])
		copy(row[j.left:][:j.right], in[1][i*j.right:])
	}
	return nil
}

func (j join[T]) Backward(grads [][]T, dOut, _ []T, _ [][]T) error {
	for i := range len(grads[0]) / j.left {
		copy(grads[0][i*j.left:][:j.left], dOut[i*(j.left+j.right):])
	}
	for i := range len(grads[1]) / j.right {
		copy(grads[1][i*j.right:][:j.right], dOut[i*(j.left+j.right)+j.left:])
	}
	return nil
}
