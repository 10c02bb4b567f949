package preprocess

import (
	"math"
	"slices"
)

// compactError bounds the relative error of a value in a compact data.Table.
const compactError = 0x1p-22

// A target converts one target column. Its states are, in order: the coordinate,
// the discrete values, and missing, as far as the column has them.
type target struct {
	scalarCodec
	discreteValues  []float64
	tolerance       float64
	firstValueState int
	missingState    int // -1 if the column has no missing cells
	stateCount      int
	// isOrdinal encodes the state for the flow as the standardized value, not one-hot.
	isOrdinal        bool
	isLowerUncertain bool
	formula          *Formula
	// coordinate and stateIndex are indices into a row's coordinates and states, or -1.
	coordinate, stateIndex int
	featureOffset          int // of the encoded state among the flow's conditions
}

func newTarget(c Column) target {
	t := target{scalarCodec: newScalarCodec(c), tolerance: c.Tolerance, formula: c.Formula, missingState: -1, coordinate: -1, stateIndex: -1}
	if t.formula != nil {
		return t
	}
	if c.HasCoordinate() {
		t.firstValueState, t.isLowerUncertain = 1, c.IsLowerUncertain && c.Softness > 0
	}
	t.discreteValues, t.isOrdinal = c.getDiscreteValues(), c.Integer && c.Values != nil
	if t.stateCount = t.firstValueState + len(t.discreteValues); c.Missing {
		t.missingState, t.stateCount = t.stateCount, t.stateCount+1
	}
	return t
}

// findState returns the state of v, or -1 if v is outside the support.
func (t *target) findState(v float64) int {
	if math.IsNaN(v) {
		return t.missingState
	}
	index := findValue(t.discreteValues, v, t.tolerance)
	if index < 0 && t.isInteger && t.isValidValue(v) {
		index = findValue(t.discreteValues, t.round(v), 0)
	}
	switch {
	case index >= 0:
		return t.firstValueState + index
	case t.firstValueState == 1 && t.isValidValue(v):
		return 0
	}
	return -1
}

// findValue returns the index of v in sorted, or -1.
func findValue(sorted []float64, v, tolerance float64) int {
	i, isExact := slices.BinarySearch(sorted, v)
	if !isExact && i > 0 && (i == len(sorted) || v-sorted[i-1] < sorted[i]-v) {
		i--
	}
	if i < len(sorted) && isSameValue(v, sorted[i], tolerance) {
		return i
	}
	return -1
}

// isSameValue reports whether v is expected, allowing for float32 storage of a fraction.
func isSameValue(v, expected, tolerance float64) bool {
	return v == expected || expected != math.Trunc(expected) && math.Abs(v-expected) <= min(tolerance, compactError*math.Abs(expected))
}

// getStateValue returns the value of a state other than the coordinate's.
func (t *target) getStateValue(state int) float64 {
	if state == t.missingState {
		return math.NaN()
	}
	return t.discreteValues[state-t.firstValueState]
}

// getFeatureCount returns the number of flow conditions that encode the state.
func (t *target) getFeatureCount() int {
	if t.isOrdinal {
		return 1 + t.stateCount - len(t.discreteValues)
	}
	return t.stateCount
}

func (t *target) encodeState(conditions []float64, state int) {
	features := conditions[t.featureOffset:][:t.getFeatureCount()]
	clear(features)
	switch {
	case !t.isOrdinal:
		features[state] = 1
	case state == t.missingState:
		features[1] = 1
	default:
		features[0] = min(max(t.standardize(t.discreteValues[state]), -maxScaledValue), maxScaledValue)
	}
}

// RestoreExactValues undoes, in place, the float32 error that a compact table
// adds to discrete and rounded cells of row-major targets.
func (t *Transform) RestoreExactValues(rows []float64) {
	for i, v := range rows {
		k := &t.targets[i%t.TargetCount]
		if k.tolerance == 0 {
			continue
		}
		if index := findValue(k.discreteValues, v, k.tolerance); index >= 0 {
			rows[i] = k.discreteValues[index]
		} else if rounded := k.round(v); isSameValue(v, rounded, k.tolerance) {
			rows[i] = rounded
		}
	}
}
