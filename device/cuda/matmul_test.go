package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/cudatest"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

type layout int

const (
	rowMajor layout = iota
	columnMajor
	unaligned
	layoutCount
)

type matMulCase struct {
	rows, cols, depth, batchCount int
	aLayout, bLayout              layout
	epilogue                      int // an index of the cases in newMatMul
}

const epilogueCount = 5

// newBatch returns the first of count matrices, and the stride between them.
func (f *fixture[T]) newBatch(l layout, count, rows, cols int) (first backend.Array[T], stride int) {
	strides := [...][3]int{rowMajor: {0, cols, 1}, columnMajor: {0, 1, rows}, unaligned: {1, 2*cols + 1, 2}}[l]
	stride = max(0, (rows-1)*strides[1]+(cols-1)*strides[2]) + 1
	return f.newArray(strides[0], count, stride, stride, 1).View(0, rows, cols, strides[1], strides[2]), stride
}

// newMatMul allocates the operands, and returns the function that queues the product.
func newMatMul[T kernel.Float](f *fixture[T], c matMulCase) func() {
	options := backend.MatMulOptions[T]{Batch: backend.Batch{Count: c.batchCount, CStride: c.rows * (c.cols + 1)}}
	newResult := func() backend.Array[T] {
		return f.newArray(0, c.batchCount*c.rows, c.cols, c.cols+1, 1).RowRange(0, c.rows)
	}
	result := newResult()
	a, aStride := f.newBatch(c.aLayout, c.batchCount, c.rows, c.depth)
	b, bStride := f.newBatch(c.bLayout, c.batchCount, c.depth, c.cols)
	options.Batch.AStride, options.Batch.BStride = aStride, bStride
	switch c.epilogue {
	case 1:
		options.Bias, options.ReLU = f.newDenseArray(1, c.cols), true
	case 2:
		options.Bias, options.Batch.AStride = f.newDenseArray(c.rows, 1), 0
	case 3:
		options.Mask = newResult()
	case 4:
		options.Accumulate, options.Mask = true, newResult()
	}
	return func() { backend.MatMul(result, a, b, options) }
}

func checkMatMul[T kernel.Float](t *testing.T, device *backend.Device, c matMulCase) {
	// The rounding error of the CPU's sequential sum grows with the depth.
	compareWithCPU(t, device, c, 16+2*float64(c.depth), func(f *fixture[T]) { newMatMul(f, c)() })
}

func checkMatMulVariants(t *testing.T, device *backend.Device) {
	index := 0
	for _, shape := range [][4]int{{20, 12, 44, 2}, {4, 8, 20, 67}} { // the small tile and the large one
		for layouts := range layoutCount * layoutCount {
			index++
			checkMatMul[float32](t, device, matMulCase{shape[0], shape[1], shape[2], shape[3], layouts / layoutCount, layouts % layoutCount, index % epilogueCount})
		}
		checkMatMul[float64](t, device, matMulCase{shape[0], shape[1], shape[2], shape[3], columnMajor, rowMajor, 4})
	}
}

func TestMatMulRunsEveryVariant(t *testing.T) {
	t.Run("gpu", func(t *testing.T) { checkMatMulVariants(t, openHardware(t)) })
	d := cudatest.RegisterInterpreter(t)
	checkMatMulVariants(t, openRegisteredDevice(t))
	for _, tileSize := range []int{16, 32} {
		for _, layouts := range []string{"DD", "DO", "DS", "OD", "OO", "OS", "SD", "SO", "SS"} {
			if name := fmt.Sprint("MatMul", tileSize, layouts, "_f32"); d.GetLaunchCount(name) != 1 {
				t.Errorf("%s ran %d times, expected once", name, d.GetLaunchCount(name))
			}
		}
	}
}

func TestMatMulShapes(t *testing.T) {
	forEachDevice(t, func(t *testing.T, device *backend.Device) {
		shapes := [][4]int{{1, 1, 1, 1}, {5, 3, 0, 1}, {17, 33, 300, 1}, {3, 5, 2051, 2}, {261, 530, 19, 1}, {1030, 9, 3, 9}}
		random := rand.New(rand.NewPCG(3, 4))
		if runsLargeCases(device) {
			shapes = append(shapes, [4]int{256, 1024, 784, 1}, [4]int{128, 128, 8192, 1}, [4]int{16, 48, 60_000, 1}, [4]int{2, 3, 2, 70_000})
			for range 40 {
				drawSize := func(limit float64) int { return int(math.Pow(limit, random.Float64())) << (2 * random.IntN(2)) }
				shapes = append(shapes, [4]int{drawSize(300), drawSize(300), drawSize(1000), 1 + random.IntN(2)})
			}
		}
		for i, shape := range shapes {
			c := matMulCase{shape[0], shape[1], shape[2], shape[3], layout(random.IntN(3)), layout(random.IntN(3)), (i + 1) % epilogueCount}
			checkMatMul[float32](t, device, c)
			checkMatMul[float64](t, device, c)
		}
	})
}

// Plain TF32 would be off by 3e-4, and truncated sums of positive terms by about depth·1e-8.
func TestMatMulHasFloat32Accuracy(t *testing.T) {
	forEachDevice(t, func(t *testing.T, device *backend.Device) {
		cases := []matMulCase{{rows: 16, cols: 16, depth: 1024, batchCount: 1}}
		if runsLargeCases(device) {
			cases = append(cases, matMulCase{rows: 1024, cols: 1024, depth: 1024, batchCount: 1})
		}
		for _, c := range cases {
			actual := computeResults(t, device, func(f *fixture[float32]) { f.isPositive = true; newMatMul(f, c)() })
			worst := 0.0
			for i, expected := range computeResults(t, nil, func(f *fixture[float64]) { f.isPositive = true; newMatMul(f, c)() }) {
				worst = max(worst, math.Abs(actual[i]/expected-1))
			}
			if t.Logf("%+v: the largest relative error is %.2g", c, worst); !(worst < 1e-6) {
				t.Error("expected an error below 1e-6")
			}
		}
	})
}

// BenchmarkMatMul replays a recording of dependent products on hardware.
func BenchmarkMatMul(b *testing.B) {
	const productCount = 50
	device := openHardware(b)
	for _, shape := range [][3]int{{256, 2, 128}, {128, 256, 256}, {128, 128, 4096}, {256, 1024, 1024}, {4096, 512, 512}} {
		queue := newMatMul(newFixture[float32](device), matMulCase{rows: shape[0], cols: shape[1], depth: shape[2], batchCount: 1})
		recording := requireValue(device.Accelerator().Record(func() {
			for range productCount {
				queue()
			}
		}))
		b.Run(fmt.Sprintf("%dx%dx%d", shape[0], shape[1], shape[2]), func(b *testing.B) {
			for b.Loop() {
				recording.Replay()
				if err := device.Synchronize(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(b.N*productCount), "µs/product")
		})
	}
}
