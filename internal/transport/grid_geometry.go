package transport

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A gridFactory creates geometries between measures on the points of ListGridPoints,
// which must share one origin. The rows may also be any other points.
type gridFactory struct{}

func (gridFactory) loadMeasure(*measure) {}

func (gridFactory) newGeometry(x, y *measure, _ bool) geometry {
	g := &gridGeometry{x: x, y: y, kernel: gridKernel{shape: y.gridShape, resultShape: x.gridShape}}
	g.geometry = g.denseFactory.newGeometry(x, y, true)
	return g
}

// A gridGeometry runs the passes of the solve separably, in O(n^(1+1/d)) time. The other
// operations, which only the transport cost, a relative ε and the plan need, are dense.
type gridGeometry struct {
	geometry     // dense and streamed; loaded on first use
	denseFactory pointFactory[float64]
	x, y         *measure
	kernel       gridKernel

	exponents     []float64 // the h that defines Q
	isDenseLoaded bool
	isDenseStale  bool      // the dense geometry has another Q
	gridValues    []float64 // one value for each grid point
	rowScratch    []float64
}

func (g *gridGeometry) reset() { g.isDenseLoaded = false }

func (g *gridGeometry) loadDense() {
	if !g.isDenseLoaded {
		g.denseFactory.loadMeasure(g.x)
		g.denseFactory.loadMeasure(g.y)
		g.geometry.reset()
		g.isDenseLoaded = true
	}
}

func (g *gridGeometry) setEpsilon(epsilon, truncation float64) {
	if g.geometry.setEpsilon(epsilon, truncation); g.x.gridShape != nil {
		g.kernel.setEpsilon(epsilon)
	}
}

func (g *gridGeometry) computeCostStatistics(statistics *costStatistics) {
	g.loadDense()
	g.geometry.computeCostStatistics(statistics)
}

// applyLogSumExp sets dst, on the support of rows, from exponents on the support of columns.
func (g *gridGeometry) applyLogSumExp(dst, exponents []float64, rows, columns *measure) {
	if g.gridValues = resize(g.gridValues, columns.size); len(exponents) == len(g.gridValues) {
		copy(g.gridValues, exponents)
	} else {
		kernel.Fill(g.gridValues, math.Inf(-1))
		for j, index := range columns.supportIndices {
			g.gridValues[index] = exponents[j]
		}
	}
	logSums := g.kernel.applyLogSumExp(g.gridValues)
	if len(dst) == len(logSums) {
		copy(dst, logSums)
		return
	}
	for i, index := range rows.supportIndices {
		dst[i] = logSums[index]
	}
}

func (g *gridGeometry) computeLogSums(logSums, h []float64) {
	g.exponents, g.isDenseStale, g.rowScratch = append(g.exponents[:0], h...), true, resize(g.rowScratch, len(logSums))
	if g.x.gridShape == nil {
		g.getDense()
		copy(logSums, g.rowScratch)
		return
	}
	g.applyLogSumExp(logSums, h, g.x, g.y)
}

// computeLogSumsAndColumnSums requires x and y to be on one grid.
func (g *gridGeometry) computeLogSumsAndColumnSums(logSums, columnSums, h []float64, exponent float64) {
	g.computeLogSums(logSums, h)
	copy(g.rowScratch, g.x.logWeights)
	kernel.Axpy(g.rowScratch, logSums, exponent-1)
	g.applyLogSumExp(columnSums, g.rowScratch, g.y, g.x)
	kernel.Add(columnSums, columnSums, h)
	kernel.Exp(columnSums, columnSums)
}

// getDense returns the dense geometry, with the current Q.
func (g *gridGeometry) getDense() geometry {
	if g.loadDense(); g.isDenseStale {
		g.geometry.computeLogSums(g.rowScratch, g.exponents)
		g.isDenseStale = false
	}
	return g.geometry
}

func (g *gridGeometry) applyTransposed(dst, u []float64) { g.getDense().applyTransposed(dst, u) }

func (g *gridGeometry) applyGram(rowProducts, columnProducts, v, r []float64) {
	g.getDense().applyGram(rowProducts, columnProducts, v, r)
}

func (g *gridGeometry) applyToMatrix(dst, values kernel.Matrix[float64]) {
	g.getDense().applyToMatrix(dst, values)
}

func (g *gridGeometry) sumCosts(rowMeans, columnSums, r []float64) {
	g.getDense().sumCosts(rowMeans, columnSums, r)
}

func (g *gridGeometry) copyRows(dst kernel.Matrix[float64], firstRow int) {
	g.getDense().copyRows(dst, firstRow)
}

// backpropagate has only the inner product to compute, since grid points have no gradient.
func (g *gridGeometry) backpropagate(adjoint *costAdjoint) (innerProduct float64) {
	if !adjoint.requiresInnerProduct {
		return 0
	}
	return g.getDense().backpropagate(adjoint)
}
