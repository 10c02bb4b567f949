package preprocess

import (
	"math"
	"slices"
	"strconv"

	"github.com/sinkflow/sinkflow/internal/numeric"
)

// maxDigits is the most significant digits that count as rounded.
const maxDigits = 12

// roundToStep returns the float64 nearest to the multiple of step that is nearest to v.
func roundToStep(v, step float64) float64 {
	if step >= 1 {
		return math.Round(v/step) * step
	}
	inverse := math.Round(1 / step) // exact, unlike step
	if scaled := v * inverse; math.Abs(scaled) < 1<<53 {
		return math.Round(scaled) / inverse
	}
	return v
}

func roundToDigits(v float64, digits int) float64 {
	if step := getDigitStep(v, digits); step >= 1e-15 && step <= 1e15 {
		return roundToStep(v, step)
	}
	rounded, err := strconv.ParseFloat(strconv.FormatFloat(v, 'e', digits-1, 64), 64)
	if err != nil { // rounding overflowed
		return v
	}
	return rounded
}

// getDigitStep returns the place value of the last of the given significant digits of v.
func getDigitStep(v float64, digits int) float64 {
	if v == 0 || !numeric.IsFinite(v) {
		return 0
	}
	return math.Pow10(int(math.Floor(math.Log10(math.Abs(v)))) + 1 - digits)
}

// inferStep returns the coarsest grid, with a spacing of 1 or 5 times a power of
// ten, that holds at least minFraction of sorted. It returns 0 if there is none.
func inferStep(sorted []float64, minFraction float64) float64 {
	const minDistinctValues = 8 // fewer may all be multiples of 5 by chance
	isChanceExcluded := len(slices.Compact(slices.Clone(sorted))) >= minDistinctValues
	magnitude := max(math.Abs(sorted[len(sorted)/100]), math.Abs(sorted[len(sorted)-1-len(sorted)/100]))
	if magnitude == 0 {
		return 0
	}
	for digits := 1; digits <= maxDigits; digits++ {
		unit := getDigitStep(magnitude, digits)
		if unit < 1e-15 || unit > 1e15 || unit > 1 && !isChanceExcluded {
			continue
		}
		for _, step := range []float64{roundToStep(5*unit, unit), unit} {
			if (step == unit || isChanceExcluded) && computeFraction(sorted, func(v float64) bool { return v == roundToStep(v, step) }) >= minFraction {
				return step
			}
		}
	}
	return 0
}

// inferPrecision returns the fixed step or the significant digits with which
// sorted was recorded, whichever is coarser on average. The other result is 0.
func inferPrecision(sorted []float64) (step float64, digits int) {
	step = inferStep(sorted, minGridFraction)
	for digits = 1; digits <= maxDigits; digits++ {
		if slices.ContainsFunc(sorted, func(v float64) bool { return v != roundToDigits(v, digits) }) {
			continue
		}
		var logRatio float64
		for _, v := range sorted {
			if v != 0 {
				logRatio += math.Log(getDigitStep(v, digits) / step)
			}
		}
		if logRatio > 1e-6*float64(len(sorted)) {
			return 0, digits
		}
		break
	}
	return step, 0
}

// inferCoarseStep returns a multiple of step to which a large fraction of sorted was
// rounded, and that fraction without the values that are multiples by chance. Otherwise it returns zeros.
func inferCoarseStep(sorted []float64, step float64) (coarseStep, fraction float64) {
	const minValues, minFraction = 100, 0.4
	if coarseStep = inferStep(sorted, minFraction); len(sorted) < minValues || coarseStep <= step {
		return 0, 0
	}
	observed, chance := computeFraction(sorted, func(v float64) bool { return v == roundToStep(v, coarseStep) }), step/coarseStep
	_, sd := computeTrimmedMoments(sorted)
	if fraction = (observed - chance) / (1 - chance); fraction < minFraction || coarseStep > sd/4 {
		return 0, 0
	}
	return coarseStep, fraction
}
