package ptx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/lower"
)

// A Type is a PTX type suffix.
type Type string

// The types of registers.
const (
	Pred Type = "pred"
	S32  Type = "s32"
	U32  Type = "u32"
	U64  Type = "u64"
	F32  Type = "f32"
	F64  Type = "f64"
)

// FloatTypes lists the precisions of kernels.
var FloatTypes = []Type{F32, F64}

// GetSize returns the size of t in bytes.
func (t Type) GetSize() int {
	if strings.HasSuffix(string(t), "64") {
		return 8
	}
	return 4
}

func (t Type) isFloat() bool { return t == F32 || t == F64 }

// getBitType returns the untyped type of the same size, which logic instructions take.
func (t Type) getBitType() string {
	if t == Pred {
		return string(t)
	}
	return fmt.Sprint("b", 8*t.GetSize())
}

// An Operand is a [Register], a []Register for a vector, an int, uint64 or
// float64 constant, or a string of PTX text.
type Operand any

// A Function builds one kernel entry.
type Function struct {
	name           string
	maxThreadCount int
	parameters     []string
	declarations   []string
	prologue, body []string
	registerCounts map[string]int // by name prefix
	labelCount     int
	minBlockCount  int
	hasWait        bool
}

// NewFunction starts the entry name_t, for blocks of at most maxThreadCount threads.
func NewFunction(name string, t Type, maxThreadCount int) *Function {
	return &Function{name: name + "_" + string(t), maxThreadCount: maxThreadCount, registerCounts: map[string]int{}}
}

// NewRegister returns an uninitialised register.
func (f *Function) NewRegister(t Type) Register {
	prefix := map[string]string{"pred": "%p", "b32": "%r", "b64": "%d"}[t.getBitType()]
	f.registerCounts[prefix]++
	return Register{f, t, fmt.Sprint(prefix, f.registerCounts[prefix]-1)}
}

// NewVariable returns a register that is initialised to x.
func (f *Function) NewVariable(t Type, x Operand) Register { return f.Compute(t, "mov."+string(t), x) }

// AddParameter appends a kernel parameter and returns its value.
func (f *Function) AddParameter(t Type) Register {
	r, name := f.NewRegister(t), fmt.Sprint("p", len(f.parameters))
	f.parameters = append(f.parameters, fmt.Sprintf(".param .%s %s", t, name))
	f.prologue = append(f.prologue, fmt.Sprintf("ld.param.%s %s,[%s];", t, r.name, name))
	return r
}

// ReadSpecial returns a special register, such as "tid.x" or "nctaid.y".
func (f *Function) ReadSpecial(name string) Register { return f.NewVariable(U32, "%"+name) }

// DeclareShared returns the U32 address of new shared memory, aligned to 16 bytes.
func (f *Function) DeclareShared(byteCount int) Register {
	name := fmt.Sprint("shared", len(f.declarations))
	f.declarations = append(f.declarations, fmt.Sprintf(".shared .align 16 .b8 %s[%d];", name, byteCount))
	return f.NewVariable(U32, name)
}

// GetDynamicShared returns the U32 address of the shared memory whose size the launch gives.
func (f *Function) GetDynamicShared() Register { return f.NewVariable(U32, "dynamicShared") }

// Emit appends an instruction. Constants take the type that ends the opcode.
func (f *Function) Emit(opcode string, operands ...Operand) {
	t := Type(opcode[strings.LastIndex(opcode, ".")+1:])
	var texts []string
	for _, x := range operands {
		texts = append(texts, formatOperand(x, t))
	}
	f.body = append(f.body, strings.TrimSpace(opcode+" "+strings.Join(texts, ","))+";")
}

// Compute emits an instruction whose destination is a new register of type t.
func (f *Function) Compute(t Type, opcode string, sources ...Operand) Register {
	r := f.NewRegister(t)
	f.Emit(opcode, append([]Operand{r}, sources...)...)
	return r
}

func formatOperand(x Operand, t Type) string {
	switch x := x.(type) {
	case Register:
		return x.name
	case []Register:
		var names []string
		for _, r := range x {
			names = append(names, r.name)
		}
		return "{" + strings.Join(names, ",") + "}"
	case string:
		return x
	case uint64:
		return fmt.Sprintf("%#x", x)
	case int:
		if t.isFloat() {
			return formatOperand(float64(x), t)
		}
		return fmt.Sprint(x)
	case float64:
		bits := lower.Precision(t.GetSize()).ToBits(x)
		if t.GetSize() == 4 {
			return fmt.Sprintf("0f%08X", bits)
		}
		return fmt.Sprintf("0d%016X", bits)
	}
	panic(fmt.Sprintf("ptx: unsupported operand type %T", x))
}

// Predicate guards each instruction that emit appends. They must not be guarded already.
func (f *Function) Predicate(condition Register, emit func()) {
	start := len(f.body)
	emit()
	for i := start; i < len(f.body); i++ {
		f.body[i] = "@" + condition.name + " " + f.body[i]
	}
}

func (f *Function) newLabel() string {
	f.labelCount++
	return fmt.Sprint("L", f.labelCount)
}

// If branches around body unless condition holds.
func (f *Function) If(condition Register, body func()) {
	end := f.newLabel()
	f.Emit("@!"+condition.name+" bra", end)
	body()
	f.body = append(f.body, end+":")
}

// While repeats body as long as the result of condition holds.
func (f *Function) While(condition func() Register, body func()) {
	top := f.newLabel()
	f.body = append(f.body, top+":")
	f.If(condition(), func() {
		body()
		f.Emit("bra", top)
	})
}

// For runs body for index = start, start+step, … while index < end.
func (f *Function) For(start Register, end, step Operand, body func(index Register)) {
	index := f.NewVariable(start.Type, start)
	f.While(func() Register { return index.Less(end) }, func() {
		body(index)
		index.Increment(step)
	})
}

// DisableUnrolling keeps the assembler from unrolling the function's loops.
func (f *Function) DisableUnrolling() { f.declarations = append(f.declarations, `.pragma "nounroll";`) }

// SynchronizeBlock emits a barrier, which all threads of the block must reach.
func (f *Function) SynchronizeBlock() { f.Emit("bar.sync", 0) }

// WaitForDependencies blocks until the preceding kernels have completed, and then
// lets the following ones start (programmatic dependent launch). No thread may
// access global memory or exit before it. The default is the start of the function.
// Loads must not use .nc, because the assembler may move those above the wait.
//
// The addresses, of which one must be nonzero, are computed before the wait and
// so overlap with the preceding kernel.
func (f *Function) WaitForDependencies(addresses ...Register) {
	union := addresses[0]
	for _, address := range addresses[1:] {
		union = union.Or(address)
	}
	f.hasWait = true
	f.Predicate(union.NotEqual(0), func() { f.body = append(f.body, dependencyWait) })
}

const dependencyWait = "griddepcontrol.wait;\ngriddepcontrol.launch_dependents;"

// SetMinBlockCount limits registers so that count blocks fit a multiprocessor.
// The default of 1 keeps the assembler from spilling to raise occupancy.
func (f *Function) SetMinBlockCount(count int) { f.minBlockCount = count }

// String returns the text of the entry.
func (f *Function) String() string {
	lines := []string{
		fmt.Sprintf(".visible .entry %s(%s)", f.name, strings.Join(f.parameters, ",")),
		fmt.Sprintf(".maxntid %d .minnctapersm %d", f.maxThreadCount, max(1, f.minBlockCount)),
		"{",
	}
	for _, class := range [][2]string{{"pred", "%p"}, {"b32", "%r"}, {"b64", "%d"}} {
		lines = append(lines, fmt.Sprintf(".reg .%s %s<%d>;", class[0], class[1], max(1, f.registerCounts[class[1]])))
	}
	lines = slices.Concat(lines, f.declarations, f.prologue)
	if !f.hasWait {
		lines = append(lines, dependencyWait)
	}
	return strings.Join(append(lines, f.body...), "\n") + "\nret;\n}\n"
}
