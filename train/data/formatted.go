package data

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// unknownDecimalMark is the decimal mark of a file whose first rows do not show
// it. The byte does not occur in UTF-8.
const unknownDecimalMark = 0xff

// A formattedNumber is a number as a spreadsheet displays it, such as -$1,234.50 or 12%.
type formattedNumber struct {
	digits     string // with the decimal mark and any thousands separators
	unit       rune   // a currency sign, '%' or 0
	isNegative bool
}

var typographyReplacer = strings.NewReplacer("−", "-", "’", "'")

// splitFormattedNumber separates the sign and the unit of a cell from its digits.
func splitFormattedNumber(cell []byte) formattedNumber {
	text := strings.TrimSpace(typographyReplacer.Replace(norm.NFKC.String(string(cell))))
	var number formattedNumber
	// Accounting formats write a negative amount in parentheses.
	if strings.HasPrefix(text, "(") && strings.HasSuffix(text, ")") && strings.ContainsFunc(text, isCurrencySign) {
		text, number.isNegative = text[1:len(text)-1], true
	}
	cutMinus := func() {
		if !number.isNegative {
			text, number.isNegative = strings.CutPrefix(text, "-")
		}
	}
	cutMinus()
	if first, size := utf8.DecodeRuneInString(text); isCurrencySign(first) {
		text, number.unit = strings.TrimSpace(text[size:]), first
		cutMinus()
	} else if last, size := utf8.DecodeLastRuneInString(text); last == '%' || isCurrencySign(last) {
		text, number.unit = strings.TrimSpace(text[:len(text)-size]), last
	}
	if !number.isNegative {
		text = strings.TrimPrefix(text, "+")
	}
	number.digits = text
	return number
}

func isCurrencySign(r rune) bool { return unicode.Is(unicode.Sc, r) }

// groupedIntegerPattern matches groups of three digits, and the Indian 12,34,567.
var groupedIntegerPattern = regexp.MustCompile(`^[1-9](\d{0,2}((\.\d{3})+|( \d{3})+|('\d{3})+|(,\d{3})+)|\d?(,\d\d)+,\d{3})$`)

// parse returns the value under the given decimal mark. A percentage is divided by 100.
func (n formattedNumber) parse(decimalMark byte) (float64, bool) {
	text := n.digits
	if text == "" || text[0] == '-' || text[0] == '+' {
		return 0, false
	}
	if integerPart, _, _ := strings.Cut(text, string(decimalMark)); groupedIntegerPattern.MatchString(integerPart) {
		separator := integerPart[len(integerPart)-4:][:1]
		text = strings.ReplaceAll(integerPart, separator, "") + text[len(integerPart):]
	}
	if n.unit == '%' {
		text += "e-2" // rounds once, unlike a division
	}
	value, ok := parseNumber([]byte(text), decimalMark)
	if n.isNegative {
		value = -value
	}
	return value, ok
}

// parseWithEitherMark returns the value and the decimal marks under which n is valid.
func (n formattedNumber) parseWithEitherMark() (value float64, pointIsValid, commaIsValid bool) {
	value, pointIsValid = n.parse('.')
	commaValue, commaIsValid := n.parse(',')
	if !pointIsValid {
		value = commaValue
	}
	return value, pointIsValid, commaIsValid
}

func describeAmbiguousMark(cell []byte) string {
	return fmt.Sprintf("the mark in %.40s could be a decimal mark or a thousands separator; "+
		"set data.decimal (or --decimal) to the file's decimal mark, point or comma", cell)
}

// detectNumberFormat sets the decimal mark and the unit of each column from the first rows.
func (l *layout) detectNumberFormat(rows []record, decimal Decimal) error {
	l.units = make([]rune, len(l.columns))
	var pointCount, commaCount int // cells that are valid under only that decimal mark
	var ambiguity error
	for j, column := range l.columns {
		if column.Kind != Numeric {
			continue
		}
		evidence := l.collectMarkEvidence(rows, j)
		pointCount, commaCount = pointCount+evidence.pointCount, commaCount+evidence.commaCount
		if r := evidence.ambiguousRow; ambiguity == nil && r != nil {
			ambiguity = fmt.Errorf("row %d, column %q: %s", r.lines+1, column.Name, describeAmbiguousMark(r.cells[j]))
		}
	}
	l.decimalMark, l.isMarkKnown = '.', true
	switch {
	case decimal == Comma, decimal == "" && commaCount > pointCount:
		l.decimalMark = ','
	case decimal == Point, pointCount > 0:
	case ambiguity != nil:
		return ambiguity
	case l.separator == ';':
		l.decimalMark, l.isMarkKnown = unknownDecimalMark, false
	default:
		l.isMarkKnown = false
	}
	return nil
}

// markEvidence is what one column shows about the decimal mark.
type markEvidence struct {
	pointCount, commaCount int
	ambiguousRow           *record // the first row whose value depends on the decimal mark
}

// collectMarkEvidence inspects column j, and records its unit in l.units.
func (l *layout) collectMarkEvidence(rows []record, j int) (evidence markEvidence) {
	var ambiguousPointRow *record
	hasInteger := false
	for i := range rows {
		cell := rows[i].cell(j)
		if _, length := parsePlainNumber(cell, '.'); length == len(cell) && !hasThreeDecimals(cell) { // the common case
			if strings.Contains(string(cell), ".") {
				evidence.pointCount++
			} else if length > 0 {
				hasInteger = true
			}
			continue
		}
		number := splitFormattedNumber(cell)
		_, pointIsValid, commaIsValid := number.parseWithEitherMark()
		if l.units[j] == 0 && (pointIsValid || commaIsValid) {
			l.units[j] = number.unit
		}
		switch {
		case !strings.ContainsAny(number.digits, ".,"), !pointIsValid && !commaIsValid:
		case !commaIsValid, pointIsValid && l.separator != ';' && strings.ContainsRune("$£¥₹", number.unit):
			evidence.pointCount++
		case !pointIsValid:
			evidence.commaCount++
		case strings.Contains(number.digits, ".") && ambiguousPointRow == nil:
			ambiguousPointRow = &rows[i]
		case strings.Contains(number.digits, ",") && evidence.ambiguousRow == nil:
			evidence.ambiguousRow = &rows[i]
		}
	}
	// Locales that group thousands with a point save files with semicolons or tabs.
	if evidence.ambiguousRow == nil && (l.separator == ';' || l.separator == '\t' && hasInteger) {
		evidence.ambiguousRow = ambiguousPointRow
	}
	return evidence
}

func hasThreeDecimals(cell []byte) bool { return len(cell) > 4 && cell[len(cell)-4] == '.' }

// parseNumericCell returns the value of a cell of column j, or the cause of the failure.
func (l *layout) parseNumericCell(cell []byte, j int) (value float64, cause string) {
	if value, length := parsePlainNumber(cell, l.decimalMark); length > 0 && length == len(cell) && l.units[j] != '%' {
		return value, ""
	}
	if len(cell) == 0 {
		return 0, emptyCell
	}
	if l.units[j] != '%' && l.decimalMark != unknownDecimalMark {
		if value, ok := parseNumber(cell, l.decimalMark); ok {
			return value, ""
		}
	}
	number := splitFormattedNumber(cell)
	value, ok := number.parse(l.decimalMark)
	if !l.isMarkKnown {
		eitherValue, pointIsValid, commaIsValid := number.parseWithEitherMark()
		isUnknown := l.decimalMark == unknownDecimalMark
		if pointIsValid && commaIsValid && (strings.Contains(number.digits, ",") || isUnknown && strings.Contains(number.digits, ".")) {
			return 0, describeAmbiguousMark(cell)
		} else if isUnknown {
			value, ok = eitherValue, pointIsValid || commaIsValid
		}
	}
	switch {
	case !ok && looksNumeric(cell):
		return 0, fmt.Sprintf("%.40q is not a number in the file's format: check its decimal mark, and remove any unit or brackets", cell)
	case !ok:
		return 0, fmt.Sprintf("%.40q is not a finite number", cell)
	case number.unit != l.units[j] && value != 0 && (number.unit != 0 || l.units[j] == '%'):
		return 0, fmt.Sprintf("%.40q does not have the same percent or currency sign as the other cells of the column", cell)
	}
	return value, ""
}
