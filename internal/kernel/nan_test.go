package kernel

import (
	"math"
	"slices"
	"testing"
)

// The maximum instructions of x86 and NEON treat NaN differently from each
// other, so the rules of the IR are checked at every lane and in the tail.
func TestNaNPropagation(t *testing.T) {
	forEachInstructionSet(t, func(t *testing.T) {
		checkNaNPropagation[float32](t)
		checkNaNPropagation[float64](t)
	})
}

func checkNaNPropagation[T Float](t *testing.T) {
	const length = 71
	nan := T(math.NaN())
	for index := range length {
		x := slices.Repeat([]T{-2}, length)
		x[index], x[(index+length-4)%length] = nan, 3
		if maximum := Max(x); maximum != 3 {
			t.Fatalf("Max with NaN at index %d is %v, expected 3", index, maximum)
		}
		product := NewMatrix(make([]T, length), 1, length)
		MatMul(product, NewMatrix([]T{1}, 1, 1), NewMatrix(x, 1, length), MatMulOptions[T]{ReLU: true})
		if actual := product.Data[index]; !math.IsNaN(float64(actual)) {
			t.Fatalf("MatMul with ReLU turns NaN at index %d into %v", index, actual)
		}
		// Clip takes the minimum and maximum of x, first, and a scalar, second.
		clipped := slices.Clone(x)
		if Clip(clipped, 1); !math.IsNaN(float64(clipped[index])) {
			t.Fatalf("Clip turns NaN at index %d into %v", index, clipped[index])
		}
		x[index] = 5
		if Clip(x, nan); x[index] != 5 {
			t.Fatalf("Clip with a NaN radius turns 5 at index %d into %v", index, x[index])
		}
	}
}
