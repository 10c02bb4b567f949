package elbo

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/formula"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/train/data"
)

// compileDensity compiles the config's log density with the columns that it names.
func compileDensity(s *objective.Setup) (_ *formula.Density, fingerprint string, err error) {
	model := formula.Model{Definitions: s.Config.Loss.Definitions, Terms: s.Config.Loss.LogDensity, AllowAmbiguous: s.Resuming}
	for _, p := range s.Config.Loss.Parameters {
		model.Parameters = append(model.Parameters, formula.Parameter(p))
	}
	formulaData := formula.Data{Columns: map[string][]float64{}, Levels: map[string][]string{}}
	if s.Config.Data.File != "" {
		if fingerprint, err = readFormulaData(s, model.ListNames(), &formulaData); err != nil {
			return nil, "", err
		}
	}
	density, err := formula.Compile(model, formulaData)
	if err != nil {
		return nil, "", locateErrors(s.Config, err)
	}
	return density, fingerprint, nil
}

// readFormulaData reads every row of the columns in names. Text becomes the numbers
// from 1 up, in sorted order, so that it can index a parameter.
func readFormulaData(s *objective.Setup, names []string, formulaData *formula.Data) (fingerprint string, err error) {
	file, err := dataset.OpenFile(s)
	if err != nil {
		return "", err
	}
	defer file.Close()
	formulaData.UnloadedColumns = data.Names(file.Columns)
	selected := slices.DeleteFunc(slices.Clone(file.Columns), func(c data.Column) bool { return !slices.Contains(names, c.Name) })
	if len(selected) == 0 {
		s.Log.Warn("the log density names no column of the data")
		return "", nil
	}
	table, err := dataset.ReadColumns(s, file, selected, data.Options{})
	if err != nil {
		return "", err
	}
	for j, column := range table.Columns {
		values := table.Values(j)
		if column.Kind == data.Text {
			sorted := slices.Sorted(slices.Values(column.Levels))
			for i, code := range values {
				index, _ := slices.BinarySearch(sorted, column.Levels[int(code)])
				values[i] = float64(index + 1)
			}
			formulaData.Levels[column.Name] = sorted
			s.Log.WithField("column", column.Name).Infof("numbered text from 1 to %d: %.500s", len(sorted), fmt.Sprintf("%q", sorted))
		}
		formulaData.Columns[column.Name] = values
	}
	return table.Fingerprint(), nil
}

// locateErrors reports each of the compiler's errors at its line of the config.
func locateErrors(c *configs.Config, err error) error {
	terms, ok := errors.AsType[formula.Errors](err)
	if !ok {
		return c.Errorf("loss", "%v", err)
	}
	located := make([]error, len(terms))
	for i, e := range terms {
		key := "loss.log_density."
		if e.IsDefinition {
			key = "loss.definitions."
		}
		located[i] = c.Errorf(fmt.Sprint(key, e.Term), "%v", e)
	}
	return errors.Join(located...)
}
