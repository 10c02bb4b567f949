package definitions

import "github.com/sinkflow/sinkflow/internal/kernel/gen/ir"

const splineDoc = `maps u to v by a rational-quadratic spline of groupSize bins.
parameters holds the bins' log-widths, their log-heights, and the log-derivatives
at the inner knots. It fills sizes with the widths, the heights and the two totals.`

const (
	splineBound      = 5   // a spline maps [-splineBound, splineBound] onto itself
	maxLogBinSize    = 3.5 // so that no bin is a thousandth of another
	maxLogDerivative = 7
)

// Indices of the values that a spline depends on at one point. Each is the first
// of a pair, such as for the axis of u and then for that of v. Positions and
// sizes are on a scale where the axis has the length of its total.
const (
	binStartIndex      = 0
	binSizeIndex       = 2
	logDerivativeIndex = 4 // at the bin's two knots
	totalIndex         = 6
)

// A splineTransform is the spline of Durkan et al. (2019). Its loops run over all
// bins and select per element, so they need no gather.
type splineTransform struct {
	k                              *ir.Kernel
	dParameters, sizes, parameters *ir.Group
	isBackward                     bool
	// binIndex is the point's bin, and loopIndex the current iteration of a loop.
	binIndex, loopIndex *ir.Value
	selected            []*ir.Value // variables for the values at the indices above
}

var (
	innerKnotCount     = ir.Count{Multiplier: 1, Offset: -1}
	firstLogDerivative = ir.Count{Multiplier: 2}
)

func newSplineTransform(k *ir.Kernel, isBackward bool) transform {
	s := &splineTransform{k: k, isBackward: isBackward, binIndex: k.GetVariable("binIndex"), loopIndex: k.GetVariable("loopIndex")}
	parameterCount := ir.Count{Multiplier: 3, Offset: -1}
	if isBackward {
		s.dParameters = k.DeclareGroup("dParameters", parameterCount)
	}
	s.sizes, s.parameters = k.DeclareGroup("sizes", ir.Count{Multiplier: 2, Offset: 2}), k.DeclareGroup("parameters", parameterCount)
	for _, name := range []string{"left", "bottom", "width", "height", "logDerivative0", "logDerivative1", "totalWidth", "totalHeight"} {
		s.selected = append(s.selected, k.GetVariable(name))
	}
	return s
}

func (s *splineTransform) getTotal(axis int) *ir.Value {
	return s.sizes.GetMember(ir.Count{Multiplier: 2, Offset: axis})
}

func (s *splineTransform) loadParameters(x *ir.Value, isImage bool) []*ir.Value {
	if !s.isBackward {
		s.computeSizes()
	}
	searchAxis := 0
	if isImage {
		searchAxis = 1
	}
	s.selectBin(x, searchAxis)
	return append(s.selected[:totalIndex:totalIndex], s.getTotal(0), s.getTotal(1))
}

func (s *splineTransform) computeSizes() {
	var initial, step, final []ir.Assignment
	for axis := range 2 {
		first, total := ir.Count{Multiplier: axis}, s.selected[binSizeIndex+axis]
		size := softClip(s.parameters.IterateFrom(first), maxLogBinSize).Exp()
		initial = append(initial, total.Assign(0))
		step = append(step, s.sizes.IterateFrom(first).Assign(size), total.Increment(size))
		final = append(final, s.getTotal(axis).Assign(total))
	}
	s.k.AddStage(initial...)
	s.k.AddLoop(ir.GroupSize, step...)
	s.k.AddStage(final...)
}

// selectBin starts in the first bin, and for each inner knot moves to the next bin
// where x is at or past that knot.
func (s *splineTransform) selectBin(x *ir.Value, searchAxis int) {
	v := s.selected
	// The start and size stop changing at the first knot that is not passed.
	position, isSearching := s.k.GetVariable("position"), s.loopIndex.Equal(s.binIndex)
	isPassed := v[binStartIndex+searchAxis].Add(v[binSizeIndex+searchAxis]).LessEqual(position)
	knotLogDerivative := s.parameters.IterateFrom(firstLogDerivative)
	initial := []ir.Assignment{
		position.Assign(x.Mul(0.5 / splineBound).Add(0.5).Mul(s.getTotal(searchAxis))),
		s.binIndex.Assign(0), s.loopIndex.Assign(0), v[logDerivativeIndex].Assign(0), v[logDerivativeIndex+1].Assign(0),
	}
	step := []ir.Assignment{
		s.binIndex.Increment(ir.Select(isPassed, 1, 0)), s.loopIndex.Increment(1),
		v[logDerivativeIndex].Assign(ir.Select(isPassed, knotLogDerivative, v[logDerivativeIndex])),
		v[logDerivativeIndex+1].Assign(ir.Select(isPassed, 0, ir.Select(isSearching, knotLogDerivative, v[logDerivativeIndex+1]))),
	}
	for axis := range 2 {
		start, size := v[binStartIndex+axis], v[binSizeIndex+axis]
		initial = append(initial, start.Assign(0), size.Assign(s.sizes.GetMember(ir.Count{Multiplier: axis})))
		step = append(step,
			start.Assign(ir.Select(isPassed, start.Add(size), start)),
			size.Assign(ir.Select(isPassed, s.sizes.IterateFrom(ir.Count{Multiplier: axis, Offset: 1}), size)))
	}
	s.k.AddStage(initial...)
	s.k.AddLoop(innerKnotCount, step...)
}

// storeGradients overwrites the selected variables with their gradients, and
// distributes those over the bins and knots.
func (s *splineTransform) storeGradients(dIn *ir.Value, dParameters []*ir.Value) {
	d, dInVariable := s.selected, s.k.GetVariable("position")
	assignments := []ir.Assignment{dInVariable.Assign(dIn), s.loopIndex.Assign(0)}
	for i, gradient := range dParameters {
		assignments = append(assignments, d[i].Assign(gradient))
	}
	s.k.AddStage(assignments...)

	isOwnBin, step := s.loopIndex.Equal(s.binIndex), []ir.Assignment{s.loopIndex.Increment(1)}
	for axis := range 2 {
		first := ir.Count{Multiplier: axis}
		dSize := ir.Select(s.loopIndex.Less(s.binIndex), d[binStartIndex+axis], ir.Select(isOwnBin, d[binSizeIndex+axis], 0)).Add(d[totalIndex+axis])
		logSize := s.parameters.IterateFrom(first)
		dLogSize := computeGradient(softClip(logSize, maxLogBinSize), dSize.Mul(s.sizes.IterateFrom(first)), logSize)
		step = append(step, s.dParameters.IterateFrom(first).Assign(dLogSize))
	}
	s.k.AddLoop(ir.GroupSize, step...)

	// Inner knot i ends bin i and starts bin i+1.
	dKnot := ir.Select(isOwnBin, d[logDerivativeIndex+1], ir.Select(s.loopIndex.Add(1).Equal(s.binIndex), d[logDerivativeIndex], 0))
	s.k.AddStage(s.loopIndex.Assign(0))
	s.k.AddLoop(innerKnotCount, s.dParameters.IterateFrom(firstLogDerivative).Assign(dKnot), s.loopIndex.Increment(1))
	s.k.Store("gradient", dInVariable)
}

// A splineBin is the bin of a point, in the units of u and v. d0 and d1 are the
// derivatives at its knots.
type splineBin struct{ left, width, bottom, height, slope, d0, d1 *ir.Value }

func newSplineBin(p []*ir.Value) (b splineBin) {
	scaleAxis := func(axis int) (start, size *ir.Value) {
		scale := p[totalIndex+axis].DivideInto(2 * splineBound)
		return p[binStartIndex+axis].Mul(scale).Sub(splineBound), p[binSizeIndex+axis].Mul(scale)
	}
	b.left, b.width = scaleAxis(0)
	b.bottom, b.height = scaleAxis(1)
	b.d0, b.d1 = softClip(p[logDerivativeIndex], maxLogDerivative).Exp(), softClip(p[logDerivativeIndex+1], maxLogDerivative).Exp()
	b.slope = b.height.Div(b.width)
	return b
}

// computeBinFraction returns the relative position of x in an interval. Rounding
// may put it just outside, where it is clamped but keeps its gradient.
func computeBinFraction(x, start, size *ir.Value) *ir.Value {
	fraction := x.Max(-splineBound).Min(splineBound).Sub(start).Div(size)
	return fraction.Max(0).Min(1).WithDerivative(fraction, 1)
}

func (*splineTransform) apply(u *ir.Value, p []*ir.Value) (v, logDerivative *ir.Value) {
	b := newSplineBin(p)
	t := computeBinFraction(u, b.left, b.width)
	complement := t.SubtractFrom(1)
	product := t.Mul(complement)
	numerator := b.slope.Mul(t.Square()).Add(b.d0.Mul(product))
	reciprocal := numerator.Add(b.slope.Mul(complement.Square())).Add(b.d1.Mul(product)).DivideInto(1)
	derivative := b.d1.Mul(t.Square()).Add(b.slope.Mul(product).Mul(2)).Add(b.d0.Mul(complement.Square())).Mul(b.slope.Mul(reciprocal).Square())
	isInside := u.Abs().Less(splineBound)
	return ir.Select(isInside, b.height.Mul(numerator.Mul(reciprocal)).Add(b.bottom), u), ir.Select(isInside, derivative.Log(), 0)
}

// invert solves a quadratic in the odds t/(1-t), whose discriminant is a sum of
// squares, and takes the form of the root that does not cancel.
func (*splineTransform) invert(v *ir.Value, p []*ir.Value) *ir.Value {
	b := newSplineBin(p)
	fraction := computeBinFraction(v, b.bottom, b.height)
	complement := fraction.SubtractFrom(1)
	linearTerm, twiceSlope := b.d0.Mul(complement).Sub(b.d1.Mul(fraction)), b.slope.Mul(2)
	q := linearTerm.Square().Add(twiceSlope.Square().Mul(fraction.Mul(complement))).Sqrt().Add(linearTerm.Abs())
	numerator := ir.Select(linearTerm.Less(0), q, twiceSlope.Mul(fraction))
	denominator := ir.Select(linearTerm.Less(0), twiceSlope.Mul(complement), q)
	return ir.Select(v.Abs().Less(splineBound), numerator.Div(numerator.Add(denominator)).Mul(b.width).Add(b.left), v)
}
