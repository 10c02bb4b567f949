package elbo_test

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective/elbo"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/internal/run"
	"github.com/sinkflow/sinkflow/internal/run/runtest"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

// buildConfig returns a config for the given parameters and terms, which may read a small table.
func buildConfig(t *testing.T, parameters string, terms []string, overrides ...string) *configs.Config {
	t.Helper()
	dir := t.TempDir()
	table := "y,site,one\n1,west,1\n10,east,1\n3,west,1\n1,west,1\n"
	if err := os.WriteFile(filepath.Join(dir, "t.csv"), []byte(table), 0o666); err != nil {
		t.Fatal(err)
	}
	text := "data: {file: t.csv}\nloss:\n  kind: elbo\n  parameters: [" + parameters + "]\n  log_density:\n    - " + strings.Join(terms, "\n    - ")
	c, err := configs.Parse(filepath.Join(dir, "t.yaml"), []byte(text), overrides...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func fitPosterior(t *testing.T, c *configs.Config) (draws *mat.Dense, outcome run.Outcome) {
	t.Helper()
	dir, outcome, err := runtest.Train(t, c)
	if err != nil {
		t.Fatal(err)
	}
	model, err := models.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	const n = 20_000
	values, err := model.Sample(n, nil, 1)
	if err != nil {
		t.Fatal(err)
	}
	return mat.NewDense(n, len(values)/n, values), outcome
}

// checkMoments requires each mean within 0.05 sd, and each sd within 5%.
func checkMoments(t *testing.T, draws *mat.Dense, meansAndSDs ...[2]float64) {
	t.Helper()
	for j, expected := range meansAndSDs {
		mean, sd := stat.MeanStdDev(mat.Col(nil, j, draws), nil)
		runtest.CheckNear(t, "a mean", mean, expected[0], 0.05*expected[1])
		runtest.CheckNear(t, "an sd", sd, expected[1], 0.05*expected[1])
	}
}

func checkVerdict(t *testing.T, outcome run.Outcome, expected string) {
	t.Helper()
	if _, ok := outcome.Metrics["pareto_k"]; !ok || !strings.Contains(outcome.Report, "Pareto k") || !strings.Contains(outcome.Report, "verdict   "+expected) {
		t.Errorf("the report lacks Pareto k or the verdict %q:\n%s", expected, outcome.Report)
	}
}

func TestNarrowDistantAndBoundedPosteriors(t *testing.T) {
	draws, outcome := fitPosterior(t, buildConfig(t,
		"{name: far}, {name: rate, lower: 0}, {name: fraction, lower: 2, upper: 3}, {name: debt, upper: -1}",
		[]string{"normal(far, 1000, 0.001) + gamma(rate, 9, 3000)", "beta(fraction - 2, 4, 12) + exponential(-1 - debt, 0.001)"}))
	checkMoments(t, draws, [2]float64{1000, 0.001}, [2]float64{0.003, 0.001}, [2]float64{2.25, math.Sqrt(3.0 / 16 / 17)}, [2]float64{-1001, 1000})
	// The densities are normalised, so any other log Z would show a wrong Jacobian.
	runtest.CheckNear(t, "log Z", outcome.Metrics["log_z"], 0, 0.003)
	runtest.CheckNear(t, "the ELBO", outcome.Metrics["elbo"], 0, 0.005)
	checkVerdict(t, outcome, "good")
	if outcome.Status != train.StoppedEarly {
		t.Errorf("an easy fit ends as %s, at step %d", outcome.Status, outcome.Step)
	}
}

func TestGroupEffectsReadEveryRow(t *testing.T) {
	draws, _ := fitPosterior(t, buildConfig(t, "{name: effect, size: 2}", []string{"normal(effect, 0, 1)", "normal(y, effect[site], one)"}, "precision=float32"))
	checkMoments(t, draws, [2]float64{10.0 / 2, math.Sqrt(0.5)}, [2]float64{5.0 / 4, 0.5}) // east, then west
}

func TestEightSchools(t *testing.T) {
	c, err := configs.Load("../../../configs/eight_schools.yaml")
	if err != nil {
		t.Fatal(err)
	}
	draws, outcome := fitPosterior(t, c)
	// The reference draws of posteriordb, and the evidence by quadrature.
	checkMoments(t, draws, [2]float64{4.41, 3.31}, [2]float64{3.60, 3.20})
	runtest.CheckNear(t, "the ELBO", outcome.Metrics["elbo"], -31.31135, 0.012)
}

func TestAnnealingStartsFromAWiderTarget(t *testing.T) {
	for _, stick := range []string{"true", "false"} {
		draws, _ := fitPosterior(t, buildConfig(t, "{name: a, size: 2}", []string{"normal(a, 0, 1)"}, "loss.annealing=100000000",
			"loss.sticking_the_landing="+stick, "model={kind: realnvp, layers: 2, hidden: [4]}", "optimizer.learning_rate=0.02", "train={steps: 500, validate_every: 500}"))
		checkMoments(t, draws, [2]float64{0, 1 / math.Sqrt(elbo.InitialInverseTemperature)})
	}
}

func TestVariationalRunsResumeExactly(t *testing.T) {
	config := func() *configs.Config {
		return buildConfig(t, "{name: a}", []string{"logaddexp(normal(a, -3, 1), normal(a, 3, 1))"},
			"train={steps: 30, batch_size: 16}", "checkpoint.every=10", "loss.annealing=25", "model.layers=2")
	}
	unbroken, _, err := runtest.Train(t, config())
	if err != nil {
		t.Fatal(err)
	}
	middle, err := checkpoints.Load(checkpoints.Path(unbroken, 10))
	if err != nil {
		t.Fatal(err)
	}
	resumed, log := filepath.Join(t.TempDir(), "resumed"), logrus.New()
	log.SetOutput(io.Discard)
	if err := run.Branch(middle, resumed); err != nil {
		t.Fatal(err)
	}
	if _, err := run.Resume(t.Context(), resumed, nil, log); err != nil {
		t.Fatal(err)
	}
	expected, _ := os.ReadFile(filepath.Join(unbroken, report.FileName))
	if actual, err := os.ReadFile(filepath.Join(resumed, report.FileName)); err != nil || !bytes.Equal(actual, expected) {
		t.Errorf("resumed:\n%s\nunbroken:\n%s", actual, expected)
	}
}

func TestFormulaErrorsNameTheirLine(t *testing.T) {
	for term, expected := range map[string]string{
		"normal(yy, a, 1)":       `t.yaml:7: loss.log_density.1: line 1, column 8 of the formula: "yy" is neither a parameter nor a column of the data; did you mean "y"?`,
		"normal(y, a*site, 1)":   `column "site" is text`,
		"bernoulli_logit(y, a)":  "needs y to be 0 or 1, but it is 10 in row 2",
		"a^2":                    "infinite mass",
		"normal(a, 0, 1) + 0/0":  "does not give a finite number",
		"log(-1 - exp(a)) + one": "not finite anywhere",
	} {
		_, _, err := runtest.Train(t, buildConfig(t, "{name: a}", []string{"normal(a, 0, 1)", term}))
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %s", term, err, expected)
		}
	}
}
