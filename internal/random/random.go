// Package random derives every random stream from (seed, purpose, step), so
// that a resumed run has no generator state to restore.
package random

import (
	"hash/fnv"
	"math/rand/v2"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// New returns the stream for one purpose, such as "noise", at one step.
func New(seed uint64, purpose string, step int) *rand.Rand {
	return newStream(deriveKey(seed, purpose), step, 0)
}

// Normal fills dst with standard normal draws. A longer dst begins with the
// same draws as a shorter one.
func Normal[T kernel.Float](dst []T, seed uint64, purpose string, step int) {
	const blockSize = 1024
	k := deriveKey(seed, purpose)
	parallel.For((len(dst)+blockSize-1)/blockSize, func(b int) {
		r := newStream(k, step, b)
		part := dst[b*blockSize : min((b+1)*blockSize, len(dst))]
		for i := range part {
			part[i] = T(r.NormFloat64())
		}
	})
}

func deriveKey(seed uint64, purpose string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(purpose)) // a hash never fails
	return SplitMix64(seed) ^ h.Sum64()
}

func newStream(key uint64, step, block int) *rand.Rand {
	high := SplitMix64(key + SplitMix64(uint64(step)))
	return rand.New(rand.NewPCG(high, SplitMix64(high+uint64(block))))
}

// SplitMix64 returns the output of that generator for the state x: a bijection with full avalanche.
func SplitMix64(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
