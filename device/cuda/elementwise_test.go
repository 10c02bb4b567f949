package cuda

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An elementwiseKernel is a generated function of package backend in both precisions.
type elementwiseKernel struct {
	name                        string
	single, double              any
	reductionCount, outputCount int
	groups                      []groupShape
}

// A groupShape describes a group of multiplier·groupSize + offset members.
type groupShape struct {
	multiplier, offset int
	isScalar           bool
}

// elementwiseKernels lists every kernel. The generated file of each area appends to it.
var elementwiseKernels []elementwiseKernel

// An elementwiseCase is a shape and a layout of operands.
type elementwiseCase struct {
	rows, cols int
	// isStrided pads the rows, and makes the last input a broadcast row.
	isStrided bool
	// isPerRow gives alternate scalars and reductions a value for each row.
	isPerRow   bool
	isPositive bool
}

func callElementwise[T kernel.Float](k elementwiseKernel, function any, c elementwiseCase) func(*fixture[T]) {
	return func(f *fixture[T]) {
		f.isPositive = c.isPositive
		parameters, lastArray := slices.Collect(reflect.TypeOf(function).Ins()), 0
		newColumn := func(index int) backend.Array[T] {
			if c.isPerRow && index%2 == 0 {
				return f.newArray(1, c.rows, 1, 2, 1)
			}
			return f.newDenseArray(1, 1)
		}
		for i, parameter := range parameters {
			if parameter == reflect.TypeFor[backend.Array[T]]() {
				lastArray = i
			}
		}
		const groupSize = 3
		firstGroup := lastArray + 1 - len(k.groups)
		var arguments []reflect.Value
		for i, parameter := range parameters {
			var argument any
			switch {
			case i < k.reductionCount:
				argument = newColumn(i)
			case parameter.Kind() == reflect.Int:
				argument = groupSize
			case i >= firstGroup && i <= lastArray:
				group, cols := k.groups[i-firstGroup], c.cols
				if group.isScalar {
					cols = 1
				}
				argument = f.newArray(0, c.rows*(group.multiplier*groupSize+group.offset), cols, cols+1, 1)
			case i > lastArray && c.isPerRow:
				argument = new(newColumn(i - lastArray - 1)).AsScalar()
			case i > lastArray:
				argument = backend.Constant(f.drawNumber())
			case c.isStrided && i == firstGroup-1 && i >= k.reductionCount+k.outputCount:
				argument = f.newDenseArray(1, c.cols).Broadcast(c.rows, c.cols)
			case c.isStrided:
				argument = f.newArray(i, c.rows, c.cols, c.cols+i+1, 1)
			default:
				argument = f.newDenseArray(c.rows, c.cols)
			}
			arguments = append(arguments, reflect.ValueOf(argument))
		}
		reflect.ValueOf(function).Call(arguments)
	}
}

// compare allows for ill-conditioned arguments, which it measures by the CPU's
// own float32 error.
func (k elementwiseKernel) compare(t *testing.T, device *backend.Device, c elementwiseCase) {
	single, double := callElementwise[float32](k, k.single, c), callElementwise[float64](k, k.double, c)
	cpuSingle, actualSingle, actualDouble := computeResults(t, nil, single), computeResults(t, device, single), computeResults(t, device, double)
	for i, expected := range computeResults(t, nil, double) {
		tolerance, cpuError := 1e-4*(1+math.Abs(expected)), math.Abs(cpuSingle[i]-expected)
		isSingleFinite := cpuError < math.Inf(1)
		if isSingleFinite {
			tolerance += 50 * cpuError
		}
		tolerance = min(tolerance, 1e300)
		if !isClose(actualDouble[i], expected, 1e-7*tolerance) || !isClose(actualSingle[i], expected, tolerance) && !isClose(actualSingle[i], cpuSingle[i], 0) {
			t.Errorf("%s, %+v: number %d is %v in float32 and %v in float64, expected %v", k.name, c, i, actualSingle[i], actualDouble[i], expected)
			return
		}
	}
}

func TestEveryElementwiseKernel(t *testing.T) {
	forEachDevice(t, func(t *testing.T, device *backend.Device) {
		for _, k := range elementwiseKernels {
			k.compare(t, device, elementwiseCase{rows: 2, cols: 17, isPositive: true})
			k.compare(t, device, elementwiseCase{rows: 3, cols: 7, isStrided: true, isPerRow: true})
		}
	})
}

// The shapes cover each width of block, several blocks along both axes, and the second pass of reductions.
func TestElementwiseLaunchShapes(t *testing.T) {
	forEachDevice(t, func(t *testing.T, device *backend.Device) {
		shapes := [][2]int{{1, 1}, {300, 1}, {70, 3}, {9, 33}, {3, 130}, {1, 513}, {2, 4100}}
		if runsLargeCases(device) {
			shapes = append(shapes, [2]int{1, 1_000_003}, [2]int{300_001, 2}, [2]int{2000, 300})
		}
		names := []string{"Axpy", "Dot", "Max"}
		for _, k := range elementwiseKernels {
			if !slices.Contains(names, k.name) {
				continue
			}
			if k.name == "Max" { // more rows than blocks
				k.compare(t, device, elementwiseCase{rows: 1030, cols: 129, isPerRow: true})
			}
			for _, shape := range shapes {
				for layout := range 4 {
					k.compare(t, device, elementwiseCase{shape[0], shape[1], layout&1 != 0, layout&2 != 0, true})
				}
			}
		}
	})
}

func TestElementwiseSpecialValues(t *testing.T) {
	forEachDevice(t, checkSpecialValues[float32], checkSpecialValues[float64])
}

func checkSpecialValues[T kernel.Float](t *testing.T, device *backend.Device) {
	values := []T{0, 1e-20, -1e-5, 1, 80, -80, 2000, -2000, 1e30, T(math.NaN()), T(math.Inf(1)), T(math.Inf(-1))}
	compareWithCPU(t, device, "special values", 4, func(f *fixture[T]) {
		x := f.newDenseArray(1, len(values))
		x.Upload(values)
		for _, function := range []func(dst, x backend.Array[T]){backend.Exp[T], backend.Log[T], backend.Sqrt[T], backend.Tanh[T], backend.ReLU[T]} {
			function(f.newDenseArray(1, len(values)), x)
		}
		backend.Max(f.newDenseArray(1, 1), x.ColRange(0, len(values)-2))
		backend.Sum(backend.Array[T]{}, x) // discarded
	})
}
