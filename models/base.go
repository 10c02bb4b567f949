package models

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/interp"
	"gonum.org/v1/gonum/mathext"
	"gonum.org/v1/gonum/stat/distuv"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/preprocess"
)

// Base is the distribution that a flow starts from, the same and independent in
// each dimension. The zero value is the standard normal.
type Base struct {
	// DegreesOfFreedom, from 1 to 1,000, makes it Student's t. See [Base.Adapt].
	DegreesOfFreedom float64 `json:"degrees_of_freedom,omitempty"`
}

// Adapt adjusts fitted columns to the base, in place, and must come before any
// rows are encoded. Student's t has heavy tails of its own, which the
// decompression of a target's far values would stretch exponentially.
func (b Base) Adapt(columns *Columns) {
	if columns == nil {
		return
	}
	for j, column := range columns.Targets {
		if b.conflictsWith(column) {
			columns.Targets[j].Tail = preprocess.UncompressedTail
		}
	}
}

func (b Base) conflictsWith(target Column) bool {
	return b.DegreesOfFreedom != 0 && target.Tail > 0 && target.Tail < preprocess.UncompressedTail
}

// base is a Base ready for use.
type base struct {
	degreesOfFreedom float64 // 0 for the normal
	logDensityAtZero float64 // in one dimension
	// quantile gives asinh(t) for the t at the same quantile as a normal z ≥ 0.
	quantile interp.PiecewiseCubic
}

func (b Base) prepare() (*base, error) {
	nu := b.DegreesOfFreedom
	if nu == 0 {
		return &base{logDensityAtZero: distuv.UnitNormal.LogProb(0)}, nil
	}
	if !(nu >= 1 && nu <= 1000) {
		return nil, fmt.Errorf("the base has %g degrees of freedom; it needs from 1 to 1000", nu)
	}
	student := distuv.StudentsT{Sigma: 1, Nu: nu}
	prepared := &base{degreesOfFreedom: nu, logDensityAtZero: student.LogProb(0)}

	// An exact quantile takes microseconds; this table is accurate to about 1e-8.
	const knotCount, spacing = 289, 1.0 / 32
	var zs, values, derivatives [knotCount]float64
	for i := range knotCount {
		z := spacing * float64(i)
		fraction := mathext.InvRegIncBeta(nu/2, 0.5, math.Erfc(z/math.Sqrt2))
		t := math.Sqrt(nu * (1 - fraction) / fraction)
		zs[i], values[i] = z, math.Asinh(t)
		derivatives[i] = math.Exp(distuv.UnitNormal.LogProb(z)-student.LogProb(t)) / math.Hypot(1, t)
	}
	prepared.quantile.FitWithDerivatives(zs[:], values[:], derivatives[:])
	return prepared, nil
}

// transformNoise turns standard normal noise into draws from the base.
func (b *base) transformNoise(noise *gorgonia.Node) (*gorgonia.Node, error) {
	if b.degreesOfFreedom == 0 {
		return noise, nil
	}
	if noise.Dtype() == tensor.Float32 {
		return op.Apply("student noise", studentNoise[float32]{b}, noise.Shape().Clone(), noise)
	}
	return op.Apply("student noise", studentNoise[float64]{b}, noise.Shape().Clone(), noise)
}

type studentNoise[T kernel.Float] struct{ *base }

func (s studentNoise[T]) Forward(out []T, in [][]T) error {
	for i, z := range in[0] {
		if !numeric.IsFinite(z) {
			return fmt.Errorf("the noise is %w", op.ErrNotFinite)
		}
		out[i] = T(math.Copysign(math.Sinh(s.quantile.Predict(math.Abs(float64(z)))), float64(z)))
	}
	return nil
}

func (s studentNoise[T]) Backward(grads [][]T, dOut, out []T, in [][]T) error {
	for i, z := range in[0] {
		grads[0][i] = dOut[i] * T(s.quantile.PredictDerivative(math.Abs(float64(z)))*math.Hypot(1, float64(out[i])))
	}
	return nil
}

// logDensity returns the base's log-density at a state, plus the state's log-determinant.
func (b *base) logDensity(state *gorgonia.Node) (*gorgonia.Node, error) {
	return applyArrayOp("base density", baseDensity[float32]{b}, baseDensity[float64]{b}, []int{state.Shape()[1]}, state)
}

type baseDensity[T kernel.Float] struct{ *base }

func (b baseDensity[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	z, logDet := sliceState(in[0], out.Cols)
	if constant := backend.Constant(T(float64(z.Rows) * b.logDensityAtZero)); b.degreesOfFreedom == 0 {
		backend.NormalBase(out, logDet, z, constant, z.Rows)
	} else {
		backend.StudentBase(out, logDet, z, constant, backend.Constant(T(b.degreesOfFreedom)), z.Rows)
	}
	return nil
}

func (b baseDensity[T]) Backward(grads []backend.Array[T], dOut, _ backend.Array[T], in []backend.Array[T]) error {
	z, _ := sliceState(in[0], dOut.Cols)
	dz, dLogDet := sliceState(grads[0], dOut.Cols)
	backend.Copy(dLogDet, dOut)
	if dRows := dOut.Broadcast(z.Rows, z.Cols); b.degreesOfFreedom == 0 {
		backend.NormalBaseBackward(dz, dRows, z)
	} else {
		backend.StudentBaseBackward(dz, dRows, z, backend.Constant(T(b.degreesOfFreedom)))
	}
	return nil
}
