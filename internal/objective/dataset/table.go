// Package dataset loads the data of a config, splits it and encodes it as graph inputs.
package dataset

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/data"
)

// A Dataset is a table whose columns are the targets, then the conditions, then any row weights.
type Dataset struct {
	*data.Table
	Targets, Given int
	Weighted       bool

	declared []models.Column // the targets and conditions
}

// OpenFile opens the config's data file. Close it.
func OpenFile(s *objective.Setup) (*data.File, error) {
	d := s.Config.Data
	file, err := data.Open(string(d.File), data.Format{Header: data.Header(d.Header), Decimal: data.Decimal(d.Decimal), Encoding: d.Encoding})
	if err != nil {
		return nil, s.Config.Errorf("data.file", "%v", err)
	}
	return file, nil
}

// ReadColumns loads some columns of the config's data file, and logs what was used and what was not.
func ReadColumns(s *objective.Setup, file *data.File, columns []data.Column, opts data.Options) (*data.Table, error) {
	opts.DropBadRows = s.Config.Data.DropBadRows
	table, err := file.Load(columns, opts)
	if cell := new(data.CellError); errors.As(err, &cell) {
		return nil, fmt.Errorf("%w; correct it, or set data.drop_bad_rows to skip such rows", err)
	} else if err != nil {
		return nil, err
	}
	LogColumns(s.Log, file, table)
	return table, nil
}

// LogColumns logs which columns of file are in table, and the count of dropped rows.
func LogColumns(log logrus.FieldLogger, file *data.File, table *data.Table) {
	used, fields := data.Names(table.Columns), logrus.Fields{"rows": table.Rows()}
	var unused []string
	for _, c := range file.Columns {
		if !slices.Contains(used, c.Name) {
			unused = append(unused, fmt.Sprintf("%s (%s)", c.Name, describeKind(c)))
		}
	}
	if fields["used"] = strings.Join(used, ", "); unused != nil {
		fields["not_used"] = strings.Join(unused, ", ")
	}
	log.WithFields(fields).Info("read the data")
	if table.Dropped > 0 {
		log.WithField("rows", table.Dropped).Warn("dropped rows with bad cells")
	}
}

func describeKind(c data.Column) string {
	switch {
	case c.IsIdentifier():
		return "identifier"
	case c.IsFreeText():
		return "free text"
	}
	return c.Kind.String()
}

// Load reads or generates the config's data. previous, if not nil, holds the
// columns of an earlier model, whose encoding the data must have.
func Load(s *objective.Setup, previous *models.Columns) (*Dataset, error) {
	if s.Config.Data.Generator != "" {
		return generateDataset(s)
	}
	// A default target may turn out to be free text only after the first rows.
	for excluded := []string(nil); ; {
		set, err := readDataset(s, previous, excluded)
		limitErr, ok := errors.AsType[*data.LevelLimitError](err)
		if !ok || slices.Contains(excluded, limitErr.Column) {
			return set, err
		}
		excluded = append(excluded, limitErr.Column)
	}
}

func readDataset(s *objective.Setup, previous *models.Columns, excluded []string) (*Dataset, error) {
	file, err := OpenFile(s)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	set, columns, err := selectColumns(s.Config, file.Columns, previous, excluded)
	if err != nil {
		return nil, err
	}
	set.Table, err = ReadColumns(s, file, columns, data.Options{Compact: s.Config.Precision == "float32", CheckEmpty: len(s.Config.Data.Columns) == 0})
	return set, err
}

func generateDataset(s *objective.Setup) (*Dataset, error) {
	d := s.Config.Data
	generated, err := data.Generate(d.Generator, d.Rows, d.SplitSeed)
	if err != nil {
		return nil, err
	}
	set, columns, err := selectColumns(s.Config, generated.Columns, nil, nil)
	if err != nil {
		return nil, err
	}
	set.Table, err = generated.Select(columns)
	return set, err
}

// Rows is a copy of some rows of a dataset, by role. Each part is row-major.
type Rows struct {
	N                       int
	Targets, Given, Weights []float64 // weights is nil if there are none
}

// Gather copies the given rows, reusing the memory of into.
func (d *Dataset) Gather(into Rows, indices []int32) Rows {
	r, row := Rows{len(indices), into.Targets[:0], into.Given[:0], into.Weights[:0]}, make([]float64, len(d.Columns))
	for _, i := range indices {
		d.Row(row, int(i))
		r.Targets = append(r.Targets, row[:d.Targets]...)
		r.Given = append(r.Given, row[d.Targets:][:d.Given]...)
		r.Weights = append(r.Weights, row[d.Targets+d.Given:]...)
	}
	return r
}

// SplitWeighted divides the rows that have weight, by the rule that the model with the previous columns, if any, trained under.
func (d *Dataset) SplitWeighted(fraction float64, seed uint64, previous *models.Columns) (training, heldOut []int32, err error) {
	split := d.Split
	if previous != nil && previous.Targets[0].Type == "" {
		split = d.SplitFormat1
	}
	training, heldOut = split(fraction, seed)
	if d.Weighted {
		hasZeroWeight := func(i int32) bool { return d.At(int(i), len(d.Columns)-1) == 0 }
		training, heldOut = slices.DeleteFunc(training, hasZeroWeight), slices.DeleteFunc(heldOut, hasZeroWeight)
	}
	if len(training) == 0 {
		return nil, nil, errors.New("no row with a positive weight is left to train on")
	}
	return training, heldOut, nil
}

// ResolveConfig sets the config's data-dependent values: its columns, and the defaults that depend on size.
func ResolveConfig(s *objective.Setup, set *Dataset, size configs.Size) (err error) {
	if s.Config, err = s.Config.For(size); err == nil {
		s.Config.Data.Columns = data.Names(set.Columns[:set.Targets])
	}
	return err
}

// MakeIndices returns 0 to n-1.
func MakeIndices(n int) []int32 { return preprocess.ListRows(n) }
