// Package cli is the sinkflow command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/internal/backend"
)

// app is what the commands share.
type app struct {
	log *logrus.Logger
	// deviceOverrides is the config override that --device stands for, if it is given.
	deviceOverrides []string
}

// Main runs the command in os.Args and returns its exit status.
func Main() int {
	a := &app{log: logrus.New()}
	err := a.newRootCommand().Execute()
	var exit exitError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return exit.code
	}
	_, asJSON := a.log.Formatter.(*logrus.JSONFormatter)
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
		if asJSON {
			a.log.Error(line)
		} else {
			fmt.Fprintln(os.Stderr, "sinkflow:", line)
		}
	}
	return 1
}

func (a *app) newRootCommand() *cobra.Command {
	var format, level, device string
	root := &cobra.Command{
		Use:   "sinkflow",
		Short: "Train normalizing flows by likelihood, variational inference or the Sinkhorn loss",
		Example: `  sinkflow init moons
  sinkflow train moons.yaml
  sinkflow sample runs/moons -n 5`,
		Version:            getVersion(),
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			return errors.Join(a.configureLog(format, level), a.selectDevice(device))
		},
	}
	root.PersistentFlags().StringVar(&format, "log-format", "text", "text or json")
	root.PersistentFlags().StringVar(&level, "log-level", "info", "debug, info, warning or error")
	root.PersistentFlags().StringVar(&device, "device", "", "auto, cpu, cuda or cuda:N (default: the config's device, $SINKFLOW_DEVICE or auto)")
	root.AddCommand(
		a.newInitCommand(),
		a.newTrainCommand(),
		a.newResumeCommand(),
		a.newSampleCommand(),
		a.newScoreCommand(),
		a.newInspectCommand(),
		a.newDistanceCommand(),
		a.newSweepCommand(),
		a.newTrialCommand(),
		a.newResultsCommand(),
	)
	return root
}

// selectDevice makes name the default of every machine in this process, and of the config.
func (a *app) selectDevice(name string) error {
	if name == "" {
		return nil
	}
	if err := backend.CheckDeviceLinked(name); err != nil {
		return fmt.Errorf("--device: %w", err)
	}
	a.deviceOverrides = []string{"device=" + name}
	return os.Setenv(backend.DeviceVariable, name)
}

func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (a *app) configureLog(format, levelName string) error {
	switch format {
	case "text":
		a.log.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: time.TimeOnly})
	case "json":
		a.log.SetFormatter(&logrus.JSONFormatter{})
	default:
		return fmt.Errorf("--log-format must be text or json, not %q", format)
	}
	level, err := logrus.ParseLevel(levelName)
	if err != nil {
		return fmt.Errorf("--log-level must be debug, info, warning or error, not %q", levelName)
	}
	a.log.SetLevel(level)
	return nil
}

// requireArguments accepts exactly n arguments, and otherwise shows the usage line.
func requireArguments(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// exitError ends the program with a status and no further message.
type exitError struct{ code int }

func (e exitError) Error() string { return fmt.Sprint("exit status ", e.code) }

// notifyOnSignals returns a context that ends on SIGINT, SIGTERM, SIGHUP or a write
// to a closed pipe, with the shell's status for that signal as its cause. A second SIGINT kills the process.
func notifyOnSignals(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it.
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		select {
		case received := <-signals:
			number, _ := received.(syscall.Signal)
			cancel(exitError{128 + int(number)})
			// timeout(1) signals a process twice at once, which must not count as a second request.
			time.AfterFunc(time.Second, func() { signal.Reset(os.Interrupt) })
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}
