package vm_test

import (
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	_ "github.com/sinkflow/sinkflow/device/cuda"
	"github.com/sinkflow/sinkflow/internal/cuda/cudatest"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/vm"
)

// compareGPUWithCPU changes an input before each run. The last run replays a recording.
func compareGPUWithCPU(t *testing.T, build func() randomGraph, tolerance float64) {
	t.Helper()
	var results [2][]float64
	for i, device := range []string{"cpu", "cuda"} {
		g := build()
		machine, err := vm.New(g.graph, vm.WithDevice(device), vm.WithOutputs(g.loss))
		if err != nil {
			t.Fatal(err)
		}
		for range 3 {
			if err := gorgonia.Let(g.inputs[0], g.drawValue(g.inputs[0].Shape()...)); err != nil {
				t.Fatal(err)
			}
			runMachine(t, machine)
		}
		if results[i] = g.readResults(t); i == 1 {
			checkClose(t, g.names, results[1], results[0], tolerance)
		}
		if err := machine.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func compareRandomGraphsOnGPU(t *testing.T, graphCount uint64, maxSize int) {
	for seed := range graphCount {
		dtype, tolerance := tensor.Float64, 1e-10
		if seed%2 == 1 {
			dtype, tolerance = tensor.Float32, 1e-3
		}
		compareGPUWithCPU(t, func() randomGraph { return newRandomGraph(t, seed, dtype, maxSize) }, tolerance)
	}
	// Sparsemax runs through Do and the square is an op.Func, both between transfers.
	compareGPUWithCPU(t, func() randomGraph {
		b := newTestBuilder()
		sparse := must(gorgonia.Sparsemax(must(gorgonia.Tanh(b.addInput(3, 4)))))
		return b.differentiate(t, must(op.Apply[float64]("square", hostSquare{}, sparse.Shape(), must(gorgonia.Exp(sparse)))))
	}, 1e-10)
}

type hostSquare struct{}

func (hostSquare) Forward(out []float64, in [][]float64) error {
	for i, x := range in[0] {
		out[i] = x * x
	}
	return nil
}

func (hostSquare) Backward(grads [][]float64, dOut, _ []float64, in [][]float64) error {
	for i, x := range in[0] {
		grads[0][i] = 2 * x * dOut[i]
	}
	return nil
}

func TestGPUMatchesCPU(t *testing.T) {
	t.Run("interpreter", func(t *testing.T) {
		interpreter := cudatest.RegisterInterpreter(t)
		compareRandomGraphsOnGPU(t, 50, 3)
		if interpreter.GetLaunchCount("Mul") == 0 {
			t.Error("no kernel ran on the interpreter")
		}
	})
	t.Run("gpu", func(t *testing.T) {
		machine, err := vm.New(gorgonia.NewGraph(), vm.WithDevice("cuda"))
		if err != nil {
			t.Skip(err)
		}
		machine.Close()
		compareRandomGraphsOnGPU(t, randomGraphCount, 9)
	})
}
