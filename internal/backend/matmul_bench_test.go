package backend_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sinkflow/sinkflow/internal/backend"
)

func BenchmarkMatMul(b *testing.B) {
	newOperand := func(rows, cols int, isTransposed bool) backend.Array[float32] {
		a := backend.NewArray[float32](nil, rows, cols)
		for i := range a.Slice() {
			a.Slice()[i] = rand.Float32()
		}
		if isTransposed {
			return a.Reshape(cols, rows).Transposed()
		}
		return a
	}
	for _, size := range [][3]int{{24, 64, 64}, {128, 256, 256}, {256, 1024, 1024}, {1024, 1024, 256}, {500, 700, 900}, {4000, 400, 400}, {400, 400, 4000}} {
		for _, layout := range []string{"NN", "TN", "NT"} {
			b.Run(fmt.Sprintf("%dx%dx%d/%s", size[0], size[1], size[2], layout), func(b *testing.B) {
				c, left, right := newOperand(size[0], size[1], false), newOperand(size[0], size[2], layout[0] == 'T'), newOperand(size[2], size[1], layout[1] == 'T')
				for b.Loop() {
					backend.MatMul(c, left, right, backend.MatMulOptions[float32]{})
				}
				b.ReportMetric(2*float64(size[0]*size[1]*size[2]*b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
			})
		}
	}
}
