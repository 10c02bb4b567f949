package losses

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/transport"
)

// The errors of Solve and SolveCost wrap these. Gorgonia's machines pass on only the text of an error.
var (
	// ErrNotConverged means that the solve reached its iteration limit.
	ErrNotConverged = transport.ErrNotConverged
	// ErrInfeasible means that every plan uses a pair with a cost of +Inf.
	ErrInfeasible = transport.ErrInfeasible
)

// A Summary gives the figures of one solve. Iterations and MarginalError are
// those of the problem between x and y.
type Summary struct {
	Value         float64
	Epsilon       float64 // in units of the cost
	Iterations    int
	MarginalError float64 // L1, as a fraction of the mass
}

// A Result describes a call of [Solve], or the last run of a node built
// [WithResult]. Its methods compute new tensors, with a leading axis for a
// batch; do not call them while the node runs.
type Result struct {
	// Summary has, for a batch, the mean Value and Epsilon, and the largest
	// Iterations and MarginalError.
	Summary
	// Items has a Summary for each item of a batch.
	Items []Summary

	solution solution
}

// A solution is a sinkhornOp of either precision.
type solution interface {
	computePlan() (*tensor.Dense, error)
	visitPlanRows(visit func(item, index int, row []float64) error) error
	computePotentials() (f, g *tensor.Dense, err error)
	computeBarycentricMap() (*tensor.Dense, error)
	mapPoints(points tensor.Tensor) (*tensor.Dense, error)
}

var errNoResult = errors.New("sinkhorn: there is no result: the node has not run, or its last run failed")

func (r *Result) isEmpty() bool { return r == nil || r.solution == nil }

// Plan returns the (n,m) transport plan between x and y.
func (r *Result) Plan() (*tensor.Dense, error) {
	if r.isEmpty() {
		return nil, errNoResult
	}
	return r.solution.computePlan()
}

// VisitPlanRows calls visit with each row of the plan in order, without storing the
// plan. item is 0 unless the inputs are a batch, and row is valid only during the
// call. The first error from visit ends the iteration and is returned.
func (r *Result) VisitPlanRows(visit func(item, index int, row []float64) error) error {
	if r.isEmpty() {
		return errNoResult
	}
	if visit == nil {
		return errors.New("sinkhorn: visit is nil")
	}
	return r.solution.visitPlanRows(visit)
}

// Potentials returns f and g, in units of the cost, for which the plan is
// aᵢ·bⱼ·exp((fᵢ + gⱼ - Cᵢⱼ)/ε). If balanced, a constant can move between them.
func (r *Result) Potentials() (f, g *tensor.Dense, err error) {
	if r.isEmpty() {
		return nil, nil, errNoResult
	}
	return r.solution.computePotentials()
}

// BarycentricMap returns, for each point of x, the mean of the points of y that
// the plan sends it to. It never forms the plan, so it serves any size.
func (r *Result) BarycentricMap() (*tensor.Dense, error) {
	if r.isEmpty() {
		return nil, errNoResult
	}
	return r.solution.computeBarycentricMap()
}

// MapPoints extends BarycentricMap to new points, of shape (k,d) or (B,k,d) and of
// the type of x. It is the entropic map of Pooladian and Niles-Weed (2021): the
// mean of y under the weights bⱼ·exp((gⱼ - C(point, yⱼ))/ε).
func (r *Result) MapPoints(points tensor.Tensor) (*tensor.Dense, error) {
	if r.isEmpty() {
		return nil, errNoResult
	}
	return r.solution.mapPoints(normalizeNilTensor(points))
}

func (r *Result) setSolution(s solution, items []transport.Result) {
	r.solution = s
	for _, item := range items {
		r.Items = append(r.Items, Summary(item))
		r.Value += item.Value / float64(len(items))
		r.Epsilon += item.Epsilon / float64(len(items))
		r.Iterations, r.MarginalError = max(r.Iterations, item.Iterations), max(r.MarginalError, item.MarginalError)
	}
}

// newOutput returns a new tensor with the given shape per item, and its backing slice.
func (o *sinkhornOp[T]) newOutput(itemShape ...int) (*tensor.Dense, []T) {
	data := make([]T, o.itemCount*op.Size(itemShape))
	return tensor.New(tensor.WithShape(o.getBatchedShape(itemShape...)...), tensor.WithBacking(data)), data
}

func (o *sinkhornOp[T]) computePlan() (*tensor.Dense, error) {
	if pairCount := o.countPairs(false); pairCount > maxStoredPairs {
		return nil, fmt.Errorf("sinkhorn: the plan would be %.3g numbers, and the limit is %.3g: use VisitPlanRows, the potentials or the barycentric map", pairCount, float64(maxStoredPairs))
	}
	plan, data := o.newOutput(o.n, o.m)
	return plan, o.forEachItem(func(item int) error {
		return o.solvers[item].VisitPlanRows(func(index int, row []float64) error {
			kernel.Convert(data[(item*o.n+index)*o.m:], row)
			return nil
		})
	})
}

func (o *sinkhornOp[T]) visitPlanRows(visit func(item, index int, row []float64) error) error {
	for item, solver := range o.solvers {
		if err := solver.VisitPlanRows(func(index int, row []float64) error { return visit(item, index, row) }); err != nil {
			return err
		}
	}
	return nil
}

func (o *sinkhornOp[T]) computePotentials() (*tensor.Dense, *tensor.Dense, error) {
	f, fData := o.newOutput(o.n)
	g, gData := o.newOutput(o.m)
	return f, g, o.forEachItem(func(item int) error {
		return o.solvers[item].ComputePotentials(sliceItem(&o.layout, fData, item), sliceItem(&o.layout, gData, item))
	})
}

var errMapNeedsPoints = errors.New("sinkhorn: the barycentric map needs points, not a cost matrix")

func (o *sinkhornOp[T]) computeBarycentricMap() (*tensor.Dense, error) {
	if o.hasCostMatrix() {
		return nil, errMapNeedsPoints
	}
	means, data := o.newOutput(o.n, o.dimension)
	return means, o.forEachItem(func(item int) error { return o.solvers[item].ComputeBarycentricMap(sliceItem(&o.layout, data, item)) })
}

func (o *sinkhornOp[T]) mapPoints(points tensor.Tensor) (*tensor.Dense, error) {
	if o.hasCostMatrix() {
		return nil, errMapNeedsPoints
	}
	if o.gridShape != nil {
		return nil, errors.New("sinkhorn: MapPoints needs clouds, not a grid: use BarycentricMap")
	}
	if points == nil {
		return nil, errors.New("sinkhorn: points is nil")
	}
	shape, pointCount := points.Shape(), 0
	if len(shape) >= 2 {
		pointCount = shape[len(shape)-2]
	}
	if expected := o.getBatchedShape(max(pointCount, 1), o.dimension); !slices.Equal(shape, expected) || points.Dtype() != o.dtype {
		return nil, fmt.Errorf("sinkhorn: points has shape %v; it must be %v with a shape such as %v", shape, o.dtype, expected)
	}
	values, err := op.Floats[T](points)
	if err != nil {
		return nil, fmt.Errorf("sinkhorn: points: %w", err)
	}
	mapped, data := o.newOutput(pointCount, o.dimension)
	return mapped, o.forEachItem(func(item int) error {
		return o.solvers[item].MapPoints(sliceItem(&o.layout, data, item), sliceItem(&o.layout, values, item), pointCount)
	})
}
