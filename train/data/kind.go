package data

import (
	"regexp"
	"slices"
	"strings"
)

// maxDefaultLevels is the most distinct values of a text column that is not free text.
const maxDefaultLevels = 100

// detectKind classifies column j from the first rows. It prefers Numeric, where
// a stray word is an error, to Text, where it would be a level.
func detectKind(rows []record, j int) Column {
	var numberCount, wordCount int
	distinctNumbers, distinctWords := map[string]bool{}, map[string]bool{}
	for _, r := range rows {
		cell, distinct := r.cell(j), distinctWords
		switch {
		case isMissing(cell) || isInfinity(cell):
			continue
		case looksNumeric(cell):
			numberCount, distinct = numberCount+1, distinctNumbers
		default:
			wordCount++
		}
		if len(distinct) <= maxDefaultLevels {
			distinct[string(cell)] = true
		}
	}
	column := Column{Name: getDefaultName(j), hasText: wordCount > 0}
	isAlphanumericCode := len(distinctWords) >= 20 && 5*wordCount >= numberCount // such as ticket numbers
	switch {
	case numberCount+wordCount == 0:
		column.Kind = Empty
	case isAlphanumericCode || wordCount > numberCount && len(distinctWords) >= len(distinctNumbers):
		levelCount := len(distinctWords) + len(distinctNumbers)
		column.Kind = Text
		column.isFreeText = levelCount > maxDefaultLevels || levelCount > 2 && 2*levelCount > numberCount+wordCount
	}
	return column
}

var identifierNamePattern = regexp.MustCompile(`(^|[^\pL])(?i:id|index|key)$|\p{Ll}I[dD]$`)

func isIdentifierColumn(name string, rows []record, j int) bool {
	const minRows = 20
	if len(rows) < minRows {
		return false
	}
	isSeen, isRowNumber := map[float64]bool{}, true
	firstValue, _ := parsePlainNumber(rows[0].cell(j), unknownDecimalMark)
	for i, r := range rows {
		value, length := parsePlainNumber(r.cell(j), unknownDecimalMark)
		if length == 0 || length != len(r.cell(j)) || isSeen[value] {
			return false
		}
		isSeen[value], isRowNumber = true, isRowNumber && value == firstValue+float64(i)
	}
	return isRowNumber && (firstValue == 0 || firstValue == 1) || identifierNamePattern.MatchString(name)
}

var (
	missingMarkers  = []string{"", "na", "n/a", "nan", "null", "none", "-", "?", ".", "#n/a", "<na>"}
	infinityMarkers = []string{"inf", "-inf", "infinity", "-infinity"}
	summaryLabels   = []string{"total", "totals", "grand total", "sum", "mean", "average", "avg"}
)

func isMissing(cell []byte) bool      { return isMarker(cell, missingMarkers) }
func isInfinity(cell []byte) bool     { return isMarker(cell, infinityMarkers) }
func isSummaryLabel(cell []byte) bool { return isMarker(cell, summaryLabels) }

// isMarker reports whether cell equals one of markers, ignoring case.
func isMarker(cell []byte, markers []string) bool {
	if len(cell) > 0 && cell[0]-'0' <= 9 || len(cell) > 1 && cell[1]-'0' <= 9 {
		return false
	}
	return slices.ContainsFunc(markers, func(marker string) bool {
		return len(marker) == len(cell) && strings.EqualFold(marker, string(cell))
	})
}

// formattedNumberPattern matches a number with thousands separators, brackets, a currency or a unit.
var formattedNumberPattern = regexp.MustCompile(`^[(<>~]?[-+−]?(\p{Sc}[ \x{a0}]?)?[-−]?\d+((,\d\d)*[,.'’ \x{a0}\x{202f}]\d{3})*([.,]\d+)?([ \x{a0}\x{202f}]?[%\p{Sc}]|[ \x{a0}][\pL°/]{1,4})?[)-]?$`)

// looksNumeric reports whether a cell denotes a number, even if it cannot be parsed.
func looksNumeric(cell []byte) bool {
	if len(cell) == 0 || len(cell) > 400 || cell[0]|0x20-'a' < 26 {
		return false
	}
	for _, decimalMark := range []byte(".,") {
		if _, ok := parseNumber(cell, decimalMark); ok {
			return true
		}
	}
	return formattedNumberPattern.Match(cell)
}
