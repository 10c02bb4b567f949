package vm_test

import (
	"errors"
	"fmt"
	"hash"
	"math"
	"runtime"
	"strings"
	"testing"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/vm"
)

func (b *graphBuilder) addValues(values []float64, shape ...int) *gorgonia.Node {
	n := b.addInput(shape...)
	if err := op.SetFloats(n.Value(), values); err != nil {
		panic(err)
	}
	return n
}

func (b *graphBuilder) addIndices(indices ...int) *gorgonia.Node {
	return gorgonia.NodeFromAny(b.graph, tensor.New(tensor.WithBacking(indices)), gorgonia.WithName("indices"))
}

// differentiate adds a random linear loss of y, and its gradient in all inputs.
func (b *graphBuilder) differentiate(t testing.TB, y *gorgonia.Node) randomGraph {
	t.Helper()
	loss := must(gorgonia.Sum(must(gorgonia.HadamardProd(y, b.addInput(y.Shape()...)))))
	if _, err := gorgonia.Grad(loss, b.inputs...); err != nil {
		t.Fatal(err)
	}
	return randomGraph{b, loss}
}

func newTestBuilder() *graphBuilder { return newGraphBuilder(1, tensor.Float64, 4) }

func TestGradientsOfOtherGorgoniaOps(t *testing.T) {
	for name, build := range map[string]func(b *graphBuilder) (*gorgonia.Node, error){
		"reshape of a reused value": func(b *graphBuilder) (*gorgonia.Node, error) {
			return gorgonia.Add(must(gorgonia.Reshape(must(gorgonia.Exp(b.addInput(2, 3))), tensor.Shape{3, 2})), b.addInput(3, 2))
		},
		"batch normalisation": func(b *graphBuilder) (*gorgonia.Node, error) {
			y, _, _, _, err := gorgonia.BatchNorm(b.addInput(4, 3, 2, 2), b.addInput(1, 3, 1, 1), b.addInput(1, 3, 1, 1), 0.9, 1e-5)
			return y, err
		},
		"group normalisation": func(b *graphBuilder) (*gorgonia.Node, error) {
			return gorgonia.GroupNorm(b.addInput(3, 4, 2, 2), b.addInput(1, 4, 1, 1), b.addInput(1, 4, 1, 1), 2, 4, 1e-5)
		},
		"convolutions of one input": func(b *graphBuilder) (*gorgonia.Node, error) {
			x := b.addInput(2, 2, 4, 5)
			convolve := func() *gorgonia.Node {
				return must(gorgonia.Conv2d(x, b.addInput(3, 2, 2, 2), tensor.Shape{2, 2}, nil, []int{1, 1}, nil))
			}
			return gorgonia.HadamardProd(convolve(), convolve())
		},
		"variable exponent": func(b *graphBuilder) (*gorgonia.Node, error) {
			return gorgonia.Pow(b.makePositive(b.addInput(2, 3)), b.addInput(2, 3))
		},
		"one element": func(b *graphBuilder) (*gorgonia.Node, error) {
			return gorgonia.Slice(b.addInput(3, 4), gorgonia.S(2), gorgonia.S(1))
		},
		"one column": func(b *graphBuilder) (*gorgonia.Node, error) { return gorgonia.Mul(b.addInput(5, 4), b.addInput(4, 1)) },
		"log of softmax": func(b *graphBuilder) (*gorgonia.Node, error) {
			return gorgonia.Log(must(gorgonia.SoftMax(b.addInput(3, 4))))
		},
		"sparsemax":  func(b *graphBuilder) (*gorgonia.Node, error) { return gorgonia.Sparsemax(b.addInput(3, 4)) },
		"upsampling": func(b *graphBuilder) (*gorgonia.Node, error) { return gorgonia.Upsample2D(b.addInput(2, 2, 3, 2), 2) },
	} {
		b := newTestBuilder()
		b.names = []string{name}
		checkFiniteDifferences(t, b.differentiate(t, must(build(b))))
	}
}

func TestIncorrectOpsAreRefusedByName(t *testing.T) {
	for name, build := range map[string]func(b *graphBuilder) (*gorgonia.Node, error){
		"OuterProd": func(b *graphBuilder) (*gorgonia.Node, error) { return gorgonia.OuterProd(b.addInput(3), b.addInput(3)) },
		"LogSumExp": func(b *graphBuilder) (*gorgonia.Node, error) { return gorgonia.LogSumExp(b.addInput(4), 0) },
		"Sparsemax": func(b *graphBuilder) (*gorgonia.Node, error) { return gorgonia.Sparsemax(b.addInput(3, 4), 0) },
		"ByIndices": func(b *graphBuilder) (*gorgonia.Node, error) {
			return gorgonia.ByIndices(b.addInput(4, 3), b.addIndices(1, 1), 1)
		},
		"0:5:2": func(b *graphBuilder) (*gorgonia.Node, error) {
			return gorgonia.Slice(b.addInput(5, 3), gorgonia.S(0, 5, 2))
		},
	} {
		b := newTestBuilder()
		if _, err := vm.New(b.differentiate(t, must(build(b))).graph); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got the error %v", name, err)
		}
	}
}

func TestValuesThatGorgoniaGetsWrong(t *testing.T) {
	b := newTestBuilder()
	image := b.addValues([]float64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 1, 2, 3, 2)
	expected := map[*gorgonia.Node][]float64{
		must(gorgonia.SoftMax(b.addValues([]float64{1000, 1000, -1000, -1000 + math.Log(3)}, 2, 2))): {0.5, 0.5, 0.25, 0.75},
		must(gorgonia.AveragePool2D(image, tensor.Shape{3, 2}, []int{0, 0}, []int{1, 1})):            {2.5, 8.5},
		must(gorgonia.GlobalAveragePool2D(image)):                                                    {2.5, 8.5},
		must(gorgonia.Sum(image, 2)):                                                                 {6, 9, 24, 27},
	}
	runMachine(t, newMachine(t, b.graph))
	for n, values := range expected {
		checkClose(t, n.Op(), readValue(t, n.Value()), values, 1e-12)
	}
}

func TestDropoutGradientUsesTheKeptFraction(t *testing.T) {
	b := newTestBuilder()
	x := b.addInput(10, 10)
	y := must(gorgonia.Dropout(x, 0.2))
	b.differentiate(t, y)
	runMachine(t, newMachine(t, b.graph))
	expected := readValue(t, y.Deriv().Value())
	for i, output := range readValue(t, y.Value()) {
		if expected[i] /= 0.8; output == 0 {
			expected[i] = 0
		}
	}
	checkClose(t, "gradient", readValue(t, x.Deriv().Value()), expected, 1e-12)
}

func TestMetricsReadsAndReplacedInputs(t *testing.T) {
	b := newTestBuilder()
	x := b.addValues([]float64{1, 2, 3, 4}, 2, 2)
	square := must(gorgonia.Square(x))
	loss, metric := must(gorgonia.Sum(square)), must(gorgonia.Max(x, 0))
	gradients, _ := gorgonia.Grad(loss, x)
	gradientSum := must(gorgonia.Sum(gradients[0]))
	var read gorgonia.Value
	gorgonia.Read(square, &read)

	machine := newMachine(t, b.graph)
	runMachine(t, machine)
	checkClose(t, "metric", readValue(t, metric.Value()), []float64{3, 4}, 0)
	checkClose(t, "function of a gradient", readValue(t, gradientSum.Value()), []float64{20}, 0)
	transposed := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float64{5, 6, 7, 8}))
	if err := errors.Join(transposed.T(), gorgonia.Let(x, transposed)); err != nil {
		t.Fatal(err)
	}
	runMachine(t, machine)
	checkClose(t, "inner node", readValue(t, square.Value()), []float64{25, 49, 36, 64}, 0)
	checkClose(t, "read", readValue(t, read), []float64{25, 49, 36, 64}, 0)

	runMachine(t, newMachine(t, b.graph, vm.WithOutputs(loss)))
	if square.Value() != nil || metric.Value() != nil {
		t.Error("a node that is not an output shows a stale value")
	}
}

func TestSolversGetSeparateGradients(t *testing.T) {
	b := newTestBuilder()
	first, second, scalar := b.addValues([]float64{1, 2}, 2), b.addValues([]float64{3, 4}, 2), b.addValues([]float64{5})
	loss := must(gorgonia.Add(must(gorgonia.Sum(must(gorgonia.Add(first, second)))), scalar))
	if _, err := gorgonia.Grad(loss, b.inputs...); err != nil {
		t.Fatal(err)
	}
	machine, solver := newMachine(t, b.graph), gorgonia.NewVanillaSolver(gorgonia.WithLearnRate(0.5))
	for range 2 {
		runMachine(t, machine)
		if err := solver.Step(gorgonia.NodesToValueGrads(b.inputs)); err != nil {
			t.Fatal(err)
		}
	}
	for i, expected := range [][]float64{{0, 1}, {2, 3}, {4}} {
		checkClose(t, i, readValue(t, b.inputs[i].Value()), expected, 0)
	}
}

func TestOutputCanBeFedBackAsAnInput(t *testing.T) {
	b := newTestBuilder()
	state := b.addValues([]float64{1, 2, 3, 4}, 2, 2)
	next := must(gorgonia.Mul(state, b.addValues([]float64{2, 0, 0, 2}, 2, 2)))
	sum := must(gorgonia.Add(next, state))
	machine := newMachine(t, b.graph)
	runMachine(t, machine)
	if err := gorgonia.Let(state, next.Value()); err != nil {
		t.Fatal(err)
	}
	runMachine(t, machine)
	checkClose(t, "sum", readValue(t, sum.Value()), []float64{6, 12, 18, 24}, 0)
}

func TestInputsOfDifferentRankShareAGradient(t *testing.T) {
	b := newTestBuilder()
	b.names = []string{"row plus vector"}
	checkFiniteDifferences(t, b.differentiate(t, must(gorgonia.Add(b.addInput(1, 3), b.addInput(3)))))
}

func TestDerivativesOfRectifiersAtZero(t *testing.T) {
	b := newTestBuilder()
	x, leakyInput := b.addValues([]float64{-1, 0, 2}, 3), b.addValues([]float64{-1, 0, 2}, 3)
	must(gorgonia.Lt(x, gorgonia.NewConstant(0.0), true)) // a metric, as in LeakyRelu
	loss := must(gorgonia.Sum(must(gorgonia.Add(must(gorgonia.Rectify(x)), must(gorgonia.LeakyRelu(leakyInput, 0.25))))))
	gradients, err := gorgonia.Grad(loss, x, leakyInput)
	if err != nil {
		t.Fatal(err)
	}
	runMachine(t, newMachine(t, b.graph))
	checkClose(t, "Rectify", readValue(t, gradients[0].Value()), []float64{0, 0, 1}, 0)
	checkClose(t, "LeakyRelu", readValue(t, gradients[1].Value()), []float64{0.25, 1, 1}, 0)
}

func TestFailedRunLeavesNoGradient(t *testing.T) {
	b := newTestBuilder()
	x := b.addInput(3)
	b.differentiate(t, x)
	var opErr error
	must(gorgonia.ApplyOp(userOp{func() error { return opErr }}, x))
	machine := newMachine(t, b.graph)
	runMachine(t, machine)
	if _, err := x.Grad(); err != nil {
		t.Fatal(err)
	}
	opErr = errors.ErrUnsupported
	if err := machine.RunAll(); err == nil {
		t.Fatal("a failing op gave no error")
	}
	if gradient, err := x.Grad(); err == nil && gradient != nil {
		t.Errorf("the gradient of the previous run remains: %v", gradient)
	}
}

// A userOp doubles its input in place, or fails.
type userOp struct{ fail func() error }

func (userOp) Arity() int              { return 1 }
func (userOp) Type() hm.Type           { return hm.NewFnType(hm.TypeVariable('a'), hm.TypeVariable('a')) }
func (userOp) ReturnsPtr() bool        { return true }
func (userOp) CallsExtern() bool       { return false }
func (userOp) OverwritesInput() int    { return 0 }
func (o userOp) WriteHash(h hash.Hash) { fmt.Fprint(h, o.String()) }
func (userOp) Hashcode() uint32        { return 1 }
func (userOp) String() string          { return "user's op" }
func (userOp) InferShape(shapes ...gorgonia.DimSizer) (tensor.Shape, error) {
	return shapes[0].(tensor.Shape), nil
}

func (o userOp) Do(values ...gorgonia.Value) (gorgonia.Value, error) {
	if err := o.fail(); err != nil {
		return nil, err
	}
	return tensor.Mul(values[0], 2.0, tensor.UseUnsafe())
}

func TestUsersOpRunsThroughDo(t *testing.T) {
	b := newTestBuilder()
	fail := func() error { return nil }
	x := b.addValues([]float64{1, 2}, 2)
	y := must(gorgonia.Add(must(gorgonia.ApplyOp(userOp{func() error { return fail() }}, x)), x))
	machine := newMachine(t, b.graph)
	runMachine(t, machine)
	checkClose(t, "result", readValue(t, y.Value()), []float64{3, 6}, 0)

	for _, fail = range []func() error{func() error { return errors.ErrUnsupported }, func() error { panic("a bug") }} {
		if err := machine.RunAll(); err == nil || !strings.Contains(err.Error(), "user's op") || y.Value() != nil {
			t.Errorf("a failing op gave the error %v and the value %v", err, y.Value())
		}
	}
}

func TestMisuseIsAnError(t *testing.T) {
	b := newTestBuilder()
	row := must(gorgonia.Slice(b.addInput(3, 2), gorgonia.S(0)))
	must(gorgonia.Exp(gorgonia.NewVector(b.graph, tensor.Float64, gorgonia.WithShape(2), gorgonia.WithName("unset"))))
	getError := func(_ gorgonia.VM, err error) error { return err }
	slicing, closed := newMachine(t, b.graph, vm.WithOutputs(row)), newMachine(t, b.graph)
	for expected, err := range map[string]error{
		"graph is nil":              getError(vm.New(nil)),
		"output 1":                  getError(vm.New(b.graph, nil, vm.WithOutputs(nil))),
		`"tpu"`:                     getError(vm.New(b.graph, vm.WithDevice("tpu"))),
		`"unset" has no value`:      newMachine(t, b.graph).RunAll(),
		"closed":                    errors.Join(closed.Close(), closed.RunAll()),
		"changed after compilation": errors.Join(gorgonia.UnsafeLet(row, gorgonia.S(1)), slicing.RunAll()),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got the error %v, expected one containing %q", err, expected)
		}
	}
}

func TestSteadyStateAllocationDoesNotGrowWithTheData(t *testing.T) {
	b := newGraphBuilder(1, tensor.Float32, 4)
	images := must(gorgonia.Conv2d(b.addInput(64, 3, 32, 32), b.addInput(8, 3, 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, nil))
	pooled := must(gorgonia.MaxPool2D(must(gorgonia.Rectify(images)), tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	logits := must(gorgonia.Mul(must(gorgonia.Tanh(must(gorgonia.Reshape(pooled, tensor.Shape{64, 2048})))), b.addInput(2048, 128)))
	machine := newMachine(t, b.differentiate(t, must(gorgonia.SoftMax(logits))).graph)
	// The least of several runs excludes refills of the scratch pool.
	leastByteCount := uint64(math.MaxUint64)
	for range 8 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		runMachine(t, machine)
		runtime.ReadMemStats(&after)
		leastByteCount = min(leastByteCount, after.TotalAlloc-before.TotalAlloc)
	}
	if smallestArray := uint64(64 * 128 * 4); leastByteCount >= smallestArray && !isRaceEnabled {
		t.Errorf("a run allocates %d bytes", leastByteCount)
	}
}
