package arm64

import (
	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/regalloc"
)

// A block emits straight-line code, with registers from package regalloc.
type block struct {
	*loop
	allocator *regalloc.Allocator
	pinned    map[*ir.Value]int
}

func (l *loop) emitBlock(steps []regalloc.Step, pinned map[*ir.Value]int) {
	b := &block{loop: l, pinned: regalloc.CoalesceStores(steps, pinned)}
	b.allocator = regalloc.New(steps, listVectorRegisters(), b.pinned, b)
	b.allocator.AvoidsSpills = true
	for s, operands := range b.allocator.IterateSteps() {
		switch {
		case s.Target != nil:
			if r, isPinned := pinned[s.Target]; isPinned {
				b.emitMove(operands[0], r)
			} else {
				bytes, address := b.getLocation(s.Target)
				b.emitStore(bytes, operands[0], address)
			}
		case s.Reduction == ir.OpFMA:
			b.emitLanewise("VFMLA", operands[0], operands[1], pinned[s.Accumulator])
		case s.Accumulator != nil:
			b.emitLanewise(reductionMnemonics[s.Reduction], pinned[s.Accumulator], operands[0], pinned[s.Accumulator])
		default:
			b.allocator.Assign(b.emitComputation(s.Value, operands), s.Value)
		}
	}
}

func (b *block) CanFetch(v *ir.Value) bool { return b.stackSlots[v] != "" || v.IsLeaf() }

func (b *block) Fetch(v *ir.Value, dst int) { b.emitFetch(v, dst) }

func (b *block) Spill(src, slot int) {
	if slot == len(b.spillSlots) {
		b.spillSlots = append(b.spillSlots, b.allocateStackSlot())
	}
	b.emitStore(vectorBytes, src, b.spillSlots[slot])
}

func (b *block) Reload(slot, dst int) { b.emitLoad(vectorBytes, b.spillSlots[slot], dst) }

var (
	lanewiseMnemonics = map[ir.Op]string{
		ir.OpAdd: "VFADD", ir.OpSub: "VFSUB", ir.OpMul: "VFMUL", ir.OpDiv: "VFDIV", ir.OpMax: "VFMAX", ir.OpMin: "VFMIN",
		opGreater: "VFCMGT", opGreaterEqual: "VFCMGE", opEqual: "VFCMEQ", ir.OpAddBits: "VADD",
	}
	bitwiseMnemonics = map[ir.Op]string{ir.OpAnd: "VAND", ir.OpXor: "VEOR", opAndNot: "VBIC"}
	unaryMnemonics   = map[ir.Op]string{ir.OpNeg: "VFNEG", ir.OpAbs: "VFABS", ir.OpSqrt: "VFSQRT"}
	shiftMnemonics   = map[ir.Op]string{ir.OpShiftLeft: "VSHL", ir.OpShiftRight: "VUSHR"}
)

// emitComputation returns the register of the result.
func (b *block) emitComputation(v *ir.Value, operands []int) int {
	if v.Op == ir.OpFMA || v.Op == ir.OpFMS || v.Op == ir.OpFNMA {
		dst := b.allocateDestination(v, operands[2])
		b.emitFused(v.Op, operands[0], operands[1], operands[2], dst)
		return dst
	}
	dst := b.allocateDestination(v, operands...)
	switch {
	case v.Op == opBitSelect:
		b.emitBitSelect(operands[0], operands[1], operands[2], dst)
	case lanewiseMnemonics[v.Op] != "":
		b.emitLanewise(lanewiseMnemonics[v.Op], operands[0], operands[1], dst)
	case bitwiseMnemonics[v.Op] != "":
		b.emitBitwise(bitwiseMnemonics[v.Op], operands[0], operands[1], dst)
	case unaryMnemonics[v.Op] != "":
		b.emit(unaryMnemonics[v.Op], b.formatLanes(operands[0]), b.formatLanes(dst))
	case shiftMnemonics[v.Op] != "":
		b.emit(shiftMnemonics[v.Op], int(v.Bits), b.formatLanes(operands[0]), b.formatLanes(dst))
	default:
		panic(v.Kernel.Name + ": no NEON instruction for operation " + string(v.Op))
	}
	return dst
}

func (b *block) allocateDestination(v *ir.Value, reusable ...int) int {
	if r, isCoalesced := b.pinned[v]; isCoalesced {
		return r
	}
	return b.allocator.ReuseOrAllocate(reusable...)
}

// emitFused sets dst = x·y + addend (fma), x·y - addend (fms) or addend - x·y
// (fnma). The instructions overwrite their addend.
func (b *block) emitFused(op ir.Op, x, y, addend, dst int) {
	sum := dst
	if (dst == x || dst == y) && (dst != addend || op == ir.OpFMS) {
		sum = b.allocator.AllocateRegister()
	}
	if op == ir.OpFMS {
		b.emit("VFNEG", b.formatLanes(addend), b.formatLanes(sum))
	} else {
		b.emitMove(addend, sum)
	}
	if op == ir.OpFNMA {
		b.emitLanewise("VFMLS", x, y, sum)
	} else {
		b.emitLanewise("VFMLA", x, y, sum)
	}
	b.emitMove(sum, dst)
}

// emitBitSelect uses the instruction that overwrites the operand that dst holds.
func (b *block) emitBitSelect(mask, then, otherwise, dst int) {
	switch dst {
	case otherwise:
		b.emitBitwise("VBIT", then, mask, dst)
	case then:
		b.emitBitwise("VBIF", otherwise, mask, dst)
	default:
		b.emitMove(mask, dst)
		b.emitBitwise("VBSL", then, otherwise, dst)
	}
}
