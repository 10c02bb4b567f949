package ptx

import (
	"fmt"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/lower"
)

var comparisons = map[ir.Op]string{ir.OpSelectLess: "lt", ir.OpSelectLessEqual: "le", ir.OpSelectEqual: "eq"}

// Evaluate emits the expressions in the precision t, with the same expansions
// of elementary functions as on the CPU. loadLeaf provides inputs and scalars.
// All are loaded first, so that their latencies overlap.
func (f *Function) Evaluate(t Type, roots []*ir.Value, loadLeaf func(*ir.Value) Register) []Register {
	precision := lower.Precision(t.GetSize())
	roots = precision.Lower(roots, ir.OpNeg, ir.OpAbs)
	order, operands := ir.SortTopologically(roots, nil), map[*ir.Value]Operand{}
	for _, v := range order {
		switch {
		case v.Op == ir.OpConstant:
			operands[v] = v.Float
		case v.Op == ir.OpBits:
			operands[v] = v.Bits
		case v.IsLeaf():
			operands[v] = loadLeaf(v)
		}
	}
	getRegister := func(v *ir.Value) Register {
		if r, ok := operands[v].(Register); ok {
			return r
		}
		return f.NewVariable(t, operands[v])
	}
	for _, v := range order {
		if !v.IsLeaf() {
			var rest []Operand
			for _, arg := range v.Args[1:] {
				rest = append(rest, operands[arg])
			}
			operands[v] = applyOp(v, getRegister(v.Args[0]), rest)
		}
	}
	var results []Register
	for _, root := range roots {
		results = append(results, getRegister(root))
	}
	return results
}

// applyOp emits v, whose first operand is a.
func applyOp(v *ir.Value, a Register, rest []Operand) Register {
	t := a.Type
	switch v.Op {
	case ir.OpAdd, ir.OpSub, ir.OpMul, ir.OpDiv, ir.OpSqrt, ir.OpFMA:
		return a.apply(fmt.Sprintf("%s.rn.%s", v.Op, t), rest...)
	case ir.OpNeg, ir.OpAbs:
		return a.apply(fmt.Sprintf("%s.%s", v.Op, t))
	case ir.OpAnd, ir.OpXor:
		return a.apply(fmt.Sprintf("%s.%s", v.Op, t.getBitType()), rest...)
	case ir.OpFMS:
		return a.MulAdd(rest[0], a.f.Compute(t, "neg."+string(t), rest[1]))
	case ir.OpFNMA:
		return a.Neg().MulAdd(rest[0], rest[1])
	case ir.OpMax:
		return a.Less(rest[0]).Select(t, rest[0], a)
	case ir.OpMin:
		return a.Compare("gt", rest[0]).Select(t, rest[0], a)
	case ir.OpSelectLess, ir.OpSelectLessEqual, ir.OpSelectEqual:
		return a.Compare(comparisons[v.Op], rest[0]).Select(t, rest[1], rest[2])
	case ir.OpAddBits:
		return a.apply(fmt.Sprint("add.u", 8*t.GetSize()), rest...)
	case ir.OpShiftLeft:
		return a.ShiftLeft(int(v.Bits))
	case ir.OpShiftRight:
		return a.ShiftRight(int(v.Bits))
	}
	panic("ptx: no instruction for " + v.Op)
}
