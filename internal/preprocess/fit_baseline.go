package preprocess

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train/data"
)

const (
	// A table gets a baseline if it has at most maxMixtureRows rows, or fewer than
	// minRowsPerMoment rows per squared column. With more, the flow alone fits better.
	maxMixtureRows, minRowsPerMoment = 2000, 40
	maxMixtureComponents             = 16
	// These limits bound the time, and the size of the checkpoint header.
	maxBaselineDim, maxBaselineConditions, maxBaselineCoefficients = 128, 600, 20_000
)

// fitBaseline sets Baseline from distinct training rows, if the table is small.
func (c *Columns) fitBaseline(table *data.Table, rows []int32) error {
	t, err := Compile(c)
	if err != nil {
		return err
	}
	n, width := len(rows), t.Dim+t.GivenWidth
	isLarge := n > maxMixtureRows && (n >= minRowsPerMoment*width*width || table.Rows() > 2*maxTieRows && table.Rows() >= minRowsPerMoment*width*width)
	if isLarge || n < 10 || t.Dim == 0 || t.Dim > maxBaselineDim {
		return nil
	}
	encoded, err := EncodeTable[float64](t, table, rows, random.New(0, "baseline jitter", 0))
	if err != nil {
		return err
	}
	// A mixture of residuals would only distort a conditional distribution.
	maxComponents := 1
	if n <= maxMixtureRows && t.GivenCount == 0 {
		maxComponents = maxMixtureComponents
	}
	baseline, bic := fitJointMixture(t, *encoded, maxComponents)
	if c.Baseline = baseline; n > maxMixtureRows {
		return nil
	}
	if marginals, marginalBIC := normalizeMarginals(t, encoded); marginals != nil {
		if copula, copulaBIC := fitJointMixture(t, *encoded, maxComponents); marginalBIC+copulaBIC < bic {
			c.Baseline, copula.Marginals = copula, marginals
		}
	}
	return nil
}

// fitJointMixture returns a baseline without marginals and its BIC, or nil and +Inf.
func fitJointMixture(t *Transform, e EncodedRows[float64], maxComponents int) (baseline *Baseline, bic float64) {
	baseline, e.Targets = &Baseline{}, slices.Clone(e.Targets)
	if t.GivenWidth > 0 && t.GivenWidth <= maxBaselineConditions && t.GivenWidth*t.Dim <= maxBaselineCoefficients {
		baseline.Coefficients = subtractRegression(t, &e)
	}
	imputeInactive(t, &e)
	if baseline.Components, bic = selectMixture(e.Targets, t.Dim, maxComponents); baseline.Components == nil {
		return nil, bic
	}
	return baseline, bic
}

// normalizeMarginals maps each coordinate that is not normal to a standard normal, in place.
// It returns the mixtures that do so and their contribution to the BIC, or nil if all are normal.
func normalizeMarginals(t *Transform, e *EncodedRows[float64]) (marginals [][]Component, bic float64) {
	identity, isIdentity := []Component{{Weight: 1, Mean: []float64{0}, Cholesky: [][]float64{{1}}}}, true
	for j := range t.Dim {
		rows := listActiveRows(t, e, j)
		components, _ := selectMixture(gatherCoordinate(t, e, j, rows), 1, maxMixtureComponents)
		if len(components) < 2 {
			marginals = append(marginals, identity)
			continue
		}
		marginals, isIdentity = append(marginals, components), false
		mixture := newScalarMixture(components)
		bic += 2 * float64(3*len(components)-3) // as in the AIC, because the BIC underfits a marginal for prediction
		for _, i := range rows {
			z, logDerivative := mixture.evaluate(e.Targets[i*t.Dim+j])
			e.Targets[i*t.Dim+j], bic = z, bic-2*logDerivative
		}
	}
	if isIdentity {
		return nil, 0
	}
	return marginals, bic
}

func gatherCoordinate(t *Transform, e *EncodedRows[float64], coordinate int, rows []int) []float64 {
	values := make([]float64, len(rows))
	for k, i := range rows {
		values[k] = e.Targets[i*t.Dim+coordinate]
	}
	return values
}

// listActiveRows returns the rows in which a coordinate is active.
func listActiveRows(t *Transform, e *EncodedRows[float64], coordinate int) (rows []int) {
	for i := range e.Count {
		if t.IsActive(coordinate, e.Given[i*t.GivenWidth:]) {
			rows = append(rows, i)
		}
	}
	return rows
}

// imputeInactive fills the inactive coordinates with normal draws that match the active ones.
func imputeInactive(t *Transform, e *EncodedRows[float64]) {
	rng := random.New(0, "baseline imputation", 0)
	for j := 0; j < t.Dim && t.Masks != nil; j++ {
		values := gatherCoordinate(t, e, j, listActiveRows(t, e, j))
		mean, sd := 0.0, 1.0
		if len(values) > 2 {
			mean, sd = stat.MeanStdDev(values, nil)
		}
		for i := range e.Count {
			if !t.IsActive(j, e.Given[i*t.GivenWidth:]) {
				e.Targets[i*t.Dim+j] = mean + sd*rng.NormFloat64()
			}
		}
	}
}

// subtractRegression replaces each active coordinate by its residual from a ridge
// regression on the flow's conditions, and returns the coefficients.
func subtractRegression(t *Transform, e *EncodedRows[float64]) (coefficients [][]float64) {
	var completeDesign *ridgeDesign // shared by the coordinates that are always active
	for j := range t.Dim {
		rows, design := listActiveRows(t, e, j), completeDesign
		if len(rows) < e.Count || design == nil {
			if design = newRidgeDesign(e.Given, t.GivenWidth, rows); len(rows) == e.Count {
				completeDesign = design
			}
		}
		if design == nil {
			coefficients = append(coefficients, make([]float64, t.GivenWidth))
			continue
		}
		y := gatherCoordinate(t, e, j, rows)
		row, inflation := design.solve(y)
		for k, i := range rows {
			y[k] -= floats.Dot(row, e.Given[i*t.GivenWidth:][:t.GivenWidth])
		}
		mean := stat.Mean(y, nil)
		for k, i := range rows {
			e.Targets[i*t.Dim+j] = mean + inflation*(y[k]-mean)
		}
		coefficients = append(coefficients, row)
	}
	return coefficients
}

// A ridgeDesign is a centered design matrix X with the eigendecomposition of XᵀX.
type ridgeDesign struct {
	centered     *mat.Dense
	eigenvalues  []float64
	eigenvectors mat.Dense
}

// newRidgeDesign returns nil if there are too few rows.
func newRidgeDesign(conditions []float64, width int, rows []int) *ridgeDesign {
	if len(rows) < 10 {
		return nil
	}
	d, means := &ridgeDesign{centered: mat.NewDense(len(rows), width, nil)}, make([]float64, width)
	for _, i := range rows {
		floats.AddScaled(means, 1/float64(len(rows)), conditions[i*width:][:width])
	}
	for k, i := range rows {
		floats.SubTo(d.centered.RawRowView(k), conditions[i*width:][:width], means)
	}
	var gram mat.SymDense
	var eigen mat.EigenSym
	if gram.SymOuterK(1, d.centered.T()); !eigen.Factorize(&gram, true) {
		return nil
	}
	d.eigenvalues = eigen.Values(nil)
	eigen.VectorsTo(&d.eigenvectors)
	return d
}

// solve returns the ridge coefficients whose penalty minimizes the generalized
// cross-validation error, and the ratio of out-of-sample to in-sample residuals.
func (d *ridgeDesign) solve(y []float64) (coefficients []float64, inflation float64) {
	n := float64(len(y))
	var correlations, projections mat.VecDense
	correlations.MulVec(d.centered.T(), mat.NewVecDense(len(y), y))
	projections.MulVec(d.eigenvectors.T(), &correlations)
	totalSquares := n * stat.PopVariance(y, nil)

	bestPenalty, bestError, inflation := math.Inf(1), totalSquares, 1.0
	for penalty := 1e-7 * n; penalty < 100*n; penalty *= 2 {
		residualSquares, freedom := totalSquares, n-1
		for i, eigenvalue := range d.eigenvalues {
			shrinkage := 1 / (max(eigenvalue, 0) + penalty)
			residualSquares -= projections.AtVec(i) * projections.AtVec(i) * shrinkage * (2 - eigenvalue*shrinkage)
			freedom -= eigenvalue * shrinkage
		}
		ratio := (n - 1) / freedom
		if validationError := residualSquares * ratio * ratio; freedom > n/5 && validationError < bestError {
			bestPenalty, bestError, inflation = penalty, validationError, ratio
		}
	}
	for i, eigenvalue := range d.eigenvalues {
		projections.SetVec(i, projections.AtVec(i)/(max(eigenvalue, 0)+bestPenalty))
	}
	correlations.MulVec(&d.eigenvectors, &projections)
	return correlations.RawVector().Data, inflation
}
