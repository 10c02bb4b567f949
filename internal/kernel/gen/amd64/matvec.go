package amd64

import (
	asm "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

type matVecEmitter struct {
	*target
	rows, bytes, dst, a, aRow, x reg.Register
}

// emitMatVec processes four rows at a time, so that each load of x serves four sums.
func emitMatVec(t *target) {
	d := matVecEmitter{t, t.loadParameter("rowCount"), t.loadParameter("width"), t.loadParameter("dst"), t.loadParameter("a"), t.loadParameter("aRowStride"), t.loadParameter("x")}
	for _, group := range []int{4, 1} {
		t.emitWhile(d.rows, group, group, func() {
			d.emitProducts(group)
			d.emitRowSums(group)
			d.emitAdvance(group)
		})
	}
	t.emitReturn()
}

// emitAdvance moves on by a group. If that would leave part of one, it moves by
// that part, and the next group repeats some rows.
func (d matVecEmitter) emitAdvance(group int) {
	step, whole := d.GP64(), d.GP64()
	d.MOVQ(asm.U32(group), whole)
	d.MOVQ(d.rows, step)
	d.ANDQ(asm.U8(group-1), step)
	d.CMOVQEQ(whole, step)
	d.ADDQ(whole, d.rows) // the loop takes off a whole group
	d.SUBQ(step, d.rows)
	d.LEAQ(asm.Mem{Base: d.dst, Index: step, Scale: uint8(d.ElementSize)}, d.dst)
	d.IMULQ(d.aRow, step)
	d.ADDQ(step, d.a)
}

// emitProducts leaves the lanewise sums of each row in the register of its number.
func (d matVecEmitter) emitProducts(group int) {
	for i := range 2 * group {
		d.emitZero(d.vector(i))
	}
	remaining, x, a, a2 := d.GP64(), d.GP64(), d.GP64(), d.GP64()
	d.MOVQ(d.bytes, remaining)
	d.MOVQ(d.x, x)
	d.MOVQ(d.a, a)
	d.LEAQ(asm.Mem{Base: a, Index: d.aRow, Scale: 2}, a2)
	rows := []asm.Mem{{Base: a}, {Base: a, Index: d.aRow, Scale: 1}, {Base: a2}, {Base: a2, Index: d.aRow, Scale: 1}}
	terms := func(vectors int, masked bool) {
		for v := range vectors {
			d.emitLoad(asm.Mem{Base: x, Disp: v * d.getVectorBytes()}, d.vector(8), masked)
			for i, row := range rows[:group] {
				d.emitLoad(row.Offset(v*d.getVectorBytes()), d.vector(9), masked)
				d.emitFusedIntoAddend(ir.OpFMA, d.vector(8), d.vector(9), d.vector(v*group+i))
			}
		}
		for _, pointer := range []reg.Register{x, a, a2} {
			d.ADDQ(asm.U32(vectors*d.getVectorBytes()), pointer)
		}
	}
	d.emitWhile(remaining, 2*d.getVectorBytes(), 2*d.getVectorBytes(), func() { terms(2, false) })
	d.emitWhile(remaining, d.getVectorBytes(), d.getVectorBytes(), func() { terms(1, false) })
	d.emitWhile(remaining, 1, d.getVectorBytes(), func() { d.setTailMask(remaining); terms(1, true) })
	for i := range group {
		d.emitBinary(ir.OpAdd, d.vector(i), d.vector(group+i), d.vector(i))
	}
}

// emitRowSums adds up the lanes of each row's register and stores the results.
func (d matVecEmitter) emitRowSums(group int) {
	if group == 1 {
		d.emitHorizontalReduce(ir.OpAdd, 0, 8)
		d.Select(d.VMOVSS, d.VMOVSD)(d.subvector(0, 16), asm.Mem{Base: d.dst})
		return
	}
	y := func(i int) reg.Register { return d.subvector(i, 32) }
	for i := 0; d.isAVX512() && i < group; i++ {
		d.VEXTRACTF64X4(asm.U8(1), d.vector(i), y(8))
		d.emitBinary(ir.OpAdd, y(i), y(8), y(i))
	}
	pairs := d.Select(d.VHADDPS, d.VHADDPD)
	pairs(y(1), y(0), y(0))
	pairs(y(3), y(2), y(1))
	if d.ElementSize == 4 {
		pairs(y(1), y(0), y(0))
	}
	for i := range d.ElementSize / 4 {
		d.VEXTRACTF128(asm.U8(1), y(i), d.subvector(8, 16))
		d.emitBinary(ir.OpAdd, d.subvector(i, 16), d.subvector(8, 16), d.subvector(i, 16))
		d.VMOVUPS(d.subvector(i, 16), asm.Mem{Base: d.dst, Disp: 16 * i})
	}
}
