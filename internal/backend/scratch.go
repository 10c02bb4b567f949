package backend

import (
	"sync"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Scratch is host memory for the duration of one task. The pool keeps it on
// one core, so it is usually in that core's cache. Its contents are undefined.
type Scratch[T kernel.Float] struct{ data []T }

var scratchPools [2]sync.Pool // for float32 and float64

// AcquireScratch returns scratch memory of at least the given length.
func AcquireScratch[T kernel.Float](length int) *Scratch[T] {
	s, ok := scratchPools[kernel.Size[T]()/8].Get().(*Scratch[T])
	if !ok {
		s = new(Scratch[T])
	}
	if len(s.data) < length {
		s.data = makeAligned[T](length)
	}
	return s
}

// Array views the memory as one row.
func (s *Scratch[T]) Array() Array[T] { return FromVector(s.data) }

// Release returns the memory to the pool.
func (s *Scratch[T]) Release() { scratchPools[kernel.Size[T]()/8].Put(s) }
