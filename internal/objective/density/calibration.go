package density

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/plot"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/models"
)

const (
	maxCalibrationRows = 500
	drawsPerRank       = 63
)

// A rankSample holds, for one target, the rank of each held-out value among the
// model's draws for its conditions. Ranks are in (0, 1), and uniform if the model is right.
type rankSample struct {
	name  string
	ranks []float64 // sorted
}

// addCalibration reports the held-out coverage of a conditional model, and plots the ranks.
func addCalibration(root *os.Root, r *report.Report, model *models.Model, heldOut dataset.Rows) error {
	samples, err := computeRanks(model, heldOut)
	if err != nil || len(samples) == 0 {
		return err
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nheld-out coverage\t50% interval\t90% interval")
	var miscalibrated []string
	for _, s := range samples {
		fmt.Fprintf(table, "%s\t%.1f%%\t%.1f%%\n", s.name, 100*s.computeCoverage(0.5), 100*s.computeCoverage(0.9))
		r.Metrics["coverage_50"] += s.computeCoverage(0.5) / float64(len(samples))
		r.Metrics["coverage_90"] += s.computeCoverage(0.9) / float64(len(samples))
		if s.computeNonuniformity() > criticalValue/math.Sqrt(float64(len(s.ranks))) {
			miscalibrated = append(miscalibrated, s.name)
		}
	}
	_ = table.Flush() // a strings.Builder does not fail
	r.Text += fmt.Sprintf("%s\ncolumns whose ranks are not uniform: %s\n", &text, cmp.Or(strings.Join(miscalibrated, ", "), "none"))

	slices.SortStableFunc(samples, func(a, b rankSample) int { return cmp.Compare(b.computeNonuniformity(), a.computeNonuniformity()) })
	var names []string
	var ranks [][]float64
	for _, s := range samples {
		names, ranks = append(names, s.name), append(ranks, s.ranks)
	}
	return plot.Ranks(root, "ranks.png", names, ranks)
}

// computeRanks returns the ranks of each target that is neither constant nor derived.
func computeRanks(model *models.Model, heldOut dataset.Rows) ([]rankSample, error) {
	targets, givenCount := model.Columns().Targets, len(model.Columns().Given)
	samples, rng := make([]rankSample, len(targets)), random.New(0, "rank ties", 0)
	for k, index := range selectRows(heldOut, min(heldOut.N, maxCalibrationRows)) {
		i := int(index)
		draws, err := model.Sample(drawsPerRank, heldOut.Given[i*givenCount:][:givenCount], uint64(k))
		if err != nil {
			return nil, err
		}
		for j, column := range targets {
			if v := heldOut.Targets[i*len(targets)+j]; !math.IsNaN(v) && column.Type != preprocess.Constant && column.Formula == nil {
				samples[j] = rankSample{column.Name, append(samples[j].ranks, computeRank(v, draws[j:], len(targets), rng))}
			}
		}
	}
	for _, s := range samples {
		slices.Sort(s.ranks)
	}
	return slices.DeleteFunc(samples, func(s rankSample) bool { return s.ranks == nil }), nil
}

// computeRank returns the rank of v among the non-missing strided draws. Ties are
// broken at random, which makes the ranks of a discrete column uniform too.
func computeRank(v float64, draws []float64, stride int, rng *rand.Rand) float64 {
	below, equal, total := 0.0, 1.0, 1.0
	for i := 0; i < len(draws); i += stride {
		switch {
		case math.IsNaN(draws[i]):
			continue
		case draws[i] < v:
			below++
		case draws[i] == v:
			equal++
		}
		total++
	}
	return (below + equal*rng.Float64()) / total
}

// computeCoverage returns the fraction of values in the central interval of the given probability.
func (s rankSample) computeCoverage(probability float64) float64 {
	first, _ := slices.BinarySearch(s.ranks, (1-probability)/2)
	end, _ := slices.BinarySearch(s.ranks, (1+probability)/2)
	return float64(end-first) / float64(len(s.ranks))
}

// computeNonuniformity returns the Kolmogorov-Smirnov distance from the uniform distribution.
func (s rankSample) computeNonuniformity() (distance float64) {
	n := float64(len(s.ranks))
	for i, rank := range s.ranks {
		distance = max(distance, rank-float64(i)/n, float64(i+1)/n-rank)
	}
	return distance
}
