package interpreter

import "math"

var integerRoundings = map[string]func(float64) float64{"rni": math.RoundToEven, "rzi": math.Trunc, "rmi": math.Floor, "rpi": math.Ceil}

// decodeConversion decodes cvt.
func (s *statement) decodeConversion() {
	if len(s.opcode) < 3 {
		raiseFault("missing types")
	}
	to, from := s.opcode[len(s.opcode)-2], s.opcode.getType()
	switch {
	case to == "bf16x2" && from == "f32" && s.opcode.has("rn"): // the first source is the upper half
		s.setCompute(2, from, mapLanes(func(a, b, _ uint32) uint32 { return roundToBfloat16(a)<<16 | roundToBfloat16(b) }))
		return
	case to == "tf32" && from == "f32" && s.opcode.has("rna"):
		s.setCompute(1, from, mapLanes(func(a, _, _ uint32) uint32 {
			if isNaN32(a) {
				return 0x7fffffff
			}
			return (a + 0x1000) &^ 0x1fff
		}))
		return
	}
	s.opcode.requireModifiers(to, "rn", "rni", "rzi", "rmi", "rpi")
	round := integerRoundings[s.opcode[1]]
	switch from {
	case "f32":
		s.setCompute(1, from, convertFloat[float32](to, round))
	case "f64":
		s.setCompute(1, from, convertFloat[float64](to, round))
	case "s32":
		s.setCompute(1, from, convertInteger[int32](to))
	case "u32":
		s.setCompute(1, from, convertInteger[uint32](to))
	case "s64":
		s.setCompute(1, from, convertInteger[int64](to))
	case "u64":
		s.setCompute(1, from, convertInteger[uint64](to))
	}
	if s.compute == nil {
		raiseFault("unsupported conversion")
	}
}

func isNaN32(bits uint32) bool { return bits&0x7fffffff > 0x7f800000 }

// roundToBfloat16 rounds the bits of a float32 to nearest, ties to even.
func roundToBfloat16(bits uint32) uint32 {
	if isNaN32(bits) {
		return 0x7fff
	}
	return (bits + 0x7fff + bits>>16&1) >> 16
}

func convertInteger[I integer](to string) laneFunc {
	switch to {
	case "f32":
		return mapLanes(func(a, _, _ uint64) uint64 { return toBits(float32(I(a))) })
	case "f64":
		return mapLanes(func(a, _, _ uint64) uint64 { return toBits(float64(I(a))) })
	case "s32", "u32", "s64", "u64": // the source's type decides the extension
		return mapLanes(func(a, _, _ I) I { return a })
	}
	return nil
}

// convertFloat rounds to an integer first if round is not nil. Conversions to
// integer types saturate.
func convertFloat[F float](to string, round func(float64) float64) laneFunc {
	encode := map[string]func(float64) uint64{
		"f32": func(value float64) uint64 { return toBits(float32(value)) },
		"f64": toBits[float64],
		"s32": func(value float64) uint64 { return saturate[int32](value, math.MinInt32, math.MaxInt32) },
		"u32": func(value float64) uint64 { return saturate[uint32](value, 0, math.MaxUint32) },
		"s64": func(value float64) uint64 { return saturate[int64](value, math.MinInt64, math.MaxInt64) },
		"u64": func(value float64) uint64 { return saturate[uint64](value, 0, math.MaxUint64) },
	}[to]
	if encode == nil {
		return nil
	}
	return mapLanes(func(a, _, _ uint64) uint64 {
		value := float64(fromBits[F](a))
		if round != nil {
			value = round(value)
		}
		// NaN gives 0 only between 32-bit types, and otherwise the top bit alone.
		if math.IsNaN(value) && to[0] != 'f' && (!isSingle[F]() || to[1:] == "64") {
			return 1 << (getTypeBits(to) - 1)
		}
		return encode(value)
	})
}

func saturate[I integer](value float64, minimum, maximum I) uint64 {
	switch {
	case math.IsNaN(value):
		return 0
	case value <= float64(minimum):
		return uint64(minimum)
	case value >= float64(maximum):
		return uint64(maximum)
	}
	return uint64(I(value))
}
