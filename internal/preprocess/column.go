// Package preprocess converts rows between a table's units and the inputs of a model.
//
// Every target column is a discrete state and, in one of its states, a coordinate
// of the flow:
//
//	p(row | given) = P(states | given) · q(coordinates | states, given)
//
// A category, a small integer, a point mass and a missing cell are states. A
// continuous value or a large integer is a coordinate. A coordinate is inactive,
// and held at 0, in the rows where its column is in another state. A derived
// column has neither, because a [Formula] gives its value.
//
// [Fit] infers [Columns] from a table, [Columns.Compile] turns them into a
// [Transform], and a [RowCodec] applies that to rows.
package preprocess

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sinkflow/sinkflow/internal/numeric"
)

// Type is the statistical type of a target column.
type Type string

// The column types. [Fit] infers the type of a column that has none.
const (
	Continuous  Type = "continuous"
	Integer     Type = "integer"
	Binary      Type = "binary"
	Categorical Type = "categorical"
	Constant    Type = "constant"
	Derived     Type = "derived"
)

var types = []Type{Continuous, Integer, Binary, Categorical, Constant, Derived}

// A Column describes the support of one quantity and its scaling:
//
//	coordinate = compress((unconstrain(value) - Center) / Scale)
//
// unconstrain is log(value - Lower), -log(Upper - value) or their sum, depending
// on the bounds. compress is the identity on [-4, 4] and logarithmic outside.
// A Column with only a name leaves its values unchanged.
type Column struct {
	Name string `json:"name"`
	Type Type   `json:"type,omitempty"`
	// Lower and Upper bound a target; nil is no bound.
	Lower *float64 `json:"lower,omitempty"`
	Upper *float64 `json:"upper,omitempty"`
	// IsLowerUncertain marks an inferred Lower that the column's tail may cross. Draws
	// respect it, but a value below it gets a very low score instead of -Inf.
	IsLowerUncertain bool `json:"is_lower_uncertain,omitempty"`
	// Levels lists the values of a text column. A cell holds an index into it.
	Levels []string `json:"levels,omitempty"`
	// Values, in ascending order, is the entire support of a discrete numeric column.
	Values []float64 `json:"values,omitempty"`
	// PointMasses, in ascending order, are values with a probability of their own.
	PointMasses []float64 `json:"point_masses,omitempty"`
	// Missing allows NaN, which denotes a missing cell.
	Missing bool `json:"missing,omitempty"`
	// Frequencies holds the marginal probability of each state, in the order:
	// coordinate, discrete values, missing. Nil is uniform.
	Frequencies []float64 `json:"frequencies,omitempty"`
	// Formula computes a derived column.
	Formula *Formula `json:"formula,omitempty"`
	// Range is the minimum and maximum of a numeric condition in the training data.
	Range *[2]float64 `json:"range,omitempty"`

	// Tolerance limits how far a cell may be from a discrete value and still equal
	// it. It is 0 unless the training table was stored in float32.
	Tolerance float64 `json:"tolerance,omitempty"`
	// Step is the grid spacing of the recorded values, and Digits the alternative,
	// their significant digits. Draws are rounded accordingly; 0 is no rounding.
	Step   float64 `json:"step,omitempty"`
	Digits int     `json:"digits,omitempty"`
	// CoarseFraction of the draws are rounded to CoarseStep instead, for a column of mixed precision.
	CoarseStep     float64 `json:"coarse_step,omitempty"`
	CoarseFraction float64 `json:"coarse_fraction,omitempty"`
	// Integer targets are dequantized for training and rounded when drawn. Step defaults to 1.
	Integer bool `json:"integer,omitempty"`
	// Constant is set by [Column.Fit]. A constant condition is encoded as 0.
	Constant bool    `json:"constant,omitempty"`
	Center   float64 `json:"center,omitempty"`
	// Scale is 1 if left at 0.
	Scale float64 `json:"scale,omitempty"`
	// Tail is c in compress(4 + e) = 4 + c·log(1 + e/c). At 0 nothing is compressed.
	Tail float64 `json:"tail,omitempty"`
	// Margin is the width of the interval over which values exactly on a bound are spread.
	Margin float64 `json:"margin,omitempty"`
	// Softness s, if not 0, replaces the logarithm of the distance g from a single
	// bound by s·log(exp(g/s) - 1), which is linear for g ≫ s.
	Softness float64 `json:"softness,omitempty"`
}

const maxLevels = 4096

// Code returns the number that stands for a value of a text column.
func (c Column) Code(level string) (float64, error) {
	i := slices.Index(c.Levels, level)
	if i < 0 {
		const maxListedLevels = 10
		return 0, fmt.Errorf("column %q: %q was not in the training data, whose values include %q", c.Name, level, c.Levels[:min(maxListedLevels, len(c.Levels))])
	}
	return float64(i), nil
}

// HasCoordinate reports whether a target column is a coordinate of the flow.
func (c Column) HasCoordinate() bool { return c.Formula == nil && c.Values == nil && c.Levels == nil }

// getDiscreteValues returns the values that are states.
func (c Column) getDiscreteValues() []float64 {
	switch {
	case c.HasCoordinate():
		return c.PointMasses
	case c.Levels == nil:
		return c.Values
	}
	codes := make([]float64, len(c.Levels))
	for i := range codes {
		codes[i] = float64(i)
	}
	return codes
}

func (c Column) check() error {
	var cause error
	switch k := newScalarCodec(c); {
	case !(k.lower < k.upper):
		cause = fmt.Errorf("the lower bound %g must be below the upper bound %g", k.lower, k.upper)
	case c.Lower != nil && !numeric.IsFinite(*c.Lower), c.Upper != nil && !numeric.IsFinite(*c.Upper):
		cause = errors.New("a bound must be finite; leave it out to have none")
	case !numeric.IsFinite(c.Center) || !numeric.IsFinite(c.Scale+c.Tail+c.Margin+c.Step+c.Softness) || min(c.Scale, c.Tail, c.Margin, c.Step, c.Softness) < 0:
		cause = errors.New("its Center must be finite, and its Scale, Tail, Margin, Step and Softness finite and non-negative")
	case len(c.Levels) > maxLevels || len(c.Values) > maxLevels:
		cause = fmt.Errorf("it has %d different values; the limit is %d", max(len(c.Levels), len(c.Values)), maxLevels)
	case c.Type != "" && !slices.Contains(types, c.Type):
		cause = fmt.Errorf("the type %q is not one of %q", c.Type, types)
	case !slices.IsSorted(c.Values) || !slices.IsSorted(c.PointMasses):
		cause = errors.New("its Values and PointMasses must be in ascending order")
	default:
		return nil
	}
	return fmt.Errorf("column %q: %w", c.Name, cause)
}
