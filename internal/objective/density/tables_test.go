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

	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/run/runtest"
)

func TestMixedTableKeepsFrequenciesAndDependence(t *testing.T) {
	newRow := func(i int, r *rand.Rand) string {
		group, dose, spend, flag := r.IntN(2), "", 0.0, 0
		if r.Float64() > 0.2 {
			dose = fmt.Sprintf("%.2f", float64(3*group)+r.NormFloat64())
		}
		if r.Float64() < 0.2+0.6*float64(group) {
			spend, flag = 10*r.ExpFloat64(), r.IntN(2)
		}
		return fmt.Sprintf("%d,name %d,%c,%s,%.2f,%d,7", i+1, i, 'a'+group, dose, spend, flag)
	}
	for _, loss := range []string{"likelihood", "sinkhorn"} {
		model, _ := fitTable(t, newTableConfig(t, "row,name,group,dose,spend,flag,site", newRow, "loss.kind="+loss, "train.batch_size=64"))
		if names := objective.ColumnNames(model.Columns().Targets); !slices.Equal(names, strings.Fields("group dose spend flag site")) {
			t.Fatalf("%s: the targets are %v", loss, names)
		}
		b, _ := model.Columns().Targets[0].Code("b")
		var doses, hasSpend []float64
		var missingRate, flagWithoutSpendRate float64
		for row := range slices.Chunk(drawRows(t, model), 5) {
			if row[2] < 0 || row[2] != math.Round(100*row[2])/100 || row[3] != 0 && row[3] != 1 || row[4] != 7 {
				t.Fatalf("%s: drew %v", loss, row)
			}
			if row[2] == 0 {
				flagWithoutSpendRate += row[3] / 4000
			}
			if math.IsNaN(row[1]) {
				missingRate += 1.0 / 4000
			} else if row[0] == b {
				doses, hasSpend = append(doses, row[1]), append(hasSpend, math.Ceil(min(row[2], 1)))
			}
		}
		runtest.CheckNear(t, loss+": the rate of missing doses", missingRate, 0.2, 0.05)
		runtest.CheckNear(t, loss+": the rate of flags without spend", flagWithoutSpendRate, 0, 0.01)
		runtest.CheckNear(t, loss+": the mean dose of group b", stat.Mean(doses, nil), 3, 0.25)
		runtest.CheckNear(t, loss+": the rate of spend in group b", stat.Mean(hasSpend, nil), 0.8, 0.07)
	}
}

func TestManyCopiesOfFewRowsScoreLikeTheirDistribution(t *testing.T) {
	_, metrics := fitTable(t, newTableConfig(t, "a,b,c", func(i int, _ *rand.Rand) string {
		r := rand.New(rand.NewPCG(uint64(i%80), 1))
		return fmt.Sprint(r.NormFloat64(), ",", r.NormFloat64(), ",", r.NormFloat64())
	}, "train.validate_every=400"))
	runtest.CheckNear(t, "the held-out log-likelihood", metrics["log_likelihood"], 3*normalScore, 0.7)
}

func TestConditionalSinkhornFitHasTheConditionalSpread(t *testing.T) {
	model, metrics := fitTable(t, newTableConfig(t, "x,y", func(_ int, r *rand.Rand) string {
		x := 4*r.Float64() - 2
		return fmt.Sprint(x, ",", x*x+0.2*r.NormFloat64())
	}, "data.given=x", "loss.kind=sinkhorn", "train.batch_size=64", "train.steps=2000", "train.validate_every=2000"))
	for _, x := range []float64{-1, 0, 1} {
		runtest.CheckNear(t, fmt.Sprint("the sd given ", x), stat.StdDev(drawRows(t, model, x), nil), 0.2, 0.05)
	}
	runtest.CheckNear(t, "the coverage of the 90% interval", metrics["coverage_90"], 0.9, 0.06)
}

func TestReportNamesMisfitColumnsAtAnyScale(t *testing.T) {
	directory, outcome, err := runtest.Train(t, newTableConfig(t, "x,huge,bimodal", func(_ int, r *rand.Rand) string {
		// A row for each mode makes the table too large for a baseline that would fit both.
		formatRow := func(mode float64) string {
			return fmt.Sprint(r.Float64(), ",", 1e200*(2+r.NormFloat64()), ",", mode+r.NormFloat64())
		}
		return formatRow(0) + "\n" + formatRow(20)
	}, "data.given=x", "train.steps=1"))
	if err != nil {
		t.Fatal(err)
	}
	if text := outcome.Report; strings.Contains(text, "%!") || strings.Contains(text, "Inf") ||
		!strings.Contains(text, "): bimodal\n") || !strings.Contains(text, "not uniform: bimodal\n") {
		t.Errorf("the report is\n%s", text)
	}
	if _, err := os.Stat(filepath.Join(directory, "ranks.png")); err != nil {
		t.Error(err)
	}
}

// Past its first million values, a table is stored in float32.
func TestCompactTableKeepsDiscreteValues(t *testing.T) {
	_, metrics := fitTable(t, newTableConfig(t, "a,b,c,d", func(_ int, r *rand.Rand) string {
		var lines []string
		for range 150 {
			a, b := r.IntN(10_000), []int{1999, r.IntN(10_000)}[r.IntN(2)]
			lines = append(lines, fmt.Sprintf("%de-2,%de-2,%de-2,0.%d", a, b, a+b, 1+2*r.IntN(2)))
		}
		return strings.Join(lines, "\n")
	}, "train.steps=1"))
	// The mass of b has probability 1/2, c is derived, and d is binary.
	runtest.CheckNear(t, "the log-likelihood", metrics["log_likelihood"], -1.5*math.Log(100)-2*math.Ln2, 0.3)
	runtest.CheckNear(t, "the largest distance", metrics["max_marginal_distance"], 0, 0.08)
}
