package regalloc

import (
	"iter"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// Memory emits the moves between registers and memory.
type Memory interface {
	// CanFetch reports whether v has a location in memory other than a spill slot.
	CanFetch(v *ir.Value) bool
	Fetch(v *ir.Value, register int)
	// Spill and Reload use stack slots that are numbered from 0, in order of first use.
	Spill(register, slot int)
	Reload(slot, register int)
}

// An Allocator assigns registers within one basic block. When none is free, it
// evicts the value whose next use is furthest away (Belady's rule).
type Allocator struct {
	// AvoidsSpills makes it evict a value that can be fetched again, if there is
	// one, rather than spill another.
	AvoidsSpills bool

	memory     Memory
	steps      []Step
	uses       useIndex
	position   int // the index of the first step whose operands are not yet loaded
	available  []int
	pinned     map[*ir.Value]int
	contents   map[int]*ir.Value
	spillSlots map[*ir.Value]int
	operands   []int // the registers that the current step reads
}

// New returns an allocator over the registers. pinned gives the values that
// keep one of them for the whole block.
func New(steps []Step, registers []int, pinned map[*ir.Value]int, memory Memory) *Allocator {
	available := slices.Clone(registers)
	for _, register := range pinned {
		available = slices.DeleteFunc(available, func(r int) bool { return r == register })
	}
	return &Allocator{
		memory: memory, steps: steps, uses: indexUses(steps), available: available, pinned: pinned,
		contents: map[int]*ir.Value{}, spillSlots: map[*ir.Value]int{},
	}
}

// IterateSteps loads the operands of each step, and yields it with their registers.
func (a *Allocator) IterateSteps() iter.Seq2[Step, []int] {
	return func(yield func(Step, []int) bool) {
		for _, s := range a.steps {
			a.operands = nil
			for _, v := range s.GetOperands() {
				a.operands = append(a.operands, a.loadIntoRegister(v))
			}
			a.position++
			if !yield(s, a.operands) {
				return
			}
		}
	}
}

// Assign records that register now holds v.
func (a *Allocator) Assign(register int, v *ir.Value) { a.contents[register] = v }

func (a *Allocator) findNextUse(register int) int {
	return a.uses.findNextUse(a.contents[register], a.position)
}

func (a *Allocator) isDead(register int) bool {
	return slices.Contains(a.available, register) && a.findNextUse(register) == noUse
}

// requiresSpill reports whether the register holds the only copy of a live value.
func (a *Allocator) requiresSpill(register int) bool {
	v := a.contents[register]
	_, isSpilled := a.spillSlots[v]
	return !a.isDead(register) && !isSpilled && !a.memory.CanFetch(v)
}

func (a *Allocator) loadIntoRegister(v *ir.Value) int {
	if r, ok := a.pinned[v]; ok {
		return r
	}
	for _, r := range a.available {
		if a.contents[r] == v {
			return r
		}
	}
	r := a.AllocateRegister()
	if slot, ok := a.spillSlots[v]; ok {
		a.memory.Reload(slot, r)
	} else {
		a.memory.Fetch(v, r)
	}
	a.contents[r] = v
	return r
}

// AllocateRegister frees a register that is not an operand of the current step.
func (a *Allocator) AllocateRegister() int {
	candidates := slices.DeleteFunc(slices.Clone(a.available), func(r int) bool { return slices.Contains(a.operands, r) })
	if len(candidates) == 0 {
		panic(a.steps[0].Value.Kernel.Name + ": too many reductions for the register file")
	}
	if a.AvoidsSpills && slices.ContainsFunc(candidates, func(r int) bool { return !a.requiresSpill(r) }) {
		candidates = slices.DeleteFunc(candidates, a.requiresSpill)
	}
	r := slices.MaxFunc(candidates, func(p, q int) int { return a.findNextUse(p) - a.findNextUse(q) })
	if a.requiresSpill(r) {
		slot := len(a.spillSlots)
		a.spillSlots[a.contents[r]] = slot
		a.memory.Spill(r, slot)
	}
	a.contents[r] = nil
	return r
}

// AllocateDestination is AllocateRegister, but prefers the register of a dead operand.
func (a *Allocator) AllocateDestination() int { return a.ReuseOrAllocate(a.operands...) }

// ReuseOrAllocate returns the first of the registers whose value is dead, or else a new one.
func (a *Allocator) ReuseOrAllocate(registers ...int) int {
	if i := slices.IndexFunc(registers, a.isDead); i >= 0 {
		return registers[i]
	}
	return a.AllocateRegister()
}
