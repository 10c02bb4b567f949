package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/train"
)

// Resume continues the run in a directory from its newest valid checkpoint. Each
// override, and each edit of the directory's config file, is applied and logged or
// refused by name.
func Resume(ctx context.Context, path string, overrides []string, log *logrus.Logger) (_ Outcome, err error) {
	if steps, _ := checkpoints.List(path); len(steps) == 0 { // train.Open would create the directory
		_, _, err := checkpoints.Newest(path)
		if errors.Is(err, checkpoints.ErrNone) {
			err = fmt.Errorf("%w; if the run failed before its first one, start it again with train", err)
		}
		return Outcome{}, cmp.Or(err, fmt.Errorf("%s is not a run directory", path))
	}
	directory, err := train.Open(path)
	if err != nil {
		return Outcome{}, err
	}
	defer func() { err = errors.Join(err, directory.Close()) }()
	s := &objective.Setup{Log: log, Resuming: true}
	if s.Previous, _, err = (checkpoints.Store{Root: directory.Root()}).LoadNewest(); err != nil { // the trainer warns of damaged ones
		return Outcome{}, err
	}
	if err := loadResumedConfig(s, filepath.Join(path, train.ConfigName), overrides); err != nil {
		return Outcome{}, err
	}
	job, err := buildJob(ctx, s)
	if err != nil {
		return handleBuildError(err)
	}
	return runJob(ctx, s, job, directory)
}

// getSavedConfig returns the config that a checkpoint was trained with.
func getSavedConfig(c *checkpoints.Checkpoint, overrides ...string) (*configs.Config, error) {
	text, ok := c.Sections[configSection]
	if !ok {
		return nil, fmt.Errorf("%s holds no config: it was not made by sinkflow train", c.Path)
	}
	return configs.ParseResolved(c.Path, text, overrides...)
}

// mutableKeys lists the keys, besides the trainer's, that may change on resume.
// The fingerprint shows whether the data are still the same.
var mutableKeys = []string{
	"data.file", "data.header", "data.decimal", "data.encoding", "data.drop_bad_rows", "model.start", "start_from",
	"loss.tolerance", "loss.max_iterations", "loss.storage", "loss.draws",
}

func loadResumedConfig(s *objective.Setup, file string, overrides []string) error {
	saved, err := getSavedConfig(s.Previous)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		s.Config, err = getSavedConfig(s.Previous, overrides...)
	} else if err == nil {
		s.Config, err = configs.ParseResolved(file, text, overrides...)
	}
	if err != nil {
		return err
	}
	changes := slices.DeleteFunc(configs.Changes(saved, s.Config), func(c configs.Change) bool {
		section, _, _ := strings.Cut(c.Key, ".")
		return slices.Contains([]string{"seed", "device", "optimizer", "train", "checkpoint"}, section) // checked by the trainer
	})
	for _, c := range changes {
		if !slices.Contains(mutableKeys, c.Key) {
			err = errors.Join(err, s.Config.Errorf(c.Key, "cannot change on resume (from %s to %s); start a new run, with start_from if the model is the same", c.From, c.To))
		}
	}
	for _, c := range changes {
		if err == nil {
			s.Log.WithFields(logrus.Fields{"key": c.Key, "from": c.From, "to": c.To}).Info("changed a setting")
		}
	}
	return err
}

// FindResumableDirectory returns the directory in which a checkpoint file is the newest, if there is one.
func FindResumableDirectory(c *checkpoints.Checkpoint) (path string, ok bool) {
	if path, ok = checkpoints.GetRunDirectory(c.Path); !ok {
		return "", false
	}
	steps, _ := checkpoints.List(path) // an unreadable directory has no newest
	return path, len(steps) > 0 && filepath.Base(checkpoints.Path(path, steps[0])) == filepath.Base(c.Path)
}

// Branch makes a new run directory that resumes from the given checkpoint.
func Branch(c *checkpoints.Checkpoint, path string) error {
	if _, err := train.Inspect(c); err != nil {
		return fmt.Errorf("%s holds only weights; resume its run directory, or name it in start_from", c.Path)
	}
	directory, err := train.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(checkpoints.Store{Root: directory.Root()}.SaveStep(c), directory.Close())
}
