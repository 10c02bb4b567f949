// Package run builds a run from a config, trains or resumes it, and writes its report.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/density"
	"github.com/sinkflow/sinkflow/internal/objective/elbo"
	"github.com/sinkflow/sinkflow/internal/objective/sinkhorn"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/train"
)

// configSection names the section of each checkpoint that holds the resolved config.
const configSection = "config"

// Outcome is how a run ended.
type Outcome struct {
	// Result's metrics include those of the final report.
	train.Result
	// Report is for the user to read. An interrupted run has none.
	Report string
}

// Train starts a run in a directory that is new or empty.
func Train(ctx context.Context, c *configs.Config, path string, log *logrus.Logger) (Outcome, error) {
	return startNew(ctx, c, path, log, train.Create)
}

// TrainOrResume resumes the run in a directory, or starts it if it has no checkpoint yet.
// A resumed run takes from c only its device and the paths of its input files.
func TrainOrResume(ctx context.Context, c *configs.Config, path string, log *logrus.Logger) (Outcome, error) {
	if steps, _ := checkpoints.List(path); len(steps) > 0 { // an unreadable directory fails below
		return Resume(ctx, path, listLocationOverrides(c), log)
	}
	return startNew(ctx, c, path, log, train.Open)
}

func listLocationOverrides(c *configs.Config) []string {
	overrides := []string{"device=" + cmp.Or(c.Device, "null")}
	for key, path := range map[string]configs.Path{"data.file": c.Data.File, "model.start": c.Model.Start} {
		if path != "" {
			overrides = append(overrides, fmt.Sprintf("%s=%q", key, path))
		}
	}
	return overrides
}

// ComputeFingerprint returns the fingerprint of the data that TrainOrResume would train on.
func ComputeFingerprint(ctx context.Context, c *configs.Config, path string) (fingerprint string, err error) {
	s := &objective.Setup{Config: c, Log: logrus.New()}
	s.Log.SetOutput(io.Discard)
	if s.Previous, _, err = checkpoints.Newest(path); err == nil {
		s.Resuming = true
		if err := loadResumedConfig(s, filepath.Join(path, train.ConfigName), listLocationOverrides(c)); err != nil {
			return "", err
		}
	}
	job, err := buildJob(ctx, s)
	if err != nil {
		return "", err
	}
	return job.Task.Fingerprint, nil
}

// startNew builds the job first, so that an invalid config leaves no directory behind.
func startNew(ctx context.Context, c *configs.Config, path string, log *logrus.Logger, openDirectory func(string) (*train.Directory, error)) (_ Outcome, err error) {
	s := &objective.Setup{Config: c, Log: log}
	if c.StartFrom != "" {
		if s.Previous, err = checkpoints.Open(string(c.StartFrom)); err != nil {
			return Outcome{}, c.Errorf("start_from", "%v", err)
		}
	}
	job, err := buildJob(ctx, s)
	if err != nil {
		return handleBuildError(err)
	}
	job.Task.Start = s.Previous
	directory, err := openDirectory(path)
	if err != nil {
		return Outcome{}, err
	}
	defer func() { err = errors.Join(err, directory.Close()) }()
	return runJob(ctx, s, job, directory)
}

// handleBuildError returns the outcome of a run whose job was not built. An interruption is not an error.
func handleBuildError(err error) (Outcome, error) {
	if errors.Is(err, context.Canceled) {
		return Outcome{Status: train.Interrupted}, nil
	}
	return Outcome{}, err
}

func buildJob(ctx context.Context, s *objective.Setup) (*objective.Job, error) {
	switch isFloat32 := s.Config.Precision == "float32"; {
	case s.Config.Loss.Kind == configs.ELBO:
		return elbo.Build(ctx, s)
	case s.Config.Model.Kind == configs.Points && isFloat32:
		return sinkhorn.BuildPoints[float32](s)
	case s.Config.Model.Kind == configs.Points:
		return sinkhorn.BuildPoints[float64](s)
	case s.Config.Loss.Kind == configs.Sinkhorn && isFloat32:
		return sinkhorn.BuildFlow[float32](s)
	case s.Config.Loss.Kind == configs.Sinkhorn:
		return sinkhorn.BuildFlow[float64](s)
	case isFloat32:
		return density.BuildLikelihood[float32](s)
	}
	return density.BuildLikelihood[float64](s)
}

func runJob(ctx context.Context, s *objective.Setup, job *objective.Job, directory *train.Directory) (Outcome, error) {
	task := job.Task
	task.OnStart = func() error { // The trainer has accepted the settings by then.
		text, err := s.Config.YAML()
		if err != nil {
			return err
		}
		return atomicfile.WriteIn(directory.Root(), train.ConfigName, text)
	}
	if task.Log = s.Log; task.Sections == nil {
		task.Sections = map[string]any{}
	}
	task.Sections[configSection] = s.Config.Values()

	result, err := directory.Train(ctx, task, s.Config.Settings)
	if err != nil || result.Status == train.Interrupted {
		return Outcome{Result: result}, err
	}
	r, err := report.Write(ctx, directory, result, job.Finish)
	if errors.Is(err, context.Canceled) { // The run is saved, and a resume writes the report.
		result.Status = train.Interrupted
		return Outcome{Result: result}, nil
	} else if err != nil {
		err = fmt.Errorf("the run is saved, but its report failed: %w", err)
	}
	maps.Copy(result.Metrics, r.Metrics)
	return Outcome{result, r.Text}, err
}
