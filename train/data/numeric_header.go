package data

import (
	"fmt"
	"math"
	"slices"
)

// isNumericHeader reports whether records[0] names its columns with years or
// evenly spaced numbers, which must be atypical of the values below them. It
// returns an error for evenly spaced years that could also be data.
func isNumericHeader(records []record) (bool, error) {
	const minDataRows = 3
	header, rows := records[0], records[1:]
	isYears, isEvenlySpaced, count := classifySequence(header)
	if len(rows) < minDataRows || !isYears && (!isEvenlySpaced || count < 3) {
		return false, nil
	}
	var atypicalCount, similarRowCount int
	for j, cell := range header.cells {
		if value, ok := parseNumber(cell, '.'); ok && isAtypicalValue(value, rows, j) {
			atypicalCount++
		}
	}
	for _, r := range rows {
		if rowIsYears, rowIsEvenlySpaced, _ := classifySequence(r); rowIsYears && rowIsEvenlySpaced {
			similarRowCount++
		}
	}
	// Without a name among the cells, a row such as 1,2,3 is more often data.
	isHeader := atypicalCount == count && (isYears && count > 1 || countNames(header) > 0 || len(header.cells[0]) == 0)
	isAmbiguous := isYears && isEvenlySpaced && count > 1 && 10*similarRowCount < len(rows) || atypicalCount == count && count > 3
	if !isHeader && isAmbiguous {
		return false, fmt.Errorf("row %d could be a header of numbers or a row of data; set data.header (or --header) to first_row or none", header.lines+1)
	}
	return isHeader, nil
}

// classifySequence describes the numeric cells of r, if they are strictly monotonic integers.
func classifySequence(r record) (isYears, isEvenlySpaced bool, count int) {
	var values []float64
	for _, cell := range r.cells {
		if value, length := parsePlainNumber(cell, unknownDecimalMark); length > 0 && length == len(cell) {
			values = append(values, value)
		} else if looksNumeric(cell) {
			return false, false, 0
		}
	}
	isEvenlySpaced = true
	for i := 1; i < len(values); i++ {
		step, firstStep := values[i]-values[i-1], values[1]-values[0]
		if step*firstStep <= 0 {
			return false, false, 0
		}
		isEvenlySpaced = isEvenlySpaced && step == firstStep
	}
	isYears = len(values) > 0 && slices.Min(values) >= 1800 && slices.Max(values) <= 2200
	return isYears, isEvenlySpaced, len(values)
}

// isAtypicalValue reports whether the integer value is far outside the range of
// column j, or is a year above a column of fractions.
func isAtypicalValue(value float64, rows []record, j int) bool {
	minimum, maximum := math.Inf(1), math.Inf(-1)
	var count, fractionCount int
	for _, r := range rows {
		if v, pointIsValid, commaIsValid := splitFormattedNumber(r.cell(j)).parseWithEitherMark(); pointIsValid || commaIsValid {
			minimum, maximum, count = min(minimum, v), max(maximum, v), count+1
			if v != math.Trunc(v) {
				fractionCount++
			}
		}
	}
	margin := 2 * (maximum - minimum)
	return value < minimum-margin || value > maximum+margin || value >= 1800 && 4*fractionCount >= 3*count
}
