package preprocess

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mathext"
)

// A scalarMixture is a one-dimensional Gaussian mixture with the distribution function F.
type scalarMixture struct {
	logWeights, means, sds, logSDs []float64 // by component; the weights sum to 1
	logTerms                       []float64 // scratch
}

// newScalarMixture returns the marginal mixture of the first coordinate of components.
func newScalarMixture(components []Component) scalarMixture {
	m := scalarMixture{logTerms: make([]float64, len(components))}
	for _, c := range components {
		m.logWeights, m.means, m.sds = append(m.logWeights, math.Log(c.Weight)), append(m.means, c.Mean[0]), append(m.sds, c.Cholesky[0][0])
		m.logSDs = append(m.logSDs, math.Log(c.Cholesky[0][0]))
	}
	return m
}

// evaluate returns z = Φ⁻¹(F(x)) and log dz/dx.
func (m *scalarMixture) evaluate(x float64) (z, logDerivative float64) {
	if len(m.means) == 1 {
		return (x - m.means[0]) / m.sds[0], -m.logSDs[0]
	}
	// The smaller tail probability keeps its precision.
	if logProbability := m.computeLogTail(x, 1); logProbability < -math.Ln2 {
		z = invertLogNormalCDF(logProbability)
	} else {
		z = -invertLogNormalCDF(m.computeLogTail(x, -1))
	}
	for k, mean := range m.means {
		residual := (x - mean) / m.sds[k]
		m.logTerms[k] = m.logWeights[k] - residual*residual/2 - m.logSDs[k]
	}
	return z, floats.LogSumExp(m.logTerms) + z*z/2
}

// computeLogTail returns the log-probability below x for sign 1, and above x for sign -1.
func (m *scalarMixture) computeLogTail(x, sign float64) float64 {
	for k, mean := range m.means {
		m.logTerms[k] = m.logWeights[k] + computeLogNormalCDF(sign*(x-mean)/m.sds[k])
	}
	return floats.LogSumExp(m.logTerms)
}

// invert solves evaluate(x) = z by Newton's method within a bisection bracket.
// The root lies between the components' own quantiles.
func (m *scalarMixture) invert(z float64) float64 {
	const maxIterations, tolerance = 100, 1e-10
	lower, upper := math.Inf(1), math.Inf(-1)
	for k, mean := range m.means {
		lower, upper = min(lower, mean+m.sds[k]*z), max(upper, mean+m.sds[k]*z)
	}
	likeliest := floats.MaxIdx(m.logWeights)
	x, previousError := m.means[likeliest]+m.sds[likeliest]*z, math.Inf(1)
	for i := 0; i < maxIterations && lower < upper; i++ {
		actual, logDerivative := m.evaluate(x)
		if math.Abs(actual-z) < tolerance {
			break
		}
		if actual < z {
			lower = x
		} else {
			upper = x
		}
		if x -= (actual - z) * math.Exp(-logDerivative); !(x > lower && x < upper) || math.Abs(actual-z) > previousError/2 {
			x = (lower + upper) / 2
		}
		previousError = math.Abs(actual - z)
	}
	return x
}

var logSqrtTwoPi = math.Log(2*math.Pi) / 2

// computeLogNormalCDF returns log Φ(z), by the asymptotic series where Φ would underflow.
func computeLogNormalCDF(z float64) float64 {
	if z > -36 {
		return math.Log(math.Erfc(-z/math.Sqrt2) / 2)
	}
	r := 1 / (z * z)
	return -z*z/2 - math.Log(-z) - logSqrtTwoPi + math.Log1p(r*(-1+r*(3-15*r)))
}

// invertLogNormalCDF returns the z for which log Φ(z) = logProbability.
func invertLogNormalCDF(logProbability float64) float64 {
	if logProbability > -650 {
		return mathext.NormalQuantile(min(math.Exp(logProbability), 1))
	}
	z := -math.Sqrt(-2 * logProbability)
	for range 5 { // Newton's method, with d log Φ/dz ≈ -z - 1/z
		z += (computeLogNormalCDF(z) - logProbability) / (z + 1/z)
	}
	return z
}
