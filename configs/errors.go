package configs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// KeyError is an error in one key of a config, with its location.
type KeyError struct {
	File  string // or "--set" for an override
	Line  int    // 0 if unknown
	Key   string // dotted; the items of a list count from 0
	Cause string
}

func (m KeyError) Error() string {
	location := m.File
	if m.Line > 0 {
		location = fmt.Sprintf("%s:%d", m.File, m.Line)
	}
	if m.Key == "" {
		return location + ": " + m.Cause
	}
	return fmt.Sprintf("%s: %.200s: %s", location, m.Key, m.Cause)
}

// KeyErrors lists all errors of a config. Its message has one line per error.
type KeyErrors []KeyError

const maxErrorCount = 50

func (keyErrors KeyErrors) Error() string {
	lines := make([]string, len(keyErrors))
	for i, m := range keyErrors {
		lines[i] = m.Error()
	}
	return strings.Join(lines, "\n")
}

// add appends m unless its key, an ancestor or a descendant already has an error.
func (keyErrors *KeyErrors) add(m KeyError) {
	related := func(other KeyError) bool {
		return m.Key != "" && (isWithinSection(m.Key, other.Key) || isWithinSection(other.Key, m.Key))
	}
	if len(*keyErrors) < maxErrorCount && !slices.ContainsFunc(*keyErrors, related) {
		*keyErrors = append(*keyErrors, m)
	}
}

func (keyErrors KeyErrors) sortedOrNil() error {
	if len(keyErrors) == 0 {
		return nil
	}
	slices.SortStableFunc(keyErrors, func(a, b KeyError) int { return cmp.Or(cmp.Compare(b.File, a.File), cmp.Compare(a.Line, b.Line)) })
	return keyErrors
}

// isWithinSection reports whether the dotted key equals section or is nested in it.
func isWithinSection(key, section string) bool {
	return key == section || strings.HasPrefix(key, section+".")
}

// suggestionPrefix precedes the suggested key in the error for an unknown key.
const suggestionPrefix = "the nearest is "
