package posterior

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// ChainDiagnostics describe the Markov chains. Each is the worst over all dimensions.
type ChainDiagnostics struct {
	// RHat is the split R-hat, and EffectiveSize the effective sample size, of the draws and of their
	// absolute deviations (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).
	RHat, EffectiveSize float64
	DivergentFraction   float64
}

// diagnoseChains takes the result of the latest drawChains.
func (m *sampler) diagnoseChains(draws []float64) ChainDiagnostics {
	n := m.target.dimensions
	column := make([]float64, len(draws)/n)
	d := ChainDiagnostics{EffectiveSize: float64(len(column)), DivergentFraction: float64(m.divergenceCount) / float64(m.iterationCount*chainCount)}
	for j := range n {
		copyColumn(column, draws, j, n)
		for range 2 {
			rHat, effectiveSize := computeConvergence(column)
			d.RHat, d.EffectiveSize = max(d.RHat, rHat), min(d.EffectiveSize, effectiveSize)
			mean := stat.Mean(column, nil)
			for i, x := range column {
				column[i] = math.Abs(x - mean)
			}
		}
	}
	return d
}

// computeConvergence returns the split R-hat and the effective sample size of values, which are
// laid out as [iteration][chain]. Autocorrelations are summed over Geyer's initial positive sequence.
func computeConvergence(values []float64) (rHat, effectiveSize float64) {
	length := len(values) / chainCount / 2
	halves, means := make([][]float64, 2*chainCount), make([]float64, 2*chainCount)
	for h := range halves {
		halves[h] = copyColumn(make([]float64, length), values[h/chainCount*length*chainCount:], h%chainCount, chainCount)
		means[h] = stat.Mean(halves[h], nil)
		floats.AddConst(-means[h], halves[h])
	}
	count := float64(length * len(halves))
	computeAutocovariance := func(lag int) (sum float64) {
		for _, half := range halves {
			sum += floats.Dot(half[lag:], half[:length-lag])
		}
		return sum / count
	}
	within := computeAutocovariance(0) * float64(length) / float64(length-1)
	if !(within > 0) {
		return math.MaxFloat64, 0
	}
	pooled := computeAutocovariance(0) + stat.Variance(means, nil)
	autocorrelationTime := -1.0
	for lag := 0; lag+1 < length; lag += 2 {
		pair := 2 - (2*within-computeAutocovariance(lag)-computeAutocovariance(lag+1))/pooled
		if pair <= 0 {
			break
		}
		autocorrelationTime += 2 * pair
	}
	return math.Sqrt(pooled / within), count / max(autocorrelationTime, 1)
}

// compareWithChains measures the disagreement between draws, of the given effective size, and the
// result of drawChains. At five quantiles of each dimension it takes the difference of the two
// cumulative probabilities. It returns the largest excess of one over four standard errors, and the
// largest standard error.
func compareWithChains(draws []float64, effectiveSize float64, chains []float64, n int) (discrepancy, maxError float64) {
	column, chainColumn := make([]float64, len(draws)/n), make([]float64, len(chains)/n)
	for j := range n {
		slices.Sort(copyColumn(column, draws, j, n))
		copyColumn(chainColumn, chains, j, n)
		for _, level := range []float64{0.05, 0.25, 0.5, 0.75, 0.95} {
			quantile, fractions := column[int(level*float64(len(column)))], make([]float64, chainCount)
			for i, x := range chainColumn {
				if x < quantile {
					fractions[i%chainCount] += chainCount / float64(len(chainColumn))
				}
			}
			mean, variance := stat.MeanVariance(fractions, nil)
			standardError := math.Sqrt(variance/chainCount + level*(1-level)/effectiveSize)
			discrepancy, maxError = max(discrepancy, math.Abs(mean-level)-4*standardError), max(maxError, standardError)
		}
	}
	return discrepancy, maxError
}
