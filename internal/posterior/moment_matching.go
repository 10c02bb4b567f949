package posterior

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	// A Gaussian within maxGaussianKL nats of the target needs no moment matching.
	maxGaussianKL = 0.05
	// Moment matching takes matchingDraws from a Student-t with matchingDegreesOfFreedom.
	matchingDraws, matchingDegreesOfFreedom = 4096, 3
	matchingIterations                      = 6
	// matchingMargin widens the flow's initial Gaussian after moment matching.
	matchingMargin = 1.5
	// Moments are estimated from at least this many effective draws per dimension.
	minDrawsPerDimension = 20
)

// computeLogWeights returns log p - log g at count draws from g, up to a constant.
func (s *Search) computeLogWeights(t *target, g Gaussian, count int) []float64 {
	points := g.drawPoints(count, s.problem.Seed, "misfit", 0)
	logWeights := t.evaluate(points)
	floats.AddScaled(logWeights, 0.5, g.computeSquaredDistances(points))
	return logWeights
}

// widenToTarget moves g to the target's mean and covariance, with a margin. The Gaussian with the
// best ELBO covers one segment of a curved or branching target, and a flow contracts onto the
// target more reliably than it expands along it. In many dimensions g is returned unchanged.
func (s *Search) widenToTarget(g Gaussian) Gaussian {
	if EstimateKL(s.computeLogWeights(s.target, g, 1024)) < maxGaussianKL {
		return g
	}
	margin := 1.0
	for iteration := range matchingIterations {
		matched, ok := s.matchMoments(s.target, g, iteration, 0)
		if !ok {
			break
		}
		g, margin = matched.Gaussian, matchingMargin
	}
	return g.scaleBy(margin)
}

// fitAtBoundary fits a mode that the boundary of the support truncates, where the ELBO of every
// Gaussian is -Inf. Its LogMass is -Inf on failure.
func (s *Search) fitAtBoundary(t *target, g Gaussian) Mode {
	const maxFlattenings = 30
	mode := Mode{g, math.Inf(-1)}
	for iteration := range 2 * matchingIterations {
		matched, ok := s.matchMoments(t, mode.Gaussian, iteration, maxFlattenings)
		if !ok {
			break
		}
		mode = matched
	}
	return mode
}

// matchMoments is one iteration of adaptive importance sampling, with weights truncated as in
// Ionides (2008). While the effective sample size is too small it takes the square root of the
// weights, up to maxFlattenings times. LogMass is the importance estimate.
func (s *Search) matchMoments(t *target, g Gaussian, iteration, maxFlattenings int) (Mode, bool) {
	n := len(g.Mean)
	minSize := float64(n * minDrawsPerDimension)
	if minSize >= matchingDraws/4 {
		return Mode{}, false
	}
	proposal := mixture{[]Gaussian{g}, []float64{0}, matchingDegreesOfFreedom}
	points := proposal.drawPoints(matchingDraws, random.New(s.problem.Seed, "moment matching", iteration))
	logWeights := t.evaluate(points)
	floats.Sub(logWeights, proposal.computeLogDensities(points))
	logMass := floats.LogSumExp(logWeights) - math.Log(matchingDraws)
	for range maxFlattenings + 1 {
		weights, _ := normalizeWeights(logWeights)
		for i, weight := range weights {
			weights[i] = min(weight, 1/math.Sqrt(matchingDraws))
		}
		if computeEffectiveSize(weights) > minSize {
			mean, change := computeWeightedMoments(g.whiten(points), weights, n)
			if change == nil {
				break
			}
			return Mode{Gaussian{g.transformNoise(mean), g.factor.compose(change)}, logMass}, true
		}
		floats.Scale(0.5, logWeights)
	}
	return Mode{}, false
}

// computeWeightedMoments returns the mean of the rows and the factor of their covariance, which is
// nil if that is singular, and diagonal above maxDenseDimensions. It overwrites rows.
func computeWeightedMoments(rows, weights []float64, n int) ([]float64, *factor) {
	mean, sum := make([]float64, n), floats.Sum(weights)
	for i, weight := range weights {
		floats.AddScaled(mean, weight/sum, getRow(rows, i, n))
	}
	for i, weight := range weights {
		floats.Sub(getRow(rows, i, n), mean)
		floats.Scale(math.Sqrt(weight/sum), getRow(rows, i, n))
	}
	return mean, factorizeCovariance(computeCrossProducts(rows, rows, n, n <= maxDenseDimensions), n)
}

// reachesBoundary reports whether the density is 0 at any of count draws from g.
func (s *Search) reachesBoundary(t *target, g Gaussian, count int) bool {
	return slices.Contains(s.computeLogWeights(t, g, count), math.Inf(-1))
}
