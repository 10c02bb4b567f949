package lower

import "math"

// A Precision is the size in bytes of an IEEE 754 binary type.
type Precision int

// The precisions of kernels.
const (
	Float32 Precision = 4
	Float64 Precision = 8
)

// Select returns the alternative for the precision.
func (p Precision) Select[C any](single, double C) C {
	if p == Float32 {
		return single
	}
	return double
}

// ToBits returns the bit pattern of x, rounded to the precision.
func (p Precision) ToBits(x float64) uint64 {
	return p.Select(uint64(math.Float32bits(float32(x))), math.Float64bits(x))
}

func (p Precision) getMantissaBits() int     { return p.Select(23, 52) }
func (p Precision) getExponentBias() float64 { return p.Select(127.0, 1023.0) }
func (p Precision) getSignBit() int          { return 8*int(p) - 1 }
func (p Precision) round(x float64) float64  { return p.Select(float64(float32(x)), x) }
