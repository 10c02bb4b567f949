package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/metrics"
	"github.com/sinkflow/sinkflow/train/optim"
)

// injectNaN puts NaN into the noise of the steps that pass the test.
func (m *regression) injectNaN(isAffected func(step int) bool) {
	m.Feed = func(step int) error {
		if isAffected(step) {
			must(op.Floats[float32](m.Noise[0].Value()))[0] = float32(math.NaN())
		}
		return nil
	}
}

func TestNonFiniteStepsAreSkipped(t *testing.T) {
	m := newRegression()
	m.injectNaN(func(step int) bool { return step/10 == 1 })
	m.Watch["nan"] = math.NaN
	m.Log.SetFormatter(&logrus.JSONFormatter{})
	dir := t.TempDir()
	must(m.run(dir, newSmallSettings()))
	curves := must(metrics.Read(dir))
	w0 := curves["w0"]
	if at := func(step int) float64 { return w0.Values[slices.Index(w0.Steps, step)] }; at(10) != at(20) || at(20) == at(21) {
		t.Errorf("w[0] went %v", w0)
	}
	if got := slices.Max(curves[SkippedSteps].Values); got != 10 {
		t.Errorf("skipped %v steps", got)
	}
	for line := range strings.Lines(m.logOutput.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("log line %q", line)
		}
	}
	if got := strings.Count(m.logOutput.String(), `"progress"`); got != len(w0.Steps) {
		t.Errorf("logged %d of %d rows", got, len(w0.Steps))
	}
}

func TestDivergenceStopsTheRunWithAdvice(t *testing.T) {
	for first, advice := range map[int]string{0: "no step has succeeded", 7: "lower optimizer.learning_rate"} {
		dir, m := t.TempDir(), newRegression()
		m.injectNaN(func(step int) bool { return step >= first })
		_, err := m.run(dir, newSmallSettings())
		expectError(t, err, advice)
		if !errors.Is(err, ErrNotFinite) {
			t.Errorf("%v is not ErrNotFinite", err)
		}
		if saved := must(checkpoints.List(dir)); saved[0] > first {
			t.Errorf("saved %v while steps failed", saved)
		}
		if result := must(newRegression().run(dir, newSmallSettings())); !result.Done() || !numeric.IsFinite(result.Metrics[Loss]) {
			t.Errorf("resumed: %+v", result)
		}
	}
}

func TestNonFiniteValidationIsNeverTheBest(t *testing.T) {
	m, losses := newRegression(), []float64{math.NaN(), 2, math.Inf(-1), 3, 3, 3, 3, 3}
	m.Validate = func() (loss float64, _ error) { loss, losses = losses[0], losses[1:]; return loss, nil }
	if result := must(m.run(t.TempDir(), newSmallSettings())); result.BestStep != 10 {
		t.Errorf("got %+v", result)
	}
}

func TestConvergenceStopsEarlyUnlessPatienceIsOff(t *testing.T) {
	for patience, expected := range map[int]int{0: 40, 20: 5} {
		dir, s, m := t.TempDir(), newSmallSettings(), newRegression()
		s.Train.Patience, m.Converged = patience, func() bool { return true }
		for range 2 {
			if result := must(m.run(dir, s)); result.Step != expected || !result.Done() {
				t.Errorf("patience %d: %+v", patience, result)
			}
		}
	}
}

func TestValidationAndCheckpointsSeeTheAverage(t *testing.T) {
	dir, s, m := t.TempDir(), newSmallSettings(), newRegression()
	s.Optimizer.Average = 0.9
	var validated []float32
	m.Validate = func() (float64, error) { validated = slices.Clone(m.w); return 1, nil }
	must(m.run(dir, s))
	c := must(checkpoints.Load(checkpoints.Path(dir, 40)))
	if iterate := c.Tensors[iteratePrefix+"w"].Data.([]float32); !slices.Equal(validated, getSavedWeights(c)) || slices.Equal(validated, iterate) {
		t.Errorf("validated %v, saved %v, iterate %v", validated, getSavedWeights(c), iterate)
	}
}

// In a+b, both weights and the op before them share one gradient tensor, which
// later stock ops are free to overwrite.
func TestSharedGradientsArriveIntact(t *testing.T) {
	g := G.NewGraph()
	values := [][]float64{{1, 2}, {3, 4}, {0.5, -1}}
	var w G.Nodes
	for i := range values {
		w = append(w, G.NodeFromAny(g, op.NewValue(values[i], 2), G.WithName(fmt.Sprint("w", i))))
	}
	sum := G.Must(G.Add(G.Must(G.Add(w[0], w[1])), G.Must(G.Square(w[2]))))
	s := newSmallSettings()
	s.Optimizer = optim.Settings{Kind: optim.SGD, Schedule: optim.Constant, LearningRate: 0.5}
	loss := must(must(NewStepper(Task{Loss: G.Must(G.Sum(G.Must(G.Square(sum)))), Weights: w}, s)).Step(0))
	if expected := "[[-3.25 -5] [-1.25 -3] [-3.75 13]] 67.0625"; fmt.Sprint(values, loss) != expected {
		t.Errorf("got %v %v, expected %s", values, loss, expected)
	}
}

func TestBatchesShareTheirRows(t *testing.T) {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float64, G.WithName("x"), G.WithShape(4, 2))
	label := G.NewVector(g, G.Int, G.WithName("label"), G.WithShape(4))
	transposed := tensor.New(tensor.WithShape(2, 5), tensor.WithBacking([]float64{0, 1, 2, 3, 4, 0, -1, -2, -3, -4}))
	panicOnError(transposed.T())
	var gathered []int
	b := must(newBatcher(Task{
		Batches: []Batch{{Node: x, Data: transposed}, {Node: label, Data: []int{0, 1, 2, 3, 4}}},
		Rows:    5,
		Gather:  func(_ int, rows []int) error { gathered = rows; return nil },
	}, newSmallSettings()))
	for step := range 5 {
		panicOnError(b.loadTrainingBatch(step, step))
		rows := x.Value().Data().([]float64)
		for i, row := range label.Value().Data().([]int) {
			if row != gathered[i] || rows[2*i] != float64(row) || rows[2*i+1] != -float64(row) {
				t.Fatalf("rows %v gave %v and %v", gathered, rows, label.Value())
			}
		}
	}
}

func TestInvalidTasksReturnErrors(t *testing.T) {
	for expected, invalidate := range map[string]func(*Task, *Settings){
		"scalar":                    func(k *Task, _ *Settings) { k.Loss = k.Weights[0] },
		`Watch entry "w0" is nil`:   func(k *Task, _ *Settings) { k.Watch["w0"] = nil },
		"one is nil":                func(k *Task, _ *Settings) { k.Batches[0].Node = nil },
		"must be a scalar node":     func(k *Task, _ *Settings) { k.Loss = new(G.Node) },
		"non-empty name":            func(k *Task, _ *Settings) { k.Phases = []Phase{{}} },
		`phase "p" has no weights`:  func(k *Task, _ *Settings) { k.Phases = []Phase{{Name: "p", Loss: k.Loss}} },
		`"x" of the task's Groups`:  func(k *Task, _ *Settings) { k.Groups = []optim.Group{{Weights: G.Nodes{k.Batches[0].Node}}} },
		"only one has HeldOut":      func(k *Task, _ *Settings) { k.Batches[0].HeldOut = make([]float32, 3) },
		"Metrics require":           func(k *Task, _ *Settings) { k.Metrics = map[string]*G.Node{"m": k.Loss} },
		`State entry "s" is int`:    func(k *Task, _ *Settings) { k.State = map[string]any{"s": 1} },
		"the schedule returned NaN": func(k *Task, _ *Settings) { k.Schedule = func(int) float64 { return math.NaN() } },
		"no weights":                func(k *Task, _ *Settings) { k.Weights = nil },
		"input nodes":               func(k *Task, _ *Settings) { k.Noise = G.Nodes{k.Loss} },
		`named "w"`:                 func(k *Task, _ *Settings) { k.Weights[1] = k.Weights[0] },
		"data is []float64":         func(k *Task, _ *Settings) { k.Batches[0].Data = make([]float64, 33) },
		"32 numbers":                func(k *Task, _ *Settings) { k.Batches[0].Data = make([]float32, 32) },
		"has 11 rows, but":          func(k *Task, _ *Settings) { k.Batches[0].Data = make([]float32, 30) },
		"train.batch_size is 8":     func(_ *Task, s *Settings) { s.Train.BatchSize = 8 },
		"checkpoint.keep must be":   func(_ *Task, s *Settings) { s.Checkpoint.Keep = 0 },
		`"train" is reserved`:       func(k *Task, _ *Settings) { k.Sections["train"] = 1 },
		"has been differentiated":   func(k *Task, _ *Settings) { must(G.Grad(k.Loss, k.Weights[1])) },
		`depend on the weight "u"`: func(k *Task, _ *Settings) {
			k.Weights[1] = G.NewScalar(k.Loss.Graph(), G.Float32, G.WithName("u"), G.WithValue(float32(1)))
		},
	} {
		task, s := newRegression().Task, newSmallSettings()
		invalidate(&task, &s)
		_, err := Run(t.Context(), t.TempDir(), task, s)
		expectError(t, err, expected)
	}
}

// BenchmarkLoop trains a model of almost no work, which shows the cost of the
// loop and of gathering a batch.
func BenchmarkLoop(b *testing.B) {
	g, s := G.NewGraph(), Defaults()
	s.Train.Steps, s.Checkpoint.Every = b.N, 0
	x := G.NewMatrix(g, G.Float32, G.WithName("x"), G.WithShape(s.Train.BatchSize, 10))
	w := G.NewScalar(g, G.Float32, G.WithName("w"), G.WithValue(float32(1)))
	task := Task{Loss: G.Must(G.Square(w)), Weights: G.Nodes{w}, Batches: []Batch{{Node: x, Data: make([]float32, 1e6)}}, Log: logrus.New()}
	task.Log.SetLevel(logrus.WarnLevel)
	b.ReportAllocs()
	must(Run(b.Context(), b.TempDir(), task, s))
}
