// Package sweep stores a numbered list of trials in a directory, runs them on the
// local cores or hands them to Slurm, and ranks their results.
//
// All that it knows is in the directory, under file locks, so any number of
// processes on any number of hosts may work on one sweep.
package sweep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/filelock"
)

// The entries of a sweep's directory, besides a run directory for each trial.
const (
	trialListName  = "sweep.json"
	resultsName    = "results.csv"
	stateDirectory = "state"
	sweepLockName  = "sweep.lock"
	logDirectory   = "logs"
)

// Trial is one run of a sweep.
type Trial struct {
	// Number counts from 1.
	Number   int       `json:"number"`
	Settings []Setting `json:"settings"`
	// Config is the trial's complete, validated config.
	Config string `json:"config"`
}

func (t Trial) getName() string { return fmt.Sprintf("trial-%04d", t.Number) }

// Sweep is a stored list of trials.
type Sweep struct {
	// Dir is the absolute path of the sweep's directory.
	Dir    string  `json:"-"`
	Trials []Trial `json:"trials"`
}

// Open reads the sweep stored in dir.
func Open(dir string) (*Sweep, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Sweep{Dir: dir}
	if err := readJSON(s.getPath(trialListName), s); err != nil {
		return s, fmt.Errorf("%s holds no sweep: %w", dir, err)
	}
	for i, trial := range s.Trials {
		if trial.Number != i+1 || !hasSameKeys(trial.Settings, s.Trials[0].Settings) {
			return nil, fmt.Errorf("%s: entry %d has the wrong number or keys", s.getPath(trialListName), i+1)
		}
	}
	return s, nil
}

// Store numbers the trials and stores them in dir. A sweep that is there
// already keeps its numbers and results, and must be a part of the new one.
// Its input files may have moved, but its data must be unchanged.
func Store(ctx context.Context, dir string, trials []Trial) (*Sweep, error) {
	if err := checkDistinct(trials); err != nil {
		return nil, err
	}
	if err := createDirectories(dir); err != nil {
		return nil, err
	}
	lock, err := acquireLock(ctx, filepath.Join(dir, stateDirectory, sweepLockName))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	s, err := Open(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := s.mergeTrials(trials); err != nil {
		return nil, err
	}
	if err := s.checkData(ctx); err != nil {
		return nil, err
	}
	return s, writeJSON(s.getPath(trialListName), s)
}

func checkDistinct(trials []Trial) error {
	seen := map[string]Trial{}
	for _, trial := range trials {
		if duplicate, ok := seen[trial.Config]; ok {
			return fmt.Errorf("two trials are the same: %s and %s", formatSettings(duplicate.Settings), formatSettings(trial.Settings))
		}
		seen[trial.Config] = trial
	}
	return nil
}

// createDirectories makes the directories of a sweep, unless dir holds something else.
func createDirectories(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	isSweepEntry := func(entry fs.DirEntry) bool { return entry.Name() == stateDirectory || entry.Name() == trialListName }
	if len(entries) > 0 && !slices.ContainsFunc(entries, isSweepEntry) {
		return fmt.Errorf("%s is not empty and holds no sweep: choose another directory", dir)
	}
	return errors.Join(os.MkdirAll(filepath.Join(dir, stateDirectory), 0o777), os.MkdirAll(filepath.Join(dir, logDirectory), 0o777))
}

// mergeTrials appends the new ones among trials, and updates the configs of the stored ones.
func (s *Sweep) mergeTrials(trials []Trial) error {
	indexByConfig, indexBySettings := map[string]int{}, map[string]int{}
	for i, trial := range trials {
		indexByConfig[trial.Config], indexBySettings[formatSettings(trial.Settings)] = i, i
	}
	isStored := make([]bool, len(trials))
	for i, stored := range s.Trials {
		index, found := indexByConfig[stored.Config]
		if !found {
			index, found = indexBySettings[formatSettings(stored.Settings)]
			found = found && isRelocated(stored.Config, trials[index].Config)
		}
		if !found || !hasSameKeys(stored.Settings, trials[0].Settings) {
			return fmt.Errorf("%s holds another sweep: its trial %d (%s) is missing from this one or has another config. Values can be added; for other changes choose a new directory",
				s.Dir, stored.Number, formatSettings(stored.Settings))
		}
		isStored[index], s.Trials[i].Config = true, trials[index].Config
	}
	for i, trial := range trials {
		if !isStored[i] {
			trial.Number = len(s.Trials) + 1
			s.Trials = append(s.Trials, trial)
		}
	}
	return nil
}

func hasSameKeys(a, b []Setting) bool {
	return slices.EqualFunc(a, b, func(x, y Setting) bool { return x.Key == y.Key })
}

func (s *Sweep) getPath(parts ...string) string {
	return filepath.Join(append([]string{s.Dir}, parts...)...)
}

// acquireLock waits for the lock on a file.
func acquireLock(ctx context.Context, path string) (*flock.Flock, error) {
	lock := filelock.New(path)
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return lock, nil
}

func readJSON(path string, target any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, target); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func writeJSON(path string, value any) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(content, '\n'))
}
