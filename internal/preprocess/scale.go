package preprocess

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	compressionThreshold = 4  // the scaled magnitude at which compression begins
	maxScaledValue       = 8  // the largest magnitude of a compressed training value
	defaultTailScale     = 10 // the Tail of a column without outliers
	// UncompressedTail is a Tail that only affects extreme values, and keeps their scores finite.
	UncompressedTail = 1e6
	// minGridFraction is the fraction of values that must lie on a grid, such as the integers.
	minGridFraction = 0.95
	maxSampleSize   = 100_000 // values used to estimate a column's statistics
)

// Fit sets Integer, Constant and the scaling from the column's training values.
// Center and Scale are the mean and standard deviation without far outliers.
// It infers no states, bounds or precision, unlike the package's [Fit].
func (c *Column) Fit(values []float64) error {
	if c == nil {
		return errors.New("the column is nil")
	}
	*c = Column{Name: c.Name, Lower: c.Lower, Upper: c.Upper, Levels: c.Levels}
	if err := c.check(); err != nil {
		return err
	}
	if len(values) == 0 {
		return fmt.Errorf("column %q has no values", c.Name)
	}
	unscaled := newScalarCodec(*c)
	for i, v := range values {
		if !unscaled.isValidValue(v) {
			return unscaled.newCellError(i, v)
		}
	}
	if c.Levels != nil {
		return nil
	}
	if c.Constant = slices.Min(values) == slices.Max(values); c.Constant {
		return nil
	}
	c.Integer = isNearlyInteger(drawSortedSample(values)) && math.Round(slices.Min(values)) < math.Round(slices.Max(values))
	c.fitScale(values)
	return c.check()
}

// fitScale sets Margin, Center, Scale and Tail.
func (c *Column) fitScale(values []float64) {
	bounds := newScalarCodec(*c)
	c.Margin = computeMargin(values, bounds.lower, bounds.upper)
	unscaled, sample, rng := newScalarCodec(*c), drawSortedSample(values), random.New(0, "column jitter", 0)
	for i, v := range sample {
		sample[i], _ = unscaled.encode(v, rng.Float64())
	}
	slices.Sort(sample)
	minimum, _ := unscaled.encode(slices.Min(values), 0.5)
	maximum, _ := unscaled.encode(slices.Max(values), 0.5)
	if c.Center, c.Scale = computeTrimmedMoments(sample); !(c.Scale > 0) {
		c.Center, c.Scale = sample[0], maximum-minimum
	}
	if c.Scale == 0 {
		c.Scale = 1
	}
	excess := min(max(maximum-c.Center, c.Center-minimum)/c.Scale, 1e300) - compressionThreshold
	for c.Tail = defaultTailScale; excess > 0 && c.Tail*math.Log1p(excess/c.Tail) > maxScaledValue-compressionThreshold; {
		c.Tail *= 0.9
	}
}

// fitSoftness sets the Softness under which the values of a column with one
// bound have the highest normal likelihood, as a Box-Cox fit does. It stays
// nearly linear, which preserves linear relations, unless the gain is clear.
func (c *Column) fitSoftness(values []float64) {
	const maxValues, minGain = 4096, 0.02 // nats per value
	sorted := drawSortedSample(values)
	_, sd := computeTrimmedMoments(sorted)
	if (c.Lower == nil) == (c.Upper == nil) || !(sd > 0) {
		return
	}
	candidate, bestScore := *c, math.Inf(-1)
	unscaled := newScalarCodec(candidate)
	candidate.Margin = computeMargin(values, unscaled.lower, unscaled.upper)
	maxSoftness := 8 * min(sorted[len(sorted)*99/100]-unscaled.lower, unscaled.upper-sorted[len(sorted)/100])
	for step := range 12 {
		if candidate.Softness = math.Ldexp(sd/8, step); step > 0 && candidate.Softness > maxSoftness {
			break
		}
		var encoded, logDerivatives []float64
		codec := newScalarCodec(candidate)
		for i := 0; i < len(sorted); i += 1 + len(sorted)/maxValues {
			u, logDerivative := codec.encode(sorted[i], 0.5)
			encoded, logDerivatives = append(encoded, u/sd), append(logDerivatives, logDerivative)
		}
		score := stat.Mean(logDerivatives, nil) - math.Log(stat.PopStdDev(encoded, nil))
		if step == 0 {
			c.Softness, bestScore = candidate.Softness, score+minGain+2/float64(len(encoded))
		} else if score > bestScore {
			c.Softness, bestScore = candidate.Softness, score
		}
	}
}

func drawSortedSample(values []float64) []float64 {
	sample := slices.Clone(values[:min(len(values), maxSampleSize)])
	if len(values) > maxSampleSize {
		rng := random.New(0, "column sample", 0)
		for i := range sample {
			sample[i] = values[rng.IntN(len(values))]
		}
	}
	slices.Sort(sample)
	return sample
}

// isNearlyInteger also checks the distinct values, which excludes a continuous
// column that is mostly zero.
func isNearlyInteger(sorted []float64) bool {
	isInteger := func(v float64) bool { return v == math.Trunc(v) }
	return computeFraction(sorted, isInteger) >= minGridFraction && computeFraction(slices.Compact(slices.Clone(sorted)), isInteger) > 0.5
}

// computeFraction returns the fraction of values that satisfy the predicate.
func computeFraction(values []float64, predicate func(float64) bool) float64 {
	count := 0
	for _, v := range values {
		if predicate(v) {
			count++
		}
	}
	return float64(count) / float64(len(values))
}

// computeMargin returns half the smallest positive distance from a value to a bound.
func computeMargin(values []float64, lower, upper float64) float64 {
	gap := math.Inf(1)
	for _, v := range values {
		if d := min(v-lower, upper-v); d > 0 && d < gap {
			gap = d
		}
	}
	if math.IsInf(gap, 1) {
		return 0
	}
	return gap / 2
}

// computeTrimmedMoments returns the mean and standard deviation of the values within
// five interdecile ranges of the median, which for normal data is 13 deviations.
func computeTrimmedMoments(sorted []float64) (mean, sd float64) {
	n := len(sorted)
	median, interdecileRange := sorted[n/2], sorted[n-1-n/10]-sorted[n/10]
	if interdecileRange == 0 {
		interdecileRange = sorted[n-1] - sorted[0]
	}
	inliers := make([]float64, 0, n)
	for _, v := range sorted {
		if u := (v - median) / interdecileRange; math.Abs(u) <= 5 {
			inliers = append(inliers, u)
		}
	}
	mean, sd = stat.PopMeanStdDev(inliers, nil)
	return median + interdecileRange*mean, interdecileRange * sd
}
