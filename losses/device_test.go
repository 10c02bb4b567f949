package losses_test

import (
	"errors"
	"flag"
	"math"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	_ "github.com/sinkflow/sinkflow/device/cuda"
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/cudatest"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train/vm"
)

// On a GPU, SINKFLOW_DEVICE=cuda also runs the package's other tests there.

var onGPU, onCPU = losses.WithDevice("cuda"), losses.WithDevice("cpu")

var runsSlowTests = flag.Bool("slow", false, "run the reference cases on the PTX interpreter")

func TestReferenceCasesOnTheInterpreter(t *testing.T) {
	if !*runsSlowTests {
		t.Skip("needs -slow")
	}
	interpreter := cudatest.RegisterInterpreter(t)
	t.Setenv(backend.DeviceVariable, "cuda")
	TestReferenceCases(t)
	if interpreter.GetLaunchCount("pair_log_sum") == 0 {
		t.Error("no GPU kernel ran")
	}
}

// A deviceCase is compared between the GPU and the CPU.
type deviceCase struct {
	name            string
	n, m, dimension int // dimension 0 selects a cost matrix
	single          bool
	kernel          string // one that must run
	options         []losses.Option
}

// generateProblem gives both sides uneven weights, one of which is zero.
func (c deviceCase) generateProblem(scale int) problem {
	n, m := scale*c.n, scale*c.m
	weights := func(seed uint64, count int) array {
		return vector(slices.Insert(generateWeights(seed, count-1, 1).data, 1, 0)...)
	}
	p := problem{x: generateNormal(1, n, m), a: weights(3, n), b: weights(4, m), single: c.single}
	if c.dimension == 0 {
		p.x.data[0], p.x.data[2*m+3] = math.Inf(1), math.Inf(1)
	} else {
		p.x, p.y = generateNormal(1, n, c.dimension), generateNormal(2, m, c.dimension).addScalar(0.5)
	}
	return p
}

func (c deviceCase) compareWithCPU(t *testing.T, scale int) {
	tolerance, difference := 1e-9, 1e-6
	if c.single {
		tolerance, difference = 5e-4, 5e-3
	}
	p, options := c.generateProblem(scale), append([]losses.Option{losses.WithRelativeEpsilon(0.3), losses.WithTolerance(tolerance)}, c.options...)
	actual, expected := p.run(t, append(options, onGPU)...), p.run(t, append(options, onCPU)...)
	actual.checkClose(t, "GPU", expected, difference)
	checkClose(t, "plan", actual.plan(t), expected.plan(t), difference)
	if c.dimension > 0 {
		mapPoints := func(output *runOutput) []float64 {
			mapped, err := output.BarycentricMap()
			if err != nil {
				t.Fatal(err)
			}
			return toFloat64s(mapped)
		}
		checkClose(t, "barycentric map", mapPoints(actual), mapPoints(expected), difference)
	}
}

func listDeviceCases() []deviceCase {
	type options = []losses.Option
	euclidean, streamed := losses.WithCost(losses.Euclidean), losses.WithStorage(losses.Streamed)
	regularized, transportCost := losses.WithValue(losses.Regularized), losses.WithValue(losses.TransportCost)
	return []deviceCase{
		{"fused", 70, 45, 3, true, "pair_sign_squared3_f32", options{losses.WithRobustEpsilon(0.3)}},
		{"fused Euclidean", 20, 37, 7, true, "pair_plan_root8_f32", options{euclidean, transportCost}},
		{"fused unbalanced", 20, 13, 5, false, "pair_log_sum_squared8_f64", options{losses.WithUnbalanced(2)}},
		{"fused unrolled", 20, 13, 2, false, "pair_masked_plan_f64", options{transportCost, losses.WithIterations(4), losses.WithMaxRelativeEpsilon(0.1)}},
		{"stored", 20, 35, 10, true, "pair_distance_f32", options{losses.WithCost(losses.Cosine)}},
		{"stored Euclidean", 20, 13, 17, false, "pair_product_f64", options{euclidean, transportCost}},
		{"tensor cores", 131, 20, 35, true, "pair_split_product_f32", nil},
		{"streamed", 131, 9, 9, true, "pair_distance_f32", options{streamed, regularized}},
		{"streamed tensor cores", 9, 131, 32, true, "pair_split_distance_f32", options{streamed, regularized}},
		{"matrix", 21, 34, 0, false, "pair_transpose_f64", options{transportCost}},
		{"matrix unrolled", 21, 34, 0, true, "pair_masked_plan_f32", options{losses.WithIterations(3), losses.WithMaxRelativeEpsilon(0.1)}},
	}
}

func TestInterpretedGPUMatchesCPU(t *testing.T) {
	for _, c := range listDeviceCases() {
		t.Run(c.name, func(t *testing.T) {
			interpreter := cudatest.RegisterInterpreter(t)
			interpreter.Attributes.MemoryBytes = 4 << 20 // blocks of scratch memory have one tile
			if c.compareWithCPU(t, 1); interpreter.GetLaunchCount(c.kernel) == 0 {
				t.Errorf("the kernel %s did not run", c.kernel)
			}
		})
	}
}

func TestGPUMatchesCPU(t *testing.T) {
	device, err := backend.Open("cuda", true)
	if err != nil {
		t.Skip(err)
	}
	defer device.Close()
	for _, c := range listDeviceCases() {
		t.Run(c.name, func(t *testing.T) {
			if c.compareWithCPU(t, 1); testing.Short() {
				return
			}
			c.compareWithCPU(t, 23)
			p, options := c.generateProblem(23), append([]losses.Option{onGPU}, c.options...)
			p.run(t, options...).checkClose(t, "second run", p.run(t, options...), 0)
		})
	}
}

func TestBatchOnGPU(t *testing.T) {
	cudatest.RegisterInterpreter(t)
	p := problem{x: generateNormal(1, 3, 9, 2), y: generateNormal(2, 3, 7, 2)}
	p.run(t, tightTolerance, onGPU).checkClose(t, "batch", p.run(t, tightTolerance, onCPU), 1e-8)
}

func TestLossUsesTheDeviceOfItsMachine(t *testing.T) {
	p := problem{x: generateNormal(1, 9, 2), y: generateNormal(2, 7, 2)}
	expected := p.run(t, tightTolerance, onCPU)
	for _, option := range []losses.Option{nil, onCPU} {
		interpreter := cudatest.RegisterInterpreter(t)
		loss, _, inputs, err := p.build(tightTolerance, option)
		if err == nil {
			_, err = gorgonia.Grad(loss, inputs[0])
		}
		if err != nil {
			t.Fatal(err)
		}
		machine, err := vm.New(loss.Graph(), vm.WithDevice("cuda"))
		for range 3 { // the third run would replay a recording
			if err == nil {
				machine.Reset()
				err = machine.RunAll()
			}
		}
		if err != nil {
			t.Fatal(err)
		}
		checkClose(t, "gradient", toFloat64s(inputs[0].Deriv().Value()), expected.gradients[0], 1e-8)
		if usedGPU := interpreter.GetLaunchCount("pair_") > 0; usedGPU != (option == nil) {
			t.Errorf("GPU used: %v, with WithDevice(cpu): %v", usedGPU, option != nil)
		}
		machine.Close()
	}
}

func TestDeviceErrors(t *testing.T) {
	// Wide points make "auto" take the GPU for few pairs.
	large := problem{x: generateNormal(1, 200, 1000), y: generateNormal(2, 200, 1000), single: true}
	small, auto := problem{x: generateNormal(1, 9, 2), y: generateNormal(2, 7, 2)}, losses.WithDevice("auto")
	expected := large.run(t, onCPU)
	checkError := func(p problem, option losses.Option, expected string) {
		t.Helper()
		if _, err := p.tryRun(option); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error = %v, expected %q", err, expected)
		}
	}
	checkError(small, losses.WithDevice("gpu"), "not one of")

	interpreter := cudatest.RegisterInterpreter(t)
	checkError(small, losses.WithDevice("cuda:1"), "device 1 does not exist")
	if small.run(t, auto); interpreter.GetLaunchCount("") > 0 {
		t.Error("auto took the GPU for a small problem")
	}
	interpreter.InjectFault(errors.New("injected fault"))
	checkError(small, onGPU, "injected fault")
	launchCount := interpreter.GetLaunchCount("")
	if large.run(t, auto).checkClose(t, "after a fault", expected, 0); interpreter.GetLaunchCount("") == launchCount {
		t.Error("auto did not try the GPU for a large problem")
	}

	interpreter = cudatest.RegisterInterpreter(t)
	interpreter.Attributes.MemoryBytes = 1 << 15
	checkError(small, onGPU, "out of GPU memory")
	large.run(t, auto).checkClose(t, "without memory", expected, 0)
}
