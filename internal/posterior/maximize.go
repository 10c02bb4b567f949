package posterior

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/optimize"

	"github.com/sinkflow/sinkflow/internal/numeric"
)

const (
	// maxOptimizerEvaluations bounds one maximization. Refinement completes an unconverged one.
	maxOptimizerEvaluations = 300
	maxLineSearchTrials     = 40
	// A maximization ends after maxStalledIterations consecutive gains below minGain.
	minGain, maxStalledIterations = 1e-6, 3
	// The constants of the weak Wolfe conditions.
	sufficientDecrease, curvatureFraction = 1e-4, 0.9
)

// An optimizer minimizes -log p by L-BFGS. The caller evaluates its trial points, so that many
// optimizers share each batch. The line search is the bisection of Lewis and Overton (2013), which
// tolerates infinite values and kinks.
type optimizer struct {
	optimize.Location // the best point, with -log p and its gradient
	method            optimize.LBFGS
	direction, trial  []float64
	// The line search brackets the step length in (lower, upper).
	step, lower, upper float64
	start              optimize.Location // of the line search
	trialCount         int
	stalledIterations  int
}

// maximize returns the best point reached from each initial point at which log p and its gradient
// are finite, in descending order of log p. F holds -log p.
func maximize(t *target, initialPoints []float64) []optimize.Location {
	var optimizers []*optimizer
	for point := range slices.Chunk(initialPoints, t.dimensions) {
		optimizers = append(optimizers, &optimizer{trial: point, F: math.Inf(1), method: optimize.LBFGS{Store: 10}})
	}
	active := slices.Clone(optimizers)
	for evaluation := 0; evaluation < maxOptimizerEvaluations && len(active) > 0 && t.err == nil; evaluation++ {
		var trials []float64
		for _, o := range active {
			trials = append(trials, o.trial...)
		}
		logP, gradients := t.evaluateGradient(trials)
		floats.Scale(-1, gradients)
		running := active[:0]
		for i, o := range active {
			if o.update(optimize.Location{X: o.trial, F: -logP[i], Gradient: getRow(gradients, i, t.dimensions)}) {
				running = append(running, o)
			}
		}
		active = running
	}
	var optima []optimize.Location
	for _, o := range optimizers {
		if o.X != nil {
			optima = append(optima, o.Location)
		}
	}
	slices.SortStableFunc(optima, func(a, b optimize.Location) int { return cmp.Compare(a.F, b.F) })
	return optima
}

// update takes the evaluation of o.trial and sets the next one. It reports whether to continue.
func (o *optimizer) update(trial optimize.Location) bool {
	isValid := numeric.IsFinite(trial.F + floats.Sum(trial.Gradient))
	if isValid && trial.F < o.F {
		o.Location = trial
	}
	if o.direction == nil {
		o.direction = make([]float64, len(trial.X))
		return isValid && o.beginLineSearch(trial, o.method.InitDirection(&trial, o.direction))
	}
	derivative := floats.Dot(o.start.Gradient, o.direction)
	switch {
	case !isValid || trial.F > o.start.F+sufficientDecrease*o.step*derivative:
		o.upper = o.step
	case floats.Dot(trial.Gradient, o.direction) < curvatureFraction*derivative:
		o.lower = o.step
	default:
		if o.stalledIterations++; o.start.F-trial.F > minGain {
			o.stalledIterations = 0
		}
		return o.stalledIterations < maxStalledIterations && o.beginLineSearch(trial, o.method.NextDirection(&trial, o.direction))
	}
	switch {
	case math.IsInf(o.upper, 1):
		o.step *= 4
	case o.lower == 0:
		o.step /= 4
	default:
		o.step = (o.lower + o.upper) / 2
	}
	o.trialCount++
	o.setTrial()
	return o.trialCount < maxLineSearchTrials
}

// beginLineSearch reports whether o.direction is a descent direction at start.
func (o *optimizer) beginLineSearch(start optimize.Location, step float64) bool {
	o.start, o.step, o.lower, o.upper, o.trialCount = start, step, 0, math.Inf(1), 0
	o.setTrial()
	return floats.Dot(start.Gradient, o.direction) < -minGain*minGain && numeric.IsFinite(floats.Sum(o.trial))
}

func (o *optimizer) setTrial() {
	o.trial = floats.AddScaledTo(make([]float64, len(o.direction)), o.start.X, o.step, o.direction)
}

// approximateLaplace returns the Gaussian with the curvature of log p at x, by central differences
// of the gradient. If the curvature is not positive definite, or x has more than
// maxFactorDimensions elements, it returns a narrow Gaussian for refinement to widen, and false.
func approximateLaplace(t *target, x []float64) (Gaussian, bool) {
	if n := len(x); n <= maxFactorDimensions {
		getSpacing := func(i int) float64 { return 1e-6 * max(1, math.Abs(x[i])) }
		points := slices.Repeat(x, 2*n)
		for i := range n {
			points[i*n+i] -= getSpacing(i)
			points[(n+i)*n+i] += getSpacing(i)
		}
		_, gradients := t.evaluateGradient(points)
		curvature := floats.SubTo(make([]float64, n*n), gradients[:n*n], gradients[n*n:])
		for i := range n {
			floats.Scale(1/(2*getSpacing(i)), getRow(curvature, i, n))
		}
		symmetrize(curvature, n)
		if f := factorizePrecision(curvature, n); f != nil {
			return Gaussian{x, f}, true
		}
	}
	return newIsotropicGaussian(x, 0.01), false
}
