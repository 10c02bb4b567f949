package interpreter

import (
	"math/bits"
	"slices"
	"unsafe"
)

type integer interface {
	int32 | uint32 | int64 | uint64
}

// mapLanes applies an integer function to every lane.
func mapLanes[I integer](f func(a, b, c I) I) laneFunc {
	return func(d, a, b, c *lanes) {
		for i := range d {
			d[i] = uint64(f(I(a[i]), I(b[i]), I(c[i])))
		}
	}
}

func encodeBool(value bool) uint64 {
	if value {
		return 1
	}
	return 0
}

// decodeArithmetic decodes the elementwise instructions of one type.
func (s *statement) decodeArithmetic() {
	typeName := s.opcode.getType()
	if s.opcode[0] == "selp" {
		s.setCompute(3, typeName, func(d, a, b, predicate *lanes) {
			for i := range d {
				d[i] = b[i] ^ (a[i]^b[i])&-(predicate[i]&1)
			}
		})
		return
	}
	var sourceCount int
	var compute laneFunc
	switch typeName {
	case "f32":
		sourceCount, compute = decodeFloat[float32](s.opcode)
	case "f64":
		sourceCount, compute = decodeFloat[float64](s.opcode)
	case "s32":
		sourceCount, compute = decodeInteger[int32](s.opcode)
	case "u32", "b32", "pred": // a predicate is the low bit
		sourceCount, compute = decodeInteger[uint32](s.opcode)
	case "s64":
		sourceCount, compute = decodeInteger[int64](s.opcode)
	case "u64", "b64":
		sourceCount, compute = decodeInteger[uint64](s.opcode)
	}
	if compute == nil {
		raiseFault("unsupported instruction")
	}
	if s.opcode[0] == "setp" && len(s.opcode) == 4 {
		sourceCount, compute = 3, combinePredicate(s.opcode[2], compute)
	}
	s.setCompute(sourceCount, typeName, compute)
}

// combinePredicate implements the optional Boolean operation of setp.
func combinePredicate(operation string, compare laneFunc) laneFunc {
	if !slices.Contains([]string{"and", "or", "xor"}, operation) {
		raiseFault("unsupported modifier .%s", operation)
	}
	_, combine := decodeInteger[uint32](opcode{operation, "pred"})
	return func(d, a, b, c *lanes) {
		other := *c
		compare(d, a, b, b)
		combine(d, d, &other, d)
	}
}

// The outcomes of a comparison. An operator is the set for which it is true.
const (
	outcomeLess = 1 << iota
	outcomeEqual
	outcomeGreater
	outcomeUnordered
)

var comparisonOutcomes = map[string]uint64{
	"lt": outcomeLess, "le": outcomeLess | outcomeEqual, "eq": outcomeEqual,
	"gt": outcomeGreater, "ge": outcomeGreater | outcomeEqual, "ne": outcomeLess | outcomeGreater,
	"lo": outcomeLess, "ls": outcomeLess | outcomeEqual, "hi": outcomeGreater, "hs": outcomeGreater | outcomeEqual,
	"num": outcomeLess | outcomeEqual | outcomeGreater, "nan": outcomeUnordered,
}

// getOutcomes returns the outcomes for which setp is true.
func (o opcode) getOutcomes() uint64 {
	name := o[1]
	if outcomes, ok := comparisonOutcomes[name]; ok {
		return outcomes
	}
	outcomes, ok := comparisonOutcomes[name[:len(name)-1]]
	if !ok || name[len(name)-1] != 'u' {
		raiseFault("unsupported comparison .%s", name)
	}
	return outcomes | outcomeUnordered
}

func compareValues[N integer | float](a, b N) uint64 {
	switch {
	case a < b:
		return outcomeLess
	case a == b:
		return outcomeEqual
	case a > b:
		return outcomeGreater
	}
	return outcomeUnordered
}

// decodeInteger returns the source count and the function of an instruction, or nil.
func decodeInteger[I integer](o opcode) (sourceCount int, compute laneFunc) {
	if o[0] == "setp" {
		outcomes := o.getOutcomes()
		return 2, func(d, a, b, _ *lanes) {
			for i := range d {
				d[i] = encodeBool(compareValues(I(a[i]), I(b[i]))&outcomes != 0)
			}
		}
	}
	o.requireModifiers("lo", "hi", "wide")
	switch o[0] {
	case "add":
		return 2, func(d, a, b, _ *lanes) {
			for i := range d {
				d[i] = a[i] + b[i]
			}
		}
	case "mul":
		return 2, decodeProduct[I](o, 0)
	case "mad":
		return 3, decodeProduct[I](o, 1)
	case "sub":
		return 2, mapLanes(func(a, b, _ I) I { return a - b })
	case "div", "rem":
		isRemainder := o[0] == "rem"
		return 2, mapLanes(func(a, b, _ I) I {
			switch {
			case b == 0: // unspecified
				return ^I(0)
			case isRemainder:
				return a % b
			}
			return a / b
		})
	case "min":
		return 2, mapLanes(func(a, b, _ I) I { return min(a, b) })
	case "max":
		return 2, mapLanes(func(a, b, _ I) I { return max(a, b) })
	case "neg":
		return 1, mapLanes(func(a, _, _ I) I { return -a })
	case "abs":
		return 1, mapLanes(func(a, _, _ I) I { return max(a, -a) })
	case "and":
		return 2, mapLanes(func(a, b, _ I) I { return a & b })
	case "or":
		return 2, mapLanes(func(a, b, _ I) I { return a | b })
	case "xor":
		return 2, mapLanes(func(a, b, _ I) I { return a ^ b })
	case "not":
		return 1, mapLanes(func(a, _, _ I) I { return ^a })
	case "shl": // Go, like PTX, clamps the shift amount to the width
		return 2, mapLanes(func(a, b, _ I) I { return a << uint32(b) })
	case "shr":
		return 2, mapLanes(func(a, b, _ I) I { return a >> uint32(b) })
	}
	return 0, nil
}

// decodeProduct returns a·b + addendFactor·c, for the .lo, .hi or .wide part of the product.
func decodeProduct[I integer](o opcode, addendFactor uint64) laneFunc {
	is32Bit := unsafe.Sizeof(I(0)) == 4
	switch {
	case !o.has("hi"):
		return func(d, a, b, c *lanes) {
			for i := range d {
				d[i] = uint64(I(a[i]))*uint64(I(b[i])) + addendFactor*c[i]
			}
		}
	case is32Bit:
		return mapLanes(func(a, b, c I) I { return I(uint64(a)*uint64(b)>>32 + addendFactor*uint64(c)) })
	case o.getType() == "u64":
		return mapLanes(func(a, b, c uint64) uint64 {
			high, _ := bits.Mul64(a, b)
			return high + addendFactor*c
		})
	}
	return nil
}
