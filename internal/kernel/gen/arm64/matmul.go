package arm64

import (
	"fmt"
	"slices"
)

// The vector registers of a tile: the accumulators by rows, then one element of
// a per row, then two vectors of b.
const (
	maxTileRows         = 6
	maxAccumulatorCount = 24
	firstARegister      = maxAccumulatorCount
	firstBRegister      = firstARegister + maxTileRows
)

// A tileEmitter emits one tile of c, whose sums stay in registers for the whole depth.
type tileEmitter struct {
	*assembler
	chunk
	rowCount int

	aRows                                 []register
	b, c, mask                            register // at the tile's first column
	aColumnStride, bRowStride, cRowStride register
	bias, hasMask, accumulate, relu       register
	counter, aOffset, pointer             register // temporaries
}

func emitMatMul(a *assembler) {
	t := tileEmitter{
		assembler: a, aRows: []register{a.loadParameter("a")}, b: a.loadParameter("b"), c: a.loadParameter("c"), mask: a.loadParameter("mask"),
		aColumnStride: a.loadParameter("aColumnStride"), bRowStride: a.loadParameter("bRowStride"), cRowStride: a.loadParameter("cRowStride"),
		bias: a.loadParameter("bias"), hasMask: a.loadParameter("mask"), accumulate: a.loadFlag("accumulate"), relu: a.loadFlag("relu"),
		counter: a.allocateRegister(), aOffset: a.allocateRegister(), pointer: a.allocateRegister(),
	}
	rowCount, remaining, aRowStride := a.loadParameter("rowCount"), a.loadParameter("width"), a.loadParameter("aRowStride")
	done := a.newLabel("done")
	for t.rowCount = 1; t.rowCount <= maxTileRows; t.rowCount++ {
		if t.rowCount > 1 {
			t.aRows = append(t.aRows, a.allocateRegister())
			a.emit("ADD", aRowStride, t.aRows[t.rowCount-2], t.aRows[t.rowCount-1])
		}
		next := a.newLabel("moreRows")
		a.emit("CMP", t.rowCount, rowCount)
		a.emit("BNE", next)
		vectorCounts := slices.DeleteFunc([]int{16, 8, 4, 2, 1}, func(count int) bool { return count*t.rowCount > maxAccumulatorCount })
		a.emitChunkLoops(remaining, vectorCounts, func(c chunk) {
			t.chunk = c
			t.emitInitialization()
			t.emitDepthLoop()
			t.emitEpilogue()
			a.emitAdvance(c.getSize(), t.b, t.c, t.mask)
		})
		a.emit("B", done)
		a.emitLabel(next)
	}
	a.emitLabel(done)
}

func (t tileEmitter) getAccumulator(row, vector int) int { return row*t.vectorCount + vector }

// forEachRow points t.pointer at each row of a tile with the layout of c.
func (t tileEmitter) forEachRow(base register, visit func(row int)) {
	t.emit("MOVD", base, t.pointer)
	for row := range t.rowCount {
		if row > 0 {
			t.emit("ADD", t.cRowStride, t.pointer)
		}
		visit(row)
	}
}

// emitInitialization sets the accumulators to c, the bias or zero.
func (t tileEmitter) emitInitialization() {
	done := t.newLabel("initialized")
	t.emitIf(t.accumulate, func() {
		t.forEachRow(t.c, func(row int) { t.emitChunkLoad(t.chunk, t.pointer, 0, t.getAccumulator(row, 0)) })
		t.emit("B", done)
	})
	t.emitIf(t.bias, func() {
		for row := range t.rowCount {
			t.emit("ADD", row*t.getElementSize(), t.bias, t.pointer)
			t.emitBroadcast(t.pointer, t.getAccumulator(row, 0))
			for vector := range t.vectorCount {
				t.emitMove(t.getAccumulator(row, 0), t.getAccumulator(row, vector))
			}
		}
		t.emit("B", done)
	})
	for i := range t.rowCount * t.vectorCount {
		t.emitZero(i)
	}
	t.emitLabel(done)
}

// emitDepthLoop adds one outer product per iteration.
func (t tileEmitter) emitDepthLoop() {
	t.emit("MOVD", t.arguments["depth"], t.counter)
	t.emit("MOVD", t.b, t.pointer)
	t.emit("MOVD", "ZR", t.aOffset)
	t.emitWhile(t.counter, 1, func() {
		for row, base := range t.aRows {
			t.emitLoad(t.getElementSize(), fmt.Sprintf("(%s)(%s)", base, t.aOffset), firstARegister+row)
		}
		pair := chunk{min(2, t.vectorCount), t.bytesPerVector}
		for vector := range t.vectorCount {
			if vector%2 == 0 {
				t.emitChunkLoad(pair, t.pointer, vector*vectorBytes, firstBRegister)
			}
			for row := range t.rowCount {
				t.emitMultiplyAddByElement(firstBRegister+vector%2, firstARegister+row, t.getAccumulator(row, vector))
			}
		}
		t.emit("ADD", t.aColumnStride, t.aOffset)
		t.emit("ADD", t.bRowStride, t.pointer)
	})
}

// emitMultiplyAddByElement adds vector times the first lane of element to sum, which
// saves a broadcast. Go's assembler lacks this form of FMLA, so it is encoded here.
func (a *assembler) emitMultiplyAddByElement(vector, element, sum int) {
	encoding := a.Select(0x4f801000, 0x4fc01000) | element<<16 | vector<<5 | sum
	a.emit("WORD", fmt.Sprintf("$%#x // VFMLA %s, %s, %s", encoding, a.formatFirstLane(element), a.formatLanes(vector), a.formatLanes(sum)))
}

func (t tileEmitter) emitEpilogue() {
	const scratch = firstARegister
	t.emitIf(t.hasMask, func() {
		t.forEachRow(t.mask, func(row int) {
			for vector := range t.vectorCount {
				t.emitLoad(t.bytesPerVector, formatAddress(t.pointer, vector*vectorBytes), scratch)
				t.emit("VFCMGT", "$(0.0)", t.formatLanes(scratch), t.formatLanes(scratch))
				t.emitBitwise("VAND", t.getAccumulator(row, vector), scratch, t.getAccumulator(row, vector))
			}
		})
	})
	t.emitIf(t.relu, func() {
		t.emitZero(scratch)
		for i := range t.rowCount * t.vectorCount {
			t.emitLanewise("VFMAX", i, scratch, i)
		}
	})
	t.forEachRow(t.c, func(row int) { t.emitChunkStore(t.chunk, t.getAccumulator(row, 0), t.pointer) })
}
