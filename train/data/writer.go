package data

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/sinkflow/sinkflow/internal/parallel"
)

// EscapeText puts an apostrophe before text that a spreadsheet would run as a
// formula. [Open] takes it off again.
func EscapeText(text string) string {
	if text != "" && strings.ContainsAny(text[:1], "=+-@\t\r") {
		return "'" + text
	}
	return text
}

// Writer writes numbers as CSV, each with the digits that read back exactly.
// NaN is written as an empty cell.
type Writer struct {
	w      io.Writer
	width  int
	levels [][]string       // the CSV cell of each level, by column; nil for a numeric column
	parts  [16]bytes.Buffer // formatted in parallel
}

// NewWriter writes the header and returns a writer for the rows.
func NewWriter(w io.Writer, names []string) (*Writer, error) {
	if w == nil || len(names) == 0 {
		return nil, errors.New("a CSV writer needs a destination and at least one column name")
	}
	header := make([]string, len(names))
	for i, name := range names {
		header[i] = EscapeText(name)
	}
	return &Writer{w: w, width: len(names), levels: make([][]string, len(names))}, csv.NewWriter(w).WriteAll([][]string{header})
}

var errNoWriter = errors.New("the writer is not initialized; call data.NewWriter")

// SetLevels makes Write treat the values of a column as indices into levels.
func (w *Writer) SetLevels(column int, levels []string) error {
	if w == nil || column < 0 || column >= w.width {
		return fmt.Errorf("the writer has no column with index %d", column)
	}
	w.levels[column] = nil
	for _, level := range levels {
		if level = EscapeText(level); strings.ContainsAny(level, ",;\t\"\r\n#") {
			level = `"` + strings.ReplaceAll(level, `"`, `""`) + `"`
		}
		w.levels[column] = append(w.levels[column], level)
	}
	return nil
}

// Write writes row-major values, which must form complete rows.
func (w *Writer) Write(values []float64) error {
	if w == nil || w.w == nil {
		return errNoWriter
	}
	if len(values)%w.width != 0 {
		return fmt.Errorf("%d values do not fill rows of %d columns", len(values), w.width)
	}
	rows := len(values) / w.width
	parts := min(len(w.parts), 1+len(values)/4096)
	parallel.For(parts, func(part int) {
		lo, hi := parallel.Split(rows, parts, part)
		w.parts[part].Reset()
		text := w.parts[part].AvailableBuffer()
		for i := lo; i < hi; i++ {
			for j, v := range values[i*w.width:][:w.width] {
				text = append(w.appendCell(text, j, v), ',')
			}
			text[len(text)-1] = '\n'
		}
		w.parts[part].Write(text)
	})
	for part := range parts {
		if _, err := w.parts[part].WriteTo(w.w); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) appendCell(text []byte, column int, v float64) []byte {
	switch levels := w.levels[column]; {
	case math.IsNaN(v) && w.width == 1:
		return append(text, `""`...) // readers skip a blank line
	case math.IsNaN(v):
		return text
	case v >= 0 && v < float64(len(levels)):
		return append(text, levels[int(v)]...)
	}
	return appendNumber(text, v)
}

func appendNumber(text []byte, v float64) []byte {
	if v == math.Trunc(v) && math.Abs(v) < 1e15 {
		return strconv.AppendInt(text, int64(v), 10)
	}
	if size := math.Abs(v); size >= 1e-4 && size < 1e15 {
		return strconv.AppendFloat(text, v, 'f', -1, 64)
	}
	return strconv.AppendFloat(text, v, 'e', -1, 64)
}
