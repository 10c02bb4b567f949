// Package distance solves the transport problem between two files of points.
package distance

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/plot"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train/data"
)

const (
	// defaultAccuracy is the relative error from the exact transport cost, if no ε is given.
	defaultAccuracy = 0.05
	// maxPlanEntries limits a plan that is written or drawn.
	maxPlanEntries   = 1 << 30
	progressInterval = 2 * time.Second
)

// A Comparison holds the options for comparing two files of points.
type Comparison struct {
	configs.Transport
	Format  data.Format
	Columns []string // empty for every numeric column
	Weights string   // a column of both files, or empty

	// These are checked before the solve.
	RequiresPlan bool
	MapPath      string // a file of points for Solution.WriteMap, or empty

	ignoredColumn string // not a coordinate, if the file has it
}

// A Solution is the transport between two files of points.
type Solution struct {
	*losses.Result
	columnNames []string
	x, y        plot.Cloud
	mapPoints   dataset.Rows
}

// Solve reads both files and solves the transport between them, in float64.
func (c *Comparison) Solve(ctx context.Context, pathX, pathY string, log *logrus.Logger) (*Solution, error) {
	fileX, err := c.openPoints(pathX, c.Columns)
	if err != nil {
		return nil, err
	}
	defer fileX.Close()
	names := data.Names(fileX.coordinates)
	fileY, err := c.openPoints(pathY, names)
	if err != nil {
		return nil, err
	}
	defer fileY.Close()
	x, errX := c.loadPoints(fileX, log)
	y, errY := c.loadPoints(fileY, log)
	if err := errors.Join(errX, errY); err != nil {
		return nil, err
	}
	if entries := float64(x.N) * float64(y.N); c.RequiresPlan && entries > maxPlanEntries {
		return nil, fmt.Errorf("the plan would have %.3g entries, and the limit is %.3g: use --map or --potentials", entries, float64(maxPlanEntries))
	}
	dimension := len(names)
	solution := &Solution{
		columnNames: names,
		x:           plot.Cloud{Label: filepath.Base(pathX), Width: dimension, Values: x.Targets},
		y:           plot.Cloud{Label: filepath.Base(pathY), Width: dimension, Values: y.Targets},
	}
	if c.MapPath != "" {
		unweighted := Comparison{Format: c.Format, Columns: c.Columns, ignoredColumn: c.Weights}
		if solution.mapPoints, err = unweighted.ReadPoints(c.MapPath, names, log); err != nil {
			return nil, err
		}
	}

	options := append(GetLossOptions(c.Transport), losses.WithContext(ctx), losses.WithProgress(newProgressLogger(log)))
	if c.Weights != "" {
		options = append(options, losses.WithWeightTensors(tensor.New(tensor.WithBacking(x.Weights)), tensor.New(tensor.WithBacking(y.Weights))))
	}
	selectsEpsilon := c.Epsilon == 0 && c.RelativeEpsilon == 0
	if selectsEpsilon {
		options = append(options, losses.WithAccuracy(defaultAccuracy))
	}
	solution.Result, err = losses.Solve(newMatrix(x, dimension), newMatrix(y, dimension), options...)
	if selectsEpsilon && errors.Is(err, losses.ErrNotConverged) {
		return nil, fmt.Errorf("could not get within %v%% of the exact cost; raise --max-iterations, or set --epsilon for a smoothed value: %w", 100*defaultAccuracy, err)
	} else if err != nil {
		return nil, err
	}
	log.WithFields(logrus.Fields{"value": solution.Value, "epsilon": solution.Epsilon, "iterations": solution.Iterations}).Info("solved")
	return solution, nil
}

func newMatrix(points dataset.Rows, dimension int) tensor.Tensor {
	return tensor.New(tensor.WithShape(points.N, dimension), tensor.WithBacking(points.Targets))
}

func newProgressLogger(log *logrus.Logger) func(losses.Summary) {
	lastReport := time.Now()
	return func(state losses.Summary) {
		if time.Since(lastReport) >= progressInterval {
			lastReport = time.Now()
			log.WithFields(logrus.Fields{"epsilon": state.Epsilon, "iterations": state.Iterations, "marginal_error": state.MarginalError}).Info("solving")
		}
	}
}
