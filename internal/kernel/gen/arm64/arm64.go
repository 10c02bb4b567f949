// Package arm64 emits NEON code as Go assembly text.
package arm64

import (
	"fmt"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/vectorize"
)

// crossLaneEmitters implements source.CrossLaneRoutines.
var crossLaneEmitters = map[string]func(*assembler){
	"matMul": emitMatMul, "matVec": emitMatVec, "transpose": emitTranspose, "convert": emitConvert, "addRows": emitAddRows, "copyRows": emitCopyRows,
}

// Emit returns an area's assembly, its declarations, and stubs for other builds.
func Emit(area *ir.Area) (source.Files, error) {
	var text strings.Builder
	constants := &constantPool{}
	for _, f := range vectorize.ListFunctions(area, source.ARM64) {
		a := newAssembler(f, constants)
		if f.Kernel != nil {
			emitElementwise(a, f.Kernel)
		} else {
			crossLaneEmitters[f.Name](a)
		}
		fmt.Fprintf(&text, "\n// func %s%s\nTEXT ·%[1]s(SB), $%[3]d-%[4]d\n%[5]s\tRET\n", f.GetSymbol(), f.GetSignature(), a.frameSize, a.argumentSize, &a.body)
	}
	return vectorize.FormatFiles(area, source.ARM64, "#include \"textflag.h\"\n\n"+constants.format()+text.String()), nil
}
