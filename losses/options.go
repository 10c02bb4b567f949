package losses

import (
	"context"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/transport"
)

// The defaults of the Sinkhorn options.
const (
	DefaultRelativeEpsilon = 0.05
	DefaultTolerance       = 1e-3
	DefaultMaxIterations   = 10_000
)

// A Cost says how to compare two points.
type Cost string

// The costs.
const (
	SquaredEuclidean Cost = "squared_euclidean" // |x - y|², the default
	Euclidean        Cost = "euclidean"         // |x - y|; coinciding points add no gradient
	Cosine           Cost = "cosine"            // 1 - cos; a zero vector costs 1 to any other, 0 to a zero one, and has no gradient
)

// A Value is the number that a Sinkhorn node gives. P is the plan that
// minimises <P,C> + ε·KL(P | a⊗b).
type Value string

// The values.
const (
	Regularized   Value = "regularized" // V, that minimum; the default of SinkhornCost
	Divergence    Value = "divergence"  // V(x,y) - V(x,x)/2 - V(y,y)/2; the default of Sinkhorn
	TransportCost Value = "transport"   // <P,C>
)

// A Gradient is a way to differentiate a Sinkhorn node. The default is the true
// gradient of the value: implicit, or unrolled for a fixed count of iterations.
type Gradient string

// The gradients.
const (
	// ImplicitGradient differentiates the conditions that the optimum meets.
	ImplicitGradient Gradient = "implicit"
	// PlanGradient returns P as the gradient in the costs, and holds ε constant.
	// It is exact for Regularized and Divergence with an absolute ε, and only an
	// approximation for TransportCost.
	PlanGradient Gradient = "plan"
	// UnrolledGradient runs Sinkhorn's plain iterations and differentiates through
	// all of them. It needs stored costs.
	UnrolledGradient Gradient = "unrolled"
)

// A Storage says whether the n×m kernel is kept between iterations. The default
// is Multiscale for thousands of points where that applies. Otherwise it stores up to
// 2²⁶ numbers in all, and streams more.
type Storage string

// The storages.
const (
	Stored   Storage = "stored"
	Streamed Storage = "streamed" // memory grows with n + m
	// Multiscale streams only the pairs that are not negligible, and starts from coarser
	// clouds. It requires the squared Euclidean cost in up to three dimensions.
	Multiscale Storage = "multiscale"
)

// An Option changes a Sinkhorn node or a call of Solve.
type Option func(*settings)

// WithEpsilon sets the regularisation ε, in units of the cost.
func WithEpsilon(epsilon float64) Option { return withEpsilon(epsilon, transport.Absolute) }

// WithRobustEpsilon sets ε to a fraction of a robust scale of |C|, which outliers and
// large stand-in costs do not inflate. The scale is computed in each run and for each
// item of a batch. The default is WithRobustEpsilon(DefaultRelativeEpsilon).
func WithRobustEpsilon(fraction float64) Option { return withEpsilon(fraction, transport.RobustCost) }

// WithRelativeEpsilon sets ε to a fraction of the weighted mean of the finite |C|,
// computed in each run and for each item of a batch.
func WithRelativeEpsilon(fraction float64) Option { return withEpsilon(fraction, transport.MeanCost) }

// WithMaxRelativeEpsilon sets ε to a fraction of the largest |C| between points with mass.
func WithMaxRelativeEpsilon(fraction float64) Option { return withEpsilon(fraction, transport.MaxCost) }

func withEpsilon(epsilon float64, scale transport.Scale) Option {
	return func(s *settings) { s.epsilon, s.scale = epsilon, scale }
}

// WithTolerance sets the L1 error of the plan's marginals at which to stop, as a
// fraction of the mass. The solver tightens it where the gradient requires that.
func WithTolerance(tolerance float64) Option { return func(s *settings) { s.tolerance = tolerance } }

// WithMaxIterations sets how many iterations may pass before a run fails.
func WithMaxIterations(limit int) Option { return func(s *settings) { s.maxIterations = limit } }

// WithIterations runs exactly this many of Sinkhorn's plain iterations, from
// g = 0 and updating f first, whether or not they converge.
func WithIterations(count int) Option { return func(s *settings) { s.iterations = &count } }

// WithWeights gives the masses of the points, as nodes of shape (n) and (m), or
// (B,n) and (B,m). Nil is uniform with a total of 1. A point with a weight of
// zero is ignored. The totals must be equal unless transport is unbalanced.
func WithWeights(a, b *gorgonia.Node) Option {
	return func(s *settings) { s.weightNodes = [2]*gorgonia.Node{a, b} }
}

// WithWeightTensors is WithWeights for Solve and SolveCost.
func WithWeightTensors(a, b tensor.Tensor) Option {
	return func(s *settings) { s.weightTensors = [2]tensor.Tensor{normalizeNilTensor(a), normalizeNilTensor(b)} }
}

// WithUnbalanced lets mass appear and vanish: the constraints on the marginals
// become the penalty ρ·KL(P1 | a) + ρ·KL(Pᵀ1 | b), with ρ in units of the cost.
func WithUnbalanced(rho float64) Option { return WithMarginalPenalties(rho, rho) }

// WithMarginalPenalties is WithUnbalanced with a separate ρ for the marginals on x
// and on y. A ρ of +Inf keeps that marginal's constraint. [Divergence] requires
// equal values.
func WithMarginalPenalties(rhoX, rhoY float64) Option {
	return func(s *settings) { s.rho = &[2]float64{rhoX, rhoY} }
}

// WithCost sets how points are compared.
func WithCost(cost Cost) Option { return func(s *settings) { s.cost = cost } }

// WithValue sets which number the node gives.
func WithValue(value Value) Option { return func(s *settings) { s.value = value } }

// WithGradient sets how the node is differentiated.
func WithGradient(gradient Gradient) Option { return func(s *settings) { s.gradient = gradient } }

// WithStorage overrides the choice between a stored and a streamed kernel.
func WithStorage(storage Storage) Option { return func(s *settings) { s.storage = storage } }

// WithAccuracy makes Solve or SolveCost a measurement of the exact, unregularised
// transport cost. It lowers ε until bounds on that cost show the value to be within
// the given fraction of it. Result.Epsilon is the ε that it ended with.
func WithAccuracy(fraction float64) Option { return func(s *settings) { s.accuracy = &fraction } }

// WithWarmStart starts each run of the node from the potentials of the previous run,
// which saves iterations if the points of x or of y keep their order and move little.
// Results then depend on earlier runs, within the tolerance. Package train saves the
// potentials in its checkpoints.
func WithWarmStart() Option { return func(s *settings) { s.warmStart = true } }

// WithContext makes a solve fail with the context's cause once that is done. It is
// checked between passes over the costs.
func WithContext(ctx context.Context) Option { return func(s *settings) { s.context = ctx } }

// WithProgress calls report after each iteration, with the Epsilon, Iterations and
// MarginalError of the problem being solved. Calls do not overlap.
func WithProgress(report func(Summary)) Option { return func(s *settings) { s.progress = report } }

// WithResult makes each run of the node describe itself in result.
func WithResult(result *Result) Option { return func(s *settings) { s.result = result } }
