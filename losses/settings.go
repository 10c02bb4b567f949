package losses

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/transport"
)

// Limits on the number of stored costs.
const (
	maxAutoStoredPairs = 1 << 26
	maxStoredPairs     = 1 << 30
)

// minAutoMultiscalePoints is the size of the smaller cloud below which selecting pairs costs more than it saves.
const minAutoMultiscalePoints = 2048

// settings holds the options as the caller gave them.
type settings struct {
	cost          Cost
	value         Value
	gradient      Gradient
	storage       Storage
	device        string
	epsilon       float64
	scale         transport.Scale
	rho           *[2]float64
	tolerance     float64
	maxIterations int
	iterations    *int
	weightNodes   [2]*gorgonia.Node
	weightTensors [2]tensor.Tensor
	result        *Result
	accuracy      *float64
	context       context.Context
	progress      func(Summary)
	hasBatchAxis  bool
	warmStart     bool
}

func newSettings(options []Option) *settings {
	s := &settings{
		epsilon: DefaultRelativeEpsilon, scale: transport.RobustCost,
		tolerance: DefaultTolerance, maxIterations: DefaultMaxIterations,
	}
	for _, option := range options {
		if option != nil {
			option(s)
		}
	}
	return s
}

// resolveOptions validates the settings and fills in the defaults that depend on others.
func (s *settings) resolveOptions(l layout) (transport.Options, error) {
	o := transport.Options{Cost: transport.SquaredEuclidean, Epsilon: s.epsilon, Scale: s.scale, Tolerance: s.tolerance, MaxIterations: s.maxIterations}
	errs := []error{checkPositive("epsilon", s.epsilon), checkPositive("the tolerance", s.tolerance), checkPositive("the iteration limit", s.maxIterations)}
	for side := 0; s.rho != nil && side < 2; side++ {
		if rho := s.rho[side]; !math.IsInf(rho, 1) {
			o.Rho[side], errs = rho, append(errs, checkPositive("rho", rho))
		}
	}
	if s.iterations != nil {
		o.Iterations, o.Gradient = *s.iterations, transport.Unrolled
		errs = append(errs, checkPositive("the iteration count", *s.iterations))
	}
	if s.accuracy != nil {
		o.Accuracy, errs = *s.accuracy, append(errs, checkPositive("the accuracy", *s.accuracy))
	}
	if o.Context = s.context; s.progress != nil {
		var mutex sync.Mutex
		o.ReportProgress = func(state transport.Result) {
			mutex.Lock()
			defer mutex.Unlock()
			s.progress(Summary(state))
		}
	}
	if l.hasCostMatrix() {
		o.Cost, o.Value = transport.MatrixCost, transport.Regularized
	}
	costs := map[Cost]transport.Cost{}
	for _, cost := range transport.ListPointCosts() {
		costs[Cost(cost)] = cost
	}
	errs = append(errs,
		parseEnum(&o.Cost, "cost", s.cost, costs),
		parseEnum(&o.Value, "value", s.value, map[Value]transport.Value{
			Divergence: transport.Divergence, Regularized: transport.Regularized, TransportCost: transport.TransportCost}),
		parseEnum(&o.Gradient, "gradient", s.gradient, map[Gradient]transport.Gradient{
			ImplicitGradient: transport.Implicit, PlanGradient: transport.Plan, UnrolledGradient: transport.Unrolled}))
	if !l.isInGraph && (o.Gradient == transport.Implicit || o.Iterations > 0) {
		o.Gradient = transport.Plan // no gradient is computed, so none is prepared
	}
	pairCount := l.countPairs(o.Value == transport.Divergence)
	o.Streamed = pairCount > maxAutoStoredPairs && o.Gradient != transport.Unrolled
	errs = append(errs, parseEnum(&o.Streamed, "storage", s.storage, map[Storage]bool{Stored: false, Streamed: true, Multiscale: true}))
	isMultiscaleSupported := o.Cost == transport.SquaredEuclidean && l.dimension <= transport.MaxMultiscaleDimension && o.Iterations == 0
	if s.storage == Multiscale && !isMultiscaleSupported {
		errs = append(errs, fmt.Errorf("the multiscale storage needs the squared Euclidean cost between points of at most %d coordinates, and no fixed iteration count", transport.MaxMultiscaleDimension))
	}
	// The transport cost's tight tolerance and implicit gradient leave few pairs to omit, so a stored kernel beats it.
	isMultiscaleFaster := min(l.n, l.m) >= minAutoMultiscalePoints && o.Gradient != transport.Unrolled && (o.Streamed || o.Value != transport.TransportCost)
	o.Multiscale = s.storage == Multiscale || s.storage == "" && isMultiscaleSupported && isMultiscaleFaster
	o.Streamed = o.Streamed || o.Multiscale
	if o.GridShape = l.gridShape; o.GridShape != nil {
		o.Streamed, o.Multiscale, s.device = true, false, "cpu"
	}
	err := cmp.Or(append(errs, s.checkConflicts(o, l, pairCount))...)
	if err == nil {
		o.Accelerator, err = s.openAccelerator(l)
	}
	return o, err
}

func (s *settings) checkConflicts(o transport.Options, l layout, pairCount float64) error {
	isUnrolled := o.Gradient == transport.Unrolled
	unrolledCount := max(pairCount, float64(l.itemCount)*float64(o.Iterations)*float64(l.n+l.m))
	switch {
	case l.hasCostMatrix() && s.cost != "":
		return fmt.Errorf("the cost %q applies to points, not to a cost matrix", s.cost)
	case l.hasCostMatrix() && o.Value == transport.Divergence:
		return errors.New("the divergence needs the costs within each cloud, which one cost matrix lacks: pass the points, or choose another value")
	case o.Value == transport.Divergence && o.Rho[0] != o.Rho[1]:
		return fmt.Errorf("the divergence needs one rho for both marginals, not %v and %v: choose the regularized value or the transport cost", s.rho[0], s.rho[1])
	case s.accuracy != nil && l.isInGraph:
		return errors.New("WithAccuracy is for Solve and SolveCost: the epsilon that it selects has no gradient")
	case s.warmStart && !l.isInGraph:
		return errors.New("WithWarmStart is for nodes: Solve and SolveCost have no previous run")
	case (s.accuracy != nil || s.warmStart) && (isUnrolled || o.Iterations > 0):
		return errors.New("plain iterations start from g = 0 at one epsilon: WithIterations and UnrolledGradient exclude WithWarmStart and WithAccuracy")
	case isUnrolled && o.Streamed:
		return errors.New("the unrolled gradient needs stored costs, not streamed ones: choose the plan or implicit gradient")
	case isUnrolled && unrolledCount > maxStoredPairs:
		return fmt.Errorf("the unrolled gradient would store %.3g numbers, and the limit is %.3g: choose the plan or implicit gradient", unrolledCount, float64(maxStoredPairs))
	case !o.Streamed && pairCount > maxStoredPairs:
		return fmt.Errorf("stored costs would be %.3g numbers, and the limit is %.3g: stream them", pairCount, float64(maxStoredPairs))
	}
	return nil
}

func checkPositive[N int | float64](name string, value N) error {
	if value <= 0 || float64(value)*0 != 0 {
		return fmt.Errorf("%s must be positive and finite, not %v", name, value)
	}
	return nil
}

// parseEnum sets dst to values[key], unless key is empty.
func parseEnum[Key ~string, Value any](dst *Value, name string, key Key, values map[Key]Value) error {
	if value, ok := values[key]; ok {
		*dst = value
	} else if key != "" {
		return fmt.Errorf("the %s %q is none of %v", name, key, slices.Sorted(maps.Keys(values)))
	}
	return nil
}
