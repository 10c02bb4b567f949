package preprocess

import (
	"fmt"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// Unscale maps coordinates x, of shape (n, d), to the columns' units, and also
// returns log|det ∂y/∂x|, of shape (n). It does not round.
func (c *Columns) Unscale(x *gorgonia.Node) (y, logDet *gorgonia.Node, err error) {
	t, err := Compile(c)
	switch {
	case err != nil:
		return nil, nil, err
	case !t.IsScalingOnly():
		return nil, nil, fmt.Errorf("unscale: columns with states, formulas or a baseline have no differentiable inverse")
	case x == nil || len(x.Shape()) != 2 || x.Shape()[0] < 1 || x.Shape()[1] != t.Dim:
		return nil, nil, fmt.Errorf("unscale: x must be a matrix with %d columns", t.Dim)
	case x.Dtype() == tensor.Float32:
		return applyUnscale[float32](t, x)
	}
	return applyUnscale[float64](t, x)
}

func applyUnscale[T kernel.Float](t *Transform, x *gorgonia.Node) (y, logDet *gorgonia.Node, err error) {
	n := x.Shape()[0]
	packed, err := op.Apply[T]("unscale", &unscaleOp[T]{Transform: t}, []int{n * (t.Dim + 1)}, x)
	if err != nil {
		return nil, nil, err
	}
	if y, err = op.Apply[T]("unscaled rows", sliceOp[T]{0}, []int{n, t.Dim}, packed); err != nil {
		return nil, nil, err
	}
	logDet, err = op.Apply[T]("unscale log-determinant", sliceOp[T]{n * t.Dim}, []int{n}, packed)
	return y, logDet, err
}

// sliceOp copies the part of a packed vector that starts at offset.
type sliceOp[T kernel.Float] struct{ offset int }

func (s sliceOp[T]) Forward(out []T, in [][]T) error {
	copy(out, in[0][s.offset:])
	return nil
}

func (s sliceOp[T]) Backward(grads [][]T, dOut, _ []T, _ [][]T) error {
	clear(grads[0])
	copy(grads[0][s.offset:], dOut)
	return nil
}

// unscaleOp outputs the row-major unscaled rows followed by their log-determinants.
// It computes in float64, on the transposed batch.
type unscaleOp[T kernel.Float] struct {
	*Transform
	factor              kernel.Matrix[float64] // the Cholesky factor, if there is one
	transposed, scratch []float64
	mapValues           []mapValue
}

func (u *unscaleOp[T]) allocate(size int) {
	u.transposed, u.scratch, u.mapValues = make([]float64, size), make([]float64, size), make([]mapValue, size)
	u.factor = kernel.NewMatrix(make([]float64, len(u.cholesky)*len(u.cholesky)), len(u.cholesky), len(u.cholesky))
	for j, row := range u.cholesky {
		copy(u.factor.Row(j), row)
	}
}

// multiply applies the Cholesky factor, or its transpose, to u.transposed.
func (u *unscaleOp[T]) multiply(factor kernel.Matrix[float64]) {
	if d := factor.Rows; d > 0 {
		n := len(u.transposed) / d
		kernel.MatMul(kernel.NewMatrix(u.scratch, d, n), factor, kernel.NewMatrix(u.transposed, d, n), kernel.MatMulOptions[float64]{})
		u.transposed, u.scratch = u.scratch, u.transposed
	}
}

func (u *unscaleOp[T]) Forward(out []T, in [][]T) error {
	d := u.Dim
	n := len(in[0]) / d
	if u.transposed == nil {
		u.allocate(n * d)
	}
	kernel.Convert(u.scratch, in[0])
	kernel.Transpose(kernel.NewMatrix(u.transposed, d, n), kernel.NewMatrix(u.scratch, n, d))
	u.multiply(u.factor)
	logDets := u.scratch[:n]
	kernel.Fill(logDets, u.logDetCholesky)
	for j := range u.targets {
		for i, x := range u.transposed[j*n:][:n] {
			result := u.targets[j].decode(x)
			u.mapValues[j*n+i], out[i*d+j] = result, T(result.value)
			logDets[i] += result.logDerivative
		}
	}
	kernel.Convert(out[d*n:], logDets)
	return nil
}

func (u *unscaleOp[T]) Backward(grads [][]T, dOut, _ []T, _ [][]T) error {
	d := u.Dim
	n := len(grads[0]) / d
	for j := range u.targets {
		k := &u.targets[j]
		for i, result := range u.mapValues[j*n:][:n] {
			derivative := k.scale
			if result.logDerivative != k.logScale {
				derivative = math.Exp(result.logDerivative)
			}
			u.transposed[j*n+i] = float64(dOut[i*d+j])*derivative + float64(dOut[d*n+i])*result.dLogDerivative
		}
	}
	u.multiply(u.factor.Transposed())
	kernel.Transpose(kernel.NewMatrix(u.scratch, n, d), kernel.NewMatrix(u.transposed, d, n))
	kernel.Convert(grads[0], u.scratch)
	return nil
}
