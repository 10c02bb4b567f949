package transport

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// robustMeanWeight is the mean of q = 1/(1 + damping·|C|) at the robust scale. The scale
// stays bounded while less than 1 - robustMeanWeight of the pairs have arbitrarily large
// costs, and positive while less than robustMeanWeight of them have a cost of zero.
const robustMeanWeight = 0.3

// minPointScaleRatio is the smallest ratio of a scale to the mean cost that float64 distances resolve.
const minPointScaleRatio = 1e-13

// A costScale holds statistics of the costs between x and y. They set a relative ε,
// the first annealing stage and the precision.
//
// Both the mean and the robust scale σ solve Σ aᵢ·bⱼ·(|Cᵢⱼ| - σ)·qᵢⱼ = 0 over the
// finite costs: the mean with a damping of 0, and the robust scale with a damping
// of (1/robustMeanWeight - 1)/σ. Either one equals |C| if all costs are equal.
type costScale struct {
	subproblem *subproblem // between x and y, or those of a scaleProxy

	value       float64 // what Options.Epsilon multiplies
	typicalCost float64 // the mean of |C|, after centring each cloud if that keeps the plan
	maxCost     float64 // about the largest |C| that the geometry computes

	isClosedForm bool // value is the mean squared distance, from the moments
	damping      float64
	statistics   costStatistics
}

func (c *costScale) compute(x, y *measure) error {
	options := c.subproblem.options
	cost := getCostDefinition(options.Cost)
	var mean float64
	c.damping, c.isClosedForm = 0, cost.isSquaredDistance && options.Scale != MaxCost
	if options.Cost != MatrixCost {
		mean = cost.evaluate(computeMeanSquaredDistance(c.subproblem.rows.measure, c.subproblem.columns.measure))
		c.maxCost = cost.evaluate(x.computeMaxSquaredNorm() + y.computeMaxSquaredNorm())
		if c.typicalCost = cost.evaluate(computeMeanSquaredDistance(x, y)); options.isTranslationInvariant() {
			c.typicalCost = x.variance + y.variance
		}
	}
	allowedMass := x.mass * y.mass
	if !c.isClosedForm && (options.Cost == MatrixCost || options.Scale != Absolute) {
		c.computeStatistics(0, 0)
		allowedMass, mean = c.statistics.robustWeightSum, 0
		if allowedMass > 0 {
			mean = kernel.Dot(c.statistics.rowResiduals, x.weights) / allowedMass
		}
		if c.subproblem.rows.measure == x {
			c.typicalCost, c.maxCost = mean, c.statistics.maxCost
		}
	}
	c.value = [...]float64{Absolute: 1, MeanCost: mean, MaxCost: c.maxCost, RobustCost: mean}[options.Scale]
	if options.Scale == RobustCost && mean > 0 {
		return c.solveRobustScale(mean, allowedMass)
	}
	return nil
}

func computeMeanSquaredDistance(x, y *measure) float64 {
	return x.variance + y.variance + computeSquaredDistance(x.mean, y.mean)
}

func (c *costScale) computeStatistics(scale, damping float64) {
	s, statistics := c.subproblem, &c.statistics
	statistics.scale, statistics.damping = scale, damping
	statistics.rowResiduals, statistics.columnResiduals = resize(statistics.rowResiduals, len(s.rows.weights)), resize(statistics.columnResiduals, len(s.columns.weights))
	s.forward.computeCostStatistics(statistics)
}

// solveRobustScale runs Newton's method on logit(mean q) as a function of log σ, which
// is nearly linear, with bisection as a safeguard. It keeps the mean if so many costs
// are zero, to rounding, that no positive root exists.
func (c *costScale) solveRobustScale(mean, allowedMass float64) error {
	s := c.subproblem
	const dampingTimesScale = 1/robustMeanWeight - 1
	// The unknown is log(σ/mean), which is at most 0 by Jensen's inequality.
	limit := math.Log(minPointScaleRatio)
	if s.isSinglePrecision() {
		limit = math.Log(1e-3)
	} else if s.options.Cost == MatrixCost {
		limit = math.Log(1e-100)
	}
	lower, upper, logRatio := math.Inf(-1), 0.1, -0.4
	for range 100 {
		scale := mean * math.Exp(logRatio)
		c.computeStatistics(scale, dampingTimesScale/scale)
		meanWeight := c.statistics.robustWeightSum / allowedMass
		derivative := meanWeight - c.statistics.squaredWeightSum/allowedMass
		if meanWeight > robustMeanWeight {
			upper = logRatio
		} else {
			lower = logRatio
		}
		step := math.Log((1/meanWeight-1)/dampingTimesScale) * meanWeight * (1 - meanWeight) / derivative
		// The error after a step is below step²/10.
		if derivative > 1000*s.roundoff && step*step <= 10*max(min(s.options.Tolerance, 1e-3), s.roundoff) {
			c.value, c.isClosedForm = scale*math.Exp(step), false
			c.damping = dampingTimesScale / c.value
			return nil
		}
		if upper <= limit || upper-lower < 1e-9 {
			break
		}
		if logRatio = max(logRatio+step, limit); !(lower < logRatio && logRatio < upper) {
			logRatio = max((lower+upper)/2, limit)
		}
	}
	if s.isSinglePrecision() {
		return errNeedsDouble
	}
	return nil
}

// backpropagate adds factor times the gradient of value to that of the inputs.
func (c *costScale) backpropagate(factor float64, request gradientRequest) {
	s := c.subproblem
	switch {
	case s.options.Scale == MaxCost:
		s.forward.backpropagate(&costAdjoint{kind: maxCostAdjoint, maxCostRow: c.statistics.maxCostRow})
		s.forward.accumulateGradient(factor)
	case c.isClosedForm:
		c.backpropagateMoments(s.rows.measure, s.columns.measure, factor, request.weights[0])
		c.backpropagateMoments(s.columns.measure, s.rows.measure, factor, request.weights[1])
	default:
		c.backpropagateEstimatingEquation(factor, request)
	}
}

// backpropagateMoments differentiates the mean squared distance in one measure.
func (c *costScale) backpropagateMoments(m, other *measure, factor float64, requiresWeightGradient bool) {
	for i := 0; m.requiresGradient && i < len(m.weights); i++ {
		index := m.supportIndices[i]
		addScaledDifference(m.getPointGradient(index), m.getPoint(index), other.mean, 2*factor*m.weights[i]/m.mass)
	}
	for index := 0; requiresWeightGradient && index < m.size; index++ {
		m.weightGradient[index] += factor * (computeSquaredDistance(m.getPoint(index), other.mean) + other.variance - c.value) / m.mass
	}
}

// backpropagateEstimatingEquation applies the implicit function theorem to the equation of σ. That
// equation is homogeneous in C and σ, so its derivative in σ follows from <W,C>.
func (c *costScale) backpropagateEstimatingEquation(factor float64, request gradientRequest) {
	s := c.subproblem
	innerProduct := s.forward.backpropagate(&costAdjoint{kind: scaleAdjoint, damping: c.damping, requiresInnerProduct: true})
	factor *= c.value / innerProduct
	s.forward.accumulateGradient(factor)
	if request.weights == [2]bool{} {
		return
	}
	factor /= 1 + c.damping*c.value
	c.computeStatistics(c.value, c.damping)
	addResiduals := func(m *measure, indices []int, residuals []float64) {
		for i, index := range indices {
			m.weightGradient[index] += factor * residuals[i]
		}
	}
	for index, residuals := range [2][]float64{c.statistics.rowResiduals, c.statistics.columnResiduals} {
		side, other := s.getSides(index)
		addResiduals(side.measure, side.supportIndices, residuals)
		if e := s.extendToZeroWeights(index); e != nil {
			statistics := costStatistics{scale: c.value, damping: c.damping, rowResiduals: make([]float64, len(e.queries.weights)), columnResiduals: other.scratch}
			e.geometry.computeCostStatistics(&statistics)
			addResiduals(side.measure, side.zeroWeightIndices, statistics.rowResiduals)
		}
	}
}
