package sinkhorn

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/distance"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/plot"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/data"
)

const (
	// PointsFile is the output file of a run of points.
	PointsFile = "points.csv"
	// pointsName names the points among a checkpoint's tensors.
	pointsName = "points"

	// The plot of the paths follows this many points through about this many frames.
	tracedPoints, tracedFrames = 300, 100
	maxCoordinates             = 50_000_000
)

// BuildPoints moves a cloud of points onto the data, in the file's units.
func BuildPoints[T kernel.Float](s *objective.Setup) (*objective.Job, error) {
	set, err := dataset.Load(s, nil)
	if err != nil {
		return nil, err
	}
	indices, _, err := set.SplitWeighted(0, 0, nil)
	if err != nil {
		return nil, err
	}
	target, names, d := set.Gather(dataset.Rows{}, indices), data.Names(set.Columns[:set.Targets]), set.Targets
	start, err := getStartingPoints(s, names, target)
	if err != nil {
		return nil, err
	}
	if err := dataset.ResolveConfig(s, set, configs.Size{Rows: target.N, Columns: d, Reach: computeRMSDistance(start, target.Targets, d)}); err != nil {
		return nil, err
	}
	c, g := s.Config, gorgonia.NewGraph()
	points := objective.NewInput(g, pointsName, objective.Convert[T](start), len(start)/d, d)
	in := dataset.Encoded[T]{N: target.N, Targets: objective.Convert[T](target.Targets), Weights: objective.Convert[T](target.Weights)}.NewInputs(g, min(c.Train.BatchSize, target.N))
	masses, err := asMasses[T](in.Weights)
	if err != nil {
		return nil, err
	}
	options := distance.GetLossOptions(c.Loss.Transport)
	if c.Loss.Iterations == 0 && c.Loss.Gradient != string(losses.UnrolledGradient) {
		options = append(options, losses.WithWarmStart())
	}
	loss, err := losses.Sinkhorn(points, in.Targets, append(options, losses.WithWeights(nil, masses), losses.WithDevice(c.Device))...)
	if err != nil {
		return nil, err
	}
	current, err := op.Floats[T](points.Value())
	var frames [][]float64
	recordFrame := func() {
		frames = append(frames, objective.Convert[float64](current[:min(len(current), tracedPoints*d)]))
	}
	task := train.Task{Loss: loss, Weights: gorgonia.Nodes{points}, Batches: in.Batches, Fingerprint: set.Fingerprint()}
	task.Feed = func(step int) error {
		if step%(1+c.Train.Steps/tracedFrames) == 0 || frames == nil {
			recordFrame()
		}
		return nil
	}
	return &objective.Job{Task: task, Finish: func(_ context.Context, root *os.Root) (report.Report, error) {
		var err error
		if frames != nil { // a finished run that is resumed keeps its plot
			recordFrame()
			err = plot.Paths(root, "paths.png", names, frames, plot.Cloud{Label: "data", Width: d, Values: target.Targets})
		}
		text := dataset.CompareMoments(names, target, dataset.Rows{N: len(current) / d, Targets: objective.Convert[float64](current)})
		return report.Report{Text: text}, errors.Join(err, writeCSV(root, PointsFile, names, objective.Convert[float64](current)))
	}}, err
}

// getStartingPoints reads the start file, or draws points from a normal distribution with the data's moments.
func getStartingPoints(s *objective.Setup, names []string, target dataset.Rows) ([]float64, error) {
	c, d := s.Config, len(names)
	if c.Model.Start != "" {
		start, err := new(distance.Comparison).ReadPoints(string(c.Model.Start), names, s.Log)
		if err != nil {
			return nil, c.Errorf("model.start", "%v", err)
		}
		return start.Targets, nil
	}
	c, err := c.For(configs.Size{Rows: target.N, Columns: d})
	if err != nil {
		return nil, err
	}
	if c.Model.Count*d > maxCoordinates {
		return nil, c.Errorf("model.count", "the points would pass the limit of %d coordinates", maxCoordinates)
	}
	points := make([]float64, c.Model.Count*d)
	random.Normal(points, c.Seed, "starting points", 0)
	for j := range d {
		mean, sd := dataset.ComputeMoments(target.Targets, d, j, nil)
		for i := j; i < len(points); i += d {
			points[i] = mean + sd*points[i]
		}
	}
	return points, nil
}

// computeRMSDistance returns the root mean square distance, in one coordinate, between a point of x and one of y.
func computeRMSDistance(x, y []float64, d int) float64 {
	var sum float64
	for j := range d {
		meanX, sdX := dataset.ComputeMoments(x, d, j, nil)
		meanY, sdY := dataset.ComputeMoments(y, d, j, nil)
		sum += (meanX-meanY)*(meanX-meanY) + sdX*sdX + sdY*sdY
	}
	return math.Sqrt(sum / float64(d))
}

func writeCSV(root *os.Root, name string, names []string, values []float64) error {
	var text bytes.Buffer
	w, err := data.NewWriter(&text, names)
	if err == nil {
		err = w.Write(values)
	}
	if err != nil {
		return err
	}
	return atomicfile.WriteIn(root, name, text.Bytes())
}
