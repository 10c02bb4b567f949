package interpreter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// kernelTemplate stores each thread's %r0. %r1 is the thread index, %d1 the
// address of its output, and %r2 the address of its word of shared memory.
const kernelTemplate = `.version 7.0
.target sm_80
.address_size 64
.visible .entry test(.param .u64 output) {
	.reg .b32 %%r<16>; .reg .b64 %%d<4>; .reg .pred %%p<2>;
	.shared .align 16 .b8 tile[256];
	ld.param.u64 %%d0, [output];
	mov.u32 %%r1, %%tid.x;
	mad.wide.u32 %%d1, %%r1, 4, %%d0;
	mov.u32 %%r2, tile;
	mad.lo.u32 %%r2, %%r1, 4, %%r2;
	%s
	st.global.b32 [%%d1], %%r0;
DONE:
	ret;
}`

const testThreadCount = 64

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func runKernel(body string) ([]uint32, error) {
	device := must(NewDriver().OpenDevice(0))
	f, err := must(device.LoadModule(fmt.Sprintf(kernelTemplate, body))).GetFunction("test")
	if err != nil {
		return nil, err
	}
	memory, stream := must(device.AllocateHost(4*testThreadCount)), must(device.CreateStream())
	config := driver.LaunchConfig{Grid: [3]int{1}, Block: [3]int{testThreadCount}}
	err = errors.Join(stream.Launch(f, config, []uint64{uint64(memory.Pointer)}), stream.Synchronize())
	output := make([]uint32, testThreadCount)
	must(binary.Decode(memory.Bytes, binary.LittleEndian, output))
	return output, err
}

func TestScalarInstructions(t *testing.T) {
	for body, expected := range map[string]uint32{
		"shr.s32 %r0, -8, 40;":                                    math.MaxUint32,
		"shr.u32 %r0, -8, 1;":                                     0x7ffffffc,
		"shl.b32 %r0, 1, 32;":                                     0,
		"mul.hi.s32 %r0, -2, 3;":                                  math.MaxUint32,
		"mul.wide.s32 %d2, -2, 3; mov.b64 {%r3, %r0}, %d2;":       math.MaxUint32,
		"mul.wide.u32 %d2, -2, 3; mov.b64 {%r3, %r0}, %d2;":       2,
		"rem.s32 %r0, 7, -2;":                                     1,
		"max.f32 %r0, 0f7FC00000, 2.0;":                           0x40000000,
		"copysign.f32 %r0, -1.0, 2.0;":                            0xc0000000,
		"ex2.approx.ftz.f32 %r0, -130.0;":                         0,
		"ex2.approx.f32 %r0, -130.0;":                             1 << 19,
		"cvt.rni.s32.f32 %r0, 2.5;":                               2,
		"cvt.rzi.s32.f32 %r0, 1e20;":                              math.MaxInt32,
		"cvt.rn.bf16x2.f32 %r0, 0f3F818000, 0f40008000;":          0x3f824000,
		"setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0,1,0,%p0;": 0,
		"setp.neu.f32 %p0, 0f7FC00000,1.0; selp.b32 %r0,1,0,%p0;": 1,
		// (1+2⁻¹²)² + 2⁻⁸⁰ is just above a tie, which rounding twice would resolve downwards.
		"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, 0f17800000;": 0x3f801001,
	} {
		if output, err := runKernel(body); err != nil || output[0] != expected {
			t.Errorf("%s gives %#x, %v; expected %#x", body, output[:min(1, len(output))], err, expected)
		}
	}
}

func TestThreadInteractions(t *testing.T) {
	for _, c := range []struct {
		name, body  string
		getExpected func(thread uint32) uint32
	}{
		{"butterfly", "shfl.sync.bfly.b32 %r0, %r1, 5, 31, -1;", func(i uint32) uint32 { return i ^ 5 }},
		{"down", "shfl.sync.down.b32 %r0, %r1, 1, 31, -1;", func(i uint32) uint32 { return min(i+1, i|31) }},
		{"up", "shfl.sync.up.b32 %r0, %r1, 1, 0, -1;", func(i uint32) uint32 { return max(i, i&32+1) - 1 }},
		{"segments", "shfl.sync.idx.b32 %r0, %r1, 2, 0x181f, -1;", func(i uint32) uint32 { return i&^7 + 2 }},
		{"ballot", "setp.lt.u32 %p0, %r1, 35; vote.sync.ballot.b32 %r0, %p0, -1;", func(i uint32) uint32 { return [2]uint32{allLanes, 7}[i/32] }},
		{"barrier", "st.shared.b32 [%r2], %r1; bar.sync 0; xor.b32 %r2, %r2, 128; ld.shared.b32 %r0, [%r2];", func(i uint32) uint32 { return i ^ 32 }},
		{"reconvergence", `mov.b32 %r0, 0; mov.b32 %r3, 0;
			LOOP: setp.ge.u32 %p0, %r3, %r1; @%p0 bra END; add.u32 %r3, %r3, 1; add.u32 %r0, %r0, %r3; bra LOOP;
			END: shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;`, func(i uint32) uint32 { return (i ^ 1) * (i ^ 1 + 1) / 2 }},
		// Element (r, c) of the matrix is 8r + c.
		{"ldmatrix", `mad.lo.u32 %r3, %r1, 0x20002, 0x10000; st.shared.b32 [%r2], %r3; bar.sync 0;
			mov.b32 %r3, %laneid; shl.b32 %r3, %r3, 4; ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [%r3];`,
			func(i uint32) uint32 { return (16*(i%4)+i%32/4)*0x10001 + 8<<16 }},
		// A has 1 in columns 0 to 3 and 0 elsewhere; rows 0 to 3 of B hold the lane index.
		{"mma", `mov.b32 %r4, %laneid; cvt.rn.f32.u32 %r4, %r4; mov.f32 %r5, 1.0; mov.f32 %r6, 0.0;
			mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%r7,%r8,%r9,%r10}, {%r5,%r5,%r6,%r6}, {%r4,%r5}, {%r6,%r5,%r6,%r6};
			cvt.rzi.u32.f32 %r0, %r8;`, func(i uint32) uint32 { return 16*(2*(i%4)+1) + 6 + 1 }},
	} {
		output, err := runKernel(c.body)
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
			continue
		}
		for thread, actual := range output {
			if expected := c.getExpected(uint32(thread)); actual != expected {
				t.Errorf("%s: thread %d has %#x, expected %#x", c.name, thread, actual, expected)
				break
			}
		}
	}
}

func TestFaultsAreReported(t *testing.T) {
	for body, expected := range map[string]string{
		"mov.b32 %r0, 0; st.global.b32 [%d1+4], %r1;":                           "out of bounds",
		"st.global.b32 [%d1+-4], %r1;":                                          "out of bounds",
		"st.shared.b32 [%r2+256], %r1;":                                         "out of bounds",
		"st.global.v2.b32 [%d1], {%r1, %r1};":                                   "misaligned",
		"ld.global.b32 %r0, [%d1];":                                             "uninitialised read of memory",
		"ld.shared.b32 %r0, [%r2];":                                             "uninitialised read of memory",
		"setp.ne.u32 %p0, %r1, 7; @%p0 mov.b32 %r0, 1;":                         "uninitialised read of register %r0 in lane 7",
		"st.shared.b32 [%r2], %r1; ld.shared.b32 %r0, [tile];":                  "data race",
		"st.shared.b32 [tile], %r1;":                                            "data race",
		"setp.lt.u32 %p0, %r1, 32; @%p0 bra DONE; bar.sync 0;":                  "divergent barrier",
		"setp.lt.u32 %p0, %r1, 5; @%p0 bar.sync 0;":                             "divergent barrier",
		"setp.lt.u32 %p0, %r1, 5; @%p0 shfl.sync.idx.b32 %r0, %r1, 0, 31, -1;":  "divergent collective",
		"setp.eq.u32 %p0, %r1, 5; @%p0 ret; shfl.sync.idx.b32 %r0,%r1,5,31,-1;": "inactive lane 5",
		"add.rz.f32 %r0, 1.0, 2.0;":                                             "unsupported modifier .rz",
		"mov.b32 %r0, %r16;":                                                    "neither a declared register",
		// The write races with the other warp's earlier read.
		"st.shared.b32 [%r2], %r1; bar.sync 0; ld.shared.b32 %r0, [tile+252]; st.shared.b32 [%r2], %r1;": "data race",
	} {
		if _, err := runKernel(body); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s gives error %v, expected %q", body, err, expected)
		}
	}
}

func TestGraphRunsOnlyWhenReplayedAndSynchronized(t *testing.T) {
	device := must(NewDriver().OpenDevice(0))
	memory, stream := must(device.AllocateHost(4)), must(device.CreateStream())
	clear(memory.Bytes)
	f := must(must(device.LoadModule(fmt.Sprintf(kernelTemplate, "mov.b32 %r0, 7;"))).GetFunction("test"))
	config := driver.LaunchConfig{Grid: [3]int{1}, Block: [3]int{1}}
	graph := must(device.CreateGraph([]driver.GraphNode{{Function: f, Config: config, Arguments: []uint64{uint64(memory.Pointer)}}}))
	if err := errors.Join(stream.Synchronize(), stream.Replay(graph)); err != nil || memory.Bytes[0] != 0 {
		t.Fatalf("before synchronization: byte = %d, error = %v", memory.Bytes[0], err)
	}
	if err := stream.Synchronize(); err != nil || memory.Bytes[0] != 7 {
		t.Errorf("after synchronization: byte = %d, error = %v", memory.Bytes[0], err)
	}
	if _, err := device.Allocate(2 << 30); !errors.Is(err, driver.ErrOutOfMemory) {
		t.Errorf("allocation error = %v, expected ErrOutOfMemory", err)
	}
}
