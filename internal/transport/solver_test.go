package transport

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// generateHardCase draws Gaussian, nearly equal, clustered or heavy-tailed clouds, at an
// ε from 0.05 down to 0.0001 of the mean cost. Its numbers fit float32.
func generateHardCase(seed uint64) (n, m int, in Arrays[float64], o Options) {
	r := rand.New(rand.NewPCG(seed, 7))
	n, m = 3+r.IntN(80), 3+r.IntN(80)
	if r.IntN(2) == 0 {
		m = n
	}
	d, kind := []int{1, 2, 5, 30}[r.IntN(4)], r.IntN(4)
	for range n * d {
		v := r.NormFloat64()
		if kind == 3 {
			v /= r.NormFloat64()
		}
		in.X = append(in.X, float64(float32(v)))
	}
	for i := range m * d {
		v := r.NormFloat64()
		if kind == 1 && i < n*d {
			v = in.X[i] + 0.05*v
		} else if kind == 2 {
			v = 0.2*v + float64(i/d%3*3)
		}
		in.Y = append(in.Y, float64(float32(v)))
	}
	o = Options{Epsilon: []float64{0.05, 0.01, 1e-3, 1e-4}[r.IntN(4)], Scale: MeanCost, MaxIterations: 1000, Value: Value(r.IntN(3)), Cost: []Cost{SquaredEuclidean, Euclidean, Cosine}[r.IntN(3)]}
	if r.IntN(4) == 0 {
		rho := math.Exp(3 * r.NormFloat64())
		o.Rho = [2]float64{rho, rho}
	}
	return n, m, in, o
}

func solveCase[T kernel.Float](t *testing.T, n, m int, in Arrays[float64], o Options) (r Result, gradient, plan []float64) {
	t.Helper()
	converted := Arrays[T]{X: make([]T, len(in.X)), Y: make([]T, len(in.Y))}
	kernel.Convert(converted.X, in.X)
	kernel.Convert(converted.Y, in.Y)
	s, dx := NewSolver[T](n, m, o), make([]T, len(in.X))
	r, err := s.Solve(converted)
	if err == nil {
		err = s.ComputeGradient(Arrays[T]{X: dx}, 1)
	}
	if err == nil {
		err = s.VisitPlanRows(func(_ int, row []float64) error { plan = append(plan, row...); return nil })
	}
	if err != nil {
		t.Fatal(err)
	}
	gradient = make([]float64, len(dx))
	kernel.Convert(gradient, dx)
	return r, gradient, plan
}

func TestHardCases(t *testing.T) {
	for seed := range uint64(1000) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			n, m, in, o := generateHardCase(seed)
			o.Tolerance = 1e-11
			expected, expectedGradient, plan := solveCase[float64](t, n, m, in, o)
			for j := 0; j < m && o.isBalanced(); j++ {
				sum := 0.0
				for i := range n {
					sum += plan[i*m+j]
				}
				if math.Abs(sum-1/float64(m)) > 1e-10 {
					t.Fatalf("column %d of the plan sums to %v", j, sum)
				}
			}

			// The default tolerance moves a thousandth of the mass, at the mean cost.
			o.Tolerance = 1e-3
			actual, gradient, _ := solveCase[float32](t, n, m, in, o)
			if meanCost := expected.Epsilon / o.Epsilon; math.Abs(actual.Value-expected.Value) > 2e-3*meanCost {
				t.Errorf("float32 gives %v, expected %v", actual.Value, expected.Value)
			}
			if distance, size := floats.Distance(gradient, expectedGradient, 2), floats.Norm(expectedGradient, 2); distance > 0.02*size+1e-9 {
				t.Errorf("a gradient of length %.3g is off by %.3g, with %+v", size, distance, o)
			}
		})
	}
}

// Points on a few lattice sites leave the dual nearly flat along several
// directions. Potentials that wander along them cost a float32 kernel its digits.
func TestTiedPoints(t *testing.T) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 1))
		n, m, d, sites := 3+r.IntN(80), 3+r.IntN(80), 1+r.IntN(2), 2+r.IntN(3)
		points := make([]float64, (n+m)*d)
		for i := range points {
			points[i] = float64(r.IntN(sites))
		}
		in := Arrays[float64]{X: points[:n*d], Y: points[n*d:]}
		o := Options{Epsilon: []float64{0.05, 0.01, 1e-3}[r.IntN(3)], Scale: MeanCost, MaxIterations: 1000, Value: Value(r.IntN(3)), Cost: []Cost{SquaredEuclidean, Euclidean}[r.IntN(2)]}
		if r.IntN(3) == 0 {
			rho := math.Exp(4 * r.NormFloat64())
			o.Rho = [2]float64{rho, rho}
		}
		o.Tolerance = 1e-11
		expected, _, _ := solveCase[float64](t, n, m, in, o)
		o.Tolerance = 1e-3
		actual, _, _ := solveCase[float32](t, n, m, in, o)
		if meanCost := expected.Epsilon / o.Epsilon; math.Abs(actual.Value-expected.Value) > 3e-3*meanCost {
			t.Errorf("seed %d: float32 gives %v, expected %v", seed, actual.Value, expected.Value)
		}
	}
}

// Near a stationary point the gradient needs a tolerance close to the rounding of float32.
func TestGradientsOfNearlyEqualClouds(t *testing.T) {
	worstError := 0.0
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 2))
		n, d, perturbation := 20+r.IntN(150), 1+r.IntN(4), math.Pow(10, -1.5-2.5*r.Float64())
		var in Arrays[float64]
		for range n * d {
			x := r.NormFloat64() * math.Exp(float64(seed%2)*r.NormFloat64()/2)
			in.X, in.Y = append(in.X, float64(float32(x))), append(in.Y, float64(float32(x+perturbation*r.NormFloat64())))
		}
		o := Options{Cost: SquaredEuclidean, Scale: []Scale{MeanCost, RobustCost}[r.IntN(2)], Epsilon: []float64{0.2, 0.05, 0.01}[r.IntN(3)], Tolerance: 1e-11, MaxIterations: 1000}
		_, expected, _ := solveCase[float64](t, n, n, in, o)
		o.Tolerance = 1e-3
		_, actual, _ := solveCase[float32](t, n, n, in, o)
		relativeError := floats.Distance(actual, expected, 2) / floats.Norm(expected, 2)
		if worstError = max(worstError, relativeError); !(relativeError <= 0.02) {
			t.Errorf("seed %d: the gradient's error is %.3g at a perturbation of %.3g", seed, relativeError, perturbation)
		}
	}
	t.Log("worst error:", worstError)
}

func TestTwoLevelPreconditionerShortensSlowSolves(t *testing.T) {
	for _, isMultiscale := range []bool{false, true} {
		r, n := rand.New(rand.NewPCG(1, 3)), 1000
		in := Arrays[float64]{X: make([]float64, 2*n), Y: make([]float64, 2*n)}
		for i := range in.X {
			in.X[i], in.Y[i] = r.Float64(), r.Float64()
		}
		s := NewSolver[float64](n, n, Options{
			Cost: SquaredEuclidean, Value: Regularized, Epsilon: 0.002, Tolerance: 1e-9, MaxIterations: 1000, Multiscale: isMultiscale, Streamed: true,
		})
		result, err := s.Solve(in)
		if err != nil {
			t.Fatal(err)
		}
		if cellCount := s.solution.cross.twoLevel.cholesky.N; cellCount < 16 || result.Iterations > 60 {
			t.Errorf("multiscale %v: %d iterations with %d cells", isMultiscale, result.Iterations, cellCount)
		}
	}
}
