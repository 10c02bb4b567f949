package interpreter

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
)

// An address is an operand of the form [base] or [base+offset].
type address struct {
	base   int
	offset uint64
}

func (s *statement) addAddress(operand string) address {
	base, offset, hasOffset := strings.Cut(strings.Trim(operand, "[]"), "+")
	a := address{base: s.addSources(base, "u64")[0]}
	if hasOffset {
		a.offset = parseLiteral(strings.TrimSpace(offset), "s64")
	}
	return a
}

// resolve returns the memory that one lane accesses, which must be aligned to its size.
func (a address) resolve(w *warp, lane, byteCount int, isShared, isWrite bool) []byte {
	location := w.registers[a.base][lane] + a.offset
	if location&uint64(byteCount-1) != 0 {
		raiseFault("misaligned access of %d bytes at %#x in lane %d", byteCount, location, lane)
	}
	if isShared {
		return w.resolveShared(location, byteCount, lane, isWrite)
	}
	return w.block.device.resolveAddress(location, byteCount)
}

func loadWord(memory []byte) uint64 {
	word := binary.LittleEndian.Uint32(memory)
	if word == poisonWord {
		raiseFault("uninitialised read of memory")
	}
	return uint64(word)
}

// decodeAccess decodes ld and st of 32- and 64-bit elements. Cache hints have no
// effect on the result.
func (s *statement) decodeAccess() {
	s.requireOperands(2)
	s.opcode.requireModifiers("param", "global", "shared", "v2", "v4", "nc", "ca", "cg", "cs", "wb", "wt")
	isWrite, isShared, elementBytes := s.opcode[0] == "st", s.opcode.has("shared"), getTypeBits(s.opcode.getType())/8
	if s.opcode.has("param") && !isWrite {
		s.decodeParameterLoad()
		return
	}
	if !isShared && !s.opcode.has("global") || elementBytes < 4 {
		raiseFault("only .global and .shared accesses of 32- or 64-bit elements are supported")
	}
	var a address
	var registers []int
	if isWrite {
		a, registers = s.addAddress(s.operands[0]), s.addSources(s.operands[1], s.opcode.getType())
	} else {
		registers, a = s.addDestinations(s.operands[0]), s.addAddress(s.operands[1])
	}
	s.execute = func(w *warp, mask uint32) {
		for ; mask != 0; mask &= mask - 1 {
			lane := bits.TrailingZeros32(mask)
			memory := a.resolve(w, lane, elementBytes*len(registers), isShared, isWrite)
			for i, register := range registers {
				switch value, element := &w.registers[register][lane], memory[i*elementBytes:]; {
				case isWrite && elementBytes == 4:
					binary.LittleEndian.PutUint32(element, uint32(*value))
				case isWrite:
					binary.LittleEndian.PutUint64(element, *value)
				case elementBytes == 4:
					*value = loadWord(element)
				default: // the low word of a float64 can hold any pattern
					*value = loadWord(element[4:])<<32 | uint64(binary.LittleEndian.Uint32(element))
				}
			}
		}
	}
}

func (s *statement) decodeParameterLoad() {
	d, index := s.addDestinations(s.operands[0])[0], slices.Index(s.parameters, strings.Trim(s.operands[1], "[]"))
	if index < 0 {
		raiseFault("%s is not a scalar parameter", s.operands[1])
	}
	s.execute = func(w *warp, mask uint32) {
		for lane := range w.scratch {
			w.scratch[lane] = w.block.arguments[index]
		}
		w.storeLanes(d, &w.scratch, mask)
	}
}

// decodeMove decodes mov, including packing two halves and unpacking them. A
// global address is its own generic address, so cvta is a move too.
func (s *statement) decodeMove() {
	s.requireOperands(2)
	s.opcode.requireModifiers("to", "global")
	destinations, sources := s.addDestinations(s.operands[0]), s.addSources(s.operands[1], s.opcode.getType())
	if len(destinations)+len(sources) == 2 {
		s.compute = func(d, a, _, _ *lanes) { *d = *a }
		return
	}
	half := getTypeBits(s.opcode.getType()) / 2
	switch {
	case len(destinations)+len(sources) != 3:
		raiseFault("only vectors of two elements are supported")
	case len(sources) == 2:
		s.compute = mapLanes(func(low, high, _ uint64) uint64 { return low&(1<<half-1) | high<<half })
	default:
		s.execute = func(w *warp, mask uint32) {
			for i, d := range destinations {
				for lane, value := range &w.registers[sources[0]] {
					w.scratch[lane] = value >> (i * half)
				}
				w.storeLanes(d, &w.scratch, mask)
			}
		}
	}
}
