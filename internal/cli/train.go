package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/run"
	"github.com/sinkflow/sinkflow/train"
)

// defaultRunsDirectory holds the runs that are given no directory.
const defaultRunsDirectory = "runs"

// runFlags are the flags of train and resume.
type runFlags struct {
	overrides []string
	out       string
}

func (f *runFlags) addFlagsTo(cmd *cobra.Command, outUsage string) *cobra.Command {
	cmd.Flags().StringArrayVar(&f.overrides, "set", nil, "override a config key, as `key=value`; may be repeated")
	cmd.Flags().StringVarP(&f.out, "out", "o", "", outUsage)
	return cmd
}

func (a *app) newTrainCommand() *cobra.Command {
	var flags runFlags
	return flags.addFlagsTo(&cobra.Command{
		Use:   "train CONFIG",
		Short: "Train the model that a config describes",
		Long:  "Train the model that a config describes. Ctrl-C saves the run, so that resume can continue it.",
		Example: `  sinkflow train moons.yaml
  sinkflow train moons.yaml --set train.steps=500 --set model.hidden=[32,32] --out runs/small`,
		Args: requireArguments(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := configs.Load(args[0], append(flags.overrides, a.deviceOverrides...)...)
			if err != nil {
				return err
			}
			return withNewDirectory(flags.out, args[0], func(dir string) error {
				return a.runUntilSignal(cmd, dir, func(ctx context.Context) (run.Outcome, error) {
					return run.Train(ctx, config, dir, a.log)
				})
			})
		},
	}, "the `directory` of the run (default: a new one under runs/)")
}

func (a *app) newResumeCommand() *cobra.Command {
	var flags runFlags
	return flags.addFlagsTo(&cobra.Command{
		Use:   "resume RUN",
		Short: "Continue a run from its newest valid checkpoint",
		Long: `Continue a run from its newest valid checkpoint. Each changed setting is applied and logged, or refused.
An older or lone checkpoint file is continued in a new directory.`,
		Example: `  sinkflow resume runs/moons
  sinkflow resume runs/moons --set train.steps=5000`,
		Args: requireArguments(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			resume := func(dir string) error {
				return a.runUntilSignal(cmd, dir, func(ctx context.Context) (run.Outcome, error) {
					return run.Resume(ctx, dir, append(flags.overrides, a.deviceOverrides...), a.log)
				})
			}
			if info, err := os.Stat(args[0]); err == nil && info.IsDir() && flags.out == "" {
				return resume(args[0])
			}
			c, _, err := checkpoints.Newest(args[0])
			if err != nil {
				return err
			}
			if dir, ok := run.FindResumableDirectory(c); ok && flags.out == "" {
				return resume(dir)
			}
			return withNewDirectory(flags.out, args[0], func(dir string) error {
				if err := run.Branch(c, dir); err != nil {
					return err
				}
				return resume(dir)
			})
		},
	}, "continue in this new `directory`, and leave RUN as it is")
}

// runUntilSignal trains until the end or a signal, and prints the report.
func (a *app) runUntilSignal(cmd *cobra.Command, dir string, start func(context.Context) (run.Outcome, error)) error {
	ctx, stop := notifyOnSignals(cmd.Context())
	defer stop()
	outcome, err := start(ctx)
	if err != nil {
		return err
	}
	if _, err := os.Stat(checkpoints.Path(dir, outcome.Step)); err == nil && !outcome.Done() {
		a.log.Infof("continue with: sinkflow resume %s", dir)
	}
	if outcome.Status == train.Interrupted {
		return context.Cause(ctx)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\nThe model and its plots are in %s\n", outcome.Report, dir)
	return err
}

// withNewDirectory calls use with out or, if that is empty, with a directory under
// runs/ that is named after a file and that no other process has taken.
func withNewDirectory(out, file string, use func(dir string) error) error {
	if out != "" {
		return use(out)
	}
	if err := os.MkdirAll(defaultRunsDirectory, 0o777); err != nil {
		return err
	}
	base := filepath.Join(defaultRunsDirectory, strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)))
	for dir, n := base, 2; ; dir, n = fmt.Sprintf("%s-%d", base, n), n+1 {
		err := os.Mkdir(dir, 0o777)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		if err = use(dir); err != nil {
			_, _ = os.Remove(dir), os.Remove(defaultRunsDirectory) // only if they are still empty
		}
		return err
	}
}
