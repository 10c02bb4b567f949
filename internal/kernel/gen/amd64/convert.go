package amd64

import asm "github.com/mmcloughlin/avo/operand"

func emitConvert(t *target) {
	n, dst, src := t.loadParameter("n"), t.loadParameter("dst"), t.loadParameter("src")
	for _, count := range t.selectByISA([]int{4}, []int{8, 4}) {
		t.emitWhile(n, count, count, func() {
			converted, source := t.subvector(0, count*t.ElementSize), asm.Mem{Base: src}
			switch {
			case t.ElementSize == 8:
				t.VCVTPS2PD(source, converted)
			case count == 8:
				t.VCVTPD2PS(source, converted)
			default:
				t.VCVTPD2PSY(source, converted)
			}
			t.VMOVUPS(converted, asm.Mem{Base: dst})
			t.ADDQ(asm.U8(count*t.ElementSize), dst)
			t.ADDQ(asm.U8(count*t.Select(8, 4)), src)
		})
	}
	t.emitReturn()
}
