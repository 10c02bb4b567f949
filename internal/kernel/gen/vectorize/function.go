package vectorize

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
)

// A Function is the assembly function of a routine for one variant.
type Function struct {
	source.Routine
	Variant source.Variant
	Kernel  *ir.Kernel // nil for a cross-lane routine
}

// GetSymbol returns the function's name.
func (f Function) GetSymbol() string { return f.Variant.GetSymbol(f.Name) }

// GetSignature returns the part of the function's declaration after the name.
func (f Function) GetSignature() string { return source.FormatSignature(f.Parameters, f.Results) }

// ListFunctions returns the assembly functions of an area for one architecture.
func ListFunctions(area *ir.Area, architecture source.Architecture) (functions []Function) {
	for _, routine := range source.CrossLaneRoutines[area.Name] {
		for _, variant := range architecture.Variants {
			functions = append(functions, Function{Routine: routine, Variant: variant})
		}
	}
	for _, k := range area.Kernels {
		for _, variant := range architecture.Variants {
			functions = append(functions, Function{declareKernel(k, variant), variant, k})
		}
	}
	return functions
}

// declareKernel prefixes the kernel's names, because the assembler parses g as a
// register. The addresses of the groups are followed by their strides in bytes.
func declareKernel(k *ir.Kernel, variant source.Variant) source.Routine {
	return source.Routine{
		Name: k.Name,
		Parameters: slices.Concat(
			source.Declare("int", "n"),
			source.Declare("*byte", source.FormatEach("_%s", slices.Concat(k.GetArrayNames(), k.GetGroupNames()))...),
			source.Declare("int", source.FormatEach("_%sStride", k.GetGroupNames())...),
			source.Declare("int", k.GetIntegerNames()...),
			source.Declare(variant.GetGoType(), source.FormatEach("_%s", k.Scalars)...)),
		Results: source.Declare(variant.GetGoType(), source.FormatEach("_%s", ir.GetNames(k.Reductions))...),
	}
}

// FormatFiles returns the files of an area for one architecture: the assembly,
// its declarations, and stubs for other builds.
func FormatFiles(area *ir.Area, architecture source.Architecture, assembly string) source.Files {
	var declarations, stubs strings.Builder
	for _, f := range ListFunctions(area, architecture) {
		fmt.Fprintf(&declarations, "//go:noescape\nfunc %s%s\n\n", f.GetSymbol(), f.GetSignature())
		fmt.Fprintf(&stubs, "func %s%s { panic(errNoAssembly) }\n\n", f.GetSymbol(), f.GetSignature())
	}
	assemblyTag := fmt.Sprintf("//go:build %s && !purego\n\n", architecture.Name)
	stubTag := fmt.Sprintf("//go:build !%s || purego\n\n", architecture.Name)
	prefix := source.GetFileName(area.Name, "_"+architecture.Name)
	return source.Files{
		prefix + ".s":        assemblyTag + assembly,
		prefix + ".go":       assemblyTag + "package kernel\n\n" + declarations.String(),
		prefix + "_stubs.go": stubTag + "package kernel\n\n" + stubs.String(),
	}
}
