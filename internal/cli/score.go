package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/data"
)

func (a *app) newScoreCommand() *cobra.Command {
	var (
		format  data.Format
		options models.InferenceOptions
		out     output
	)
	cmd := &cobra.Command{
		Use:   "score RUN DATA",
		Short: "Give the log-density of each row of a file, as CSV",
		Long: `Give the log-density of each row of a file, as CSV. The file is streamed, and its columns are matched by name.
A row outside the model's support gets -Inf, and a row of empty cells gets an empty cell.`,
		Example: "  sinkflow score runs/density plants.csv -o scores.csv",
		Args:    requireArguments(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			model, err := loadFlow(args[0])
			if err != nil {
				return err
			}
			file, columns, err := a.openModelInput(args[1], format, slices.Concat(model.Columns().Targets, model.Columns().Given))
			if err != nil {
				return err
			}
			defer file.Close()
			return out.write(cmd, args, func(w io.Writer) error { return writeScores(w, model.WithOptions(options), file, columns) })
		},
	}
	addFormatFlags(cmd, &format)
	addExtrapolateFlag(cmd, &options)
	out.addFlagsTo(cmd)
	return cmd
}

func addFormatFlags(cmd *cobra.Command, format *data.Format) {
	cmd.Flags().StringVar((*string)(&format.Header), "header", "", "where the column names are, if that is unclear: first_row or none")
	cmd.Flags().StringVar((*string)(&format.Decimal), "decimal", "", "the decimal mark, if that is unclear: point or comma")
	cmd.Flags().StringVar(&format.Encoding, "encoding", "", "the text encoding, if it is not UTF-8, such as windows-1252")
}

func addExtrapolateFlag(cmd *cobra.Command, options *models.InferenceOptions) {
	cmd.Flags().BoolVar(&options.Extrapolate, "extrapolate", false, "accept conditions far outside their training range")
}

// openModelInput opens a file and finds the given columns of a model in it. Close the file.
func (a *app) openModelInput(path string, format data.Format, modelColumns []models.Column) (*data.File, []data.Column, error) {
	file, err := data.Open(path, format)
	if err != nil {
		return nil, nil, err
	}
	columns, byPosition, err := dataset.MatchColumns(file, modelColumns)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	if byPosition {
		a.log.WithField("order", objective.ColumnNames(modelColumns)).Warn("the file has no column names, so its columns are taken in order")
	}
	return file, columns, nil
}

// isEmptyRow reports whether row is a row of empty cells that the model cannot take as missing values.
func isEmptyRow(row []float64, columns []data.Column) bool {
	return !slices.ContainsFunc(row, func(v float64) bool { return !math.IsNaN(v) }) &&
		slices.ContainsFunc(columns, func(c data.Column) bool { return !c.AllowMissing })
}

// locateCellError converts the row of a model's error to a count of data rows in the file.
func locateCellError(err error, getDataRow func(index int) int) error {
	cellErr, ok := errors.AsType[*data.CellError](err)
	if !ok {
		return err
	}
	return fmt.Errorf("data %w", &data.CellError{Row: getDataRow(cellErr.Row-1) + 1, Column: cellErr.Column, Cause: cellErr.Cause})
}

// writeScores writes one line for each row of the file. An empty row gets an empty
// cell, unless only empty rows follow it.
func writeScores(w io.Writer, model *models.Model, file *data.File, columns []data.Column) error {
	table, err := data.NewWriter(w, []string{"log_density"})
	if err != nil {
		return err
	}
	targetCount := len(model.Columns().Targets)
	var targets, given, lines []float64
	var rowIndices []int
	var readCount, writtenCount int
	for chunk, err := range file.Chunks(columns) {
		if err != nil {
			return err
		}
		targets, given, lines, rowIndices = targets[:0], given[:0], lines[:0], rowIndices[:0]
		for row := range slices.Chunk(chunk, len(columns)) {
			if !isEmptyRow(row, columns) {
				targets, given, rowIndices = append(targets, row[:targetCount]...), append(given, row[targetCount:]...), append(rowIndices, readCount)
			}
			readCount++
		}
		scores, err := model.Score(targets, given)
		if err != nil {
			return locateCellError(err, func(index int) int { return rowIndices[index] })
		}
		for k, rowIndex := range rowIndices {
			for ; writtenCount < rowIndex; writtenCount++ {
				lines = append(lines, math.NaN())
			}
			lines, writtenCount = append(lines, scores[k]), writtenCount+1
		}
		if err := table.Write(lines); err != nil {
			return err
		}
	}
	return nil
}
