package posterior

import (
	"math"
	"os"
	"testing"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/sinkflow/sinkflow/internal/random"
)

func TestParetoShapeIsRecovered(t *testing.T) {
	for _, shape := range []float64{-0.5, 0.1, 0.5, 0.9, 2} {
		rng, weights := random.New(1, "test", 0), make([]float64, 200_000)
		for i := range weights {
			weights[i] = math.Expm1(shape*rng.ExpFloat64()) / shape
		}
		if k := estimateParetoK(weights); math.Abs(k-shape) > 0.08*(1+math.Abs(shape)) {
			t.Errorf("shape %g: estimated %g", shape, k)
		}
	}
}

func TestELBOIsThatOfTheTruncatedFlow(t *testing.T) {
	if elbo, _ := EstimateELBO([]float64{1, 3, math.Inf(-1), math.NaN()}); math.Abs(elbo-(2-math.Ln2)) > 1e-12 {
		t.Errorf("the ELBO is %g, expected 2 - log 2", elbo)
	}
}

func TestConvergenceOfAutoregressiveChains(t *testing.T) {
	const correlation, length = 0.8, 2000
	values := make([]float64, length*chainCount)
	random.Normal(values, 1, "test", 0)
	for i := chainCount; i < len(values); i++ {
		values[i] += correlation * values[i-chainCount]
	}
	expected := float64(len(values)) * (1 - correlation) / (1 + correlation)
	if rHat, size := computeConvergence(values); rHat > 1.01 || math.Abs(size/expected-1) > 0.15 {
		t.Errorf("R-hat is %g and the effective size %g, expected 1 and %g", rHat, size, expected)
	}
	for i := 0; i < len(values); i += chainCount {
		values[i] += 10
	}
	if rHat, size := computeConvergence(values); rHat < maxFairRHat || size > minFairSize {
		t.Errorf("with one chain apart, R-hat is %g and the effective size %g", rHat, size)
	}
}

func ExampleWriteTable() {
	var draws []float64
	for i := range 1000 {
		z := distuv.UnitNormal.Quantile((float64(i) + 0.5) / 1000)
		draws = append(draws, 1000+0.002*z, 500+30*z)
	}
	_ = WriteTable(os.Stdout, Summarize([]string{"narrow", "wide"}, draws))
	// Output:
	// parameter        mean       sd       2.5%        25%         50%         75%       97.5%
	//      narrow  1000.00000  0.00200  999.99606  999.99865  1000.00000  1000.00135  1000.00390
	//        wide       500.0     30.0      440.9      479.7       500.0       520.2       558.5
}
