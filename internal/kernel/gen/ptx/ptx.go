// Package ptx emits the GPU kernels that package internal/cuda embeds. It has a
// small PTX builder, the emitter of elementwise definitions, and the kernels
// that are not elementwise.
package ptx

import (
	"fmt"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
)

// header targets the first architecture with griddepcontrol. For older GPUs the
// loader removes those instructions and lowers the target.
const header = ".version 7.8\n.target sm_90\n.address_size 64\n.extern .shared .align 16 .b8 dynamicShared[];\n"

// crossLaneKernels lists, by area, the builders of kernels that are not
// elementwise. Each is called once per precision.
var crossLaneKernels = map[string][]func(t Type) []*Function{
	"basic":     {buildMatMuls, buildCopies, buildGroupReductions, buildInvert},
	"transport": {buildPairReductions, buildPairProducts, buildPairLayouts},
}

// Emit returns the PTX file of an area, and the Go files that refer to it.
// The loader compiles each entry
// separately, so entries share no declarations.
func Emit(area *ir.Area) (source.Files, error) {
	var text strings.Builder
	text.WriteString(header)
	for _, t := range FloatTypes {
		for _, build := range crossLaneKernels[area.Name] {
			for _, f := range build(t) {
				text.WriteString("\n" + f.String())
			}
		}
		for _, k := range area.Kernels {
			text.WriteString("\n" + buildElementwise(k, t).String())
		}
	}
	return source.Files{
		"../cuda/ptx/" + area.Name + ".ptx":                              text.String(),
		"../cuda/" + source.GetFileName(area.Name, ".go"):                formatRegistration(area),
		"../../device/cuda/" + source.GetFileName(area.Name, "_test.go"): formatTestList(area),
	}, nil
}

// formatRegistration returns the Go file that embeds an area's PTX, with the
// signatures of its elementwise kernels.
func formatRegistration(area *ir.Area) string {
	var signatures strings.Builder
	for _, k := range area.Kernels {
		fmt.Fprintf(&signatures, "%q: {outputCount: %d", k.Name, len(k.Stores))
		var reducers []string
		for _, r := range k.Reductions {
			reducers = append(reducers, map[ir.Op]string{ir.OpAdd: "Sum", ir.OpMax: "Max"}[r.Op])
		}
		if reducers != nil {
			fmt.Fprintf(&signatures, ", reducers: %#v", reducers)
		}
		if k.Groups != nil {
			signatures.WriteString(", groups: []groupSignature{")
			for _, g := range k.Groups {
				fmt.Fprintf(&signatures, "{%d, %d, %t},", g.MemberCount.Multiplier, g.MemberCount.Offset, g.IsWritten)
			}
			signatures.WriteString("}")
		}
		signatures.WriteString("},\n")
	}
	return fmt.Sprintf(`package cuda

import _ "embed"

//go:embed ptx/%[1]s.ptx
var %[1]sPTX string

func init() {
registerArea(%[1]sPTX, map[string]signature{
%[2]s})
}
`, area.Name, &signatures)
}

// formatTestList returns the Go file that adds an area's kernels to the conformance suite.
func formatTestList(area *ir.Area) string {
	var entries strings.Builder
	for _, k := range area.Kernels {
		fmt.Fprintf(&entries, "{%q, backend.%[1]s[float32], backend.%[1]s[float64], %d, %d, []groupShape{", k.Name, len(k.Reductions), len(k.Stores))
		for _, g := range k.Groups {
			fmt.Fprintf(&entries, "{%d, %d, %t},", g.MemberCount.Multiplier, g.MemberCount.Offset, g.IsScalar)
		}
		entries.WriteString("}},\n")
	}
	return fmt.Sprintf(`package cuda

import "github.com/sinkflow/sinkflow/internal/backend"

func init() {
elementwiseKernels = append(elementwiseKernels, []elementwiseKernel{
%s}...)
}
`, &entries)
}
