package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/cudatest"
	"github.com/sinkflow/sinkflow/internal/engine"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
)

func requireValue[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// A flowCase is a weighted likelihood, of data or of the flow's own draws, with
// its gradient in every input.
type flowCase[T kernel.Float] struct {
	inputs, outputs gorgonia.Nodes
}

func newFlowModel(config models.Config, dim, conditionCount int) *models.Model {
	for i := range dim + conditionCount {
		if column := (models.Column{Name: fmt.Sprint("x", i)}); i < dim {
			config.Columns.Targets = append(config.Columns.Targets, column)
		} else {
			config.Columns.Given = append(config.Columns.Given, column)
		}
	}
	return requireValue(models.New(config))
}

func newFlowCase[T kernel.Float](config models.Config, to models.Direction, pointCount, dim int) flowCase[T] {
	const conditionCount = 2
	config.Float64 = kernel.Size[T]() == 8
	g, random := gorgonia.NewGraph(), rand.New(rand.NewPCG(1, 2))
	newInput := func(name string, cols int, draw func() float64) *gorgonia.Node {
		values := make([]T, pointCount*cols)
		for i := range values {
			values[i] = T(draw())
		}
		return gorgonia.NodeFromAny(g, op.NewValue(values, pointCount, cols), gorgonia.WithName(name))
	}
	x := newInput("x", dim, func() float64 { return 2.5 * random.NormFloat64() }) // some are outside the splines
	given := newInput("given", conditionCount, func() float64 { return float64(random.IntN(2)) })
	rowWeights := newInput("row weights", 1, func() float64 { return 1 + random.Float64() })
	flow := newFlowModel(config, dim, conditionCount).Bind(g)

	var loss *gorgonia.Node
	if to == models.ToBase {
		loss = requireValue(losses.Likelihood(requireValue(flow.LogDensity(x, given)), rowWeights))
	} else {
		draws, logQ, err := flow.Sample(x, given)
		loss = requireValue(gorgonia.Add(requireValue(losses.Likelihood(requireValue(logQ, err), rowWeights)),
			requireValue(losses.Likelihood(requireValue(gorgonia.Square(draws)), nil))))
	}
	c := flowCase[T]{inputs: append(flow.Weights(), x, rowWeights)}
	if g.ExactSubgraphRoots(loss).AllNodes().Contains(given) {
		c.inputs = append(c.inputs, given)
	}
	c.outputs = append(requireValue(gorgonia.Grad(loss, c.inputs...)), loss)
	return c
}

func (c flowCase[T]) compile(device *backend.Device) *engine.Program[T] {
	e := engine.New[T](c.inputs[0].Graph())
	program := requireValue(e.Compile(c.outputs...))
	e.Device = device
	return program
}

func (c flowCase[T]) run(t *testing.T, program *engine.Program[T]) (results [][]T) {
	t.Helper()
	if err := program.Run(); err != nil {
		t.Fatal(err)
	}
	for i := range c.outputs {
		results = append(results, make([]T, program.GetOutputArray(i).Size()))
		if err := program.GetOutputArray(i).Download(results[i]); err != nil {
			t.Fatal(err)
		}
	}
	return results
}

func TestFlowsMatchTheCPU(t *testing.T) {
	forEachDevice(t, checkFlows[float32], checkFlows[float64])
}

func checkFlows[T kernel.Float](t *testing.T, device *backend.Device) {
	pointCount, order := 9, []int{2, 0, 3, 1}
	if runsLargeCases(device) {
		pointCount = 1037
	}
	for _, layers := range [][]models.Layer{
		{models.Coupling{Transformed: []int{3, 0}, Hidden: []int{9}, Bins: 3, Masks: []int{1, -1, -1, -1}}, models.Linear{}},
		{models.Autoregressive{Order: order, Hidden: []int{10, 5}}, models.Permutation{Order: order}},
		{models.Autoregressive{Bins: 2, Inverse: true}},
		{models.Planar{Maps: 5}, models.Radial{Maps: 2}},
	} {
		for _, to := range []models.Direction{models.ToBase, models.ToData} {
			config := models.Config{Layers: layers}
			if to == models.ToBase && len(layers) == 1 {
				config.Base.DegreesOfFreedom = 4
			}
			compareFlowWithCPU(t, device, fmt.Sprintf("%+v in direction %d", layers, to), newFlowCase[T](config, to, pointCount, len(order)))
		}
	}
}

// compareFlowWithCPU changes the weights before each run. The third run is a replay.
func compareFlowWithCPU[T kernel.Float](t *testing.T, device *backend.Device, name string, c flowCase[T]) {
	host, accelerated, random := c.compile(nil), c.compile(device), rand.New(rand.NewPCG(3, 4))
	weightCount := slices.IndexFunc(c.inputs, func(n *gorgonia.Node) bool { return n.Name() == "x" })
	for run := range 3 {
		for _, node := range c.inputs[:weightCount] {
			weights := requireValue(op.Floats[T](node.Value()))
			for i := range weights {
				weights[i] += T(0.1 * random.NormFloat64())
			}
		}
		transferCount := device.TransferCount()
		actual := c.run(t, accelerated)
		// The conditions are uploaded only if a layer reads them.
		if count := device.TransferCount() - transferCount; run > 0 && count != len(c.inputs)+len(c.outputs) {
			t.Errorf("%s: %d transfers for %d inputs and %d outputs", name, count, len(c.inputs), len(c.outputs))
		}
		for i, expected := range c.run(t, host) {
			tolerance := 5000 * kernel.Epsilon[T]() * math.Max(float64(slices.Max(expected)), -float64(slices.Min(expected)))
			for j := range expected {
				if !(math.Abs(float64(actual[i][j]-expected[j])) <= tolerance) {
					t.Fatalf("%s in %T, run %d: entry %d of output %d is %v, expected %v", name, T(0), run, j, i, actual[i][j], expected[j])
				}
			}
		}
	}
}

func TestScoreAndSampleOnTheDevice(t *testing.T) {
	const rowCount = 600 // more than one stream of noise
	driver := cudatest.RegisterInterpreter(t)
	model := newFlowModel(models.Config{Layers: []models.Layer{models.Coupling{Hidden: []int{3}}}}, 2, 1)
	onDevice, given := model.WithOptions(models.InferenceOptions{Device: "cuda"}), []float64{0.5}
	weights := requireValue(op.Floats[float32](model.Bind(gorgonia.NewGraph()).Weights()[0].Value()))
	for round := range 2 {
		for i := range weights {
			weights[i] += 0.2
		}
		draws := requireValue(model.Sample(rowCount, given, 1))
		expected := append(requireValue(model.Score(draws, given)), draws...)
		launchCount := driver.GetLaunchCount("Affine")
		actual := append(requireValue(onDevice.Score(draws, given)), requireValue(onDevice.Sample(rowCount, given, 1))...)
		if count := driver.GetLaunchCount("Affine") - launchCount; count != 2 || !floats.EqualApprox(actual, expected, 1e-4) {
			t.Errorf("round %d: %d affine launches, expected 2; the largest difference is %g", round, count, floats.Distance(actual, expected, math.Inf(1)))
		}
	}
	if _, err := model.WithOptions(models.InferenceOptions{Device: "tpu"}).Sample(1, given, 1); err == nil {
		t.Error("the device tpu was accepted")
	}
}

func TestFlowLaunchCountIgnoresColumnsAndBins(t *testing.T) {
	driver := cudatest.RegisterInterpreter(t)
	device := openRegisteredDevice(t)
	countLaunches := func(layer models.Layer, dim int) (all, spline int) {
		c := newFlowCase[float32](models.Config{Layers: []models.Layer{layer}}, models.ToBase, 4, dim)
		program := c.compile(device)
		c.run(t, program)
		all, spline = driver.GetLaunchCount(""), driver.GetLaunchCount("Spline")
		c.run(t, program)
		return driver.GetLaunchCount("") - all, driver.GetLaunchCount("Spline") - spline
	}
	small, _ := countLaunches(models.Autoregressive{Hidden: []int{8}, Bins: 2}, 2)
	if large, spline := countLaunches(models.Autoregressive{Hidden: []int{8}, Bins: 5}, 6); large != small || spline != 2 {
		t.Errorf("%d launches, %d of them splines; expected %d and 2", large, spline, small)
	}
}
