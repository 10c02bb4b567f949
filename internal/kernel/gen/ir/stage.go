package ir

import "fmt"

// A Count is Multiplier·groupSize + Offset, where groupSize is a positive
// integer parameter that every kernel with groups takes last.
type Count struct{ Multiplier, Offset int }

// GroupSize is the count that equals the parameter.
var GroupSize = Count{Multiplier: 1}

// String returns the count as a Go expression.
func (c Count) String() string {
	product := fmt.Sprintf("%d*groupSize", c.Multiplier)
	switch c.Multiplier {
	case 0:
		return fmt.Sprint(c.Offset)
	case 1:
		product = "groupSize"
	}
	if c.Offset == 0 {
		return product
	}
	return fmt.Sprintf("%s%+d", product, c.Offset)
}

// A Group is an operand of MemberCount arrays at a constant stride. Each member
// of a scalar group is one number for all elements.
type Group struct {
	Name                string
	MemberCount         Count
	IsScalar, IsWritten bool

	kernel *Kernel
}

// A Member selects the member of a group at Index, to which a loop adds its
// iteration number if Advances.
type Member struct {
	Group    *Group
	Index    Count
	Advances bool
}

// DeclareGroup declares a group of arrays.
func (k *Kernel) DeclareGroup(name string, memberCount Count) *Group {
	k.Groups = append(k.Groups, &Group{Name: name, MemberCount: memberCount, kernel: k})
	return k.Groups[len(k.Groups)-1]
}

// DeclareScalarGroup declares a read-only group of scalars.
func (k *Kernel) DeclareScalarGroup(name string, memberCount Count) *Group {
	g := k.DeclareGroup(name, memberCount)
	g.IsScalar = true
	return g
}

// GetMember returns the member at an index.
func (g *Group) GetMember(index Count) *Value {
	return g.kernel.Intern(Value{Op: OpMember, Name: g.Name, Member: Member{g, index, false}})
}

// IterateFrom returns, in iteration i of a loop, the member at first + i.
func (g *Group) IterateFrom(first Count) *Value {
	return g.kernel.Intern(Value{Op: OpMember, Name: g.Name, Member: Member{g, first, true}})
}

// Iterate returns, in iteration i of a loop, member i.
func (g *Group) Iterate() *Value { return g.IterateFrom(Count{}) }

// GetVariable returns a local variable of each element, which a stage must
// assign before another reads it.
func (k *Kernel) GetVariable(name string) *Value { return k.Intern(Value{Op: OpVariable, Name: name}) }

// An Assignment stores Value in Target, which is a variable or a member.
type Assignment struct{ Target, Value *Value }

// Assign returns the assignment of x to v.
func (v *Value) Assign(x Operand) Assignment {
	if v.Op == OpMember {
		v.Member.Group.IsWritten = true
	}
	return Assignment{v, v.Kernel.materialize(x)}
}

// Increment returns the assignment of v + x to v.
func (v *Value) Increment(x Operand) Assignment { return v.Assign(v.Add(x)) }

// A Stage is a list of parallel assignments: all reads precede all writes. A
// kernel runs its stages in order for each element, and then its own stores and
// reductions. A value is recomputed in every stage that uses it, from the
// variables and members as they are then.
//
// A stage runs once, unless it has one of the two iteration counts.
type Stage struct {
	Assignments []Assignment
	// IterationCount is not negative for any groupSize.
	IterationCount *Count
	// DynamicCount is a uniform value below 2³¹, which is truncated. The stage does
	// not run if it is below 1 or NaN.
	DynamicCount *Value
}

// AddStage adds a stage that runs once.
func (k *Kernel) AddStage(assignments ...Assignment) {
	k.Stages = append(k.Stages, Stage{Assignments: assignments})
}

// AddLoop adds a stage that runs count times.
func (k *Kernel) AddLoop(count Count, assignments ...Assignment) {
	k.Stages = append(k.Stages, Stage{Assignments: assignments, IterationCount: &count})
}

// AddDynamicLoop adds a stage whose iteration count depends on scalars.
func (k *Kernel) AddDynamicLoop(count *Value, assignments ...Assignment) {
	k.Stages = append(k.Stages, Stage{Assignments: assignments, DynamicCount: count})
}

// IsLoop reports whether the stage has an iteration count.
func (s Stage) IsLoop() bool { return s.IterationCount != nil || s.DynamicCount != nil }

// GetRoots returns the assigned values, then DynamicCount if there is one,
// without derivative annotations.
func (s Stage) GetRoots() (roots []*Value) {
	for _, a := range s.Assignments {
		roots = append(roots, a.Value)
	}
	if s.DynamicCount != nil {
		roots = append(roots, s.DynamicCount)
	}
	return RemoveOp(roots, OpWithDerivative)
}

// ListLeaves returns the distinct leaves with the given op that the stage reads or writes.
func (s Stage) ListLeaves(op Op) (leaves []*Value) {
	roots := s.GetRoots()
	for _, a := range s.Assignments {
		roots = append(roots, a.Target)
	}
	for _, v := range SortTopologically(roots, nil) {
		if v.Op == op {
			leaves = append(leaves, v)
		}
	}
	return leaves
}

// ListVariables returns the variables of all stages, in order of first use.
func (k *Kernel) ListVariables() []*Value {
	var variables []*Value
	for _, s := range k.Stages {
		variables = append(variables, s.ListLeaves(OpVariable)...)
	}
	return SortTopologically(variables, nil)
}

// GetGroupNames returns the names of the groups, in declaration order.
func (k *Kernel) GetGroupNames() (names []string) {
	for _, g := range k.Groups {
		names = append(names, g.Name)
	}
	return names
}

// GetIntegerNames returns the integer parameters: groupSize, if there are groups.
func (k *Kernel) GetIntegerNames() []string {
	if len(k.Groups) == 0 {
		return nil
	}
	return []string{"groupSize"}
}
