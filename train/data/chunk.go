package data

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// chunk is a sequence of complete records and the result of parsing them.
type chunk struct {
	text     []byte
	values   []float64
	encoders []levelEncoder // one per selected column

	lineCount, droppedCount, summaryLabelCount int
	// err builds the error once the chunk's offset in the file, and thus the row number, is known.
	err        rowError
	failedLine int
}

// A rowError returns an error for a row number that starts at 1.
type rowError func(row int) error

// parse reads c.text into c.values. columns are the selected columns with their initial levels.
func (c *chunk) parse(l *layout, columns []Column, s *selection) {
	*c = chunk{text: c.text, values: c.values[:0], encoders: make([]levelEncoder, len(columns))}
	var emptyColumns []int
	for i, column := range l.columns {
		if s.CheckEmpty && column.Kind == Empty && !slices.Contains(s.indices, i) {
			emptyColumns = append(emptyColumns, i)
		}
	}
	scan := scanner{text: c.text, separator: l.separator}
	row := make([]float64, len(l.columns))
	useFastPath := emptyColumns == nil && l.decimalMark != l.separator && !slices.Contains(l.units, '%') &&
		!slices.ContainsFunc(slices.Concat(l.columns, columns), requiresCellParsing)
	for c.err == nil {
		if useFastPath && scan.scanNumericRecord(row, l.decimalMark) {
			for _, index := range s.indices {
				c.values = append(c.values, row[index])
			}
			continue
		}
		c.failedLine = scan.lines
		remaining := scan.text
		if !scan.next() {
			break
		}
		raw := remaining[:len(remaining)-len(scan.text)]
		if c.err = l.checkQuotes(&scan, raw); c.err == nil {
			c.appendRecord(l, columns, s, scan.cells, raw, emptyColumns)
		}
	}
	c.lineCount = scan.lines
}

func requiresCellParsing(c Column) bool { return c.Kind == Text || c.Lower != nil || c.Upper != nil }

// appendRecord appends the values of one record, skips it, or sets c.err.
func (c *chunk) appendRecord(l *layout, columns []Column, s *selection, cells [][]byte, raw []byte, emptyColumns []int) {
	switch {
	case isComment(raw) && !l.isCommentedRow(cells, s.keepsEveryRow):
		return
	case !isBlank(cells), len(l.columns) == 1 && bytes.HasPrefix(raw, []byte(`""`)) && !s.keepsEveryRow:
	case s.keepsEveryRow && (len(cells) > 1 || len(l.columns) == 1 && !bytes.HasPrefix(raw, markdownFence)):
		for range columns {
			c.values = append(c.values, math.NaN())
		}
		return
	default:
		return
	}
	for _, i := range emptyColumns {
		if i < len(cells) && looksNumeric(cells[i]) {
			c.err = func(row int) error {
				return fmt.Errorf("row %d, column %q: a number in a column that starts empty; name the columns to use", row, l.columns[i].Name)
			}
			return
		}
	}
	start := len(c.values)
	if c.err = c.parseCells(cells, l, columns, s.indices); c.err != nil && s.DropBadRows {
		c.values, c.err = c.values[:start], nil
		c.droppedCount++
	} else if len(cells) > 0 && isSummaryLabel(cells[0]) {
		c.summaryLabelCount++
	}
}

// isCommentedRow reports whether a line that starts with "# " is a row of data.
// Before a number the prefix disables the row, unless every row must be kept.
func (l *layout) isCommentedRow(cells [][]byte, keepsEveryRow bool) bool {
	uncommented := slices.Clone(cells)
	uncommented[0] = bytes.TrimSpace(cells[0][1:])
	return (keepsEveryRow || l.columns[0].Kind != Numeric) && l.matchesColumns(uncommented)
}

// matchesColumns reports whether cells has the file's width and no text in a numeric column.
func (l *layout) matchesColumns(cells [][]byte) bool {
	if len(cells) != len(l.columns) {
		return false
	}
	for j, cell := range cells {
		if l.columns[j].Kind == Numeric && !looksNumeric(cell) && !isMissing(cell) {
			return false
		}
	}
	return true
}

// checkQuotes detects a stray quote, which merges the following rows into one
// cell. Dropping the row would lose all of them, so this is not a [CellError].
func (l *layout) checkQuotes(scan *scanner, raw []byte) rowError {
	if scan.unclosed {
		return func(row int) error { return fmt.Errorf("row %d opens a quote that never closes", row) }
	}
	if !scan.hasQuotedLineBreak || len(l.columns) == 1 {
		return nil
	}
	lines := bytes.FieldsFunc(raw, func(r rune) bool { return r == '\n' || r == '\r' })
	if !l.isRowWithStrayQuote(lines[0]) || !slices.ContainsFunc(lines[1:], l.isRowWithStrayQuote) {
		return nil
	}
	return func(row int) error {
		return fmt.Errorf("row %d opens a quote that encloses the next %d rows of data; remove the stray quotes, or double them in a quoted cell", row, len(lines)-1)
	}
}

// isRowWithStrayQuote reports whether line is a complete row after removing at most one quote.
func (l *layout) isRowWithStrayQuote(line []byte) bool {
	const maxAttempts = 32
	if l.separator != ' ' && bytes.Count(line, []byte{l.separator}) < len(l.columns)-1 {
		return false
	}
	candidate, offset := line, 0
	for range maxAttempts {
		if scan := (scanner{text: candidate, separator: l.separator}); scan.next() && !scan.unclosed && l.matchesColumns(scan.cells) {
			return true
		}
		i := bytes.IndexByte(line[offset:], '"')
		if i < 0 {
			break
		}
		candidate, offset = slices.Concat(line[:offset+i], line[offset+i+1:]), offset+i+1
	}
	return false
}

func (c *chunk) parseCells(cells [][]byte, l *layout, columns []Column, indices []int) rowError {
	if width := len(l.columns); len(cells) > width && !isBlank(cells[width:]) {
		return l.newCellError(width-1, fmt.Sprintf("the row has %d cells instead of %d; %s", len(cells), width, quoteAdvice))
	}
	for j, index := range indices {
		if index >= len(cells) {
			return l.newCellError(index, fmt.Sprintf("the row ends after %d of %d cells", len(cells), len(l.columns)))
		}
		var value float64
		var cause string
		switch cell, column := cells[index], &columns[j]; {
		case column.AllowMissing && (len(cell) == 0 || column.Kind != Text && isMissing(cell)):
			value = math.NaN()
		case column.Kind == Text:
			value, cause = c.encoders[j].encode(cell, column.Levels)
		default:
			if value, cause = l.parseNumericCell(cell, index); cause == "" && (column.Lower != nil || column.Upper != nil) {
				cause = column.describeInvalidValue(value)
			}
		}
		if cause != "" {
			return l.newCellError(index, cause)
		}
		c.values = append(c.values, value)
	}
	return nil
}

func (l *layout) newCellError(column int, cause string) rowError {
	return func(row int) error { return &CellError{row, l.columns[column].Name, cause} }
}

const emptyCell = "the cell is empty"

// levelEncoder numbers the values of a text column in order of first occurrence in one chunk.
type levelEncoder struct {
	codes map[string]int
	texts []string
}

// encode returns the code of a cell, which must be in allowed unless that is nil.
func (l *levelEncoder) encode(cell []byte, allowed []string) (code float64, cause string) {
	if code, ok := l.codes[string(cell)]; ok {
		return float64(code), ""
	}
	text := decodeCell(cell)
	switch {
	case text == "":
		return 0, emptyCell
	case !utf8.ValidString(text):
		return 0, fmt.Sprintf("%.40q %s", text, notUTF8)
	case allowed != nil && !slices.Contains(allowed, text):
		return 0, fmt.Sprintf("%.40q is not one of %.200s", text, strings.Join(allowed, ", "))
	case l.codes == nil:
		l.codes = map[string]int{}
	}
	l.codes[string(cell)] = len(l.texts)
	l.texts = append(l.texts, text)
	return float64(len(l.texts) - 1), ""
}

// mergeLevels converts the chunk's codes to indices into the columns' Levels, and appends new levels.
func (c *chunk) mergeLevels(columns []Column) error {
	for j, local := range c.encoders {
		column := &columns[j]
		codes := slices.Repeat([]int{-1}, len(local.texts))
		for i := j; i < len(c.values) && column.Kind == Text; i += len(columns) {
			if math.IsNaN(c.values[i]) {
				continue
			}
			k := int(c.values[i])
			if codes[k] < 0 {
				if codes[k] = slices.Index(column.Levels, local.texts[k]); codes[k] < 0 {
					codes[k], column.Levels = len(column.Levels), append(column.Levels, local.texts[k])
				}
				if codes[k] >= MaxLevels {
					return &LevelLimitError{column.Name}
				}
			}
			c.values[i] = float64(codes[k])
		}
	}
	return nil
}
