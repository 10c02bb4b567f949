package objective

import (
	"fmt"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/models"
)

// NewModel returns the config's flow over the given columns, with further layers on the side of the data.
func NewModel(s *Setup, columns models.Columns, outer ...models.Layer) (*models.Model, error) {
	c := s.Config
	base := models.Base{DegreesOfFreedom: c.Model.DegreesOfFreedom}
	base.Adapt(&columns)
	layers, err := buildLayers(c.Model, &columns)
	if err != nil {
		return nil, err
	}
	model, err := models.New(models.Config{
		Columns: columns, Layers: append(layers, outer...), Base: base,
		Float64: c.Precision == "float64", Seed: c.Seed,
	})
	if err != nil {
		return nil, err
	}
	if size := estimateStepSize(c, len(columns.Targets)); size > maxStepSize {
		return nil, c.Errorf("train.batch_size", "a step would hold about %.2g numbers, and the limit is %.2g; use a smaller batch or model", size, maxStepSize)
	}
	s.Log.WithFields(logrus.Fields{"kind": c.Model.Kind, "weights": model.Size(), "loss": c.Loss.Kind}).Info("built the model")
	return model, nil
}

func buildLayers(m configs.Model, columns *models.Columns) ([]models.Layer, error) {
	if m.Kind != configs.MLP {
		return m.Architecture().Build(columns)
	}
	// Columns that are all discrete have no coordinates, and so no layers.
	if layers, err := (models.Architecture{Layers: 1}).Build(columns); len(layers) == 0 {
		return nil, err
	}
	return []models.Layer{models.MLP{Hidden: m.Hidden}}, nil
}

const maxStepSize = 2e9

// estimateStepSize estimates the numbers that a flow's layers keep for the backward pass of one batch.
func estimateStepSize(c *configs.Config, columns int) float64 {
	perRow := columns * (2 + 3*c.Model.Bins)
	for _, width := range c.Model.Hidden {
		perRow += width
	}
	return float64(c.Train.BatchSize) * float64(c.Model.Layers) * float64(perRow)
}

// GetPreviousColumns returns the columns of the model that the run resumes or starts from, or nil.
func GetPreviousColumns(s *Setup) (*models.Columns, error) {
	if s.Previous == nil {
		return nil, nil
	}
	model, err := models.FromCheckpoint(s.Previous)
	if err != nil {
		return nil, err
	}
	return model.Columns(), nil
}

// CheckSameColumns returns an error unless the earlier model has the declared column names and bounds.
func CheckSameColumns(declared, earlier models.Columns) error {
	isSameColumn := func(a, b models.Column) bool {
		// The earlier column may also have inferred bounds.
		isSameBound := func(a, b *float64) bool { return a == nil || b != nil && *a == *b }
		return a.Name == b.Name && isSameBound(a.Lower, b.Lower) && isSameBound(a.Upper, b.Upper)
	}
	if slices.EqualFunc(declared.Targets, earlier.Targets, isSameColumn) && slices.EqualFunc(declared.Given, earlier.Given, isSameColumn) {
		return nil
	}
	return fmt.Errorf("the earlier model is of %q given %q; the data's columns and bounds must be the same",
		ColumnNames(earlier.Targets), ColumnNames(earlier.Given))
}

// ColumnNames returns the names of a model's columns.
func ColumnNames(columns []models.Column) []string {
	names := make([]string, len(columns))
	for j, c := range columns {
		names[j] = c.Name
	}
	return names
}
