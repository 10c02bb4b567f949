package models

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/train/data"
)

type (
	// Columns lists a model's Targets and its conditions, Given, and holds their
	// preprocessing. docs/tables.md describes its fields and methods.
	Columns = preprocess.Columns
	// A Column has a Name, and optionally a Type, bounds (Lower, Upper), PointMasses
	// and, for text, Levels. [NewFromRows] infers the rest from data.
	Column = preprocess.Column
	// EncodedRows holds Count rows as the input nodes of a [Flow] take them: Targets,
	// Given and States. Each is row-major, and empty if the model has no such input.
	EncodedRows[T kernel.Float] = preprocess.EncodedRows[T]
)

// NewFromRows returns an untrained model for the given training rows, in which NaN
// is a missing cell. It infers the types, supports and scaling that config.Columns
// leaves unset, and puts the layers of architecture before any in config.Layers.
func NewFromRows(config Config, architecture Architecture, targets, given []float64) (*Model, error) {
	table, err := newTable(&config.Columns, targets, given)
	if err != nil {
		return nil, err
	}
	options := preprocess.Options{NoPointMasses: !architecture.SupportsMasks() || config.Layers != nil, NoBaseline: config.Base != Base{}}
	if config.Columns, err = preprocess.Fit(config.Columns, table, preprocess.ListRows(table.Rows()), options); err != nil {
		return nil, err
	}
	config.Base.Adapt(&config.Columns)
	layers, err := architecture.Build(&config.Columns)
	if err != nil {
		return nil, err
	}
	config.Layers = append(layers, config.Layers...)
	return New(config)
}

// Encode converts rows of targets and conditions to the inputs of a [Flow]. Training
// rows need rng, which spreads rounded values over their cells; nil selects the centers.
func (m *Model) Encode[T kernel.Float](targets, given []float64, rng *rand.Rand) (*EncodedRows[T], error) {
	if err := m.checkInitialized(); err != nil {
		return nil, err
	}
	table, err := newTable(m.Columns(), targets, given)
	if err != nil {
		return nil, err
	}
	return preprocess.EncodeTable[T](m.transform, table, preprocess.ListRows(table.Rows()), rng)
}

// newTable joins rows of targets and conditions.
func newTable(c *Columns, targets, given []float64) (*data.Table, error) {
	targetCount, givenCount := len(c.Targets), len(c.Given)
	if targetCount == 0 {
		return nil, errors.New("a model needs at least one target column")
	}
	n := len(targets) / targetCount
	if len(targets) != n*targetCount || len(given) != n*givenCount {
		return nil, fmt.Errorf("%d targets and %d conditions do not form rows of %d and %d columns", len(targets), len(given), targetCount, givenCount)
	}
	var columns []data.Column
	for _, column := range slices.Concat(c.Targets, c.Given) {
		columns = append(columns, data.Column{Name: column.Name, AllowMissing: true})
	}
	values := make([]float64, 0, len(targets)+len(given))
	for i := range n {
		values = append(append(values, targets[i*targetCount:][:targetCount]...), given[i*givenCount:][:givenCount]...)
	}
	return data.NewTableOfColumns(columns, values)
}

// EncodeTargets writes rows of targets to dst as the layers see them, for columns
// that were set by hand or by Column.Fit; otherwise use [Model.Encode]. It returns
// the sum over the rows of what to add to their log-density to get it in the
// columns' units. rng is as in [Model.Encode].
func EncodeTargets[T kernel.Float](c *Columns, dst []T, rows []float64, rng *rand.Rand) (logJacobian float64, err error) {
	return preprocess.EncodeTargets(c, dst, rows, rng)
}

// EncodeGiven is [EncodeTargets] for conditions. An encoded row has the length c.GivenWidth().
func EncodeGiven[T kernel.Float](c *Columns, dst []T, rows []float64) error {
	return preprocess.EncodeGiven(c, dst, rows)
}

// SupportsMasks reports whether the kind can leave a coordinate out of some
// rows, as a column with missing cells or point masses requires.
func (a Architecture) SupportsMasks() bool { return !a.isResidual() }

// maskLayers returns the layers with their Masks set, unless masks is nil.
func maskLayers(layers []Layer, masks []int) ([]Layer, error) {
	if masks == nil {
		return layers, nil
	}
	layers = slices.Clone(layers)
	for i, layer := range layers {
		switch l := layer.(type) {
		case Coupling:
			l.Masks = masks
			layers[i] = l
		case Autoregressive:
			l.Masks = masks
			layers[i] = l
		default:
			return nil, fmt.Errorf("layer %d is a %T, but columns with missing cells or point masses need coupling or autoregressive layers: "+
				"choose another model kind, or drop the incomplete rows (data.drop_bad_rows)", i+1, layer)
		}
	}
	return layers, nil
}
