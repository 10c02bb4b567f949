package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/elbo"
	"github.com/sinkflow/sinkflow/internal/objective/sinkhorn"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/data"
)

func (a *app) newSampleCommand() *cobra.Command {
	var (
		n          int
		seed       uint64
		conditions []string
		givenPath  string
		format     data.Format
		options    models.InferenceOptions
		out        output
	)
	cmd := &cobra.Command{
		Use:   "sample RUN",
		Short: "Draw rows from a trained flow, as CSV in the data's units",
		Example: `  sinkflow sample runs/moons -n 1000 -o draws.csv
  sinkflow sample runs/conditional -n 10 --given species=reed --given light=0.8
  sinkflow sample runs/conditional -n 10 --given-file conditions.csv`,
		Args: requireArguments(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if n < 0 {
				return fmt.Errorf("-n must be 0 or more, not %d", n)
			}
			checkpoint, err := checkpoints.Open(args[0])
			if err != nil {
				return err
			}
			model, err := decodeFlow(args[0], checkpoint)
			if err != nil {
				return err
			}
			if model = model.WithOptions(options); givenPath != "" {
				return out.write(cmd, append(args, givenPath), func(w io.Writer) error { return a.sampleGivenFile(w, model, givenPath, format, n, seed) })
			}
			given, err := parseGiven(model.Columns().Given, conditions)
			if err != nil {
				return err
			}
			if draws, err := elbo.OpenDraws(args[0], checkpoint, a.log); err != nil {
				return err
			} else if draws != nil {
				return out.write(cmd, args, func(w io.Writer) error { return draws.WriteSample(w, n, seed) })
			}
			return out.write(cmd, args, func(w io.Writer) error {
				table, err := newDrawWriter(w, model.Columns().Targets)
				if err != nil {
					return err
				}
				return model.Stream(n, given, seed, table.Write)
			})
		},
	}
	cmd.Flags().IntVarP(&n, "count", "n", 10, "how many rows to draw")
	cmd.Flags().Uint64Var(&seed, "seed", 1, "the same seed gives the same draws")
	cmd.Flags().StringArrayVar(&conditions, "given", nil, "a condition of the model, as `name=value`; one for each")
	cmd.Flags().StringVar(&givenPath, "given-file", "", "a `file` of conditions; -n rows are drawn for each of its rows")
	cmd.MarkFlagsMutuallyExclusive("given", "given-file")
	addFormatFlags(cmd, &format)
	addExtrapolateFlag(cmd, &options)
	out.addFlagsTo(cmd)
	return cmd
}

func loadFlow(path string) (*models.Model, error) {
	c, err := checkpoints.Open(path)
	if err != nil {
		return nil, err
	}
	return decodeFlow(path, c)
}

func decodeFlow(path string, c *checkpoints.Checkpoint) (*models.Model, error) {
	if _, ok := c.Sections[models.SectionName]; !ok {
		return nil, fmt.Errorf("%s holds no flow; a run of points leaves them in %s", path, sinkhorn.PointsFile)
	}
	return models.FromCheckpoint(c)
}

// parseGiven turns name=value pairs into one row of conditions.
func parseGiven(columns []models.Column, pairs []string) ([]float64, error) {
	if len(columns) == 0 && len(pairs) > 0 {
		return nil, errors.New("--given: the model was trained without conditions")
	}
	names, row, isSet := objective.ColumnNames(columns), make([]float64, len(columns)), make([]bool, len(columns))
	for _, pair := range pairs {
		name, text, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--given %s: write name=value", pair)
		}
		j, err := data.Find(names, name)
		if err == nil && isSet[j] {
			err = errors.New("it has been given already")
		} else if err == nil {
			isSet[j] = true
			row[j], err = parseCondition(columns[j], strings.TrimSpace(text))
		}
		if err != nil {
			return nil, fmt.Errorf("--given %s: %w", pair, err)
		}
	}
	var missing []string
	for j, name := range names {
		if !isSet[j] {
			missing = append(missing, fmt.Sprintf("--given %s=VALUE", name))
		}
	}
	if missing != nil {
		return nil, fmt.Errorf("the model is conditional; add %s", strings.Join(missing, " "))
	}
	return row, nil
}

func parseCondition(column models.Column, text string) (float64, error) {
	if column.Missing && text == "" {
		return math.NaN(), nil
	}
	if column.Levels != nil {
		return column.Code(text)
	}
	v, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(v) || math.IsInf(v, 0) {
		return 0, fmt.Errorf("%q is not a finite number", text)
	}
	return v, nil
}
