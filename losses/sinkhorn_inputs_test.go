package losses_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat/combin"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/losses"
)

func runInBothPrecisions(t *testing.T, p problem, test func(t *testing.T, p problem)) {
	for _, p.single = range []bool{false, true} {
		t.Run(fmt.Sprint("float32 ", p.single), func(t *testing.T) { test(t, p) })
	}
}

func TestSmallEpsilonGivesTheBestAssignment(t *testing.T) {
	x, y := generateNormal(1, 7, 2).scaleBy(100), generateNormal(2, 7, 2).scaleBy(100)
	optimalCost := math.Inf(1)
	for _, match := range combin.Permutations(7, 7) {
		cost := 0.0
		for i, j := range match {
			cost += kernel.SquaredDistance(x.data[2*i:][:2], y.data[2*j:][:2]) / 7
		}
		optimalCost = math.Min(optimalCost, cost)
	}
	runInBothPrecisions(t, problem{x: x, y: y}, func(t *testing.T, p problem) {
		for _, value := range allValues {
			for _, epsilon := range []float64{1, 1e-2, 1e-5} {
				checkClose(t, fmt.Sprint(value, " at ", epsilon), p.run(t, losses.WithEpsilon(epsilon), losses.WithValue(value)).values, []float64{optimalCost}, 2e-3)
			}
		}
	})
}

// In one dimension the best assignment is the sorted one, at any size.
func TestSmallEpsilonOnManyPoints(t *testing.T) {
	x, y := generateNormal(1, 200, 1), generateNormal(2, 200, 1).mapValues(func(v float64) float64 { return v + math.Copysign(2, v) })
	optimalCost := kernel.SquaredDistance(slices.Sorted(slices.Values(x.data)), slices.Sorted(slices.Values(y.data))) / 200
	runInBothPrecisions(t, problem{x: x, y: y}, func(t *testing.T, p problem) {
		checkClose(t, "value", p.run(t, losses.WithEpsilon(1e-4)).values, []float64{optimalCost}, 1e-3)
	})
}

func TestFloat32FarFromTheOrigin(t *testing.T) {
	far := func(v float64) float64 { return float64(float32(v + 10_000)) }
	for _, y := range []array{generateNormal(2, 50, 3).addScalar(1).mapValues(far), generateNormal(2, 50, 3)} {
		p := problem{x: generateNormal(1, 60, 3).mapValues(far), y: y}
		for _, cost := range allCosts {
			for _, rho := range []losses.Option{nil, losses.WithUnbalanced(1e9)} {
				p.single = false
				expected := p.run(t, losses.WithCost(cost), rho, losses.WithTolerance(1e-9))
				p.single = true
				actual := p.run(t, losses.WithCost(cost), rho)
				checkClose(t, string(cost), actual.values, expected.values, 1e-3)
				actual.checkClose(t, string(cost), expected, 2e-2)
			}
		}
	}
}

func TestOutliersAndExtremeScales(t *testing.T) {
	x, y := generateNormal(1, 40, 2), generateNormal(2, 30, 2)
	outlier := y.addScalar(0)
	outlier.data[0] = 3000
	uneven := generateWeights(3, 40, 1).mapValues(func(v float64) float64 { return math.Pow(40*v, 12) })
	for name, p := range map[string]problem{
		"outlier": {x: x, y: outlier}, "outlier in x": {x: outlier, y: x},
		"tiny": {x: x.scaleBy(1e-15), y: y.scaleBy(1e-15)}, "huge": {x: x.scaleBy(1e15), y: y.scaleBy(1e15)},
		"uneven weights": {x: y, y: x, b: uneven.scaleBy(1 / kernel.Sum(uneven.data))},
	} {
		for _, epsilon := range []losses.Option{nil, losses.WithRelativeEpsilon(1e-5)} {
			expected := p.run(t, epsilon, losses.WithTolerance(1e-6))
			single := p
			single.single = true
			if actual := single.run(t, epsilon).values[0]; math.Abs(actual/expected.values[0]-1) > 2e-3 {
				t.Errorf("%s: %v, expected %v", name, actual, expected.values[0])
			}
		}
	}
}

func TestUnbalancedTransportDropsAFarPoint(t *testing.T) {
	x, y := generateNormal(1, 8, 2), generateNormal(2, 6, 2)
	a, b := generateWeights(3, 8, 1), generateWeights(4, 6, 1)
	far := problem{x: x, y: array{append(slices.Clone(y.data), 500, 500), []int{7, 2}}, a: a, b: vector(append(slices.Clone(b.data), 0.3)...)}
	options := []losses.Option{losses.WithEpsilon(0.1), losses.WithUnbalanced(1), losses.WithValue(losses.Regularized)}
	// Destroying a mass w costs ρ·w, and ε·w·Σa in the entropy term.
	expected := problem{x: x, y: y, a: a, b: b}.run(t, append(options, tightTolerance)...).values[0] + 0.3*(1+0.1)
	runInBothPrecisions(t, far, func(t *testing.T, p problem) {
		checkClose(t, "value", p.run(t, options...).values, []float64{expected}, 1e-4)
		p.x, p.y, p.a, p.b = p.y, p.x, p.b, p.a
		checkClose(t, "swapped", p.run(t, options...).values, []float64{expected}, 1e-4)
	})
}

func TestZeroWeightsPadBatchesExactly(t *testing.T) {
	const items, n, m, d = 3, 6, 5, 2
	batch := problem{x: generateNormal(1, items, n, d), y: generateNormal(2, items, m, d),
		a: array{make([]float64, items*n), []int{items, n}}, b: array{make([]float64, items*m), []int{items, m}}}
	var unpadded []problem
	for i := range items {
		p := problem{array{batch.x.data[i*n*d:][:(n-2*i)*d], []int{n - 2*i, d}}, array{batch.y.data[i*m*d:][:(m-2*i)*d], []int{m - 2*i, d}},
			generateWeights(3, n-2*i, 1), generateWeights(4, m-2*i, 1), false}
		copy(batch.a.data[i*n:], p.a.data)
		copy(batch.b.data[i*m:], p.b.data)
		kernel.Fill(batch.x.data[i*n*d:][(n-2*i)*d:n*d], 1e6)
		unpadded = append(unpadded, p)
	}
	runInBothPrecisions(t, batch, func(t *testing.T, batch problem) {
		for _, option := range []losses.Option{nil, losses.WithCost(losses.Euclidean), losses.WithMaxRelativeEpsilon(0.02),
			losses.WithUnbalanced(2), losses.WithValue(losses.TransportCost), losses.WithIterations(9)} {
			actual := batch.run(t, option)
			for i, p := range unpadded {
				p.single = batch.single
				expected := p.run(t, option)
				checkClose(t, "value", actual.values[i:i+1], expected.values, 0)
				checkClose(t, "gradient in x", actual.gradients[0][i*n*d:][:n*d], append(expected.gradients[0], make([]float64, 2*i*d)...), 0)
				checkClose(t, "gradient in a", actual.gradients[2][i*n:][:n-2*i], expected.gradients[2], 0)
				if actual.Items[i] != expected.Summary {
					t.Errorf("item %d: %+v, expected %+v", i, actual.Items[i], expected.Summary)
				}
			}
			if total := kernel.Sum(slices.Concat(actual.gradients[:]...)); math.IsNaN(total) {
				t.Error("a gradient is NaN")
			}
		}
	})
}

func TestDegenerateClouds(t *testing.T) {
	same := func(n int) array { return array{slices.Repeat([]float64{0.1, 7.3}, n), []int{n, 2}} }
	for _, cost := range allCosts {
		for _, value := range allValues {
			options := []losses.Option{losses.WithCost(cost), losses.WithValue(value)}
			runInBothPrecisions(t, problem{x: same(7), y: same(3)}, func(t *testing.T, p problem) {
				expected := &runOutput{values: []float64{0}, gradients: [4][]float64{make([]float64, 14), make([]float64, 6)}}
				p.run(t, options...).checkClose(t, "equal points", expected, 0)
			})
			runInBothPrecisions(t, problem{x: matrix([][]float64{{3, 0}}), y: matrix([][]float64{{0, 4}})}, func(t *testing.T, p problem) {
				expected := map[losses.Cost]float64{losses.SquaredEuclidean: 25, losses.Euclidean: 5, losses.Cosine: 1}[cost]
				checkClose(t, "one point each", p.run(t, options...).values, []float64{expected}, 1e-6)
			})
		}
	}
}

func TestCoincidingPointsAddNoEuclideanGradient(t *testing.T) {
	runInBothPrecisions(t, problem{x: matrix([][]float64{{1, 2}}), y: matrix([][]float64{{1, 2}, {4, 6}})}, func(t *testing.T, p problem) {
		o := p.run(t, losses.WithCost(losses.Euclidean), losses.WithValue(losses.Regularized))
		o.checkClose(t, "Euclidean", &runOutput{values: []float64{2.5}, gradients: [4][]float64{{-0.3, -0.4}, {0, 0, 0.3, 0.4}}}, 1e-5)
	})
}

func TestAZeroVectorUnderTheCosineCost(t *testing.T) {
	runInBothPrecisions(t, problem{x: matrix([][]float64{{0, 0}}), y: matrix([][]float64{{0, 0}, {4, 6}})}, func(t *testing.T, p problem) {
		o := p.run(t, losses.WithCost(losses.Cosine), losses.WithValue(losses.TransportCost))
		checkClose(t, "value", o.values, []float64{0.5}, 1e-6)
		checkClose(t, "gradients", slices.Concat(o.gradients[0], o.gradients[1], []float64{1}), []float64{0, 0, 0, 0, 0, 0, 1}, 1e-6)
	})
}

func TestNearlyEqualCloudsInManyDimensions(t *testing.T) {
	x, y := generateNormal(1, 64, 160), generateNormal(2, 64, 160).scaleBy(1e-3)
	kernel.Add(y.data, y.data, x.data)
	expected := kernel.SquaredDistance(x.data, y.data) / 64
	runInBothPrecisions(t, problem{x: x, y: y}, func(t *testing.T, p problem) {
		if actual := p.run(t).values[0]; actual < 0 || math.Abs(actual-expected) > 0.2*expected {
			t.Errorf("%v, expected %v", actual, expected)
		}
	})
}

func TestDefaultEpsilonIsFreeOfUnits(t *testing.T) {
	p := problem{x: generateNormal(1, 30, 3), y: generateNormal(2, 20, 3).addScalar(1)}
	for _, s := range []float64{1e-4, 37} {
		actual := problem{x: p.x.scaleBy(s), y: p.y.scaleBy(s)}.run(t).values[0]
		checkClose(t, "value", []float64{actual / s / s}, p.run(t).values, 1e-9)
	}
}

func TestBadInputsAreNamed(t *testing.T) {
	x, y := generateNormal(1, 4, 2), generateNormal(2, 3, 2)
	withEntry := func(a array, i int, v float64) array { a = a.addScalar(0); a.data[i] = v; return a }
	unrolled := losses.WithGradient(losses.UnrolledGradient)
	for _, c := range []struct {
		expected string
		problem  problem
		options  []losses.Option
	}{
		{"a sum to 1 and b to 2", problem{x: x, y: y, b: generateWeights(1, 3, 2)}, nil},
		{"y is not finite: row 2 contains NaN", problem{x: x, y: withEntry(y, 5, math.NaN())}, nil},
		{"x is not finite: row 1 contains -Inf", problem{x: withEntry(x, 2, math.Inf(-1)), y: y}, nil},
		{"cost matrix is not finite: row 3", problem{x: withEntry(x, 7, math.Inf(-1))}, nil},
		{"a is not finite: row 0", problem{x: x, y: y, a: vector(math.NaN(), 0, 0, 1)}, nil},
		{"b has a negative weight: row 1 contains -0.5", problem{x: x, y: y, b: vector(1, -0.5, 0.5)}, nil},
		{"b has no mass", problem{x: x, y: y, b: vector(0, 0, 0)}, nil},
		{"item 1: x is not finite: row 0", problem{x: withEntry(generateNormal(1, 2, 4, 2), 8, math.NaN()), y: generateNormal(2, 2, 3, 2)}, nil},
		{"too far apart", problem{x: x.scaleBy(1e200), y: y}, nil},
		{"too large for this precision", problem{x: x.scaleBy(1e30), y: y, single: true}, nil},
		{"after 3 iterations, for a tolerance of 1e-12; raise epsilon", problem{x: x, y: y}, []losses.Option{tightTolerance, losses.WithMaxIterations(3)}},
		{"did not converge: the error is 0.", problem{x: x, y: y}, []losses.Option{unrolled, losses.WithMaxIterations(2)}},
		{"x has shape (4, 2) and y has shape (3, 5)", problem{x: x, y: generateNormal(1, 3, 5)}, nil},
		{"x has shape (4);", problem{x: generateNormal(1, 4), y: y}, nil},
		{"weights a have shape (3), not (4)", problem{x: x, y: y, a: generateWeights(1, 3, 1)}, nil},
		{"epsilon must be positive", problem{x: x, y: y}, []losses.Option{losses.WithEpsilon(0)}},
		{"rho must be positive", problem{x: x, y: y}, []losses.Option{losses.WithUnbalanced(math.NaN())}},
		{`the cost "manhattan" is none of`, problem{x: x, y: y}, []losses.Option{losses.WithCost("manhattan")}},
		{"unrolled gradient needs stored costs", problem{x: x, y: y}, []losses.Option{unrolled, losses.WithStorage(losses.Streamed)}},
		{"unrolled gradient would store", problem{x: generateNormal(1, 40_000, 1), y: generateNormal(1, 40_000, 1)}, []losses.Option{unrolled}},
		{"divergence needs the costs within", problem{x: x}, []losses.Option{losses.WithValue(losses.Divergence)}},
	} {
		if _, err := c.problem.tryRun(c.options...); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("got %v, expected %q", err, c.expected)
		}
	}
	if _, err := losses.Sinkhorn(nil, x.node(gorgonia.NewGraph(), "x", tensor.Float64)); err == nil {
		t.Error("a nil node passed")
	}
	if _, err := losses.Solve(x.tensor(tensor.Float32), y.tensor(tensor.Float64)); err == nil || !strings.Contains(err.Error(), "x is float32 but y is float64") {
		t.Errorf("mixed types: %v", err)
	}
	if _, err := losses.Solve(x.tensor(tensor.Float64), y.tensor(tensor.Float64), losses.WithMaxIterations(1)); !errors.Is(err, losses.ErrNotConverged) {
		t.Errorf("one iteration: %v", err)
	}
}

func measureAllocatedBytes(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestUnrollingKeepsNoMatrixPerIteration(t *testing.T) {
	const n, iterations = 200, 1000
	p := problem{x: generateNormal(1, n, 2), y: generateNormal(2, n, 2)}
	bytes := measureAllocatedBytes(func() { p.run(t, losses.WithIterations(iterations), losses.WithValue(losses.TransportCost)) })
	if perIteration := bytes / 8 / iterations; perIteration > 20*(n+n) {
		t.Errorf("%.0f numbers per iteration, against %d in the matrix", perIteration, n*n)
	}
}

func TestStreamingKeepsNoMatrix(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const n = 3000
	p := problem{x: generateNormal(1, n, 2), y: generateNormal(2, n, 2), single: true}
	if bytes := measureAllocatedBytes(func() { p.run(t, losses.WithStorage(losses.Streamed), losses.WithTolerance(0.05)) }); bytes > n*n*4/3 {
		t.Errorf("%.0f bytes, against %d in one matrix", bytes, n*n*4)
	}
}

func TestResultsDoNotDependOnTheThreadCount(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p := problem{x: generateNormal(1, 700, 3), y: generateNormal(2, 600, 3), a: generateWeights(3, 700, 1), single: true}
	expected := p.run(t)
	for _, threads := range []int{2, 7} {
		runtime.GOMAXPROCS(threads)
		if actual := p.run(t); fmt.Sprint(actual.values, actual.gradients) != fmt.Sprint(expected.values, expected.gradients) {
			t.Errorf("%d threads differ from one", threads)
		}
	}
}

func TestPlanPotentialsAndMapFitTogether(t *testing.T) {
	const n, m, d = 5, 4, 3
	p := problem{x: generateNormal(1, n, d), y: generateNormal(2, m, d).addScalar(2), a: vector(0.3, 0, 0.2, 0.1, 0.4), b: vector(0.5, 0.2, 0, 0.3)}
	for _, option := range []losses.Option{nil, losses.WithCost(losses.Cosine), losses.WithUnbalanced(3), losses.WithIterations(900)} {
		o := p.run(t, option, tightTolerance, losses.WithEpsilon(0.7))
		fTensor, gTensor, err := o.Potentials()
		mapTensor, errMap := o.BarycentricMap()
		if err = errors.Join(err, errMap); err != nil {
			t.Fatal(err)
		}
		f, g := toFloat64s(fTensor), toFloat64s(gTensor)
		plan, means := make([]float64, n*m), make([]float64, n*d)
		for i := range n {
			total := 0.0
			for j := range m {
				pair := problem{x: array{p.x.data[i*d:][:d], []int{1, d}}, y: array{p.y.data[j*d:][:d], []int{1, d}}}
				cost := pair.run(t, option, losses.WithValue(losses.TransportCost), losses.WithUnbalanced(1e15)).values[0]
				fraction := p.b.data[j] * math.Exp((f[i]+g[j]-cost)/o.Epsilon)
				plan[i*m+j], total = p.a.data[i]*fraction, total+fraction
				kernel.Axpy(means[i*d:][:d], pair.y.data, fraction)
			}
			kernel.Scale(means[i*d:][:d], means[i*d:][:d], 1/total)
		}
		checkClose(t, "plan", o.plan(t), plan, 1e-9)
		checkClose(t, "map", toFloat64s(mapTensor), means, 1e-9)
	}
	if _, err := new(losses.Result).Plan(); err == nil {
		t.Error("an empty result has a plan")
	}
}
