package density_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/internal/run/runtest"
	"github.com/sinkflow/sinkflow/models"
)

// newTableConfig writes a file of 2,000 rows, and returns a config that fits a small flow to it.
func newTableConfig(t *testing.T, header string, row func(i int, r *rand.Rand) string, overrides ...string) *configs.Config {
	t.Helper()
	lines, r, dir := []string{header}, random.New(1, "rows", 0), t.TempDir()
	for i := range 2000 {
		lines = append(lines, row(i, r))
	}
	if err := os.WriteFile(filepath.Join(dir, "t.csv"), []byte(strings.Join(lines, "\n")), 0o666); err != nil {
		t.Fatal(err)
	}
	c, err := configs.Parse(filepath.Join(dir, "t.yaml"), []byte(`
data: {file: t.csv, validation: 0.25}
loss: {kind: likelihood}
model: {layers: 2, hidden: [16]}
optimizer: {learning_rate: 0.01}
train: {steps: 400, batch_size: 128}`), overrides...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func fitTable(t *testing.T, c *configs.Config) (*models.Model, map[string]float64) {
	t.Helper()
	dir, outcome, err := runtest.Train(t, c)
	if err != nil {
		t.Fatal(err)
	}
	model, err := models.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return model, outcome.Metrics
}

func drawRows(t *testing.T, model *models.Model, given ...float64) []float64 {
	t.Helper()
	draws, err := model.Sample(4000, given, 1)
	if err != nil {
		t.Fatal(err)
	}
	return draws
}

// normalScore is the mean log-density of a standard normal.
var normalScore = -math.Log(2*math.Pi*math.E) / 2

func TestUnscaledColumnsScoreInTheFilesUnits(t *testing.T) {
	model, metrics := fitTable(t, newTableConfig(t, "time,tiny", func(_ int, r *rand.Rand) string {
		return fmt.Sprint(1.7e9+2*r.NormFloat64(), ",", 1e-6*r.NormFloat64())
	}))
	expected := 2*normalScore - math.Log(2e-6)
	for _, name := range []string{"log_likelihood", "gaussian_log_likelihood"} {
		runtest.CheckNear(t, name, metrics[name], expected, 0.12)
	}
	runtest.CheckNear(t, "the training loss", metrics["loss"], -expected, 0.12)
	mean, sd := dataset.ComputeMoments(drawRows(t, model), 2, 0, nil)
	runtest.CheckNear(t, "the mean time", mean, 1.7e9, 0.3)
	runtest.CheckNear(t, "its sd", sd, 2, 0.2)
}

func TestOneColumnSortedByClassKeepsBothModes(t *testing.T) {
	model, metrics := fitTable(t, newTableConfig(t, "x", func(i int, r *rand.Rand) string {
		return fmt.Sprint(float64(i/1000*10) + r.NormFloat64())
	}))
	runtest.CheckNear(t, "the log-likelihood", metrics["log_likelihood"], normalScore-math.Ln2, 0.12)
	runtest.CheckNear(t, "the mean", stat.Mean(drawRows(t, model), nil), 5, 0.6)
}

func TestTextAndConstantConditions(t *testing.T) {
	row := func(i int, r *rand.Rand) string {
		return fmt.Sprint([]string{"low", "high"}[i%2], ",7,", float64(i%2*6)+r.NormFloat64())
	}
	for _, loss := range []string{"likelihood", "sinkhorn"} {
		model, metrics := fitTable(t, newTableConfig(t, "group,site,y", row, "data.given=[Group,site]", "loss.kind="+loss))
		high, err := model.Columns().Given[0].Code("high")
		if err != nil {
			t.Fatal(err)
		}
		runtest.CheckNear(t, loss+": the mean given high", stat.Mean(drawRows(t, model, high, 7), nil), 6, 0.35)
		if loss == "likelihood" {
			runtest.CheckNear(t, "the conditional Gaussian's score", metrics["gaussian_log_likelihood"], normalScore, 0.1)
		}
	}
}

func TestIntegersAndBoundsHoldInDraws(t *testing.T) {
	model, metrics := fitTable(t, newTableConfig(t, "die,share", func(_ int, r *rand.Rand) string {
		return fmt.Sprint(1+r.IntN(6), ",", math.Round(r.Float64()*200)/200) // some lie on the bounds
	}, "data.bounds=[{name: die, lower: 1, upper: 6}, {name: share, lower: 0, upper: 1}]"))
	runtest.CheckNear(t, "the log-likelihood", metrics["log_likelihood"], -math.Log(6), 0.12)
	for row := range slices.Chunk(drawRows(t, model), 2) {
		if row[0] != math.Trunc(row[0]) || row[0] < 1 || row[0] > 6 || row[1] < 0 || row[1] > 1 {
			t.Fatalf("drew %v", row)
		}
	}
}

func TestRowWeightsShiftTheFit(t *testing.T) {
	for _, loss := range []string{"likelihood", "sinkhorn"} {
		// Weights of exp(x/2) move a standard normal to mean 1/2.
		model, _ := fitTable(t, newTableConfig(t, "x,w", func(i int, r *rand.Rand) string {
			if i%10 == 0 {
				return "1e6,0"
			}
			x := r.NormFloat64()
			return fmt.Sprint(x, ",", 30*math.Exp(x/2))
		}, "data.weights=w", "loss.kind="+loss))
		runtest.CheckNear(t, loss+": the mean", stat.Mean(drawRows(t, model), nil), 0.5, 0.15)
	}
}

func TestFarOutliersLeaveTheBulkFitted(t *testing.T) {
	model, _ := fitTable(t, newTableConfig(t, "x", func(i int, r *rand.Rand) string {
		if i%500 == 0 {
			return fmt.Sprint(1e9 * r.NormFloat64())
		}
		return fmt.Sprint(r.NormFloat64())
	}))
	scores, err := model.Score([]float64{0, 1e12}, nil)
	if err != nil || math.IsInf(scores[1], 0) {
		t.Fatal(scores, err)
	}
	runtest.CheckNear(t, "the score of 0", scores[0], normalScore+0.5, 0.2)
}

func TestStudentBaseDrawsTailsLikeTheData(t *testing.T) {
	model, _ := fitTable(t, newTableConfig(t, "x", func(_ int, r *rand.Rand) string {
		return fmt.Sprint(distuv.StudentsT{Sigma: 1, Nu: 2, Src: r}.Rand())
	}, "model.degrees_of_freedom=2"))
	// Of 4,000 draws from this t, the largest passes 2,000 once in a thousand times.
	if maxMagnitude := floats.Norm(drawRows(t, model), math.Inf(1)); maxMagnitude < 10 || maxMagnitude > 2000 {
		t.Errorf("the maxMagnitude draw is %v", maxMagnitude)
	}
}

func TestTheGaussianBaselineTakesColumnsOfAnySize(t *testing.T) {
	_, metrics := fitTable(t, newTableConfig(t, "huge,tiny,label", func(i int, r *rand.Rand) string {
		return fmt.Sprintf("%g,%g,%c", 1e7*r.NormFloat64(), 1e-7*r.NormFloat64(), 'a'+i%3)
	}, "data.given=label", "train.steps=1"))
	runtest.CheckNear(t, "the Gaussian's score", metrics["gaussian_log_likelihood"], -math.Log(2*math.Pi*math.E), 0.15)
}
