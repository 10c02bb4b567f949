package data

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// scanner splits text into records. It replaces encoding/csv, which copies
// every record, does not expose record boundaries, and rejects a bare \r.
type scanner struct {
	text      []byte
	separator byte // a space stands for any run of spaces and tabs
	lines     int  // line ends passed so far
	cells     [][]byte

	unclosed           bool // the last record ended inside quotes
	hasQuotedLineBreak bool // in the last record
}

// next reads one record into s.cells, without quotes and surrounding spaces.
// Doubled quotes are left for decodeCell.
func (s *scanner) next() bool {
	text, sep := s.text, s.separator
	if len(text) == 0 {
		return false
	}
	s.cells, s.hasQuotedLineBreak = s.cells[:0], false
	tab := byte('\t') // a second separator, in files aligned with spaces
	if sep != ' ' {
		tab = sep
	}
	for i := 0; ; i++ {
		for i < len(text) && (text[i] == ' ' || text[i] == '\t' && sep != '\t') {
			i++
		}
		start := i
		if i < len(text) && text[i] == '"' {
			i = s.skipQuoted(text, i)
		}
		i = skipNumber(text, i, sep)
		for i < len(text) && text[i] != sep && text[i] != tab && text[i] != '\n' && text[i] != '\r' {
			i++
		}
		if i > start || sep != ' ' {
			s.cells = append(s.cells, unquote(text[start:i]))
		}
		if i == len(text) {
			s.text = nil
			return true
		}
		if text[i] != sep && text[i] != tab {
			if text[i] == '\r' && i+1 < len(text) && text[i+1] == '\n' {
				i++
			}
			s.text = text[i+1:]
			s.lines++
			return true
		}
	}
}

// scanNumericRecord is the fast path: it parses one record directly into row if it
// consists of len(row) plain numbers. Otherwise it consumes nothing.
func (s *scanner) scanNumericRecord(row []float64, decimalMark byte) bool {
	text := s.text
	for j := range row {
		v, n := parsePlainNumber(text, decimalMark)
		end := s.separator
		if j == len(row)-1 {
			if end = '\n'; n < len(text) && n > 0 && text[n] == '\r' {
				n++
			}
		}
		if n == 0 || n == len(text) || text[n] != end {
			return false
		}
		row[j], text = v, text[n+1:]
	}
	s.text = text
	s.lines++
	return true
}

// skipNumber passes, eight at a time, over bytes that cannot end a cell: those
// above the comma, but for the separator. It may stop early.
func skipNumber(text []byte, i int, separator byte) int {
	const eachByte = 0x0101010101010101
	for ; i+8 <= len(text); i += 8 {
		word := binary.LittleEndian.Uint64(text[i:])
		// A byte that is too small borrows, which sets its top bit.
		stops := (word - (','+1)*eachByte | (word ^ uint64(separator)*eachByte - eachByte)) & (0x80 * eachByte)
		if stops != 0 {
			return i + bits.TrailingZeros64(stops)/8
		}
	}
	return i
}

// skipQuoted returns the position after the quoted text that opens at i.
func (s *scanner) skipQuoted(text []byte, i int) int {
	for i++; i < len(text); i++ {
		switch {
		case text[i] == '\n':
			s.lines, s.hasQuotedLineBreak = s.lines+1, true
		case text[i] == '\r':
			s.hasQuotedLineBreak = true
		case text[i] != '"':
		case i+1 < len(text) && text[i+1] == '"':
			i++
		default:
			return i + 1
		}
	}
	s.unclosed = true
	return i
}

func unquote(cell []byte) []byte {
	if len(cell) > 0 && cell[0] != '"' && cell[len(cell)-1] > ' ' {
		return cell
	}
	cell = bytes.TrimSpace(cell)
	if n := len(cell); n >= 2 && cell[0] == '"' && cell[n-1] == '"' {
		return bytes.TrimSpace(cell[1 : n-1])
	}
	return cell
}

// findLastRecordEnd returns the length of the complete records at the start of
// text, which is followed by more.
func findLastRecordEnd(text []byte, separator byte) int {
	text = bytes.TrimSuffix(text, []byte("\r")) // its \n may follow
	text = text[:bytes.LastIndexAny(text, "\r\n")+1]
	if bytes.IndexByte(text, '"') < 0 {
		return len(text)
	}
	end := 0
	for s := (scanner{text: text, separator: separator}); s.next() && !s.unclosed; {
		end = len(text) - len(s.text)
	}
	return end
}

var markdownFence = []byte("```")

// isBlank reports whether a record holds nothing but separators or a Markdown fence.
func isBlank(cells [][]byte) bool {
	for _, cell := range cells {
		if len(cell) > 0 {
			return len(cells) == 1 && bytes.HasPrefix(cell, markdownFence)
		}
	}
	return true
}

// decodeCell returns a cell as a name or a level.
func decodeCell(cell []byte) string {
	text := strings.TrimSpace(strings.ReplaceAll(string(cell), `""`, `"`))
	if bare, ok := strings.CutPrefix(text, "'"); ok && EscapeText(bare) == text {
		text = bare
	}
	return norm.NFC.String(text)
}
