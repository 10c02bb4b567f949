package nn

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"gonum.org/v1/gonum/floats"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/vm"
)

const pytorchPath = "testdata/pytorch.safetensors" // from testdata/generate.py

func unwrap[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func getFloats(v G.Value) []float64 {
	if v.Dtype() == G.Float64 {
		return unwrap(op.Floats[float64](v))
	}
	var converted []float64
	for _, element := range unwrap(op.Floats[float32](v)) {
		converted = append(converted, float64(element))
	}
	return converted
}

// A fixture holds the layers of generate.py, with PyTorch's weights and inputs, in one graph.
type fixture struct {
	reference  *checkpoints.Checkpoint
	parameters *Parameters
	graph      *G.ExprGraph
	outputs    map[string]func() *G.Node
}

func newFixture(dtype tensor.Dtype) *fixture {
	p := NewParameters(dtype, 1)
	f := &fixture{unwrap(checkpoints.Import(pytorchPath)), p, G.NewGraph(), nil}
	newNode := func(name string) *G.Node {
		source := f.reference.Tensors[name]
		value := tensor.New(tensor.Of(dtype), tensor.WithShape(source.Shape...))
		fillTensor(value, func(i int) float64 { return source.Data.([]float64)[i] })
		return G.NodeFromAny(f.graph, value, G.WithName(name))
	}
	rows, others, images := newNode("rows"), newNode("others"), newNode("images")
	labels := G.NodeFromAny(f.graph, tensor.New(tensor.WithBacking([]int{2, 0, 2, 1})), G.WithName("labels"))
	bind := func(layer Layer, x *G.Node) func() *G.Node { return func() *G.Node { return must(layer(x)) } }
	f.outputs = map[string]func() *G.Node{
		"dense": bind(NewDense(p, "dense", 3, 2), rows), "mlp": bind(NewMLP(p, "mlp", 3, 5, 2), rows),
		"conv": bind(NewConv2D(p, "conv", 2, 3, 3, 2, 1), images), "embedding": bind(NewEmbedding(p, "embedding", 5, 3), labels),
		"layer_norm": bind(NewLayerNorm(p, "layer_norm", 3), rows), "log_softmax": bind(LogSoftmax, rows),
		"batch_norm": bind(NewBatchNorm(p, "batch_norm", 3), rows), "image_norm": bind(NewBatchNorm(p, "image_norm", 2), images),
		"cross_entropy":     func() *G.Node { return must(CrossEntropy(rows, labels)) },
		"squared_distances": func() *G.Node { return must(ComputeSquaredDistances(rows, others)) },
		"cosine_distances":  func() *G.Node { return must(ComputeCosineDistances(rows, others)) },
	}
	unwrap(0, p.Load(pytorchPath))
	return f
}

func (f *fixture) expectReference(t *testing.T, name string, value G.Value, tolerance float64) {
	t.Helper()
	expected := f.reference.Tensors[name]
	if actual := getFloats(value); !slices.Equal(value.Shape(), expected.Shape) || !floats.EqualApprox(actual, expected.Data.([]float64), tolerance) {
		t.Errorf("%s: got %v of shape %v, expected %v", name, actual, value.Shape(), expected)
	}
}

func TestOutputsMatchPyTorch(t *testing.T) {
	for dtype, tolerance := range map[tensor.Dtype]float64{G.Float32: 1e-5, G.Float64: 1e-12} {
		for name := range newFixture(dtype).outputs {
			f := newFixture(dtype)
			y := f.outputs[name]()
			unwrap(0, unwrap(vm.New(f.graph)).RunAll())
			f.expectReference(t, "output/"+name, y.Value(), tolerance)
		}
	}
}

func newQuietTask(loss *G.Node, weights G.Nodes) train.Task {
	return train.Task{Loss: loss, Weights: weights, Log: &logrus.Logger{Out: io.Discard}}
}

func TestBatchNormTrainsLikePyTorch(t *testing.T) {
	for _, name := range []string{"batch_norm", "image_norm"} {
		f := newFixture(G.Float64)
		y := f.outputs[name]()
		var output G.Value
		G.Read(y, &output)
		unwrap(unwrap(train.NewStepper(newQuietTask(must(G.Sum(y)), f.parameters.GetWeights(f.graph, name)), train.Defaults())).Step(0))
		f.expectReference(t, "training/"+name, output, 1e-12)
		for _, buffer := range []string{name + ".running_mean", name + ".running_var"} {
			f.expectReference(t, "training/"+buffer, f.graph.ByName(buffer)[0].Value(), 1e-12)
		}
	}
}

// checkGradients compares the gradients of a random projection of y, in every float input that is
// not a constant of the step, with central differences. Layers are in training mode.
func checkGradients(t *testing.T, name string, y *G.Node) {
	t.Helper()
	cost := y
	if !y.IsScalar() {
		direction := make([]float64, y.Shape().TotalSize())
		random.Normal(direction, 1, "direction", 0)
		cost = must(G.Sum(must(G.HadamardProd(y, G.NodeFromAny(y.Graph(), op.NewValue(direction, y.Shape()...), G.WithName("direction"))))))
	}
	var inputs G.Nodes
	for _, node := range y.Graph().ExactSubgraphRoots(y).AllNodes() {
		if node.IsVar() && node.Dtype() == G.Float64 && !strings.Contains(node.Name(), "/") && !strings.Contains(node.Name(), "running") {
			inputs = append(inputs, node)
		}
	}
	task := newQuietTask(cost, inputs)
	task.Schedule = func(int) float64 { return 0 }
	stepper := unwrap(train.NewStepper(task, train.Defaults()))
	unwrap(stepper.Step(0))
	var gradients [][]float64
	for _, input := range inputs {
		gradients = append(gradients, slices.Clone(getFloats(input.Deriv().Value())))
	}
	for i, input := range inputs {
		values := getFloats(input.Value())
		for j, value := range values {
			const h = 1e-6
			values[j] = value + h
			above := unwrap(stepper.Step(0))
			values[j] = value - h
			expected := (above - unwrap(stepper.Step(0))) / (2 * h)
			if values[j] = value; !(math.Abs(gradients[i][j]-expected) <= 1e-6*max(1, math.Abs(expected))) {
				t.Fatalf("%s: element %d of the gradient in %s is %v, expected %v", name, j, input.Name(), gradients[i][j], expected)
			}
		}
	}
}

func newNormalInput(g *G.ExprGraph, name string, shape ...int) *G.Node {
	values := make([]float64, op.Size(shape))
	random.Normal(values, 1, name, 0)
	return G.NodeFromAny(g, op.NewValue(values, shape...), G.WithName(name))
}

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	for name := range newFixture(G.Float64).outputs {
		checkGradients(t, name, newFixture(G.Float64).outputs[name]())
	}
}

// Gorgonia treats a matrix with an axis of length 1 as a vector in many places.
func TestAxesOfLengthOneAndFurtherAxes(t *testing.T) {
	for _, shape := range [][]int{{1, 1}, {1, 3}, {4, 1}, {4, 3}, {2, 3, 3}} {
		for _, outputWidth := range []int{1, 2} {
			width := shape[len(shape)-1]
			p := NewParameters(G.Float64, 1)
			layers := map[string]Layer{"dense": NewDense(p, "dense", width, outputWidth)}
			if outputWidth == 2 {
				layers["layer norm"], layers["batch norm"], layers["dropout"] = NewLayerNorm(p, "l", width), NewBatchNorm(p, "b", shape[1]), NewDropout(0.3)
			}
			if len(shape) == 2 {
				layers["distances"] = func(x *G.Node) (*G.Node, error) {
					return ComputeSquaredDistances(x, newNormalInput(x.Graph(), "y", outputWidth, width))
				}
			}
			for name, layer := range layers {
				t.Run(fmt.Sprint(name, shape, outputWidth), func(t *testing.T) {
					y, err := layer(newNormalInput(G.NewGraph(), "x", shape...))
					if err != nil {
						t.Fatal(err)
					}
					checkGradients(t, name, y)
				})
			}
		}
	}
}

func TestDropoutIsSeededAndOffInInference(t *testing.T) {
	g := G.NewGraph()
	x := newNormalInput(g, "x", 100, 100)
	y := must(NewDropout(0.25)(x))
	stepper := unwrap(train.NewStepper(newQuietTask(must(G.Sum(y)), G.Nodes{x}), train.Defaults()))
	mask := getFloats(g.ByName("dropout/mask1")[0].Value())
	drawMask := func(step int) []float64 {
		unwrap(stepper.Step(step))
		return slices.Clone(mask)
	}
	first := drawMask(0)
	if mean := floats.Sum(first) / 1e4; math.Abs(mean-1) > 0.02 || slices.Max(first) != 1/0.75 || slices.Equal(first, drawMask(1)) || !slices.Equal(first, drawMask(0)) {
		t.Errorf("the mask has mean %v and maximum %v, or is not a function of the step", mean, slices.Max(first))
	}
	if unwrap(0, stepper.Synchronize()); slices.Min(mask) != 1 || slices.Max(mask) != 1 {
		t.Error("the mask is not 1 in inference mode")
	}
}

func TestLoadRestoresFrozenWeightsAndStatisticsForAnyBatchSize(t *testing.T) {
	newNetwork := func(seed uint64) (*Parameters, Layer) {
		p := NewParameters(G.Float64, seed)
		return p, NewSequential(NewDense(p, "frozen.dense", 3, 4), NewBatchNorm(p, "frozen.norm", 4), NewBatchNorm(p, "head.norm", 4), NewDropout(0.5), NewDense(p, "head.dense", 4, 2))
	}
	predict := func(network Layer, rowCount int) []float64 {
		y := must(network(newNormalInput(G.NewGraph(), "x", rowCount, 3)))
		unwrap(0, unwrap(vm.New(y.Graph())).RunAll())
		return getFloats(y.Value())
	}
	p, network := newNetwork(1)
	g, path, settings := G.NewGraph(), t.TempDir(), train.Defaults()
	settings.Train.Steps = 5
	loss := must(G.Mean(must(G.Square(must(network(newNormalInput(g, "x", 8, 3)))))))
	unwrap(train.Run(t.Context(), path, newQuietTask(loss, p.GetWeights(g, "head")), settings))
	if frozen, trained := getFloats(g.ByName("frozen.norm.running_var")[0].Value()), getFloats(g.ByName("head.norm.running_var")[0].Value()); frozen[0] != 1 || trained[0] == 1 {
		t.Errorf("the running variances are %v when frozen and %v when trained", frozen, trained)
	}
	other, restored := newNetwork(2)
	unwrap(0, other.Load(path))
	if actual, expected := predict(restored, 1), predict(network, 5)[:2]; !floats.EqualApprox(actual, expected, 1e-12) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

func TestMisuseIsAnErrorThatNamesTheNode(t *testing.T) {
	g, p := G.NewGraph(), NewParameters(G.Float64, 1)
	x, getError := newNormalInput(g, "x", 2, 3), func(_ *G.Node, err error) error { return err }
	must(NewDense(p, "a", 3, 1)(x))
	indices := G.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{0, 3})), G.WithName("labels"))
	must(CrossEntropy(x, indices))
	for expected, err := range map[string]error{
		`"b" on node "x" of shape (2, 3): expected the shape (n, ..., 4)`: getError(NewDense(p, "b", 4, 1)(x)),
		`two layers have a parameter named "a.weight"`:                    getError(NewDense(p, "a", 3, 1)(x)),
		`another node named "a.weight"`:                                   getError(NewDense(NewParameters(G.Float64, 1), "a", 3, 1)(x)),
		"the parameters are float32":                                      getError(NewLayerNorm(NewParameters(G.Float32, 1), "c", 3)(x)),
		`"d.weight" has shape [0]`:                                        getError(NewBatchNorm(p, "d", 0)(x)),
		"must come from NewParameters":                                    getError(NewConv2D(nil, "e", 1, 1, 1, 1, 0)(x)),
		"with the type Float32":                                           getError(NewEmbedding(new(Parameters), "f", 1, 1)(indices)),
		`has the widths []`:                                               getError(NewMLP(p, "g")(x)),
		"the probability is 1":                                            getError(NewDropout(1)(x)),
		"layer 1 of a sequence is nil":                                    getError(NewSequential(nil)(x)),
		"an input node is nil":                                            getError(ComputeCosineDistances(x, nil)),
		`is nil: layer "log-softmax"`:                                     getError(LogSoftmax(new(G.Node))),
		`element 1 of "labels" is 3`:                                      unwrap(vm.New(g)).RunAll(),
		`no tensor "a.weight"`:                                            p.Load(pytorchPath),
		"no parameters to load":                                           (*Parameters)(nil).Load(pytorchPath),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}
