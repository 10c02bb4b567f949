package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

const lbfgsDepth = 8

// An lbfgsHistory holds the correction pairs of L-BFGS (Nocedal 1980), newest
// first, for the maximisation of a concave function.
type lbfgsHistory struct {
	count   int
	pairs   [lbfgsDepth + 1]correctionPair // the last is scratch
	scratch []float64
}

type correctionPair struct {
	step               []float64 // Nocedal's s
	gradientDifference []float64 // Nocedal's y: the previous gradient minus the new one
	curvature          float64   // s·y
}

func (h *lbfgsHistory) reset() { h.count = 0 }

// addPair records the step from previousPoint to point, unless its curvature is not positive.
func (h *lbfgsHistory) addPair(point, previousPoint, gradient, previousGradient []float64) {
	pair := &h.pairs[lbfgsDepth]
	pair.step, pair.gradientDifference = resize(pair.step, len(point)), resize(pair.gradientDifference, len(point))
	kernel.Sub(pair.step, point, previousPoint)
	kernel.Sub(pair.gradientDifference, previousGradient, gradient)
	if pair.curvature = kernel.Dot(pair.step, pair.gradientDifference); pair.curvature > 0 {
		if h.count > 0 {
			pair.conjugate(&h.pairs[0])
		}
		newest := *pair
		copy(h.pairs[1:], h.pairs[:])
		h.pairs[0], h.count = newest, min(h.count+1, lbfgsDepth)
	}
}

// conjugate removes from p its component along previous, if the function is nearly quadratic
// along both (Vlček and Lukšan 2013). The pairs are then those of exact line searches, with
// which L-BFGS converges as conjugate gradients do.
func (p *correctionPair) conjugate(previous *correctionPair) {
	forward, backward := kernel.Dot(p.step, previous.gradientDifference), kernel.Dot(previous.step, p.gradientDifference)
	scale := p.curvature * previous.curvature
	if (forward-backward)*(forward-backward) >= 1e-3*scale || forward*backward > 0.99*scale {
		return
	}
	kernel.Axpy(p.step, previous.step, -forward/previous.curvature)
	kernel.Axpy(p.gradientDifference, previous.gradientDifference, -backward/previous.curvature)
	p.curvature -= forward * backward / previous.curvature
}

// computeDirection sets direction to the estimated inverse Hessian times gradient.
// The initial estimate is precondition, scaled to fit the newest pair.
func (h *lbfgsHistory) computeDirection(direction, gradient []float64, precondition func([]float64)) {
	var alpha [lbfgsDepth]float64
	copy(direction, gradient)
	for i, pair := range h.pairs[:h.count] {
		alpha[i] = kernel.Dot(pair.step, direction) / pair.curvature
		kernel.Axpy(direction, pair.gradientDifference, -alpha[i])
	}
	precondition(direction)
	if newest := h.pairs[0]; h.count > 0 {
		h.scratch = append(h.scratch[:0], newest.gradientDifference...)
		precondition(h.scratch)
		kernel.Scale(direction, direction, newest.curvature/kernel.Dot(h.scratch, newest.gradientDifference))
	}
	for i := h.count - 1; i >= 0; i-- {
		pair := h.pairs[i]
		kernel.Axpy(direction, pair.step, alpha[i]-kernel.Dot(pair.gradientDifference, direction)/pair.curvature)
	}
}
