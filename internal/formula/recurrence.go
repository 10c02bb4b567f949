package formula

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A recurrenceStage computes h[t] = x[t] + Σ bⱼ[t]·h[t-j], for the arguments x, b₁, b₂ and so on.
// The rows are sequential, and the draws are vectorised.
type recurrenceStage[T kernel.Float] struct {
	stage        *stage[T]
	coefficients []backend.Array[T]
	scratch      backend.Array[T] // the gradient in one coefficient
}

func newRecurrenceStage[T kernel.Float](s *stage[T]) *recurrenceStage[T] {
	r := &recurrenceStage[T]{stage: s, scratch: backend.NewArray[T](nil, s.length, s.out.Cols)}
	for range s.args[1:] {
		r.coefficients = append(r.coefficients, backend.NewArray[T](nil, s.length, s.out.Cols))
	}
	return r
}

func (r *recurrenceStage[T]) evaluate(bool) {
	s := r.stage
	s.loaders[0].loadTile(s.out, s.inputs, 0)
	for j, coefficient := range r.coefficients {
		s.loaders[j+1].loadTile(coefficient, s.inputs, 0)
	}
	h, lanes := s.out.Slice(), s.out.Cols
	for t := range s.length {
		for j := range min(t, len(r.coefficients)) {
			kernel.AddMul(h[t*lanes:][:lanes], r.coefficients[j].Slice()[t*lanes:][:lanes], h[(t-j-1)*lanes:][:lanes])
		}
	}
}

// addGradients runs the adjoint recurrence in dOut, from the last row to the first.
func (r *recurrenceStage[T]) addGradients() {
	s := r.stage
	adjoint, lanes := s.dOut.Slice(), s.out.Cols
	for t := s.length - 1; t > 0; t-- {
		for j := range min(t, len(r.coefficients)) {
			kernel.AddMul(adjoint[(t-j-1)*lanes:][:lanes], r.coefficients[j].Slice()[t*lanes:][:lanes], adjoint[t*lanes:][:lanes])
		}
	}
	s.scatterers[0].scatterTile(s.gradients, s.dOut, 0)
	for lag := 1; lag <= len(r.coefficients) && lag < s.length; lag++ {
		clear(r.scratch.Slice()[:lag*lanes])
		backend.Mul(r.scratch.RowRange(lag, s.length), s.dOut.RowRange(lag, s.length), s.out.RowRange(0, s.length-lag))
		s.scatterers[lag].scatterTile(s.gradients, r.scratch, 0)
	}
}
