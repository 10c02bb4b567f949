package posterior

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// estimateParetoK returns the shape of the upper tail of importance weights, as in Vehtari, Simpson,
// Gelman, Yao and Gabry (2024).
func estimateParetoK(weights []float64) float64 {
	sorted, n := slices.Sorted(slices.Values(weights)), float64(len(weights))
	floats.Scale(1/sorted[len(sorted)-1], sorted)
	tailLength := int(math.Ceil(min(n/5, 3*math.Sqrt(n))))
	excesses, cutoff := sorted[len(sorted)-tailLength:], sorted[len(sorted)-tailLength-1]
	if 1-cutoff < 1e-9 {
		return 0 // the weights differ only by rounding
	}
	for i, weight := range excesses {
		excesses[i] = max(weight-cutoff, 1e-300) // weights that underflow equal the cutoff
	}
	return fitParetoShape(excesses)
}

// fitParetoShape estimates a generalised Pareto shape from sorted positive numbers, as Zhang and
// Stephens (2009) do: it averages θ = -shape/scale over a grid, weighted by the profile likelihood.
func fitParetoShape(x []float64) float64 {
	n := float64(len(x))
	computeShape := func(theta float64) (sum float64) {
		for _, v := range x {
			sum += math.Log1p(-theta * v)
		}
		return sum / n
	}
	grid := make([]float64, 30+int(math.Sqrt(n)))
	logLikelihoods := make([]float64, len(grid))
	quartile := x[int(n/4+0.5)-1]
	for j := range grid {
		grid[j] = 1/x[len(x)-1] + (1-math.Sqrt(float64(len(grid))/(float64(j)+0.5)))/(3*quartile)
		k := computeShape(grid[j])
		logLikelihoods[j] = n * (math.Log(-grid[j]/k) - k - 1)
	}
	weights, _ := normalizeWeights(logLikelihoods)
	return (n*computeShape(floats.Dot(grid, weights)) + 10*0.5) / (n + 10) // a weak prior centred on 0.5
}
