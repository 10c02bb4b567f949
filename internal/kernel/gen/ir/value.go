package ir

func (v *Value) isConstant(x float64) bool { return v.Op == OpConstant && v.Float == x }

// Add returns v + x.
func (v *Value) Add(x Operand) *Value {
	switch w := v.Kernel.ToValue(x); {
	case v.isConstant(0):
		return w
	case w.isConstant(0):
		return v
	case w.Op == OpNeg:
		return v.Sub(w.Args[0])
	case v.Op == OpNeg:
		return w.Sub(v.Args[0])
	}
	return v.Kernel.Apply(OpAdd, v, x)
}

// Sub returns v - x.
func (v *Value) Sub(x Operand) *Value {
	if v.Kernel.ToValue(x).isConstant(0) {
		return v
	}
	return v.Kernel.Apply(OpSub, v, x)
}

// Mul returns v·x.
func (v *Value) Mul(x Operand) *Value {
	switch w := v.Kernel.ToValue(x); {
	case v.isConstant(1) || w.isConstant(0):
		return w
	case w.isConstant(1) || v.isConstant(0):
		return v
	}
	return v.Kernel.Apply(OpMul, v, x)
}

// Neg returns -v.
func (v *Value) Neg() *Value {
	if v.Op == OpNeg {
		return v.Args[0]
	}
	return v.Kernel.Apply(OpNeg, v)
}

// Div returns v/x.
func (v *Value) Div(x Operand) *Value { return v.Kernel.Apply(OpDiv, v, x) }

// SubtractFrom returns x - v.
func (v *Value) SubtractFrom(x Operand) *Value { return v.Kernel.ToValue(x).Sub(v) }

// DivideInto returns x/v.
func (v *Value) DivideInto(x Operand) *Value { return v.Kernel.ToValue(x).Div(v) }

// Max returns max(v, x). It propagates a NaN in v and ignores one in x.
func (v *Value) Max(x Operand) *Value { return v.Kernel.Apply(OpMax, v, x) }

// Min returns min(v, x). It propagates a NaN in v and ignores one in x.
func (v *Value) Min(x Operand) *Value { return v.Kernel.Apply(OpMin, v, x) }

// Square returns v².
func (v *Value) Square() *Value { return v.Mul(v) }

// Abs returns |v|.
func (v *Value) Abs() *Value { return v.Kernel.Apply(OpAbs, v) }

// Sqrt returns √v.
func (v *Value) Sqrt() *Value { return v.Kernel.Apply(OpSqrt, v) }

// Exp returns eᵛ.
func (v *Value) Exp() *Value { return v.Kernel.Apply(OpExp, v) }

// Exp2 returns 2ᵛ, which must be a normal number.
func (v *Value) Exp2() *Value { return v.Kernel.Apply(OpExp2, v) }

// Expm1 returns eᵛ - 1.
func (v *Value) Expm1() *Value { return v.Kernel.Apply(OpExpm1, v) }

// Log returns the natural logarithm of v.
func (v *Value) Log() *Value { return v.Kernel.Apply(OpLog, v) }

// Sin returns sin v.
func (v *Value) Sin() *Value { return v.Kernel.Apply(OpSin, v) }

// Cos returns cos v.
func (v *Value) Cos() *Value { return v.Kernel.Apply(OpCos, v) }

// A Condition compares two values. It is false where either is NaN.
type Condition struct {
	op   Op
	a, b *Value
}

// Less is the condition v < x.
func (v *Value) Less(x Operand) Condition { return Condition{OpSelectLess, v, v.Kernel.ToValue(x)} }

// LessEqual is the condition v ≤ x.
func (v *Value) LessEqual(x Operand) Condition {
	return Condition{OpSelectLessEqual, v, v.Kernel.ToValue(x)}
}

// Equal is the condition v = x.
func (v *Value) Equal(x Operand) Condition { return Condition{OpSelectEqual, v, v.Kernel.ToValue(x)} }

// IsNumber is false where v is NaN.
func (v *Value) IsNumber() Condition { return Condition{OpSelectEqual, v, v} }

// Greater is the condition v > x.
func (v *Value) Greater(x Operand) Condition { return v.Kernel.ToValue(x).Less(v) }

// GreaterEqual is the condition v ≥ x.
func (v *Value) GreaterEqual(x Operand) Condition { return v.Kernel.ToValue(x).LessEqual(v) }

// Select chooses per element. Both branches are evaluated, so a gradient is
// finite only if both are: clamp the argument of the branch that is not taken.
func Select(c Condition, then, otherwise Operand) *Value {
	return c.a.Kernel.Apply(c.op, c.a, c.b, then, otherwise)
}

// WithDerivative returns v, with ∂v/∂x given explicitly instead of derived.
func (v *Value) WithDerivative(x *Value, derivative Operand) *Value {
	return v.Kernel.Apply(OpWithDerivative, v, x, derivative)
}

// WithFloat32Form returns v, which float32 code may replace by approximation.
func (v *Value) WithFloat32Form(approximation *Value) *Value {
	return v.Kernel.Apply(OpWithFloat32Form, v, approximation)
}

// Log1p returns log(1 + v), corrected for the rounding error of the sum.
func (v *Value) Log1p() *Value {
	u := v.Add(1)
	correction := v.Sub(u.Sub(1)).Div(u)
	return u.Log().Add(Select(correction.IsNumber(), correction, 0)).WithDerivative(v, u.DivideInto(1))
}

// Tanh returns tanh v.
func (v *Value) Tanh() *Value {
	e := v.Min(20).Mul(2).Expm1()
	t := e.Div(e.Add(2))
	return t.WithDerivative(v, t.Square().SubtractFrom(1))
}

// Sigmoid returns 1/(1 + e⁻ᵛ).
func (v *Value) Sigmoid() *Value {
	e := v.Abs().Neg().Exp()
	s := e.Add(1).DivideInto(1)
	return Select(v.Less(0), e.Mul(s), s).WithDerivative(v, e.Mul(s).Mul(s))
}

// Polynomial returns c[0] + c[1]·v + c[2]·v² + …
func (v *Value) Polynomial(c ...float64) *Value {
	if len(c) == 1 {
		return v.Kernel.ToValue(c[0])
	}
	return v.Polynomial(c[1:]...).Mul(v).Add(c[0])
}
