package train

import (
	"math"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/optim"
)

// A denseModel has the loss Σ relu(x·w + b)².
type denseModel struct {
	x, w, b, product, loss *gorgonia.Node
}

func newDenseModel(weights *tensor.Dense) denseModel {
	g, must := gorgonia.NewGraph(), gorgonia.Must
	m := denseModel{
		x: gorgonia.NodeFromAny(g, op.NewValue([]float64{1, 2, 3, -1}, 2, 2), gorgonia.WithName("x")),
		w: gorgonia.NodeFromAny(g, weights, gorgonia.WithName("w")),
		b: gorgonia.NodeFromAny(g, op.NewValue([]float64{0.1, 0.2, 0.3}, 1, 3), gorgonia.WithName("b")),
	}
	m.product = must(gorgonia.Mul(m.x, m.w))
	m.loss = must(gorgonia.Sum(must(gorgonia.Square(must(gorgonia.Rectify(must(gorgonia.BroadcastAdd(m.product, m.b, nil, []byte{0}))))))))
	return m
}

func newRowMajorWeights() *tensor.Dense {
	return tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]float64{1, 2, 3, 4, 5, 6}))
}

func readFloats(t *testing.T, v gorgonia.Value) []float64 {
	t.Helper()
	values, err := op.Floats[float64](v)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Clone(values)
}

// trainDenseModel runs six steps with weight averaging and returns the final w.
func trainDenseModel(t *testing.T, m denseModel, task Task) []float64 {
	t.Helper()
	task.Loss, task.Weights = m.loss, gorgonia.Nodes{m.w, m.b}
	settings := Defaults()
	settings.Train.Steps, settings.Train.LogEvery, settings.Optimizer.LearningRate, settings.Optimizer.Schedule, settings.Optimizer.Average = 6, 2, 0.1, optim.Constant, 0.5
	if _, err := Run(t.Context(), t.TempDir(), task, settings); err != nil {
		t.Fatal(err)
	}
	return readFloats(t, m.w.Value())
}

func TestWeightsAreUpdatedInTheirOwnValue(t *testing.T) {
	expected := trainDenseModel(t, newDenseModel(newRowMajorWeights()), Task{})
	if math.Abs(expected[0]-1) < 0.3 {
		t.Fatalf("training left the weights at %v", expected)
	}
	columnMajor := tensor.New(tensor.WithShape(2, 3), tensor.AsFortran([]float64{1, 2, 3, 4, 5, 6}))
	if actual := trainDenseModel(t, newDenseModel(columnMajor), Task{}); !slices.Equal(actual, expected) {
		t.Errorf("a column-major weight ends at %v, expected %v", actual, expected)
	}
	m := newDenseModel(newRowMajorWeights())
	replaceValue := func(int) error { return gorgonia.Let(m.w, op.NewValue(readFloats(t, m.w.Value()), 2, 3)) }
	if actual := trainDenseModel(t, m, Task{Feed: replaceValue}); !slices.Equal(actual, expected) {
		t.Errorf("a weight that gorgonia.Let replaces ends at %v, expected %v", actual, expected)
	}
}

func TestWatchSeesFusedNodesAndMetricsWithoutChangingTheRun(t *testing.T) {
	m := newDenseModel(newRowMajorWeights())
	metric := gorgonia.Must(gorgonia.Sum(m.product))
	var weightsBeforeStep []float64
	callCount := 0
	actual := trainDenseModel(t, m, Task{
		Feed: func(int) error {
			if weightsBeforeStep = readFloats(t, m.w.Value()); m.product.Value() != nil {
				t.Error("a fused node shows the value of an earlier step")
			}
			return nil
		},
		Watch: map[string]func() float64{"metric": func() float64 {
			callCount++
			w := weightsBeforeStep
			first, total := readFloats(t, m.product.Value())[0], readFloats(t, metric.Value())[0]
			if math.Abs(first-(w[0]+2*w[3])) > 1e-12 || math.Abs(total-4*(w[0]+w[1]+w[2])-(w[3]+w[4]+w[5])) > 1e-12 {
				t.Errorf("Watch read %v and %v for the weights %v", first, total, w)
			}
			return total
		}},
	})
	if expected := trainDenseModel(t, newDenseModel(newRowMajorWeights()), Task{}); callCount != 3 || !slices.Equal(actual, expected) {
		t.Errorf("after %d calls of Watch the weights are %v, expected 3 calls and %v", callCount, actual, expected)
	}
}
