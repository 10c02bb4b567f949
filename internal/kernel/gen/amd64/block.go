package amd64

import (
	"slices"

	asm "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/regalloc"
)

// A block emits straight-line code. It assigns vector registers with package
// regalloc, because avo's allocator cannot spill.
type block struct {
	*loop
	allocator *regalloc.Allocator
	masked    bool
	// lastSelection is the selection whose condition AVX-512's mask register holds.
	lastSelection *ir.Value
}

func (l *loop) emitBlock(steps []regalloc.Step, pinned map[*ir.Value]int, masked bool) {
	b := &block{loop: l, masked: masked}
	b.allocator = regalloc.New(steps, l.listUsableRegisters(), pinned, b)
	for s, operands := range b.allocator.IterateSteps() {
		var args []reg.Register
		for _, r := range operands {
			args = append(args, b.vector(r))
		}
		switch {
		case s.Target != nil:
			if r, isPinned := pinned[s.Target]; isPinned {
				b.VMOVAPS(args[0], b.vector(r))
			} else {
				address, isElement := b.getVectorAddress(s.Target)
				b.emitStore(args[0], address, masked && isElement)
			}
		case s.Accumulator != nil:
			b.emitReduction(s, args)
		default:
			b.allocator.Assign(b.emitComputation(s.Value, args), s.Value)
		}
	}
}

func (b *block) CanFetch(v *ir.Value) bool {
	_, isHoisted := b.stackSlots[v]
	return isHoisted || v.IsLeaf()
}

func (b *block) Fetch(v *ir.Value, register int) { b.emitFetch(v, b.vector(register), b.masked) }

func (b *block) Spill(register, slot int) {
	if slot == len(b.spillSlots) {
		b.spillSlots = append(b.spillSlots, b.AllocLocal(b.getVectorBytes()))
	}
	b.emitStore(b.vector(register), b.spillSlots[slot], false)
}

func (b *block) Reload(slot, register int) { b.emitLoad(b.spillSlots[slot], b.vector(register), false) }

// emitComputation returns the register of the result.
func (b *block) emitComputation(v *ir.Value, args []reg.Register) int {
	if _, ok := comparisonPredicates[v.Op]; ok {
		r := b.allocator.AllocateRegister()
		if last := b.lastSelection; b.isAVX512() && last != nil && last.Op == v.Op && slices.Equal(last.Args[:2], v.Args[:2]) {
			b.emitBlend(reg.K2, args[2], args[3], b.vector(r))
		} else {
			b.emitSelect(v.Op, args[0], args[1], args[2], args[3], b.vector(r))
		}
		b.lastSelection = v
		return r
	}
	r := b.allocator.AllocateDestination()
	switch dst := b.vector(r); v.Op {
	case ir.OpFMA, ir.OpFMS, ir.OpFNMA:
		b.emitFused(v.Op, args, dst)
	case ir.OpSqrt:
		b.Select(b.VSQRTPS, b.VSQRTPD)(args[0], dst)
	case ir.OpShiftLeft:
		b.Select(b.VPSLLD, b.VPSLLQ)(asm.U8(v.Bits), args[0], dst)
	case ir.OpShiftRight:
		b.Select(b.VPSRLD, b.VPSRLQ)(asm.U8(v.Bits), args[0], dst)
	default:
		b.emitBinary(v.Op, args[0], args[1], dst)
	}
	return r
}

// emitFused overwrites the operand that dst holds, or else a copy of the addend.
func (b *block) emitFused(op ir.Op, args []reg.Register, dst reg.Register) {
	switch dst {
	case args[0]:
		b.emitFusedIntoFactor(op, dst, args[1], args[2])
	case args[1]:
		b.emitFusedIntoFactor(op, dst, args[0], args[2])
	case args[2]:
		b.emitFusedIntoAddend(op, args[0], args[1], dst)
	default:
		b.VMOVAPS(args[2], dst)
		b.emitFusedIntoAddend(op, args[0], args[1], dst)
	}
}

func (b *block) emitReduction(s regalloc.Step, args []reg.Register) {
	accumulator := b.vector(b.Pinned[s.Accumulator])
	updated := accumulator
	if b.masked {
		updated = b.vector(b.allocator.AllocateRegister())
		b.VMOVAPS(accumulator, updated)
		defer b.emitBlend(b.getTailMask(), updated, accumulator, accumulator)
	}
	if s.Reduction == ir.OpFMA {
		b.emitFusedIntoAddend(ir.OpFMA, args[0], args[1], updated)
	} else {
		b.emitBinary(s.Reduction, updated, args[0], updated)
	}
}
