package preprocess

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// A Baseline is a Gaussian mixture for the residuals of a linear regression of the
// coordinates on the flow's conditions. The codec maps it to a standard normal, so
// an untrained flow equals the baseline and training only has to improve on it.
type Baseline struct {
	// Marginals is nil, or has a one-dimensional mixture for each coordinate, which
	// first maps that coordinate to a standard normal, as in a Gaussian copula.
	Marginals [][]Component `json:"marginals,omitempty"`
	// Coefficients is nil, or has one row per coordinate with one entry per flow condition.
	Coefficients [][]float64 `json:"coefficients,omitempty"`
	Components   []Component `json:"components"`
}

// A Component is one Gaussian of a mixture.
type Component struct {
	Weight float64   `json:"weight"`
	Mean   []float64 `json:"mean"`
	// Cholesky holds the rows of the covariance factor, each ending on the diagonal.
	// A diagonal factor has one entry per row.
	Cholesky [][]float64 `json:"cholesky"`
}

func (b *Baseline) check(dim, givenWidth int) error {
	if b == nil {
		return nil
	}
	isValid := dim > 0 && isValidMixture(b.Components, dim) &&
		(b.Coefficients == nil || len(b.Coefficients) == dim) && (b.Marginals == nil || len(b.Marginals) == dim) &&
		!slices.ContainsFunc(b.Coefficients, func(row []float64) bool { return len(row) != givenWidth }) &&
		!slices.ContainsFunc(b.Marginals, func(marginal []Component) bool { return !isValidMixture(marginal, 1) })
	if !isValid {
		return errors.New("the baseline needs positive weights, and means, factors and coefficients that match the columns")
	}
	return nil
}

func isValidMixture(components []Component, dim int) bool {
	isValid := len(components) > 0
	for _, c := range components {
		isValid = isValid && c.Weight > 0 && len(c.Mean) == dim && len(c.Cholesky) == dim
		for j, row := range c.Cholesky {
			isValid = isValid && len(row) >= 1 && len(row) <= j+1 && row[len(row)-1] > 0
		}
	}
	return isValid
}

// predict returns the mean and standard deviation of coordinate j, given the
// standardized residuals of the earlier coordinates.
func (c *Component) predict(j int, residuals []float64) (mean, sd float64) {
	row := c.Cholesky[j]
	last := len(row) - 1
	return c.Mean[j] + floats.Dot(row[:last], residuals[j-last:j]), row[last]
}

// A mixtureMap is the Rosenblatt transform of a Baseline: coordinate j becomes
// Φ⁻¹(F(xⱼ | earlier coordinates)), where F is a one-dimensional Gaussian mixture.
// An inactive coordinate is skipped, as if it were at each component's mean.
type mixtureMap struct {
	*Transform
	scalarMixture     // of the current coordinate, given the earlier ones
	marginals         []scalarMixture
	residuals         [][]float64 // standardized, by component and coordinate
	conditionalLogSDs [][]float64 // likewise
}

func newMixtureMap(t *Transform) *mixtureMap {
	m := &mixtureMap{Transform: t, scalarMixture: newScalarMixture(t.baseline.Components)}
	for _, c := range t.baseline.Components {
		logSDs := make([]float64, t.Dim)
		for j, row := range c.Cholesky {
			logSDs[j] = math.Log(row[len(row)-1])
		}
		m.residuals, m.conditionalLogSDs = append(m.residuals, make([]float64, t.Dim)), append(m.conditionalLogSDs, logSDs)
	}
	for _, marginal := range t.baseline.Marginals {
		m.marginals = append(m.marginals, newScalarMixture(marginal))
	}
	return m
}

// toNormal transforms x in place, and returns the log-determinant.
func (m *mixtureMap) toNormal(x, conditions []float64) (logDet float64) {
	m.forEachCoordinate(conditions, func(j int) float64 {
		value, marginalLogDerivative := x[j], 0.0
		if m.marginals != nil {
			value, marginalLogDerivative = m.marginals[j].evaluate(value)
		}
		z, logDerivative := m.evaluate(value)
		x[j], logDet = z, logDet+marginalLogDerivative+logDerivative
		return value
	})
	return logDet
}

// fromNormal is the inverse of toNormal.
func (m *mixtureMap) fromNormal(z, conditions []float64) {
	m.forEachCoordinate(conditions, func(j int) float64 {
		value := m.invert(z[j])
		if z[j] = value; m.marginals != nil {
			z[j] = m.marginals[j].invert(value)
		}
		return value
	})
}

// forEachCoordinate sets the conditional mixture of each active coordinate, and
// then conditions on the value that visit returns.
func (m *mixtureMap) forEachCoordinate(conditions []float64, visit func(j int) float64) {
	components := m.baseline.Components
	for k := range components {
		m.logWeights[k] = math.Log(components[k].Weight)
		clear(m.residuals[k])
	}
	for j := range m.Dim {
		if !m.IsActive(j, conditions) {
			continue
		}
		shift := 0.0
		if m.baseline.Coefficients != nil {
			shift = floats.Dot(m.baseline.Coefficients[j], conditions)
		}
		for k := range components {
			mean, sd := components[k].predict(j, m.residuals[k])
			m.means[k], m.sds[k], m.logSDs[k] = mean+shift, sd, m.conditionalLogSDs[k][j]
		}
		if len(components) > 1 {
			floats.AddConst(-floats.LogSumExp(m.logWeights), m.logWeights)
		}
		x := visit(j)
		for k := range components {
			residual := (x - m.means[k]) / m.sds[k]
			m.residuals[k][j], m.logWeights[k] = residual, m.logWeights[k]-residual*residual/2-m.logSDs[k]
		}
	}
}
