package cuda

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/cudatest"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
	"github.com/sinkflow/sinkflow/internal/cuda/interpreter"
)

func TestTransfers(t *testing.T) {
	forEachDevice(t, func(t *testing.T, device *backend.Device) {
		// By a kernel, by the copy engine, past the end of the staging buffer, and without it.
		for _, length := range []int{1, 300, 20_000, 600_000, 1_100_000} {
			source, actual := make([]float32, length), make([]float32, 3*length)
			array := backend.NewArray[float32](device, 3, length)
			var expected []float32
			for row := range 2 {
				for i := range source {
					source[i] = float32(row + i)
				}
				array.Row(row).Upload(source)
				expected = append(expected, source...)
				clear(source)
			}
			if err := array.Download(actual); err != nil || !slices.Equal(actual, append(expected, source...)) {
				t.Errorf("length %d: the download differs from the uploads and a row of zeros; error = %v", length, err)
			}
		}
	})
}

// queueRandomProgram queues operations on overlapping views, so that the result
// depends on the order of those that conflict.
func queueRandomProgram(f *fixture[float32], operationCount int) func() {
	const arrayCount, size = 12, 4
	memory := f.newDenseArray(arrayCount*size+2, size)
	var operations []func()
	for range operationCount {
		order, shift := f.random.Perm(arrayCount), f.random.IntN(3)
		getView := func(i int) backend.Array[float32] { return memory.Section((order[i]*size+shift)*size, size, size) }
		x, y, z := getView(0), getView(1), getView(2)
		choices := []func(){
			func() { backend.Sin(x, y) },
			func() { backend.Shift(x, y, new(z.ColRange(1, 2)).AsScalar()) },
			func() { backend.Copy(x, y.Transposed()) },
			func() { backend.Max(x.Section(5, 1, 1), y.ColRange(0, 3)) },
			func() { backend.Reduce(backend.ReduceMax, x.RowRange(0, 2), y) },
			func() { backend.MatMul(x, y, z, backend.MatMulOptions[float32]{Mask: getView(3)}); backend.Cos(x, x) },
		}
		operations = append(operations, choices[f.random.IntN(len(choices))])
	}
	return func() {
		for _, operation := range operations {
			operation()
		}
	}
}

func TestReplayMatchesDirectExecution(t *testing.T) {
	forEachDevice(t, func(t *testing.T, device *backend.Device) {
		for _, operationCount := range []int{0, 30, 420} { // the last exceeds one segment of the dependency analysis
			expected := computeResults(t, device, func(f *fixture[float32]) {
				queue := queueRandomProgram(f, operationCount)
				queue()
				queue()
			})
			actual := computeResults(t, device, func(f *fixture[float32]) {
				recording, err := device.Accelerator().Record(queueRandomProgram(f, operationCount))
				if err != nil {
					t.Fatal(err)
				}
				recording.Replay()
				recording.Replay()
				recording.Release()
			})
			if !slices.Equal(actual, expected) {
				t.Errorf("%d operations: two replays give %v, expected %v", operationCount, actual, expected)
			}
		}
	})
}

func TestUnusableDevicesAreRefused(t *testing.T) {
	for expected, configure := range map[string]func(*interpreter.Driver){
		"supports CUDA 12.2, but 12.3 or later": func(d *interpreter.Driver) { d.Version = 12020 },
		"compute capability 7.5, but 8.0":       func(d *interpreter.Driver) { d.Attributes.ComputeCapability = 75 },
		"device 0 does not exist":               func(d *interpreter.Driver) { d.DeviceCount = 0 },
	} {
		configure(cudatest.RegisterInterpreter(t))
		if _, err := backend.Open("cuda", true); !errors.Is(err, driver.ErrUnavailable) || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error is %v, expected %q", err, expected)
		}
		if device, err := backend.Open(backend.Auto, true); device != nil || err != nil {
			t.Errorf("%s: auto gives %s, %v; expected the CPU", expected, device.Name(), err)
		}
	}
}

func TestImportRegistersTheDriver(t *testing.T) {
	device, err := backend.Open("cuda", true)
	if expected := findHardware(); !errors.Is(err, expected) {
		t.Errorf("the error is %v, expected %v", err, expected)
	}
	closeAfterTest(t, device)
}

func TestKernelsRunWithoutDependentLaunch(t *testing.T) {
	d := cudatest.RegisterInterpreter(t)
	d.Attributes.ComputeCapability = 80
	device := openRegisteredDevice(t)
	checkSpecialValues[float32](t, device)
	checkMatMul[float32](t, device, matMulCase{rows: 4, cols: 4, depth: 4, batchCount: 1})
}

func TestAllocationReclaimsUnreachableArrays(t *testing.T) {
	d := cudatest.RegisterInterpreter(t)
	d.Attributes.MemoryBytes = 1 << 20
	device := openRegisteredDevice(t)
	for range 3 {
		backend.NewArray[float32](device, 1, 200_000)
	}
	if err := device.Synchronize(); err != nil {
		t.Fatal(err)
	}
	backend.NewArray[float32](device, 1, 300_000)
	if err := device.Synchronize(); !errors.Is(err, driver.ErrOutOfMemory) || !strings.Contains(err.Error(), "1200000 bytes") {
		t.Errorf("the error is %v, expected a failed allocation of 1200000 bytes", err)
	}
}

func TestFirstErrorIsKept(t *testing.T) {
	d := cudatest.RegisterInterpreter(t)
	device := openRegisteredDevice(t)
	array, values := backend.NewArray[float32](device, 1, 1), []float32{7}
	d.InjectFault(errors.New("illegal address"))
	backend.Fill(array, backend.Constant[float32](1))
	first := device.Synchronize()
	d.InjectFault(nil)
	if err := array.Download(values); first == nil || !errors.Is(err, first) || values[0] != 7 {
		t.Errorf("after the error %v, a download gives %v and %v", first, values, err)
	}
}

func TestRecordingRejectsTransfers(t *testing.T) {
	device := openInterpreter(t)
	array := backend.NewArray[float32](device, 1, 1)
	if _, err := device.Accelerator().Record(func() { array.Upload([]float32{1}) }); err == nil {
		t.Error("an upload was recorded")
	}
}
