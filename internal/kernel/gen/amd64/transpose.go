package amd64

import (
	asm "github.com/mmcloughlin/avo/operand"
)

func emitTranspose(t *target) {
	blocks, dst, dstRow, src, srcRow := t.loadParameter("blockCount"), t.loadParameter("dst"), t.loadParameter("dstRowStride"), t.loadParameter("src"), t.loadParameter("srcRowStride")
	n := 16 / t.ElementSize

	t.Label("block")
	// Register i gets rows i, n+i and so on, one in each 16 bytes.
	row := t.GP64()
	t.MOVQ(src, row)
	for i := range t.getVectorBytes() / t.ElementSize {
		switch {
		case i < n:
			t.VMOVUPS(asm.Mem{Base: row}, t.subvector(i, 16))
		case t.isAVX512():
			t.VINSERTF32X4(asm.U8(i/n), asm.Mem{Base: row}, t.vector(i%n), t.vector(i%n))
		default:
			t.VINSERTF128(asm.U8(i/n), asm.Mem{Base: row}, t.vector(i%n), t.vector(i%n))
		}
		t.ADDQ(srcRow, row)
	}
	// Each round of interleaving moves one bit of the row into the column.
	first := 0
	for range n / 2 {
		for i := range n / 2 {
			low, high := t.vector(first+i), t.vector(first+n/2+i)
			t.Select(t.VUNPCKLPS, t.VUNPCKLPD)(high, low, t.vector(first+n+2*i))
			t.Select(t.VUNPCKHPS, t.VUNPCKHPD)(high, low, t.vector(first+n+2*i+1))
		}
		first += n
	}
	for i := range n {
		t.VMOVUPS(t.vector(first+i), asm.Mem{Base: dst})
		t.ADDQ(dstRow, dst)
	}
	t.ADDQ(asm.U8(16), src)
	t.DECQ(blocks)
	t.JNZ(asm.LabelRef("block"))
	t.emitReturn()
}
