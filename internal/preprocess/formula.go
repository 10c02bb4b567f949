package preprocess

import (
	"errors"
	"math"
	"slices"
)

// A Formula computes a derived column from other columns. It is a lookup table,
// the sum Intercept + Σ cᵢ·xᵢ, or the product Intercept · Π xᵢ^cᵢ.
type Formula struct {
	// Sources index the targets, followed by the conditions. None is derived.
	Sources []int `json:"sources"`
	// Lookup holds the value for each state of the single source; nil is a missing cell.
	Lookup       []*float64 `json:"lookup,omitempty"`
	Coefficients []float64  `json:"coefficients,omitempty"`
	Intercept    float64    `json:"intercept,omitempty"`
	IsProduct    bool       `json:"is_product,omitempty"`
	// A value matches within half its own resolution, plus AbsoluteError, plus
	// Σ |∂f/∂xᵢ|·(RelativeError·|xᵢ| + RoundingError·resolution of xᵢ).
	AbsoluteError float64 `json:"absolute_error,omitempty"`
	RelativeError float64 `json:"relative_error,omitempty"`
	RoundingError float64 `json:"rounding_error,omitempty"`
}

func (f *Formula) check(c *Columns) error {
	isInvalid := func(source int) bool {
		return source < 0 || source >= len(c.Targets)+len(c.Given) || source < len(c.Targets) && c.Targets[source].Formula != nil
	}
	switch {
	case len(f.Sources) == 0 || slices.ContainsFunc(f.Sources, isInvalid):
		return errors.New("has a formula whose sources are not indices of underived columns")
	case f.Lookup == nil && len(f.Coefficients) != len(f.Sources):
		return errors.New("has a formula without one coefficient for each source")
	case f.Lookup != nil && (f.Sources[0] >= len(c.Targets) || len(f.Lookup) != newTarget(c.Targets[f.Sources[0]]).stateCount):
		return errors.New("has a lookup table without one value for each state of its source")
	}
	return nil
}

// evaluateFormula returns the value of derived target j, and the largest
// difference from it that rounding of the sources explains.
func (t *Transform) evaluateFormula(j int, row, given []float64) (value, tolerance float64) {
	f := t.targets[j].formula
	if f.Lookup != nil {
		if state := t.targets[f.Sources[0]].findState(row[f.Sources[0]]); state >= 0 && f.Lookup[state] != nil {
			return *f.Lookup[state], 0
		}
		return math.NaN(), 0
	}
	value = f.Intercept
	for i, source := range f.Sources {
		var x, resolution float64
		if source < len(row) {
			x, resolution = row[source], t.targets[source].getResolution(row[source])
		} else {
			x = given[source-len(row)]
		}
		sourceError := math.Abs(f.Coefficients[i]) * (f.RelativeError*math.Abs(x) + f.RoundingError*resolution)
		if !f.IsProduct {
			value, tolerance = value+f.Coefficients[i]*x, tolerance+sourceError
		} else if value *= math.Pow(x, f.Coefficients[i]); x != 0 {
			tolerance += sourceError / math.Abs(x)
		}
	}
	if f.IsProduct {
		tolerance *= math.Abs(value)
	}
	return value, tolerance + f.RelativeError*math.Abs(value) + f.AbsoluteError
}

// matchesFormula reports whether derived target j of row has the value of its formula.
func (t *Transform) matchesFormula(j int, row, given []float64) bool {
	k := &t.targets[j]
	expected, tolerance := t.evaluateFormula(j, row, given)
	if k.formula.Lookup != nil {
		return isSameCell(row[j], expected, k.tolerance)
	}
	return math.Abs(row[j]-expected) <= tolerance+k.getResolution(row[j])/2
}

func isSameCell(v, expected, tolerance float64) bool {
	return isSameValue(v, expected, tolerance) || math.IsNaN(v) && math.IsNaN(expected)
}
