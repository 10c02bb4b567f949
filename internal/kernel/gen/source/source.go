// Package source has the text helpers and naming conventions that emitters share.
package source

import (
	"fmt"
	"slices"
	"strings"
)

// Files maps paths, relative to the directory of package kernel, to their
// contents without the generated-code header.
type Files map[string]string

// GetFileName returns the name of an area's generated file with the given suffix.
func GetFileName(area, suffix string) string { return "generated_" + area + suffix }

// A Variant is an instruction set with a precision.
type Variant struct {
	InstructionSet string
	ElementSize    int
}

// An Architecture is a value of GOARCH with the variants of its assembly.
type Architecture struct {
	Name     string
	Variants []Variant
}

// The architectures that have assembly.
var (
	AMD64 = Architecture{"amd64", []Variant{{"AVX2", 4}, {"AVX2", 8}, {"AVX512", 4}, {"AVX512", 8}}}
	ARM64 = Architecture{"arm64", []Variant{{"NEON", 4}, {"NEON", 8}}}
)

// GetSuffix returns the ending of the variant's function names.
func (v Variant) GetSuffix() string {
	return v.InstructionSet + map[int]string{4: "Single", 8: "Double"}[v.ElementSize]
}

// GetSymbol returns the name of the variant's assembly function for a routine.
func (v Variant) GetSymbol(routine string) string { return LowerFirst(routine) + v.GetSuffix() }

// GetGoType returns float32 or float64.
func (v Variant) GetGoType() string { return fmt.Sprint("float", 8*v.ElementSize) }

// LowerFirst returns s with its first letter in lower case.
func LowerFirst(s string) string { return strings.ToLower(s[:1]) + s[1:] }

// FormatEach applies a format with one verb to each item.
func FormatEach(format string, items []string) (formatted []string) {
	for _, s := range items {
		formatted = append(formatted, fmt.Sprintf(format, s))
	}
	return formatted
}

// JoinList joins the non-empty items with commas.
func JoinList(items ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(items), func(s string) bool { return s == "" }), ", ")
}

// FormatParameters declares parameters of one type, or returns "" for no names.
func FormatParameters(names []string, typeName string) string {
	if len(names) == 0 {
		return ""
	}
	return JoinList(names...) + " " + typeName
}

// A Parameter is a parameter or result of a Go function.
type Parameter struct{ Name, Type string }

// FormatSignature returns the part of a function declaration after the name.
func FormatSignature(parameters, results []Parameter) string {
	formatList := func(list []Parameter) string {
		var declarations []string
		for i, p := range list {
			if i+1 < len(list) && list[i+1].Type == p.Type {
				declarations = append(declarations, p.Name)
			} else {
				declarations = append(declarations, p.Name+" "+p.Type)
			}
		}
		return JoinList(declarations...)
	}
	return fmt.Sprintf("(%s) (%s)", formatList(parameters), formatList(results))
}
