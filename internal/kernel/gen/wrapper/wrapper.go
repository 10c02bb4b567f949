// Package wrapper emits, for each kernel, the function of package backend that
// applies it to whole arrays on any device.
package wrapper

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
)

// Emit returns an area's file of package backend.
func Emit(area *ir.Area) (source.Files, error) {
	var text strings.Builder
	text.WriteString("package backend\n\nimport \"github.com/sinkflow/sinkflow/internal/kernel\"\n")
	for _, k := range area.Kernels {
		text.WriteString(formatFunction(k))
	}
	return source.Files{"../backend/" + source.GetFileName(area.Name, ".go"): text.String()}, nil
}

// formatFunction begins local names with _, so that they cannot collide with parameters.
func formatFunction(k *ir.Kernel) string {
	var b strings.Builder
	writeLine := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	formatList := func(format string, names []string) string {
		return source.JoinList(source.FormatEach(format, names)...)
	}
	arrays, reductions := k.GetArrayNames(), ir.GetNames(k.Reductions)

	writeLine("\n// %s is [kernel.%[1]s] on arrays.", k.Name)
	writeLine("func %s[T kernel.Float](%s) {", k.Name,
		source.JoinList(source.FormatParameters(slices.Concat(reductions, arrays, k.GetGroupNames()), "Array[T]"),
			source.FormatParameters(k.Scalars, "Scalar[T]"), source.FormatParameters(k.GetIntegerNames(), "int")))
	var hostGroups []string
	for _, g := range k.Groups {
		columnCount := arrays[0] + ".Cols"
		if g.IsScalar {
			columnCount = "1"
		}
		writeLine("%s.checkGroup(%s.Rows*(%v), %s, %[2]s.buffer)", g.Name, arrays[0], g.MemberCount, columnCount)
		hostGroups = append(hostGroups, fmt.Sprintf("%s.getHostGroup(_i*(%v))", g.Name, g.MemberCount))
	}
	groupArguments := "groupOperands[T]{}"
	if len(k.Groups) > 0 {
		groupArguments = fmt.Sprintf("groupOperands[T]{[]*Array[T]{%s}, groupSize}", formatList("&%s", k.GetGroupNames()))
	}
	writeLine("if %s.buffer != nil {", arrays[0])
	writeLine("launchElementwise(%q, %d, []*Array[T]{%s}, []Scalar[T]{%s}, []*Array[T]{%s}, %s)\nreturn\n}",
		k.Name, len(k.Stores), formatList("&%s", arrays), source.JoinList(k.Scalars...), formatList("&%s", reductions), groupArguments)

	canMergeRows := slices.Concat(source.FormatEach("%s.isUniform()", k.Scalars), source.FormatEach("%s.Rows < 2", reductions))
	if len(k.Groups) > 0 {
		canMergeRows = []string{"false"}
	} else if len(canMergeRows) == 0 {
		canMergeRows = []string{"true"}
	}
	writeLine("_rows, _cols := planHostLoop(%s, %s)\nfor _i := range _rows {", strings.Join(canMergeRows, " && "), formatList("&%s", arrays))
	call := fmt.Sprintf("kernel.%s(%s)", k.Name, source.JoinList(formatList("%s.getHostRow(_i, _cols)", arrays), source.JoinList(hostGroups...),
		formatList("%s.getValue(_i)", k.Scalars), source.JoinList(k.GetIntegerNames()...)))
	if len(reductions) > 0 {
		call = formatList("_%s", reductions) + " := " + call
	}
	writeLine("%s", call)
	for _, r := range k.Reductions {
		writeLine("%s.storeReduction(%s, _i, _%[1]s)", r.Name, map[ir.Op]string{ir.OpAdd: "ReduceSum", ir.OpMax: "ReduceMax"}[r.Op])
	}
	writeLine("}\n}")
	return b.String()
}
