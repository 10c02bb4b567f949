package ir

import (
	"math"
	"slices"
)

// A Seed pairs an output with its upstream gradient.
type Seed struct {
	output   *Value
	gradient Operand
}

// NewSeed returns the seed of an output.
func NewSeed(output *Value, gradient Operand) Seed { return Seed{output, gradient} }

// ComputeGradients returns Σ gradient·∂output/∂x over the seeds, for each x in
// wrt. Each x is an independent variable: no gradient passes through it to its
// own operands.
func ComputeGradients(seeds []Seed, wrt ...*Value) []*Value {
	k := wrt[0].Kernel
	adjoint := map[*Value]*Value{}
	accumulate := func(v, g *Value) {
		if adjoint[v] != nil {
			g = adjoint[v].Add(g)
		}
		adjoint[v] = g
	}
	var outputs []*Value
	for _, s := range seeds {
		outputs = append(outputs, s.output)
		accumulate(s.output, k.ToValue(s.gradient))
	}
	isIndependent := func(v *Value) bool { return slices.Contains(wrt, v) }
	for _, v := range slices.Backward(SortTopologically(outputs, isIndependent)) {
		if g := adjoint[v]; g != nil && !isIndependent(v) {
			for i, contribution := range backpropagate(v, g) {
				if contribution != nil {
					accumulate(v.Args[i], contribution)
				}
			}
		}
	}
	var result []*Value
	for _, x := range wrt {
		accumulate(x, k.ToValue(0))
		result = append(result, adjoint[x])
	}
	return result
}

// backpropagate returns the vector-Jacobian product of v with g, for each operand.
func backpropagate(v, g *Value) []*Value {
	if len(v.Args) == 0 {
		return nil
	}
	a, b := v.Args[0], v.Args[len(v.Args)-1]
	split := func(c Condition) []*Value { return []*Value{Select(c, g, 0), Select(c, 0, g)} }
	switch v.Op {
	case OpAdd:
		return []*Value{g, g}
	case OpSub:
		return []*Value{g, g.Neg()}
	case OpMul:
		return []*Value{g.Mul(b), g.Mul(a)}
	case OpDiv:
		return []*Value{g.Div(b), g.Div(b).Mul(v).Neg()}
	case OpNeg:
		return []*Value{g.Neg()}
	case OpAbs:
		return []*Value{Select(a.Less(0), g.Neg(), g)}
	case OpMax:
		return split(a.GreaterEqual(b))
	case OpMin:
		return split(a.LessEqual(b))
	case OpSqrt:
		return []*Value{g.Mul(0.5).Div(v)}
	case OpExp:
		return []*Value{g.Mul(v)}
	case OpExp2:
		return []*Value{g.Mul(v).Mul(math.Ln2)}
	case OpExpm1:
		return []*Value{g.Mul(v.Add(1))}
	case OpLog:
		return []*Value{g.Div(a)}
	case OpSin:
		return []*Value{g.Mul(a.Cos())}
	case OpCos:
		return []*Value{g.Mul(a.Sin()).Neg()}
	case OpSelectLess, OpSelectLessEqual, OpSelectEqual:
		return append([]*Value{nil, nil}, split(Condition{v.Op, a, v.Args[1]})...)
	case OpWithDerivative:
		return []*Value{nil, g.Mul(b)}
	}
	panic("no derivative for " + v.Op)
}
