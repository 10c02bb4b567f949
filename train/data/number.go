package data

import (
	"math"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/text/unicode/norm"
)

// parseNumber reads a finite number whose decimal mark is the given byte.
func parseNumber(cell []byte, decimalMark byte) (float64, bool) {
	if v, n := parsePlainNumber(cell, decimalMark); n > 0 && n == len(cell) {
		return v, true
	}
	text := unsafe.String(unsafe.SliceData(cell), len(cell))
	if decimalMark == ',' {
		if strings.Contains(text, ".") {
			return 0, false
		}
		text = strings.Replace(text, ",", ".", 1)
	}
	v, err := strconv.ParseFloat(text, 64)
	if err != nil { // full-width digits, no-break spaces, the typographic minus
		v, err = strconv.ParseFloat(strings.TrimSpace(strings.ReplaceAll(norm.NFKC.String(text), "−", "-")), 64)
	}
	return v, err == nil && !math.IsNaN(v) && !math.IsInf(v, 0)
}

// parsePlainNumber parses a number of up to 19 digits with a small exponent from
// the first n bytes of text. It is faster than strconv, with the same result.
// For any other input, n is 0.
func parsePlainNumber(text []byte, decimalMark byte) (v float64, n int) {
	minus := 0 // a number, so that the sign needs no branch
	if len(text) == 0 {
		return 0, 0
	} else if text[0] == '-' {
		minus = 1
	}
	digits, integerDigits := appendDigits(0, text[minus:])
	n = minus + integerDigits
	decimals, maxDigits := 0, 19
	if digits == 0 && integerDigits == 1 {
		maxDigits++ // the zero of "0.5" is not significant
	}
	if n < len(text) && text[n] == decimalMark {
		digits, decimals = appendDigits(digits, text[n+1:])
		n += 1 + decimals
	}
	if count := integerDigits + decimals; count == 0 || count > maxDigits {
		return 0, 0
	}
	if n+4 <= len(text) && text[n] == 'e' { // as printf writes it
		exponent, length := appendDigits(0, text[n+2:])
		if length == 2 && text[n+1] == '-' {
			decimals, n = decimals+int(exponent), n+4
		} else if length == 2 && text[n+1] == '+' {
			decimals, n = decimals-int(exponent), n+4
		}
	}
	if decimals < 0 || decimals > 22 {
		return 0, 0
	}
	v, ok := divideRounded(digits, math.Pow10(decimals))
	if !ok {
		return 0, 0
	}
	return float64(1-2*minus) * v, n
}

// appendDigits appends the n digits at the start of text to a number.
func appendDigits(number uint64, text []byte) (_ uint64, n int) {
	for ; n < len(text) && text[n]-'0' <= 9; n++ {
		number = number*10 + uint64(text[n]-'0')
	}
	return number, n
}

// divideRounded returns digits/power, correctly rounded, or false if the quotient is too close to a rounding tie.
func divideRounded(digits uint64, power float64) (float64, bool) {
	high := float64(digits)
	q := high / power
	if digits < 1<<53 { // both operands were exact
		return q, true
	}
	low := float64(int64(digits - uint64(high)))
	correction := (math.FMA(-q, power, high) + low) / power
	v := q + correction*(1-1e-9)
	return v, v == q+correction*(1+1e-9)
}
