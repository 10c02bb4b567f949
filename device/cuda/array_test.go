package cuda

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

func TestCopy(t *testing.T) { forEachDevice(t, checkCopy[float32], checkCopy[float64]) }

// checkCopy permutes, pads and broadcasts arrays of up to seven axes.
func checkCopy[T kernel.Float](t *testing.T, device *backend.Device) {
	random := rand.New(rand.NewPCG(5, 6))
	for trial := range 28 {
		axes := make([]backend.Axis, 1+trial%7)
		dstSize, srcSize := 1, 1
		for i := range axes {
			axes[i] = backend.Axis{Length: 2 + random.IntN(int(math.Pow(600, 1/float64(len(axes))))), DstStride: dstSize}
			dstSize = dstSize*axes[i].Length + random.IntN(2)
		}
		for _, i := range random.Perm(len(axes)) {
			if random.IntN(6) > 0 {
				axes[i].SrcStride, srcSize = srcSize, srcSize*axes[i].Length
			}
		}
		compareWithCPU(t, device, axes, 0, func(f *fixture[T]) {
			backend.CopyStrided(f.newDenseArray(1, dstSize), f.newDenseArray(1, srcSize), axes...)
		})
	}
}

func TestReduce(t *testing.T) { forEachDevice(t, checkReduce[float32], checkReduce[float64]) }

func checkReduce[T kernel.Float](t *testing.T, device *backend.Device) {
	shapes := [][3]int{{1, 1, 1}, {70, 1, 2}, {3, 300, 5}, {2, 11, 100}, {2, 9, 1100}, {1, 1, 9000}} // rows, columns, group size
	if runsLargeCases(device) {
		shapes = append(shapes, [3]int{1, 1024, 4096}, [3]int{100_000, 3, 4}, [3]int{1, 400_000, 3})
	}
	for _, shape := range shapes {
		rows, cols, groupSize := shape[0], shape[1], shape[2]
		compareWithCPU(t, device, shape, float64(groupSize), func(f *fixture[T]) {
			src := f.newArray(1, rows*groupSize, cols, cols+2, 1)
			backend.Fill(src.Row(groupSize/2).ColRange(1, min(2, cols)), backend.Constant(T(math.NaN())))
			backend.Reduce(backend.ReduceSum, f.newArray(0, rows, cols, cols+1, 1), src)
			backend.Reduce(backend.ReduceMax, f.newDenseArray(rows, cols), src)
		})
	}
}

func TestGatherRows(t *testing.T) {
	forEachDevice(t, checkGatherRows[float32], checkGatherRows[float64])
}

func checkGatherRows[T kernel.Float](t *testing.T, device *backend.Device) {
	compareWithCPU(t, device, "gather", 0, func(f *fixture[T]) {
		indices := backend.NewRowIndices[T](f.device, []int{6, 0, 2, 2, 5})
		backend.GatherRows(f.newArray(1, 5, 300, 301, 1), f.newArray(2, 7, 300, 303, 1), &indices)
	})
}

func TestInvert(t *testing.T) { forEachDevice(t, checkInvert[float32], checkInvert[float64]) }

func checkInvert[T kernel.Float](t *testing.T, device *backend.Device) {
	for _, order := range []int{1, 2, 7, 35} {
		// Elimination is in float64, so only that precision sees the condition number.
		compareWithCPU(t, device, order, 1+1e-11/kernel.Epsilon[T](), func(f *fixture[T]) {
			matrix := f.newDenseArray(order, order)
			if order > 1 { // fails without pivoting
				backend.Fill(matrix.Section(0, 1, 1), backend.Constant[T](0))
			}
			backend.NewInverter[T](f.device, order).Invert(f.newDenseArray(order, order), f.newDenseArray(1, 1), matrix)
		})
	}
	results := computeResults(t, device, func(f *fixture[T]) {
		backend.NewInverter[T](device, 2).Invert(f.newDenseArray(2, 2), f.newDenseArray(1, 1), backend.NewArray[T](device, 2, 2))
	})
	if results[0]*0 == 0 || results[4]*0 == 0 {
		t.Errorf("a singular matrix gives the inverse and logDet %v, expected no finite value", results)
	}
}
