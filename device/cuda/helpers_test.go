package cuda

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/sinkflow/sinkflow/device/cuda/internal/libcuda"
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/cudatest"
	"github.com/sinkflow/sinkflow/internal/cuda/interpreter"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// The conformance suite compares each back-end operation with the CPU. It runs
// on the PTX interpreter, and in the subtests named gpu on hardware, if present.

var findHardware = sync.OnceValue(func() error {
	_, err := libcuda.Load()
	return err
})

func closeAfterTest(t testing.TB, device *backend.Device) *backend.Device {
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	return device
}

func openRegisteredDevice(t testing.TB) *backend.Device {
	device, err := backend.Open("cuda", true)
	if err != nil {
		t.Fatal(err)
	}
	return closeAfterTest(t, device)
}

func openInterpreter(t testing.TB) *backend.Device {
	cudatest.RegisterInterpreter(t)
	return openRegisteredDevice(t)
}

// openHardware skips the test if there is no driver.
func openHardware(t testing.TB) *backend.Device {
	if err := findHardware(); err != nil {
		t.Skip(err)
	}
	return openRegisteredDevice(t)
}

func forEachDevice(t *testing.T, tests ...func(t *testing.T, device *backend.Device)) {
	run := func(t *testing.T, device *backend.Device) {
		for _, test := range tests {
			test(t, device)
		}
	}
	t.Run("interpreter", func(t *testing.T) { run(t, openInterpreter(t)) })
	t.Run("gpu", func(t *testing.T) { run(t, openHardware(t)) })
}

// runsLargeCases is false on the interpreter, and with -short, which suits compute-sanitizer.
func runsLargeCases(device *backend.Device) bool {
	return !testing.Short() && device.Accelerator().Model() != interpreter.NewDriver().Attributes.Name
}

// A fixture allocates seeded arrays, whose values are the same on any device
// and in either precision.
type fixture[T kernel.Float] struct {
	device      *backend.Device
	random      *rand.Rand
	isPositive  bool
	allocations []backend.Array[T]
}

func newFixture[T kernel.Float](device *backend.Device) *fixture[T] {
	return &fixture[T]{device: device, random: rand.New(rand.NewPCG(1, 2))}
}

func (f *fixture[T]) drawNumber() T {
	if f.isPositive {
		return T(float32(0.1 + f.random.Float64()))
	}
	return T(float32(f.random.NormFloat64()))
}

// newArray returns a view that starts at offset and ends with its allocation.
func (f *fixture[T]) newArray(offset, rows, cols, rowStride, colStride int) backend.Array[T] {
	values := make([]T, offset+max(0, (rows-1)*rowStride+(cols-1)*colStride)+1)
	for i := range values {
		values[i] = f.drawNumber()
	}
	allocation := backend.NewArray[T](f.device, 1, len(values))
	allocation.Upload(values)
	f.allocations = append(f.allocations, allocation)
	return allocation.View(offset, rows, cols, rowStride, colStride)
}

func (f *fixture[T]) newDenseArray(rows, cols int) backend.Array[T] {
	return f.newArray(0, rows, cols, cols, 1)
}

// computeResults returns all the memory of a fixture after operation, so that a
// write to an input or between rows is a difference too.
func computeResults[T kernel.Float](t *testing.T, device *backend.Device, operation func(*fixture[T])) (results []float64) {
	t.Helper()
	f := newFixture[T](device)
	operation(f)
	for _, allocation := range f.allocations {
		values := make([]T, allocation.Size())
		if err := allocation.Download(values); err != nil {
			t.Fatal(err)
		}
		for _, value := range values {
			results = append(results, float64(value))
		}
	}
	return results
}

func isClose(actual, expected, tolerance float64) bool {
	return actual == expected || math.IsNaN(actual) && math.IsNaN(expected) || math.Abs(actual-expected) <= tolerance
}

// compareWithCPU allows a difference of epsilonCount·ε·(1 + |expected|).
func compareWithCPU[T kernel.Float](t *testing.T, device *backend.Device, name any, epsilonCount float64, operation func(*fixture[T])) {
	t.Helper()
	actual := computeResults(t, device, operation)
	for i, expected := range computeResults(t, nil, operation) {
		if !isClose(actual[i], expected, min(epsilonCount*kernel.Epsilon[T]()*(1+math.Abs(expected)), math.MaxFloat32)) {
			t.Errorf("%+v in %T: number %d is %v, expected %v", name, T(0), i, actual[i], expected)
			return
		}
	}
}
