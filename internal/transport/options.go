// Package transport solves entropic optimal transport on slices, and
// differentiates the result.
//
// The plan P minimises <P,C> + ε·KL(P | a⊗b) among plans with marginals a and
// b. Unbalanced transport replaces a constraint by the penalty ρ·KL(P1 | a) or
// ρ·KL(Pᵀ1 | b). Inside the package, costs and potentials are in units of ε:
//
//	Pᵢⱼ = aᵢ·bⱼ·exp(fᵢ + gⱼ - cᵢⱼ),  c = C/ε,  η = ε/ρ (0 for a constraint).
//
// A [Solver] validates the inputs and selects a precision. An objective combines
// up to three subproblems, which work on float64 vectors of length n and m.
// All O(n·m) work is behind the geometry interface.
package transport

import (
	"context"
	"errors"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

var (
	// ErrNotConverged is wrapped by the error of a solve that reached its iteration limit.
	ErrNotConverged = errors.New("did not converge")
	// ErrInfeasible is wrapped by the error of a problem whose every plan has an infinite cost.
	ErrInfeasible = errors.New("the problem is infeasible")
)

// A Value is the number that a solve returns.
type Value int

// The values.
const (
	Divergence    Value = iota // V(x,y) - V(x,x)/2 - V(y,y)/2 + ε/2·(Σa - Σb)²
	Regularized                // V, the minimum itself
	TransportCost              // <P,C>
)

// A Gradient is a method of differentiating the value.
type Gradient int

// The gradients.
const (
	Implicit Gradient = iota // exact at the optimum
	Plan                     // P as the gradient in C, with ε held constant
	Unrolled                 // exact for the plain iterations that ran
)

// A Scale is the statistic of the finite costs that Options.Epsilon multiplies.
type Scale int

// The scales.
const (
	Absolute   Scale = iota
	MeanCost         // the mean of |C|, weighted by a⊗b
	MaxCost          // the largest |C| between points with positive weights
	RobustCost       // an M-estimate of the scale of |C|; see costScale
)

// Options define a problem apart from its data. The caller validates them.
type Options struct {
	Cost          Cost
	Value         Value
	Gradient      Gradient
	Epsilon       float64
	Scale         Scale
	Rho           [2]float64 // the penalties on the marginals of x and y; 0 is a constraint
	Tolerance     float64    // on the L1 error of the marginals, as a fraction of the mass
	MaxIterations int
	Iterations    int  // if positive, run exactly this many plain iterations
	Streamed      bool // recompute the n×m kernel in each pass instead of storing it
	// Multiscale selects coarse-to-fine solves with block-sparse passes. It requires Streamed,
	// SquaredEuclidean, at most MaxMultiscaleDimension coordinates and no plain iterations.
	Multiscale bool
	// GridShape, unless nil, puts x and y on the points of ListGridPoints. The inputs are then
	// A and B alone. It requires Streamed and SquaredEuclidean, and excludes Accelerator.
	GridShape []int

	// Accuracy, if positive, lowers ε from its initial value until the value is within
	// this fraction of the unregularised optimum. The result has no gradient.
	Accuracy float64
	// Context, unless nil, is checked in each iteration.
	Context context.Context
	// ReportProgress, unless nil, is called in each iteration, possibly from several
	// goroutines, with the state of the current subproblem. Value is not set.
	ReportProgress func(Result)

	Accelerator backend.PairwiseAccelerator // does the O(n·m) work, unless nil
}

// usesPlainIterations reports whether the iterations are Sinkhorn's own, from g = 0.
func (o *Options) usesPlainIterations() bool { return o.Iterations > 0 || o.Gradient == Unrolled }

func (o *Options) isBalanced() bool { return o.Rho == [2]float64{} }

// Arrays are the inputs of a problem, or the gradients in them, in row-major
// order: the clouds X and Y, or the costs C, and the weights A and B. Nil
// weights are uniform with mass 1. A nil gradient is not computed.
type Arrays[T kernel.Float] struct{ X, Y, C, A, B []T }

// A Result summarises a solve.
type Result struct {
	Value         float64
	Epsilon       float64
	Iterations    int     // of the subproblem between x and y
	MarginalError float64 // likewise
}
