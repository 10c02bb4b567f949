package preprocess

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
)

const (
	// maxEnumeratedValues is the largest support that is modeled as states and not as a coordinate.
	maxEnumeratedValues = 20
	// A point mass needs minPointMassCount rows, minPointMassFraction of all rows,
	// and minPointMassRatio times the count of each neighboring value.
	minPointMassCount, minPointMassFraction, minPointMassRatio = 8, 0.02, 2.5
	// minRowsPerValue is the mean count of a numeric value in a categorical column.
	minRowsPerValue = 5
	// minClosedEndCount is the count of an extreme integer from which no value is expected beyond it.
	minClosedEndCount = 5
)

// A columnSummary describes the values of one column of a table.
type columnSummary struct {
	// values are the non-missing cells of all rows.
	values []float64
	// sample is sorted and comes from distinct rows.
	sample []float64
	// exactSample is sorted and comes from exactly stored rows.
	exactSample []float64
	hasMissing  bool
}

// countValues returns the count of each distinct value, or nil if there are more than limit.
func countValues(values []float64, limit int, tolerance float64) map[float64]int {
	counts, sorted := map[float64]int{}, []float64(nil)
	for _, v := range values {
		if i := findValue(sorted, v, tolerance); i >= 0 {
			counts[sorted[i]]++
			continue
		}
		if counts[v] = 1; len(counts) > limit {
			return nil
		}
		i, _ := slices.BinarySearch(sorted, v)
		sorted = slices.Insert(sorted, i, v)
	}
	return counts
}

// inferType sets the type and support of a target, within what c declares.
func (c *Column) inferType(s columnSummary, options Options) error {
	if c.Missing = s.hasMissing; len(s.values) == 0 {
		return errors.New("every cell is missing")
	}
	declaredType := c.Type
	if declaredType == Derived {
		declaredType = ""
	}
	if c.Levels != nil {
		return c.setDiscreteType(declaredType, len(c.Levels))
	}
	limit := maxEnumeratedValues
	if declaredType == Categorical {
		limit = maxLevels
	}
	counts := countValues(s.values, limit, c.Tolerance)
	isInteger := declaredType == Integer || declaredType == "" && isNearlyInteger(s.sample)
	isFlag := isInteger && len(counts) == 2 && counts[0] > 0 && counts[1] > 0
	isOrdinal := isInteger && len(counts) > 2 && isNarrow(s.values)
	hasRecurringValues := len(s.sample) >= minRowsPerValue*len(counts) && countSingletons(counts) <= 1
	isCategorical := counts != nil && c.PointMasses == nil && (len(counts) == 1 || isFlag || hasRecurringValues && !isOrdinal)
	if declaredType == "" && isCategorical || slices.Contains([]Type{Constant, Binary, Categorical}, declaredType) {
		if counts == nil {
			return fmt.Errorf("it has more than %d different values, so its type cannot be %s", limit, declaredType)
		}
		c.Values = slices.Sorted(maps.Keys(counts))
		return c.setDiscreteType(declaredType, len(counts))
	}
	if isInteger && c.PointMasses == nil && isNarrow(s.values) {
		c.enumerateIntegers(s.values)
		return nil
	}
	return c.inferCoordinate(s, declaredType, options)
}

func countSingletons(counts map[float64]int) (singletonCount int) {
	for _, count := range counts {
		if count == 1 {
			singletonCount++
		}
	}
	return singletonCount
}

func isNarrow(integers []float64) bool {
	minimum := slices.Min(integers)
	return slices.Max(integers)-minimum < maxEnumeratedValues && math.Abs(minimum) < 1<<52
}

func (c *Column) setDiscreteType(declaredType Type, valueCount int) error {
	c.Type = cmp.Or(declaredType, map[int]Type{1: Constant, 2: Binary}[valueCount], Categorical)
	if c.Type == Continuous || c.Type == Integer || c.Type == Constant && valueCount > 1 || c.Type == Binary && valueCount > 2 {
		return fmt.Errorf("it has %d different values or texts, so its type cannot be %s", valueCount, c.Type)
	}
	return nil
}

// enumerateIntegers makes every integer in the observed range a state. Beyond an
// extreme that is rare, as in the tail of a count, it adds some unobserved values.
func (c *Column) enumerateIntegers(values []float64) {
	minimum, maximum := math.Round(slices.Min(values)), math.Round(slices.Max(values))
	extension := 2 + math.Floor((maximum-minimum)/2)
	extend := func(extreme float64) float64 {
		if computeFraction(values, func(v float64) bool { return math.Round(v) == extreme })*float64(len(values)) < minClosedEndCount-0.5 {
			return extension
		}
		return 0
	}
	first, last, bounds := minimum-extend(minimum), maximum+extend(maximum), newScalarCodec(*c)
	if minimum >= 0 && c.Lower == nil {
		first = max(first, 0)
	}
	for v := first; v <= last; v++ {
		if bounds.isValidValue(v) {
			c.Values = append(c.Values, v+0)
		}
	}
	c.Type, c.Integer = Integer, true
}

// inferCoordinate sets the point masses, precision and bounds of a column that is a flow coordinate.
func (c *Column) inferCoordinate(s columnSummary, declaredType Type, options Options) error {
	if c.PointMasses == nil && declaredType == "" && !options.NoPointMasses {
		c.PointMasses = findPointMasses(s.sample, s.exactSample, c.Tolerance)
	}
	values, exact := slices.DeleteFunc(s.values, c.isPointMass), slices.DeleteFunc(s.exactSample, c.isPointMass)
	if len(values) == 0 {
		return errors.New("every value is a point mass; set its type to categorical")
	}
	if len(exact) == 0 {
		exact = drawSortedSample(values)
	}
	c.Integer = declaredType == Integer || declaredType == "" && isNearlyInteger(exact)
	if c.Type = Continuous; c.Integer {
		c.Type, c.Step = Integer, max(1, inferStep(exact, 1))
	} else if c.Step, c.Digits = inferPrecision(exact); c.Step >= 1 {
		c.Step = 0 // declared continuous
	} else if c.Step > 0 {
		c.CoarseStep, c.CoarseFraction = inferCoarseStep(exact, c.Step)
	}
	if declaredType != Continuous {
		isDeclared := c.Lower != nil
		c.inferBounds(slices.Min(values), slices.Max(values))
		c.IsLowerUncertain = !isDeclared && c.Lower != nil && c.Upper == nil && !c.Integer && c.PointMasses == nil && mayCrossZero(s.sample)
	}
	return nil
}

func (c *Column) isPointMass(v float64) bool { return findValue(c.PointMasses, v, c.Tolerance) >= 0 }

// findPointMasses returns the values of sorted that are far more frequent than
// their neighbors, unless those are all the values. exact supplies their exact form.
func findPointMasses(sorted, exact []float64, tolerance float64) (masses []float64) {
	var distinct []float64
	var counts []int
	for _, v := range sorted {
		if len(distinct) == 0 || !isSameValue(v, distinct[len(distinct)-1], tolerance) {
			distinct, counts = append(distinct, v), append(counts, 0)
		}
		counts[len(counts)-1]++
	}
	_, sd := computeTrimmedMoments(sorted)
	for i, count := range counts {
		if count < minPointMassCount || float64(count) < minPointMassFraction*float64(len(sorted)) {
			continue
		}
		neighborCount := findNeighborCount(distinct, counts, i, sd/2)
		// The square root allows for Poisson noise in the counts.
		if neighborCount > 0 && float64(count) >= minPointMassRatio*float64(neighborCount)+2*math.Sqrt(float64(count)) {
			if k := findValue(exact, distinct[i], tolerance); k >= 0 {
				distinct[i] = exact[k]
			}
			masses = append(masses, distinct[i]+0)
		}
	}
	return masses
}

// findNeighborCount returns the count that is typical near counts[i]: the larger adjacent
// one or, because a column of mixed precision has many frequent values, the third largest within radius.
func findNeighborCount(distinct []float64, counts []int, i int, radius float64) int {
	first, _ := slices.BinarySearch(distinct[:i], distinct[i]-radius)
	following, _ := slices.BinarySearch(distinct[i+1:], distinct[i]+radius)
	neighborCount := 0
	if nearby := slices.Concat(counts[first:i], counts[i+1:][:following]); len(nearby) >= 3 {
		slices.Sort(nearby)
		neighborCount = nearby[len(nearby)-3]
	}
	if i > 0 {
		neighborCount = max(neighborCount, counts[i-1])
	}
	if i+1 < len(counts) {
		neighborCount = max(neighborCount, counts[i+1])
	}
	return neighborCount
}

// mayCrossZero reports whether positive values have a gradual lower tail, not a
// sharp edge, whose exponential extrapolation gives 0 a non-negligible probability.
func mayCrossZero(sorted []float64) bool {
	tail := sorted[:min(len(sorted), 10)]
	_, sd := computeTrimmedMoments(sorted)
	tailScale := tail[len(tail)-1] - stat.Mean(tail, nil)
	return tail[0] > 0 && tailScale > 0.05*sd && tail[0] < 10*tailScale
}

// inferBounds sets the undeclared bounds from the range of the values other than
// point masses: a point mass at the end of that range, 0, and 1 or 100 for a proportion.
func (c *Column) inferBounds(minimum, maximum float64) {
	var lower, upper *float64
	if minimum >= 0 {
		lower = new(0.0)
		if maximum > 0.9 && maximum <= 1 {
			upper = new(1.0)
		} else if maximum == 100 {
			upper = new(100.0)
		}
	}
	maxGap := 0.1 * (maximum - minimum) // a more distant point mass is a code such as -999
	for _, mass := range c.PointMasses {
		if mass < minimum && minimum-mass <= maxGap {
			lower = new(mass)
		} else if mass > maximum && mass-maximum <= maxGap {
			upper = new(mass)
		}
	}
	c.Lower, c.Upper = cmp.Or(c.Lower, lower), cmp.Or(c.Upper, upper)
}
