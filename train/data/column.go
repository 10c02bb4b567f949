// Package data reads tables of numbers as people and spreadsheets save them,
// and writes them as CSV.
//
// [Open] detects a file's layout and lists its columns. The caller picks some
// and either loads them into a [Table] or streams them with [File.Chunks].
// A cell that does not fit its column is an error naming the row and column.
package data

import (
	"fmt"
	"math"
	"strings"
	"unicode"
)

// Kind says what a column holds.
type Kind int

// The kinds of column.
const (
	Numeric Kind = iota
	Text         // stored as indices into [Column.Levels]
	Index        // the unnamed row labels that pandas and R write first
	Empty        // no values near the top of the file
)

func (k Kind) String() string {
	if k < Numeric || k > Empty {
		return fmt.Sprintf("Kind(%d)", int(k))
	}
	return [...]string{"numeric", "text", "row index", "empty"}[k]
}

// Column describes one column of a file or table. When it is passed to
// [File.Load] or [File.Chunks], it says how to read the column of that name:
// as text if Kind is Text, and otherwise as numbers.
type Column struct {
	Name string
	Kind Kind
	// Levels lists the values of a text column. If it is set before reading,
	// any other value is a bad cell.
	Levels []string
	// Lower and Upper, if set, make a number beyond them a bad cell.
	Lower, Upper *float64
	// AllowMissing reads an empty cell as NaN instead of rejecting it. In a
	// numeric column it does the same for markers such as NA.
	AllowMissing bool

	hasText, isFreeText, isIdentifier bool
}

// HasText reports whether the first rows of the file have a non-numeric value in the column.
func (c Column) HasText() bool { return c.hasText }

// IsIdentifier reports whether a numeric column holds distinct integers in the first
// rows of the file, and either numbers those rows or has a name such as customer_id.
func (c Column) IsIdentifier() bool { return c.isIdentifier }

// IsFreeText reports whether a text column has too many distinct values in the
// first rows of the file to be categorical, as identifiers, dates and notes do.
func (c Column) IsFreeText() bool { return c.isFreeText }

// Names returns the names of the columns.
func Names(columns []Column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}

// Find returns the index of a name in names. An exact match wins; failing
// that, letter case, spaces and underscores are ignored.
func Find(names []string, name string) (int, error) {
	for _, key := range []func(string) string{strings.TrimSpace, normalizeName} {
		var found []int
		expected := key(name)
		for i, n := range names {
			if key(n) == expected {
				found = append(found, i)
			}
		}
		if len(found) == 1 {
			return found[0], nil
		}
		if len(found) > 1 {
			return 0, fmt.Errorf("columns %d and %d are both named %q; rename one", found[0]+1, found[1]+1, name)
		}
	}
	const maxListedNames = 30
	if len(names) > maxListedNames {
		names = append(names[:maxListedNames:maxListedNames], "...")
	}
	return 0, fmt.Errorf("no column %q among %s", name, strings.Join(names, ", "))
}

func normalizeName(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// getDefaultName returns the name of a column that has no header.
func getDefaultName(index int) string { return fmt.Sprintf("x%d", index+1) }

// describeInvalidValue returns why v is not a valid value of the column, or "" if it is valid.
func (c *Column) describeInvalidValue(v float64) string {
	switch {
	case math.IsNaN(v) && c.AllowMissing:
	case math.IsNaN(v) || math.IsInf(v, 0):
		return fmt.Sprintf("%v is not a finite number", v)
	case c.Lower != nil && v < *c.Lower:
		return fmt.Sprintf("%v is below the lower bound %v", v, *c.Lower)
	case c.Upper != nil && v > *c.Upper:
		return fmt.Sprintf("%v is above the upper bound %v", v, *c.Upper)
	}
	return ""
}

// CellError reports a cell that does not fit its column. [Options.DropBadRows]
// skips the rows that would cause one.
type CellError struct {
	Row    int // from 1; in a text file, the line
	Column string
	Cause  string
}

func (e *CellError) Error() string {
	return fmt.Sprintf("row %d, column %q: %s", e.Row, e.Column, e.Cause)
}

// LevelLimitError reports a text column with more than [MaxLevels] distinct values.
type LevelLimitError struct{ Column string }

func (e *LevelLimitError) Error() string {
	return fmt.Sprintf("column %q has more than %d different texts", e.Column, MaxLevels)
}
