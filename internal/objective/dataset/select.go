package dataset

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/data"
)

// A selector assigns roles to the columns that a config names, and collects the config's errors.
type selector struct {
	config    *configs.Config
	available []data.Column
	isFile    bool
	keys      map[int]string             // the config key that assigns each column's role
	types     map[int]configs.ColumnType // from data.types
	err       error
}

// selectColumns returns an unloaded dataset and its columns. previous is as in
// [Load], and the default targets omit the excluded names.
func selectColumns(config *configs.Config, available []data.Column, previous *models.Columns, excluded []string) (*Dataset, []data.Column, error) {
	d := config.Data
	s := selector{config: config, available: available, isFile: d.File != "", keys: map[int]string{}, types: map[int]configs.ColumnType{}}
	s.readTypes()
	given := s.claim("data.given", d.Given)
	var weights []int
	if d.Weights != "" {
		weights = s.claim("data.weights", []string{d.Weights})
	}
	if len(d.Columns) == 0 && previous != nil {
		d.Columns = objective.ColumnNames(previous.Targets)
	}
	targets := s.claim("data.columns", d.Columns)
	for i, c := range available {
		if len(d.Columns) == 0 && s.keys[i] == "" && s.isDefaultTarget(i) && !slices.Contains(excluded, c.Name) {
			targets = append(targets, i)
		}
	}
	if s.err == nil && len(targets) == 0 {
		s.fail("data.columns", "no column is left to model among %.300s", strings.Join(data.Names(available), ", "))
	}

	set := &Dataset{Targets: len(targets), Given: len(given), Weighted: weights != nil}
	var columns []data.Column
	for _, i := range slices.Concat(targets, given) {
		column := s.getColumn(i)
		columns, set.declared = append(columns, column), append(set.declared, declareColumn(column, s.types[i]))
	}
	s.applyBounds(columns[:len(targets)], set.declared)
	if previous != nil {
		adoptEncoding(columns, slices.Concat(previous.Targets, previous.Given))
	}
	for _, i := range weights {
		columns = append(columns, data.Column{Name: available[i].Name, Lower: new(0.0)})
	}
	return set, columns, s.err
}

func (s *selector) fail(key, format string, args ...any) {
	s.err = errors.Join(s.err, s.config.Errorf(key, format, args...))
}

func (s *selector) isFlow() bool { return s.config.Model.Kind != configs.Points }

func (s *selector) readTypes() {
	for k, declared := range s.config.Data.Types {
		switch i, err := data.Find(data.Names(s.available), declared.Name); {
		case err != nil:
			s.fail(fmt.Sprint("data.types.", k), "%v", err)
		case s.types[i].Name != "":
			s.fail(fmt.Sprint("data.types.", k), "column %q already has a type", declared.Name)
		default:
			s.types[i] = declared
		}
	}
}

// claim returns the indices of the columns that key names.
func (s *selector) claim(key string, names []string) (indices []int) {
	allNames := data.Names(s.available)
	for _, name := range names {
		switch i, err := data.Find(allNames, name); {
		case err != nil:
			s.fail(key, "%v", err)
		case s.keys[i] != "":
			s.fail(key, "column %q is already named in %s", name, s.keys[i])
		case s.types[i].Type == configs.IgnoredType:
			s.fail(key, "column %q has the type ignore in data.types", name)
		case s.available[i].Kind == data.Text && (key == "data.weights" || !s.isFlow()):
			s.fail(key, "column %q is text, but must be numeric", name)
		default:
			s.keys[i], indices = key, append(indices, i)
		}
	}
	return indices
}

func (s *selector) isDefaultTarget(i int) bool {
	switch c, declared := s.available[i], s.types[i]; {
	case !s.isFlow():
		return c.Kind == data.Numeric
	case declared.Name != "":
		return declared.Type != configs.IgnoredType
	default:
		return c.Kind == data.Numeric && !c.IsIdentifier() || c.Kind == data.Text && !c.IsFreeText()
	}
}

// getColumn returns how to read column i as a target or condition.
func (s *selector) getColumn(i int) data.Column {
	c := s.available[i]
	switch preprocess.Type(s.types[i].Type) {
	case preprocess.Categorical, preprocess.Binary:
		if c.HasText() || s.keys[i] == "data.given" && s.isFile {
			c.Kind = data.Text
		}
	case preprocess.Continuous, preprocess.Integer:
		c.Kind = data.Numeric
	case configs.NonNegativeType:
		c.Kind, c.Lower = data.Numeric, new(0.0)
	}
	c.AllowMissing = s.isFlow() && !s.config.Data.DropBadRows || c.Kind == data.Text && s.keys[i] != "data.given"
	return c
}

func declareColumn(c data.Column, declared configs.ColumnType) models.Column {
	if declared.Type == configs.NonNegativeType {
		declared.Type = ""
	}
	return models.Column{Name: c.Name, Type: preprocess.Type(declared.Type), Lower: c.Lower, PointMasses: declared.PointMasses}
}

func (s *selector) applyBounds(targets []data.Column, declared []models.Column) {
	if s.err != nil {
		return
	}
	for k, b := range s.config.Data.Bounds {
		switch i, err := data.Find(data.Names(targets), b.Name); {
		case err != nil:
			s.fail(fmt.Sprint("data.bounds.", k), "only modelled columns have bounds: %v", err)
		case targets[i].Lower != nil || targets[i].Upper != nil:
			s.fail(fmt.Sprint("data.bounds.", k), "column %q has bounds already", b.Name)
		case targets[i].Kind == data.Text:
			s.fail(fmt.Sprint("data.bounds.", k), "column %q is text, which has no bounds", b.Name)
		default:
			targets[i].Lower, targets[i].Upper = b.Lower, b.Upper
			declared[i].Lower, declared[i].Upper = b.Lower, b.Upper
		}
	}
}

// adoptEncoding reads the columns with the levels of a model, and allows missing cells only where it does.
func adoptEncoding(columns []data.Column, modelColumns []models.Column) {
	for j := range min(len(columns), len(modelColumns)) {
		if columns[j].AllowMissing = columns[j].AllowMissing && modelColumns[j].Missing; modelColumns[j].Levels != nil {
			columns[j].Kind, columns[j].Levels = data.Text, modelColumns[j].Levels
		}
	}
}

// MatchColumns finds a model's columns in a file, to be read with the model's encoding.
func MatchColumns(file *data.File, modelColumns []models.Column) (columns []data.Column, byPosition bool, err error) {
	columns, byPosition, err = file.Match(objective.ColumnNames(modelColumns))
	for j := range columns {
		columns[j].AllowMissing = true
	}
	adoptEncoding(columns, modelColumns)
	return columns, byPosition, err
}

// GetDeclaredColumns returns the targets and conditions with what the config and the file declare about them.
func (d *Dataset) GetDeclaredColumns() models.Columns {
	all := slices.Clone(d.declared)
	for j := range all {
		all[j].Levels = d.Columns[j].Levels
	}
	return models.Columns{Targets: all[:d.Targets], Given: all[d.Targets:]}
}
