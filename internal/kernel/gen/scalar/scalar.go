// Package scalar emits the Go form of each kernel: a scalar reference, and the
// generic function that dispatches between it and the assembly.
package scalar

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
)

// Emit returns an area's Go functions, and their registration with the tests.
func Emit(area *ir.Area) (source.Files, error) {
	var functions, entries strings.Builder
	for _, routine := range source.CrossLaneRoutines[area.Name] {
		functions.WriteString(formatDispatcher(routine))
	}
	for _, k := range area.Kernels {
		functions.WriteString(formatFunctions(k))
		fmt.Fprintf(&entries, "{%q, %[1]s[float32], %[1]s[float64]},\n", k.Name)
	}
	imports := ""
	if strings.Contains(functions.String(), "T(math.") {
		imports = "import \"math\"\n\n"
	}
	return source.Files{
		source.GetFileName(area.Name, ".go"):      "package kernel\n\n" + imports + functions.String(),
		source.GetFileName(area.Name, "_test.go"): "package kernel\n\nfunc init() {\nelementwiseKernels = append(elementwiseKernels, []elementwiseKernel{\n" + entries.String() + "}...)\n}\n",
	}, nil
}

// formatFunctions returns the generic function, which checks the lengths and
// dispatches to a variant, and the scalar reference. Generated local names begin
// with _, so that they cannot collide with parameters.
func formatFunctions(k *ir.Kernel) string {
	var b strings.Builder
	writeLine := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	arrays, reductions := k.GetArrayNames(), ir.GetNames(k.Reductions)
	groups, integers := k.GetGroupNames(), k.GetIntegerNames()
	signature := fmt.Sprintf("[T Float](%s) (%s)", source.JoinList(source.FormatParameters(arrays, "[]T"), source.FormatParameters(groups, "Group[T]"),
		source.FormatParameters(k.Scalars, "T"), source.FormatParameters(integers, "int")), source.FormatParameters(reductions, "T"))
	reference := source.LowerFirst(k.Name) + "Portable"

	writeLine("// %s %s", k.Name, strings.ReplaceAll(k.Doc, "\n", "\n// "))
	writeLine("func %s%s {\n_n := len(%s)", k.Name, signature, arrays[0])
	if len(arrays) > 1 {
		writeLine("if %s {\npanic(%q)\n}", strings.Join(source.FormatEach("len(%s) != _n", arrays[1:]), " || "), "kernel."+k.Name+": slice length mismatch")
	}
	for _, g := range k.Groups {
		length := "_n"
		if g.IsScalar {
			length = "1"
		}
		writeLine("%s.checkExtent(groupSize, %v, %s)", g.Name, g.MemberCount, length)
	}
	b.WriteString("switch getVariant[T]() {\n" + formatCases(func(variant source.Variant) string { return formatAssemblyCall(k, variant) }))
	call := fmt.Sprintf("%s(%s)", reference, source.JoinList(slices.Concat(arrays, groups, k.Scalars, integers)...))
	if len(reductions) > 0 {
		call = "return " + call
	}
	writeLine("default:\n%s\n}\n}\n\nfunc %s%s {\n%s}\n", call, reference, signature, formatScalarBody(k))
	return b.String()
}

// A bodyWriter collects the statements before and inside the loop over the elements.
type bodyWriter struct {
	prologue, loop strings.Builder
	names          map[*ir.Value]string // of the uniform values, and those of the current stage
	nameCount      int
}

// writeValues computes the roots of one stage, and returns their names.
func (w *bodyWriter) writeValues(roots []*ir.Value) (names []string) {
	maps.DeleteFunc(w.names, func(v *ir.Value, _ string) bool { return !v.IsUniform() })
	roots = ir.RemoveOp(roots, ir.OpWithFloat32Form)
	for _, v := range ir.SortTopologically(roots, nil) {
		if w.names[v] != "" {
			continue
		}
		w.names[v] = fmt.Sprint("_v", w.nameCount)
		w.nameCount++
		var args []any
		for _, arg := range v.Args {
			args = append(args, w.names[arg])
		}
		section := &w.loop
		if v.IsUniform() {
			section = &w.prologue
		}
		fmt.Fprintf(section, "%s := %s\n", w.names[v], formatExpression(v, args))
	}
	for _, root := range roots {
		names = append(names, w.names[root])
	}
	return names
}

func (w *bodyWriter) writeStage(stage ir.Stage) {
	roots := stage.GetRoots()
	switch {
	case stage.IterationCount != nil:
		fmt.Fprintf(&w.loop, "for _j := range %v {\n", *stage.IterationCount)
	case stage.DynamicCount != nil:
		fmt.Fprintf(&w.loop, "for _j := T(1); _j <= %s; _j++ {\n", w.writeValues(roots[len(roots)-1:])[0])
	}
	for i, name := range w.writeValues(roots[:len(stage.Assignments)]) {
		fmt.Fprintf(&w.loop, "%s = %s\n", formatExpression(stage.Assignments[i].Target, nil), name)
	}
	if stage.IsLoop() {
		w.loop.WriteString("}\n")
	}
}

func formatMember(m ir.Member) string {
	index, element := m.Index.String(), "+_i"
	if m.Advances {
		index = strings.TrimPrefix(index+"+_j", "0+")
	}
	if m.Group.IsScalar {
		element = ""
	}
	return fmt.Sprintf("%[1]s.Data[(%[2]s)*%[1]s.Stride%[3]s]", m.Group.Name, index, element)
}

func formatScalarBody(k *ir.Kernel) string {
	w := &bodyWriter{names: map[*ir.Value]string{}}
	prologue, loop := &w.prologue, &w.loop
	for _, variable := range k.ListVariables() {
		fmt.Fprintf(prologue, "var %s T\n", formatExpression(variable, nil))
	}
	for _, stage := range k.Stages {
		w.writeStage(stage)
	}
	names := w.writeValues(k.GetRoots())
	for i, r := range k.Stores {
		fmt.Fprintf(loop, "%s[_i] = %s\n", r.Name, names[i])
	}
	for i, r := range k.Reductions {
		term := names[len(k.Stores)+i]
		if r.Op == ir.OpAdd {
			fmt.Fprintf(prologue, "_%s := 0.0\n", r.Name)
			fmt.Fprintf(loop, "_%s += float64(%s)\n", r.Name, term)
		} else {
			fmt.Fprintf(prologue, "_%s := T(math.Inf(-1))\n", r.Name)
			fmt.Fprintf(loop, "_%[1]s = selectValue(%[2]s > _%[1]s, %[2]s, _%[1]s)\n", r.Name, term)
		}
	}
	body := fmt.Sprintf("%sfor _i := range %s {\n%s}\n", prologue, k.GetArrayNames()[0], loop)
	if len(k.Reductions) > 0 {
		body += "return " + source.JoinList(source.FormatEach("T(_%s)", ir.GetNames(k.Reductions))...) + "\n"
	}
	return body
}

var goFormats = map[ir.Op]string{
	ir.OpAdd:             "%s + %s",
	ir.OpSub:             "%s - %s",
	ir.OpMul:             "%s * %s",
	ir.OpDiv:             "%s / %s",
	ir.OpNeg:             "-%s",
	ir.OpMax:             "selectValue(%[2]s > %[1]s, %[2]s, %[1]s)",
	ir.OpMin:             "selectValue(%[2]s < %[1]s, %[2]s, %[1]s)",
	ir.OpSelectLess:      "selectValue(%s < %s, %s, %s)",
	ir.OpSelectLessEqual: "selectValue(%s <= %s, %s, %s)",
	ir.OpSelectEqual:     "selectValue(%s == %s, %s, %s)",
	ir.OpExp2:            "T(math.Exp(math.Ln2 * float64(%s)))",
}

func formatExpression(v *ir.Value, args []any) string {
	switch {
	case v.Op == ir.OpInput:
		return v.Name + "[_i]"
	case v.Op == ir.OpVariable:
		return "_" + v.Name + "Variable"
	case v.Op == ir.OpMember:
		return formatMember(v.Member)
	case v.Op == ir.OpScalar:
		return v.Name
	case v.Op == ir.OpConstant && (math.IsNaN(v.Float) || math.Abs(v.Float) > math.MaxFloat32):
		return fmt.Sprintf("T(math.Float64frombits(%#x))", math.Float64bits(v.Float))
	case v.Op == ir.OpConstant:
		return fmt.Sprintf("T(%v)", v.Float)
	case goFormats[v.Op] != "":
		return fmt.Sprintf(goFormats[v.Op], args...)
	}
	return fmt.Sprintf("T(math.%s%s(float64(%s)))", strings.ToUpper(string(v.Op[:1])), v.Op[1:], args[0])
}
