package sweep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sinkflow/sinkflow/train"
)

// The statuses of a trial, besides those of a run.
const (
	Pending train.Status = "pending" // not started, running or killed
	Failed  train.Status = "failed"
)

// Outcome is how the latest attempt at a trial ended.
type Outcome struct {
	train.Result
	// ComparisonKey identifies what the validation loss was measured with. Two losses
	// can be compared only if their comparison keys are equal.
	ComparisonKey string `json:"comparison_key"`
	// LegacyComparisonKey is the form of ComparisonKey that commit 7197269 stored.
	LegacyComparisonKey string `json:"Yardstick,omitempty"`
	Error               string
}

// A TrainFunc trains a trial in its run directory, resuming what it finds there.
type TrainFunc func(ctx context.Context, trial Trial, directory string) (Outcome, error)

// RunTrial trains the trial with the given number, unless it is done, and
// stores its outcome. If another process is on that trial, it waits for it.
func (s *Sweep) RunTrial(ctx context.Context, number int, trainTrial TrainFunc) (Outcome, error) {
	if number < 1 || number > len(s.Trials) {
		return Outcome{}, fmt.Errorf("the sweep has trials 1 to %d, not %d", len(s.Trials), number)
	}
	trial := s.Trials[number-1]
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return Outcome{}, err
	}
	defer root.Close()
	lock, err := acquireLock(ctx, s.getPath(stateDirectory, trial.getName()+".lock"))
	if err != nil {
		return Outcome{}, err
	}
	defer lock.Close()
	if outcome, err := s.readOutcome(trial); err != nil || outcome.Done() {
		return outcome, err
	}
	outcome, err := trainTrial(ctx, trial, s.getPath(trial.getName()))
	if err := checkNotReplaced(root); err != nil {
		return Outcome{}, err
	}
	if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		outcome.Status, err = train.Interrupted, nil
	} else if err != nil {
		outcome = newFailedOutcome(err)
	}
	return outcome, errors.Join(err, s.writeOutcome(trial, outcome))
}

// checkNotReplaced returns an error unless root is still at the path where it was opened. Outcomes
// are written by path, and would otherwise reach another sweep that has taken over the name.
func checkNotReplaced(root *os.Root) error {
	opened, openedErr := root.Stat(".")
	if current, err := os.Stat(root.Name()); openedErr != nil || err != nil || !os.SameFile(opened, current) {
		return fmt.Errorf("%s was moved or deleted while the sweep ran; run the sweep again at its new path", root.Name())
	}
	return nil
}

func newFailedOutcome(err error) Outcome {
	return Outcome{Status: Failed, Error: err.Error()}
}

func (s *Sweep) getOutcomePath(trial Trial) string {
	return s.getPath(stateDirectory, trial.getName()+".json")
}

func (s *Sweep) readOutcome(trial Trial) (Outcome, error) {
	var outcome Outcome
	err := readJSON(s.getOutcomePath(trial), &outcome)
	if errors.Is(err, fs.ErrNotExist) {
		outcome.Status, err = Pending, nil
	}
	return outcome, err
}

func (s *Sweep) writeOutcome(trial Trial, outcome Outcome) error {
	return writeJSON(s.getOutcomePath(trial), outcome)
}

// listUnfinished returns the trials that are not done.
func (s *Sweep) listUnfinished() (trials []Trial, err error) {
	for _, trial := range s.Trials {
		outcome, err := s.readOutcome(trial)
		if err != nil {
			return nil, err
		}
		if !outcome.Done() {
			trials = append(trials, trial)
		}
	}
	return trials, nil
}
