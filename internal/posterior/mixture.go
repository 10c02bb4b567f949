package posterior

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat/distuv"
)

// A mixture is a mixture of multivariate Student-t distributions, each with the location and scale
// matrix of a Gaussian. Its heavy tails make it a safe proposal.
type mixture struct {
	components       []Gaussian
	logWeights       []float64 // normalised
	degreesOfFreedom float64
}

// newMixture weights each mode by its mass. The degrees of freedom grow with the dimension, which
// keeps the importance weights of a Gaussian target nearly equal.
func newMixture(modes []Mode) *mixture {
	m := &mixture{degreesOfFreedom: float64(4 + len(modes[0].Mean))}
	for _, mode := range modes {
		m.components, m.logWeights = append(m.components, mode.Gaussian), append(m.logWeights, mode.LogMass)
	}
	floats.AddConst(-floats.LogSumExp(m.logWeights), m.logWeights)
	return m
}

// drawPoints returns count draws in random order, stratified by component.
func (m *mixture) drawPoints(count int, rng *rand.Rand) []float64 {
	n, assignments := len(m.components[0].Mean), resampleSystematic(m.logWeights, count, rng)
	noise, chiSquared := make([]float64, count*n), distuv.ChiSquared{K: m.degreesOfFreedom, Src: rng}
	for row := range slices.Chunk(noise, n) {
		scale := math.Sqrt(m.degreesOfFreedom / chiSquared.Rand())
		for j := range row {
			row[j] = scale * rng.NormFloat64()
		}
	}
	return m.mapByComponent(noise, assignments, Gaussian.transformNoise)
}

// mapByComponent transforms each row by the component that it is assigned to.
func (m *mixture) mapByComponent(rows []float64, assignments []int, transform func(Gaussian, []float64) []float64) []float64 {
	if len(m.components) == 1 {
		return transform(m.components[0], rows)
	}
	n, result, members := len(m.components[0].Mean), make([]float64, len(rows)), make([][]int, len(m.components))
	for i, k := range assignments {
		members[k] = append(members[k], i)
	}
	for k, indices := range members {
		if len(indices) == 0 {
			continue
		}
		transformed := transform(m.components[k], gatherRows(rows, indices, n))
		for position, i := range indices {
			copy(getRow(result, i, n), getRow(transformed, position, n))
		}
	}
	return result
}

// computeJointLogDensities returns log(weight·density), with a row for each point and a column for
// each component.
func (m *mixture) computeJointLogDensities(points []float64) []float64 {
	n, nu, width := len(m.components[0].Mean), m.degreesOfFreedom, len(m.components)
	exponent := (nu + float64(n)) / 2
	numerator, _ := math.Lgamma(exponent)
	denominator, _ := math.Lgamma(nu / 2)
	joint := make([]float64, len(points)/n*width)
	for k, g := range m.components {
		constant := m.logWeights[k] + numerator - denominator - float64(n)*math.Log(nu*math.Pi)/2 - g.factor.computeLogDeterminant()
		for i, distance := range g.computeSquaredDistances(points) {
			joint[i*width+k] = constant - exponent*math.Log1p(distance/nu)
		}
	}
	return joint
}

func (m *mixture) computeLogDensities(points []float64) []float64 {
	var logDensities []float64
	for joint := range slices.Chunk(m.computeJointLogDensities(points), len(m.components)) {
		logDensities = append(logDensities, floats.LogSumExp(joint))
	}
	return logDensities
}

// normalizeWeights returns weights that sum to 1, and the log of the sum of exp(logWeights).
func normalizeWeights(logWeights []float64) (weights []float64, logSum float64) {
	largest := floats.Max(logWeights)
	weights = make([]float64, len(logWeights))
	for i, logWeight := range logWeights {
		weights[i] = math.Exp(logWeight - largest)
	}
	sum := floats.Sum(weights)
	floats.Scale(1/sum, weights)
	return weights, largest + math.Log(sum)
}

// computeEffectiveSize returns the effective sample size (Σw)²/Σw² of a weighted sample.
func computeEffectiveSize(weights []float64) float64 {
	sum := floats.Sum(weights)
	return sum * sum / floats.Dot(weights, weights)
}

// resampleSystematic returns count indices in random order, each in proportion to exp(logWeights).
func resampleSystematic(logWeights []float64, count int, rng *rand.Rand) []int {
	weights, _ := normalizeWeights(logWeights)
	indices, offset := make([]int, count), rng.Float64()
	index, cumulative := 0, weights[0]
	for i := range indices {
		for index < len(weights)-1 && cumulative <= (float64(i)+offset)/float64(count) {
			index++
			cumulative += weights[index]
		}
		indices[i] = index
	}
	rng.Shuffle(count, func(i, j int) { indices[i], indices[j] = indices[j], indices[i] })
	return indices
}
