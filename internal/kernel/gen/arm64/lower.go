package arm64

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// Operations on lane masks. As separate values, they let selections share a comparison.
const (
	opGreater      ir.Op = "greater"
	opGreaterEqual ir.Op = "greaterEqual"
	opEqual        ir.Op = "equal"
	opAndNot       ir.Op = "andNot"    // a &^ b
	opBitSelect    ir.Op = "bitSelect" // of a mask, then and otherwise
)

// reversedComparisons gives the comparison of b with a that a selection makes.
var reversedComparisons = map[ir.Op]ir.Op{ir.OpSelectLess: opGreater, ir.OpSelectLessEqual: opGreaterEqual, ir.OpSelectEqual: opEqual}

// lowerToNEON rewrites the roots in terms of NEON instructions.
func (a *assembler) lowerToNEON(roots []*ir.Value) []*ir.Value {
	return ir.Rewrite(a.Lower(roots, ir.OpNeg, ir.OpAbs), func(_, v *ir.Value) *ir.Value {
		k, args := v.Kernel, v.Args
		if comparison, ok := reversedComparisons[v.Op]; ok {
			return applyBitSelect(k.Apply(comparison, args[1], args[0]), args[2], args[3])
		}
		// FMAX and FMIN also propagate a NaN in the second operand, which the IR ignores.
		if v.Op != ir.OpMax && v.Op != ir.OpMin || args[0] == args[1] || args[1].Op == ir.OpConstant && !math.IsNaN(args[1].Float) {
			return v
		}
		if v.Op == ir.OpMax {
			return applyBitSelect(k.Apply(opGreater, args[1], args[0]), args[1], args[0])
		}
		return applyBitSelect(k.Apply(opGreater, args[0], args[1]), args[1], args[0])
	})
}

func applyBitSelect(mask, then, otherwise *ir.Value) *ir.Value {
	switch k := mask.Kernel; k.ToValue(0) {
	case otherwise:
		return k.Apply(ir.OpAnd, then, mask)
	case then:
		return k.Apply(opAndNot, otherwise, mask)
	default:
		return k.Apply(opBitSelect, mask, then, otherwise)
	}
}
