package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A scalarTransform is an increasing map u → v of single coordinates, or its
// inverse. Each row of in is one coordinate, which has a group of consecutive
// rows in parameters and in saved.
type scalarTransform[T kernel.Float] interface {
	// countSavedRows returns the size of a coordinate's group in saved.
	countSavedRows() int
	// forward also stores log(∂out/∂in). out may be in.
	forward(out, logDerivative, in, parameters, saved backend.Array[T])
	// backward replaces gradient, that in the output, by that in the input.
	backward(gradient, dParameters, dLogDet, u, parameters, saved backend.Array[T])
}

// An affineTransform has two parameters: a shift and a log-scale.
type affineTransform[T kernel.Float] struct{ inverse bool }

func (affineTransform[T]) countSavedRows() int { return 0 }

func splitAffineParameters[T kernel.Float](p backend.Array[T]) (shift, logScale backend.Array[T]) {
	return p.View(0, p.Rows/2, p.Cols, 2*p.RowStride, 1), p.View(p.RowStride, p.Rows/2, p.Cols, 2*p.RowStride, 1)
}

func (a affineTransform[T]) forward(out, logDerivative, in, parameters, _ backend.Array[T]) {
	if shift, logScale := splitAffineParameters(parameters); a.inverse {
		backend.AffineInverse(out, logDerivative, in, shift, logScale)
	} else {
		backend.Affine(out, logDerivative, in, shift, logScale)
	}
}

func (a affineTransform[T]) backward(gradient, dParameters, dLogDet, u, parameters, _ backend.Array[T]) {
	dShift, dLogScale := splitAffineParameters(dParameters)
	if shift, logScale := splitAffineParameters(parameters); a.inverse {
		backend.AffineInverseBackward(gradient, dShift, dLogScale, dLogDet, u, shift, logScale)
	} else {
		backend.AffineBackward(gradient, dShift, dLogScale, dLogDet, u, shift, logScale)
	}
}

// A splineTransform is a rational-quadratic spline. Its parameters are the
// log-widths of its bins, their log-heights, and the log-derivatives at its inner
// knots. It saves the widths, the heights, and the total of each.
type splineTransform[T kernel.Float] struct {
	binCount int
	inverse  bool
}

func (s splineTransform[T]) countSavedRows() int { return 2*s.binCount + 2 }

func (s splineTransform[T]) forward(out, logDerivative, in, parameters, saved backend.Array[T]) {
	if s.inverse {
		backend.SplineInverse(out, logDerivative, in, saved, parameters, s.binCount)
	} else {
		backend.Spline(out, logDerivative, in, saved, parameters, s.binCount)
	}
}

func (s splineTransform[T]) backward(gradient, dParameters, dLogDet, u, parameters, saved backend.Array[T]) {
	if s.inverse {
		backend.SplineInverseBackward(gradient, dLogDet, u, dParameters, saved, parameters, s.binCount)
	} else {
		backend.SplineBackward(gradient, dLogDet, u, dParameters, saved, parameters, s.binCount)
	}
}
