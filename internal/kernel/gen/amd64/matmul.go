package amd64

import (
	asm "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

const matMulRows = 6

// A stripEmitter emits the loops over the columns for one count of rows.
type stripEmitter struct {
	*target
	rows                   int
	left, b, c             reg.Register // bytes to go, and where they start
	aRow, aCol, bRow, cRow reg.Register
	maskOffset             reg.Register // from an element of C to its ReLU mask
	vectors                int
	partial                bool // the last vector is not full
}

// emitMatMul computes strips of columns whose sums stay in registers.
func emitMatMul(t *target) {
	s := stripEmitter{target: t, left: t.loadParameter("width"), b: t.loadParameter("b"), c: t.loadParameter("c"),
		aRow: t.loadParameter("aRowStride"), aCol: t.loadParameter("aColumnStride"), bRow: t.loadParameter("bRowStride"), cRow: t.loadParameter("cRowStride")}
	s.maskOffset = t.loadParameter("mask")
	t.SUBQ(s.c, s.maskOffset)
	for s.rows = matMulRows; s.rows > 0; s.rows-- {
		fewer := t.newLabel("fewer")
		t.CMPQ(getArgumentAddress(t.Param("rowCount")), asm.U8(s.rows))
		t.JNE(fewer)
		for _, s.vectors = range []int{8, 4, 3, 2, 1} {
			// Only a single row needs eight sums to hide latency.
			freeCount := t.getRegisterCount() - s.rows*s.vectors - min(s.rows, s.vectors) - 1
			if freeCount < 0 || s.rows > 1 && s.vectors == 8 {
				continue
			}
			if s.emitFullStrips(); freeCount > 0 { // on AVX2 the mask takes a register
				s.emitLastStrip()
			}
		}
		t.emitReturn()
		t.emitLabel(fewer)
	}
	t.RET()
}

// emitFullStrips computes strips while there is enough of each row left to fill one.
func (s stripEmitter) emitFullStrips() {
	step := s.vectors * s.getVectorBytes()
	s.emitWhile(s.left, step, step, func() {
		s.emitStrip()
		s.ADDQ(asm.U32(step), s.b)
		s.ADDQ(asm.U32(step), s.c)
	})
}

// emitLastStrip ends the rows with one strip, if they reach into its last vector.
func (s stripEmitter) emitLastStrip() {
	before, narrower := asm.U32((s.vectors-1)*s.getVectorBytes()), s.newLabel("narrower")
	s.CMPQ(s.left, before)
	s.JLE(narrower)
	s.SUBQ(before, s.left)
	s.setTailMask(s.left)
	s.partial = true
	s.emitStrip()
	s.emitReturn()
	s.emitLabel(narrower)
}

func (s stripEmitter) emitStrip() {
	s.emitInitialization()
	// The ReLU mask is rarely in cache, so it is prefetched.
	s.emitIf("mask", func() {
		s.forEachAccumulator(func(_ reg.Register, address asm.Mem, _ bool) { s.PREFETCHT0(s.getMaskAddress(address)) })
	})
	s.emitDepthLoop()
	s.emitEpilogue()
}

func (s stripEmitter) getMaskAddress(address asm.Mem) asm.Mem { return address.Idx(s.maskOffset, 1) }

func (s stripEmitter) isMasked(v int) bool { return s.partial && v == s.vectors-1 }

func (s stripEmitter) sum(row, v int) reg.Register { return s.vector(row*s.vectors + v) }

// scratch registers follow the sums.
func (s stripEmitter) scratch(i int) reg.Register { return s.sum(s.rows, i) }

// forEachAccumulator visits the sums with their addresses in C.
func (s stripEmitter) forEachAccumulator(visit func(sum reg.Register, address asm.Mem, masked bool)) {
	c := s.GP64()
	s.MOVQ(s.c, c)
	for row := range s.rows {
		for v := range s.vectors {
			visit(s.sum(row, v), asm.Mem{Base: c, Disp: v * s.getVectorBytes()}, s.isMasked(v))
		}
		s.ADDQ(s.cRow, c)
	}
}

// emitInitialization sets the sums to C, the bias or zero.
func (s stripEmitter) emitInitialization() {
	zero, done := s.newLabel("zero"), s.newLabel("started")
	s.emitIf("accumulate", func() {
		s.forEachAccumulator(func(sum reg.Register, address asm.Mem, masked bool) { s.emitLoad(address, sum, masked) })
		s.JMP(done)
	})
	bias := s.loadParameter("bias")
	s.TESTQ(bias, bias)
	s.JZ(zero)
	for i := range s.rows * s.vectors {
		s.emitBroadcast(asm.Mem{Base: bias, Disp: i / s.vectors * s.ElementSize}, s.vector(i))
	}
	s.JMP(done)
	s.emitLabel(zero)
	for i := range s.rows * s.vectors {
		s.emitZero(s.vector(i))
	}
	s.emitLabel(done)
}

func (s stripEmitter) emitDepthLoop() {
	depth, b := s.loadParameter("depth"), s.GP64()
	a := []reg.Register{s.loadParameter("a")} // one pointer per three rows
	if s.rows > 3 {
		a = append(a, s.GP64())
		s.LEAQ(asm.Mem{Base: a[0], Index: s.aRow, Scale: 2}, a[1])
		s.ADDQ(s.aRow, a[1])
	}
	s.MOVQ(s.b, b)
	top, end := s.newLabel("term"), s.newLabel("summed")
	s.TESTQ(depth, depth)
	s.JZ(end)
	s.emitLabel(top)
	s.emitOuterProduct(a, b)
	for _, pointer := range a {
		s.ADDQ(s.aCol, pointer)
	}
	s.ADDQ(s.bRow, b)
	s.DECQ(depth)
	s.JNZ(top)
	s.emitLabel(end)
}

// emitOuterProduct adds one outer product. The shorter side stays in registers while the
// longer passes through one.
func (s stripEmitter) emitOuterProduct(a []reg.Register, b reg.Register) {
	fetchRow := func(row int, to reg.Register) {
		address := asm.Mem{Base: a[row/3]}
		if row%3 > 0 {
			address.Index, address.Scale = s.aRow, uint8(row%3)
		}
		s.emitBroadcast(address, to)
	}
	fetchVector := func(v int, to reg.Register) {
		s.emitLoad(asm.Mem{Base: b, Disp: v * s.getVectorBytes()}, to, s.isMasked(v))
	}
	residentCount, streamedCount, loadResident, loadStreamed, sum := s.rows, s.vectors, fetchRow, fetchVector, s.sum
	if s.vectors <= s.rows {
		residentCount, streamedCount, loadResident, loadStreamed = streamedCount, residentCount, loadStreamed, loadResident
		sum = func(v, row int) reg.Register { return s.sum(row, v) }
	}
	for i := range residentCount {
		loadResident(i, s.scratch(i))
	}
	for j := range streamedCount {
		loadStreamed(j, s.scratch(residentCount))
		for i := range residentCount {
			s.emitFusedIntoAddend(ir.OpFMA, s.scratch(i), s.scratch(residentCount), sum(i, j))
		}
	}
}

func (s stripEmitter) emitEpilogue() {
	zero, mask := s.scratch(0), s.scratch(1)
	s.emitZero(zero)
	s.emitIf("mask", func() {
		s.forEachAccumulator(func(sum reg.Register, address asm.Mem, masked bool) {
			s.emitLoad(s.getMaskAddress(address), mask, masked)
			s.emitSelect(ir.OpSelectLess, zero, mask, sum, zero, mask)
			s.VMOVUPS(mask, sum)
		})
	})
	s.emitIf("relu", func() {
		for i := range s.rows * s.vectors {
			s.emitBinary(ir.OpMax, s.vector(i), zero, s.vector(i))
		}
	})
	s.forEachAccumulator(s.emitStore)
}
