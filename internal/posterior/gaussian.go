package posterior

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/random"
)

// A Gaussian is the distribution of Mean + L·z for standard normal z.
type Gaussian struct {
	Mean   []float64
	factor *factor // L
}

func newIsotropicGaussian(mean []float64, sd float64) Gaussian {
	return Gaussian{mean, &factor{diagonal: slices.Repeat([]float64{sd}, len(mean))}}
}

// GetCholeskyRows returns the first i+1 elements of each row i of L, or nil if L is diagonal.
func (g Gaussian) GetCholeskyRows() (rows [][]float64) {
	for i := range len(g.factor.lower) / len(g.Mean) {
		rows = append(rows, getRow(g.factor.lower, i, len(g.Mean))[:i+1])
	}
	return rows
}

// ComputeSDs returns the marginal standard deviations.
func (g Gaussian) ComputeSDs() []float64 {
	sds := slices.Clone(g.factor.diagonal)
	for i, row := range g.GetCholeskyRows() {
		sds[i] = floats.Norm(row, 2)
	}
	return sds
}

// transformNoise maps each row of standard normal noise to a draw.
func (g Gaussian) transformNoise(noise []float64) []float64 {
	points := g.factor.multiply(noise)
	for point := range slices.Chunk(points, len(g.Mean)) {
		floats.Add(point, g.Mean)
	}
	return points
}

// whiten is the inverse of transformNoise.
func (g Gaussian) whiten(points []float64) []float64 {
	centered := slices.Clone(points)
	for point := range slices.Chunk(centered, len(g.Mean)) {
		floats.Sub(point, g.Mean)
	}
	return g.factor.solve(centered)
}

// drawPoints returns count draws from the random stream of seed, purpose and step.
func (g Gaussian) drawPoints(count int, seed uint64, purpose string, step int) []float64 {
	noise := make([]float64, count*len(g.Mean))
	random.Normal(noise, seed, purpose, step)
	return g.transformNoise(noise)
}

// computeSquaredDistances returns the squared Mahalanobis distance of each point from the mean.
func (g Gaussian) computeSquaredDistances(points []float64) []float64 {
	distances := make([]float64, 0, len(points)/len(g.Mean))
	for z := range slices.Chunk(g.whiten(points), len(g.Mean)) {
		distances = append(distances, floats.Dot(z, z))
	}
	return distances
}

func (g Gaussian) computeDistance(point []float64) float64 {
	return math.Sqrt(g.computeSquaredDistances(point)[0])
}

// computeLogNormalizer returns minus the log density at the mean.
func (g Gaussian) computeLogNormalizer() float64 {
	return float64(len(g.Mean))*math.Log(2*math.Pi)/2 + g.factor.computeLogDeterminant()
}

func (g Gaussian) computeEntropy() float64 { return g.computeLogNormalizer() + float64(len(g.Mean))/2 }

// scaleBy multiplies every standard deviation by scale.
func (g Gaussian) scaleBy(scale float64) Gaussian {
	return Gaussian{g.Mean, g.factor.compose(newIsotropicGaussian(g.Mean, scale).factor)}
}

// matchMixtureMoments returns the Gaussian with the mean and covariance of an equal mixture of the
// modes. Above maxDenseDimensions it matches only the variances.
func matchMixtureMoments(modes []Mode) Gaussian {
	if len(modes) == 1 {
		return modes[0].Gaussian
	}
	n, weight := len(modes[0].Mean), 1/float64(len(modes))
	mean, variances := make([]float64, n), make([]float64, n)
	for _, m := range modes {
		floats.AddScaled(mean, weight, m.Mean)
	}
	var rows []float64 // the covariance is weight·rowsᵀ·rows
	for _, m := range modes {
		offset := floats.SubTo(make([]float64, n), m.Mean, mean)
		for i, sd := range m.ComputeSDs() {
			variances[i] += weight * (sd*sd + offset[i]*offset[i])
		}
		if n <= maxDenseDimensions {
			rows = slices.Concat(rows, offset, m.factor.multiply(makeIdentity(n)))
		}
	}
	if rows != nil {
		if f := factorizeCovariance(computeCrossProducts(rows, rows, n, true), n); f != nil {
			return Gaussian{mean, f}.scaleBy(math.Sqrt(weight))
		}
	}
	for i, variance := range variances {
		variances[i] = math.Sqrt(variance)
	}
	return Gaussian{mean, &factor{diagonal: variances}}
}

func makeIdentity(n int) []float64 {
	identity := make([]float64, n*n)
	for i := range n {
		identity[i*n+i] = 1
	}
	return identity
}
