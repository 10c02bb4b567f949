package arm64

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/vectorize"
)

// A loop is the assembly of one elementwise kernel in one precision.
type loop struct {
	*assembler
	*vectorize.Plan
	accessBytes int // of each load and store of elements: a vector, or one element in the tail

	offset, constantPoolBase register // offset is in bytes, into every array
	counter, iteration       register // of a loop stage
	pointer, index, scratch  register // temporaries of address calculations

	// Operands that get no register are addressed from the parameters at each use.
	arrayPointers   map[string]register // at offset
	memberRegisters []register
	memberPointers  map[ir.Member]register // in the current loop stage

	stackSlots map[*ir.Value]string // of variables and computed invariants
	spillSlots []string
}

// emitElementwise emits an unrolled main loop, a loop over single vectors, and a
// tail that runs the same instructions on one element at a time.
func emitElementwise(a *assembler, k *ir.Kernel) {
	l := &loop{assembler: a, accessBytes: vectorBytes, arrayPointers: map[string]register{}, stackSlots: map[*ir.Value]string{}}
	l.Plan = vectorize.NewPlan(k, listVectorRegisters(), 1, a.lowerToNEON)
	remaining := a.loadParameter("n") // in bytes
	a.emit("LSL", a.Select(2, 3), remaining)
	l.emitPrologue()
	if l.emitLoop(remaining, l.UnrollFactor); l.UnrollFactor > 1 {
		l.emitLoop(remaining, 1)
	}
	// From here on, only the first lane of the first accumulators is meaningful.
	for i, r := range k.Reductions {
		first := l.Pinned[l.GetAccumulator(i, 0)]
		for unrollIndex := 1; unrollIndex < l.UnrollFactor; unrollIndex++ {
			a.emitLanewise(reductionMnemonics[r.Op], first, l.Pinned[l.GetAccumulator(i, unrollIndex)], first)
		}
		a.emitHorizontalReduce(r.Op, first)
	}
	l.accessBytes = a.getElementSize()
	l.emitLoop(remaining, 1)
	for i, r := range k.Reductions {
		a.emitStore(a.getElementSize(), l.Pinned[l.GetAccumulator(i, 0)], a.arguments["_"+r.Name])
	}
}

func listVectorRegisters() (registers []int) {
	for i := range vectorRegisterCount {
		registers = append(registers, i)
	}
	return registers
}

// emitPrologue loads the pointers, computes the invariants and clears the accumulators.
func (l *loop) emitPrologue() {
	for _, r := range []*register{&l.offset, &l.constantPoolBase, &l.counter, &l.iteration, &l.pointer, &l.index, &l.scratch} {
		*r = l.allocateRegister()
	}
	for _, stage := range l.Stages {
		if !stage.IsLoop() {
			continue
		}
		l.UnpinVariablesAndInvariants()
		for len(l.memberRegisters) < len(stage.ListLeaves(ir.OpMember)) && len(l.freeRegisters) > 0 {
			l.memberRegisters = append(l.memberRegisters, l.allocateRegister())
		}
	}
	for _, name := range l.Kernel.GetArrayNames() {
		if len(l.freeRegisters) > 0 {
			l.arrayPointers[name] = l.loadParameter("_" + name)
		}
	}
	if l.needsOffset() {
		l.emit("MOVD", "ZR", l.offset)
	}
	l.emit("MOVD", constantPoolAddress, l.constantPoolBase)
	l.emitBlock(l.ScheduleInvariants(), nil)
	for _, v := range l.Invariants {
		if r, ok := l.Pinned[v]; ok {
			l.emitFetch(v, r)
		}
	}
	for unrollIndex := range l.UnrollFactor {
		for i, r := range l.Kernel.Reductions {
			l.emitConstant(l.ToBits(vectorize.GetIdentity(r.Op)), l.Pinned[l.GetAccumulator(i, unrollIndex)])
		}
	}
}

func (l *loop) needsOffset() bool {
	return len(l.Kernel.Groups) > 0 || len(l.arrayPointers) < len(l.Kernel.GetArrayNames())
}

func (l *loop) emitLoop(remaining register, unrollFactor int) {
	step := unrollFactor * l.accessBytes
	l.emitWhile(remaining, step, func() {
		for i, stage := range l.Stages {
			if stage.IsLoop() {
				l.emitLoopStage(i, unrollFactor)
			} else {
				l.emitBlock(l.ScheduleStage(i, unrollFactor), l.Pinned)
			}
		}
		for _, name := range l.Kernel.GetArrayNames()[:len(l.arrayPointers)] {
			l.emit("ADD", step, l.arrayPointers[name])
		}
		if l.needsOffset() {
			l.emit("ADD", step, l.offset)
		}
	})
}

// emitLoopStage holds the stage's variables and invariants in registers while it runs.
func (l *loop) emitLoopStage(index, unrollFactor int) {
	stage, steps := l.Stages[index], l.ScheduleStage(index, unrollFactor)
	members := stage.ListLeaves(ir.OpMember)
	isIterationUsed := len(members) > len(l.memberRegisters)
	if isIterationUsed {
		members = members[:len(l.memberRegisters)]
		l.emit("MOVD", "ZR", l.iteration)
	}
	l.memberPointers = map[ir.Member]register{}
	for i, v := range members {
		l.emitMemberAddress(v.Member, l.memberRegisters[i])
		l.memberPointers[v.Member] = l.memberRegisters[i]
	}
	if stage.IterationCount != nil {
		l.emitCount(*stage.IterationCount, l.counter)
	} else {
		l.emitFetch(stage.DynamicCount, 0) // registers are pinned from the last, so 0 is free
		l.emit(l.Select("FCVTZSS", "FCVTZSD"), formatScalar(0), l.counter)
	}
	values, pinned := l.PinLoopValues(steps)
	for _, v := range values {
		l.emitFetch(v, pinned[v])
	}
	l.emitWhile(l.counter, 1, func() {
		l.emitBlock(steps, pinned)
		for _, group := range l.Kernel.Groups {
			l.emitGroupAdvance(group, members)
		}
		if isIterationUsed {
			l.emit("ADD", 1, l.iteration)
		}
	})
	for _, s := range steps {
		if slices.Contains(values, s.Target) {
			l.emitStore(vectorBytes, pinned[s.Target], l.stackSlots[s.Target])
		}
	}
	l.memberPointers = nil
}

// emitGroupAdvance adds a group's stride to the pointers of its advancing members.
func (l *loop) emitGroupAdvance(group *ir.Group, members []*ir.Value) {
	members = slices.DeleteFunc(slices.Clone(members), func(v *ir.Value) bool { return v.Member.Group != group || !v.Member.Advances })
	if len(members) > 0 {
		l.emit("MOVD", l.arguments["_"+group.Name+"Stride"], l.scratch)
	}
	for _, v := range members {
		l.emit("ADD", l.scratch, l.memberPointers[v.Member])
	}
}

func (l *loop) emitCount(count ir.Count, dst register) {
	if count.Multiplier == 0 {
		l.emit("MOVD", count.Offset, dst)
		return
	}
	l.emit("MOVD", l.arguments["groupSize"], dst)
	if count.Multiplier != 1 {
		l.emit("MOVD", count.Multiplier, l.scratch)
		l.emit("MUL", l.scratch, dst)
	}
	if count.Offset != 0 {
		l.emit("ADD", count.Offset, dst)
	}
}

// emitMemberAddress computes the address of a member at offset, in a loop's first iteration.
func (l *loop) emitMemberAddress(m ir.Member, dst register) {
	l.emit("MOVD", l.arguments["_"+m.Group.Name], dst)
	if !m.Group.IsScalar {
		l.emit("ADD", l.offset, dst)
	}
	if m.Index != (ir.Count{}) {
		l.emitCount(m.Index, l.index)
		l.emitStrideMultiplyAdd(m.Group, l.index, dst)
	}
}

func (l *loop) emitStrideMultiplyAdd(group *ir.Group, count, pointer register) {
	l.emit("MOVD", l.arguments["_"+group.Name+"Stride"], l.scratch)
	l.emit("MADD", l.scratch, pointer, count, pointer)
}

// getMemberPointer returns a register that holds the current address of a member.
func (l *loop) getMemberPointer(m ir.Member) register {
	if pointer, ok := l.memberPointers[m]; ok {
		return pointer
	}
	if l.emitMemberAddress(m, l.pointer); m.Advances && l.memberPointers != nil {
		l.emitStrideMultiplyAdd(m.Group, l.iteration, l.pointer)
	}
	return l.pointer
}

// getLocation returns the size and address of an array element, a member or a stack slot.
func (l *loop) getLocation(v *ir.Value) (bytes int, address string) {
	base, hasRegister := l.arrayPointers[v.Name]
	switch {
	case v.Op == ir.OpMember:
		base = l.getMemberPointer(v.Member)
	case v.Op != ir.OpInput:
		if l.stackSlots[v] == "" {
			l.stackSlots[v] = l.allocateStackSlot()
		}
		return vectorBytes, l.stackSlots[v]
	case !hasRegister:
		base = l.pointer
		l.emit("MOVD", l.arguments["_"+v.Name], base)
		l.emit("ADD", l.offset, base)
	}
	return l.accessBytes, formatAddress(base, int(v.Bits)*vectorBytes)
}

// emitFetch loads a value that is in memory.
func (l *loop) emitFetch(v *ir.Value, dst int) {
	switch {
	case v.Op == ir.OpScalar:
		l.emitLoad(l.getElementSize(), l.arguments["_"+v.Name], dst)
		l.emit("VDUP", l.formatFirstLane(dst), l.formatLanes(dst))
	case v.Op == ir.OpMember && v.Member.Group.IsScalar:
		l.emitBroadcast(l.getMemberPointer(v.Member), dst)
	case v.Op == ir.OpConstant:
		l.emitConstant(l.ToBits(v.Float), dst)
	case v.Op == ir.OpBits:
		l.emitConstant(v.Bits, dst)
	default:
		bytes, address := l.getLocation(v)
		l.emitLoad(bytes, address, dst)
	}
}

func (l *loop) emitConstant(bits uint64, dst int) {
	if bits == 0 {
		l.emitZero(dst)
		return
	}
	offset := l.constants.getOffset(l.Select(bits<<32|uint64(uint32(bits)), bits))
	l.emitLoad(vectorBytes, formatAddress(l.constantPoolBase, offset), dst)
}
