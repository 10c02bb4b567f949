// Package report writes and reads the final report of a run.
package report

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/train"
)

// FileName is the name of the report in a run directory.
const FileName = "report.json"

// MaxPlottedRows is the maximum row count of one series in a scatter plot.
const MaxPlottedRows = 4000

// Report is the final evaluation of a trained model.
type Report struct {
	Step    int                `json:"step"` // set by Write
	Metrics map[string]float64 `json:"metrics"`
	Text    string             `json:"text"`
	// Posterior holds the posterior summary of the ELBO objective.
	Posterior json.RawMessage `json:"posterior,omitempty"`
}

// Write calls evaluate, and stores its report and a plot of the losses in the run directory.
// Non-finite metrics are dropped, because JSON cannot represent them.
func Write(ctx context.Context, directory *train.Directory, result train.Result, evaluate func(context.Context, *os.Root) (Report, error)) (Report, error) {
	plotErr := make(chan error)
	go func() { plotErr <- directory.PlotLosses(result.BestStep) }()
	r, err := evaluate(ctx, directory.Root())
	if err = errors.Join(err, <-plotErr); err != nil {
		return Report{}, err
	}
	r.Step = result.Step
	maps.DeleteFunc(r.Metrics, func(_ string, v float64) bool { return math.IsNaN(v) || math.IsInf(v, 0) })
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return r, err
	}
	return r, atomicfile.WriteIn(directory.Root(), FileName, append(text, '\n'))
}

// Read returns the report stored in a run directory.
func Read(directory string) (r Report, err error) {
	text, err := os.ReadFile(filepath.Join(directory, FileName))
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(text, &r)
	return r, err
}
