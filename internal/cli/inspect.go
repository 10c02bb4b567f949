package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/internal/run"
)

func (a *app) newInspectCommand() *cobra.Command {
	var (
		asJSON bool
		out    output
	)
	cmd := &cobra.Command{
		Use:   "inspect RUN",
		Short: "Show a run's step, metrics and settings",
		Example: `  sinkflow inspect runs/moons
  sinkflow inspect runs/moons --json`,
		Args: requireArguments(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			summary, err := run.Inspect(args[0])
			if err != nil {
				return err
			}
			for _, damage := range summary.Damaged {
				a.log.Warnf("%v; showing an earlier checkpoint", damage)
			}
			return out.write(cmd, args, func(w io.Writer) error {
				if asJSON {
					return writeJSON(w, summary)
				}
				return writeSummary(w, summary)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	out.addFlagsTo(cmd)
	return cmd
}

func writeSummary(w io.Writer, s *run.Summary) error {
	var text strings.Builder
	fmt.Fprintf(&text, "checkpoint: %s\nstep: %d\n", s.Checkpoint, s.Step)
	if s.Status != "" {
		fmt.Fprintf(&text, "status: %s\n", s.Status)
	}
	fmt.Fprintf(&text, "\nMetrics of the weights in use, from step %d:\n", s.BestStep)
	for _, name := range slices.Sorted(maps.Keys(s.Metrics)) {
		fmt.Fprintf(&text, "  %s: %.6g\n", name, s.Metrics[name])
	}
	if s.Report != "" {
		fmt.Fprintf(&text, "\n%s", s.Report)
	}
	if s.Config != nil {
		settings, err := s.Config.YAML()
		if err != nil {
			return err
		}
		text.WriteString("\nSettings:\n")
		for line := range strings.Lines(string(settings)) {
			text.WriteString("  " + line)
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
