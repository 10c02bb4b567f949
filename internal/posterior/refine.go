package posterior

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	maxRefinements = 100
	maxHalvings    = 12
	// Refinement ends after maxStalledIterations consecutive gains below minELBOGain per dimension.
	minELBOGain = 2e-3
	// Above maxDenseDimensions only scales are refined, as correlations cost dimensions³ per iteration.
	maxDenseDimensions = 256
	// Above maxFactorDimensions every Gaussian is diagonal, which bounds the size of a checkpoint.
	maxFactorDimensions = 1024
	// A Gaussian wider than maxWidth indicates a density with infinite mass.
	maxWidth = 1e12
)

// A refiner maximizes the ELBO of a Gaussian by damped natural-gradient steps. These are Newton
// steps on log p averaged over the Gaussian, so they are scale-invariant. Unlike the mode, they
// converge to the bulk of a funnel, and to a finite width along a direction without curvature.
type refiner struct {
	*target
	seed    uint64
	isDense bool // whether correlations are refined
}

// refine returns a Mode whose LogMass is -Inf if it finds no Gaussian within the support.
func (r refiner) refine(g Gaussian) Mode {
	current := Mode{g, math.Inf(-1)}
	for iteration, stalled := 0, 0; iteration < maxRefinements && stalled < maxStalledIterations && !current.isUnbounded() && r.err == nil; iteration++ {
		noise := r.drawNoise(iteration)
		logP, gradients := r.evaluateGradient(current.transformNoise(noise))
		elbo := stat.Mean(logP, nil) + current.computeEntropy()
		if !numeric.IsFinite(elbo + floats.Sum(gradients)) { // some draws left the support, or overflowed
			if current = (Mode{current.scaleBy(0.25), math.Inf(-1)}); slices.Max(current.factor.diagonal) < 1/maxWidth {
				break
			}
			continue
		}
		current = r.searchLine(Mode{current.Gaussian, elbo}, noise, gradients)
		if stalled++; math.Abs(current.LogMass-elbo) > min(minELBOGain*float64(r.dimensions), 0.5) {
			stalled = 0
		}
	}
	return current
}

func (g Gaussian) isUnbounded() bool { return slices.Max(g.ComputeSDs()) > maxWidth }

// searchLine takes the longest step that raises the ELBO on the given noise, if there is one.
func (r refiner) searchLine(m Mode, noise, gradients []float64) Mode {
	// In the whitened coordinates z, Stein's lemma gives -E[∇²log p] = -E[∇log p·zᵀ].
	whitened := m.factor.multiplyTransposed(gradients)
	floats.Scale(float64(r.dimensions)/float64(len(noise)), whitened)
	meanGradient, curvature := make([]float64, r.dimensions), computeCrossProducts(whitened, noise, r.dimensions, r.isDense)
	floats.Scale(-1, curvature)
	for row := range slices.Chunk(whitened, r.dimensions) {
		floats.Add(meanGradient, row)
	}
	for halvings := range maxHalvings {
		if next, ok := m.takeNaturalStep(meanGradient, curvature, math.Ldexp(0.75, -halvings)); ok {
			if elbo := stat.Mean(r.evaluate(next.transformNoise(noise)), nil) + next.computeEntropy(); elbo > m.LogMass {
				return Mode{next, elbo}
			}
		}
	}
	if floats.Norm(curvature, math.Inf(1)) > 1<<maxHalvings { // too wide for any step to be stable
		return Mode{m.scaleBy(0.25), math.Inf(-1)}
	}
	return m
}

// takeNaturalStep moves the precision by stepSize towards curvature, and the mean by Newton's rule.
// It returns false if the new precision is not positive definite.
func (g Gaussian) takeNaturalStep(gradient, curvature []float64, stepSize float64) (Gaussian, bool) {
	n := len(g.Mean)
	precision := floats.ScaleTo(make([]float64, len(curvature)), stepSize, curvature)
	diagonalStride := 1
	if len(precision) > n {
		diagonalStride = n + 1
	}
	for i := range n {
		precision[i*diagonalStride] += 1 - stepSize
	}
	change := factorizePrecision(precision, n)
	if change == nil {
		return g, false
	}
	next := g.factor.compose(change)
	return Gaussian{floats.AddScaledTo(make([]float64, n), g.Mean, stepSize, next.multiply(change.multiplyTransposed(gradient))), next}, true
}

// drawNoise returns antithetic draws whose covariance, or its diagonal, is exactly the identity.
// The averages are then exact for a Gaussian target, however ill-conditioned.
func (r refiner) drawNoise(iteration int) []float64 {
	pairCount := valueBatchSize / 2
	if r.isDense {
		pairCount = max(pairCount, 4*r.dimensions)
	}
	half := make([]float64, pairCount*r.dimensions)
	random.Normal(half, r.seed, "refine", iteration)
	if f := factorizePrecision(computeCrossProducts(half, half, r.dimensions, r.isDense), r.dimensions); f != nil {
		half = f.multiplyTransposed(half)
		floats.Scale(math.Sqrt(float64(pairCount)), half)
	}
	return append(half, floats.ScaleTo(make([]float64, len(half)), -1, half)...)
}
