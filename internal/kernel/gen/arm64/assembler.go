package arm64

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/lower"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/vectorize"
)

const (
	vectorBytes         = 16
	vectorRegisterCount = 32
)

// A register is a general-purpose register. Vector registers are plain indices.
type register string

// An assembler collects the instructions of one function. As everywhere in Go
// assembly, the destination is the last operand and the sources are reversed.
type assembler struct {
	lower.Precision
	constants     *constantPool
	body          strings.Builder
	freeRegisters []register
	arguments     map[string]string // the addresses of parameters and results
	argumentSize  int
	frameSize     int
	labelCount    int
}

func newAssembler(f vectorize.Function, constants *constantPool) *assembler {
	a := &assembler{Precision: lower.Precision(f.Variant.ElementSize), constants: constants, arguments: map[string]string{}}
	// R18 belongs to the platform, R27 to the assembler, and R28 and above to the runtime.
	for i := range 27 {
		if i != 18 {
			a.freeRegisters = append(a.freeRegisters, register(fmt.Sprint("R", i)))
		}
	}
	a.layOutArguments(f.Parameters)
	a.layOutArguments(f.Results)
	return a
}

// layOutArguments assigns the offsets of ABI0, where each list starts on a word boundary.
func (a *assembler) layOutArguments(list []source.Parameter) {
	for i, p := range list {
		size := 8
		switch p.Type {
		case "bool":
			size = 1
		case "float32":
			size = 4
		}
		alignment := size
		if i == 0 {
			alignment = 8
		}
		offset := (a.argumentSize + alignment - 1) / alignment * alignment
		a.arguments[p.Name], a.argumentSize = fmt.Sprintf("%s+%d(FP)", p.Name, offset), offset+size
	}
}

// emit appends an instruction. An int operand is an immediate.
func (a *assembler) emit(mnemonic string, operands ...any) {
	var formatted []string
	for _, operand := range operands {
		if immediate, ok := operand.(int); ok {
			operand = fmt.Sprint("$", immediate)
		}
		formatted = append(formatted, fmt.Sprint(operand))
	}
	fmt.Fprintf(&a.body, "\t%s %s\n", mnemonic, strings.Join(formatted, ", "))
}

func (a *assembler) getElementSize() int { return int(a.Precision) }

func (a *assembler) allocateRegister() register {
	r := a.freeRegisters[0]
	a.freeRegisters = a.freeRegisters[1:]
	return r
}

// loadParameter loads an integer or a pointer into a new register.
func (a *assembler) loadParameter(name string) register {
	r := a.allocateRegister()
	a.emit("MOVD", a.arguments[name], r)
	return r
}

// loadFlag loads a bool into a new register.
func (a *assembler) loadFlag(name string) register {
	r := a.allocateRegister()
	a.emit("MOVBU", a.arguments[name], r)
	return r
}

func (a *assembler) emitAdvance(bytes int, pointers ...register) {
	for _, pointer := range pointers {
		a.emit("ADD", bytes, pointer)
	}
}

// allocateStackSlot returns the address of an aligned vector above the saved link register.
func (a *assembler) allocateStackSlot() string {
	offset := max(a.frameSize, vectorBytes)
	a.frameSize = offset + vectorBytes
	return formatAddress("RSP", offset)
}

func formatAddress(base register, offset int) string {
	return strings.TrimPrefix(fmt.Sprintf("%d(%s)", offset, base), "0")
}

// formatLanes names vector register i as lanes of the precision.
func (a *assembler) formatLanes(i int) string { return fmt.Sprint("V", i, a.Select(".S4", ".D2")) }

func (a *assembler) formatFirstLane(i int) string {
	return fmt.Sprint("V", i, a.Select(".S[0]", ".D[0]"))
}

// formatBytes names vector register i for bitwise instructions.
func formatBytes(i int) string { return fmt.Sprint("V", i, ".B16") }

// formatScalar names vector register i for loads, stores and scalar instructions.
func formatScalar(i int) string { return fmt.Sprint("F", i) }

func (a *assembler) newLabel(name string) string {
	a.labelCount++
	return fmt.Sprint(name, a.labelCount)
}

func (a *assembler) emitLabel(label string) { fmt.Fprintf(&a.body, "%s:\n", label) }

// emitWhile repeats body as long as step can be subtracted from counter, and
// leaves the remainder in counter.
func (a *assembler) emitWhile(counter register, step int, body func()) {
	top, end := a.newLabel("loop"), a.newLabel("end")
	a.emit("SUBS", step, counter)
	a.emit("BLT", end)
	a.emitLabel(top)
	body()
	a.emit("SUBS", step, counter)
	a.emit("BGE", top)
	a.emitLabel(end)
	a.emit("ADD", step, counter)
}

// emitIf emits code that runs only if r is not zero.
func (a *assembler) emitIf(r register, body func()) {
	skip := a.newLabel("skip")
	a.emit("CBZ", r, skip)
	body()
	a.emitLabel(skip)
}

// A chunk is a contiguous part of a row, held in vectorCount registers. NEON has
// no masked loads, so a row ends with chunks of one partially filled register.
type chunk struct{ vectorCount, bytesPerVector int }

func (c chunk) getSize() int { return c.vectorCount * c.bytesPerVector }

// emitChunkLoops consumes the byte count in remaining by chunks of decreasing size.
func (a *assembler) emitChunkLoops(remaining register, vectorCounts []int, body func(chunk)) {
	for _, vectorCount := range vectorCounts {
		c := chunk{vectorCount, vectorBytes}
		a.emitWhile(remaining, c.getSize(), func() { body(c) })
	}
	for bytes := vectorBytes / 2; bytes >= a.getElementSize(); bytes /= 2 {
		a.emitWhile(remaining, bytes, func() { body(chunk{1, bytes}) })
	}
}

var moveMnemonics = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

// emitLoad fills the low bytes of a vector register and clears the rest.
func (a *assembler) emitLoad(bytes int, address string, dst int) {
	a.emit(moveMnemonics[bytes], address, formatScalar(dst))
}

func (a *assembler) emitStore(bytes, src int, address string) {
	a.emit(moveMnemonics[bytes], formatScalar(src), address)
}

// emitChunkLoad loads a chunk into consecutive registers from first.
func (a *assembler) emitChunkLoad(c chunk, base register, offset, first int) {
	for i := 0; i < c.vectorCount; i += 2 {
		if address := formatAddress(base, offset+i*vectorBytes); i+1 < c.vectorCount {
			a.emit("FLDPQ", address, formatPair(first+i))
		} else {
			a.emitLoad(c.bytesPerVector, address, first+i)
		}
	}
}

func (a *assembler) emitChunkStore(c chunk, first int, base register) {
	for i := 0; i < c.vectorCount; i += 2 {
		if address := formatAddress(base, i*vectorBytes); i+1 < c.vectorCount {
			a.emit("FSTPQ", formatPair(first+i), address)
		} else {
			a.emitStore(c.bytesPerVector, first+i, address)
		}
	}
}

func formatPair(first int) string { return fmt.Sprintf("(F%d, F%d)", first, first+1) }

func (a *assembler) emitBroadcast(pointer register, dst int) {
	a.emit("VLD1R", formatAddress(pointer, 0), "["+a.formatLanes(dst)+"]")
}

func (a *assembler) emitZero(dst int) { a.emit("VMOVI", 0, formatBytes(dst)) }

func (a *assembler) emitMove(src, dst int) {
	if src != dst {
		a.emit("VMOV", formatBytes(src), formatBytes(dst))
	}
}

// emitLanewise sets dst = x ∘ y.
func (a *assembler) emitLanewise(mnemonic string, x, y, dst int) {
	a.emit(mnemonic, a.formatLanes(y), a.formatLanes(x), a.formatLanes(dst))
}

// emitBitwise sets dst = x ∘ y.
func (a *assembler) emitBitwise(mnemonic string, x, y, dst int) {
	a.emit(mnemonic, formatBytes(y), formatBytes(x), formatBytes(dst))
}

// reductionMnemonics have pairwise forms with the suffix P. FMAXNM ignores a quiet NaN.
var reductionMnemonics = map[ir.Op]string{ir.OpAdd: "VFADD", ir.OpMax: "VFMAXNM"}

// emitHorizontalReduce combines the lanes of register i into its first.
func (a *assembler) emitHorizontalReduce(op ir.Op, i int) {
	for range a.Select(2, 1) {
		a.emitLanewise(reductionMnemonics[op]+"P", i, i, i)
	}
}

// A constantPool is the read-only data of one assembly file. Each entry is a
// 64-bit pattern that is stored twice, so that one load fills a vector.
type constantPool struct{ patterns []uint64 }

const constantPoolAddress = "$constants<>(SB)"

func (p *constantPool) getOffset(pattern uint64) int {
	if !slices.Contains(p.patterns, pattern) {
		p.patterns = append(p.patterns, pattern)
	}
	return vectorBytes * slices.Index(p.patterns, pattern)
}

func (p *constantPool) format() string {
	var text strings.Builder
	for i := range 2 * len(p.patterns) {
		fmt.Fprintf(&text, "DATA constants<>+%d(SB)/8, $%#016x\n", 8*i, p.patterns[i/2])
	}
	fmt.Fprintf(&text, "GLOBL constants<>(SB), RODATA|NOPTR, $%d\n", vectorBytes*max(1, len(p.patterns)))
	return text.String()
}
