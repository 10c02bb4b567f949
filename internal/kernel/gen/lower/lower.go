// Package lower expands elementary functions into arithmetic and bit operations
// that every vector instruction set has.
package lower

import (
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// Lower rewrites the roots in terms of single instructions. It leaves the
// operations in native, which the target implements itself.
func (p Precision) Lower(roots []*ir.Value, native ...ir.Op) []*ir.Value {
	roots = ir.Rewrite(roots, func(_, v *ir.Value) *ir.Value {
		if slices.Contains(native, v.Op) {
			return v
		}
		return p.expandOp(v)
	})
	return fuseMultiplyAdds(roots)
}

// fuseMultiplyAdds merges each product that has one use into its sum or difference.
func fuseMultiplyAdds(roots []*ir.Value) []*ir.Value {
	uses := map[*ir.Value]int{}
	for _, v := range append(ir.SortTopologically(roots, nil), &ir.Value{Args: roots}) {
		for _, arg := range v.Args {
			uses[arg]++
		}
	}
	return ir.Rewrite(roots, func(original, v *ir.Value) *ir.Value {
		for side, ops := range []map[ir.Op]ir.Op{{ir.OpAdd: ir.OpFMA, ir.OpSub: ir.OpFMS}, {ir.OpAdd: ir.OpFMA, ir.OpSub: ir.OpFNMA}} {
			if fused := ops[v.Op]; fused != "" && v.Args[side].Op == ir.OpMul && uses[original.Args[side]] == 1 && !v.Args[side].IsUniform() {
				return v.Kernel.Apply(fused, v.Args[side].Args[0], v.Args[side].Args[1], v.Args[1-side])
			}
		}
		return v
	})
}

func (p Precision) expandOp(v *ir.Value) *ir.Value {
	if len(v.Args) == 0 {
		return v
	}
	x, sign := v.Args[0], uint64(1)<<p.getSignBit()
	switch v.Op {
	case ir.OpWithFloat32Form:
		return p.Select(v.Args[1], x)
	case ir.OpNeg:
		return applyBitwise(x, ir.OpXor, sign)
	case ir.OpAbs:
		return applyBitwise(x, ir.OpAnd, sign-1)
	case ir.OpExp, ir.OpExp2:
		power, fraction := p.expandExp(x, v.Op == ir.OpExp2)
		return fraction.Add(1).Mul(power)
	case ir.OpExpm1:
		power, fraction := p.expandExp(x, false)
		return ir.Select(power.Less(math.Inf(1)), fraction.Mul(power).Add(power.Sub(1)), power)
	case ir.OpLog:
		return p.expandLog(x)
	case ir.OpSin:
		return p.expandSin(x, 0)
	case ir.OpCos:
		return p.expandSin(x, 0.5)
	}
	return v
}

// applyBitwise applies an integer operation to the bits of v and a constant.
func applyBitwise(v *ir.Value, op ir.Op, bits uint64) *ir.Value {
	return v.Kernel.Apply(op, v, v.Kernel.Intern(ir.Value{Op: ir.OpBits, Bits: bits}))
}

func applyShift(v *ir.Value, op ir.Op, count int) *ir.Value {
	return v.Kernel.Intern(ir.Value{Op: op, Args: []*ir.Value{v}, Bits: uint64(count)})
}

// reduceRange returns x - n·(c + rest), where rest holds the digits beyond a
// float64. Fused multiply-adds keep each product exact.
func (p Precision) reduceRange(x, n *ir.Value, c, rest float64) *ir.Value {
	high := p.round(c)
	return x.Kernel.Apply(ir.OpFNMA, n, c-high+rest, x.Kernel.Apply(ir.OpFNMA, n, high, x))
}

// expandExp splits eˣ, or 2ˣ, into power·(1 + fraction), where power is an integer
// power of two. For eˣ it is 0 below the normal range and +Inf from 2^(bias+½).
func (p Precision) expandExp(x *ir.Value, base2 bool) (power, fraction *ir.Value) {
	const ln2Rest = 2.319046813846299558e-17
	unit, bias := math.Ln2, p.getExponentBias()
	if base2 {
		unit = 1
	} else {
		x = x.Max(-bias * unit).Min((bias + 1) * unit)
	}
	// Adding 1.5·2^mantissa rounds to an integer, held in the low bits.
	magic := math.Ldexp(1.5, p.getMantissaBits()) + bias
	rounded := x.Mul(1 / unit).Add(magic)
	n := rounded.Sub(magic)
	r := x.Sub(n)
	if !base2 {
		r = p.reduceRange(x, n, math.Ln2, ln2Rest)
	}
	series := []float64{math.Ln2 / unit} // of (eʳ - 1)/r
	for i := 2; i <= p.Select(6, 13); i++ {
		series = append(series, series[i-2]*series[0]/float64(i))
	}
	return applyShift(rounded, ir.OpShiftLeft, p.getMantissaBits()), r.Polynomial(series...).Mul(r)
}

// expandLog writes x as 2ᵉ·m with m in [√½, √2), and log m as 2·atanh(s) with
// s = (m-1)/(m+1). Subnormal numbers count as zero.
func (p Precision) expandLog(x *ir.Value) *ir.Value {
	integerBias := math.Ldexp(1, p.getMantissaBits())
	shifted := applyBitwise(x, ir.OpAddBits, p.ToBits(1)-p.ToBits(math.Sqrt2/2))
	e := applyBitwise(applyShift(shifted, ir.OpShiftRight, p.getMantissaBits()), ir.OpXor, p.ToBits(integerBias)).Sub(integerBias + p.getExponentBias())
	m := applyBitwise(applyBitwise(shifted, ir.OpAnd, 1<<p.getMantissaBits()-1), ir.OpAddBits, p.ToBits(math.Sqrt2/2))
	s := m.Sub(1).Div(m.Add(1))
	var series []float64
	for i := range p.Select(5, 11) {
		series = append(series, 2/float64(2*i+1))
	}
	result := s.Square().Polynomial(series...).Mul(s).Add(e.Mul(math.Ln2))
	isSubnormal := x.Less(math.Ldexp(1, 1-int(p.getExponentBias())))
	return ir.Select(isSubnormal, ir.Select(x.Less(0), math.NaN(), math.Inf(-1)), ir.Select(x.Less(math.Inf(1)), result, x))
}

// expandSin is sin(x + phase·π) = ±sin r, where r = x - (n - phase)·π is within ±π/2.
// It is accurate while |x| is well below 2^mantissa.
func (p Precision) expandSin(x *ir.Value, phase float64) *ir.Value {
	const piRest = 1.2246467991473532e-16
	magic := math.Ldexp(1.5, p.getMantissaBits())
	rounded := x.Mul(1 / math.Pi).Add(phase).Add(magic)
	r := p.reduceRange(x, rounded.Sub(magic).Sub(phase), math.Pi, piRest).Max(-1.6).Min(1.6)
	series := []float64{1}
	for i := 1; i < p.Select(7, 11); i++ {
		series = append(series, -series[i-1]/float64(2*i*(2*i+1)))
	}
	return x.Kernel.Apply(ir.OpXor, r.Square().Polynomial(series...).Mul(r), applyShift(rounded, ir.OpShiftLeft, p.getSignBit()))
}
