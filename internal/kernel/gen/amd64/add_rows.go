package amd64

import (
	asm "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

func emitAddRows(t *target) {
	n, width, gathered, table := t.loadParameter("n"), t.loadParameter("width"), t.loadParameter("gathered"), t.loadParameter("table")
	rows, weights, remaining, picked, offset := t.loadParameter("rows"), t.loadParameter("weights"), t.GP64(), t.GP64(), t.GP64()
	t.setRowTailMask(width, remaining)
	loop := func(to, from reg.Register) {
		add := func(masked bool) {
			t.emitLoad(asm.Mem{Base: from, Index: offset, Scale: 1}, t.vector(1), masked)
			t.emitLoad(asm.Mem{Base: to, Index: offset, Scale: 1}, t.vector(2), masked)
			t.emitFusedIntoAddend(ir.OpFMA, t.vector(0), t.vector(1), t.vector(2))
			t.emitStore(t.vector(2), asm.Mem{Base: to, Index: offset, Scale: 1}, masked)
			t.ADDQ(asm.U8(t.getVectorBytes()), offset)
		}
		t.emitWhile(n, 1, 1, func() {
			t.emitBroadcast(asm.Mem{Base: weights}, t.vector(0))
			t.MOVQ(asm.Mem{Base: rows}, picked)
			t.IMULQ(width, picked)
			t.ADDQ(table, picked)
			t.XORQ(offset, offset)
			t.emitRowLoop(width, remaining, add)
			t.ADDQ(width, gathered)
			t.ADDQ(asm.U8(8), rows)
			t.ADDQ(asm.U8(t.ElementSize), weights)
		})
	}
	t.emitIf("scatter", func() { loop(picked, gathered) })
	loop(gathered, picked) // has no rows remaining after a scatter
	t.emitReturn()
}
