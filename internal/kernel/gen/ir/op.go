// Package ir is the target-independent representation of elementwise kernels:
// hash-consed expression graphs with reverse-mode differentiation.
package ir

// An Op is the operation of a [Value].
type Op string

// Leaves.
const (
	OpInput    Op = "input"    // an element of the array Name
	OpScalar   Op = "scalar"   // the scalar parameter Name
	OpConstant Op = "constant" // Float
	OpVariable Op = "variable" // the local variable Name: see Stage
	OpMember   Op = "member"   // an element of a group: see Member
	OpSymbol   Op = "symbol"   // a variable of differentiation that is never evaluated
)

// Operations of kernel definitions.
const (
	OpAdd   Op = "add"
	OpSub   Op = "sub"
	OpMul   Op = "mul"
	OpDiv   Op = "div"
	OpNeg   Op = "neg"
	OpAbs   Op = "abs"
	OpMax   Op = "max" // the first operand if either is NaN
	OpMin   Op = "min" // the first operand if either is NaN
	OpSqrt  Op = "sqrt"
	OpExp   Op = "exp"
	OpExp2  Op = "exp2"
	OpExpm1 Op = "expm1"
	OpLog   Op = "log"
	OpSin   Op = "sin"
	OpCos   Op = "cos"

	// The operands of a selection are a, b, then and otherwise.
	OpSelectLess      Op = "selectLess"
	OpSelectLessEqual Op = "selectLessEqual"
	OpSelectEqual     Op = "selectEqual"

	OpWithDerivative  Op = "withDerivative"  // see Value.WithDerivative
	OpWithFloat32Form Op = "withFloat32Form" // see Value.WithFloat32Form
)

// Operations that only lowering and scheduling introduce.
const (
	OpBits        Op = "bits"        // the constant with the bit pattern Bits
	OpAccumulator Op = "accumulator" // the running value of the reduction Name
	OpFMA         Op = "fma"         // a·b + c
	OpFMS         Op = "fms"         // a·b - c
	OpFNMA        Op = "fnma"        // c - a·b
	OpAnd         Op = "and"
	OpXor         Op = "xor"
	OpAddBits     Op = "addBits"    // integer addition of bit patterns
	OpShiftLeft   Op = "shiftLeft"  // by Bits
	OpShiftRight  Op = "shiftRight" // logical, by Bits
)
