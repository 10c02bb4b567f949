package arm64

func emitAddRows(a *assembler) {
	const weight, firstSrcRegister, firstDstRegister = 0, 4, 8
	n, width, gathered, table := a.loadParameter("n"), a.loadParameter("width"), a.loadParameter("gathered"), a.loadParameter("table")
	rows, weights, tableRow, remaining := a.loadParameter("rows"), a.loadParameter("weights"), a.allocateRegister(), a.allocateRegister()
	emitRowLoop := func(dst, src register) {
		a.emitWhile(n, 1, func() {
			a.emitBroadcast(weights, weight)
			a.emit("MOVD", formatAddress(rows, 0), tableRow)
			a.emit("MADD", width, table, tableRow, tableRow)
			a.emit("MOVD", width, remaining)
			a.emitChunkLoops(remaining, []int{4, 1}, func(c chunk) {
				a.emitChunkLoad(c, src, 0, firstSrcRegister)
				a.emitChunkLoad(c, dst, 0, firstDstRegister)
				for i := range c.vectorCount {
					a.emitLanewise("VFMLA", firstSrcRegister+i, weight, firstDstRegister+i)
				}
				a.emitChunkStore(c, firstDstRegister, dst)
				a.emitAdvance(c.getSize(), dst, src)
			})
			a.emitAdvance(8, rows)
			a.emitAdvance(a.getElementSize(), weights)
		})
	}
	a.emitIf(a.loadFlag("scatter"), func() { emitRowLoop(tableRow, gathered) })
	emitRowLoop(gathered, tableRow) // n is 0 after a scatter
}
