package vm_test

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/vm"
)

// readValue returns a copy of a value in float64.
func readValue(t testing.TB, v gorgonia.Value) []float64 {
	t.Helper()
	if double, err := op.Floats[float64](v); err == nil {
		return slices.Clone(double)
	}
	single, err := op.Floats[float32](v)
	if err != nil {
		t.Fatal(err)
	}
	converted := make([]float64, len(single))
	kernel.Convert(converted, single)
	return converted
}

// checkClose compares with a tolerance relative to the largest expected
// magnitude, or to 1.
func checkClose(t testing.TB, label any, actual, expected []float64, tolerance float64) {
	t.Helper()
	scale := 1.0
	for _, x := range expected {
		scale = max(scale, math.Abs(x))
	}
	if len(actual) != len(expected) {
		t.Fatalf("%v: got %d elements, expected %d", label, len(actual), len(expected))
	}
	for i := range expected {
		if !(math.Abs(actual[i]-expected[i]) <= tolerance*scale) {
			t.Fatalf("%v: element %d is %v, expected %v", label, i, actual[i], expected[i])
		}
	}
}

func newMachine(t testing.TB, g *gorgonia.ExprGraph, options ...vm.Option) gorgonia.VM {
	t.Helper()
	machine, err := vm.New(g, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { machine.Close() })
	return machine
}

func runMachine(t testing.TB, machine gorgonia.VM) {
	t.Helper()
	if err := machine.RunAll(); err != nil {
		t.Fatal(err)
	}
}

// A randomGraph is a built graph with its loss.
type randomGraph struct {
	*graphBuilder
	loss *gorgonia.Node
}

func newRandomGraph(t testing.TB, seed uint64, dtype tensor.Dtype, maxSize int) randomGraph {
	t.Helper()
	b := newGraphBuilder(seed, dtype, maxSize)
	loss, err := b.buildLoss(1 + int(seed%5))
	if err != nil {
		t.Fatalf("seed %d, %v: %v", seed, b.names, err)
	}
	return randomGraph{b, loss}
}

// readResults returns the loss and all gradients, concatenated.
func (g randomGraph) readResults(t testing.TB) []float64 {
	t.Helper()
	results := readValue(t, g.loss.Value())
	for _, input := range g.inputs {
		gradient, err := input.Grad()
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, readValue(t, gradient)...)
	}
	return results
}

// evaluate runs the graph with as much fusion as possible.
func (g randomGraph) evaluate(t testing.TB) []float64 {
	t.Helper()
	runMachine(t, newMachine(t, g.graph, vm.WithOutputs(g.loss)))
	return g.readResults(t)
}

const randomGraphCount = 400

// checkFiniteDifferences checks some elements of each input's gradient.
func checkFiniteDifferences(t *testing.T, g randomGraph) {
	t.Helper()
	machine := newMachine(t, g.graph, vm.WithOutputs(g.loss))
	runMachine(t, machine)
	gradients := g.readResults(t)[1:]
	for _, input := range g.inputs {
		values, _ := op.Floats[float64](input.Value())
		for range 4 {
			const step = 1e-6
			index := g.random.IntN(len(values))
			original, difference := values[index], 0.0
			for _, sign := range []float64{1, -1} {
				values[index] = original + sign*step
				runMachine(t, machine)
				difference += sign * g.loss.Value().Data().(float64)
			}
			values[index] = original
			checkClose(t, []any{g.names, input.Name()}, gradients[index:index+1], []float64{difference / (2 * step)}, 1e-5)
		}
		gradients = gradients[len(values):]
	}
}

func TestRandomGradientsMatchFiniteDifferences(t *testing.T) {
	for seed := range uint64(randomGraphCount) {
		checkFiniteDifferences(t, newRandomGraph(t, seed, tensor.Float64, 4))
	}
}

func TestRandomGraphsMatchTapeMachine(t *testing.T) {
	comparedCount := 0
	for seed := range uint64(randomGraphCount) {
		reference := newRandomGraph(t, seed, tensor.Float64, 4)
		if reference.isWrongOnTape {
			continue
		}
		comparedCount++
		runMachine(t, gorgonia.NewTapeMachine(reference.graph, gorgonia.BindDualValues(reference.inputs...)))
		expected := reference.readResults(t)
		checkClose(t, []any{seed, reference.names}, newRandomGraph(t, seed, tensor.Float64, 4).evaluate(t), expected, 1e-6)
		checkClose(t, []any{seed, reference.names, "float32"}, newRandomGraph(t, seed, tensor.Float32, 4).evaluate(t), expected, 1e-4)
	}
	if comparedCount < randomGraphCount/3 {
		t.Errorf("only %d graphs were compared", comparedCount)
	}
}

// evaluateByDo computes a node with Gorgonia's own ops, on copies of their operands.
func evaluateByDo(t testing.TB, n *gorgonia.Node, cache map[*gorgonia.Node]gorgonia.Value) gorgonia.Value {
	t.Helper()
	if cache[n] != nil {
		return cache[n]
	}
	if n.Op() == nil {
		return n.Value()
	}
	var operands []gorgonia.Value
	for children := n.Graph().From(n.ID()); children.Next(); {
		operand, err := gorgonia.CloneValue(evaluateByDo(t, children.Node().(*gorgonia.Node), cache))
		if err != nil {
			t.Fatal(err)
		}
		operands = append(operands, operand)
	}
	result, err := n.Op().Do(operands...)
	if err != nil {
		t.Fatal(err)
	}
	cache[n] = result
	return result
}

func TestEveryBuiltNodeHoldsItsValue(t *testing.T) {
	for seed := range uint64(randomGraphCount) {
		g := newRandomGraph(t, seed, tensor.Float64, 4)
		fused := g.evaluate(t)
		runMachine(t, newMachine(t, g.graph))
		checkClose(t, []any{seed, g.names}, g.readResults(t), fused, 1e-12)
		cache := map[*gorgonia.Node]gorgonia.Value{}
		for i, n := range g.nodes {
			if g.names[i] == "average pooling" || g.names[i] == "centring" && n.Dims() == 4 { // Gorgonia's values are wrong
				break
			}
			checkClose(t, []any{seed, g.names, i}, readValue(t, n.Value()), readValue(t, evaluateByDo(t, n, cache)), 1e-6)
		}
	}
}

func TestResultsDoNotDependOnThreadCount(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for seed := range uint64(60) {
		maxSize := 300
		if newRandomGraph(t, seed, tensor.Float32, 4).inputs[0].Dims() > 2 {
			maxSize = 24
		}
		g := newRandomGraph(t, seed, tensor.Float32, maxSize)
		runtime.GOMAXPROCS(1)
		expected := g.evaluate(t)
		runtime.GOMAXPROCS(5)
		if !kernel.EqualBits(g.evaluate(t), expected) {
			t.Errorf("seed %d, %v: 1 and 5 threads give different results", seed, g.names)
		}
	}
}
