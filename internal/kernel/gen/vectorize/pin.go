package vectorize

import (
	"maps"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/regalloc"
)

func (p *Plan) pinValues() {
	var candidates []*ir.Value
	for unrollIndex := range p.UnrollFactor {
		for reduction := range p.reduced {
			p.pinValue(p.Pinned, p.GetAccumulator(reduction, unrollIndex))
		}
	}
	for _, variable := range p.Kernel.ListVariables() {
		for unrollIndex := range p.UnrollFactor {
			candidates = append(candidates, getUnrolledLeaf(variable, unrollIndex))
		}
	}
	p.pinCandidates(p.Pinned, append(candidates, p.Invariants...), p.computePressure())
}

// pinValue assigns the last register that is not in pinned.
func (p *Plan) pinValue(pinned map[*ir.Value]int, v *ir.Value) {
	pinned[v] = p.registers[len(p.registers)-1-len(pinned)]
}

// pinCandidates adds to pinned, and returns, the leading candidates that fit
// beside temporaries of the given register pressure.
func (p *Plan) pinCandidates(pinned map[*ir.Value]int, candidates []*ir.Value, pressure int) []*ir.Value {
	const (
		operandRegisterCount = 2 // kept free for loading operands
		maxRegistersPerStep  = 5 // the operands and the result of a selection
	)
	freeCount := len(p.registers) - len(pinned) - max(pressure+operandRegisterCount, maxRegistersPerStep)
	candidates = candidates[:max(0, min(freeCount, len(candidates)))]
	for _, v := range candidates {
		p.pinValue(pinned, v)
	}
	return candidates
}

// UnpinVariablesAndInvariants frees their registers for PinLoopValues.
func (p *Plan) UnpinVariablesAndInvariants() {
	maps.DeleteFunc(p.Pinned, func(v *ir.Value, _ int) bool { return v.Op != ir.OpAccumulator })
}

// PinLoopValues selects variables, then invariants, to keep in registers during
// the steps of one loop stage. It returns them, and Pinned extended by them. The
// caller loads them before the loop, and stores the assigned variables after it.
func (p *Plan) PinLoopValues(steps []regalloc.Step) (values []*ir.Value, pinned map[*ir.Value]int) {
	var variables, invariants []*ir.Value
	for _, s := range steps {
		for _, v := range append(slices.Clone(s.GetOperands()), s.Target) {
			switch _, isPinned := p.Pinned[v]; {
			case v == nil || isPinned:
			case v.Op == ir.OpVariable && !slices.Contains(variables, v):
				variables = append(variables, v)
			case v.IsUniform() && !slices.Contains(invariants, v):
				invariants = append(invariants, v)
			}
		}
	}
	pinned = maps.Clone(p.Pinned)
	return p.pinCandidates(pinned, append(variables, invariants...), regalloc.ComputePressure(steps)), pinned
}
