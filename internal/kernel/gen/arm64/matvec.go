package arm64

import "github.com/sinkflow/sinkflow/internal/kernel/gen/ir"

// emitMatVec processes four rows at a time, so that each load of x serves four
// sums. A remaining row is summed in the same order.
func emitMatVec(a *assembler) {
	// Row i has the accumulators 2i and 2i+1.
	const maxRowCount, firstXRegister, firstARegister = 4, 8, 12
	rowCount, dst, matrix, rowStride := a.loadParameter("rowCount"), a.loadParameter("dst"), a.loadParameter("a"), a.loadParameter("aRowStride")
	x, remaining := a.allocateRegister(), a.allocateRegister()
	var pointers []register
	for range maxRowCount {
		pointers = append(pointers, a.allocateRegister())
	}
	for _, rows := range [][]register{pointers, pointers[:1]} {
		a.emitWhile(rowCount, len(rows), func() {
			a.emit("MOVD", a.arguments["x"], x)
			a.emit("MOVD", a.arguments["width"], remaining)
			for i, row := range rows {
				a.emit("MOVD", matrix, row)
				a.emit("ADD", rowStride, matrix)
				a.emitZero(2 * i)
				a.emitZero(2*i + 1)
			}
			a.emitChunkLoops(remaining, []int{4, 1}, func(c chunk) {
				a.emitChunkLoad(c, x, 0, firstXRegister)
				for i, row := range rows {
					a.emitChunkLoad(c, row, 0, firstARegister)
					for vector := range c.vectorCount {
						a.emitLanewise("VFMLA", firstARegister+vector, firstXRegister+vector, 2*i+vector%2)
					}
				}
				a.emitAdvance(c.getSize(), append([]register{x}, rows...)...)
			})
			for i := range rows {
				a.emitLanewise("VFADD", 2*i, 2*i+1, 2*i)
				a.emitHorizontalReduce(ir.OpAdd, 2*i)
				a.emitStore(a.getElementSize(), 2*i, formatAddress(dst, i*a.getElementSize()))
			}
			a.emitAdvance(len(rows)*a.getElementSize(), dst)
		})
	}
}
