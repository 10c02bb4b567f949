package bijector

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/backend"
)

// evaluateReferenceSpline follows equations 4 and 5 of Durkan et al. (2019).
func evaluateReferenceSpline(u float64, parameters []float64) (v, logDerivative float64) {
	if math.Abs(u) >= 5 {
		return u, 0
	}
	binCount := (len(parameters) + 1) / 3
	exponentiate := func(logs []float64, limit float64) (values []float64) {
		for _, x := range logs {
			values = append(values, math.Exp(x/(1+math.Abs(x)/limit)))
		}
		return values
	}
	computeKnots := func(logSizes []float64) []float64 {
		knots := append([]float64{0}, exponentiate(logSizes, 3.5)...)
		floats.CumSum(knots, knots)
		floats.Scale(10/knots[binCount], knots)
		floats.AddConst(-5, knots)
		return knots
	}
	xs, ys := computeKnots(parameters[:binCount]), computeKnots(parameters[binCount:2*binCount])
	d := slices.Concat([]float64{1}, exponentiate(parameters[2*binCount:], 7), []float64{1})
	k := floats.Within(xs, u)
	t, s := (u-xs[k])/(xs[k+1]-xs[k]), (ys[k+1]-ys[k])/(xs[k+1]-xs[k])
	denominator := s + (d[k+1]+d[k]-2*s)*t*(1-t)
	derivative := s * s * (d[k+1]*t*t + 2*s*t*(1-t) + d[k]*(1-t)*(1-t)) / (denominator * denominator)
	return ys[k] + (ys[k+1]-ys[k])*(s*t*t+d[k]*t*(1-t))/denominator, math.Log(derivative)
}

func TestSplineMatchesItsDefinition(t *testing.T) {
	const coordinateCount, pointCount = 3, 45
	r := rand.New(rand.NewPCG(7, 8))
	drawArray := func(rowsPerCoordinate int) backend.Array[float64] {
		a := backend.NewArray[float64](nil, coordinateCount*rowsPerCoordinate, pointCount)
		for i := range a.Slice() {
			a.Slice()[i] = 3 * r.NormFloat64()
		}
		return a
	}
	for _, binCount := range []int{2, 3, 8, 31, 256} {
		spline, parameterCount := splineTransform[float64]{binCount: binCount}, 3*binCount-1
		u, v, logDerivative := drawArray(1), drawArray(1), drawArray(1)
		parameters, saved := drawArray(parameterCount), drawArray(spline.countSavedRows())
		spline.forward(v, logDerivative, u, parameters, saved)
		for i, x := range u.Slice() {
			own := make([]float64, parameterCount)
			backend.Copy(backend.FromVector(own), parameters.View(i/pointCount*parameterCount*pointCount+i%pointCount, 1, parameterCount, 0, pointCount))
			expected, expectedLog := evaluateReferenceSpline(x, own)
			if got := []float64{v.Slice()[i], logDerivative.Slice()[i]}; !floats.EqualApprox(got, []float64{expected, expectedLog}, 1e-9) {
				t.Fatalf("%d bins at %v: got %v, expected %v and %v", binCount, x, got, expected, expectedLog)
			}
		}
		spline.inverse = true
		if spline.forward(v, logDerivative, v, parameters, saved); !floats.EqualApprox(v.Slice(), u.Slice(), 1e-8) {
			t.Errorf("%d bins: the inverse does not recover the input", binCount)
		}
	}
}
