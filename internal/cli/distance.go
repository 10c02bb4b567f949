package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/internal/distance"
	"github.com/sinkflow/sinkflow/losses"
)

type distanceFlags struct {
	distance.Comparison
	asJSON                             bool
	planPath, plotPath, potentialsPath string
	output                             output
}

func (a *app) newDistanceCommand() *cobra.Command {
	var f distanceFlags
	cmd := &cobra.Command{
		Use:   "distance X Y",
		Short: "Measure the transport cost between two files of points",
		Long: `Give the Sinkhorn divergence between two files of points, in the files' own units.
Unless epsilon is given, it is lowered until the result is within 5% of the exact transport cost.
Columns are matched by name, or in order if the files share no name.`,
		Example: `  sinkflow distance points_start.csv points_target.csv
  sinkflow distance points_start.csv points_target.csv --epsilon 0.1 --plan plan.csv --plot plan.png
  sinkflow distance points_start.csv points_target.csv --map new.csv -o mapped.csv`,
		Args: requireArguments(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkSolverFlags(cmd); err != nil {
				return err
			}
			inputs := []string{args[0], args[1], f.MapPath}
			for _, path := range []string{f.planPath, f.plotPath, f.potentialsPath, f.output.path} {
				if err := checkNotInput(path, inputs); err != nil {
					return err
				}
			}
			ctx, stop := notifyOnSignals(cmd.Context())
			defer stop()
			f.RequiresPlan = f.planPath != "" || f.plotPath != ""
			solution, err := f.Solve(ctx, args[0], args[1], a.log)
			if err != nil {
				return err
			}
			return f.writeOutputs(cmd, solution, inputs)
		},
	}
	flags := cmd.Flags()
	flags.Float64Var(&f.Epsilon, "epsilon", 0, "the regularisation, in units of the cost (default: small enough for 5% accuracy)")
	flags.Float64Var(&f.RelativeEpsilon, "relative-epsilon", 0, "the regularisation, as a fraction of the mean cost")
	flags.Float64Var(&f.Tolerance, "tolerance", 0, "the L1 error of the marginals at which to stop")
	flags.IntVar(&f.MaxIterations, "max-iterations", 0, "the iterations after which to fail")
	flags.Float64Var(&f.Unbalanced, "unbalanced", 0, "let mass change, at this penalty")
	flags.Float64Var(&f.UnbalancedX, "unbalanced-x", 0, "the penalty on the masses of X alone")
	flags.Float64Var(&f.UnbalancedY, "unbalanced-y", 0, "the penalty on the masses of Y alone")
	flags.StringVar(&f.Cost, "cost", "", "squared_euclidean (the default), euclidean or cosine")
	flags.StringVar(&f.Value, "value", "", "divergence (the default), regularized or transport")
	flags.StringSliceVar(&f.Columns, "columns", nil, "the `names` of the coordinates (default: every numeric column)")
	flags.StringVar(&f.Weights, "weights", "", "the `column` of both files that holds each point's mass")
	flags.StringVar(&f.planPath, "plan", "", "write the transport plan to this CSV `file`: a row for each point of X")
	flags.StringVar(&f.plotPath, "plot", "", "draw the transport plan in this PNG `file`")
	flags.StringVar(&f.potentialsPath, "potentials", "", "write the potentials of X and Y to this CSV `file`")
	flags.StringVar(&f.MapPath, "map", "", "carry the points of this `file` from X's distribution to Y's, and output them")
	flags.BoolVar(&f.asJSON, "json", false, "write JSON")
	addFormatFlags(cmd, &f.Format)
	f.output.addFlagsTo(cmd)
	cmd.MarkFlagsMutuallyExclusive("epsilon", "relative-epsilon")
	cmd.MarkFlagsMutuallyExclusive("map", "json")
	return cmd
}

// checkSolverFlags rejects an explicit zero, which would select the default.
func checkSolverFlags(cmd *cobra.Command) error {
	for _, name := range []string{"epsilon", "relative-epsilon", "tolerance", "max-iterations", "unbalanced", "unbalanced-x", "unbalanced-y"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == flag.DefValue {
			return fmt.Errorf("--%s must be above 0", name)
		}
	}
	return nil
}

func (f *distanceFlags) writeOutputs(cmd *cobra.Command, solution *distance.Solution, inputs []string) (err error) {
	if f.plotPath != "" {
		err = solution.PlotPlan(f.plotPath)
	}
	if err == nil && f.planPath != "" {
		err = writeFile(f.planPath, inputs, solution.WritePlan)
	}
	if err == nil && f.potentialsPath != "" {
		err = writeFile(f.potentialsPath, inputs, solution.WritePotentials)
	}
	if err != nil {
		return err
	}
	if f.MapPath != "" {
		return f.output.write(cmd, inputs, solution.WriteMap)
	}
	return f.output.write(cmd, inputs, func(w io.Writer) error { return f.writeValue(w, solution.Result) })
}

func (f *distanceFlags) writeValue(w io.Writer, result *losses.Result) error {
	if f.asJSON {
		return writeJSON(w, map[string]any{
			cmp.Or(f.Value, string(losses.Divergence)): result.Value,
			"epsilon": result.Epsilon, "iterations": result.Iterations, "marginal_error": result.MarginalError,
		})
	}
	_, err := fmt.Fprintln(w, result.Value)
	return err
}
