package models_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"pgregory.net/rapid"

	"github.com/sinkflow/sinkflow/internal/property"
	"github.com/sinkflow/sinkflow/models"
)

func TestFitTellsIntegersFromOtherColumns(t *testing.T) {
	counts := generate(500, 1, func(rng *rand.Rand) []float64 { return []float64{float64(rng.IntN(40))} })
	for name, c := range map[string]struct {
		values   []float64
		expected bool
	}{
		"counts":                  {counts, true},
		"counts and a few halves": {slices.Concat(counts, []float64{5.5, 37.5, 37.5}), true},
		"continuous":              {drawNormals(500, "x"), false},
		"mostly zero":             {slices.Concat(make([]float64, 1000), drawNormals(20, "x")), false},
	} {
		var fitted models.Column
		if mustSucceed(fitted.Fit(c.values)); fitted.Integer != c.expected {
			t.Errorf("%s: Integer is %v", name, fitted.Integer)
		}
	}
}

func TestFitIgnoresFarOutliers(t *testing.T) {
	var c models.Column
	mustSucceed(c.Fit(slices.Concat(drawNormals(200_000, "x"), slices.Repeat([]float64{-9999}, 5000), []float64{1e308})))
	assertClose(t, "center and scale", []float64{c.Center, c.Scale}, []float64{0, 1}, 0.01)
}

func TestAnyColumnIsScaledIntoRangeAndBack(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float64Range(-1e100, 1e100), 2, 60).Draw(t, "values")
		c := makePlainColumns(1, 0)
		mustSucceed(c.Targets[0].Fit(values))
		if c.Targets[0].Constant {
			return
		}
		scaled, g := make([]float64, len(values)), gorgonia.NewGraph()
		logJacobian := must(models.EncodeTargets(&c, scaled, values, nil))
		back := evaluateNodes(mustPair(c.Unscale(newMatrixNode(g, "x", scaled, 1))))
		for i, v := range values {
			if c.Targets[0].Integer {
				v = math.Round(v)
			}
			if !(math.Abs(scaled[i]) <= 8.001 && math.Abs(back[0][i]-v) <= 1e-9*(math.Abs(v)+c.Targets[0].Scale)) {
				t.Fatalf("%v is scaled to %v and back to %v by %+v", v, scaled[i], back[0][i], c.Targets[0])
			}
			logJacobian += back[1][i]
		}
		if !(math.Abs(logJacobian) < 1e-6) {
			t.Fatalf("the log-Jacobians differ by %v", logJacobian)
		}
	})
}

func TestValuesOnABoundAreSpreadOut(t *testing.T) {
	values := slices.Concat(make([]float64, 100), []float64{0.2, 0.7, 1.3, 2.9, 3.1, 4.4, 5.5})
	c := models.Columns{Targets: []models.Column{{Name: "rain", Lower: new(0.0)}}}
	mustSucceed(c.Targets[0].Fit(values))
	scaled := make([]float64, len(values))
	must(models.EncodeTargets(&c, scaled, values, rand.New(rand.NewPCG(1, 1))))
	assertFinite(t, "scaled values", scaled)
	zeros := slices.Compact(slices.Sorted(slices.Values(scaled[:100])))
	if len(zeros) != 100 || zeros[99] >= scaled[100] {
		t.Errorf("the zeros became %v, beside %v for the least other value", zeros, scaled[100])
	}
}
