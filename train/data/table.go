package data

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/sinkflow/sinkflow/internal/random"
)

// A table grows by blocks, so that loading never copies it. The first
// exactValues values are kept as they are, even in a compact table.
const (
	blockRows   = 1 << 12
	exactValues = 1 << 20
)

// Table is a matrix with named columns. Its values are finite, or NaN in a
// column with [Column.AllowMissing]. A nil Table is empty. It is safe for concurrent reading.
type Table struct {
	Columns []Column
	// Dropped counts the rows that [Options.DropBadRows] left out.
	Dropped int

	blocks    []block
	rows      int
	compact   bool
	summaries []columnSummary
	digest    uint64 // of all rows, in order

	repetitionsOnce sync.Once
	repetitions     map[uint32]repetition
}

// block holds up to blockRows rows, either exactly or as float32 offsets from an origin.
type block struct {
	exact     []float64
	offsets   []float32
	origin    []float64
	rowHashes []uint32 // a hash of each row's exact values
}

type columnSummary struct {
	minimum, maximum, sum float64
	missingCount          int
	fractional            bool
}

func newTable(columns []Column, compact bool) *Table {
	empty := columnSummary{minimum: math.Inf(1), maximum: math.Inf(-1)}
	return &Table{Columns: columns, compact: compact, summaries: slices.Repeat([]columnSummary{empty}, len(columns))}
}

// NewTable returns a table of numeric columns that holds a copy of row-major values.
func NewTable(names []string, values []float64) (*Table, error) {
	columns := make([]Column, len(names))
	for j, name := range names {
		columns[j].Name = name
	}
	return NewTableOfColumns(columns, values)
}

// NewTableOfColumns is [NewTable] for columns that may have bounds or missing values.
func NewTableOfColumns(columns []Column, values []float64) (*Table, error) {
	width := len(columns)
	if width == 0 || len(values)%width != 0 {
		return nil, fmt.Errorf("%d values do not fill rows of %d columns", len(values), width)
	}
	return buildTable(slices.Clone(columns), len(values)/width, func(i, j int) float64 { return values[i*width+j] })
}

// buildTable returns the table whose cells a function gives, row by row.
func buildTable(columns []Column, rows int, cell func(i, j int) float64) (*Table, error) {
	if len(columns) == 0 {
		return nil, errors.New("a table needs at least one column")
	}
	t, row := newTable(columns, false), make([]float64, len(columns))
	for i := range rows {
		for j := range row {
			row[j] = cell(i, j)
			if cause := columns[j].describeInvalidValue(row[j]); cause != "" {
				return nil, &CellError{i + 1, columns[j].Name, cause}
			}
		}
		t.append(row)
	}
	return t, nil
}

// Rows returns the number of rows.
func (t *Table) Rows() int { return cmp.Or(t, emptyTable).rows }

var emptyTable = &Table{}

// ExactRows returns the number of leading rows that are stored exactly. Later
// rows of a table loaded with [Options.Compact] have a relative error of up to 2⁻²³.
func (t *Table) ExactRows() int {
	if i := slices.IndexFunc(cmp.Or(t, emptyTable).blocks, func(b block) bool { return b.offsets != nil }); i >= 0 {
		return i * blockRows
	}
	return t.Rows()
}

// At returns the value in row i and column j, or NaN if the table has no such cell.
func (t *Table) At(i, j int) float64 {
	if t == nil || uint(i) >= uint(t.rows) || uint(j) >= uint(len(t.summaries)) {
		return math.NaN()
	}
	b, k := &t.blocks[i/blockRows], i%blockRows*len(t.Columns)+j
	if b.offsets == nil {
		return b.exact[k]
	}
	// Rounding must not carry a value that lies on a bound across it.
	return min(max(b.origin[j]+float64(b.offsets[k]), t.summaries[j].minimum), t.summaries[j].maximum)
}

// Row copies row i into dst, up to the length of dst.
func (t *Table) Row(dst []float64, i int) {
	for j := range min(len(dst), len(cmp.Or(t, emptyTable).Columns)) {
		dst[j] = t.At(i, j)
	}
}

// Select returns a table of the given numeric columns, checked as [File.Load] would.
func (t *Table) Select(columns []Column) (*Table, error) {
	t = cmp.Or(t, emptyTable)
	indices := make([]int, len(columns))
	for j, c := range columns {
		var err error
		if indices[j], err = Find(Names(t.Columns), c.Name); err != nil {
			return nil, err
		}
	}
	return buildTable(slices.Clone(columns), t.rows, func(i, j int) float64 { return t.At(i, indices[j]) })
}

// Matrix returns a row-major copy of the table.
func (t *Table) Matrix() []float64 {
	t = cmp.Or(t, emptyTable)
	width := len(t.Columns)
	values := make([]float64, t.rows*width)
	for i := range t.rows {
		t.Row(values[i*width:], i)
	}
	return values
}

// Values returns a copy of one column.
func (t *Table) Values(column int) []float64 {
	values := make([]float64, t.Rows())
	for i := range values {
		values[i] = t.At(i, column)
	}
	return values
}

// Fingerprint identifies the table's values and their order, however they were saved.
func (t *Table) Fingerprint() string {
	t = cmp.Or(t, emptyTable)
	text := fmt.Appendf(nil, "%d %d %x", t.rows, len(t.Columns), t.digest)
	for _, c := range t.Columns {
		text = fmt.Appendf(text, " %q", c.Levels)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}

func (t *Table) append(values []float64) {
	width := len(t.Columns)
	for row := range slices.Chunk(values, width) {
		if t.rows%blockRows == 0 {
			t.startBlock()
		}
		var key uint64
		for j, v := range row {
			s := &t.summaries[j]
			if math.IsNaN(v) {
				s.missingCount, key = s.missingCount+1, mixHash(key, math.MaxUint64)
				continue
			}
			if v < s.minimum {
				s.minimum = v
			}
			if v > s.maximum {
				s.maximum = v
			}
			s.sum += v
			s.fractional = s.fractional || v != math.Trunc(v)
			key = mixHash(key, math.Float64bits(v+0)) // adding 0 turns -0 into 0
		}
		b := &t.blocks[len(t.blocks)-1]
		b.exact = append(b.exact, row...)
		b.rowHashes = append(b.rowHashes, uint32(key))
		t.digest = mixHash(t.digest, key)
		t.rows++
	}
}

// startBlock adds an empty block, which reuses the previous block's memory if that block can be compacted.
func (t *Table) startBlock() {
	var next block
	if n := len(t.blocks); n > 0 {
		last := &t.blocks[n-1]
		next.rowHashes = make([]uint32, 0, blockRows)
		if t.compact && t.rows*len(t.Columns) > exactValues && last.tryCompact(len(t.Columns)) {
			next.exact, last.exact = last.exact[:0], nil
		} else {
			next.exact = make([]float64, 0, len(last.exact))
		}
	}
	t.blocks = append(t.blocks, next)
}

// tryCompact stores a full block as float32, unless some value would lose more than float32 does.
func (b *block) tryCompact(width int) bool {
	origin, offsets := make([]float64, width), make([]float32, len(b.exact))
	for j := range origin {
		var sample [32]float64
		for i := range sample {
			sample[i] = b.exact[i*blockRows/len(sample)*width+j]
		}
		slices.Sort(sample[:])
		if median, interquartileRange := sample[16], cmp.Or(sample[24]-sample[8], sample[31]-sample[0]); math.Abs(median) > 64*interquartileRange {
			origin[j] = median
		}
	}
	for start := 0; start < len(offsets); start += width {
		for j, o := range origin {
			v := b.exact[start+j]
			offsets[start+j] = float32(v - o)
			if math.Abs(o+float64(offsets[start+j])-v) > 0x1p-23*math.Abs(v) {
				return false
			}
		}
	}
	b.origin, b.offsets = origin, offsets
	return true
}

// mixHash folds v into the hash h.
func mixHash(h, v uint64) uint64 { return random.SplitMix64(h ^ v) }
