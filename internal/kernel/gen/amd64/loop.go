package amd64

import (
	"slices"

	asm "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/vectorize"
)

// A loop is the assembly of one elementwise kernel for one target.
type loop struct {
	*target
	*vectorize.Plan
	offset         reg.Register               // in bytes, into every array
	pointers       map[string]reg.Register    // of the arrays that have a register
	memberPointers map[ir.Member]reg.Register // of the members that advance in the current stage
	stackSlots     map[*ir.Value]asm.Mem      // of variables and computed invariants
	spillSlots     []asm.Mem
}

// emitElementwise emits a main loop that interleaves unrolled iterations to hide
// latency, then a masked loop for the remainder.
func emitElementwise(t *target, k *ir.Kernel) {
	l := &loop{target: t, offset: t.GP64(), pointers: map[string]reg.Register{}, stackSlots: map[*ir.Value]asm.Mem{}}
	minUnrollFactor := 1
	if len(k.Stages) > 0 {
		minUnrollFactor = 2 // the stages of one vector exceed the out-of-order window
	}
	l.Plan = vectorize.NewPlan(k, t.listUsableRegisters(), minUnrollFactor, func(roots []*ir.Value) []*ir.Value { return t.Lower(roots) })
	l.emitPrologue()

	remaining := t.GP64() // bytes
	t.MOVQ(getArgumentAddress(t.Param("n")), remaining)
	t.SHLQ(t.Select[asm.U8](2, 3), remaining)
	t.XORQ(l.offset, l.offset)
	emitLoop := func(unrollFactor, minimum int, masked bool) {
		t.emitWhile(remaining, minimum, unrollFactor*t.getVectorBytes(), func() {
			if masked {
				t.setTailMask(remaining)
			}
			for stage := range l.Stages {
				l.emitStage(stage, unrollFactor, masked)
			}
			t.ADDQ(asm.U32(unrollFactor*t.getVectorBytes()), l.offset)
		})
	}
	emitLoop(l.UnrollFactor, l.UnrollFactor*t.getVectorBytes(), false)
	if l.UnrollFactor > 1 {
		emitLoop(1, t.getVectorBytes(), false)
	}
	emitLoop(1, 1, true)
	l.emitEpilogue()
}

// listUsableRegisters lists the vector registers but the one for the tail mask.
func (t *target) listUsableRegisters() (registers []int) {
	for i := range t.getRegisterCount() {
		if i != 15 {
			registers = append(registers, i)
		}
	}
	return registers
}

// emitPrologue loads the pointers, computes the invariants and clears the accumulators.
func (l *loop) emitPrologue() {
	const pointerRegisterCount = 8
	arrays := l.Kernel.GetArrayNames()
	for _, name := range arrays[:min(pointerRegisterCount, len(arrays))] {
		l.pointers[name] = l.loadParameter("_" + name)
	}
	l.emitBlock(l.ScheduleInvariants(), nil, false)
	for _, v := range l.Invariants {
		if r, ok := l.Pinned[v]; ok {
			l.emitFetch(v, l.vector(r), false)
		}
	}
	for unrollIndex := range l.UnrollFactor {
		for i, r := range l.Kernel.Reductions {
			l.emitConstant(l.ToBits(vectorize.GetIdentity(r.Op)), l.vector(l.Pinned[l.GetAccumulator(i, unrollIndex)]))
		}
	}
}

func (l *loop) emitStage(index, unrollFactor int, masked bool) {
	stage, steps := l.Stages[index], l.ScheduleStage(index, unrollFactor)
	if l.memberPointers = map[ir.Member]reg.Register{}; !stage.IsLoop() {
		l.emitBlock(steps, l.Pinned, masked)
		return
	}
	members := stage.ListLeaves(ir.OpMember)
	for _, v := range members {
		l.memberPointers[v.Member] = l.getMemberPointer(v.Member)
	}
	var remaining reg.Register
	if stage.IterationCount != nil {
		remaining = l.emitCount(*stage.IterationCount)
	} else {
		remaining = l.GP64()
		l.Select(l.VCVTTSS2SIQ, l.VCVTTSD2SIQ)(l.stackSlots[stage.DynamicCount], remaining)
	}
	loopValues, pinned := l.PinLoopValues(steps)
	for _, v := range loopValues {
		l.emitFetch(v, l.vector(pinned[v]), false)
	}
	l.emitWhile(remaining, 1, 1, func() {
		l.emitBlock(steps, pinned, masked)
		for _, v := range members {
			if v.Member.Advances {
				l.ADDQ(l.getStrideAddress(v.Member), l.memberPointers[v.Member])
			}
		}
	})
	for _, s := range steps {
		if slices.Contains(loopValues, s.Target) {
			l.emitStore(l.vector(pinned[s.Target]), l.stackSlots[s.Target], false)
		}
	}
}

// emitCount returns a new register that holds count.
func (l *loop) emitCount(count ir.Count) reg.Register {
	r := l.loadParameter("groupSize")
	if count.Multiplier != 1 {
		l.IMUL3Q(asm.I8(count.Multiplier), r, r)
	}
	if count.Offset != 0 {
		l.ADDQ(asm.I8(count.Offset), r)
	}
	return r
}

func (l *loop) getStrideAddress(m ir.Member) asm.Mem {
	return getArgumentAddress(l.Param("_" + m.Group.Name + "Stride"))
}

// getMemberPointer returns a register that holds the address of a member.
func (l *loop) getMemberPointer(m ir.Member) reg.Register {
	if pointer, ok := l.memberPointers[m]; ok {
		return pointer
	}
	if m.Index == (ir.Count{}) {
		return l.loadParameter("_" + m.Group.Name)
	}
	pointer := l.emitCount(m.Index)
	l.IMULQ(l.getStrideAddress(m), pointer)
	l.ADDQ(getArgumentAddress(l.Param("_"+m.Group.Name)), pointer)
	return pointer
}

// emitFetch loads a value that is in memory.
func (l *loop) emitFetch(v *ir.Value, to reg.Register, masked bool) {
	switch {
	case v.Op == ir.OpScalar:
		l.emitBroadcast(getArgumentAddress(l.Param("_"+v.Name)), to)
	case v.Op == ir.OpMember && v.Member.Group.IsScalar:
		l.emitBroadcast(asm.Mem{Base: l.getMemberPointer(v.Member)}, to)
	case v.Op == ir.OpConstant:
		l.emitConstant(l.ToBits(v.Float), to)
	case v.Op == ir.OpBits:
		l.emitConstant(v.Bits, to)
	default:
		address, isElement := l.getVectorAddress(v)
		l.emitLoad(address, to, masked && isElement)
	}
}

// getVectorAddress returns the address of an array element, a member or a stack slot.
func (l *loop) getVectorAddress(v *ir.Value) (address asm.Mem, isElement bool) {
	var base reg.Register
	switch v.Op {
	case ir.OpInput:
		if base = l.pointers[v.Name]; base == nil {
			base = l.loadParameter("_" + v.Name)
		}
	case ir.OpMember:
		base = l.getMemberPointer(v.Member)
	default:
		if _, ok := l.stackSlots[v]; !ok {
			l.stackSlots[v] = l.AllocLocal(l.getVectorBytes())
		}
		return l.stackSlots[v], false
	}
	return asm.Mem{Base: base, Index: l.offset, Scale: 1, Disp: int(v.Bits) * l.getVectorBytes()}, true
}

// emitEpilogue folds the accumulators into the results.
func (l *loop) emitEpilogue() {
	for i, r := range l.Kernel.Reductions {
		first := l.Pinned[l.GetAccumulator(i, 0)]
		for unrollIndex := 1; unrollIndex < l.UnrollFactor; unrollIndex++ {
			l.emitBinary(r.Op, l.vector(first), l.vector(l.Pinned[l.GetAccumulator(i, unrollIndex)]), l.vector(first))
		}
		l.emitHorizontalReduce(r.Op, first, 15)
		l.Select(l.VMOVSS, l.VMOVSD)(l.subvector(first, 16), getArgumentAddress(l.Return("_"+r.Name)))
	}
	l.emitReturn()
}
