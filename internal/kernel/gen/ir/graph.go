package ir

import "fmt"

// A Value is a node of a kernel's expression graph, with one number per element.
// Structurally equal values of one kernel are the same pointer.
type Value struct {
	Kernel *Kernel
	Op     Op
	Args   []*Value
	Name   string  // of an array, a scalar or a reduction
	Bits   uint64  // a bit pattern, a shift count, or the unroll index of an input or accumulator
	Float  float64 // of a constant
	Member Member  // of a member

	id        int
	isVarying bool
}

// IsUniform reports whether v is the same for all elements.
func (v *Value) IsUniform() bool { return !v.isVarying }

// IsLeaf reports whether v has no operands.
func (v *Value) IsLeaf() bool { return len(v.Args) == 0 }

// Intern returns the kernel's unique value with the fields of v.
func (k *Kernel) Intern(v Value) *Value {
	key := fmt.Append(nil, v.Op, "|", v.Name, "|", v.Bits, "|", v.Float, "|", v.Member.Index, "|", v.Member.Advances)
	v.isVarying = v.Op == OpInput || v.Op == OpAccumulator || v.Op == OpVariable || v.Op == OpMember
	for _, arg := range v.Args {
		key = fmt.Append(key, "|", arg.id)
		v.isVarying = v.isVarying || arg.isVarying
	}
	if k.interned[string(key)] == nil {
		v.Kernel, v.id = k, len(k.interned)
		k.interned[string(key)] = &v
	}
	return k.interned[string(key)]
}

// An Operand is a *Value, a float64 or an int.
type Operand any

// ToValue converts an operand to a value.
func (k *Kernel) ToValue(x Operand) *Value {
	switch x := x.(type) {
	case *Value:
		return x
	case float64:
		return k.Intern(Value{Op: OpConstant, Float: x})
	case int:
		return k.ToValue(float64(x))
	}
	panic(fmt.Sprintf("%s: unsupported operand type %T", k.Name, x))
}

// Apply returns op applied to the operands, without simplification.
func (k *Kernel) Apply(op Op, operands ...Operand) *Value {
	v := Value{Op: op}
	for _, x := range operands {
		v.Args = append(v.Args, k.ToValue(x))
	}
	return k.Intern(v)
}

// SortTopologically lists the roots and their dependencies, operands first. It
// does not descend below values for which isLeaf, which may be nil, is true.
func SortTopologically(roots []*Value, isLeaf func(*Value) bool) []*Value {
	var order []*Value
	visited := map[*Value]bool{}
	var visit func(*Value)
	visit = func(v *Value) {
		if visited[v] {
			return
		}
		visited[v] = true
		if isLeaf == nil || !isLeaf(v) {
			for _, arg := range v.Args {
				visit(arg)
			}
		}
		order = append(order, v)
	}
	for _, root := range roots {
		visit(root)
	}
	return order
}

// Rewrite rebuilds the roots bottom-up. rule receives each original value and
// its copy with rewritten operands, and returns the replacement.
func Rewrite(roots []*Value, rule func(original, rebuilt *Value) *Value) []*Value {
	replacements := map[*Value]*Value{}
	for _, v := range SortTopologically(roots, nil) {
		rebuilt := *v
		rebuilt.Args = nil
		for _, arg := range v.Args {
			rebuilt.Args = append(rebuilt.Args, replacements[arg])
		}
		replacements[v] = rule(v, v.Kernel.Intern(rebuilt))
	}
	var result []*Value
	for _, root := range roots {
		result = append(result, replacements[root])
	}
	return result
}

// RemoveOp replaces each value with the given op by its first operand.
func RemoveOp(roots []*Value, op Op) []*Value {
	return Rewrite(roots, func(_, v *Value) *Value {
		if v.Op == op {
			return v.Args[0]
		}
		return v
	})
}
