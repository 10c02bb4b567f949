package cuda

import (
	"context"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/sirupsen/logrus"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train"
)

const trainingStepCount = 12

// trainNetwork trains or resumes a small network in directory, stops it after
// lastStep, and returns its weights. Step 5 has a loss that is not finite.
func trainNetwork(t *testing.T, directory, device string, lastStep int) (weights []float32) {
	t.Helper()
	g, must := gorgonia.NewGraph(), gorgonia.Must
	addInput := func(name string, rows, cols int) *gorgonia.Node {
		values := make([]float32, rows*cols)
		for i := range values {
			values[i] = float32(math.Sin(float64(i + len(name))))
		}
		return gorgonia.NodeFromAny(g, op.NewValue(values, rows, cols), gorgonia.WithName(name))
	}
	x, offset := addInput("x", 4, 3), addInput("offset", 4, 2)
	nodes := gorgonia.Nodes{addInput("w", 3, 5), addInput("bias", 1, 5), addInput("output w", 5, 2)}
	hidden := must(gorgonia.Rectify(must(gorgonia.BroadcastAdd(must(gorgonia.Mul(x, nodes[0])), nodes[1], nil, []byte{0}))))
	loss := must(gorgonia.Mean(must(gorgonia.Square(must(gorgonia.Sub(must(gorgonia.Mul(hidden, nodes[2])), offset))))))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	log := logrus.New()
	log.SetOutput(io.Discard)
	task := train.Task{
		Loss: loss, Weights: nodes, Noise: gorgonia.Nodes{x}, Log: log,
		Feed: func(step int) error {
			if requireValue(op.Floats[float32](offset.Value()))[0] = 1; step == 5 {
				requireValue(op.Floats[float32](offset.Value()))[0] = float32(math.NaN())
			}
			if step+1 == lastStep {
				cancel()
			}
			return nil
		},
		Watch: map[string]func() float64{"hidden": func() float64 { return float64(requireValue(op.Floats[float32](hidden.Value()))[0]) }},
	}
	settings := train.Defaults()
	settings.Device, settings.Train.Steps, settings.Train.LogEvery = device, trainingStepCount, 4
	settings.Optimizer.LearningRate, settings.Optimizer.Average = 0.05, 0.5
	if _, err := train.Run(ctx, directory, task, settings); err != nil {
		t.Fatal(err)
	}
	for _, node := range nodes {
		weights = append(weights, requireValue(op.Floats[float32](node.Value()))...)
	}
	return weights
}

func TestTrainingResumesOnAnyDevice(t *testing.T) {
	forEachDevice(t, func(t *testing.T, _ *backend.Device) {
		trainInTwoParts := func(firstDevice, secondDevice string) []float32 {
			directory := t.TempDir()
			trainNetwork(t, directory, firstDevice, 7)
			return trainNetwork(t, directory, secondDevice, trainingStepCount)
		}
		unbroken := trainNetwork(t, t.TempDir(), "cuda", trainingStepCount)
		if resumed := trainInTwoParts("cuda", "cuda"); !slices.Equal(resumed, unbroken) {
			t.Errorf("a resumed run ends at %v, and an unbroken one at %v", resumed, unbroken)
		}
		for _, devices := range [][2]string{{"cpu", "cpu"}, {"cpu", "cuda"}, {"cuda", "cpu"}} {
			actual := trainInTwoParts(devices[0], devices[1])
			if !slices.EqualFunc(actual, unbroken, func(a, b float32) bool { return isClose(float64(a), float64(b), 1e-4) }) {
				t.Errorf("a run on %v ends at %v, and one on the GPU at %v", devices, actual, unbroken)
			}
		}
	})
}
