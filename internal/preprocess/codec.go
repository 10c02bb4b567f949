package preprocess

import (
	"fmt"
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train/data"
)

// A scalarCodec maps the values of a Column to a flow coordinate and back.
type scalarCodec struct {
	name               string
	lower, upper       float64 // infinite where there is no bound
	hasLower, hasUpper bool
	// densityLower and densityUpper bound the density. On a grid they are the
	// outer edges of the first and last cells, after removing excludedCells.
	densityLower, densityUpper float64
	// excludedCells are the point masses on the grid. Larger values move down by
	// one step for each, so the coordinate never draws a point mass.
	excludedCells                    []float64
	step, coarseStep, coarseFraction float64
	digits, levelCount               int
	isInteger, isConstant            bool
	// isAffine is set if values within the compression threshold are only standardized.
	isAffine                            bool
	center, scale, logScale             float64
	tail, linearLimit, margin, softness float64
	// logCellWidth turns the density of an integer column into a probability.
	logCellWidth float64
}

func newScalarCodec(c Column) scalarCodec {
	k := scalarCodec{
		name: c.Name, lower: math.Inf(-1), upper: math.Inf(1), hasLower: c.Lower != nil, hasUpper: c.Upper != nil,
		step: c.Step, coarseStep: c.CoarseStep, coarseFraction: c.CoarseFraction,
		digits: c.Digits, levelCount: len(c.Levels), isInteger: c.Integer, isConstant: c.Constant,
		center: c.Center, scale: c.Scale, tail: c.Tail, linearLimit: compressionThreshold, margin: c.Margin, softness: c.Softness,
	}
	if k.hasLower {
		k.lower = *c.Lower
	}
	if k.hasUpper {
		k.upper = *c.Upper
	}
	if k.isInteger {
		k.step = max(k.step, 1)
		k.logCellWidth = math.Log(k.step)
	}
	if k.densityLower, k.densityUpper = k.lower, k.upper; k.step > 0 {
		k.setGridBounds(c.PointMasses)
	}
	if k.scale == 0 {
		k.scale = 1
	}
	if k.tail == 0 {
		k.linearLimit = math.Inf(1)
	}
	if k.margin == 0 {
		k.margin = 1e-12 * min(1, k.densityUpper-k.densityLower)
	}
	k.logScale, k.isAffine = math.Log(k.scale), !k.hasLower && !k.hasUpper && !k.isInteger && k.excludedCells == nil
	return k
}

func (k *scalarCodec) setGridBounds(pointMasses []float64) {
	for _, mass := range pointMasses {
		if mass >= k.lower && mass <= k.upper && mass == roundToStep(mass, k.step) {
			k.excludedCells = append(k.excludedCells, mass)
		}
	}
	first, last := roundToStep(k.lower, k.step), roundToStep(k.upper, k.step)
	if first < k.lower {
		first += k.step
	}
	if last > k.upper {
		last -= k.step
	}
	k.densityLower, k.densityUpper = first-k.step/2, last+k.step/2-k.step*float64(len(k.excludedCells))
}

func (k *scalarCodec) isValidValue(v float64) bool {
	if k.levelCount > 0 {
		return v >= 0 && v < float64(k.levelCount) && v == math.Trunc(v)
	}
	return v >= k.lower && v <= k.upper && numeric.IsFinite(v)
}

// newCellError describes the invalid value v in the row with the given index.
func (k *scalarCodec) newCellError(rowIndex int, v float64) error {
	cause := fmt.Sprintf("%g is outside the support of the column", v)
	switch {
	case !numeric.IsFinite(v):
		cause = fmt.Sprintf("%g is not a finite number", v)
	case k.levelCount > 0:
		cause = fmt.Sprintf("%g is not the code of one of its %d texts", v, k.levelCount)
	case v < k.lower:
		cause = fmt.Sprintf("%g is below the lower bound %g", v, k.lower)
	case v > k.upper:
		cause = fmt.Sprintf("%g is above the upper bound %g", v, k.upper)
	}
	return &data.CellError{Row: rowIndex + 1, Column: k.name, Cause: cause}
}

// encode returns the coordinate of v and the log of its derivative in v. jitter,
// in [0, 1), is the position within v's grid cell, or within the margin of a bound.
func (k *scalarCodec) encode(v, jitter float64) (x, logDerivative float64) {
	if k.isInteger {
		v = roundToStep(v, k.step)
	}
	if k.step > 0 {
		excludedCount := 0
		for excludedCount < len(k.excludedCells) && k.excludedCells[excludedCount] < v {
			excludedCount++
		}
		if v -= k.step * float64(excludedCount); k.isInteger {
			v = k.clampToGrid(v)
		}
		v += k.step * (jitter - 0.5)
	}
	if k.hasLower || k.hasUpper {
		v, logDerivative = k.unconstrain(v, k.margin*(1-jitter))
	}
	x = k.standardize(v)
	if magnitude := math.Abs(x); magnitude > k.linearLimit {
		logRatio := math.Log1p(min((magnitude-compressionThreshold)/k.tail, math.MaxFloat64))
		x, logDerivative = math.Copysign(compressionThreshold+k.tail*logRatio, x), logDerivative-logRatio
	}
	return x, logDerivative - k.logScale + k.logCellWidth
}

func (k *scalarCodec) standardize(v float64) float64 { return (v - k.center) / k.scale }

// unconstrain maps v from between the bounds to the real line. A value on a
// bound is first moved inwards by inset.
func (k *scalarCodec) unconstrain(v, inset float64) (u, logDerivative float64) {
	getDistance := func(distance float64) float64 {
		if distance <= 0 {
			return inset
		}
		return distance
	}
	switch {
	case !k.hasUpper:
		return k.unconstrainDistance(getDistance(v - k.densityLower))
	case !k.hasLower:
		u, logDerivative = k.unconstrainDistance(getDistance(k.densityUpper - v))
		return -u, logDerivative
	}
	logAbove, logBelow := math.Log(getDistance(v-k.densityLower)), math.Log(getDistance(k.densityUpper-v))
	return logAbove - logBelow, math.Log(k.densityUpper-k.densityLower) - logAbove - logBelow
}

// softplusLinearLimit is the argument beyond which softplus is the identity in float64.
const softplusLinearLimit = 37

// unconstrainDistance maps the distance from a single bound to the real line.
func (k *scalarCodec) unconstrainDistance(distance float64) (u, logDerivative float64) {
	switch {
	case k.softness == 0:
		u = math.Log(distance)
		return u, -u
	case distance > softplusLinearLimit*k.softness:
		return distance, 0
	}
	logSigmoid := math.Log(-math.Expm1(-distance / k.softness))
	return distance + k.softness*logSigmoid, -logSigmoid
}

// A mapValue is a scalar map's value at a point, the log of its derivative
// there, and the derivative of that log.
type mapValue struct{ value, logDerivative, dLogDerivative float64 }

// decode is the inverse of encode, without rounding.
func (k *scalarCodec) decode(x float64) mapValue {
	result, derivative := mapValue{logDerivative: k.logScale}, k.scale
	if magnitude := math.Abs(x); magnitude > k.linearLimit {
		logRatio := (magnitude - compressionThreshold) / k.tail
		growth := math.Expm1(logRatio)
		result.logDerivative, result.dLogDerivative = result.logDerivative+logRatio, math.Copysign(1/k.tail, x)
		x, derivative = math.Copysign(compressionThreshold+k.tail*growth, x), derivative*(1+growth)
	}
	result.value = k.center + k.scale*x
	if k.hasLower || k.hasUpper {
		b := k.constrain(result.value)
		return mapValue{b.value, result.logDerivative + b.logDerivative, result.dLogDerivative + derivative*b.dLogDerivative}
	}
	return result
}

// constrain is the inverse of unconstrain.
func (k *scalarCodec) constrain(u float64) mapValue {
	switch {
	case !k.hasUpper:
		distance := k.constrainDistance(u)
		return mapValue{k.densityLower + distance.value, distance.logDerivative, distance.dLogDerivative}
	case !k.hasLower:
		distance := k.constrainDistance(-u)
		return mapValue{k.densityUpper - distance.value, distance.logDerivative, -distance.dLogDerivative}
	}
	// Measuring from the nearer bound preserves the precision of a value close to it.
	odds, width := math.Exp(-math.Abs(u)), k.densityUpper-k.densityLower
	fraction := odds / (1 + odds)
	logDerivative := math.Log(width) - math.Abs(u) - 2*math.Log1p(odds)
	if u < 0 {
		return mapValue{k.densityLower + width*fraction, logDerivative, 1 - 2*fraction}
	}
	return mapValue{k.densityUpper - width*fraction, logDerivative, 2*fraction - 1}
}

// constrainDistance is the inverse of unconstrainDistance.
func (k *scalarCodec) constrainDistance(u float64) mapValue {
	switch {
	case k.softness == 0:
		return mapValue{math.Exp(u), u, 1}
	case u > softplusLinearLimit*k.softness:
		return mapValue{u, 0, 0}
	}
	exponential := math.Exp(u / k.softness)
	softplus := math.Log1p(exponential)
	return mapValue{k.softness * softplus, u/k.softness - softplus, 1 / (k.softness * (1 + exponential))}
}

// decodeDraw returns the column's value for a drawn coordinate, at the column's precision.
func (k *scalarCodec) decodeDraw(x float64) float64 {
	v := k.center + k.scale*x
	if k.hasLower || k.hasUpper || math.Abs(x) > k.linearLimit {
		v = k.decode(x).value
	}
	if k.step > 0 {
		v = k.clampToGrid(v)
		for _, mass := range k.excludedCells {
			if v >= mass-k.step/2 {
				v += k.step
			}
		}
	}
	// The low bits of x serve as an independent uniform number.
	if k.coarseStep > 0 && float64(random.SplitMix64(math.Float64bits(x))) < k.coarseFraction*math.MaxUint64 {
		if coarse := roundToStep(v, k.coarseStep); k.isValidValue(coarse) && !slices.Contains(k.excludedCells, coarse) {
			v = coarse
		}
	}
	if k.step > 0 || k.digits > 0 {
		v = min(max(k.round(v), k.lower), k.upper)
	}
	if math.IsInf(v, 0) {
		return math.Copysign(math.MaxFloat64, v)
	}
	return v
}

// clampToGrid limits v to the centers of the first and last grid cells.
func (k *scalarCodec) clampToGrid(v float64) float64 {
	return min(max(v, k.densityLower+k.step/2), k.densityUpper-k.step/2)
}

// round returns v at the column's precision, and never -0.
func (k *scalarCodec) round(v float64) float64 {
	switch {
	case k.step > 0:
		v = roundToStep(v, k.step)
	case k.digits > 0:
		v = roundToDigits(v, k.digits)
	}
	return v + 0
}

// getResolution returns the spacing of the recorded values near v, or 0 if they are not rounded.
func (k *scalarCodec) getResolution(v float64) float64 {
	if k.digits > 0 {
		return getDigitStep(v, k.digits)
	}
	return k.step
}
