package posterior

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// A gaussianFlow stands in for a trained flow.
type gaussianFlow struct{ Gaussian }

func newGaussianFlow(dimensions int, mean, sd float64) gaussianFlow {
	return gaussianFlow{newIsotropicGaussian(slices.Repeat([]float64{mean}, dimensions), sd)}
}

func (f gaussianFlow) DrawPoints(count int) ([]float64, error) {
	return f.drawPoints(count, 1, "test", 0), nil
}

func (f gaussianFlow) ComputeLogDensities(points []float64) ([]float64, error) {
	logDensities := f.computeSquaredDistances(points)
	floats.Scale(-0.5, logDensities)
	floats.AddConst(-f.computeLogNormalizer(), logDensities)
	return logDensities, nil
}

func mustSearch(t *testing.T, dimensions int, terms ...string) *Search {
	t.Helper()
	s, err := searchTerms(t.Context(), t, dimensions, 1, terms...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func mustEstimate(t *testing.T, s *Search, flow Flow) *Estimate {
	t.Helper()
	e, err := s.Estimate(flow, 8192)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// checkMoments requires every dimension to have the mean within 0.07 sd and the sd within 7%.
func checkMoments(t *testing.T, draws []float64, dimensions int, expectedMean, expectedSD float64) {
	t.Helper()
	for j := range dimensions {
		mean, sd := stat.MeanStdDev(copyColumn(make([]float64, len(draws)/dimensions), draws, j, dimensions), nil)
		if !(math.Abs(mean-expectedMean) < 0.07*expectedSD && math.Abs(sd/expectedSD-1) < 0.07) {
			t.Fatalf("dimension %d is %g ± %g, expected %g ± %g", j, mean, sd, expectedMean, expectedSD)
		}
	}
}

func TestEachSourceGivesTheTargetsMoments(t *testing.T) {
	const eulerGamma, twoModes = 0.5772156649, "logaddexp(log(0.7) + normal(z, 0, 1), log(0.3) + normal(z, 20, 1))"
	for _, c := range []struct {
		name, term     string
		flow           gaussianFlow
		source         Source
		mean, sd, logZ float64
	}{
		{"exact flow", "normal(z, 2, 3) + 1", newGaussianFlow(2, 2, 3), FromFlow, 2, 3, 2},
		{"shifted flow", "normal(z, 2, 3)", newGaussianFlow(2, 2.3, 3), FromResampling, 2, 3, 0},
		{"flow on one of two modes", twoModes, newGaussianFlow(1, 0, 1), FromResampling, 6, math.Sqrt(85), 0},
		{"mode on a boundary", "exponential(max(z, -99), 1)", newGaussianFlow(1, 1, 1), FromResampling, 1, 1, 0},
		{"skewed in many dimensions", "z - exp(z)", newGaussianFlow(70, -0.5, 1), FromMCMC, -eulerGamma, math.Pi / math.Sqrt(6), math.NaN()},
	} {
		t.Run(c.name, func(t *testing.T) {
			e := mustEstimate(t, mustSearch(t, len(c.flow.Mean), c.term), c.flow)
			if e.Source != c.source || e.Verdict.Grade != Good || e.IsLogZReliable == math.IsNaN(c.logZ) || math.Abs(e.LogZ-c.logZ) > 0.03 {
				t.Errorf("expected good draws from %s and log Z = %g, got\n%s", c.source, c.logZ, e.FormatDiagnostics())
			}
			checkMoments(t, e.Draws, len(c.flow.Mean), c.mean, c.sd)
		})
	}
}

func TestChainsWeighModesOfUnequalWidth(t *testing.T) {
	s := mustSearch(t, 1, "logaddexp(log(0.7) + normal(z, 0, 1), log(0.3) + normal(z, 3, 0.2))")
	s.modes[0].LogMass += 2 // the result must not depend on the estimated masses
	checkMoments(t, s.newSampler().drawChains(500, 1), 1, 0.9, math.Sqrt(0.7+0.3*0.04+0.21*9))
}

func TestChainsExposeAModeThatTheFitLacks(t *testing.T) {
	s := mustSearch(t, 1, "logaddexp(log(0.6) + normal(z, -4, 0.01), log(0.4) + normal(z, 4, 0.01))")
	s.modes, s.maxima, s.Start = s.modes[:1], nil, s.modes[0].Gaussian
	s.particles = slices.Repeat([]float64{-4, 4}, chainCount)
	flow := gaussianFlow{s.Start}
	points, _ := flow.DrawPoints(4096)
	flowDraws, _ := s.scorePoints(flow, points)
	if e, _, err := s.estimateOnce(flow, flowDraws, 4096); err != nil || e.Flow.Efficiency < 0.99 || e.Verdict.Grade == Good {
		t.Errorf("without the second mode, got %v and\n%s", err, e.FormatDiagnostics())
	}
	e := mustEstimate(t, s, flow)
	if e.Verdict.Grade != Good || !floats.EqualApprox(e.ModeWeights, []float64{0.6, 0.4}, 0.02) {
		t.Errorf("after the refit, got\n%s", e.FormatDiagnostics())
	}
}

func TestAnUnresolvedFunnelIsNotGood(t *testing.T) {
	s := mustSearch(t, 10, "normal(z[1], 0, 5)", "normal(z[2:10], 0, exp(z[1]))")
	if e, err := s.Estimate(gaussianFlow{s.Start}, MinDrawCount); err != nil || e.Verdict.Grade != Poor {
		t.Errorf("got %v and\n%s", err, e.FormatDiagnostics())
	}
}
