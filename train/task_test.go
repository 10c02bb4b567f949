package train

import (
	"math"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	G "gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/metrics"
	"github.com/sinkflow/sinkflow/train/optim"
)

// newVector returns an input node that shares the memory of values.
func newVector(g *G.ExprGraph, name string, values []float64) *G.Node {
	return G.NodeFromAny(g, op.NewValue(values, len(values)), G.WithName(name))
}

func newSGDSettings(stepCount, batchSize int) Settings {
	s := newSmallSettings()
	s.Optimizer = optim.Settings{Kind: optim.SGD, Schedule: optim.Constant, LearningRate: 0.1}
	s.Train.Steps, s.Train.BatchSize, s.Train.LogEvery = stepCount, batchSize, 1
	return s
}

func runQuietly(t *testing.T, task Task, settings Settings) (result Result, path string) {
	m := newRegression()
	task.Log, path = m.Log, t.TempDir()
	m.Task = task
	return must(m.run(path, settings)), path
}

func expectClose(t *testing.T, name string, actual []float64, expected ...float64) {
	t.Helper()
	if len(actual) != len(expected) || !floats.EqualApprox(actual, expected, 1e-12) {
		t.Errorf("%s: got %v, expected %v", name, actual, expected)
	}
}

// The losses s² and −s share s = Σ a·b, through which a second gorgonia.Grad is wrong.
func TestPhasesUpdateTheirOwnWeightsInTurn(t *testing.T) {
	g, a, b := G.NewGraph(), []float64{1, 2}, []float64{3, -1}
	aNode, bNode := newVector(g, "a", a), newVector(g, "b", b)
	s := G.Must(G.Sum(G.Must(G.HadamardProd(aNode, bNode))))
	critic := Phase{Name: "critic", Loss: G.Must(G.Neg(s)), Weights: G.Nodes{bNode}, Optimizer: &optim.Settings{Kind: optim.SGD, Schedule: optim.Constant, LearningRate: 0.5}}
	result, _ := runQuietly(t, Task{
		Loss: G.Must(G.Square(s)), Weights: G.Nodes{aNode}, Phases: []Phase{critic},
		Watch: map[string]func() float64{"s": func() float64 { return s.Value().Data().(float64) }},
	}, newSGDSettings(1, 1))
	expectClose(t, "a − 0.1·2s·b", a, 0.4, 2.2)
	expectClose(t, "b + 0.5·a", b, 3.2, 0.1)
	expectClose(t, "the metrics", []float64{result.Metrics[Loss], result.Metrics["critic_loss"], result.Metrics["s"]}, 1, 1, 1)
}

func TestAccumulationEqualsALargerBatch(t *testing.T) {
	train := func(batchSize, batchesPerStep int) []float64 {
		g, w := G.NewGraph(), []float64{1, -1}
		x, weight := G.NewMatrix(g, G.Float64, G.WithName("x"), G.WithShape(batchSize, 2)), newVector(g, "w", w)
		result, _ := runQuietly(t, Task{
			Loss: G.Must(G.Mean(G.Must(G.Square(G.Must(G.Mul(x, weight)))))), Weights: G.Nodes{weight}, BatchesPerStep: batchesPerStep,
			Batches: []Batch{{Node: x, Data: []float64{1, 0, 0, 2, 1, 1, 2, -1, 0.5, 3, -1, 1, 2, 2}}},
		}, newSGDSettings(4, batchSize))
		return append(w, result.Metrics[Loss])
	}
	expectClose(t, "the weights and the loss", train(2, 3), train(6, 1)...)
}

func TestGroupsAndScheduleScaleTheUpdate(t *testing.T) {
	g, values := G.NewGraph(), [][]float64{{1, 1}, {1, 1}, {1, 1}}
	w := G.Nodes{newVector(g, "a", values[0]), newVector(g, "b", values[1]), newVector(g, "c", values[2])}
	settings := newSGDSettings(1, 1)
	settings.Optimizer = optim.Defaults()
	settings.Optimizer.Kind, settings.Optimizer.LearningRate, settings.Optimizer.WeightDecay, settings.Optimizer.Epsilon = optim.AdamW, 0.2, 1, 1e-15
	runQuietly(t, Task{
		Loss: G.Must(G.Sum(G.Must(G.ReduceAdd(w)))), Weights: w, Schedule: func(int) float64 { return 0.5 },
		Groups: []optim.Group{{Weights: w[1:2], LearningRateFactor: 2}, {Weights: w[2:], NoWeightDecay: true}},
	}, settings)
	// The first update of AdamW is w ← (1 − rate·decay)·w − rate·sign(g).
	expectClose(t, "the weights", slices.Concat(values...), 0.8, 0.8, 0.6, 0.6, 0.9, 0.9)
}

func TestHeldOutMetricsCoverEveryRowOnce(t *testing.T) {
	g, w := G.NewGraph(), []float64{1, 1}
	x, weight := G.NewVector(g, G.Float64, G.WithName("x"), G.WithShape(2)), newVector(g, "w", w)
	result, path := runQuietly(t, Task{
		Loss: G.Must(G.Mean(G.Must(G.HadamardProd(x, weight)))), Weights: G.Nodes{weight},
		Batches: []Batch{{Node: x, Data: []float64{0, 0, 0}, HeldOut: []float64{1, 2, 3, 4, 10}}},
		Metrics: map[string]*G.Node{"square": G.Must(G.Square(x))},
	}, newSGDSettings(1, 2))
	expectClose(t, "a metric with one element for each row", must(metrics.Read(path))["validation_square"].Values, 130.0/5)
	expectClose(t, "a scalar", []float64{result.Metrics[ValidationLoss]}, (2*1.5+2*3.5+1*5.5)/5)
}

func TestDatasetsMayDifferInLengthAndBatchSize(t *testing.T) {
	g, visitCounts := G.NewGraph(), map[float64]int{}
	x, y := G.NewVector(g, G.Float64, G.WithName("x"), G.WithShape(2)), G.NewVector(g, G.Float64, G.WithName("y"), G.WithShape(3))
	weight := newVector(g, "w", []float64{1, 1})
	runQuietly(t, Task{
		Loss: G.Must(G.Sum(weight)), Weights: G.Nodes{weight},
		Batches: []Batch{{Node: x, Data: []float64{0, 1, 2, 3, 4}}, {Node: y, Data: []float64{10, 11}, Dataset: "other"}},
		AfterStep: func(int, float64) error {
			for _, value := range slices.Concat(x.Value().Data().([]float64), y.Value().Data().([]float64)) {
				visitCounts[value]++
			}
			return nil
		},
	}, newSGDSettings(10, 2))
	for value, count := range visitCounts {
		if expected := map[bool]int{true: 4, false: 15}[value < 10]; count != expected || len(visitCounts) != 7 {
			t.Fatalf("the visit counts are %v", visitCounts)
		}
	}
}

func TestStateAndBuffersAreSavedAndRestored(t *testing.T) {
	train := func(path string, lastStep int) (sums []float64, count int, buffer []float32, m *regression) {
		m, sums, buffer = newRegression(), make([]float64, 2), make([]float32, 2)
		m.Buffers = G.Nodes{G.NodeFromAny(m.Loss.Graph(), op.NewValue(buffer, 2), G.WithName("buffer"))}
		m.State = map[string]any{"sums": sums, "count": &count}
		m.AfterStep = func(_ int, loss float64) error {
			sums[1], count, buffer[1] = sums[1]+loss, count+1, buffer[1]+1
			return nil
		}
		must(m.runUntil(lastStep, path, newSmallSettings()))
		return sums, count, buffer, m
	}
	expectedSums, _, _, _ := train(t.TempDir(), 40)
	path := t.TempDir()
	train(path, 17)
	sums, count, buffer, m := train(path, 40)
	if best := must(checkpoints.Open(path)); !slices.Equal(sums, expectedSums) || count != 40 || int(buffer[1]) != best.Step {
		t.Errorf("got the sums %v, the count %d and the buffer %v; expected %v, 40 and the best step, %d", sums, count, buffer, expectedSums, best.Step)
	}
	restored := newRegression()
	if err := Restore(path, restored.Weights...); err != nil || !slices.Equal(restored.w, m.w) {
		t.Errorf("restored %v, expected %v: %v", restored.w, m.w, err)
	}
}

func TestPartialStartLoadsWhatFitsAndLogsTheRest(t *testing.T) {
	path, m := t.TempDir(), newRegression()
	m.Start, m.AllowPartialStart = checkpoints.New(0), true
	m.Start.Tensors["b"] = checkpoints.Tensor{Data: []float64{math.Pi}}
	m.Start.Tensors["w"] = checkpoints.Tensor{Shape: []int{2}, Data: []float32{1, 2}}
	must(m.runUntil(1, path, newSmallSettings()))
	initial := must(checkpoints.Load(checkpoints.Path(path, 0)))
	if initial.Tensors["b"].Data.([]float32)[0] != math.Pi || !strings.Contains(m.logOutput.String(), "loaded=b not_loaded=w unused=w") {
		t.Errorf("started from %v, with the log:\n%s", initial.Tensors, &m.logOutput)
	}
	delete(m.Start.Tensors, "b")
	_, err := m.run(t.TempDir(), newSmallSettings())
	expectError(t, err, "has the name and shape of a weight")
}

func TestStockOpsWithPrivateStateAreReported(t *testing.T) {
	m := newRegression()
	G.Must(G.Dropout(m.Batches[0].Node, 0.5))
	must(m.runUntil(1, t.TempDir(), newSmallSettings()))
	if !strings.Contains(m.logOutput.String(), "the state of gorgonia.Dropout") {
		t.Errorf("the log is:\n%s", &m.logOutput)
	}
}
