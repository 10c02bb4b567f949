package preprocess

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/parallel"
	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	mixtureRestarts = 4
	maxEMIterations = 60
	emTolerance     = 1e-3 // nats per row
	// priorVariance, relative to a coordinate's own, counts as one row of each component.
	priorVariance = 1e-3
)

// selectMixture returns the Gaussian mixture with the lowest BIC, among those
// with diagonal or full covariances, for row-major points. It returns nil and +Inf if none fits.
func selectMixture(points []float64, dim, maxComponents int) (_ []Component, bic float64) {
	n := len(points) / dim
	if n == 0 {
		return nil, math.Inf(1)
	}
	transposed := kernel.NewMatrix(make([]float64, len(points)), dim, n)
	kernel.Transpose(transposed, kernel.NewMatrix(points, n, dim))
	best := &mixtureFit{bic: math.Inf(1)}
	for _, isDiagonal := range []bool{true, false}[:min(dim, 2)] {
		bestBIC, bestCount := math.Inf(1), 0
		for count := 1; count <= min(maxComponents, bestCount+3); count++ {
			fits := make([]*mixtureFit, min(count*count, mixtureRestarts))
			parallel.For(len(fits), func(restart int) {
				fits[restart] = fitMixture(points, transposed, count, isDiagonal, random.New(uint64(restart), "mixture start", count))
			})
			for _, fit := range fits {
				if fit.bic < bestBIC {
					bestBIC, bestCount = fit.bic, count
				}
				if fit.bic < best.bic {
					best = fit
				}
			}
		}
	}
	// A maximum-likelihood variance is too small for new rows. Scaling column j of the
	// factor by (N+1)/(N-p-3), for p predictors, gives the expected predictive variance.
	for _, c := range best.components {
		size := c.Weight * float64(n)
		for _, row := range c.Cholesky {
			for j := range row {
				row[j] *= math.Sqrt((size + 1) / max(size-float64(j)-3, 1))
			}
		}
	}
	return best.components, best.bic
}

// A mixtureFit is one run of expectation maximization. Its matrices have one column per point.
type mixtureFit struct {
	points           kernel.Matrix[float64] // by coordinate
	responsibilities kernel.Matrix[float64] // by component
	scratch          kernel.Matrix[float64] // by coordinate, plus one row
	variances        []float64              // of all points, by coordinate
	isDiagonal       bool
	components       []Component
	bic              float64 // +Inf if the fit is degenerate
}

func fitMixture(rows []float64, points kernel.Matrix[float64], count int, isDiagonal bool, rng *rand.Rand) *mixtureFit {
	dim, n := points.Rows, points.Cols
	f := &mixtureFit{
		points: points, isDiagonal: isDiagonal, components: make([]Component, count), bic: math.Inf(1),
		responsibilities: kernel.NewMatrix(make([]float64, count*n), count, n), scratch: kernel.NewMatrix(make([]float64, (dim+1)*n), dim+1, n),
	}
	for j := range dim {
		kernel.Shift(f.scratch.Row(0), points.Row(j), -kernel.Sum(points.Row(j))/float64(n))
		f.variances = append(f.variances, kernel.Dot(f.scratch.Row(0), f.scratch.Row(0))/float64(n))
	}
	f.initialize(rows, rng)
	logLikelihood := math.Inf(-1)
	for range maxEMIterations {
		for k := range f.components {
			if !f.updateComponent(k) {
				return f
			}
		}
		previous := logLikelihood
		if logLikelihood = f.updateResponsibilities(); count == 1 || !(logLikelihood-previous > emTolerance*float64(n)) {
			break
		}
	}
	componentSize := 1 + 2*dim
	if !isDiagonal {
		componentSize += dim * (dim - 1) / 2
	}
	if numeric.IsFinite(logLikelihood) {
		f.bic = float64(count*componentSize-1)*math.Log(float64(n)) - 2*logLikelihood
	}
	return f
}

// initialize assigns each point to the nearest of the centers that k-means++ seeding selects.
func (f *mixtureFit) initialize(rows []float64, rng *rand.Rand) {
	dim, n := f.points.Rows, f.points.Cols
	distances, assignments := slices.Repeat([]float64{math.Inf(1)}, n), make([]int, n)
	center := rng.IntN(n)
	for k := range f.components {
		for i := range n {
			if distance := kernel.SquaredDistance(rows[i*dim:][:dim], rows[center*dim:][:dim]); distance < distances[i] {
				distances[i], assignments[i] = distance, k
			}
		}
		cumulative := floats.CumSum(f.scratch.Row(0), distances)
		center, _ = slices.BinarySearch(cumulative[:n-1], rng.Float64()*cumulative[n-1])
	}
	for i, k := range assignments {
		f.responsibilities.Row(k)[i] = 1
	}
}

// updateComponent is the M step for component k. It returns false if the component is degenerate.
func (f *mixtureFit) updateComponent(k int) bool {
	dim, weights := f.points.Rows, f.responsibilities.Row(k)
	size, weighted, minSize := kernel.Sum(weights), f.scratch.Row(dim), 5.0
	if !f.isDiagonal {
		minSize += float64(dim)
	}
	if !(size >= minSize) {
		return false
	}
	c := Component{Weight: size / float64(len(weights)), Mean: make([]float64, dim), Cholesky: make([][]float64, dim)}
	for j := range dim {
		c.Mean[j] = kernel.Dot(weights, f.points.Row(j)) / size
		kernel.Shift(f.scratch.Row(j), f.points.Row(j), -c.Mean[j])
		kernel.Mul(weighted, weights, f.scratch.Row(j))
		var row []float64
		for i := 0; i < j && !f.isDiagonal; i++ {
			covariance := kernel.Dot(weighted, f.scratch.Row(i)) / size
			row = append(row, (covariance-floats.Dot(row, c.Cholesky[i][:i]))/c.Cholesky[i][i])
		}
		variance := (kernel.Dot(weighted, f.scratch.Row(j))+priorVariance*f.variances[j])/size - floats.Dot(row, row)
		if !(variance > 0) {
			return false
		}
		c.Cholesky[j] = append(row, math.Sqrt(variance))
	}
	f.components[k] = c
	return true
}

// updateResponsibilities is the E step. It returns the log-likelihood.
func (f *mixtureFit) updateResponsibilities() (logLikelihood float64) {
	dim := f.points.Rows
	for k, c := range f.components {
		logTerms, logNormalizer := f.responsibilities.Row(k), math.Log(c.Weight)-float64(dim)*logSqrtTwoPi
		clear(logTerms)
		for j, row := range c.Cholesky { // forward substitution, for all points at once
			residuals, last := f.scratch.Row(j), len(row)-1
			kernel.Shift(residuals, f.points.Row(j), -c.Mean[j])
			for i, coefficient := range row[:last] {
				kernel.Axpy(residuals, f.scratch.Row(i), -coefficient)
			}
			kernel.Scale(residuals, residuals, 1/row[last])
			kernel.AddSquares(logTerms, residuals)
			logNormalizer -= math.Log(row[last])
		}
		kernel.Scale(logTerms, logTerms, -0.5)
		kernel.Shift(logTerms, logTerms, logNormalizer)
	}
	maxima, totals := f.scratch.Row(0), f.scratch.Row(1)
	copy(maxima, f.responsibilities.Row(0))
	for k := range f.components {
		for i, logTerm := range f.responsibilities.Row(k) {
			maxima[i] = max(maxima[i], logTerm)
		}
	}
	clear(totals)
	for k := range f.components {
		terms := f.responsibilities.Row(k)
		kernel.Sub(terms, terms, maxima)
		kernel.Exp(terms, terms)
		kernel.Add(totals, totals, terms)
	}
	for k := range f.components {
		kernel.Div(f.responsibilities.Row(k), f.responsibilities.Row(k), totals)
	}
	kernel.Log(totals, totals)
	return kernel.Sum(maxima) + kernel.Sum(totals)
}
