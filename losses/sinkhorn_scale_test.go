package losses_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/losses"
)

var cloudKinds = []string{"uniform", "clustered", "surface", "duplicated", "outliers"}

func generateCloud(kind string, seed uint64, n, d int) array {
	r, cloud := rand.New(rand.NewPCG(seed, 5)), generateNormal(seed, n, d)
	for i := range n {
		point := cloud.data[i*d:][:d]
		switch kind {
		case "uniform":
			for k := range point {
				point[k] = 3 * r.Float64()
			}
		case "clustered":
			kernel.Scale(point, point, 0.2)
			point[0] += float64(2 * r.IntN(4))
		case "surface":
			point[d-1] = math.Sin(point[0] + float64(seed))
		case "duplicated":
			copy(point, cloud.data[r.IntN(min(i+1, 60))*d:])
		case "outliers":
			if r.IntN(100) == 0 {
				kernel.Scale(point, point, 30)
			}
		}
	}
	return cloud.mapValues(func(v float64) float64 { return float64(float32(v)) })
}

func checkRelativeError(t *testing.T, label string, actual, expected []float64, tolerance float64) {
	t.Helper()
	if relativeError := math.Sqrt(kernel.SquaredDistance(actual, expected) / kernel.Dot(expected, expected)); len(expected) > 0 && !(relativeError <= tolerance) {
		t.Errorf("%s: the relative error is %.3g, above %.3g", label, relativeError, tolerance)
	}
}

func TestMultiscaleAgreesWithDense(t *testing.T) {
	for i := range 8 {
		kind, seed, d := cloudKinds[i%len(cloudKinds)], uint64(i), 3-i%3
		n, m := 1030+10*i, 150+i%4/3*900
		p := problem{x: generateCloud(kind, seed, n, d), y: generateCloud(kind, seed+100, m, d).scaleBy(1.25), single: i < 6}
		options := []losses.Option{losses.WithValue(allValues[i/2%3]), losses.WithEpsilon(0.02 * float64(d))}
		if i%3 == 1 {
			p.a, p.b = generateWeights(seed, n, 2), generateWeights(seed+1, m, 2)
			p.a.data[0], p.a.data[1] = 0, p.a.data[0]+p.a.data[1]
		}
		if i%4 == 3 {
			options = append(options, losses.WithUnbalanced(1))
		}
		if i == 2 {
			options[1] = losses.WithMaxRelativeEpsilon(1e-3)
		}
		if i == 4 || i == 7 {
			options = slices.Delete(options, 1, 2) // the default ε
		}
		label := fmt.Sprint(i, " ", kind)
		expected := p.run(t, append(options, losses.WithStorage(losses.Stored), losses.WithTolerance(1e-4))...)
		actual := p.run(t, append(options, losses.WithStorage(losses.Multiscale))...)
		checkClose(t, label+": value", actual.values, expected.values, 2e-3)
		for input, gradient := range actual.gradients {
			checkRelativeError(t, fmt.Sprintf("%s: gradient in %c", label, "xyab"[input]), gradient, expected.gradients[input], 0.02)
		}
		actualMap, actualErr := actual.BarycentricMap()
		expectedMap, expectedErr := expected.BarycentricMap()
		if err := errors.Join(actualErr, expectedErr); err != nil {
			t.Fatal(err)
		}
		checkRelativeError(t, label+": map", toFloat64s(actualMap), toFloat64s(expectedMap), 0.02)
		checkRelativeError(t, label+": plan", actual.plan(t), expected.plan(t), 0.05)
	}
}

func TestMultiscaleDoesNotDependOnTheThreadCount(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p := problem{x: generateNormal(1, 1500, 2), y: generateNormal(2, 1200, 2), single: true}
	options := []losses.Option{losses.WithStorage(losses.Multiscale), losses.WithEpsilon(0.1)}
	expected := p.run(t, options...)
	runtime.GOMAXPROCS(3)
	p.run(t, options...).checkClose(t, "three threads", expected, 0)
}

// countRegistrationIterations moves x towards y by gradient descent. If shuffles is
// set, y has a new order in each step.
func countRegistrationIterations(t testing.TB, n, stepCount int, shuffles bool, options ...losses.Option) (iterations int, finalValue float64) {
	var result losses.Result
	p := problem{x: generateNormal(1, n, 3), y: generateCloud("surface", 2, n, 3), single: true}
	loss, _, inputs, err := p.build(append(options, losses.WithResult(&result))...)
	if err == nil {
		_, err = gorgonia.Grad(loss, inputs[0])
	}
	if err != nil {
		t.Fatal(err)
	}
	machine, r := gorgonia.NewTapeMachine(loss.Graph()), rand.New(rand.NewPCG(1, 1))
	x, y := inputs[0].Value().Data().([]float32), inputs[1].Value().Data().([]float32)
	for step := range stepCount {
		if err := machine.RunAll(); err != nil {
			t.Fatal(err)
		}
		kernel.Axpy(x, inputs[0].Deriv().Value().Data().([]float32), -0.01*float32(n))
		if machine.Reset(); step > 0 {
			iterations += result.Iterations
		}
		if shuffles {
			r.Shuffle(n, func(i, j int) {
				*(*[3]float32)(y[3*i:]), *(*[3]float32)(y[3*j:]) = [3]float32(y[3*j:]), [3]float32(y[3*i:])
			})
		}
	}
	return iterations, result.Value
}

func TestWarmStartSavesIterations(t *testing.T) {
	epsilon := losses.WithEpsilon(0.02)
	coldIterations, coldValue := countRegistrationIterations(t, 300, 12, false, epsilon)
	for shuffles, maxFraction := range map[bool]float64{false: 1.0 / 3, true: 0.6} {
		iterations, value := countRegistrationIterations(t, 300, 12, shuffles, epsilon, losses.WithWarmStart())
		checkClose(t, "the final value", []float64{value}, []float64{coldValue}, 2e-3)
		if float64(iterations) > maxFraction*float64(coldIterations) {
			t.Errorf("shuffled %v: %d iterations, against %d from cold starts", shuffles, iterations, coldIterations)
		}
	}
}

func BenchmarkRegistration(b *testing.B) {
	for name, option := range map[string]losses.Option{"cold": nil, "warm": losses.WithWarmStart()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				iterations, _ := countRegistrationIterations(b, 20_000, 6, false, losses.WithEpsilon(0.01), option)
				b.ReportMetric(float64(iterations), "iterations")
			}
		})
	}
}

func TestMapPointsFollowsTheEntropicMap(t *testing.T) {
	x, y, points := generateNormal(1, 50, 2).addScalar(3), generateNormal(2, 40, 2), generateNormal(3, 7, 2).addScalar(3)
	for _, option := range []losses.Option{nil, losses.WithStorage(losses.Multiscale), losses.WithUnbalanced(30)} {
		result, err := losses.Solve(x.tensor(tensor.Float64), y.tensor(tensor.Float64), option, losses.WithEpsilon(0.2))
		if err != nil {
			t.Fatal(err)
		}
		_, g, potentialsErr := result.Potentials()
		mapped, err := result.MapPoints(points.tensor(tensor.Float64))
		if err = errors.Join(err, potentialsErr); err != nil {
			t.Fatal(err)
		}
		costs, expected := computeSquaredDistances(points, y), make([]float64, 14)
		for i := range 7 {
			total := 0.0
			for j, potential := range g.Float64s() {
				weight := math.Exp((potential - costs.data[40*i+j]) / 0.2)
				kernel.Axpy(expected[2*i:][:2], y.data[2*j:][:2], weight)
				total += weight
			}
			kernel.Scale(expected[2*i:][:2], expected[2*i:][:2], 1/total)
		}
		checkClose(t, "the map", mapped.Float64s(), expected, 1e-4)
	}
}

func TestSeparateMarginalPenalties(t *testing.T) {
	p := problem{x: generateNormal(1, 6, 2), y: generateNormal(2, 5, 2), a: generateWeights(3, 6, 1), b: generateWeights(4, 5, 2)}
	for _, rho := range [][2]float64{{0.5, 3}, {math.Inf(1), 1}, {1, math.Inf(1)}} {
		options := []losses.Option{losses.WithMarginalPenalties(rho[0], rho[1]), tightTolerance}
		for _, value := range allValues[1:] {
			checkGradient(t, fmt.Sprint(rho, value), p, append(options, losses.WithValue(value))...)
			checkGradient(t, fmt.Sprint(rho, value, " unrolled"), p, append(options, losses.WithValue(value), losses.WithIterations(5))...)
		}
		// The value, which comes from the dual, must equal the primal at the plan.
		output := p.run(t, append(options, losses.WithValue(losses.Regularized))...)
		computeKL := func(p, q float64) float64 { return p*math.Log(p/q) - p + q }
		costs, sums, primal := computeSquaredDistances(p.x, p.y), [2][]float64{make([]float64, 6), make([]float64, 5)}, 0.0
		for i, mass := range output.plan(t) {
			primal += mass*costs.data[i] + output.Epsilon*computeKL(mass, p.a.data[i/5]*p.b.data[i%5])
			sums[0][i/5], sums[1][i%5] = sums[0][i/5]+mass, sums[1][i%5]+mass
		}
		for side, weights := range [][]float64{p.a.data, p.b.data} {
			if math.IsInf(rho[side], 1) {
				checkClose(t, "the constrained marginal", sums[side], weights, 1e-9)
				continue
			}
			for i, weight := range weights {
				primal += rho[side] * computeKL(sums[side][i], weight)
			}
		}
		checkClose(t, fmt.Sprint("the value at ", rho), output.values, []float64{primal}, 1e-9)
	}
	if _, err := p.tryRun(losses.WithMarginalPenalties(1, 2)); err == nil {
		t.Error("the divergence accepted two penalties")
	}
}

func TestCancellationStopsASolve(t *testing.T) {
	x, y := generateNormal(1, 400, 2).tensor(tensor.Float32), generateNormal(2, 400, 2).tensor(tensor.Float32)
	for _, option := range []losses.Option{nil, losses.WithIterations(100), losses.WithStorage(losses.Multiscale)} {
		ctx, cancel := context.WithCancel(t.Context())
		reportCount := 0
		_, err := losses.Solve(x, y, option, losses.WithEpsilon(1e-3), losses.WithContext(ctx), losses.WithProgress(func(losses.Summary) {
			if reportCount++; reportCount == 3 {
				cancel()
			}
		}))
		if cancel(); !errors.Is(err, context.Canceled) || reportCount > 7 {
			t.Errorf("%d iterations, and the error %v", reportCount, err)
		}
	}
}
