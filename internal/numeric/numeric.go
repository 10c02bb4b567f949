// Package numeric holds scalar predicates that package math lacks.
package numeric

import "math"

// IsFinite reports whether x is neither NaN nor an infinity.
func IsFinite[T float32 | float64](x T) bool { return math.Abs(float64(x)) <= math.MaxFloat64 }
