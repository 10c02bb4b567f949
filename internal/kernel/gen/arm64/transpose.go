package arm64

func emitTranspose(a *assembler) {
	blockCount, dst, src := a.loadParameter("blockCount"), a.loadParameter("dst"), a.loadParameter("src")
	dstRowStride, srcRowStride, row := a.loadParameter("dstRowStride"), a.loadParameter("srcRowStride"), a.allocateRegister()
	laneCount := vectorBytes / a.getElementSize()
	a.emitWhile(blockCount, 1, func() {
		a.emit("MOVD", src, row)
		for i := range laneCount {
			a.emitLoad(vectorBytes, formatAddress(row, 0), i)
			a.emit("ADD", srcRowStride, row)
		}
		// Each round of interleaving moves one bit of the row index into the column index.
		first := 0
		for range a.Select(2, 1) {
			for i := range laneCount / 2 {
				a.emitLanewise("VZIP1", first+i, first+laneCount/2+i, first+laneCount+2*i)
				a.emitLanewise("VZIP2", first+i, first+laneCount/2+i, first+laneCount+2*i+1)
			}
			first += laneCount
		}
		for i := range laneCount {
			a.emitStore(vectorBytes, first+i, formatAddress(dst, 0))
			a.emit("ADD", dstRowStride, dst)
		}
		a.emitAdvance(vectorBytes, src)
	})
}
