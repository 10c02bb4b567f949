package ptx

import "github.com/sinkflow/sinkflow/internal/kernel/gen/ir"

// An elementScope emits the stages of one element. Variables are registers.
type elementScope struct {
	*elementwise
	row, col  Register
	variables map[*ir.Value]Register
	// memberAddresses holds the members that advance in the current loop.
	memberAddresses map[ir.Member]Register
	loadOperand     func(*ir.Value) Register // an array element or a scalar
}

func (e *elementwise) newElementScope(row, col Register, loadOperand func(*ir.Value) Register) *elementScope {
	s := &elementScope{elementwise: e, row: row, col: col, variables: map[*ir.Value]Register{}, loadOperand: loadOperand}
	for _, v := range e.kernel.ListVariables() {
		s.variables[v] = e.NewRegister(e.elementType)
	}
	return s
}

func (s *elementScope) evaluate(roots []*ir.Value) []Register {
	return s.Evaluate(s.elementType, roots, func(v *ir.Value) Register {
		switch v.Op {
		case ir.OpVariable:
			return s.variables[v]
		case ir.OpMember:
			return s.getMemberAddress(v.Member).Load(s.elementType, 0)
		}
		return s.loadOperand(v)
	})
}

func (s *elementScope) computeCount(c ir.Count) Register {
	return s.groupSize.MulAdd(c.Multiplier, uint64(c.Offset))
}

func (s *elementScope) getMemberAddress(m ir.Member) Register {
	if address, ok := s.memberAddresses[m]; ok {
		return address
	}
	return s.groups[m.Group].GetAddress(s.row.MulAdd(s.computeCount(m.Group.MemberCount), s.computeCount(m.Index)), s.col)
}

func (s *elementScope) emitStage(stage ir.Stage) {
	roots, members := stage.GetRoots(), stage.ListLeaves(ir.OpMember)
	s.memberAddresses = map[ir.Member]Register{}
	for _, v := range members {
		s.memberAddresses[v.Member] = s.getMemberAddress(v.Member)
	}
	emitBody := func(Register) {
		for i, result := range s.evaluate(roots[:len(stage.Assignments)]) {
			if target := stage.Assignments[i].Target; target.Op == ir.OpVariable {
				s.variables[target].Set(result)
			} else {
				s.memberAddresses[target.Member].Store(0, result)
			}
		}
		for _, v := range members {
			if v.Member.Advances {
				s.memberAddresses[v.Member].Increment(s.groups[v.Member.Group].RowStride)
			}
		}
	}
	switch {
	case stage.IterationCount != nil:
		s.For(s.NewVariable(U64, 0), s.computeCount(*stage.IterationCount), 1, emitBody)
	case stage.DynamicCount != nil:
		s.For(s.NewVariable(S32, 0), s.evaluate(roots[len(roots)-1:])[0].Max(0).Convert(S32), 1, emitBody)
	default:
		emitBody(Register{})
	}
	s.memberAddresses = nil
}
