package elbo_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/elbo"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/internal/run"
	"github.com/sinkflow/sinkflow/internal/run/runtest"
	"github.com/sinkflow/sinkflow/models"
)

type quantity struct {
	Name     string
	Mean, SD float64
}

// A storedPosterior is what a user reads from report.json.
type storedPosterior struct {
	Verdict             string
	Parameters, Derived []quantity
	Modes               []struct{ Weight float64 }
}

// trainBriefly leaves the flow nearly untrained, so that the result rests on the correction.
func trainBriefly(t *testing.T, parameters string, terms []string, overrides ...string) (directory string, stored storedPosterior, logZ float64) {
	t.Helper()
	directory, outcome, err := runtest.Train(t, buildConfig(t, parameters, terms, append(overrides, "train.steps=10", "model.layers=1")...))
	if err != nil {
		t.Fatal(err)
	}
	r, err := report.Read(directory)
	if err == nil {
		err = json.Unmarshal(r.Posterior, &stored)
	}
	if err != nil || stored.Verdict != "good" {
		t.Fatalf("got %v and\n%s", err, outcome.Report)
	}
	return directory, stored, outcome.Metrics["log_z"]
}

func checkQuantities(t *testing.T, actual []quantity, expected ...quantity) {
	t.Helper()
	if !slices.EqualFunc(actual, expected, func(a, e quantity) bool {
		return a.Name == e.Name && math.Abs(a.Mean-e.Mean) < 0.05*e.SD && math.Abs(a.SD/e.SD-1) < 0.05
	}) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

func openDraws(t *testing.T, path string, log *logrus.Logger) (*elbo.StoredDraws, error) {
	t.Helper()
	c, err := checkpoints.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return elbo.OpenDraws(path, c, log)
}

func TestSeparatedModesAreSampledWithTheirWeights(t *testing.T) {
	directory, stored, logZ := trainBriefly(t, "{name: x}", []string{"logaddexp(log(0.3) + normal(x, 100, 1), log(0.7) + normal(x, 130, 1))"})
	checkQuantities(t, stored.Parameters, quantity{"x", 121, 13.78})
	runtest.CheckNear(t, "log Z", logZ, 0, 0.02)
	runtest.CheckNear(t, "the larger mode's weight", stored.Modes[0].Weight, 0.7, 0.02)

	log, hook := logtest.NewNullLogger()
	draws, err := openDraws(t, directory, log)
	var text bytes.Buffer
	if err != nil || draws.WriteSample(&text, 25_000, 1) != nil || !strings.Contains(hook.LastEntry().Message, "rows repeat") {
		t.Fatalf("got %v and the log %v", err, hook.Entries)
	}
	countsByMode := map[float64]float64{}
	for _, line := range strings.Fields(text.String())[1:] {
		var x float64
		if _, err := fmt.Sscan(line, &x); err != nil || math.Abs(x-115) < 9 {
			t.Fatalf("the draw %s is between the modes (%v)", line, err)
		}
		countsByMode[math.Round(x/30)]++
	}
	runtest.CheckNear(t, "the draws in the larger mode", countsByMode[4], 17_500, 500)

	if draws, err := openDraws(t, checkpoints.BestPath(directory), log); draws != nil || err != nil || !strings.Contains(hook.LastEntry().Message, "uncorrected") {
		t.Errorf("for a checkpoint file, got %v, %v and the log %v", draws, err, hook.Entries)
	}
	if err := os.Remove(filepath.Join(directory, elbo.DrawsFile)); err != nil {
		t.Fatal(err)
	}
	if _, err := openDraws(t, directory, log); err == nil {
		t.Error("without the draws file, sampling falls back to the flow")
	}
	if _, err := run.Resume(t.Context(), directory, []string{"loss.draws=3000"}, log); err != nil {
		t.Fatal(err)
	}
	if text, _ := os.ReadFile(filepath.Join(directory, elbo.DrawsFile)); bytes.Count(text, []byte("\n")) != 3001 {
		t.Error("resume did not write loss.draws rows")
	}
}

func TestProbabilityAboveOneHasZeroDensity(t *testing.T) {
	// With a flat prior on log p, ten successes and p ≤ 1, -log p is exponential with rate 10.
	_, stored, logZ := trainBriefly(t, "{name: a}", []string{"10*bernoulli(1, exp(a))"})
	checkQuantities(t, stored.Parameters, quantity{"a", -0.1, 0.1})
	runtest.CheckNear(t, "log Z", logZ, math.Log(0.1), 0.02)
}

func TestZeroExposureIsUninformative(t *testing.T) {
	_, stored, _ := trainBriefly(t, "{name: rate, lower: 0}", []string{"gamma(rate, 2, 1)", `"poisson([0, 3, 4], rate*[0, 1, 2])"`})
	checkQuantities(t, stored.Parameters, quantity{"rate", 9.0 / 4, 3.0 / 4})
}

func TestConstrainedAndDerivedQuantities(t *testing.T) {
	_, stored, logZ := trainBriefly(t, "{name: c, size: 2, type: ordered, init: [0, 1]}, {name: p, size: 2, type: simplex}",
		[]string{"normal(c, 0, 1)", "dirichlet(p, 2)", "log(p[site])"}, `loss.definitions=["total = sum(c)"]`)
	// c holds the order statistics of two normals, and p[east] is Beta(3, 5).
	orderMean, orderSD, betaSD := 1/math.Sqrt(math.Pi), math.Sqrt(1-1/math.Pi), math.Sqrt(15.0/64/9)
	checkQuantities(t, stored.Parameters, quantity{"c[1]", -orderMean, orderSD}, quantity{"c[2]", orderMean, orderSD},
		quantity{"p[east]", 3.0 / 8, betaSD}, quantity{"p[west]", 5.0 / 8, betaSD})
	checkQuantities(t, stored.Derived, quantity{"total", 0, math.Sqrt2})
	runtest.CheckNear(t, "log Z", logZ, math.Log(0.5*6/105), 0.02)
}

func TestLargestModelFitsInACheckpoint(t *testing.T) {
	log, _ := logtest.NewNullLogger()
	setup := &objective.Setup{Config: buildConfig(t, "{name: z, size: 2048}", []string{"normal(z, 1, 2)"}, "model.layers=1"), Log: log}
	job, err := elbo.Build(t.Context(), setup)
	if err != nil {
		t.Fatal(err)
	}
	c := checkpoints.New(0)
	if err := errors.Join(c.SetSection(models.SectionName, job.Task.Sections[models.SectionName]), checkpoints.Save(filepath.Join(t.TempDir(), "model"), c)); err != nil {
		t.Error(err)
	}
}
