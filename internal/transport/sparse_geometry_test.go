package transport

import (
	"math"
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/floats"
)

// The error bound must hold for any exponents, not only for those near the optimum.
func TestSparseGeometryOmitsOnlyNegligibleEntries(t *testing.T) {
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 0))
		dimension, epsilon := 1+int(seed%3), []float64{0.1, 1e-2, 1e-4, 1e-3}[seed%4]
		var measures [2]measure
		sparse, dense := new(sparseFactory[float64]), new(pointFactory[float64])
		for side := range measures {
			m := &measures[side]
			m.size, m.origin = 300+r.IntN(400), make([]float64, dimension)
			points, weights := make([]float64, m.size*dimension), make([]float64, m.size)
			for i := range points {
				points[i], weights[i/dimension] = r.NormFloat64(), math.Exp(2*r.NormFloat64())
			}
			if loadWeights(m, weights) != nil || loadPoints(m, points, getCostDefinition(SquaredEuclidean)) != nil {
				t.Fatal("the inputs were rejected")
			}
			sparse.loadMeasure(m)
			dense.loadMeasure(m)
		}
		x, y := &measures[0], &measures[1]
		h := make([]float64, y.size)
		for j, index := range y.supportIndices {
			h[j] = y.logWeights[j] + math.Sin(3*y.getPoint(index)[0])/epsilon + 3*r.NormFloat64()
		}
		var logSums, columnSums [2][]float64
		const truncation = 1e-6
		for i, factory := range []geometryFactory{sparse, dense} {
			geometry := factory.newGeometry(x, y, true)
			geometry.reset()
			geometry.setEpsilon(epsilon, truncation)
			logSums[i], columnSums[i] = make([]float64, x.size), make([]float64, y.size)
			geometry.computeLogSumsAndColumnSums(logSums[i], columnSums[i], h, 0)
		}
		rowError, columnError := floats.Distance(logSums[0], logSums[1], math.Inf(1)), floats.Distance(columnSums[0], columnSums[1], 1)/x.mass
		if !(rowError <= truncation && columnError <= 2*truncation) {
			t.Errorf("seed %d: the log-sums differ by %.3g and the column sums by %.3g", seed, rowError, columnError)
		}
		if fraction := float64(sparse.pairCount.Load()) / float64(x.size*y.size); fraction == 0 || fraction > 0.8 {
			t.Errorf("seed %d: the sparse geometry computed a fraction %.2f of the pairs", seed, fraction)
		}
	}
}
