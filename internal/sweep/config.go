package sweep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/sirupsen/logrus"
	"go.yaml.in/yaml/v3"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/run"
)

func (t Trial) parseConfig() (*configs.Config, error) {
	return configs.Parse(t.getName(), []byte(t.Config))
}

// NewTrainFunc returns the TrainFunc that trains a trial's config and logs to log.
func NewTrainFunc(log *logrus.Logger) TrainFunc {
	return func(ctx context.Context, trial Trial, directory string) (Outcome, error) {
		config, err := trial.parseConfig()
		if err != nil {
			return Outcome{}, err
		}
		result, err := run.TrainOrResume(ctx, config, directory, log)
		outcome := Outcome{Result: result.Result}
		if err == nil && outcome.Done() {
			outcome.ComparisonKey, err = computeComparisonKey(trial, directory, outcome.Fingerprint)
		}
		return outcome, err
	}
}

// irrelevantKeys lists, by section, the keys that do not change what a validation loss measures.
// The fingerprint covers those that say how the data file is read.
var irrelevantKeys = map[string][]string{
	"data": {"file", "header", "decimal", "encoding"},
	"loss": {"gradient", "storage", "tolerance", "max_iterations", "warm_start", "annealing", "sticking_the_landing", "draws"},
}

// computeComparisonKey returns all that the validation loss of a trial's run depends on, besides its model.
func computeComparisonKey(trial Trial, directory, fingerprint string) (string, error) {
	summary, err := run.Inspect(directory)
	if err != nil {
		return "", err
	}
	parts := map[string]any{"fingerprint": fingerprint}
	for name, keys := range irrelevantKeys {
		section, _ := summary.Settings[name].(map[string]any)
		for _, key := range keys {
			delete(section, key)
		}
		parts[name] = section
	}
	for _, setting := range trial.Settings {
		// Costs are between scaled rows, and start_from sets the scaling.
		if setting.Key == "start_from" && summary.Config != nil && summary.Config.Loss.Kind == configs.Sinkhorn {
			parts[setting.Key] = setting.Value
		}
	}
	text, err := json.Marshal(parts)
	return string(text), err
}

// migrateOutcome replaces a legacy comparison key, so that old and new trials are ranked together.
// A trial whose run cannot be read keeps its key, and so gets a group apart from the new ones.
func (s *Sweep) migrateOutcome(trial Trial, outcome *Outcome) error {
	if !outcome.Done() || outcome.LegacyComparisonKey == "" {
		return nil
	}
	outcome.ComparisonKey = outcome.LegacyComparisonKey
	if key, err := computeComparisonKey(trial, s.getPath(trial.getName()), outcome.Fingerprint); err == nil {
		outcome.ComparisonKey, outcome.LegacyComparisonKey = key, ""
		return s.writeOutcome(trial, *outcome)
	}
	return nil
}

// checkData returns an error if the data of a trial have changed since its outcome was stored. It
// reads each distinct data set once.
func (s *Sweep) checkData(ctx context.Context) error {
	isChecked := map[[2]string]bool{}
	for _, trial := range s.Trials {
		outcome, err := s.readOutcome(trial)
		if err != nil {
			return err
		} else if outcome.Fingerprint == "" {
			continue
		}
		config, err := trial.parseConfig()
		if err != nil {
			return err
		}
		key := [2]string{string(config.Data.File), outcome.Fingerprint}
		if isChecked[key] || config.Data.File == "" {
			continue
		}
		isChecked[key] = true
		if fingerprint, err := run.ComputeFingerprint(ctx, config, s.getPath(trial.getName())); err != nil {
			return fmt.Errorf("checking that the data of trial %d are unchanged: %w", trial.Number, err)
		} else if fingerprint != outcome.Fingerprint {
			return fmt.Errorf("the data in %s has changed since trial %d ran: restore it, or choose a new directory for the sweep", config.Data.File, trial.Number)
		}
	}
	return nil
}

// isRelocated reports whether two configs differ only in the device and in where their input files
// are. The content of data.file is left to checkData.
func isRelocated(oldConfig, newConfig string) bool {
	var before, after map[string]any
	if errors.Join(yaml.Unmarshal([]byte(oldConfig), &before), yaml.Unmarshal([]byte(newConfig), &after)) != nil {
		return false
	}
	oldPaths, newPaths := removeLocations(before), removeLocations(after)
	return reflect.DeepEqual(before, after) && isSameInput(oldPaths[0], newPaths[0]) && isSameInput(oldPaths[1], newPaths[1])
}

// removeLocations deletes the device and the paths from a config, and returns start_from and model.start.
func removeLocations(config map[string]any) (paths [2]string) {
	data, _ := config["data"].(map[string]any)
	model, _ := config["model"].(map[string]any)
	paths[0], _ = config["start_from"].(string)
	paths[1], _ = model["start"].(string)
	delete(config, "device")
	delete(config, "start_from")
	delete(data, "file")
	delete(model, "start")
	return paths
}

// isSameInput compares the content of two files or, if oldPath no longer exists, their base names.
func isSameInput(oldPath, newPath string) bool {
	if _, err := os.Stat(oldPath); oldPath == newPath || errors.Is(err, fs.ErrNotExist) {
		return filepath.Base(oldPath) == filepath.Base(newPath)
	}
	oldContent, oldErr := readInput(oldPath)
	newContent, newErr := readInput(newPath)
	return oldErr == nil && newErr == nil && bytes.Equal(oldContent, newContent)
}

// readInput reads a file, or the model of a run directory.
func readInput(path string) ([]byte, error) {
	if c, err := checkpoints.Open(path); err == nil {
		path = c.Path
	}
	return os.ReadFile(path)
}
