package density

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/models"
)

const (
	maxDrawnValues = 1 << 20
	// A distance counts as a difference if it exceeds minDistance, and the critical value
	// of the Kolmogorov-Smirnov test at the level 0.001, which is criticalValue/√n.
	minDistance, criticalValue = 0.03, 1.95
)

// evaluateFit compares a fitted flow with its data, and writes the plots.
func evaluateFit(root *os.Root, model *models.Model, training, heldOut dataset.Rows, includeLikelihood bool) (report.Report, error) {
	columns := model.Columns()
	draws := dataset.Rows{N: training.N, Given: training.Given, Weights: training.Weights}
	if len(columns.Given) == 0 {
		draws = dataset.Rows{N: max(training.N, min(maxEvaluationRows, maxDrawnValues/len(columns.Targets)))}
	}
	var err error
	if draws.Targets, err = model.Sample(draws.N, draws.Given, 0); err != nil {
		return report.Report{}, err
	}
	r := report.Report{Metrics: map[string]float64{}}
	distances := addMarginalComparison(&r, columns, training, draws)
	if includeLikelihood {
		err = addLikelihood(&r, model, training, heldOut)
	}
	if len(columns.Given) > 0 && heldOut.N > 0 {
		err = errors.Join(err, addCalibration(root, &r, model, heldOut))
	}
	return r, errors.Join(err, plotFit(root, columns, training, draws, distances))
}

// addMarginalComparison reports how each column's draws differ from the data, and returns the distances.
func addMarginalComparison(r *report.Report, columns *models.Columns, observed, draws dataset.Rows) (distances []float64) {
	threshold := max(minDistance, criticalValue*math.Sqrt(1/computeEffectiveSize(observed)+1/computeEffectiveSize(draws)))
	distanceCells, typeCells := []string{"distance"}, []string{"type"}
	var differing []string
	for j, column := range columns.Targets {
		distance := computeDistance(observed, draws, j, column.Levels != nil)
		distances, distanceCells = append(distances, distance), append(distanceCells, fmt.Sprintf("%.3f", distance))
		if typeCells = append(typeCells, preprocess.Describe(columns, j)); distance > threshold {
			differing = append(differing, column.Name)
		}
	}
	r.Metrics["max_marginal_distance"] = slices.Max(distances)
	r.Text += dataset.CompareMoments(objective.ColumnNames(columns.Targets), maskText(observed, columns), maskText(draws, columns), distanceCells, typeCells)
	r.Text += fmt.Sprintf("\ncolumns whose draws differ from the data (distance above %.3f): %s\n", threshold, cmp.Or(strings.Join(differing, ", "), "none"))
	return distances
}

// maskText returns a copy of r with NaN in the text columns, whose codes have no moments.
func maskText(r dataset.Rows, columns *models.Columns) dataset.Rows {
	r.Targets = slices.Clone(r.Targets)
	for i := range r.Targets {
		if columns.Targets[i%len(columns.Targets)].Levels != nil {
			r.Targets[i] = math.NaN()
		}
	}
	return r
}

// computeEffectiveSize returns Kish's effective sample size.
func computeEffectiveSize(r dataset.Rows) float64 {
	if r.Weights == nil {
		return float64(r.N)
	}
	return math.Pow(floats.Sum(r.Weights)/floats.Norm(r.Weights, 2), 2)
}

// computeDistance returns the largest difference in target j between the cumulative
// frequencies of a and b, or between the frequencies of a level. Missing is the smallest value.
func computeDistance(a, b dataset.Rows, j int, isNominal bool) (distance float64) {
	type signedMass struct{ value, mass float64 }
	var masses []signedMass
	for side, r := range []dataset.Rows{a, b} {
		weights := r.Weights
		if weights == nil {
			weights = slices.Repeat([]float64{1}, r.N)
		}
		scale, width := float64(1-2*side)/floats.Sum(weights), len(r.Targets)/r.N
		for i, weight := range weights {
			masses = append(masses, signedMass{r.Targets[i*width+j], scale * weight})
		}
	}
	slices.SortFunc(masses, func(x, y signedMass) int { return cmp.Compare(x.value, y.value) })
	difference := 0.0
	for i, m := range masses {
		if difference += m.mass; i+1 < len(masses) && cmp.Compare(m.value, masses[i+1].value) == 0 {
			continue
		}
		if distance = max(distance, math.Abs(difference)); isNominal {
			difference = 0
		}
	}
	return distance
}

func addLikelihood(r *report.Report, model *models.Model, training, heldOut dataset.Rows) error {
	label, prefix, evaluated := "held-out", "", heldOut
	if heldOut.N == 0 {
		label, prefix, evaluated = "training", "training_", training
	}
	logLikelihood, err := computeMeanScore(model, evaluated)
	if err != nil {
		return err
	}
	r.Metrics[prefix+"log_likelihood"] = logLikelihood
	r.Text += fmt.Sprintf("\n%s log-likelihood: %.4f nats per row", label, logLikelihood)
	if gaussian, ok := computeGaussianScore(model.Columns(), training, evaluated); ok {
		r.Metrics[prefix+"gaussian_log_likelihood"] = gaussian
		r.Text += fmt.Sprintf("; a Gaussian's is %.4f", gaussian)
	}
	r.Text += "\n"
	return nil
}
