package ptx

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

const warpSize = 32

// A Matrix is a kernel parameter: a global address, and strides in bytes.
type Matrix struct{ Address, RowStride, ColStride Register }

// AddMatrix appends the three U64 parameters of a matrix.
func (f *Function) AddMatrix() Matrix {
	return Matrix{f.AddParameter(U64), f.AddParameter(U64), f.AddParameter(U64)}
}

// GetAddress returns the address of an element.
func (m Matrix) GetAddress(row, col Register) Register {
	return col.Convert(U64).MulAdd(m.ColStride, row.Convert(U64).MulAdd(m.RowStride, m.Address))
}

// getGridRange returns, as U64, the first index of the block along the axis "x"
// or "y", the thread's offset from it, and the number of threads in the grid.
func (f *Function) getGridRange(axis string) (blockStart, offset, step Register) {
	size := f.ReadSpecial("ntid." + axis)
	multiply := func(name string) Register { return f.Compute(U64, "mul.wide.u32", f.ReadSpecial(name+axis), size) }
	return multiply("ctaid."), f.ReadSpecial("tid." + axis).Convert(U64), multiply("nctaid.")
}

// ForEachIndex distributes the U64 indices below count over the threads of the
// grid along the axis "x" or "y".
func (f *Function) ForEachIndex(axis string, count Register, body func(index Register)) {
	blockStart, offset, step := f.getGridRange(axis)
	f.For(blockStart.Add(offset), count, step, body)
}

// ForEachIndexConverged is ForEachIndex for a body with barriers: all threads of
// a block run it equally often, so index may be count or more.
func (f *Function) ForEachIndexConverged(axis string, count Register, body func(index Register)) {
	blockStart, offset, step := f.getGridRange(axis)
	f.For(blockStart, count, step, func(start Register) { body(start.Add(offset)) })
}

// GetIdentity returns the identity element of the reduction ir.OpAdd or ir.OpMax.
func GetIdentity(op ir.Op) float64 {
	if op == ir.OpMax {
		return math.Inf(-1)
	}
	return 0
}

// Combine returns the reduction ir.OpAdd or ir.OpMax of r and x.
func (r Register) Combine(op ir.Op, x Operand) Register {
	if op == ir.OpMax {
		return r.Max(x)
	}
	return r.Add(x)
}

// ReduceLanes reduces each value in place over aligned groups of laneCount lanes,
// a power of two up to 32. Every lane of a group gets the result.
func (f *Function) ReduceLanes(ops []ir.Op, values []Register, laneCount Operand) {
	distance := f.NewVariable(U32, laneCount)
	f.While(func() Register { return distance.Compare("gt", 1) }, func() {
		distance.Set(distance.ShiftRight(1))
		for i, value := range values {
			value.Set(value.Combine(ops[i], value.Shuffle("bfly", distance)))
		}
	})
}

// ReduceBlockRows reduces each value in place over the threads with one tid.y.
// ntid.x must be a power of two, and the block must consist of whole warps. All
// of those threads get the result.
func (f *Function) ReduceBlockRows(ops []ir.Op, values []Register) {
	const slotSize = 8
	width, x := f.ReadSpecial("ntid.x"), f.ReadSpecial("tid.x")
	f.ReduceLanes(ops, values, width.Min(warpSize))
	f.If(width.Compare("gt", warpSize), func() {
		warpsPerRow, stride := width.ShiftRight(5), slotSize*len(values)
		slots := f.ReadSpecial("tid.y").Mul(warpsPerRow).MulAdd(stride, f.DeclareShared(f.maxThreadCount/warpSize*stride))
		slot := x.ShiftRight(5).MulAdd(stride, slots)
		f.Predicate(x.And(warpSize-1).Equal(0), func() {
			for i, value := range values {
				slot.Store(i*slotSize, value)
			}
		})
		f.SynchronizeBlock()
		slot = x.And(warpsPerRow.Sub(1)).MulAdd(stride, slots)
		for i, value := range values {
			slot.LoadInto(i*slotSize, value)
		}
		f.SynchronizeBlock()
		f.ReduceLanes(ops, values, warpsPerRow)
	})
}
