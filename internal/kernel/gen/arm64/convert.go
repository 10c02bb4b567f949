package arm64

func emitConvert(a *assembler) {
	n, dst, src := a.loadParameter("n"), a.loadParameter("dst"), a.loadParameter("src")
	singles, doubles := chunk{1, vectorBytes}, chunk{2, vectorBytes} // four elements each
	dstChunk, srcChunk := a.Select(singles, doubles), a.Select(doubles, singles)
	a.emitWhile(n, 4, func() {
		a.emitChunkLoad(srcChunk, src, 0, 0)
		if dstChunk == singles {
			a.emit("VFCVTN", "V0.D2", "V2.S2")
			a.emit("VFCVTN2", "V1.D2", "V2.S4")
		} else {
			a.emit("VFCVTL", "V0.S2", "V2.D2")
			a.emit("VFCVTL2", "V0.S4", "V3.D2")
		}
		a.emitChunkStore(dstChunk, 2, dst)
		a.emitAdvance(dstChunk.getSize(), dst)
		a.emitAdvance(srcChunk.getSize(), src)
	})
}
