package ptx

import (
	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// An inversion builds Gauss-Jordan elimination with partial pivoting, in one
// block and in float64. The parameters are the order n as U32, a [Matrix] for
// the inverse, the address of log|det|, a [Matrix] for the input, and a float64
// [Matrix] of n×2n for the augmented system.
type inversion struct {
	*Function
	order, thread, threadCount Register
	augmented                  Matrix
}

func buildInvert(t Type) []*Function {
	f := NewFunction("Invert", t, 1024)
	order, inverse, logDetAddress, input := f.AddParameter(U32), f.AddMatrix(), f.AddParameter(U64), f.AddMatrix()
	v := inversion{f, order, f.ReadSpecial("tid.x"), f.ReadSpecial("ntid.x"), f.AddMatrix()}
	zero, logDet := f.NewVariable(U32, 0), f.NewVariable(F64, 0)
	v.forEachElement(zero, order, func(row, col Register) {
		v.augmented.GetAddress(row, col).Store(0, input.GetAddress(row, col).Load(t, 0).Convert(F64))
		v.augmented.GetAddress(row, col.Add(order)).Store(0, row.Equal(col).Select(F64, 1, 0))
	})
	f.For(zero, order, 1, func(k Register) {
		v.emitPivotSwap(k, v.emitPivotSearch(k))
		v.forEachElement(k.Add(1), order.Mul(2), func(row, col Register) {
			f.If(row.NotEqual(k), func() {
				v.augmented.GetAddress(row, col).Store(0, v.loadElement(row, k).Neg().MulAdd(v.loadElement(k, col), v.loadElement(row, col)))
			})
		})
	})
	v.forEachElement(zero, order, func(row, col Register) {
		inverse.GetAddress(row, col).Store(0, v.loadElement(row, col.Add(order)).Convert(t))
	})
	f.For(v.thread, order, v.threadCount, func(k Register) { logDet.Increment(f.emitLog(v.loadElement(k, k).Abs())) })
	f.ReduceBlockRows([]ir.Op{ir.OpAdd}, []Register{logDet})
	logDetAddress.StoreIf(v.thread.Equal(0), logDet.Convert(t))
	return []*Function{f}
}

func (v inversion) loadElement(row, col Register) Register {
	return v.augmented.GetAddress(row, col).Load(F64, 0)
}

// forEachElement gives each warp whole rows, and ends with a barrier.
func (v inversion) forEachElement(firstCol, endCol Register, body func(row, col Register)) {
	v.For(v.thread.Div(warpSize), v.order, v.threadCount.Div(warpSize), func(row Register) {
		v.For(firstCol.Add(v.thread.And(warpSize-1)), endCol, warpSize, func(col Register) { body(row, col) })
	})
	v.SynchronizeBlock()
}

// emitPivotSearch returns the row from k on whose element of column k is largest.
// Each warp searches alone, which needs no barrier. It maximises integers that
// hold the magnitude's leading bits above the row index.
func (v inversion) emitPivotSearch(k Register) Register {
	const indexMask = uint64(1<<20 - 1)
	maximum := v.NewVariable(U64, 0)
	v.For(k.Add(v.thread.And(warpSize-1)), v.order, warpSize, func(row Register) {
		maximum.Set(maximum.Max(v.loadElement(row, k).Abs().As(U64).And(^indexMask).Or(row.Convert(U64))))
	})
	v.ReduceLanes([]ir.Op{ir.OpMax}, []Register{maximum}, warpSize)
	return maximum.And(indexMask).Convert(U32)
}

// emitPivotSwap moves the pivot row into row k, and divides its later columns
// by the pivot, which stays on the diagonal.
func (v inversion) emitPivotSwap(k, pivotRow Register) {
	pivot := v.loadElement(pivotRow, k)
	v.SynchronizeBlock()
	v.For(k.Add(v.thread), v.order.Mul(2), v.threadCount, func(col Register) {
		scaled := col.Equal(k).Select(F64, pivot, v.loadElement(pivotRow, col).Div(pivot))
		v.augmented.GetAddress(pivotRow, col).Store(0, v.loadElement(k, col))
		v.augmented.GetAddress(k, col).Store(0, scaled)
	})
	v.SynchronizeBlock()
}

func (f *Function) emitLog(x Register) (result Register) {
	new(ir.Area).Define("Log", "", func(k *ir.Kernel) {
		result = f.Evaluate(x.Type, []*ir.Value{k.Load("x").Log()}, func(*ir.Value) Register { return x })[0]
	})
	return result
}
