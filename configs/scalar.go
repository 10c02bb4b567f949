package configs

import (
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// parseScalar parses n as type t, or returns the violated constraint.
func parseScalar(n *node, t reflect.Type, k key) (value any, cause string) {
	text := strings.TrimSpace(n.text)
	switch {
	case t == reflect.TypeFor[time.Duration]():
		duration, err := time.ParseDuration(text)
		return duration, getCauseIf(err != nil, "must be a time with its unit, such as 30s or 2h")
	case t == reflect.TypeFor[Path]():
		if n.file != overrideFile && !filepath.IsAbs(text) {
			text = filepath.Join(filepath.Dir(n.file), text)
		}
		path, err := filepath.Abs(text)
		return path, getCauseIf(err != nil || n.text == "", "must be a path")
	case t.Kind() == reflect.Bool:
		var flag bool
		err := (&yaml.Node{Kind: yaml.ScalarNode, Value: strings.ToLower(text)}).Decode(&flag)
		return flag, getCauseIf(err != nil || text == "", "must be true or false")
	case t.Kind() != reflect.String:
		return parseNumber(text, t, k)
	}
	if allowedValues := k.allowedValues(); len(allowedValues) > 0 {
		text = strings.ToLower(text)
		return text, getCauseIf(!slices.Contains(allowedValues, text), "must be one of "+strings.Join(allowedValues, ", "))
	}
	return n.text, ""
}

// decimalPattern matches numbers without a leading zero, which YAML would read as octal.
var decimalPattern = regexp.MustCompile(`^[-+]?(0|[1-9][\d_]*)?(\.\d*)?([eE][-+]?\d+)?$`)

// rangeTags are the tags that limit a number.
var rangeTags = []struct {
	tag, words  string
	isSatisfied func(v, limit float64) bool
}{
	{"min", "at least", func(v, limit float64) bool { return v >= limit }},
	{"above", "above", func(v, limit float64) bool { return v > limit }},
	{"below", "below", func(v, limit float64) bool { return v < limit }},
	{"max", "at most", func(v, limit float64) bool { return v <= limit }},
}

func (k key) limit(tag string) *float64 {
	if limit, err := strconv.ParseFloat(k.Tag.Get(tag), 64); err == nil {
		return &limit
	}
	return nil
}

func parseNumber(text string, t reflect.Type, k key) (value any, cause string) {
	digits := strings.ReplaceAll(text, "_", "")
	v, err := strconv.ParseFloat(digits, 64)
	if err != nil || !decimalPattern.MatchString(text) {
		return nil, "must be a finite decimal number without a leading zero"
	}
	for _, r := range rangeTags {
		if limit := k.limit(r.tag); limit != nil && !r.isSatisfied(v, *limit) {
			return nil, fmt.Sprintf("must be %s %s", r.words, k.Tag.Get(r.tag))
		}
	}
	switch zero := reflect.Zero(t); {
	case zero.CanFloat():
		return v, getCauseIf(zero.OverflowFloat(v), "must be in the range of "+t.Kind().String())
	case zero.CanUint():
		if exact, err := strconv.ParseUint(digits, 10, t.Bits()); err == nil {
			return exact, ""
		} else if v < 0 {
			return nil, "must be at least 0"
		}
	}
	if v != math.Trunc(v) || math.Abs(v) > 1e15 {
		return nil, "must be an integer of at most 15 digits"
	}
	zero := reflect.Zero(t)
	overflows := zero.CanInt() && zero.OverflowInt(int64(v)) || zero.CanUint() && zero.OverflowUint(uint64(v))
	return int64(v), getCauseIf(overflows, "must be in the range of "+t.Kind().String())
}

func getCauseIf(isInvalid bool, cause string) string {
	if isInvalid {
		return cause
	}
	return ""
}
