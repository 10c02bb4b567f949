package ptx

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// An elementwise builds the entry of a kernel definition. The grid's y axis
// covers rows and its x axis columns. The parameters are:
//
//   - the row count and the column count;
//   - a [Matrix] for each array;
//   - for each scalar an address, a row stride, and the value for address 0;
//   - a [Matrix] for each reduction, with a column for each block along x, or
//     with address 0 to discard it;
//   - a [Matrix] for each group and then the group size, if there are groups.
type elementwise struct {
	*Function
	kernel      *ir.Kernel
	elementType Type
	rows, cols  Register
	arrays      map[string]Matrix
	scalars     []scalarParameter
	reductions  []Matrix
	groups      map[*ir.Group]Matrix
	groupSize   Register
}

type scalarParameter struct{ address, rowStride, value Register }

func buildElementwise(k *ir.Kernel, t Type) *Function {
	maxThreadCount := 256
	if len(k.Reductions) > 0 {
		maxThreadCount = 512
	}
	f := NewFunction(k.Name, t, maxThreadCount)
	f.DisableUnrolling()
	e := &elementwise{Function: f, kernel: k, elementType: t, rows: f.AddParameter(U64), cols: f.AddParameter(U64), arrays: map[string]Matrix{}}
	for _, name := range k.GetArrayNames() {
		e.arrays[name] = f.AddMatrix()
	}
	for range k.Scalars {
		e.scalars = append(e.scalars, scalarParameter{f.AddParameter(U64), f.AddParameter(U64), f.AddParameter(t)})
	}
	for range k.Reductions {
		e.reductions = append(e.reductions, f.AddMatrix())
	}
	if len(k.Groups) > 0 {
		e.groups = map[*ir.Group]Matrix{}
		for _, g := range k.Groups {
			e.groups[g] = f.AddMatrix()
		}
		e.groupSize = f.AddParameter(U64)
	}
	if len(k.Reductions) == 0 {
		f.ForEachIndex("y", e.rows, func(row Register) { e.emitRow(row, nil) })
	} else {
		f.ForEachIndexConverged("y", e.rows, e.emitReducedRow)
	}
	return f
}

func (e *elementwise) emitReducedRow(row Register) {
	var ops []ir.Op
	var accumulators []Register
	for _, r := range e.kernel.Reductions {
		ops, accumulators = append(ops, r.Op), append(accumulators, e.NewVariable(e.elementType, GetIdentity(r.Op)))
	}
	isInRange := row.Less(e.rows)
	e.If(isInRange, func() { e.emitRow(row, accumulators) })
	e.ReduceBlockRows(ops, accumulators)
	e.If(isInRange.And(e.ReadSpecial("tid.x").Equal(0)), func() {
		block := e.ReadSpecial("ctaid.x").Convert(U64)
		for i, result := range e.reductions {
			result.GetAddress(row, block).StoreIf(result.Address.NotEqual(0), accumulators[i])
		}
	})
}

// emitRow emits the loop over the thread's columns of one row.
func (e *elementwise) emitRow(row Register, accumulators []Register) {
	k, t := e.kernel, e.elementType
	var scalars []Register
	for _, s := range e.scalars {
		scalars = append(scalars, row.MulAdd(s.rowStride, s.address).LoadIf(s.address.NotEqual(0), t, s.value))
	}
	e.ForEachIndex("x", e.cols, func(col Register) {
		addresses := map[string]Register{}
		for _, name := range k.GetArrayNames() {
			addresses[name] = e.arrays[name].GetAddress(row, col)
		}
		scope := e.newElementScope(row, col, func(v *ir.Value) Register {
			if v.Op == ir.OpScalar {
				return scalars[slices.Index(k.Scalars, v.Name)]
			}
			return addresses[v.Name].Load(t, 0)
		})
		for _, stage := range k.Stages {
			scope.emitStage(stage)
		}
		results := scope.evaluate(k.GetRoots())
		for i, store := range k.Stores {
			addresses[store.Name].Store(0, results[i])
		}
		for i, accumulator := range accumulators {
			accumulator.Set(accumulator.Combine(k.Reductions[i].Op, results[len(k.Stores)+i]))
		}
	})
}
