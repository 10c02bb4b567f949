package preprocess

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	// A coordinate is tied if its residual, after regression on earlier coordinates,
	// is below maxTieResidual of its deviation. An exact tie gets minTieResidual.
	maxTieResidual, minTieResidual = 0.02, 1e-6
	maxRegressionColumns           = 256
)

// FitTies searches some thousands of training rows for targets that are nearly
// linear in the others, such as an end time beside a start time. It sets Cholesky
// so that the layers see only their residuals, which the layers could not resolve
// otherwise. Call it after [Column.Fit].
func (c *Columns) FitTies(rows []float64) error {
	if err := c.check(); err != nil {
		return err
	}
	if len(rows)%len(c.Targets) != 0 {
		return fmt.Errorf("%d values do not form rows of %d columns", len(rows), len(c.Targets))
	}
	// Compression would make a tie nonlinear, so columns that need it are not candidates.
	var candidates, targetIndices []int
	var uncompressed []target
	for j, column := range c.Targets {
		if !column.HasCoordinate() {
			continue
		}
		if column.Tail >= defaultTailScale && !column.Missing && column.PointMasses == nil {
			column.Tail, candidates = UncompressedTail, append(candidates, len(targetIndices))
		}
		targetIndices, uncompressed = append(targetIndices, j), append(uncompressed, newTarget(column))
	}
	n, dim := len(rows)/len(c.Targets), len(targetIndices)
	if c.Cholesky = nil; len(candidates) < 2 || dim > maxRegressionColumns || n < 4*dim+20 { // fewer rows tie columns by chance
		return nil
	}
	coordinates, jitterSource := mat.NewDense(n, dim, nil), RowCodec{Rng: random.New(0, "tie jitter", 0)}
	for i := range n {
		for _, j := range candidates {
			k, v := &uncompressed[j], rows[i*len(c.Targets)+targetIndices[j]]
			if !k.isValidValue(v) {
				return k.newCellError(i, v)
			}
			x, _ := k.encode(v, jitterSource.getJitter(k, v))
			coordinates.Set(i, j, x)
		}
	}
	var moments mat.SymDense
	moments.SymOuterK(1/float64(n), coordinates.T())

	var independent []int
	for _, j := range candidates {
		coefficients, residual := regress(&moments, j, independent)
		if residual < maxTieResidual*math.Sqrt(moments.At(j, j)) {
			c.addTie(targetIndices, j, independent, coefficients, max(residual, minTieResidual))
		} else {
			independent = append(independent, j)
		}
	}
	return nil
}

// regress returns the least-squares coefficients of variable j on predictors, and
// the residual standard deviation, from a matrix of second moments.
func regress(moments *mat.SymDense, j int, predictors []int) (coefficients []float64, residual float64) {
	if len(predictors) == 0 {
		return nil, math.Inf(1)
	}
	var gram mat.SymDense
	gram.SubsetSym(moments, predictors)
	crossMoments := mat.NewVecDense(len(predictors), nil)
	for i, k := range predictors {
		crossMoments.SetVec(i, moments.At(j, k))
	}
	var factor mat.Cholesky
	var solution mat.VecDense
	if !factor.Factorize(&gram) || factor.SolveVecTo(&solution, crossMoments) != nil {
		return nil, math.Inf(1)
	}
	return slices.Clone(solution.RawVector().Data), math.Sqrt(max(0, moments.At(j, j)-mat.Dot(&solution, crossMoments)))
}

// addTie sets row j of Cholesky. targetIndices maps coordinates to targets.
func (c *Columns) addTie(targetIndices []int, j int, predictors []int, coefficients []float64, residual float64) {
	for i := len(c.Cholesky); i < len(targetIndices); i++ {
		c.Cholesky = append(c.Cholesky, append(make([]float64, i), 1))
	}
	c.Cholesky[j][j], c.Targets[targetIndices[j]].Tail = residual, UncompressedTail
	for i, k := range predictors {
		if c.Cholesky[j][k] = coefficients[i]; math.Abs(coefficients[i]) > residual {
			c.Targets[targetIndices[k]].Tail = UncompressedTail
		}
	}
}
