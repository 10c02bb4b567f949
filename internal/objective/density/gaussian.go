package density

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distmv"

	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/models"
)

// maxGaussianWidth limits the reference Gaussian, whose cost is cubic in the columns.
const maxGaussianWidth = 500

// computeGaussianScore fits a Gaussian whose mean is linear in the conditions, and returns its mean
// log-density of the evaluated rows. It reports false if there is no such Gaussian, or if the
// model assigns probabilities, which are not comparable with a density.
func computeGaussianScore(columns *models.Columns, training, evaluated dataset.Rows) (float64, bool) {
	d, width := len(columns.Targets), columns.GivenWidth()
	isIncomparable := func(c models.Column) bool {
		return !c.HasCoordinate() || c.Frequencies != nil || c.Integer && c.Step > 1
	}
	if slices.ContainsFunc(columns.Targets, isIncomparable) || d+width > maxGaussianWidth || training.N <= d {
		return 0, false
	}
	scales, logScale := make([]float64, d), 0.0
	for j := range scales {
		_, scales[j] = dataset.ComputeMoments(training.Targets, d, j, nil)
		logScale += math.Log(scales[j])
	}
	// The joint Gaussian of conditions and targets, less that of the conditions alone.
	buildJointMatrix := func(r dataset.Rows) *mat.Dense {
		m, given := mat.NewDense(r.N, width+d, nil), make([]float64, r.N*width)
		if width > 0 && models.EncodeGiven(columns, given, r.Given) == nil {
			m.Copy(mat.NewDense(r.N, width, given))
		}
		// Columns of very different sizes would make the covariance look singular.
		for i, v := range r.Targets {
			m.Set(i/d, width+i%d, v/scales[i%d])
		}
		return m
	}
	x, mean := buildJointMatrix(training), make([]float64, width+d)
	var weights []float64 // gonum reads weights as counts, so they must sum to the rows
	if training.Weights != nil {
		weights = slices.Clone(training.Weights)
		floats.Scale(float64(training.N)/floats.Sum(weights), weights)
	}
	for j := range mean {
		mean[j] = stat.Mean(mat.Col(nil, j, x), weights)
	}
	var covariance mat.SymDense
	stat.CovarianceMatrix(&covariance, x, weights)
	for j := range width {
		covariance.SetSym(j, j, covariance.At(j, j)+1e-6) // the columns of a text sum to 1
	}
	jointNormal, ok := distmv.NewNormal(mean, &covariance, nil)
	var conditions *distmv.Normal
	if ok && width > 0 {
		conditions, ok = distmv.NewNormal(mean[:width], covariance.SliceSym(0, width), nil)
	}
	if !ok {
		return 0, false
	}
	x, scores := buildJointMatrix(evaluated), make([]float64, evaluated.N)
	for i := range scores {
		if scores[i] = jointNormal.LogProb(x.RawRowView(i)); width > 0 {
			scores[i] -= conditions.LogProb(x.RawRowView(i)[:width])
		}
	}
	score := stat.Mean(scores, evaluated.Weights) - logScale
	return score, !math.IsNaN(score)
}
