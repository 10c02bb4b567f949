// Package posterior does what precedes and follows a variational fit. [FindModes] locates the modes
// of a density and gives the flow its initial Gaussian. [Search.Estimate] corrects the trained
// flow's draws by importance resampling or MCMC, and checks them against independent chains.
//
// All points are in unconstrained space, and are stored as the rows of a flat slice.
package posterior

import (
	"context"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/vm"
)

const (
	gradientBatchSize = 32
	valueBatchSize    = 128
)

// A LogDensity maps a (draws, dimensions) node to the (draws) node of log p, up to a constant.
type LogDensity func(points *gorgonia.Node) (*gorgonia.Node, error)

// A target evaluates a LogDensity in float64 at any number of points. After an error or a
// cancellation it sets err, and log p is -Inf everywhere.
type target struct {
	ctx                           context.Context //nolint:containedctx // a target serves one run
	logDensity                    LogDensity
	dimensions                    int
	valueProgram, gradientProgram *program // compiled on first use
	err                           error
}

// A program is a compiled graph for a fixed number of points.
type program struct {
	batch          []float64
	machine        gorgonia.VM
	logP, gradient gorgonia.Value
}

func (t *target) compileProgram(batchSize int, withGradient bool) (*program, error) {
	p, g := &program{batch: make([]float64, batchSize*t.dimensions)}, gorgonia.NewGraph()
	points := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(batchSize, t.dimensions), tensor.WithBacking(p.batch)), gorgonia.WithName("points"))
	logP, err := t.logDensity(points)
	if err != nil {
		return nil, err
	}
	gorgonia.Read(logP, &p.logP)
	if withGradient {
		sum, err := gorgonia.Sum(logP)
		if err != nil {
			return nil, err
		}
		gradients, err := gorgonia.Grad(sum, points)
		if err != nil {
			return nil, err
		}
		gorgonia.Read(gradients[0], &p.gradient)
	}
	p.machine, err = vm.New(g, vm.WithOutputs(logP), vm.WithDevice(backend.CPU))
	return p, err
}

// evaluate returns log p at each point. It is -Inf where the density is undefined.
func (t *target) evaluate(points []float64) []float64 {
	if t.valueProgram == nil && t.err == nil {
		t.valueProgram, t.err = t.compileProgram(valueBatchSize, false)
	}
	return t.runProgram(t.valueProgram, points, nil)
}

// evaluateGradient returns log p and its gradient at each point.
func (t *target) evaluateGradient(points []float64) (logP, gradients []float64) {
	if t.gradientProgram == nil && t.err == nil {
		t.gradientProgram, t.err = t.compileProgram(gradientBatchSize, true)
	}
	gradients = make([]float64, len(points))
	return t.runProgram(t.gradientProgram, points, gradients), gradients
}

func (t *target) runProgram(p *program, points, gradients []float64) []float64 {
	logP := make([]float64, len(points)/t.dimensions)
	for start := 0; start < len(points) && t.err == nil; start += len(p.batch) {
		if t.err = t.ctx.Err(); t.err != nil {
			break
		}
		copy(p.batch, points[start:])
		err := p.machine.RunAll()
		if err == nil {
			err = copyValue(logP[start/t.dimensions:], p.logP)
		}
		if err == nil && gradients != nil {
			err = copyValue(gradients[start:], p.gradient)
		}
		if err != nil {
			t.err = fmt.Errorf("evaluating the log density: %w", err)
		}
	}
	for i, value := range logP {
		if t.err != nil || !numeric.IsFinite(value) {
			logP[i] = math.Inf(-1)
		}
	}
	return logP
}

func copyValue(dst []float64, value gorgonia.Value) error {
	elements, err := op.Floats[float64](value)
	copy(dst, elements)
	return err
}

// getRow returns row i of a row-major matrix.
func getRow(matrix []float64, i, width int) []float64 { return matrix[i*width : (i+1)*width] }

// gatherRows returns the rows of a row-major matrix at the given indices.
func gatherRows(matrix []float64, indices []int, width int) []float64 {
	rows := make([]float64, 0, len(indices)*width)
	for _, i := range indices {
		rows = append(rows, getRow(matrix, i, width)...)
	}
	return rows
}

// copyColumn copies the first len(dst) elements of column j of a row-major matrix to dst.
func copyColumn(dst, matrix []float64, j, width int) []float64 {
	for i := range dst {
		dst[i] = matrix[i*width+j]
	}
	return dst
}
