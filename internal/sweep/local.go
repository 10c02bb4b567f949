package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/sinkflow/sinkflow/train"
)

// RunLocal runs the unfinished trials as "program trial --attached DIR N", jobs
// at a time (0 for one on each core), each with an equal number of cores.
//
// A separate process isolates each trial's crash from the others. It must save
// and stop when its standard input closes, which happens when ctx ends and
// also when this process is killed. A failed trial is not an error here: it shows
// in the results.
func (s *Sweep) RunLocal(ctx context.Context, program string, jobs int, log *logrus.Logger) error {
	trials, err := s.listUnfinished()
	if err != nil || len(trials) == 0 {
		return err
	}
	cores := runtime.GOMAXPROCS(0)
	jobs = min(cmp.Or(jobs, cores), len(trials))
	threads := max(cores/jobs, 1)
	log.WithFields(logrus.Fields{"trials": len(s.Trials), "left": len(trials), "jobs": jobs, "threads": threads}).Info("sweeping")

	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var group errgroup.Group
	group.SetLimit(jobs)
	for _, trial := range trials {
		group.Go(func() error {
			if ctx.Err() != nil {
				return nil //nolint:nilerr // the trial stays unfinished, and the results say so
			}
			outcome, err := s.superviseTrial(ctx, root, program, trial, threads)
			if err == nil {
				logOutcome(log, trial, outcome)
			}
			return err
		})
	}
	return group.Wait()
}

// superviseTrial runs a trial's process, and stores a failure if it left no outcome.
func (s *Sweep) superviseTrial(ctx context.Context, root *os.Root, program string, trial Trial, threads int) (Outcome, error) {
	if err := checkNotReplaced(root); err != nil {
		return Outcome{}, err
	}
	if outcome, err := s.readOutcome(trial); err != nil || outcome.Done() {
		return outcome, err
	}
	if err := os.Remove(s.getOutcomePath(trial)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Outcome{}, err
	}
	logPath := s.getPath(logDirectory, trial.getName()+".log")
	exitErr := runAttached(ctx, logPath, threads, program, "trial", "--attached", s.Dir, strconv.Itoa(trial.Number))
	outcome, err := s.readOutcome(trial)
	if err = cmp.Or(checkNotReplaced(root), err); err != nil || outcome.Status != Pending || ctx.Err() != nil {
		return outcome, err
	}
	outcome = newFailedOutcome(fmt.Errorf("the process ended without a result (%w); see %s", cmp.Or(exitErr, errors.New("exit status 0")), logPath))
	return outcome, s.writeOutcome(trial, outcome)
}

func runAttached(ctx context.Context, logPath string, threads int, program string, args ...string) error {
	logFile, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer logFile.Close()
	process := exec.CommandContext(ctx, program, args...)
	process.Env = append(os.Environ(), "GOMAXPROCS="+strconv.Itoa(threads))
	process.Stdout, process.Stderr = logFile, logFile
	input, err := process.StdinPipe()
	if err != nil {
		return err
	}
	process.Cancel = input.Close
	return process.Run()
}

func logOutcome(log *logrus.Logger, trial Trial, outcome Outcome) {
	entry := log.WithFields(logrus.Fields{"trial": trial.Number, "settings": formatSettings(trial.Settings)})
	if loss, ok := outcome.Metrics[train.ValidationLoss]; ok {
		entry = entry.WithField(train.ValidationLoss, float32(loss))
	}
	if outcome.Status == Failed {
		entry.Errorf("failed: %s", outcome.Error)
	} else {
		entry.Info(outcome.Status)
	}
}
