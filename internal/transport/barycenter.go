package transport

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// A logKernel replaces h by log Σⱼ exp(hⱼ - cᵢⱼ), for a symmetric cost.
type logKernel func(h []float64)

// A barycenterIteration is the fixed-point map of the debiased Sinkhorn barycentre (Janati,
// Cuturi and Gramfort 2020). With K the Gibbs kernel and wₖ the weight of histogram αₖ,
//
//	aₖ = αₖ/(K·bₖ),  α = d·Π (K·aₖ)^wₖ,  bₖ = α/(K·aₖ),  d = √(d·α/(K·d)).
//
// Its state has the rows log bₖ, and then log d.
type barycenterIteration struct {
	logHistograms kernel.Matrix[float64]
	weights       []float64
	kernels       []logKernel // two for each histogram, and one for d
	barycenter    []float64
	scratch       []float64
}

// apply sets next to the image of state, and barycenter to α. It returns the largest L1
// distance between α and the marginal of a plan at state.
func (b *barycenterIteration) apply(next, state kernel.Matrix[float64]) (marginalError float64) {
	count := len(b.weights)
	copy(next.Data, state.Data)
	parallel.For(count+1, func(k int) {
		row := next.Row(k)
		if b.kernels[2*k](row); k < count {
			kernel.Sub(row, b.logHistograms.Row(k), row)
			b.kernels[2*k+1](row)
		}
	})
	logBarycenter := b.barycenter
	copy(logBarycenter, state.Row(count))
	for k, weight := range b.weights {
		kernel.Axpy(logBarycenter, next.Row(k), weight)
	}
	for k := range count + 1 {
		kernel.Sub(next.Row(k), logBarycenter, next.Row(k))
	}
	kernel.Exp(b.barycenter, logBarycenter)
	for k := range count + 1 { // the marginal is α·exp(state - next)
		kernel.Sub(b.scratch, state.Row(k), next.Row(k))
		kernel.Clip(b.scratch, 600)
		kernel.WeightedExp(b.scratch, b.barycenter, b.scratch, 1, 0)
		marginalError = max(marginalError, floats.Distance(b.scratch, b.barycenter, 1))
	}
	kernel.Add(next.Row(count), next.Row(count), state.Row(count))
	kernel.Scale(next.Row(count), next.Row(count), 0.5)
	return marginalError
}

// ComputeBarycenter returns the debiased barycentre of the rows of histograms, each of
// mass 1, under weights that sum to 1. The support is the grid of options.GridShape, or else
// the rows of points. options.Epsilon is absolute.
func ComputeBarycenter(histograms kernel.Matrix[float64], weights, points []float64, options Options) ([]float64, error) {
	count, size := histograms.Rows, histograms.Cols
	b := barycenterIteration{weights: weights, barycenter: make([]float64, size), scratch: make([]float64, size)}
	b.logHistograms = resizeContiguous(b.logHistograms, count, size)
	for i, mass := range histograms.Data {
		b.logHistograms.Data[i] = math.Log(max(mass, 1e-300))
	}
	newKernel, err := newLogKernelFactory(points, size, options)
	if err != nil {
		return nil, err
	}
	for range 2*count + 1 {
		b.kernels = append(b.kernels, newKernel())
	}
	state, next := resizeContiguous(kernel.Matrix[float64]{}, count+1, size), resizeContiguous(kernel.Matrix[float64]{}, count+1, size)
	var mixer andersonMixer
	for iteration := 1; ; iteration++ {
		if err := context.Cause(cmp.Or(options.Context, context.Background())); err != nil {
			return nil, err
		}
		marginalError := b.apply(next, state)
		if options.ReportProgress != nil {
			options.ReportProgress(Result{Epsilon: options.Epsilon, Iterations: iteration, MarginalError: marginalError})
		}
		if marginalError <= options.Tolerance {
			kernel.Scale(b.barycenter, b.barycenter, 1/kernel.Sum(b.barycenter))
			return b.barycenter, nil
		}
		if iteration >= options.MaxIterations {
			return nil, fmt.Errorf("the barycentre %w: the error is %.3g after %d iterations, for a tolerance of %.3g; raise epsilon, the tolerance or the iteration limit",
				ErrNotConverged, marginalError, iteration, options.Tolerance)
		}
		mixer.advance(state.Data, next.Data, b.barycenter, marginalError)
	}
}

func newLogKernelFactory(points []float64, size int, options Options) (func() logKernel, error) {
	if options.GridShape != nil {
		return func() logKernel {
			grid := &gridKernel{shape: options.GridShape, resultShape: options.GridShape}
			grid.setEpsilon(options.Epsilon)
			return func(h []float64) { copy(h, grid.applyLogSumExp(h)) }
		}, nil
	}
	cost, support := getCostDefinition(options.Cost), &measure{pointsName: "the support", size: size}
	if err := loadWeights[float64](support, nil); err != nil {
		return nil, err
	}
	if err := loadPoints(support, points, cost); err != nil {
		return nil, err
	}
	if !(support.variance/options.Epsilon < 1e290) {
		return nil, fmt.Errorf("the costs are %w: the points are too far apart", kernel.ErrNotFinite)
	}
	support.origin = support.mean
	factory := newPointFactory(cost, cost.double)
	factory.loadMeasure(support)
	return func() logKernel {
		geometry := factory.newGeometry(support, support, options.Streamed)
		geometry.reset()
		geometry.setEpsilon(options.Epsilon, 0)
		return func(h []float64) { geometry.computeLogSums(h, h) }
	}, nil
}

const andersonDepth = 6

// An andersonMixer accelerates a fixed-point iteration x ← F(x) (Walker and Ni 2011).
type andersonMixer struct {
	images, residuals [andersonDepth][]float64 // F(x), and F(x) - x times the root of the mass
	gram              [andersonDepth * andersonDepth]float64
	count             int // of the iterates since the last restart
	bestError         float64
	scratch           []float64
}

// advance replaces state by the combination of the recent images whose residual is smallest.
// Each row of the state is weighted by mass. If the error has grown, it restarts from the
// last image of a good state.
func (a *andersonMixer) advance(state, image, mass []float64, stateError float64) {
	if a.count > 1 && !(stateError < 2*a.bestError) {
		copy(state, a.images[(a.count-1)%andersonDepth])
		a.count = 0
		return
	}
	if a.count == 0 || stateError < a.bestError {
		a.bestError = stateError
	}
	slot := a.count % andersonDepth
	a.count++
	a.images[slot], a.residuals[slot], a.scratch = append(a.images[slot][:0], image...), resize(a.residuals[slot], len(image)), resize(a.scratch, len(mass))
	residual, order := a.residuals[slot], min(a.count, andersonDepth)
	kernel.Sub(residual, image, state)
	kernel.Sqrt(a.scratch, mass)
	for start := 0; start < len(residual); start += len(mass) {
		kernel.Mul(residual[start:][:len(mass)], residual[start:][:len(mass)], a.scratch)
	}
	for i := range order {
		product := kernel.Dot(residual, a.residuals[i])
		a.gram[i*andersonDepth+slot], a.gram[slot*andersonDepth+i] = product, product
	}
	a.gram[slot*(andersonDepth+1)] *= 1 + 1e-6

	var factor mat.Cholesky
	coefficients := mat.NewVecDense(order, nil)
	kernel.Fill(coefficients.RawVector().Data, 1)
	if !factor.Factorize(mat.NewSymDense(andersonDepth, a.gram[:]).SliceSym(0, order)) || factor.SolveVecTo(coefficients, coefficients) != nil {
		copy(state, image)
		a.count = 0
		return
	}
	clear(state)
	for i := range order {
		kernel.Axpy(state, a.images[i], coefficients.AtVec(i)/mat.Sum(coefficients))
	}
}
