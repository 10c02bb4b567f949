package interpreter

import (
	"math"
	"unsafe"
)

type float interface{ float32 | float64 }

func isSingle[F float]() bool { return unsafe.Sizeof(F(0)) == 4 }

func fromBits[F float](bits uint64) F {
	if isSingle[F]() {
		return F(math.Float32frombits(uint32(bits)))
	}
	return F(math.Float64frombits(bits))
}

func toBits[F float](value F) uint64 {
	if isSingle[F]() {
		return uint64(math.Float32bits(float32(value)))
	}
	return math.Float64bits(float64(value))
}

// mapFloats applies f to every lane and rounds to F. For the basic operations,
// rounding through float64 gives the correctly rounded float32.
func mapFloats[F float](f func(a, b float64) float64) laneFunc {
	return func(d, a, b, _ *lanes) {
		for i := range d {
			d[i] = toBits(F(f(float64(fromBits[F](a[i])), float64(fromBits[F](b[i])))))
		}
	}
}

// fuseMultiplyAdd returns a·b + c with a single rounding.
func fuseMultiplyAdd[F float](a, b, c F) F {
	sum := math.FMA(float64(a), float64(b), float64(c))
	// A float64 sum halfway between two float32 values would be rounded twice.
	if isSingle[F]() && math.Float64bits(sum)&(1<<29-1) == 1<<28 {
		product := float64(a) * float64(b) // exact
		addend := sum - product
		if residual := (product - (sum - addend)) + (float64(c) - addend); residual != 0 {
			sum = math.Nextafter(sum, math.Copysign(math.Inf(1), residual))
		}
	}
	return F(sum)
}

var unaryFunctions = map[string]func(float64) float64{
	"neg":   func(a float64) float64 { return -a },
	"abs":   math.Abs,
	"rcp":   func(a float64) float64 { return 1 / a },
	"sqrt":  math.Sqrt,
	"rsqrt": func(a float64) float64 { return 1 / math.Sqrt(a) },
	"ex2":   math.Exp2,
	"lg2":   math.Log2,
	"sin":   math.Sin,
	"cos":   math.Cos,
	"tanh":  math.Tanh,
}

// decodeFloat returns the source count and the function of an instruction, or nil.
func decodeFloat[F float](o opcode) (sourceCount int, compute laneFunc) {
	if o[0] == "setp" {
		outcomes := o.getOutcomes()
		return 2, func(d, a, b, _ *lanes) {
			for i := range d {
				d[i] = encodeBool(compareValues(fromBits[F](a[i]), fromBits[F](b[i]))&outcomes != 0)
			}
		}
	}
	o.requireModifiers("rn", "approx", "full", "ftz", "NaN")
	if sourceCount, compute = decodeFloatOperation[F](o); compute != nil && o.has("ftz") && isSingle[F]() {
		compute = withFlushToZero(compute, sourceCount)
	}
	return sourceCount, compute
}

func decodeFloatOperation[F float](o opcode) (sourceCount int, compute laneFunc) {
	if f, ok := unaryFunctions[o[0]]; ok {
		return 1, mapFloats[F](func(a, _ float64) float64 { return f(a) })
	}
	switch o[0] {
	case "add":
		return 2, func(d, a, b, _ *lanes) {
			for i := range d {
				d[i] = toBits(fromBits[F](a[i]) + fromBits[F](b[i]))
			}
		}
	case "sub":
		return 2, func(d, a, b, _ *lanes) {
			for i := range d {
				d[i] = toBits(fromBits[F](a[i]) - fromBits[F](b[i]))
			}
		}
	case "mul":
		return 2, func(d, a, b, _ *lanes) {
			for i := range d {
				d[i] = toBits(fromBits[F](a[i]) * fromBits[F](b[i]))
			}
		}
	case "fma", "mad":
		return 3, func(d, a, b, c *lanes) {
			for i := range d {
				d[i] = toBits(fuseMultiplyAdd(fromBits[F](a[i]), fromBits[F](b[i]), fromBits[F](c[i])))
			}
		}
	case "div":
		return 2, mapFloats[F](func(a, b float64) float64 { return a / b })
	case "copysign":
		return 2, mapFloats[F](func(sign, magnitude float64) float64 { return math.Copysign(magnitude, sign) })
	case "min", "max": // a NaN operand is ignored, unless the modifier .NaN is present
		isMaximum, ignoresNaN := o[0] == "max", !o.has("NaN")
		return 2, mapFloats[F](func(a, b float64) float64 {
			switch {
			case ignoresNaN && math.IsNaN(a):
				return b
			case ignoresNaN && math.IsNaN(b):
				return a
			case isMaximum:
				return max(a, b)
			}
			return min(a, b)
		})
	}
	return 0, nil
}

// withFlushToZero replaces subnormal float32 sources and results by signed zeros.
func withFlushToZero(compute laneFunc, sourceCount int) laneFunc {
	flush := func(values *lanes) {
		for i, value := range values {
			if value&0x7f800000 == 0 {
				values[i] = value & 0x80000000
			}
		}
	}
	return func(d, a, b, c *lanes) {
		if sourceCount == 1 { // the common case needs no copies
			*d = *a
			flush(d)
			compute(d, d, d, d)
		} else {
			sources := [3]lanes{*a, *b, *c}
			for i := range sources {
				flush(&sources[i])
			}
			compute(d, &sources[0], &sources[1], &sources[2])
		}
		flush(d)
	}
}
