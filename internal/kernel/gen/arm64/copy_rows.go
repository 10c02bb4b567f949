package arm64

func emitCopyRows(a *assembler) {
	rowCount, width, dst, src := a.loadParameter("rowCount"), a.loadParameter("width"), a.loadParameter("dst"), a.loadParameter("src")
	dstRowStride, srcRowStride := a.loadParameter("dstRowStride"), a.loadParameter("srcRowStride")
	remaining, to, from := a.allocateRegister(), a.allocateRegister(), a.allocateRegister()
	a.emitWhile(rowCount, 1, func() {
		a.emit("MOVD", dst, to)
		a.emit("MOVD", src, from)
		a.emit("MOVD", width, remaining)
		a.emitChunkLoops(remaining, []int{4, 1}, func(c chunk) {
			a.emitChunkLoad(c, from, 0, 0)
			a.emitChunkStore(c, 0, to)
			a.emitAdvance(c.getSize(), to, from)
		})
		a.emit("ADD", dstRowStride, dst)
		a.emit("ADD", srcRowStride, src)
	})
}
