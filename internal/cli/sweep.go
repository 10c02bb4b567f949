package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/sweep"
)

type sweepFlags struct {
	runFlags
	axes              []string
	jobs, maxRequeues int
	slurm, storeOnly  bool
}

func (a *app) newSweepCommand() *cobra.Command {
	var flags sweepFlags
	cmd := flags.addFlagsTo(&cobra.Command{
		Use:   "sweep CONFIG --vary key=v1,v2... --out DIR [--slurm [-- SBATCH OPTIONS]]",
		Short: "Train a grid of settings, on the local cores or through Slurm",
		Long: `Train every combination of the varied values, write DIR/results.csv and print a ranking.
Running it again skips the finished trials and resumes the others.`,
		Example: `  sinkflow sweep density.yaml --vary 'model.hidden=[64,64],[128]' --vary seed=1,2,3 --out sweeps/width
  sinkflow sweep density.yaml --vary seed=1,2,3 --out sweeps/seeds --slurm -- --partition=short --time=60`,
		Args: func(cmd *cobra.Command, args []string) error {
			if flags.slurm && cmd.ArgsLenAtDash() >= 0 {
				args = args[:cmd.ArgsLenAtDash()]
			}
			return requireArguments(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error { return a.runSweep(cmd, flags, args[0], args[1:]) },
	}, "the `directory` of the sweep")
	cmd.Flags().StringArrayVar(&flags.axes, "vary", nil, "a key and its YAML values, as `key=v1,v2`; may be repeated")
	cmd.Flags().IntVarP(&flags.jobs, "jobs", "j", 0, "how many trials run at once (default: one on each core, or all under Slurm)")
	cmd.Flags().BoolVar(&flags.slurm, "slurm", false, "submit the trials as a Slurm job array")
	cmd.Flags().BoolVar(&flags.storeOnly, "store-only", false, "store the trials and print their count, for another scheduler to run")
	addMaxRequeuesFlag(cmd, &flags.maxRequeues)
	cmd.MarkFlagsMutuallyExclusive("slurm", "store-only")
	return cmd
}

func (f sweepFlags) validate(sbatchOptions []string) error {
	isArray := func(option string) bool {
		return strings.HasPrefix(option, "--array") || strings.HasPrefix(option, "-a")
	}
	switch {
	case f.out == "" || len(f.axes) == 0:
		return errors.New("a sweep needs --out and at least one --vary")
	case f.jobs < 0:
		return fmt.Errorf("--jobs must be positive, not %d", f.jobs)
	case slices.ContainsFunc(sbatchOptions, isArray):
		return errors.New("the sweep sets sbatch's --array itself; --jobs limits how many trials run at once")
	}
	return nil
}

func (a *app) runSweep(cmd *cobra.Command, flags sweepFlags, config string, sbatchOptions []string) error {
	if err := flags.validate(sbatchOptions); err != nil {
		return err
	}
	trials, err := planTrials(config, append(flags.overrides, a.deviceOverrides...), flags.axes)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stop := notifyOnSignals(cmd.Context())
	defer stop()
	s, err := sweep.Store(ctx, flags.out, trials)
	if err != nil {
		return err
	}
	if _, err := s.Collect(); err != nil {
		return err
	}
	switch {
	case flags.storeOnly:
		_, err = fmt.Fprintln(cmd.OutOrStdout(), len(s.Trials))
		return err
	case flags.slurm:
		ids, queuedCount, err := s.Submit(ctx, program, sweep.SlurmOptions{MaxRunningTasks: flags.jobs, MaxRequeues: flags.maxRequeues, SbatchArguments: sbatchOptions})
		if queuedCount > 0 {
			a.log.WithField("trials", queuedCount).Info("skipped the trials that are queued or running")
		}
		for _, id := range ids {
			fmt.Fprintln(cmd.OutOrStdout(), "Submitted job array", id)
		}
		if err == nil {
			a.log.Infof("for the ranking: sinkflow results %s", flags.out)
		}
		return err
	}
	if err := s.RunLocal(ctx, program, flags.jobs, a.log); err != nil {
		return err
	}
	if err = printRanking(cmd, s); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// planTrials checks the config of every trial, and reports each error once.
func planTrials(config string, overrides, axes []string) ([]sweep.Trial, error) {
	grid, err := sweep.ExpandGrid(axes)
	if err != nil {
		return nil, err
	}
	var messages []string
	trials := make([]sweep.Trial, len(grid))
	for i, settings := range grid {
		text, err := formatTrialConfig(config, overrides, settings)
		if err != nil {
			messages = append(messages, strings.Split(err.Error(), "\n")...)
		}
		trials[i] = sweep.Trial{Settings: settings, Config: string(text)}
	}
	if slices.Sort(messages); len(messages) > 0 {
		return nil, errors.New(strings.Join(slices.Compact(messages), "\n"))
	}
	return trials, nil
}

func formatTrialConfig(path string, overrides []string, settings []sweep.Setting) ([]byte, error) {
	overrides = slices.Clone(overrides)
	for _, setting := range settings {
		overrides = append(overrides, setting.String())
	}
	config, err := configs.Load(path, overrides...)
	if err != nil {
		return nil, err
	}
	return config.StatedYAML()
}

func (a *app) newResultsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "results DIR",
		Short:   "Rank the trials of a sweep as they stand",
		Example: "  sinkflow results sweeps/width",
		Args:    requireArguments(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := sweep.Open(args[0])
			if err != nil {
				return err
			}
			return printRanking(cmd, s)
		},
	}
}

// printRanking fails unless every trial is done.
func printRanking(cmd *cobra.Command, s *sweep.Sweep) error {
	results, err := s.Collect()
	if err != nil {
		return err
	}
	if _, err := fmt.Fprint(cmd.OutOrStdout(), results.FormatRanking()); err != nil {
		return err
	}
	if failed, unfinished := results.CountIncomplete(); failed+unfinished > 0 {
		return fmt.Errorf("of %d trials, %d failed and %d are unfinished", len(results), failed, unfinished)
	}
	return nil
}
