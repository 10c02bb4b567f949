package ptx

import "fmt"

// A Register is a virtual register. Its Type selects the instructions that its
// methods emit. Floating-point results are rounded to nearest and never fused
// implicitly, so they do not depend on the assembler's version.
type Register struct {
	f    *Function
	Type Type
	name string
}

// As reinterprets the bits of r as another type of the same size.
func (r Register) As(t Type) Register { return Register{r.f, t, r.name} }

// getOpcode returns the opcode with the type of r and a rounding mode for floats.
func (r Register) getOpcode(name, integerModifier string) string {
	if r.Type.isFloat() {
		return name + ".rn." + string(r.Type)
	}
	return name + integerModifier + "." + string(r.Type)
}

func (r Register) apply(opcode string, operands ...Operand) Register {
	return r.f.Compute(r.Type, opcode, append([]Operand{r}, operands...)...)
}

// Set assigns x to r.
func (r Register) Set(x Operand) { r.f.Emit("mov."+string(r.Type), r, x) }

// Increment adds x to r in place.
func (r Register) Increment(x Operand) { r.f.Emit(r.getOpcode("add", ""), r, r, x) }

// Add returns r + x.
func (r Register) Add(x Operand) Register { return r.apply(r.getOpcode("add", ""), x) }

// Sub returns r - x.
func (r Register) Sub(x Operand) Register { return r.apply(r.getOpcode("sub", ""), x) }

// Mul returns r·x.
func (r Register) Mul(x Operand) Register { return r.apply(r.getOpcode("mul", ".lo"), x) }

// MulAdd returns r·x + y, with one rounding.
func (r Register) MulAdd(x, y Operand) Register {
	if r.Type.isFloat() {
		return r.apply("fma.rn."+string(r.Type), x, y)
	}
	return r.apply("mad.lo."+string(r.Type), x, y)
}

// Div returns r/x.
func (r Register) Div(x Operand) Register { return r.apply(r.getOpcode("div", ""), x) }

// DivMod returns the integer quotient and remainder of r by x.
func (r Register) DivMod(x Operand) (quotient, remainder Register) {
	quotient = r.Div(x)
	return quotient, r.Sub(quotient.Mul(x))
}

// Min returns the minimum of r and x, ignoring a NaN.
func (r Register) Min(x Operand) Register { return r.apply("min."+string(r.Type), x) }

// Max returns the maximum of r and x, ignoring a NaN.
func (r Register) Max(x Operand) Register { return r.apply("max."+string(r.Type), x) }

// Neg returns -r.
func (r Register) Neg() Register { return r.apply("neg." + string(r.Type)) }

// Abs returns |r|.
func (r Register) Abs() Register { return r.apply("abs." + string(r.Type)) }

// Sqrt returns √r.
func (r Register) Sqrt() Register { return r.apply("sqrt.rn." + string(r.Type)) }

// And returns the conjunction of bits or of predicates.
func (r Register) And(x Operand) Register { return r.apply("and."+r.Type.getBitType(), x) }

// Or returns the disjunction of bits or of predicates.
func (r Register) Or(x Operand) Register { return r.apply("or."+r.Type.getBitType(), x) }

// Xor returns the exclusive disjunction of bits or of predicates.
func (r Register) Xor(x Operand) Register { return r.apply("xor."+r.Type.getBitType(), x) }

// ShiftLeft returns r << count.
func (r Register) ShiftLeft(count Operand) Register {
	return r.apply("shl."+r.Type.getBitType(), count)
}

// ShiftRight returns r >> count, with zeros shifted in.
func (r Register) ShiftRight(count Operand) Register {
	return r.apply(fmt.Sprint("shr.u", 8*r.Type.GetSize()), count)
}

// Compare returns the predicate r ∘ x for a PTX comparison such as "ge".
func (r Register) Compare(comparison string, x Operand) Register {
	return r.f.Compute(Pred, "setp."+comparison+"."+string(r.Type), r, x)
}

// Less returns the predicate r < x.
func (r Register) Less(x Operand) Register { return r.Compare("lt", x) }

// Equal returns the predicate r = x.
func (r Register) Equal(x Operand) Register { return r.Compare("eq", x) }

// NotEqual returns the predicate r ≠ x.
func (r Register) NotEqual(x Operand) Register { return r.Compare("ne", x) }

// Select returns then where the predicate r holds, and otherwise elsewhere.
func (r Register) Select(t Type, then, otherwise Operand) Register {
	return r.f.Compute(t, "selp."+string(t), then, otherwise, r)
}

// Convert returns r as a number of type t. Floats are truncated to integers.
func (r Register) Convert(t Type) Register {
	rounding := ""
	switch {
	case t == r.Type:
		return r
	case r.Type.isFloat() && !t.isFloat():
		rounding = ".rzi"
	case t.isFloat() && r.Type != F32:
		rounding = ".rn"
	}
	return r.f.Compute(t, fmt.Sprintf("cvt%s.%s.%s", rounding, t, r.Type), r)
}

// formatAccess returns the opcode and address of a memory access. A U64 address
// is in global memory, and a U32 address in shared memory.
func (r Register) formatAccess(name string, offset int, values []Register) (opcode, address string, data Operand) {
	opcode, address, data = name+".shared", "["+r.name+"]", values[0]
	if r.Type == U64 {
		opcode = name + ".global"
	}
	if len(values) > 1 {
		opcode, data = fmt.Sprint(opcode, ".v", len(values)), values
	}
	if offset != 0 {
		address = fmt.Sprintf("[%s+%d]", r.name, offset)
	}
	return opcode + "." + string(values[0].Type), address, data
}

// LoadInto reads 1, 2 or 4 consecutive elements at the address r + offset bytes.
// A U64 address is in global memory, and a U32 address in shared memory.
func (r Register) LoadInto(offset int, destinations ...Register) {
	opcode, address, data := r.formatAccess("ld", offset, destinations)
	r.f.Emit(opcode, data, address)
}

// Load returns the element at the address r + offset bytes.
func (r Register) Load(t Type, offset int) Register {
	value := r.f.NewRegister(t)
	r.LoadInto(offset, value)
	return value
}

// LoadIf returns the element at the address r where condition holds, and otherwise fallback.
func (r Register) LoadIf(condition Register, t Type, fallback Operand) Register {
	value := r.f.NewVariable(t, fallback)
	r.f.Predicate(condition, func() { r.LoadInto(0, value) })
	return value
}

// Store writes 1, 2 or 4 consecutive elements at the address r + offset bytes.
func (r Register) Store(offset int, values ...Register) {
	opcode, address, data := r.formatAccess("st", offset, values)
	r.f.Emit(opcode, address, data)
}

// StoreIf writes value at the address r where condition holds.
func (r Register) StoreIf(condition, value Register) {
	r.f.Predicate(condition, func() { r.Store(0, value) })
}

// Shuffle returns r of another lane of the warp, all of whose lanes must take
// part. mode is "bfly" for the lane at an XOR distance, or "idx" for a lane index.
func (r Register) Shuffle(mode string, lane Operand) Register {
	if r.Type.GetSize() == 4 {
		return r.apply("shfl.sync."+mode+".b32", lane, 31, -1)
	}
	low, high := r.f.NewRegister(U32), r.f.NewRegister(U32)
	r.f.Emit("mov.b64", []Register{low, high}, r)
	return r.f.Compute(r.Type, "mov.b64", []Register{low.Shuffle(mode, lane), high.Shuffle(mode, lane)})
}
