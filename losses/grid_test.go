package losses_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/transport"
	"github.com/sinkflow/sinkflow/losses"
)

func listGridPoints(shape ...int) array {
	return array{transport.ListGridPoints[float64](shape), []int{op.Size(shape), len(shape)}}
}

// generateBlob returns a Gaussian histogram of mass 1, centred at center on every axis.
func generateBlob(center, sd float64, shape ...int) array {
	blob := computeSquaredDistances(listGridPoints(shape...), array{slices.Repeat([]float64{center}, len(shape)), []int{1, len(shape)}})
	blob = blob.mapValues(func(squared float64) float64 { return math.Exp(-squared / (2 * sd * sd)) })
	return array{blob.scaleBy(1 / kernel.Sum(blob.data)).data, shape}
}

func buildGridLoss(t testing.TB, a, b array, dtype tensor.Dtype, options ...losses.Option) (loss *gorgonia.Node, gradients gorgonia.Nodes) {
	t.Helper()
	g := gorgonia.NewGraph()
	aNode, bNode := a.node(g, "a", dtype), b.node(g, "b", dtype)
	loss, err := losses.SinkhornGrid(aNode, bNode, options...)
	if cost := loss; err == nil {
		if !loss.IsScalar() {
			cost = gorgonia.Must(gorgonia.Sum(loss))
		}
		gradients, err = gorgonia.Grad(cost, aNode, bNode)
	}
	if err == nil {
		err = gorgonia.NewTapeMachine(g).RunAll()
	}
	if err != nil {
		t.Fatal(err)
	}
	return loss, gradients
}

func TestGridsAgreeWithClouds(t *testing.T) {
	for testCase := range 21 {
		i := testCase % 12
		shape := [][]int{{23}, {7, 9}, {4, 3, 5}, {1, 6}}[i%4]
		if testCase >= 12 { // these have a coarse level
			shape = [][]int{{270}, {16, 19}, {9, 3, 10}, {2, 131}}[i%4]
		}
		size := op.Size(shape)
		a, b := generateWeights(uint64(i), size, 1), generateWeights(uint64(i+20), size, 1)
		if i%2 == 1 { // whole lines without mass
			clear(a.data[:size/2])
			a = a.scaleBy(1 / kernel.Sum(a.data))
		}
		options := []losses.Option{losses.WithTolerance(1e-8), losses.WithValue(allValues[i%3]), losses.WithEpsilon(0.05), nil}
		switch i {
		case 0, 1: // the kernel spans thousands of nats
			options[2] = losses.WithEpsilon(4e-4)
		case 4, 5:
			options[2] = losses.WithRelativeEpsilon(0.1)
		case 6, 7, 8:
			options[3] = losses.WithUnbalanced(0.5)
		}
		expected := problem{x: listGridPoints(shape...), y: listGridPoints(shape...), a: a, b: b}.run(t, options...)
		var solveCount atomic.Int32
		options = append(options, losses.WithProgress(func(s losses.Summary) {
			if s.Iterations == 1 {
				solveCount.Add(1)
			}
		}))
		loss, gradients := buildGridLoss(t, array{a.data, shape}, array{b.data, shape}, tensor.Float64, options...)
		if subproblemCount := []int32{3, 1, 1}[i%3]; testCase >= 12 && solveCount.Load() <= subproblemCount {
			t.Errorf("case %d: no coarse level was solved", testCase)
		}
		checkClose(t, fmt.Sprint(testCase, ": value"), toFloat64s(loss.Value()), expected.values, 1e-6)
		for input, gradient := range gradients {
			checkClose(t, fmt.Sprint(testCase, ": gradient ", input), toFloat64s(gradient.Value()), expected.gradients[2+input], 1e-3)
		}
	}
}

// The divergence between translates is the squared length of the translation.
func TestBatchedGridsMeasureTranslations(t *testing.T) {
	source, shape := generateBlob(0.3, 0.05, 48, 40), []int{2, 48, 40}
	a, b := array{slices.Repeat(source.data, 2), shape}, array{slices.Concat(generateBlob(0.4, 0.05, 48, 40).data, generateBlob(0.7, 0.05, 48, 40).data), shape}
	loss, _ := buildGridLoss(t, a, b, tensor.Float32, losses.WithBatchAxis())
	checkClose(t, "the values", toFloat64s(loss.Value()), []float64{2 * 0.1 * 0.1, 2 * 0.4 * 0.4}, 1e-3)
}

// The debiased barycentre of Gaussians of one variance is the Gaussian at their weighted mean.
func TestBarycenterOfGaussians(t *testing.T) {
	for _, shape := range [][]int{{60}, {20, 18}} {
		histograms := array{slices.Concat(generateBlob(0.35, 0.07, shape...).data, generateBlob(0.65, 0.07, shape...).scaleBy(5).data), append([]int{2}, shape...)}
		options := []losses.Option{losses.WithEpsilon(0.005), losses.WithTolerance(1e-5)}
		onGrid, gridErr := losses.GridBarycenter(histograms.tensor(tensor.Float32), []float64{1, 2}, options...)
		histograms.shape = []int{2, op.Size(shape)}
		onSupport, err := losses.Barycenter(listGridPoints(shape...).tensor(tensor.Float64), histograms.tensor(tensor.Float64), []float64{1, 2}, options...)
		if err != nil || gridErr != nil {
			t.Fatal(err, gridErr)
		}
		checkClose(t, "on a grid", toFloat64s(onGrid), generateBlob(0.55, 0.07, shape...).data, 2e-3)
		checkClose(t, "on a support", toFloat64s(onSupport), generateBlob(0.55, 0.07, shape...).data, 2e-3)
	}
}

func TestBadGridInputsAreNamed(t *testing.T) {
	blob, stack := generateBlob(0.5, 0.2, 4, 3).tensor(tensor.Float64), generateWeights(1, 6, 1)
	stack.shape = []int{2, 3}
	check := func(expected string) func(any, error) {
		return func(_ any, err error) {
			if t.Helper(); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("the error is %v, expected %q", err, expected)
			}
		}
	}
	check("is nil")(losses.SinkhornGrid(nil, nil))
	check("zero-value")(losses.SinkhornGrid(&gorgonia.Node{}, nil))
	check("is nil")(losses.SolveGrid(blob, &tensor.Dense{}))
	check("which differ")(losses.SolveGrid(blob, stack.tensor(tensor.Float64)))
	check("1 to 3 axes")(losses.SolveGrid(generateNormal(1, 2, 2, 2, 2).tensor(tensor.Float64), generateNormal(1, 2, 2, 2, 2).tensor(tensor.Float64)))
	check("squared Euclidean")(losses.SolveGrid(blob, blob, losses.WithCost(losses.Cosine)))
	check("make the sums equal")(losses.SolveGrid(blob, generateBlob(0.5, 0.2, 4, 3).scaleBy(2).tensor(tensor.Float64)))
	check("leading axis")(losses.GridBarycenter(nil, nil))
	check("1 weights for 2")(losses.GridBarycenter(stack.tensor(tensor.Float64), []float64{1}))
	check("histogram 0 must be")(losses.GridBarycenter(stack.scaleBy(-1).tensor(tensor.Float64), nil))
	check("shape (n,d)")(losses.Barycenter(nil, nil, nil))
	check("absolute epsilon")(losses.Barycenter(listGridPoints(3).tensor(tensor.Float64), stack.tensor(tensor.Float64), nil))
}

func generateTwoBlobs(first, second float64) array {
	blobs := generateBlob(first, 0.08, 64, 64)
	kernel.Add(blobs.data, blobs.data, generateBlob(second, 0.15, 64, 64).data)
	return blobs.scaleBy(0.5)
}

func BenchmarkGrid(b *testing.B) {
	var result losses.Result
	loss, _ := buildGridLoss(b, generateTwoBlobs(0.3, 0.5), generateTwoBlobs(0.7, 0.4), tensor.Float32, losses.WithResult(&result))
	machine := gorgonia.NewTapeMachine(loss.Graph())
	for b.Loop() {
		if machine.Reset(); machine.RunAll() != nil {
			b.Fatal("the run failed")
		}
	}
	b.ReportMetric(float64(result.Iterations), "iterations")
}

func BenchmarkGridBarycenter(b *testing.B) {
	histograms := array{slices.Concat(generateTwoBlobs(0.3, 0.5).data, generateTwoBlobs(0.7, 0.4).data), []int{2, 64, 64}}.tensor(tensor.Float64)
	for b.Loop() {
		iterations := 0
		if _, err := losses.GridBarycenter(histograms, nil, losses.WithProgress(func(losses.Summary) { iterations++ })); err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(iterations), "iterations")
	}
}
