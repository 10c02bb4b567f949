package posterior

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/sinkflow/sinkflow/internal/formula"
)

// buildProblem states terms in a vector z, with no knowledge of priors or branches.
func buildProblem(t *testing.T, dimensions int, seed uint64, terms ...string) (Problem, *formula.Density) {
	t.Helper()
	density, err := formula.Compile(formula.Model{Parameters: []formula.Parameter{{Name: "z", Size: dimensions}}, Terms: terms}, formula.Data{})
	if err != nil {
		t.Fatal(err)
	}
	return Problem{LogDensity: density.LogDensity, IsBounded: make([]bool, dimensions), Cost: particleBudget, Seed: seed}, density
}

func searchTerms(ctx context.Context, t *testing.T, dimensions int, seed uint64, terms ...string) (*Search, error) {
	t.Helper()
	problem, _ := buildProblem(t, dimensions, seed, terms...)
	return FindModes(ctx, problem)
}

func TestDistantNarrowModeIsFoundByBranchOrInit(t *testing.T) {
	const term = "logaddexp(sum(normal(z, 0, 10)), sum(normal(z, 150, 1)))"
	plain, density := buildProblem(t, 10, 1, term)
	withBranches, withInit := plain, plain
	for _, branch := range density.ListBranches() {
		withBranches.Branches = append(withBranches.Branches, branch.LogDensity)
	}
	withInit.InitialPoint = append(slices.Repeat([]float64{145}, 9), 155)
	for i, problem := range []Problem{plain, withBranches, withInit} {
		if s, err := FindModes(t.Context(), problem); err != nil || len(s.GetModes()) != min(i+1, 2) {
			t.Errorf("problem %d: got %v and %v, expected %d modes", i, s, err, min(i+1, 2))
		}
	}
}

func TestTemperingFindsANarrowModeWithinThePrior(t *testing.T) {
	for seed := range uint64(5) {
		problem, _ := buildProblem(t, 1, seed, "normal(z, 600, 100) + 30*exp(-(z - 700)^2/2)")
		prior, _ := buildProblem(t, 1, seed, "normal(z, 600, 100)")
		problem.Prior, problem.HasPrior, problem.Cost = prior.LogDensity, []bool{true}, 1
		s, err := FindModes(t.Context(), problem)
		if err != nil || len(s.GetModes()) != 1 || math.Abs(s.Start.Mean[0]-700) > 0.1 {
			t.Errorf("seed %d: got %v and %v, expected one mode at 700", seed, s, err)
		}
	}
}

func TestModesHaveTheTargetsLocationAndScale(t *testing.T) {
	for _, c := range []struct {
		name      string
		terms     []string
		mean, sd  []float64
		modes     int
		tolerance float64 // of means in sds, and of sds in their logarithm
	}{
		{"narrow and far", []string{"normal(z, [1000, -1e6, 0], [0.001, 1e4, 1e-7])"}, []float64{1000, -1e6, 0}, []float64{0.001, 1e4, 1e-7}, 1, 0.01},
		{"ridge", []string{"normal(z[1], 50, 100) + normal(z[2], 3*z[1], 0.001)"}, []float64{50, 150}, []float64{100, 300}, 1, 0.01},
		{"no curvature at the mode", []string{"-((z - 5)/100)^4"}, []float64{5}, []float64{100 / math.Pow(12, 0.25)}, 1, 0.2},
		{"a kink at the mode", []string{"double_exponential(z, 700, 0.01)"}, []float64{700}, []float64{0.01 * math.Sqrt(math.Pi/2)}, 1, 0.2},
		{"heavy tails, far away", []string{"student_t(z, 5, 1000, 0.001)"}, []float64{1000}, []float64{0.00117}, 1, 0.2},
		// The mode is at z[1] = -36, where the other widths are 1e-8. The best Gaussian has 1/sd² = 1/9 + 4.
		{"funnel", []string{"normal(z[1], 0, 3)", "normal(z[2:9], 0, exp(z[1]/2))"}, make([]float64, 9), []float64{0.49, 0.94, 0.94, 0.94, 0.94, 0.94, 0.94, 0.94, 0.94}, 1, 1},
		{"ring", []string{"normal(hypot(z[1], z[2]), 2, 0.4) + logaddexp(normal(z[1], 2, 0.6), normal(z[1], -2, 0.6))"}, []float64{0, 0}, []float64{1.8, 1}, 2, 0.25},
		{"unequal modes", []string{"logaddexp(normal(z, 5, 0.1) - 2, normal(z, -1, 0.3))"}, []float64{2}, []float64{3}, 2, 0.02},
		{"a negligible mode", []string{"logaddexp(normal(z, 5, 0.01) - 9, normal(z, -1, 2))"}, []float64{-1}, []float64{2}, 1, 0.05},
		{"undefined at the origin", []string{"99*log(z - 1) - 50*z"}, []float64{3}, []float64{0.2}, 1, 0.1},
	} {
		for seed := range uint64(2) {
			search, err := searchTerms(t.Context(), t, len(c.mean), seed, c.terms...)
			if err != nil {
				t.Fatalf("%s: %v", c.name, err)
			}
			if len(search.GetModes()) != c.modes {
				t.Errorf("%s, seed %d: %d modes, expected %d", c.name, seed, len(search.GetModes()), c.modes)
			}
			g := matchMixtureMoments(search.GetModes())
			for i, mean := range g.Mean {
				sd := g.ComputeSDs()[i]
				if !(math.Abs(mean-c.mean[i]) < c.tolerance*c.sd[i] && math.Abs(math.Log(sd/c.sd[i])) < c.tolerance) {
					t.Errorf("%s, seed %d: z[%d] starts at %g ± %g, expected %g ± %g", c.name, seed, i+1, mean, sd, c.mean[i], c.sd[i])
				}
			}
		}
	}
}

func TestStartCoversACurvedTarget(t *testing.T) {
	search, err := searchTerms(t.Context(), t, 2, 1, "normal(z[1], 0, 2) + normal(z[2], sin(pi*z[1]/2), 0.4)")
	if err != nil {
		t.Fatal(err)
	}
	if mode, width := search.GetModes()[0].ComputeSDs()[0], search.Start.ComputeSDs()[0]; mode > 1 || math.Abs(width/matchingMargin-2) > 0.2 {
		t.Errorf("along a wave with sd 2, the mode has sd %g and the start %g", mode, width)
	}
}

func TestStartInManyDimensionsKeepsCorrelations(t *testing.T) {
	const dims = maxDenseDimensions + 10
	search, err := searchTerms(t.Context(), t, dims, 1, "normal(z[1], 7, 1)", "normal(z[2:266], z[1:265], 1)")
	if err != nil {
		t.Fatal(err)
	}
	sd := search.Start.ComputeSDs()[dims-1]
	if math.Abs(search.Start.Mean[dims-1]-7) > 0.5 || math.Abs(sd/math.Sqrt(dims)-1) > 0.1 {
		t.Errorf("a random walk ends at %g ± %g, expected 7 ± %g", search.Start.Mean[dims-1], sd, math.Sqrt(dims))
	}
}

func TestStartFailsClearly(t *testing.T) {
	if _, err := searchTerms(t.Context(), t, 1, 1, "log(-1 - z^2)"); err == nil {
		t.Error("a density that is nowhere defined has a start")
	}
	for _, terms := range [][]string{{"z"}, {"normal(z[1] + z[2], 0, 1)"}, {"bernoulli_logit(1, z)"}} {
		if search, err := searchTerms(t.Context(), t, 2, 1, terms...); !errors.Is(err, errImproper) {
			t.Errorf("%s has infinite mass, but got %v and %v", terms, search, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := searchTerms(ctx, t, 1, 1, "-z^2"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after cancelling", err)
	}
}
