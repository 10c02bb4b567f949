package elbo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/plot"
	"github.com/sinkflow/sinkflow/internal/posterior"
	"github.com/sinkflow/sinkflow/internal/report"
)

const (
	// By default there are defaultDrawCount draws, or as many as hold maxDrawValues numbers.
	defaultDrawCount, maxDrawValues = 20_000, 1 << 21
	// maxRequestedValues limits loss.draws times the number of columns.
	maxRequestedValues = 1 << 25
)

// A posteriorReport is the "posterior" object of report.json.
type posteriorReport struct {
	Verdict posterior.Grade  `json:"verdict"`
	Reason  string           `json:"reason"`
	Source  posterior.Source `json:"source"`
	// SampleFromFlow reports that the flow's draws are accurate and have the columns of DrawsFile.
	SampleFromFlow bool              `json:"sample_from_flow"`
	IsLogZReliable bool              `json:"log_z_reliable"`
	QuantileLevels []float64         `json:"quantile_levels"`
	Parameters     []quantitySummary `json:"parameters"`
	Derived        []quantitySummary `json:"derived"`
	Modes          []modeSummary     `json:"modes"`
}

type quantitySummary struct {
	Name      string       `json:"name"`
	Mean      jsonNumber   `json:"mean"`
	SD        jsonNumber   `json:"sd"`
	Quantiles []jsonNumber `json:"quantiles"`
}

type modeSummary struct {
	Weight     float64      `json:"weight"`
	Parameters []jsonNumber `json:"parameters"` // at the centre of the mode
}

// A jsonNumber is written as null if it is not finite.
type jsonNumber float64

func (x jsonNumber) MarshalJSON() ([]byte, error) {
	if !numeric.IsFinite(float64(x)) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(x))
}

func toJSONNumbers(values []float64) []jsonNumber {
	numbers := make([]jsonNumber, len(values))
	for i, x := range values {
		numbers[i] = jsonNumber(x)
	}
	return numbers
}

// chooseDrawCount returns loss.draws or its default.
func (v *variationalFit) chooseDrawCount() (int, error) {
	width := len(v.density.GetQuantities().Names)
	count := cmp.Or(v.config.Loss.Draws, max(min(defaultDrawCount, maxDrawValues/width), posterior.MinDrawCount))
	if count > maxRequestedValues/width {
		return 0, v.config.Errorf("loss.draws", "with %d columns it must be at most %d", width, maxRequestedValues/width)
	}
	return count, nil
}

// writeReport estimates the posterior with the trained flow, and writes its draws and plots. The
// search holds the context of Build, which is that of the whole run.
func (v *variationalFit) writeReport(_ context.Context, root *os.Root) (report.Report, error) {
	estimate, err := v.search.Estimate(unconstrainedFlow{v.space, v.model}, v.drawCount)
	if err != nil {
		return report.Report{}, err
	}
	quantities, plottedLength := v.density.GetQuantities(), min(v.drawCount, report.MaxPlottedRows)*v.countDimensions()
	draws, drawsErr := v.evaluateQuantities(estimate.Draws)
	flowDraws, flowErr := v.evaluateQuantities(estimate.FlowDraws[:plottedLength])
	resampledDraws, resampledErr := v.evaluateQuantities(estimate.CorrectedDraws[len(estimate.CorrectedDraws)-plottedLength:])
	modeCenters, modesErr := v.evaluateQuantities(estimate.ModeMeans)
	if err := errors.Join(drawsErr, flowErr, resampledErr, modesErr); err != nil {
		return report.Report{}, err
	}

	var text strings.Builder
	summaries := posterior.Summarize(quantities.Names, draws)
	tableErr := posterior.WriteTable(&text, summaries)
	fmt.Fprintf(&text, "\n%s", estimate.FormatDiagnostics())
	structured, jsonErr := json.Marshal(v.buildPosteriorReport(estimate, summaries, modeCenters))
	metrics := map[string]float64{
		elboMetric: estimate.Flow.ELBO, "log_z": estimate.LogZ, "pareto_k": estimate.Flow.ParetoK, "efficiency": estimate.Flow.Efficiency,
		"effective_sample_size": estimate.EffectiveSize, "r_hat": estimate.Chains.RHat,
	}
	return report.Report{Text: text.String(), Metrics: metrics, Posterior: structured},
		errors.Join(tableErr, jsonErr, writeDraws(root, quantities.Names, draws), v.plotPosterior(root, resampledDraws, flowDraws))
}

// evaluateQuantities maps unconstrained points to rows of the parameters and derived quantities.
func (v *variationalFit) evaluateQuantities(points []float64) ([]float64, error) {
	rows, _, err := v.space.constrain(points)
	return v.density.GetQuantities().Evaluate(rows), err
}

func (v *variationalFit) buildPosteriorReport(e *posterior.Estimate, summaries []posterior.Summary, modeCenters []float64) posteriorReport {
	quantities := v.density.GetQuantities()
	r := posteriorReport{
		Verdict: e.Verdict.Grade, Reason: e.Verdict.Reason, Source: e.Source, IsLogZReliable: e.IsLogZReliable, QuantileLevels: posterior.QuantileLevels[:],
		SampleFromFlow: e.Source == posterior.FromFlow && slices.Equal(quantities.Names, objective.ColumnNames(v.model.Columns().Targets)),
	}
	var rows []quantitySummary
	for _, s := range summaries {
		rows = append(rows, quantitySummary{s.Name, jsonNumber(s.Mean), jsonNumber(s.SD), toJSONNumbers(s.Quantiles[:])})
	}
	r.Parameters, r.Derived = rows[:quantities.ParameterCount], rows[quantities.ParameterCount:]
	for k, weight := range e.ModeWeights {
		r.Modes = append(r.Modes, modeSummary{weight, toJSONNumbers(modeCenters[k*len(rows):][:quantities.ParameterCount])})
	}
	return r
}

// plotPosterior compares the parameters of the corrected draws with those of the flow's.
func (v *variationalFit) plotPosterior(root *os.Root, corrected, flowDraws []float64) error {
	quantities := v.density.GetQuantities()
	names := quantities.Names[:quantities.ParameterCount]
	newCloud := func(label string, rows []float64) plot.Cloud {
		cloud := plot.Cloud{Label: label, Width: len(names)}
		for row := range slices.Chunk(rows, len(quantities.Names)) {
			cloud.Values = append(cloud.Values, row[:len(names)]...)
		}
		return cloud
	}
	clouds, marginsErr := []plot.Cloud{newCloud("corrected draws", corrected), newCloud("flow", flowDraws)}, make(chan error)
	go func() { marginsErr <- plot.Margins(root, "margins.png", names, clouds...) }()
	return errors.Join(plot.Pairs(root, "fit.png", names, clouds...), <-marginsErr)
}
