// Package regalloc assigns vector registers to straight-line code, with
// spilling, for any instruction set.
package regalloc

import (
	"maps"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// A Step computes Value, stores it in Target, or reduces it into Accumulator.
type Step struct {
	Value       *ir.Value
	Target      *ir.Value
	Accumulator *ir.Value
	Reduction   ir.Op // OpAdd, OpMax, or OpFMA to add a product that is never materialized
}

func (s Step) isComputation() bool { return s.Target == nil && s.Accumulator == nil }

// GetOperands returns the values that the step reads.
func (s Step) GetOperands() []*ir.Value {
	if s.isComputation() || s.Reduction == ir.OpFMA {
		return s.Value.Args
	}
	return []*ir.Value{s.Value}
}

// useIndex lists, for each value, the indices of the steps that read it.
type useIndex map[*ir.Value][]int

func indexUses(steps []Step) useIndex {
	uses := useIndex{}
	for i, s := range steps {
		for _, v := range s.GetOperands() {
			uses[v] = append(uses[v], i)
		}
	}
	return uses
}

// noUse is the next use of a dead value.
const noUse = 1 << 30

// findNextUse returns the first index from start at which v is read, or noUse.
func (u useIndex) findNextUse(v *ir.Value, start int) int {
	if i, _ := slices.BinarySearch(u[v], start); i < len(u[v]) {
		return u[v][i]
	}
	return noUse
}

// FuseProducts merges each product with a sum reduction that is its only use.
func FuseProducts(steps []Step) (fused []Step) {
	uses := indexUses(steps)
	for i := 0; i < len(steps); i++ {
		s := steps[i]
		if i+1 < len(steps) && s.isComputation() && s.Value.Op == ir.OpMul {
			if next := steps[i+1]; next.Value == s.Value && next.Reduction == ir.OpAdd && uses.findNextUse(s.Value, i+2) == noUse {
				s, i = next, i+1
				s.Reduction = ir.OpFMA
			}
		}
		fused = append(fused, s)
	}
	return fused
}

// CoalesceStores returns pinned, extended by the values that can be computed
// directly in the register of the pinned target that they are stored in.
func CoalesceStores(steps []Step, pinned map[*ir.Value]int) map[*ir.Value]int {
	uses, coalesced := indexUses(steps), maps.Clone(pinned)
	for _, store := range steps {
		register, isPinned := pinned[store.Target]
		definition := slices.IndexFunc(steps, func(s Step) bool { return s.isComputation() && s.Value == store.Value })
		if isPinned && definition >= 0 && uses.findNextUse(store.Target, definition+1) == noUse {
			coalesced[store.Value] = register
		}
	}
	return coalesced
}

// ComputePressure returns the maximum number of non-uniform values that are live at once.
func ComputePressure(steps []Step) (pressure int) {
	uses, live := indexUses(steps), map[*ir.Value]bool{}
	for i, s := range steps {
		for _, v := range append([]*ir.Value{s.Value}, s.GetOperands()...) {
			if !v.IsUniform() && uses.findNextUse(v, i+1) != noUse {
				live[v] = true
			} else {
				delete(live, v)
			}
		}
		pressure = max(pressure, len(live))
	}
	return pressure
}
