// Package vectorize plans the vector loop of a kernel for any instruction set:
// its unroll factor, the values that keep a register, and the order of its steps.
package vectorize

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/regalloc"
)

// A Plan is the loop of one kernel in one precision. In its steps, the Bits of a
// non-uniform leaf is the index of the unrolled iteration.
type Plan struct {
	Kernel *ir.Kernel
	// Stages are lowered. The last holds the kernel's own stores.
	Stages       []ir.Stage
	UnrollFactor int
	// Invariants lists the uniform values that the stages read.
	Invariants []*ir.Value
	// Pinned gives the values that keep a register for the whole loop: all
	// accumulators, and as many variables and invariants as fit.
	Pinned map[*ir.Value]int

	reduced   []*ir.Value // by reduction
	registers []int
}

// NewPlan plans a kernel for the given vector registers, and a function that
// rewrites values in terms of the target's instructions. The loop is unrolled at
// least minUnrollFactor times.
func NewPlan(k *ir.Kernel, registers []int, minUnrollFactor int, lower func([]*ir.Value) []*ir.Value) *Plan {
	p := &Plan{Kernel: k, Pinned: map[*ir.Value]int{}, registers: registers}
	var allRoots []*ir.Value
	for _, s := range k.Stages {
		roots := lower(s.GetRoots())
		s.Assignments = slices.Clone(s.Assignments)
		for i := range s.Assignments {
			s.Assignments[i].Value = roots[i]
		}
		if s.DynamicCount != nil {
			s.DynamicCount = roots[len(roots)-1]
		}
		p.Stages, allRoots = append(p.Stages, s), append(allRoots, roots...)
	}
	roots := lower(k.GetRoots())
	var last ir.Stage
	for i, r := range k.Stores {
		last.Assignments = append(last.Assignments, ir.Assignment{Target: k.Intern(ir.Value{Op: ir.OpInput, Name: r.Name}), Value: roots[i]})
	}
	p.Stages, p.reduced = append(p.Stages, last), roots[len(k.Stores):]
	p.Invariants = slices.DeleteFunc(ir.SortTopologically(append(allRoots, roots...), (*ir.Value).IsUniform),
		func(v *ir.Value) bool { return !v.IsUniform() })
	p.chooseUnrollFactor(minUnrollFactor)
	p.pinValues()
	return p
}

// chooseUnrollFactor hides latency, even at the cost of a few spills with 16 registers.
func (p *Plan) chooseUnrollFactor(minimum int) {
	const maxValueCount, maxPressure, maxAccumulatorCount = 320, 18, 8
	valueCount := 0
	for i := range p.Stages {
		valueCount = max(valueCount, len(ir.SortTopologically(p.getRoots(i), (*ir.Value).IsUniform)))
	}
	for p.UnrollFactor = 4; p.UnrollFactor > minimum; p.UnrollFactor /= 2 {
		accumulatorCount := p.UnrollFactor * len(p.reduced)
		if p.UnrollFactor*valueCount <= maxValueCount && accumulatorCount <= maxAccumulatorCount && p.computePressure()+accumulatorCount <= maxPressure {
			return
		}
	}
}

func (p *Plan) computePressure() (pressure int) {
	for i := range p.Stages {
		pressure = max(pressure, regalloc.ComputePressure(p.ScheduleStage(i, p.UnrollFactor)))
	}
	return pressure
}

// GetAccumulator returns the running value of a reduction in one unrolled iteration.
func (p *Plan) GetAccumulator(reduction, unrollIndex int) *ir.Value {
	return p.Kernel.Intern(ir.Value{Op: ir.OpAccumulator, Name: p.Kernel.Reductions[reduction].Name, Bits: uint64(unrollIndex)})
}

// GetIdentity returns the initial value of a reduction by op.
func GetIdentity(op ir.Op) float64 {
	if op == ir.OpMax {
		return math.Inf(-1)
	}
	return 0
}

// getRoots returns the assigned values of a stage and, of the last, the reduced ones.
func (p *Plan) getRoots(stage int) (roots []*ir.Value) {
	for _, a := range p.Stages[stage].Assignments {
		roots = append(roots, a.Value)
	}
	if stage == len(p.Stages)-1 {
		roots = append(roots, p.reduced...)
	}
	return roots
}

func getUnrolledLeaf(v *ir.Value, unrollIndex int) *ir.Value {
	if !v.IsLeaf() || v.IsUniform() || v.Op == ir.OpMember && v.Member.Group.IsScalar {
		return v
	}
	unrolled := *v
	unrolled.Bits = uint64(unrollIndex)
	return v.Kernel.Intern(unrolled)
}

// ScheduleInvariants lists the steps that compute the invariants that are not
// leaves. Each is stored with itself as the target, which stands for a stack slot.
func (p *Plan) ScheduleInvariants() (steps []regalloc.Step) {
	for _, v := range ir.SortTopologically(p.Invariants, nil) {
		if v.IsLeaf() {
			continue
		}
		if steps = append(steps, regalloc.Step{Value: v}); slices.Contains(p.Invariants, v) {
			steps = append(steps, regalloc.Step{Value: v, Target: v})
		}
	}
	return steps
}

// ScheduleStage lists the steps of a stage's unrolled iterations, in lockstep.
// The stores come last, since an output may be an input too.
func (p *Plan) ScheduleStage(stage, unrollFactor int) (steps []regalloc.Step) {
	assignments := p.Stages[stage].Assignments
	var roots, orders [][]*ir.Value
	for c := range unrollFactor {
		unrolled := ir.Rewrite(p.getRoots(stage), func(_, v *ir.Value) *ir.Value { return getUnrolledLeaf(v, c) })
		roots, orders = append(roots, unrolled), append(orders, ir.SortTopologically(unrolled, (*ir.Value).IsUniform))
	}
	for i, first := range orders[0] {
		for c := range unrollFactor {
			v := orders[c][i]
			if !v.IsUniform() && !v.IsLeaf() && (c == 0 || v != first) {
				steps = append(steps, regalloc.Step{Value: v})
			}
			for j, reduced := range roots[0][len(assignments):] {
				if reduced == first {
					steps = append(steps, regalloc.Step{Value: v, Accumulator: p.GetAccumulator(j, c), Reduction: p.Kernel.Reductions[j].Op})
				}
			}
		}
	}
	for c := range unrollFactor {
		for i, a := range assignments {
			steps = append(steps, regalloc.Step{Value: roots[c][i], Target: getUnrolledLeaf(a.Target, c)})
		}
	}
	return regalloc.FuseProducts(steps)
}
