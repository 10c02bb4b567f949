// Package amd64 emits AVX2 and AVX-512 assembly with avo.
package amd64

import (
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/build"
	avo "github.com/mmcloughlin/avo/ir"
	asm "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/lower"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/vectorize"
)

// crossLaneEmitters implements source.CrossLaneRoutines.
var crossLaneEmitters = map[string]func(*target){
	"matMul": emitMatMul, "matVec": emitMatVec, "transpose": emitTranspose, "convert": emitConvert, "addRows": emitAddRows, "copyRows": emitCopyRows,
}

// Emit returns an area's assembly, its declarations, and stubs for other builds.
func Emit(area *ir.Area) (source.Files, error) {
	ctx := build.NewContext()
	pool := newConstantPool(ctx)
	for _, f := range vectorize.ListFunctions(area, source.AMD64) {
		t := &target{Context: ctx, Variant: f.Variant, Precision: lower.Precision(f.Variant.ElementSize), constants: pool}
		t.Function(f.GetSymbol())
		t.SignatureExpr("func" + f.GetSignature())
		if f.Kernel != nil {
			emitElementwise(t, f.Kernel)
		} else {
			crossLaneEmitters[f.Name](t)
		}
	}
	assembly, err := printAssembly(ctx)
	return vectorize.FormatFiles(area, source.AMD64, assembly), err
}

func printAssembly(ctx *build.Context) (string, error) {
	file, err := ctx.Result()
	if err != nil {
		return "", err
	}
	hideVectorOperands(file)
	if err := pass.Compile.Execute(file); err != nil {
		return "", err
	}
	text, err := printer.NewGoAsm(printer.Config{}).Print(file)
	_, body, _ := strings.Cut(string(text), "\n\n") // drops avo's header
	return body, err
}

// hideVectorOperands excludes the vector registers, which are already assigned,
// from avo's liveness analysis, where they would take most of the run time.
func hideVectorOperands(file *avo.File) {
	isVector := func(operand asm.Op) bool { return asm.IsRegisterKind(operand, reg.KindVector) }
	for _, function := range file.Functions() {
		for _, instruction := range function.Instructions() {
			instruction.Inputs = slices.DeleteFunc(slices.Clone(instruction.Inputs), isVector)
			instruction.Outputs = slices.DeleteFunc(slices.Clone(instruction.Outputs), isVector)
			instruction.CancellingInputs = instruction.CancellingInputs && !slices.ContainsFunc(instruction.Operands, isVector)
		}
	}
}
