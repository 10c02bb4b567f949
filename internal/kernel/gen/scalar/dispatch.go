package scalar

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
)

// formatCases returns the cases of a switch over the assembly variants.
func formatCases(formatBody func(source.Variant) string) string {
	var cases strings.Builder
	for _, variant := range slices.Concat(source.AMD64.Variants, source.ARM64.Variants) {
		fmt.Fprintf(&cases, "case use%s:\n%s\n", variant.GetSuffix(), formatBody(variant))
	}
	return cases.String()
}

// formatAssemblyCall returns the statements that call a variant of k and return its results.
func formatAssemblyCall(k *ir.Kernel, variant source.Variant) string {
	groups, reductions := k.GetGroupNames(), ir.GetNames(k.Reductions)
	call := fmt.Sprintf("%s(%s)", variant.GetSymbol(k.Name), source.JoinList(slices.Concat(
		[]string{"_n"}, source.FormatEach("getAddress(%s)", k.GetArrayNames()), source.FormatEach("getAddress(%s.Data)", groups),
		source.FormatEach(fmt.Sprintf("%%s.Stride*%d", variant.ElementSize), groups), k.GetIntegerNames(),
		source.FormatEach(variant.GetGoType()+"(%s)", k.Scalars))...))
	if len(reductions) == 0 {
		return call
	}
	return fmt.Sprintf("%s := %s\nreturn %s", source.JoinList(source.FormatEach("_%s", reductions)...), call, source.JoinList(source.FormatEach("T(_%s)", reductions)...))
}

// formatDispatcher returns a function that calls one assembly variant of a
// cross-lane routine. A table of functions would make the pointers escape.
func formatDispatcher(routine source.Routine) string {
	var names []string
	for _, p := range routine.Parameters {
		names = append(names, p.Name)
	}
	cases := formatCases(func(variant source.Variant) string {
		return fmt.Sprintf("%s(%s)", variant.GetSymbol(routine.Name), source.JoinList(names...))
	})
	signature := source.FormatSignature(append(source.Declare("variant", "v"), routine.Parameters...), nil)
	return fmt.Sprintf("func dispatch%s%s%s {\nswitch v {\n%s}\n}\n\n", strings.ToUpper(routine.Name[:1]), routine.Name[1:], signature, cases)
}
