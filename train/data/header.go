package data

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
)

// findHeader returns the header, if there is one, and where the data start.
// records[first] is the first row with the usual width and a number.
func findHeader(records []record, first, width int, placement Header) (header *record, start int, err error) {
	switch placement {
	case NoHeader:
		return nil, 0, nil
	case FirstRow:
		return &records[0], 1, nil
	}
	if header, start = findTextHeader(records, first, width); header != nil && 2*countNames(*header) > width {
		return header, start, nil
	}
	if isNumberedHeader(records[first:]) {
		return &records[first], first + 1, nil
	}
	if isHeader, err := isNumericHeader(records[first:]); isHeader || err != nil {
		return &records[first], first + 1, err
	}
	return header, start, nil
}

// findTextHeader returns the row above the data that has the most names.
func findTextHeader(records []record, first, width int) (header *record, start int) {
	best, bestCount := -1, 0
	for i, r := range records[:min(first+preambleRows, len(records))] {
		count := countNames(r)
		if i >= first && (count < width-1 || !followsMetadata(records[first:i], r)) {
			continue
		}
		if count > bestCount || count == bestCount && (r.afterBlank || records[max(best, 0)].comment) {
			best, bestCount = i, count
		}
	}
	if best < 0 { // any rows above hold missing values
		return nil, 0
	}
	if records[best].comment && bestCount != width || bestCount == 1 && isTitle(records[best:], width) {
		return nil, first
	}
	return &records[best], best + 1
}

// isTitle reports whether a row with a single name is a title and not a header.
func isTitle(records []record, width int) bool {
	return width > 2 || width == 2 && len(records) > 1 && records[1].afterBlank
}

// preambleRows is how far below a row with a number the header may still come.
const preambleRows = 10

// followsMetadata reports whether a row of names comes after export details such
// as "Rows,12", which only look like data.
func followsMetadata(above []record, r record) bool {
	if len(above) == 0 || countNumbers(r) > 0 {
		return false
	}
	return !slices.ContainsFunc(above, func(detail record) bool {
		return looksNumeric(detail.cells[0]) || !isBlank(detail.cells[min(2, len(detail.cells)):]) || len(r.cells) < 3 && !r.afterBlank
	})
}

// countNames counts the distinct cells of a row that could name a column.
func countNames(r record) int {
	names := map[string]bool{}
	for _, cell := range r.cells {
		if !isMissing(cell) && !isInfinity(cell) && !looksNumeric(cell) {
			names[string(cell)] = true
		}
	}
	return len(names)
}

// isNumberedHeader recognises the names 0, 1, 2... that pandas gives to the columns of an array.
func isNumberedHeader(records []record) bool {
	cells := records[0].cells
	indexed := len(cells) > 1 && len(cells[0]) == 0
	if indexed {
		cells = cells[1:]
	}
	for i, cell := range cells {
		if string(cell) != strconv.Itoa(i) {
			return false
		}
	}
	// Alone, "0,1" is data unless every cell in the rows below it is written with a fraction.
	const enough = 8
	return indexed || len(records) > enough && !slices.ContainsFunc(records[1:enough+1], func(r record) bool {
		return slices.ContainsFunc(r.cells, func(cell []byte) bool { return !bytes.ContainsAny(cell, ".,e") })
	})
}

func describeColumns(header *record, rows []record, width int) ([]Column, error) {
	columns := make([]Column, width)
	for i := range columns {
		columns[i] = detectKind(rows, i)
	}
	if header == nil {
		return columns, nil
	}
	names := header.cells
	if len(names) == width-1 && columns[width-1].Kind != Empty && hasRowLabels(rows) {
		names = append([][]byte{nil}, names...) // R leaves the row labels out of the header
	}
	filled := width
	for filled > 0 && columns[filled-1].Kind == Empty {
		filled--
	}
	if len(names) < filled || len(names) > width && !isBlank(names[width:]) {
		return nil, fmt.Errorf("the header in row %d has %d cells, but the rows below it have %d; %s",
			header.lines+1, len(names), width, quoteAdvice)
	}
	for i, cell := range names[:min(width, len(names))] {
		name := decodeCell(cell)
		if name != "" {
			columns[i].Name = name
		}
		if i == 0 && width > 1 && (name == "" || name == "Unnamed: 0") {
			columns[i].Kind = Index
		}
		columns[i].isIdentifier = isIdentifierColumn(name, rows, i)
	}
	return columns, nil
}

const quoteAdvice = "a cell that holds the separator needs quotes"

// hasRowLabels reports whether the first column holds text or counts the rows from 1.
func hasRowLabels(rows []record) bool {
	for i, r := range rows {
		if looksNumeric(r.cells[0]) && string(r.cells[0]) != strconv.Itoa(i+1) {
			return false
		}
	}
	return true
}
