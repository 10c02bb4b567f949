package amd64

import (
	asm "github.com/mmcloughlin/avo/operand"
)

// emitCopyRows prefetches eight rows ahead, since the hardware does not follow a stride across pages.
func emitCopyRows(t *target) {
	rowCount, width, dst, src := t.loadParameter("rowCount"), t.loadParameter("width"), t.loadParameter("dst"), t.loadParameter("src")
	dstRow, srcRow, remaining, to, from := t.loadParameter("dstRowStride"), t.loadParameter("srcRowStride"), t.GP64(), t.GP64(), t.GP64()
	t.setRowTailMask(width, remaining)
	copyVector := func(masked bool) {
		t.PREFETCHT0(asm.Mem{Base: from, Index: srcRow, Scale: 8})
		t.PREFETCHT0(asm.Mem{Base: to, Index: dstRow, Scale: 8})
		t.emitLoad(asm.Mem{Base: from}, t.vector(0), masked)
		t.emitStore(t.vector(0), asm.Mem{Base: to}, masked)
		t.ADDQ(asm.U8(t.getVectorBytes()), from)
		t.ADDQ(asm.U8(t.getVectorBytes()), to)
	}
	t.emitWhile(rowCount, 1, 1, func() {
		t.MOVQ(dst, to)
		t.MOVQ(src, from)
		t.emitRowLoop(width, remaining, copyVector)
		t.ADDQ(dstRow, dst)
		t.ADDQ(srcRow, src)
	})
	t.emitReturn()
}
