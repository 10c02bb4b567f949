package kernel

import (
	"bytes"
	"errors"
	"unsafe"
)

// Float is the set of precisions that kernels work in.
type Float interface{ float32 | float64 }

// ErrNotFinite is wrapped by the error of a computation that encountered NaN or an infinity.
var ErrNotFinite = errors.New("not finite")

// Size is the size of T in bytes. It is a compile-time constant.
func Size[T Float]() int { return int(unsafe.Sizeof(T(0))) }

// Single reports whether T is float32.
func Single[T Float]() bool { return Size[T]() == 4 }

// Epsilon is the machine epsilon of T: the distance from 1 to the next larger value.
func Epsilon[T Float]() float64 {
	if Single[T]() {
		return 0x1p-23
	}
	return 0x1p-52
}

// Convert copies src to the start of dst, in either precision.
func Convert[To, From Float](dst []To, src []From) {
	dst = dst[:len(src):len(dst)]
	convertedCount := 0
	switch {
	case len(src) < 16:
	case Size[To]() == Size[From]():
		convertedCount = copy(dst, unsafe.Slice((*To)(unsafe.Pointer(getAddress(src))), len(src)))
	case activeVariant != usePortable:
		dispatchConvert(getVariant[To](), len(src), getAddress(dst), getAddress(src))
		convertedCount = len(src) &^ 3
	}
	for i := convertedCount; i < len(src); i++ {
		dst[i] = To(src[i])
	}
}

// EqualBits reports whether x and y are bitwise equal.
func EqualBits[T Float](x, y []T) bool {
	return bytes.Equal(unsafe.Slice(getAddress(x), len(x)*Size[T]()), unsafe.Slice(getAddress(y), len(y)*Size[T]()))
}
