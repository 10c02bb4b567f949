package formula

import "github.com/sinkflow/sinkflow/internal/kernel"

// A series has one entry per element of a value, or a single entry that all elements share.
type series[T any] []T

func (s series[T]) at(i int) T {
	if len(s) == 1 {
		return s[0]
	}
	return s[i]
}

// gather returns the entries at the given indices.
func (s series[T]) gather(indices []int) series[T] {
	if len(s) == 1 {
		return s
	}
	gathered := make(series[T], len(indices))
	for i, index := range indices {
		gathered[i] = s[index]
	}
	return gathered
}

func zipSeries(a, b series[float64], f func(a, b float64) float64) series[float64] {
	zipped := make(series[float64], max(len(a), len(b)))
	for i := range zipped {
		zipped[i] = f(a.at(i), b.at(i))
	}
	return zipped
}

func addScalars(a, b float64) float64      { return a + b }
func multiplyScalars(a, b float64) float64 { return a * b }
func divideScalars(a, b float64) float64   { return a / b }

// sumSeries adds up the n elements that s stands for.
func sumSeries(s series[float64], n int) float64 {
	sum := 0.0
	for i := range n {
		sum += s.at(i)
	}
	return sum
}

func makeIndexRange(from, n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = from + i
	}
	return numbers
}

// broadcastSeries returns the n elements that s stands for.
func broadcastSeries[T kernel.Float](s series[float64], n int) []T {
	elements := make([]T, n)
	for i := range elements {
		elements[i] = T(s.at(i))
	}
	return elements
}
