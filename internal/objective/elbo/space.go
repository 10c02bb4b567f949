package elbo

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/formula"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/posterior"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/vm"
)

// A space maps between the bounded dimensions of a formula, which are the flow's columns, and the
// unconstrained coordinates that package posterior works in.
type space struct {
	bounds models.Columns // with bounds and no scaling
}

func newSpace(dimensions []formula.Dimension) *space {
	toBound := func(x float64) *float64 {
		if math.IsInf(x, 0) {
			return nil
		}
		return &x
	}
	s := &space{}
	for _, d := range dimensions {
		s.bounds.Targets = append(s.bounds.Targets, models.Column{Name: d.Name, Lower: toBound(d.Lower), Upper: toBound(d.Upper)})
	}
	return s
}

// buildColumns returns the scaling under which an untrained flow is g.
func (s *space) buildColumns(g posterior.Gaussian) models.Columns {
	columns := models.Columns{Targets: slices.Clone(s.bounds.Targets), Cholesky: g.GetCholeskyRows()}
	for i, sd := range g.ComputeSDs() {
		if columns.Targets[i].Center, columns.Targets[i].Scale = g.Mean[i], 1; columns.Cholesky == nil {
			columns.Targets[i].Scale = sd
		}
	}
	return columns
}

// buildProblem states density, with its prior, branches and initial values, in unconstrained coordinates.
func (s *space) buildProblem(density *formula.Density, seed uint64) (posterior.Problem, error) {
	prior, hasPrior := density.GetPrior()
	problem := posterior.Problem{
		LogDensity: s.unconstrainDensity(density), Prior: s.unconstrainDensity(prior), HasPrior: hasPrior,
		Cost: density.CountElements(), Seed: seed,
	}
	for _, branch := range density.ListBranches() {
		problem.Branches = append(problem.Branches, s.unconstrainDensity(branch))
	}
	point, hasInit := slices.Repeat([]float64{math.NaN()}, len(hasPrior)), false
	for i, d := range density.Dimensions() {
		problem.IsBounded = append(problem.IsBounded, !math.IsInf(d.Lower, 0) || !math.IsInf(d.Upper, 0))
		if !math.IsNaN(d.Init) {
			if _, err := models.EncodeTargets(&models.Columns{Targets: s.bounds.Targets[i : i+1]}, point[i:i+1], []float64{d.Init}, nil); err != nil {
				return problem, err
			}
			hasInit = true
		}
	}
	if hasInit {
		problem.InitialPoint = point
	}
	return problem, nil
}

// unconstrainDensity includes the Jacobian determinant of the map into the bounds.
func (s *space) unconstrainDensity(density *formula.Density) posterior.LogDensity {
	return func(points *gorgonia.Node) (*gorgonia.Node, error) {
		rows, logDeterminant, err := s.bounds.Unscale(points)
		if err != nil {
			return nil, err
		}
		logP, err := density.LogDensity(rows)
		if err != nil {
			return nil, err
		}
		return gorgonia.Add(logP, logDeterminant)
	}
}

// constrain maps points into the bounds, and returns the log Jacobian determinant at each.
func (s *space) constrain(points []float64) (rows, logDeterminants []float64, err error) {
	const batchSize = 256
	n, g := len(s.bounds.Targets), gorgonia.NewGraph()
	batch := make([]float64, batchSize*n)
	rowsNode, logDeterminantNode, err := s.bounds.Unscale(objective.NewInput(g, "points", batch, batchSize, n))
	if err != nil {
		return nil, nil, err
	}
	machine, err := vm.New(g, vm.WithOutputs(rowsNode, logDeterminantNode), vm.WithDevice(backend.CPU))
	if err != nil {
		return nil, nil, err
	}
	defer machine.Close()
	rows, logDeterminants = make([]float64, len(points)), make([]float64, len(points)/n)
	for first := 0; first < len(logDeterminants); first += batchSize {
		copy(batch, points[first*n:])
		if err := machine.RunAll(); err != nil {
			return nil, nil, err
		}
		batchRows, rowsErr := op.Floats[float64](rowsNode.Value())
		batchDeterminants, determinantsErr := op.Floats[float64](logDeterminantNode.Value())
		if err := errors.Join(rowsErr, determinantsErr); err != nil {
			return nil, nil, err
		}
		copy(rows[first*n:], batchRows)
		copy(logDeterminants[first:], batchDeterminants)
	}
	for i, x := range rows { // exp overflows in the tails of a wide proposal
		rows[i] = min(max(x, -math.MaxFloat64), math.MaxFloat64)
	}
	return rows, logDeterminants, nil
}

// An unconstrainedFlow is a model as a posterior.Flow.
type unconstrainedFlow struct {
	*space
	model *models.Model
}

func (f unconstrainedFlow) DrawPoints(count int) ([]float64, error) {
	rows, err := f.model.Sample(count, nil, 0)
	if err != nil {
		return nil, err
	}
	points := make([]float64, len(rows))
	_, err = models.EncodeTargets(&f.bounds, points, rows, nil)
	return points, err
}

func (f unconstrainedFlow) ComputeLogDensities(points []float64) ([]float64, error) {
	rows, logDeterminants, err := f.constrain(points)
	if err != nil {
		return nil, err
	}
	logDensities, err := f.model.Score(rows, nil)
	if err != nil {
		return nil, err
	}
	floats.Add(logDensities, logDeterminants)
	return logDensities, nil
}
