package run

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective/elbo"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/metrics"
)

// Summary describes a run or one of its checkpoints.
type Summary struct {
	Checkpoint string `json:"checkpoint"`
	// Status is empty for a file of weights only.
	Status    train.Status       `json:"status,omitempty"`
	Step      int                `json:"step"`
	BestStep  int                `json:"best_step"`
	Metrics   map[string]float64 `json:"metrics"`
	Report    string             `json:"report,omitempty"`
	Posterior json.RawMessage    `json:"posterior,omitempty"`
	Settings  map[string]any     `json:"settings,omitempty"`
	// Config is nil for a checkpoint that a Go program made.
	Config *configs.Config `json:"-"`
	// Damaged holds the errors of newer checkpoints that were skipped.
	Damaged []error `json:"-"`
}

// Inspect describes a run directory, by its newest valid checkpoint, or a checkpoint file.
func Inspect(path string) (*Summary, error) {
	c, damaged, err := checkpoints.Newest(path)
	if err != nil {
		return nil, err
	}
	s := &Summary{Checkpoint: c.Path, Step: c.Step, BestStep: c.Step, Metrics: map[string]float64{}, Damaged: damaged}
	if result, err := train.Inspect(c); err == nil {
		s.Status, s.BestStep = result.Status, result.BestStep
		maps.Copy(s.Metrics, result.Metrics)
	} else if _, ok := c.Sections[train.MetricsSection]; ok {
		if err := c.Section(train.MetricsSection, &s.Metrics); err != nil {
			return nil, err
		}
	}
	if _, ok := c.Sections[configSection]; ok {
		if s.Config, err = getSavedConfig(c); err != nil {
			return nil, err
		}
		s.Settings = s.Config.Values()
	}
	if path, ok := checkpoints.GetRunDirectory(c.Path); ok {
		// A report that is absent, or of another step, does not describe this checkpoint.
		if r, err := report.Read(path); err == nil && r.Step == c.Step {
			s.Report, s.Posterior = r.Text, r.Posterior
			maps.Copy(s.Metrics, r.Metrics)
		}
	}
	return s, nil
}

// ListInputFiles returns the files that the run or checkpoint at path was trained on, according to
// its checkpoint and its config file. It returns nil for any other path.
func ListInputFiles(path string) (files []string) {
	summary, err := Inspect(path)
	if err != nil || summary.Config == nil {
		return nil
	}
	sources := []*configs.Config{summary.Config}
	if directory, ok := checkpoints.GetRunDirectory(summary.Checkpoint); ok {
		configPath := filepath.Join(directory, train.ConfigName)
		text, _ := os.ReadFile(configPath) // A missing file fails to parse.
		if edited, err := configs.ParseResolved(configPath, text); err == nil {
			sources = append(sources, edited)
		}
	}
	for _, c := range sources {
		files = append(files, string(c.Data.File), string(c.Model.Start))
	}
	return files
}

// IsRunFile reports whether path is a checkpoint, or another file of a run that cannot be recreated.
func IsRunFile(path string) bool {
	if _, ok := checkpoints.GetRunDirectory(path); ok && filepath.Ext(path) == ".safetensors" {
		return true
	}
	if filepath.Base(path) == elbo.DrawsFile { // In other runs that name is the user's.
		r, err := report.Read(filepath.Dir(path))
		return err == nil && r.Posterior != nil
	}
	steps, _ := checkpoints.List(filepath.Dir(path)) // An unreadable directory counts as no run.
	return len(steps) > 0 && slices.Contains([]string{train.ConfigName, train.LockName, metrics.CSVName, report.FileName}, filepath.Base(path))
}
