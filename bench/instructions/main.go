// Command instructions runs the float32 workloads whose executed instructions
// bench/instructions.py counts. It prints their names, and runs each between two
// calls of markBoundary.
package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

var rng = rand.New(rand.NewPCG(1, 2))

// markBoundary is located by its name in the emulator's trace.
//
//go:noinline
func markBoundary() {}

// The count covers the main thread only, so main must run on it.
func init() { runtime.LockOSThread() }

func main() {
	fmt.Println(kernel.InstructionSet())
	runSinkhorn()
	runMatMul()
	runSplineStep()
}

func runWorkload(name string, run func()) {
	fmt.Println(name)
	markBoundary()
	run()
	markBoundary()
}

func requireValue[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func drawNormalValues(count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	return values
}

func drawPoints(count, dimension int) tensor.Tensor {
	return tensor.New(tensor.WithShape(count, dimension), tensor.WithBacking(drawNormalValues(count*dimension)))
}

// runSinkhorn solves with two iteration counts, whose difference gives the cost of a pass.
func runSinkhorn() {
	x, y := drawPoints(250, 8), drawPoints(250, 8)
	for _, iterationCount := range []int{10, 20} {
		runWorkload(fmt.Sprintf("Sinkhorn, 250 × 250 × 8, %d iterations", iterationCount), func() {
			requireValue(losses.Solve(x, y, losses.WithValue(losses.Regularized), losses.WithEpsilon(1), losses.WithIterations(iterationCount)))
		})
	}
}

func runMatMul() {
	const size = 125
	drawMatrix := func() kernel.Matrix[float32] { return kernel.NewMatrix(drawNormalValues(size*size), size, size) }
	c, a, b := drawMatrix(), drawMatrix(), drawMatrix()
	runWorkload("Matmul, 125 × 125 × 125", func() { kernel.MatMul(c, a, b, kernel.MatMulOptions[float32]{}) })
}

// runSplineStep runs the likelihood, its gradient and Adam.
func runSplineStep() {
	const rowCount, columnCount = 128, 4
	var columns models.Columns
	for i := range columnCount {
		columns.Targets = append(columns.Targets, models.Column{Name: fmt.Sprint("x", i)})
	}
	layers := requireValue(models.Architecture{Kind: "nsf", Layers: 2, Hidden: []int{32, 32}, Bins: 8}.Build(&columns))
	g := gorgonia.NewGraph()
	flow := requireValue(models.New(models.Config{Columns: columns, Layers: layers})).Bind(g)
	logDensity := requireValue(flow.LogDensity(gorgonia.NodeFromAny(g, drawPoints(rowCount, columnCount), gorgonia.WithName("x")), nil))
	task := train.Task{Loss: requireValue(losses.Likelihood(logDensity, nil)), Weights: flow.Weights()}
	stepper := requireValue(train.NewStepper(task, train.Defaults()))
	requireValue(stepper.Step(0)) // allocates the buffers
	runWorkload("Spline step, 128 × 4, 2 layers of 32 × 32, 8 bins", func() { requireValue(stepper.Step(1)) })
}
