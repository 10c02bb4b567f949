package cli

import (
	"errors"
	"io"
	"slices"

	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/data"
)

// newDrawWriter returns a writer that prints the levels of text columns.
func newDrawWriter(w io.Writer, columns []models.Column) (*data.Writer, error) {
	table, err := data.NewWriter(w, objective.ColumnNames(columns))
	for j := 0; j < len(columns) && err == nil; j++ {
		err = table.SetLevels(j, columns[j].Levels)
	}
	return table, err
}

// sampleGivenFile writes n draws for each row of conditions in a file. Each output
// row holds the targets and then its conditions. Rows of empty cells are skipped.
func (a *app) sampleGivenFile(w io.Writer, model *models.Model, path string, format data.Format, n int, seed uint64) error {
	modelColumns := model.Columns()
	if len(modelColumns.Given) == 0 {
		return errors.New("--given-file: the model was trained without conditions")
	}
	file, columns, err := a.openModelInput(path, format, modelColumns.Given)
	if err != nil {
		return err
	}
	defer file.Close()
	sampler := blockSampler{model: model, seed: seed}
	if sampler.table, err = newDrawWriter(w, slices.Concat(modelColumns.Targets, modelColumns.Given)); err != nil {
		return err
	}
	rowIndex := 0
	for chunk, err := range file.Chunks(columns) {
		if err != nil {
			return err
		}
		for row := range slices.Chunk(chunk, len(columns)) {
			for i := 0; i < n && !isEmptyRow(row, columns); i++ {
				if err := sampler.add(row, rowIndex); err != nil {
					return err
				}
			}
			rowIndex++
		}
	}
	return sampler.flush()
}

// A blockSampler draws in blocks of a fixed size, so the draws do not depend on how the file is read.
type blockSampler struct {
	model      *models.Model
	table      *data.Writer
	seed       uint64
	blockIndex int
	given      []float64
	rowIndices []int // in the file, for each pending draw
}

func (s *blockSampler) add(given []float64, rowIndex int) error {
	const blockRows = 4096
	if s.given, s.rowIndices = append(s.given, given...), append(s.rowIndices, rowIndex); len(s.rowIndices) < blockRows {
		return nil
	}
	return s.flush()
}

func (s *blockSampler) flush() error {
	draws, err := s.model.Sample(len(s.rowIndices), s.given, random.New(s.seed, "given file", s.blockIndex).Uint64())
	if err != nil {
		return locateCellError(err, func(index int) int { return s.rowIndices[index] })
	}
	targetCount, givenCount := len(s.model.Columns().Targets), len(s.model.Columns().Given)
	rows := make([]float64, 0, len(draws)+len(s.given))
	for i := range s.rowIndices {
		rows = append(append(rows, draws[i*targetCount:][:targetCount]...), s.given[i*givenCount:][:givenCount]...)
	}
	s.blockIndex, s.given, s.rowIndices = s.blockIndex+1, s.given[:0], s.rowIndices[:0]
	return s.table.Write(rows)
}
