package preprocess

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/train/data"
)

// A RowCodec encodes and decodes one row at a time. It serves one goroutine.
type RowCodec struct {
	*Transform
	// Coordinates, Conditions and StateCodes are the encoded form of the current row.
	Coordinates, Conditions, StateCodes []float64
	// Rng, if not nil, dequantizes: it spreads values over their grid cells.
	Rng *rand.Rand
	// CellPositions, if not nil, holds for each coordinate the position in [0, 1)
	// at which an integer is evaluated within its cell. The default is the center.
	CellPositions []float64
	// Extrapolate accepts conditions far outside the training range.
	Extrapolate bool

	givenRow []float64
	mixture  *mixtureMap
}

// NewRowCodec returns a codec with buffers of its own.
func (t *Transform) NewRowCodec() *RowCodec {
	c := &RowCodec{Transform: t, Coordinates: make([]float64, t.Dim), Conditions: make([]float64, t.GivenWidth), StateCodes: make([]float64, len(t.States))}
	if t.baseline != nil {
		c.mixture = newMixtureMap(t)
	}
	return c
}

// maxExtrapolation is how far a condition may be outside its training range, as a fraction of that range.
const maxExtrapolation = 0.5

// SetGiven encodes the conditions of the current row, and keeps a reference to
// them. rowIndex locates an error.
func (c *RowCodec) SetGiven(row []float64, rowIndex int) error {
	c.givenRow = row
	dst := c.Conditions[:c.ConditionWidth]
	clear(dst)
	for j, v := range row {
		k := &c.given[j]
		switch {
		case math.IsNaN(v) && k.allowsMissing:
			dst[k.width-1] = 1
		case !k.isValidValue(v):
			return k.newCellError(rowIndex, v)
		case k.levelCount > 0:
			dst[int(v)] = 1
		case !c.Extrapolate && k.isFarOutsideRange(v):
			return &data.CellError{Row: rowIndex + 1, Column: k.name, Cause: fmt.Sprintf(
				"the condition %g is far outside its training range, %g to %g; pass --extrapolate, or set InferenceOptions.Extrapolate, to use it anyway",
				v, k.trainingRange[0], k.trainingRange[1])}
		case !k.isConstant:
			dst[0], _ = k.encode(v, 0.5)
		}
		dst = dst[k.width:]
	}
	return nil
}

func (k *condition) isFarOutsideRange(v float64) bool {
	r := k.trainingRange
	return r != nil && max(r[0]-v, v-r[1]) > maxExtrapolation*(r[1]-r[0])
}

// logCrossingProbability bounds the total probability below an uncertain lower bound.
const logCrossingProbability = -14

// Encode encodes a row of targets, after SetGiven. It returns what to add to the
// model's log-probability to get it in the columns' units, and the index of a
// target that is outside the support, or -1.
func (c *RowCodec) Encode(row []float64) (logJacobian float64, invalidIndex int) {
	for j, v := range row {
		k := &c.targets[j]
		if k.isLowerUncertain && v < k.lower { // scored as its mirror image, times a negligible probability
			v, logJacobian = 2*k.lower-v, logJacobian+logCrossingProbability-(k.lower-v)/k.softness
		}
		if k.stateCount != 1 || k.coordinate < 0 {
			if k.formula != nil {
				continue
			}
			state := k.findState(v)
			if state < 0 {
				return 0, j
			}
			if c.setState(k, state); k.coordinate < 0 {
				continue
			} else if state > 0 {
				c.Coordinates[k.coordinate] = 0
				continue
			}
		}
		if x := k.standardize(v); k.isAffine && math.Abs(x) <= compressionThreshold && (c.Rng == nil || k.step == 0) { // the common case
			c.Coordinates[k.coordinate], logJacobian = x, logJacobian-k.logScale
			continue
		}
		if !k.isValidValue(v) {
			return 0, j
		}
		x, logDerivative := k.encode(v, c.getJitter(k, v))
		c.Coordinates[k.coordinate], logJacobian = x, logJacobian+logDerivative
	}
	for _, j := range c.derivedIndices {
		if !c.matchesFormula(j, row, c.givenRow) {
			return 0, j
		}
	}
	for j, l := range c.cholesky {
		c.Coordinates[j] = (c.Coordinates[j] - kernel.Dot(l[:j], c.Coordinates[:j])) / l[j]
	}
	if c.mixture != nil {
		logJacobian += c.mixture.toNormal(c.Coordinates, c.Conditions)
	}
	return logJacobian - c.logDetCholesky, -1
}

func (c *RowCodec) getJitter(k *target, v float64) float64 {
	switch {
	case c.Rng != nil && (k.step > 0 || v == k.lower || v == k.upper):
		return c.Rng.Float64()
	case c.CellPositions != nil && k.isInteger:
		return c.CellPositions[k.coordinate]
	}
	return 0.5
}

func (c *RowCodec) setState(k *target, state int) {
	if k.stateIndex >= 0 {
		c.StateCodes[k.stateIndex] = float64(state)
		k.encodeState(c.Conditions, state)
	}
}

// EncodeStates completes Conditions from StateCodes.
func (c *RowCodec) EncodeStates() {
	for j := range c.targets {
		if k := &c.targets[j]; k.stateIndex >= 0 {
			k.encodeState(c.Conditions, int(c.StateCodes[k.stateIndex]))
		}
	}
}

// Decode writes the targets of the current row, after SetGiven and EncodeStates,
// and overwrites Coordinates. It returns false if a derived value had to be
// clamped to its bounds.
func (c *RowCodec) Decode(row []float64) (isInSupport bool) {
	if c.mixture != nil {
		c.mixture.fromNormal(c.Coordinates, c.Conditions)
	}
	c.applyCholesky(c.Coordinates)
	for j := range c.targets {
		k, state := &c.targets[j], 0
		if k.stateIndex >= 0 {
			state = int(c.StateCodes[k.stateIndex])
		}
		if k.coordinate >= 0 && state == 0 {
			row[j] = k.decodeDraw(c.Coordinates[k.coordinate])
		} else if k.formula == nil {
			row[j] = k.getStateValue(state)
		}
	}
	isInSupport = true
	for _, j := range c.derivedIndices {
		k := &c.targets[j]
		if row[j], _ = c.evaluateFormula(j, row, c.givenRow); k.formula.Lookup == nil {
			rounded := k.round(row[j])
			row[j] = min(max(rounded, k.lower), k.upper)
			isInSupport = isInSupport && row[j] == rounded
		}
	}
	return isInSupport
}

// DecodeScaledRows is [RowCodec.Decode] in place, for rows of coordinates. It requires IsScalingOnly.
func (t *Transform) DecodeScaledRows(rows []float64) {
	for i := 0; i < len(rows) && t.cholesky != nil; i += t.Dim {
		t.applyCholesky(rows[i:])
	}
	for j := range t.targets {
		k := &t.targets[j].scalarCodec
		for i := j; i < len(rows); i += t.Dim {
			rows[i] = k.decodeDraw(rows[i])
		}
	}
}

func (t *Transform) applyCholesky(coordinates []float64) {
	const minKernelLength = 8 // below it a scalar loop is faster than a call
	for j, l := range slices.Backward(t.cholesky) {
		sum := 0.0
		if j >= minKernelLength {
			sum = kernel.Dot(l, coordinates[:j+1])
		} else {
			for i, entry := range l {
				sum += entry * coordinates[i]
			}
		}
		coordinates[j] = sum
	}
}

// CheckFinite returns an error for the first target in row that is infinite, or
// missing in a column without missing cells.
func (t *Transform) CheckFinite(row []float64, rowIndex int) error {
	for j, v := range row {
		k := &t.targets[j]
		allowsMissing := k.missingState >= 0 || k.formula != nil && slices.Contains(k.formula.Lookup, nil)
		if math.IsInf(v, 0) || math.IsNaN(v) && !allowsMissing {
			return k.newCellError(rowIndex, v)
		}
	}
	return nil
}
