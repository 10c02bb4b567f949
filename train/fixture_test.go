package train

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	G "gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train/metrics"
)

// testingT is what testing.T and rapid.T share.
type testingT interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func expectError(t testingT, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Fatalf("got %v, expected an error with %q", err, expected)
	}
}

func newSmallSettings() Settings {
	s := Defaults()
	s.Optimizer.LearningRate = 0.05
	s.Train = LoopSettings{Steps: 40, BatchSize: 4, LogEvery: 3, ValidateEvery: 5}
	s.Checkpoint = CheckpointSettings{Every: 10, Keep: 3}
	return s
}

// A regression is a noisy model of stock ops, with a matrix and a scalar weight.
type regression struct {
	Task
	w, x      []float32
	logOutput bytes.Buffer
}

func newRegression() *regression {
	const rows, batch = 11, 4
	m := &regression{w: make([]float32, 6), x: make([]float32, 3*rows)}
	targets := make([]float32, 2*rows)
	random.Normal(m.x, 1, "x", 0)
	random.Normal(targets, 1, "y", 0)
	g := G.NewGraph()
	input := func(name string, columns int) *G.Node {
		return G.NewMatrix(g, G.Float32, G.WithName(name), G.WithShape(batch, columns))
	}
	x, y, noise := input("x", 3), input("y", 2), input("noise", 3)
	w := G.NodeFromAny(g, op.NewValue(m.w, 3, 2), G.WithName("w"))
	b := G.NewScalar(g, G.Float32, G.WithName("b"), G.WithValue(float32(0)))
	fit := G.Must(G.Add(G.Must(G.Tanh(G.Must(G.Mul(G.Must(G.Add(x, noise)), w)))), b))
	m.Task = Task{
		Loss:     G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(fit, y)))))),
		Weights:  G.Nodes{w, b},
		Batches:  []Batch{{Node: x, Data: m.x}, {Node: y, Data: targets}},
		Noise:    G.Nodes{noise},
		Validate: func() (float64, error) { d := float64(m.w[0] + m.w[3] - 0.1); return d * d, nil },
		Watch:    map[string]func() float64{"w0": func() float64 { return float64(m.w[0]) }},
		Sections: map[string]any{"note": "kept"},
		Log:      logrus.New(),
	}
	m.Log.SetOutput(&m.logOutput)
	return m
}

// runUntil trains until the given step has been taken, and is then interrupted.
func (m *regression) runUntil(stop int, dir string, s Settings) (Result, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	task := m.Task
	task.Feed = func(step int) error {
		if step+1 == stop {
			cancel()
		}
		if m.Feed != nil {
			return m.Feed(step)
		}
		return nil
	}
	directory := must(Open(dir)) // Run would spend most of the time on its plot.
	defer directory.Close()
	return directory.Train(ctx, task, s)
}

func (m *regression) run(dir string, s Settings) (Result, error) { return m.runUntil(-1, dir, s) }

// readRunFiles is the bytes of a run's last checkpoint, best weights and metrics.
func readRunFiles(dir string) []byte {
	last := checkpoints.Path(dir, must(checkpoints.List(dir))[0])
	return slices.Concat(must(os.ReadFile(last)), must(os.ReadFile(checkpoints.BestPath(dir))), must(os.ReadFile(filepath.Join(dir, metrics.CSVName))))
}

func getSavedWeights(c *checkpoints.Checkpoint) []float32 { return c.Tensors["w"].Data.([]float32) }
