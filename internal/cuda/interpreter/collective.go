package interpreter

import (
	"math"
	"math/bits"
	"strings"
)

// requireMembers checks that exactly the live lanes of the member mask in this
// register execute a collective, and returns them.
func (w *warp) requireMembers(register int, mask uint32) uint32 {
	members := uint32(w.registers[register][bits.TrailingZeros32(mask)]) & w.live
	if mask != members {
		raiseFault("divergent collective: lanes %#x execute it, but its live members are %#x", mask, members)
	}
	return members
}

func requireFullWarp(mask uint32) {
	if mask != allLanes {
		raiseFault("divergent collective: only lanes %#x execute it", mask)
	}
}

// decodeBarrier decodes bar.warp.sync, and bar.sync for the whole block.
func (s *statement) decodeBarrier() {
	s.requireOperands(1)
	if !s.opcode.has("sync") {
		raiseFault("unsupported barrier")
	}
	if !s.opcode.has("warp") {
		s.control = controlBarrier
		return
	}
	members := s.addSources(s.operands[0], "b32")[0]
	s.execute = func(w *warp, mask uint32) {
		w.requireMembers(members, mask)
		w.epoch++
	}
}

// decodeShuffle decodes shfl.sync.mode.b32 d, a, b, c, members.
func (s *statement) decodeShuffle() {
	s.requireOperands(5)
	s.opcode.requireModifiers("sync", "up", "down", "bfly", "idx")
	d, mode := s.addDestinations(s.operands[0])[0], s.opcode[len(s.opcode)-2]
	for _, operand := range s.operands[1:] {
		s.addSources(operand, "b32")
	}
	sources := s.sources
	s.execute = func(w *warp, mask uint32) {
		w.requireMembers(sources[3], mask)
		for rest := mask; rest != 0; rest &= rest - 1 {
			lane := bits.TrailingZeros32(rest)
			source := getShuffleSource(mode, lane, int(w.registers[sources[1]][lane]&31), int(w.registers[sources[2]][lane]))
			if mask>>source&1 == 0 {
				raiseFault("uninitialised read: lane %d shuffles from inactive lane %d", lane, source)
			}
			w.scratch[lane] = w.registers[sources[0]][source]
		}
		w.storeLanes(d, &w.scratch, mask)
	}
}

// getShuffleSource returns the lane that lane reads; c packs the clamp and the segment mask.
func getShuffleSource(mode string, lane, b, c int) int {
	segmentMask := c >> 8 & 31
	minLane := lane & segmentMask
	maxLane := minLane | c&31&^segmentMask
	source := minLane | b&^segmentMask
	switch mode {
	case "up":
		if lane-b >= maxLane {
			return lane - b
		}
		return lane
	case "down":
		source = lane + b
	case "bfly":
		source = lane ^ b
	}
	if source <= maxLane {
		return source
	}
	return lane
}

// decodeVote decodes vote.sync.mode d, predicate, members.
func (s *statement) decodeVote() {
	s.requireOperands(3)
	s.opcode.requireModifiers("sync", "all", "any", "ballot")
	d, mode := s.addDestinations(s.operands[0])[0], s.opcode[len(s.opcode)-2]
	predicate, members := s.addSources(s.operands[1], "pred")[0], s.addSources(s.operands[2], "b32")[0]
	s.execute = func(w *warp, mask uint32) {
		ballot := packPredicate(&w.registers[predicate]) & w.requireMembers(members, mask)
		result := uint64(ballot)
		if mode != "ballot" {
			result = encodeBool(ballot == mask || mode == "any" && ballot != 0)
		}
		for lane := range w.scratch {
			w.scratch[lane] = result
		}
		w.storeLanes(d, &w.scratch, mask)
	}
}

// decodeLoadMatrix decodes ldmatrix. Lane 8i+r supplies the address of row r of
// the 8×8 matrix i, and lane 4r+c receives its elements (r, 2c) and (r, 2c+1), or
// with .trans (2c, r) and (2c+1, r).
func (s *statement) decodeLoadMatrix() {
	s.requireOperands(2)
	s.opcode.requireModifiers("sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared")
	destinations, a, transposed := s.addDestinations(s.operands[0]), s.addAddress(s.operands[1]), s.opcode.has("trans")
	s.execute = func(w *warp, mask uint32) {
		requireFullWarp(mask)
		var matrices [4][8][8]uint16
		for lane := range 8 * len(destinations) {
			memory, row := a.resolve(w, lane, 16, true, false), &matrices[lane/8][lane%8]
			for c := range 4 {
				word := loadWord(memory[4*c:])
				row[2*c], row[2*c+1] = uint16(word), uint16(word>>16)
			}
		}
		for i, d := range destinations {
			for lane := range warpSize {
				m, r, c := &matrices[i], lane/4, 2*(lane%4)
				if transposed {
					w.registers[d][lane] = uint64(m[c][r]) | uint64(m[c+1][r])<<16
				} else {
					w.registers[d][lane] = uint64(m[r][c]) | uint64(m[r][c+1])<<16
				}
			}
		}
	}
}

// decodeMatrixMultiply decodes mma, D = A·B + C, for A of 16×k and B of k×8. A
// register of A or B holds one tf32 element or two bf16 elements, adjacent in k.
func (s *statement) decodeMatrixMultiply() {
	s.requireOperands(4)
	elementCount := map[string]int{
		"sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32":  1,
		"sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32": 2,
	}[strings.Join(s.opcode[1:], ".")]
	d, a, b, c := s.addDestinations(s.operands[0]), s.addSources(s.operands[1], "b32"), s.addSources(s.operands[2], "b32"), s.addSources(s.operands[3], "f32")
	if elementCount == 0 || len(d) != 4 || len(a) != 4 || len(b) != 2 || len(c) != 4 {
		raiseFault("unsupported shape or types")
	}
	unpack := func(dst []float64, register uint64) {
		if elementCount == 1 {
			dst[0] = float64(math.Float32frombits(uint32(register) &^ 0x1fff))
		} else {
			dst[0], dst[1] = float64(math.Float32frombits(uint32(register)<<16)), float64(math.Float32frombits(uint32(register)&^0xffff))
		}
	}
	s.execute = func(w *warp, mask uint32) {
		requireFullWarp(mask)
		var rows [16][16]float64
		var columns [8][16]float64
		var results [4]lanes
		for lane := range warpSize {
			group, member := lane/4, lane%4
			for i, register := range a {
				unpack(rows[group+8*(i%2)][(member+4*(i/2))*elementCount:], w.registers[register][lane])
			}
			for i, register := range b {
				unpack(columns[group][(member+4*i)*elementCount:], w.registers[register][lane])
			}
		}
		for i, register := range c {
			for lane, value := range &w.registers[register] {
				sum, row, column := float64(fromBits[float32](value)), &rows[lane/4+8*(i/2)], &columns[2*(lane%4)+i%2]
				for k := range 8 * elementCount {
					sum += row[k] * column[k]
				}
				results[i][lane] = toBits(float32(sum))
			}
		}
		for i, register := range d {
			w.registers[register] = results[i]
		}
	}
}

// decodeDoubleMatrixMultiply decodes mma for float64 A of 8×4 and B of 4×8. Lane
// 4g+t holds A(g, t), B(t, g), and the columns 2t and 2t+1 of row g of C and D.
func (s *statement) decodeDoubleMatrixMultiply() {
	s.requireOperands(4)
	s.opcode.requireModifiers("sync", "aligned", "m8n8k4", "row", "col", "f64")
	d, a, b, c := s.addDestinations(s.operands[0]), s.addSources(s.operands[1], "f64"), s.addSources(s.operands[2], "f64"), s.addSources(s.operands[3], "f64")
	if len(d) != 2 || len(a) != 1 || len(b) != 1 || len(c) != 2 {
		raiseFault("unsupported shape")
	}
	s.execute = func(w *warp, mask uint32) {
		requireFullWarp(mask)
		var results [2]lanes
		for i, register := range c {
			for lane, value := range &w.registers[register] {
				sum, row, column := math.Float64frombits(value), w.registers[a[0]][lane&^3:], w.registers[b[0]][4*(2*(lane%4)+i):]
				for k := range 4 {
					sum = math.FMA(math.Float64frombits(row[k]), math.Float64frombits(column[k]), sum)
				}
				results[i][lane] = math.Float64bits(sum)
			}
		}
		w.registers[d[0]], w.registers[d[1]] = results[0], results[1]
	}
}
