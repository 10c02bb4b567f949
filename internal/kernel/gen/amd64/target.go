package amd64

import (
	"fmt"
	"go/types"
	"math"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	asm "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/lower"
	"github.com/sinkflow/sinkflow/internal/kernel/gen/source"
)

// A target emits instructions for one variant. This file holds the differences
// between variants.
type target struct {
	*build.Context
	source.Variant
	lower.Precision
	constants  *constantPool
	labelCount int
}

func (t *target) isAVX512() bool { return t.InstructionSet == "AVX512" }

// selectByISA returns the alternative for the target's instruction set.
func (t *target) selectByISA[C any](avx2, avx512 C) C {
	if t.isAVX512() {
		return avx512
	}
	return avx2
}

func (t *target) getVectorBytes() int   { return t.selectByISA(32, 64) }
func (t *target) getRegisterCount() int { return t.selectByISA(16, 32) }

func (t *target) vector(i int) reg.Register { return t.subvector(i, t.getVectorBytes()) }

// subvector is the low bytes of vector register i.
func (t *target) subvector(i, bytes int) reg.Register {
	return reg.Vector.Lookup(reg.Index(i), map[int]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[bytes])
}

func (t *target) newLabel(name string) asm.LabelRef {
	t.labelCount++
	return asm.LabelRef(fmt.Sprint(name, t.labelCount))
}

func (t *target) emitLabel(l asm.LabelRef) { t.Label(string(l)) }

// emitWhile repeats body as long as counter is at least minimum, subtracting step
// after each iteration.
func (t *target) emitWhile(counter reg.Register, minimum, step int, body func()) {
	top, end := t.newLabel("loop"), t.newLabel("end")
	t.CMPQ(counter, asm.U32(minimum))
	t.JL(end)
	t.emitLabel(top)
	body()
	t.SUBQ(asm.U32(step), counter)
	t.CMPQ(counter, asm.U32(minimum))
	t.JGE(top)
	t.emitLabel(end)
}

// emitIf emits code that runs only if the parameter name is true, or a non-nil pointer.
func (t *target) emitIf(name string, emit func()) {
	skip, param, compare := t.newLabel("skip"), t.Param(name), t.CMPQ
	if b, err := param.Resolve(); err == nil && b.Type.Kind() == types.Bool {
		compare = t.CMPB
	}
	compare(getArgumentAddress(param), asm.U8(0))
	t.JE(skip)
	emit()
	t.emitLabel(skip)
}

// loadParameter loads a parameter into a new register.
func (t *target) loadParameter(name string) reg.Register { return t.Load(t.Param(name), t.GP64()) }

func (t *target) emitZero(r reg.Register) { t.emitBinary(ir.OpXor, r, r, r) }

// getArgumentAddress is the address of a parameter or result.
func getArgumentAddress(c gotypes.Component) asm.Mem {
	b, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return b.Addr
}

func (t *target) emitBroadcast(from asm.Mem, to reg.Register) {
	t.Select(t.VBROADCASTSS, t.VBROADCASTSD)(from, to)
}

func (t *target) emitConstant(bits uint64, to reg.Register) {
	t.emitBroadcast(t.constants.getAddress(bits), to)
}

// emitBinary sets to = a ∘ b. Of max and min, a NaN on either side gives a.
func (t *target) emitBinary(op ir.Op, a, b, to asm.Op) {
	forms := map[ir.Op][2]func(...asm.Op){
		ir.OpAdd: {t.VADDPS, t.VADDPD}, ir.OpSub: {t.VSUBPS, t.VSUBPD},
		ir.OpMul: {t.VMULPS, t.VMULPD}, ir.OpDiv: {t.VDIVPS, t.VDIVPD},
		ir.OpMax: {t.VMAXPS, t.VMAXPD}, ir.OpMin: {t.VMINPS, t.VMINPD},
		ir.OpAnd: {t.VANDPS, t.VANDPD}, ir.OpXor: {t.VXORPS, t.VXORPD},
		ir.OpAddBits: {t.VPADDD, t.VPADDQ},
	}[op]
	if op == ir.OpMax || op == ir.OpMin {
		a, b = b, a
	}
	t.Select(forms[0], forms[1])(b, a, to)
}

// emitFusedIntoAddend sets c = a·b + c (fma), a·b - c (fms) or c - a·b (fnma).
func (t *target) emitFusedIntoAddend(op ir.Op, a, b, c asm.Op) {
	map[ir.Op]func(...asm.Op){
		ir.OpFMA:  t.Select(t.VFMADD231PS, t.VFMADD231PD),
		ir.OpFMS:  t.Select(t.VFMSUB231PS, t.VFMSUB231PD),
		ir.OpFNMA: t.Select(t.VFNMADD231PS, t.VFNMADD231PD),
	}[op](b, a, c)
}

// emitFusedIntoFactor is emitFusedIntoAddend with the result in a.
func (t *target) emitFusedIntoFactor(op ir.Op, a, b, c asm.Op) {
	map[ir.Op]func(...asm.Op){
		ir.OpFMA:  t.Select(t.VFMADD213PS, t.VFMADD213PD),
		ir.OpFMS:  t.Select(t.VFMSUB213PS, t.VFMSUB213PD),
		ir.OpFNMA: t.Select(t.VFNMADD213PS, t.VFNMADD213PD),
	}[op](c, b, a)
}

var comparisonPredicates = map[ir.Op]asm.U8{ir.OpSelectEqual: 0x00, ir.OpSelectLess: 0x11, ir.OpSelectLessEqual: 0x12}

// emitSelect sets to = then where a and b satisfy the comparison, else otherwise.
// to must differ from then and otherwise.
func (t *target) emitSelect(comparison ir.Op, a, b, then, otherwise, to asm.Op) {
	mask := t.selectByISA[asm.Op](to, reg.K2)
	t.Select(t.VCMPPS, t.VCMPPD)(comparisonPredicates[comparison], b, a, mask)
	t.emitBlend(mask, then, otherwise, to)
}

func (t *target) emitBlend(mask, then, otherwise, to asm.Op) {
	if t.isAVX512() {
		t.Select(t.VBLENDMPS, t.VBLENDMPD)(then, otherwise, mask, to)
	} else {
		t.Select(t.VBLENDVPS, t.VBLENDVPD)(mask, then, otherwise, to)
	}
}

// getTailMask selects the lanes of a partial vector. On AVX2 it takes the last
// vector register.
func (t *target) getTailMask() asm.Op { return t.selectByISA[asm.Op](reg.Y15, reg.K1) }

// setTailMask selects as many lanes as fill the given bytes, or all of them.
func (t *target) setTailMask(bytes reg.Register) {
	skip, table := t.GP64(), t.GP64()
	t.XORQ(table, table)
	t.MOVQ(asm.U32(t.getVectorBytes()), skip)
	t.SUBQ(bytes, skip)
	t.CMOVQLT(table, skip)
	t.LEAQ(t.constants.getMaskTable().Offset(64-t.getVectorBytes()), table)
	t.VMOVUPS(asm.Mem{Base: table, Index: skip, Scale: 1}, t.vector(15))
	if t.isAVX512() {
		t.Select(t.VPMOVD2M, t.VPMOVQ2M)(t.vector(15), reg.K1)
	}
}

// setRowTailMask selects the lanes of the partial vector that ends a row of width bytes.
func (t *target) setRowTailMask(width, scratch reg.Register) {
	t.MOVQ(width, scratch)
	t.ANDQ(asm.U8(t.getVectorBytes()-1), scratch)
	t.setTailMask(scratch)
}

// emitRowLoop runs body for each vector of a row of width bytes, after setRowTailMask.
func (t *target) emitRowLoop(width, scratch reg.Register, body func(masked bool)) {
	t.MOVQ(width, scratch)
	t.emitWhile(scratch, t.getVectorBytes(), t.getVectorBytes(), func() { body(false) })
	t.emitWhile(scratch, 1, t.getVectorBytes(), func() { body(true) })
}

// emitLoad reads a vector. If masked, the lanes past the end are zero and their
// memory is not touched.
func (t *target) emitLoad(from asm.Mem, to reg.Register, masked bool) {
	switch {
	case !masked:
		t.VMOVUPS(from, to)
	case t.isAVX512():
		t.Select(t.VMOVUPS_Z, t.VMOVUPD_Z)(from, t.getTailMask(), to)
	default:
		t.Select(t.VMASKMOVPS, t.VMASKMOVPD)(from, t.getTailMask(), to)
	}
}

func (t *target) emitStore(from reg.Register, to asm.Mem, masked bool) {
	switch {
	case !masked:
		t.VMOVUPS(from, to)
	case t.isAVX512():
		t.Select(t.VMOVUPS, t.VMOVUPD)(from, t.getTailMask(), to)
	default:
		t.Select(t.VMASKMOVPS, t.VMASKMOVPD)(from, t.getTailMask(), to)
	}
}

// emitHorizontalReduce combines the lanes of register i into its first, using register scratch.
func (t *target) emitHorizontalReduce(op ir.Op, i, scratch int) {
	if t.isAVX512() {
		t.VEXTRACTF64X4(asm.U8(1), t.subvector(i, 64), t.subvector(scratch, 32))
		t.emitBinary(op, t.subvector(i, 32), t.subvector(scratch, 32), t.subvector(i, 32))
	}
	x, other := t.subvector(i, 16), t.subvector(scratch, 16)
	if t.isAVX512() {
		t.VEXTRACTF32X4(asm.U8(1), t.subvector(i, 32), other)
	} else {
		t.VEXTRACTF128(asm.U8(1), t.subvector(i, 32), other)
	}
	t.emitBinary(op, x, other, x)
	for _, order := range t.Select([]asm.U8{0x4e, 0xb1}, []asm.U8{0x4e}) {
		t.VPERMILPS(order, x, other)
		t.emitBinary(op, x, other, x)
	}
}

func (t *target) emitReturn() {
	t.VZEROUPPER()
	t.RET()
}

// A constantPool is the read-only data of one assembly file.
type constantPool struct {
	ctx     *build.Context
	base    asm.Mem
	offsets map[uint64]int
}

// newConstantPool starts the data with 64 set bytes and 64 clear ones, from
// which a window gives any tail mask.
func newConstantPool(ctx *build.Context) *constantPool {
	p := &constantPool{ctx, ctx.StaticGlobal("constants"), map[uint64]int{}}
	ctx.DataAttributes(attr.RODATA | attr.NOPTR)
	for i := range 16 {
		ctx.AddDatum(8*i, asm.U64(math.MaxUint64*uint64(1-i/8)))
	}
	return p
}

func (p *constantPool) getMaskTable() asm.Mem { return p.base }

func (p *constantPool) getAddress(bits uint64) asm.Mem {
	if _, ok := p.offsets[bits]; !ok {
		p.offsets[bits] = 128 + 8*len(p.offsets)
		p.ctx.AddDatum(p.offsets[bits], asm.U64(bits))
	}
	return p.base.Offset(p.offsets[bits])
}
