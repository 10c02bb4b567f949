package losses_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/losses"
)

// An array is test data in float64, whatever precision it is run in.
type array struct {
	data  []float64
	shape []int
}

func matrix(rows [][]float64) array {
	return array{slices.Concat(rows...), []int{len(rows), len(rows[0])}}
}
func vector(data ...float64) array { return array{data, []int{len(data)}} }

func generateNormal(seed uint64, shape ...int) array {
	r := rand.New(rand.NewPCG(seed, 0))
	return array{make([]float64, op.Size(shape)), shape}.mapValues(func(float64) float64 { return float64(float32(r.NormFloat64())) })
}

// generateWeights returns uneven weights with the given total.
func generateWeights(seed uint64, n int, total float64) array {
	w := generateNormal(seed, n).mapValues(func(v float64) float64 { return math.Exp(v / 2) })
	sum := kernel.Sum(w.data)
	return w.mapValues(func(v float64) float64 { return v * total / sum })
}

func (a array) mapValues(f func(float64) float64) array {
	a.data = slices.Clone(a.data)
	for i, v := range a.data {
		a.data[i] = f(v)
	}
	return a
}

func (a array) addScalar(c float64) array {
	return a.mapValues(func(v float64) float64 { return v + c })
}
func (a array) scaleBy(c float64) array { return a.mapValues(func(v float64) float64 { return v * c }) }

func (a array) tensor(dtype tensor.Dtype) *tensor.Dense {
	if a.data == nil {
		return nil
	}
	if dtype == tensor.Float64 {
		return tensor.New(tensor.WithShape(a.shape...), tensor.WithBacking(slices.Clone(a.data)))
	}
	single := make([]float32, len(a.data))
	for i, v := range a.data {
		single[i] = float32(v)
	}
	return tensor.New(tensor.WithShape(a.shape...), tensor.WithBacking(single))
}

func (a array) node(g *gorgonia.ExprGraph, name string, dtype tensor.Dtype) *gorgonia.Node {
	if a.data == nil {
		return nil
	}
	return gorgonia.NewTensor(g, dtype, len(a.shape), gorgonia.WithShape(a.shape...), gorgonia.WithName(name), gorgonia.WithValue(a.tensor(dtype)))
}

func toFloat64s(v gorgonia.Value) (wide []float64) {
	if double, err := op.Floats[float64](v); err == nil {
		return slices.Clone(double)
	}
	single, _ := op.Floats[float32](v)
	for _, x := range single {
		wide = append(wide, float64(x))
	}
	return wide
}

// A problem has clouds x and y, or costs in x alone.
type problem struct {
	x, y, a, b array
	single     bool
}

// An outcome is a run's value, and its gradients in x, y, a and b.
type runOutput struct {
	losses.Result
	values    []float64
	gradients [4][]float64
}

// build returns the loss, its sum, and the nodes of x, y, a and b, some nil.
func (p problem) build(options ...losses.Option) (loss, cost *gorgonia.Node, inputs gorgonia.Nodes, err error) {
	g, dtype := gorgonia.NewGraph(), tensor.Float64
	if p.single {
		dtype = tensor.Float32
	}
	inputs = gorgonia.Nodes{p.x.node(g, "x", dtype), p.y.node(g, "y", dtype), p.a.node(g, "a", dtype), p.b.node(g, "b", dtype)}
	options = append(slices.Clone(options), losses.WithWeights(inputs[2], inputs[3]))
	if inputs[1] == nil {
		loss, err = losses.SinkhornCost(inputs[0], options...)
	} else {
		loss, err = losses.Sinkhorn(inputs[0], inputs[1], options...)
	}
	if cost = loss; err == nil && !loss.IsScalar() {
		cost, err = gorgonia.Sum(loss)
	}
	return loss, cost, inputs, err
}

func removeNil(inputs gorgonia.Nodes) gorgonia.Nodes {
	return slices.DeleteFunc(slices.Clone(inputs), func(n *gorgonia.Node) bool { return n == nil })
}

func (p problem) tryRun(options ...losses.Option) (*runOutput, error) {
	o := &runOutput{}
	loss, cost, inputs, err := p.build(append(slices.Clone(options), losses.WithResult(&o.Result))...)
	if err != nil {
		return nil, err
	}
	if _, err := gorgonia.Grad(cost, removeNil(inputs)...); err != nil {
		return nil, err
	}
	if err := runAndReset(gorgonia.NewTapeMachine(cost.Graph())); err != nil {
		return nil, err
	}
	o.values = toFloat64s(loss.Value())
	for i, input := range inputs {
		if input != nil {
			o.gradients[i] = toFloat64s(input.Deriv().Value())
		}
	}
	return o, nil
}

func (p problem) run(t testing.TB, options ...losses.Option) *runOutput {
	t.Helper()
	o, err := p.tryRun(options...)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

// checkClose fails unless actual is within tolerance times the largest entry of expected.
func checkClose(t *testing.T, label string, actual, expected []float64, tolerance float64) {
	t.Helper()
	if len(actual) != len(expected) {
		t.Fatalf("%s: %d numbers, expected %d", label, len(actual), len(expected))
	}
	scale := 0.0
	for _, v := range expected {
		scale = math.Max(scale, math.Abs(v))
	}
	for i := range expected {
		if !(math.Abs(actual[i]-expected[i]) <= tolerance*scale+1e-14) {
			t.Errorf("%s, entry %d: %.10g, expected %.10g", label, i, actual[i], expected[i])
			return
		}
	}
}

func (o *runOutput) checkClose(t *testing.T, label string, expected *runOutput, tolerance float64) {
	t.Helper()
	checkClose(t, label+": value", o.values, expected.values, tolerance)
	for i, grad := range o.gradients {
		checkClose(t, fmt.Sprintf("%s: gradient in %c", label, "xyab"[i]), grad, expected.gradients[i], tolerance)
	}
}

func (o *runOutput) plan(t *testing.T) []float64 {
	t.Helper()
	plan, err := o.Plan()
	if err != nil {
		t.Fatal(err)
	}
	return toFloat64s(plan)
}

func readTestdata(t testing.TB, name string, into any) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

var (
	tightTolerance = losses.WithTolerance(1e-12)
	allValues      = []losses.Value{losses.Divergence, losses.Regularized, losses.TransportCost}
	allCosts       = []losses.Cost{losses.SquaredEuclidean, losses.Euclidean, losses.Cosine}
)

// runAndReset runs one of Gorgonia's machines and returns the cause of its error.
func runAndReset(machine gorgonia.VM) error {
	defer machine.Reset()
	return op.Cause(machine.RunAll())
}
