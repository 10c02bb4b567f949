package data

import (
	"bytes"
	"fmt"
	"slices"
)

// How many records decide the separator, and how many the kinds of the columns.
const (
	separatorSample = 200
	kindSample      = 2000
)

// layout is how a text file is arranged.
type layout struct {
	separator, decimalMark byte
	isMarkKnown            bool   // the first rows or the Format determine decimalMark
	units                  []rune // the percent or currency sign of each column, or 0
	columns                []Column
	offset, lines          int // the bytes and lines above the data
}

// record is a row near the top of a file.
type record struct {
	cells         [][]byte
	offset, lines int  // the bytes and lines above it
	end, endLines int  // those up to its end
	comment       bool // starts with "# ", and is not used to detect the layout
	afterBlank    bool
}

func (r record) cell(i int) []byte {
	if i >= len(r.cells) {
		return nil
	}
	return r.cells[i]
}

// isComment reports whether the line at the start of text is a comment.
func isComment(text []byte) bool {
	return len(text) > 1 && text[0] == '#' && text[1] <= ' '
}

// readRecords returns up to limit records of head, blank ones left out.
func readRecords(head []byte, separator byte, limit int) []record {
	var records []record
	s, afterBlank := scanner{text: head, separator: separator}, false
	for len(records) < limit {
		r := record{offset: len(head) - len(s.text), lines: s.lines, comment: isComment(s.text), afterBlank: afterBlank}
		if r.comment {
			s.text = s.text[1:]
		}
		if !s.next() {
			break
		}
		if afterBlank = isBlank(s.cells); !afterBlank {
			r.cells, r.end, r.endLines = slices.Clone(s.cells), len(head)-len(s.text), s.lines
			records = append(records, r)
		}
	}
	return records
}

// detectLayout detects the layout from the complete lines at the top of a file.
func detectLayout(head []byte, format Format) (*layout, error) {
	l := &layout{separator: detectSeparator(head, format)}
	records := readRecords(head, l.separator, kindSample)
	if len(records) > 0 && bytes.HasPrefix(records[0].cells[0], []byte("sep=")) { // a hint for Excel
		records = records[1:]
	}
	width, first := findModalWidth(records)
	if first < 0 {
		return detectTextLayout(head, format)
	}
	header, start, err := findHeader(records, first, width, format.Header)
	if err != nil {
		return nil, err
	}
	return l, l.describeRows(header, records, start, width, format)
}

// detectTextLayout handles a file without numbers. Its separator is the one that
// splits the most rows like the first, which is the header unless format has none.
func detectTextLayout(head []byte, format Format) (*layout, error) {
	l, bestCount := &layout{separator: ','}, 0
	readRows := func(separator byte) []record {
		return slices.DeleteFunc(readRecords(head, separator, kindSample), func(r record) bool { return r.comment })
	}
	for _, separator := range []byte(",\t;|") {
		records, count := readRows(separator), 0
		for _, r := range records {
			if len(r.cells) > 1 && len(r.cells) == len(records[0].cells) {
				count++
			}
		}
		if count > bestCount {
			l.separator, bestCount = separator, count
		}
	}
	records := readRows(l.separator)
	if len(records) == 0 {
		return nil, errNoRows
	}
	if format.Header == NoHeader {
		return l, l.describeRows(nil, records, 0, len(records[0].cells), format)
	}
	return l, l.describeRows(&records[0], records, 1, len(records[0].cells), format)
}

// describeRows sets the offset, columns and number format of data that start at records[start].
func (l *layout) describeRows(header *record, records []record, start, width int, format Format) (err error) {
	if width > MaxColumns {
		return fmt.Errorf("%d columns; the limit is %d", width, MaxColumns)
	}
	if start == len(records) {
		return errNoRows
	}
	l.offset, l.lines = records[start].offset, records[start].lines
	if header != nil {
		l.offset, l.lines = header.end, header.endLines
	}
	rows := slices.DeleteFunc(slices.Clone(records[start:]), func(r record) bool { return r.comment })
	if l.columns, err = describeColumns(header, rows, width); err != nil {
		return err
	}
	return l.detectNumberFormat(rows, format.Decimal)
}

// detectSeparator picks the separator that gives the most regular table of numbers.
func detectSeparator(head []byte, format Format) byte {
	best, bestScore := byte(','), 0.0
	for _, separator := range []byte(",\t;| ") {
		records := readRecords(head, separator, separatorSample)
		width, first := findModalWidth(records)
		if first < 0 {
			continue
		}
		var numbers, cells float64
		for _, r := range records[first:] {
			if !r.comment && len(r.cells) == width {
				numbers += float64(countNumbers(r))
				cells += float64(width)
			}
		}
		// The wrong separator produces non-numeric cells, and a header of another width.
		score := numbers/cells + 1e-6*float64(min(width, 100))
		hasHeader := first > 0 && len(records[first-1].cells) == width
		if hasHeader {
			score *= 1.5
		}
		switch {
		case separator == ' ' && numbers < 0.9*cells, separator == ',' && format.Decimal == Comma:
			score /= 1e3
		case width == 1 && format.Decimal != Comma && (!hasHeader || bytes.Contains(records[first-1].cells[0], []byte(","))):
			score /= 1e6 // "1,5" is one number only under one name
		}
		if score > bestScore {
			best, bestScore = separator, score
		}
	}
	return best
}

// findModalWidth returns the number of cells in most rows that hold numbers, and
// the first such row, or -1.
func findModalWidth(records []record) (width, first int) {
	widthCounts := map[int]int{}
	for _, r := range records {
		if !r.comment && slices.ContainsFunc(r.cells, looksNumeric) {
			if widthCounts[len(r.cells)]++; widthCounts[len(r.cells)] >= widthCounts[width] {
				width = len(r.cells)
			}
		}
	}
	return width, slices.IndexFunc(records, func(r record) bool {
		return !r.comment && len(r.cells) == width && slices.ContainsFunc(r.cells, looksNumeric)
	})
}

func countNumbers(r record) (n int) {
	for _, cell := range r.cells {
		if looksNumeric(cell) {
			n++
		}
	}
	return n
}
