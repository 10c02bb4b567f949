package models_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/vm"
)

func must[T any](v T, err error) T {
	mustSucceed(err)
	return v
}

func mustPair[A, B any](a A, b B, err error) (A, B) {
	mustSucceed(err)
	return a, b
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

func makePlainColumns(dim, given int) (c models.Columns) {
	for i := range dim {
		c.Targets = append(c.Targets, models.Column{Name: "x" + strconv.Itoa(i)})
	}
	for i := range given {
		c.Given = append(c.Given, models.Column{Name: "c" + strconv.Itoa(i)})
	}
	return c
}

func drawNormals(n int, purpose string) []float64 {
	x := make([]float64, n)
	random.Normal(x, 1, purpose, 0)
	return x
}

// newMatrixNode adds an input of the given width, or returns nil if that is 0.
func newMatrixNode[T kernel.Float](g *gorgonia.ExprGraph, name string, data []T, width int) *gorgonia.Node {
	if width == 0 {
		return nil
	}
	n := len(data) / width
	return gorgonia.NewMatrix(g, op.Dtype[T](), gorgonia.WithShape(n, width), gorgonia.WithName(name), gorgonia.WithValue(op.NewValue(data, n, width)))
}

// evaluateNodes runs the graph of the float64 nodes once and returns their values.
func evaluateNodes(nodes ...*gorgonia.Node) (values [][]float64) {
	mustSucceed(must(vm.New(nodes[0].Graph(), vm.WithOutputs(nodes...))).RunAll())
	for _, node := range nodes {
		values = append(values, slices.Clone(must(op.Floats[float64](node.Value()))))
	}
	return values
}

// newPerturbedModel returns a model whose weights are perturbed by normal noise of sd size.
func newPerturbedModel(config models.Config, size float64) *models.Model {
	m, rng := must(models.New(config)), rand.New(rand.NewPCG(config.Seed, 2))
	for _, w := range m.Bind(gorgonia.NewGraph()).Weights() {
		if config.Float64 {
			perturbWeights[float64](w, size, rng)
		} else {
			perturbWeights[float32](w, size, rng)
		}
	}
	return m
}

func perturbWeights[T kernel.Float](w *gorgonia.Node, size float64, rng *rand.Rand) {
	data := must(op.Floats[T](w.Value()))
	for i := range data {
		data[i] += T(size * rng.NormFloat64())
	}
}

func assertClose(t *testing.T, description string, got, expected []float64, tolerance float64) {
	t.Helper()
	if len(got) != len(expected) {
		t.Fatalf("%s: %d values, expected %d", description, len(got), len(expected))
	}
	for i := range expected {
		if !(math.Abs(got[i]-expected[i]) <= tolerance*(1+math.Abs(expected[i]))) {
			t.Fatalf("%s: value %d is %v, expected %v", description, i, got[i], expected[i])
		}
	}
}

func assertFinite(t *testing.T, description string, values []float64) {
	t.Helper()
	for i, v := range values {
		if math.IsNaN(v) || math.IsInf(v, 0) {
			t.Fatalf("%s: value %d is %v", description, i, v)
		}
	}
}
