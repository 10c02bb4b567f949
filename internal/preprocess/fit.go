package preprocess

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/parallel"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train/data"
)

// Options adapt [Fit] to the flow and its loss.
type Options struct {
	// NoPointMasses suits layers that cannot mask a coordinate.
	NoPointMasses bool
	// NoBaseline suits a base that is not normal, and a loss that depends on the scaling.
	NoBaseline bool
}

// Fit completes the declared columns, which are the first columns of table: the
// targets, then the conditions. Types and supports come from all rows, so that no
// held-out row is impossible. All other statistics come from trainingRows.
func Fit(declared Columns, table *data.Table, trainingRows []int32, options Options) (Columns, error) {
	c := Columns{Targets: slices.Clone(declared.Targets), Given: slices.Clone(declared.Given)}
	if len(c.Targets) == 0 || len(trainingRows) == 0 {
		return c, errors.New("a model needs at least one target column and one training row")
	}
	if width := len(c.Targets) + len(c.Given); width > 2*maxColumns {
		return c, fmt.Errorf("the model would have %d columns; the limit is %d", width, maxColumns)
	}
	f := newFitter(table, trainingRows)
	search := formulaSearch{columns: &c, table: table, sample: SampleRows(f.exactRows, maxFormulaRows)}
	for j := range c.Targets {
		if err := f.fitTarget(&c.Targets[j], j, options); err != nil {
			return c, err
		}
		declaredType := declared.Targets[j].Type
		search.isDerivable = append(search.isDerivable, declaredType == "" && c.Targets[j].Type != Constant || declaredType == Derived)
	}
	for j := range c.Given {
		if err := f.fitCondition(&c.Given[j], len(c.Targets)+j); err != nil {
			return c, err
		}
	}
	if err := search.run(); err != nil {
		return c, err
	}
	for j, column := range c.Targets {
		if declared.Targets[j].Type == Derived && column.Type != Derived {
			return c, fmt.Errorf("column %q: its type is derived, but it is not a sum, product or lookup of other columns", column.Name)
		}
	}
	distinctTrainingRows := table.Deduplicate(SampleRows(trainingRows, maxTieRows))
	if err := c.FitTies(gatherRows(table, distinctTrainingRows, len(c.Targets))); err != nil || options.NoBaseline {
		return c, err
	}
	return c, c.fitBaseline(table, distinctTrainingRows)
}

const maxTieRows = 10_000

// A fitter fits one column of a table at a time.
type fitter struct {
	table *data.Table
	// distinctRows samples all rows without copies, and exactRows those stored exactly.
	trainingRows, distinctRows, exactRows []int32
	buffer                                []float64
}

func newFitter(table *data.Table, trainingRows []int32) *fitter {
	f := &fitter{table: table, trainingRows: trainingRows, buffer: make([]float64, 0, table.Rows())}
	f.distinctRows = table.Deduplicate(SampleRows(ListRows(table.Rows()), maxSampleSize/5))
	if f.exactRows = f.distinctRows; table.ExactRows() < table.Rows() {
		f.exactRows = table.Deduplicate(SampleRows(ListRows(table.ExactRows()), maxSampleSize/5))
	}
	return f
}

// appendValues appends the cells of column j in rows that are not missing.
func (f *fitter) appendValues(dst []float64, j int, rows []int32) []float64 {
	for _, i := range rows {
		if v := f.table.At(int(i), j); !math.IsNaN(v) {
			dst = append(dst, v)
		}
	}
	return dst
}

// summarize returns a summary whose values are valid until the fitter's buffer is reused.
func (f *fitter) summarize(j int) columnSummary {
	s := columnSummary{values: f.buffer[:0], sample: f.appendValues(nil, j, f.distinctRows), exactSample: f.appendValues(nil, j, f.exactRows)}
	for i := range f.table.Rows() {
		if v := f.table.At(i, j); !math.IsNaN(v) {
			s.values = append(s.values, v)
		}
	}
	if s.hasMissing = len(s.values) < f.table.Rows(); len(s.sample) == 0 {
		s.sample = drawSortedSample(s.values)
	}
	slices.Sort(s.sample)
	slices.Sort(s.exactSample)
	return s
}

func (f *fitter) fitTarget(c *Column, j int, options Options) error {
	*c = Column{Name: c.Name, Type: c.Type, Lower: c.Lower, Upper: c.Upper, Levels: c.Levels, PointMasses: slices.Compact(slices.Sorted(slices.Values(c.PointMasses)))}
	if err := c.check(); err != nil {
		return err
	}
	summary, declared := f.summarize(j), newScalarCodec(*c)
	if f.table.ExactRows() < f.table.Rows() && len(summary.values) > 0 {
		// A compact table stores offsets of at most about 64 times the column's range.
		c.Tolerance = 128 * compactError * min(slices.Max(summary.values)-slices.Min(summary.values), math.MaxFloat64)
	}
	for i := range f.table.Rows() {
		if v := f.table.At(i, j); !declared.isValidValue(v) && !math.IsNaN(v) && !c.isPointMass(v) {
			return declared.newCellError(i, v)
		}
	}
	if err := c.inferType(summary, options); err != nil {
		return fmt.Errorf("column %q: %w", c.Name, err)
	}
	t, values := newTarget(*c), f.appendValues(f.buffer[:0], j, f.trainingRows)
	if t.stateCount > 1 {
		c.Frequencies = f.estimateFrequencies(&t, j)
	}
	if t.isOrdinal && len(values) > 0 {
		c.Center, c.Scale = stat.PopMeanStdDev(values, nil)
	}
	if !c.HasCoordinate() {
		return nil
	}
	if values = slices.DeleteFunc(values, c.isPointMass); len(values) == 0 {
		values = slices.DeleteFunc(f.summarize(j).values, c.isPointMass)
	}
	c.fitSoftness(values)
	c.fitScale(values)
	return c.check()
}

// estimateFrequencies counts the states in the training rows. An unobserved state
// gets a pseudocount that decays with its distance from an observed one.
func (f *fitter) estimateFrequencies(t *target, j int) []float64 {
	const pseudocount, decay = 0.2, 0.3
	counts := make([]float64, t.stateCount)
	for _, i := range f.trainingRows {
		if state := t.findState(f.table.At(int(i), j)); state >= 0 {
			counts[state]++
		}
	}
	frequencies := slices.Clone(counts)
	for state, count := range counts {
		if count > 0 {
			continue
		}
		frequencies[state] = pseudocount
		for distance := 1; t.isOrdinal && distance < len(counts) && counts[max(state-distance, 0)]+counts[min(state+distance, len(counts)-1)] == 0; distance++ {
			frequencies[state] *= decay
		}
	}
	floats.Scale(1/floats.Sum(frequencies), frequencies)
	return frequencies
}

func (f *fitter) fitCondition(c *Column, j int) error {
	s := f.summarize(j)
	if len(s.values) == 0 {
		return fmt.Errorf("column %q: every cell is missing", c.Name)
	}
	valueRange, values := [2]float64{slices.Min(s.values), slices.Max(s.values)}, f.appendValues(nil, j, f.trainingRows)
	if len(values) == 0 {
		values = s.values
	}
	if err := c.Fit(values); err != nil {
		return err
	}
	if c.Missing = s.hasMissing; c.Levels == nil {
		c.Range = &valueRange
	}
	return nil
}

// gatherRows returns the first width columns of rows, row-major.
func gatherRows(table *data.Table, rows []int32, width int) []float64 {
	values := make([]float64, len(rows)*width)
	for i, row := range rows {
		table.Row(values[i*width:][:width], int(row))
	}
	return values
}

// ListRows returns the row indices from 0 to count - 1.
func ListRows(count int) []int32 {
	rows := make([]int32, count)
	for i := range rows {
		rows[i] = int32(i)
	}
	return rows
}

// SampleRows returns at most limit of rows: a random one from each of that many equal strata.
func SampleRows(rows []int32, limit int) []int32 {
	if len(rows) <= limit {
		return rows
	}
	sample, rng := make([]int32, limit), random.New(0, "thinning", 0)
	for k := range sample {
		lo, hi := parallel.Split(len(rows), limit, k)
		sample[k] = rows[lo+rng.IntN(hi-lo)] // at random, because the rows may be periodic
	}
	return sample
}
