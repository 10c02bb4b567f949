package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/internal/sweep"
)

func (a *app) newTrialCommand() *cobra.Command {
	var attached, slurm bool
	var maxRequeues int
	cmd := &cobra.Command{
		Use:     "trial DIR N",
		Short:   "Run or resume one trial of a stored sweep",
		Long:    "Run or resume trial N, counted from 1, of a stored sweep. Any array scheduler can drive a sweep with this.",
		Example: "  sinkflow trial sweeps/width 3",
		Args:    requireArguments(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := notifyOnSignals(cmd.Context())
			defer stop()
			if attached {
				ctx = cancelOnEOF(ctx, cmd.InOrStdin())
			}
			done, err := a.runTrial(ctx, args[0], args[1], !attached)
			switch {
			case done || err != nil:
				return err
			case ctx.Err() == nil:
				return errors.New("the trial reached train.time_limit; run it again to continue")
			case slurm:
				if requeued, err := sweep.Requeue(cmd.Context(), maxRequeues); err != nil {
					return err
				} else if requeued {
					a.log.Info("requeued")
				}
			}
			return context.Cause(ctx)
		},
	}
	cmd.Flags().BoolVar(&attached, "attached", false, "stop when standard input closes, and leave results.csv to the sweep")
	cmd.Flags().BoolVar(&slurm, "slurm", false, "after a signal, requeue this Slurm array task unless it was cancelled")
	addMaxRequeuesFlag(cmd, &maxRequeues)
	return cmd
}

func cancelOnEOF(parent context.Context, input io.Reader) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		_, _ = io.Copy(io.Discard, input) // A broken input is a closed one.
		cancel(errors.New("the sweep has stopped"))
	}()
	return ctx
}

func (a *app) runTrial(ctx context.Context, dir, numberText string, collect bool) (done bool, err error) {
	number, err := strconv.Atoi(numberText)
	if err != nil {
		return false, fmt.Errorf("expected the number of a trial, not %q", numberText)
	}
	s, err := sweep.Open(dir)
	if err != nil {
		return false, err
	}
	a.log.WithFields(logrus.Fields{"trial": number, "threads": runtime.GOMAXPROCS(0)}).Info("starting")
	outcome, err := s.RunTrial(ctx, number, sweep.NewTrainFunc(a.log))
	if collect {
		_, collectErr := s.Collect()
		err = errors.Join(err, collectErr)
	}
	return outcome.Done(), err
}

func addMaxRequeuesFlag(cmd *cobra.Command, maxRequeues *int) {
	cmd.Flags().IntVar(maxRequeues, "max-requeues", 50, "with --slurm, the number of restarts after which a trial no longer requeues itself")
}
