package transport

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Solver solves problems of one shape. It keeps its buffers between solves, and
// the parts of the last inputs that the gradient and the plan need.
type Solver[T kernel.Float] struct {
	problem
	costs          costInput[T]
	gridPoints     []float64
	single, double *objective // created on first use
	solution       *objective // nil unless the last solve succeeded
}

var errNoSolution = errors.New("there is no solution: the last solve failed, or none has run")

// NewSolver returns a solver for n points against m.
func NewSolver[T kernel.Float](n, m int, options Options) *Solver[T] {
	if options.Cost != MatrixCost && !getCostDefinition(options.Cost).hasAcceleratorKernel {
		options.Accelerator = nil
	}
	return &Solver[T]{Options: options, costs: costInput[T]{columnCount: m}, measures: [2]measure{
		{side: 0, pointsName: "x", weightsName: "a", size: n, gridShape: options.GridShape},
		{side: 1, pointsName: "y", weightsName: "b", size: m, gridShape: options.GridShape},
	}}
}

// newFactory selects the geometries, with float32 or float64 kernels.
func (s *Solver[T]) newFactory(single bool) geometryFactory {
	cost := getCostDefinition(s.Cost)
	switch {
	case s.GridShape != nil:
		return gridFactory{}
	case s.Accelerator != nil && single:
		return newDeviceFactory[T, float32](s)
	case s.Accelerator != nil:
		return newDeviceFactory[T, float64](s)
	case s.Cost == MatrixCost && single:
		return matrixFactory[T, float32]{&s.costs}
	case s.Cost == MatrixCost:
		return matrixFactory[T, float64]{&s.costs}
	case s.Multiscale && single:
		return new(sparseFactory[float32])
	case s.Multiscale:
		return new(sparseFactory[float64])
	case single:
		return newPointFactory(cost, cost.single)
	default:
		return newPointFactory(cost, cost.double)
	}
}

// Solve returns the value of the problem with these inputs.
func (s *Solver[T]) Solve(inputs Arrays[T]) (Result, error) {
	s.solution = nil
	if err := s.loadInputs(inputs); err != nil {
		return Result{}, err
	}
	if kernel.Single[T]() && s.GridShape == nil {
		if s.single == nil {
			s.single = newObjective(&s.problem, s.newFactory(true), kernel.Epsilon[float32]())
		}
		result, err := s.solveObjective(s.single, nil)
		if !mayBeRoundingError(err) {
			return result, err
		}
		return s.solveDouble(err)
	}
	return s.solveDouble(nil)
}

// mayBeRoundingError reports whether float64 may succeed where float32 failed with err.
func mayBeRoundingError(err error) bool {
	return errors.Is(err, errNeedsDouble) || errors.Is(err, ErrNotConverged) || errors.Is(err, kernel.ErrNotFinite)
}

// solveDouble solves in float64, after float32 has ended with singleErr, if that ran.
func (s *Solver[T]) solveDouble(singleErr error) (Result, error) {
	s.solution = nil
	var start *objective
	// A multiscale solve reorders the points, and plain iterations start from zero by definition.
	if errors.Is(singleErr, errNeedsDouble) && s.single.hasConverged && !s.Multiscale && !s.usesPlainIterations() && s.Accuracy == 0 {
		start = s.single
	}
	if s.double == nil {
		s.double = newObjective(&s.problem, s.newFactory(false), kernel.Epsilon[float64]())
	}
	return s.solveObjective(s.double, start)
}

func (s *Solver[T]) solveObjective(o, start *objective) (Result, error) {
	result, err := o.solve(start)
	if err != nil {
		return Result{}, err
	}
	if value := float64(T(result.Value)); math.IsNaN(value) || math.IsInf(value, 0) {
		return Result{}, fmt.Errorf("the value is %w: the costs or weights are too large for this precision", kernel.ErrNotFinite)
	}
	s.solution = o
	o.storePotentials()
	return result, nil
}

func (s *Solver[T]) loadInputs(inputs Arrays[T]) (err error) {
	x, y := &s.measures[0], &s.measures[1]
	if err := cmp.Or(loadWeights(x, inputs.A), loadWeights(y, inputs.B)); err != nil {
		return err
	}
	if s.isBalanced() {
		if s.isMassShiftProportional, err = equalizeMasses(x, y); err != nil {
			return err
		}
	}
	if s.Cost == MatrixCost {
		if err := s.costs.load(inputs.C, len(x.zeroWeightIndices)+len(y.zeroWeightIndices) > 0); err != nil || !s.costs.hasForbiddenPairs {
			return err
		}
		return checkFeasible(&s.costs, x, y, &s.Options)
	}
	if s.GridShape != nil && s.gridPoints == nil {
		s.gridPoints = ListGridPoints[float64](s.GridShape)
	}
	var errs [2]error
	s.forEachMeasure(func(i int) {
		if s.GridShape != nil {
			errs[i] = loadPoints(&s.measures[i], s.gridPoints, getCostDefinition(s.Cost))
			return
		}
		errs[i] = loadPoints(&s.measures[i], [2][]T{inputs.X, inputs.Y}[i], getCostDefinition(s.Cost))
	})
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	return s.setOrigins()
}

// ComputeGradient sets each non-nil array of gradients to factor times the gradient
// of the last value. It continues the solve if the gradient is too small for the
// tolerance that was reached.
func (s *Solver[T]) ComputeGradient(gradients Arrays[T], factor float64) error {
	if s.solution == nil {
		return errNoSolution
	}
	for {
		if err := s.differentiate(gradients, factor); err != nil {
			return err
		}
		tolerance, needsDouble := s.solution.getGradientTolerance(factor)
		err := errNeedsDouble
		if !needsDouble {
			if !s.solution.needsRefinement(tolerance) {
				return nil
			}
			err = s.solution.refine(s.solution.cross.epsilon, tolerance)
		}
		if s.solution == s.single && mayBeRoundingError(err) {
			if _, err = s.solveDouble(err); err == nil && s.solution.needsRefinement(tolerance) {
				err = s.solution.refine(s.solution.cross.epsilon, tolerance)
			}
		}
		if err != nil {
			s.solution = nil
			return err
		}
	}
}

func (s *Solver[T]) differentiate(gradients Arrays[T], factor float64) error {
	points, weights := [2][]T{gradients.X, gradients.Y}, [2][]T{gradients.A, gradients.B}
	for i := range s.measures {
		m := &s.measures[i]
		m.weightGradient, m.requiresGradient = resizeZeroed(m.weightGradient, m.size), points[i] != nil
		if m.requiresGradient {
			m.clearPointGradient()
		}
	}
	clear(gradients.C)
	s.costs.gradient = gradients.C
	// equalizeMasses makes a depend on the mass of b.
	requiresWeightGradient := [2]bool{gradients.A != nil || gradients.B != nil && s.isBalanced(), gradients.B != nil}
	if err := s.solution.differentiate(factor, requiresWeightGradient); err != nil {
		return err
	}
	s.forEachMeasure(func(i int) {
		if m := &s.measures[i]; m.requiresGradient {
			m.addOriginGradient(&s.measures[1-i], factor)
			storePointGradient(points[i], m)
		}
	})
	if requiresWeightGradient[0] {
		s.finishWeightGradients(factor)
	}
	for i, dst := range weights {
		if dst != nil {
			kernel.Convert(dst, s.measures[i].weightGradient)
		}
	}
	return nil
}
