// Package kernel holds the vector routines that all arithmetic runs on.
//
// Each routine exists for AVX2, AVX-512 and NEON, and in portable Go, in both
// precisions, and the best one for the processor is chosen at start-up. All
// come from the generator in the directory gen. They agree within rounding.
//
// Kernels run on the calling goroutine. Mismatched lengths or shapes are a
// programming error, and panic before any memory is accessed.
package kernel

//go:generate go run -C gen . ..
