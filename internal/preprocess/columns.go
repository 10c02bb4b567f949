package preprocess

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/numeric"
)

// Columns describes the targets and conditions of a model, and their scaling.
type Columns struct {
	Targets []Column `json:"targets"`
	// Given are the conditions. They have no bounds, and may be text.
	Given []Column `json:"given,omitempty"`
	// Cholesky, if not nil, is a lower-triangular matrix L with a positive
	// diagonal. The layers' output x then stands for the coordinates L·x, so an
	// untrained model is a normal with the columns' Centers and covariance LLᵀ.
	Cholesky [][]float64 `json:"cholesky,omitempty"`
	// Baseline, if not nil, is the distribution of x under an untrained model.
	Baseline *Baseline `json:"baseline,omitempty"`
}

// maxColumns limits the targets, and the width of the encoded conditions.
const maxColumns = 10_000

// GivenWidth is the length of an encoded row of conditions. A text condition has
// one entry per level, and the encoded states of the targets follow the conditions.
func (c *Columns) GivenWidth() int {
	if c == nil {
		return 0
	}
	width := 0
	for _, column := range c.Given {
		width += column.getConditionWidth()
	}
	for _, column := range c.Targets {
		if t := newTarget(column); t.stateCount > 1 {
			width += t.getFeatureCount()
		}
	}
	return width
}

func (c Column) getConditionWidth() int {
	if c.Missing {
		return max(1, len(c.Levels)) + 1
	}
	return max(1, len(c.Levels))
}

func (c *Columns) check() error {
	if c == nil {
		return errors.New("the columns are nil")
	}
	if len(c.Targets) == 0 {
		return errors.New("a model needs at least one target column")
	}
	if width := max(len(c.Targets), c.GivenWidth()); width > maxColumns {
		return fmt.Errorf("the model would have %d columns; the limit is %d", width, maxColumns)
	}
	for _, column := range slices.Concat(c.Targets, c.Given) {
		if err := column.check(); err != nil {
			return err
		}
	}
	for _, column := range c.Targets {
		if err := c.checkTarget(column); err != nil {
			return fmt.Errorf("column %q %w", column.Name, err)
		}
	}
	for _, column := range c.Given {
		if column.Lower != nil || column.Upper != nil {
			return fmt.Errorf("column %q is a condition, which cannot have bounds", column.Name)
		}
	}
	return nil
}

func (c *Columns) checkTarget(column Column) error {
	const advice = "so it has no density: use models.NewFromRows, which models it as discrete, or make it a condition"
	switch stateCount := newTarget(column).stateCount; {
	case column.Formula != nil:
		return column.Formula.check(c)
	case column.Constant:
		return errors.New("is constant, " + advice)
	case column.Levels != nil && column.Type == "":
		return errors.New("is text, " + advice)
	case stateCount == 0:
		return errors.New("has no values")
	case column.Frequencies != nil && (len(column.Frequencies) != stateCount || !(slices.Min(column.Frequencies) > 0)):
		return fmt.Errorf("needs a positive frequency for each of its %d states", stateCount)
	}
	return nil
}

// checkCholesky checks that factor is nil or a lower-triangular matrix of size dim.
func checkCholesky(factor [][]float64, dim int) error {
	if factor != nil && len(factor) != dim {
		return fmt.Errorf("the Cholesky factor has %d rows for %d columns", len(factor), dim)
	}
	for i, row := range factor {
		if len(row) <= i || len(row) > dim || !(row[i] > 0) ||
			slices.ContainsFunc(row[:i+1], func(v float64) bool { return !numeric.IsFinite(v) }) ||
			slices.ContainsFunc(row[i+1:], func(v float64) bool { return v != 0 }) {
			return fmt.Errorf("row %d of the Cholesky factor must be finite, positive on the diagonal and zero after it", i+1)
		}
	}
	return nil
}

// A Transform is the immutable, compiled form of Columns.
type Transform struct {
	// TargetCount and GivenCount are the lengths of a row in the table's units.
	TargetCount, GivenCount int
	// Dim is the number of flow coordinates, which may be 0.
	Dim int
	// GivenWidth is the number of flow conditions. The first ConditionWidth encode
	// Columns.Given, and the rest the states.
	GivenWidth, ConditionWidth int
	// States describes the targets that have more than one state.
	States []StateVariable
	// Masks is nil if all coordinates are always active. Otherwise it holds, for each
	// coordinate, the index of the flow condition that is 1 where it is active, or -1.
	Masks []int

	targets        []target
	given          []condition
	derivedIndices []int       // of targets
	cholesky       [][]float64 // row i has i+1 entries
	logDetCholesky float64
	baseline       *Baseline
}

// A StateVariable is the discrete state of one target column.
type StateVariable struct {
	// LogFrequencies holds the log of each state's marginal probability, up to a constant.
	LogFrequencies []float64
	// HasCoordinate says that the column's coordinate is inactive unless the state is 0.
	HasCoordinate bool
}

// A condition converts one conditioning column.
type condition struct {
	scalarCodec
	width         int
	allowsMissing bool
	trainingRange *[2]float64
}

// Compile checks the columns and returns their Transform.
func Compile(c *Columns) (*Transform, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	t := &Transform{TargetCount: len(c.Targets), GivenCount: len(c.Given), baseline: c.Baseline}
	for _, column := range c.Given {
		column.Integer = false
		t.given = append(t.given, condition{newScalarCodec(column), column.getConditionWidth(), column.Missing, column.Range})
		t.ConditionWidth += column.getConditionWidth()
	}
	t.GivenWidth = t.ConditionWidth
	for _, column := range c.Targets {
		t.addTarget(column)
	}
	if !slices.ContainsFunc(t.Masks, func(index int) bool { return index >= 0 }) {
		t.Masks = nil
	}
	if err := checkCholesky(c.Cholesky, t.Dim); err != nil {
		return nil, err
	}
	for i, row := range c.Cholesky {
		t.cholesky = append(t.cholesky, slices.Clone(row[:i+1]))
		t.logDetCholesky += math.Log(row[i])
	}
	return t, c.Baseline.check(t.Dim, t.GivenWidth)
}

func (t *Transform) addTarget(column Column) {
	target, mask := newTarget(column), -1
	if target.stateCount > 1 {
		logFrequencies := make([]float64, target.stateCount)
		for state, frequency := range column.Frequencies {
			logFrequencies[state] = math.Log(frequency)
		}
		target.stateIndex, target.featureOffset, mask = len(t.States), t.GivenWidth, t.GivenWidth
		t.States = append(t.States, StateVariable{logFrequencies, column.HasCoordinate()})
		t.GivenWidth += target.getFeatureCount()
	}
	if column.HasCoordinate() {
		target.coordinate, t.Dim, t.Masks = t.Dim, t.Dim+1, append(t.Masks, mask)
	}
	if column.Formula != nil {
		t.derivedIndices = append(t.derivedIndices, len(t.targets))
	}
	t.targets = append(t.targets, target)
}

// IsActive reports whether a coordinate is active under encoded flow conditions.
func (t *Transform) IsActive(coordinate int, conditions []float64) bool {
	return t.Masks == nil || t.Masks[coordinate] < 0 || conditions[t.Masks[coordinate]] == 1
}

// IsScalingOnly reports whether every target is a coordinate whose encoding does not depend on the conditions.
func (t *Transform) IsScalingOnly() bool {
	return t.Dim == t.TargetCount && t.States == nil && t.baseline == nil
}
