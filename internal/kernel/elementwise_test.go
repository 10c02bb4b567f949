package kernel

import (
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"
)

// An elementwiseKernel is a generated kernel in both precisions.
type elementwiseKernel struct {
	name           string
	single, double any
}

// elementwiseKernels lists every kernel. The test file of each area appends to it.
var elementwiseKernels []elementwiseKernel

// forEachInstructionSet runs a test once per instruction set that the processor has.
func forEachInstructionSet(t *testing.T, test func(t *testing.T)) {
	defer func(v variant) { activeVariant = v }(activeVariant)
	for _, activeVariant = range listSupportedVariants() {
		t.Run(InstructionSet(), test)
	}
}

const guardValue, guardLength = -777, 19

// newGuardedSlice returns n unaligned values, and their backing array, which has
// guardValue elements on both sides.
func newGuardedSlice[T Float](n int, drawValue func() float64) (values, buffer []T) {
	buffer = slices.Repeat([]T{guardValue}, n+2*guardLength)
	values = buffer[guardLength:][:n]
	for i := range values {
		values[i] = T(float32(drawValue()))
	}
	return values, buffer
}

// callKernel calls a kernel with seeded arguments. It returns the results, then
// the contents of every buffer, guardValue elements included.
func callKernel[T Float](kernel any, n int, isSigned bool) (results []float64) {
	r := rand.New(rand.NewPCG(uint64(n), 1))
	drawValue := func() float64 { return 0.1 + r.Float64() }
	if isSigned {
		drawValue = func() float64 { return 2 * r.NormFloat64() }
	}
	f := reflect.ValueOf(kernel)
	var args []reflect.Value
	var outputs [][]T
	for parameter := range f.Type().Ins() {
		const groupSize, maxMemberCount = 3, 8
		values, buffer := newGuardedSlice[T](n, drawValue)
		switch parameter.Kind() {
		case reflect.Slice:
			args, outputs = append(args, reflect.ValueOf(values)), append(outputs, buffer)
		case reflect.Struct:
			group := Group[T]{Stride: len(buffer)}
			for range maxMemberCount - 1 {
				_, member := newGuardedSlice[T](n, drawValue)
				buffer = append(buffer, member...)
			}
			group.Data = buffer[guardLength:]
			args, outputs = append(args, reflect.ValueOf(group)), append(outputs, buffer)
		case reflect.Int:
			args = append(args, reflect.ValueOf(groupSize))
		default:
			args = append(args, reflect.ValueOf(T(float32(drawValue()))))
		}
	}
	for _, result := range f.Call(args) {
		results = append(results, result.Float())
	}
	for _, x := range slices.Concat(outputs...) {
		results = append(results, float64(x))
	}
	return results
}

func isClose(actual, expected, absoluteTolerance float64) bool {
	return actual == expected || math.IsNaN(actual) && math.IsNaN(expected) || math.Abs(actual-expected) <= absoluteTolerance
}

// The scalar references call the math package, so they check the polynomials too.
func TestKernelsMatchScalarReferences(t *testing.T) {
	defer func(v variant) { activeVariant = v }(activeVariant)
	vectorVariants := listSupportedVariants()[1:]
	if len(vectorVariants) == 0 {
		if isAssemblyEnabled && runtime.GOARCH == "arm64" {
			t.Fatal("NEON is not listed as supported")
		}
		t.Skip("this build or processor has no vector variant")
	}
	for _, activeVariant = range vectorVariants {
		// Only the vector code flushes subnormal results, which proves that it runs.
		single, double := []float32{-100}, []float64{-730}
		Exp(single, single)
		if Exp(double, double); single[0] != 0 || double[0] != 0 {
			t.Fatalf("%s dispatches to the scalar reference", InstructionSet())
		}
	}
	for _, k := range elementwiseKernels {
		for _, n := range []int{0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 157} {
			k.compareWithReference(t, n, false)
			k.compareWithReference(t, n, true)
		}
	}
}

// compareWithReference scales its tolerance by the conditioning of the random
// arguments: by the difference between the float32 and float64 references, and,
// to allow for cancellation, by the largest magnitude at the same element index.
func (k elementwiseKernel) compareWithReference(t *testing.T, n int, isSigned bool) {
	activeVariant = usePortable
	single, double := callKernel[float32](k.single, n, isSigned), callKernel[float64](k.double, n, isSigned)
	stride := n + 2*guardLength
	maxMagnitudes := make([]float64, stride)
	for i, expected := range double {
		if expected != guardValue && expected*0 == 0 {
			maxMagnitudes[i%stride] = math.Max(maxMagnitudes[i%stride], math.Abs(expected))
		}
	}
	for _, activeVariant = range listSupportedVariants()[1:] {
		actualSingle, actualDouble := callKernel[float32](k.single, n, isSigned), callKernel[float64](k.double, n, isSigned)
		for i, expected := range double {
			tolerance := 1e-4 * (1 + maxMagnitudes[i%stride])
			roundingError := 50 * math.Abs(single[i]-expected)
			hasOverflowed := roundingError*0 != 0
			if !hasOverflowed {
				tolerance += roundingError
			}
			if !isClose(actualDouble[i], expected, 1e-7*tolerance) || !hasOverflowed && !isClose(actualSingle[i], expected, tolerance) {
				t.Fatalf("%s on %s, n = %d, result %d: %v and %v, expected %v", k.name, InstructionSet(), n, i, actualSingle[i], actualDouble[i], expected)
			}
		}
	}
}

func TestExpAndLogOverFullRange(t *testing.T) {
	forEachInstructionSet(t, func(t *testing.T) {
		checkExpAndLog[float32](t, 87, 3e-7)
		checkExpAndLog[float64](t, 708, 5e-16)
	})
}

func checkExpAndLog[T Float](t *testing.T, limit, tolerance float64) {
	x := []T{0, 1e-20, -1e-5, T(math.NaN()), T(math.Inf(1)), T(math.Inf(-1)), T(2 * limit), T(-2 * limit), 1e30, -1e30}
	for i := -2000; i <= 2000; i++ {
		x = append(x, T(limit*float64(i)/2000), T(i)/1000)
	}
	y, z := make([]T, len(x)), make([]T, len(x))
	checkResults := func(name string, actual, inputs []T, f func(float64) float64) {
		for i, v := range inputs {
			expected := float64(T(f(float64(v))))
			if absoluteTolerance := min(tolerance*math.Abs(expected), 1e300); !isClose(float64(actual[i]), expected, absoluteTolerance) {
				t.Fatalf("%s(%v) = %v, expected %v", name, v, actual[i], expected)
			}
		}
	}
	Exp(y, x)
	checkResults("exp", y, x, math.Exp)
	Log(z, y)
	checkResults("log", z, y, math.Log)
	Log(z, x)
	checkResults("log", z, x, math.Log)
}

func TestConvert(t *testing.T) {
	forEachInstructionSet(t, func(t *testing.T) {
		checkConvert[float32, float64](t)
		checkConvert[float64, float32](t)
		checkConvert[float32, float32](t)
	})
}

func checkConvert[To, From Float](t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for n := range 40 {
		src, _ := newGuardedSlice[From](n, r.NormFloat64)
		dst, buffer := newGuardedSlice[To](n, r.NormFloat64)
		expected := slices.Clone(buffer)
		for i := range src {
			src[i] /= 3
			expected[guardLength+i] = To(src[i])
		}
		if Convert(dst, src); !slices.Equal(buffer, expected) {
			t.Fatalf("incorrect conversion of %d elements", n)
		}
	}
}

func TestLengthMismatchPanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("expected a panic")
		}
	}()
	Exp(make([]float32, 9), make([]float32, 8, 9))
}

func BenchmarkExp(b *testing.B) {
	x, y := make([]float32, 2048), make([]float32, 2048)
	for b.Loop() {
		Exp(y, x)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(x)), "ns/element")
}
