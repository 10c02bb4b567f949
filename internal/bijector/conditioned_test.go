package bijector

import (
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/backend"
)

// A layerCase is a random autoregressive layer with its operands.
type layerCase struct {
	Batch
	layout                      *ConditionerLayout
	state, weights, given, dOut []float64
}

func newLayerCase(r *rand.Rand, conditionCount int) layerCase {
	drawNormals := func(n int) []float64 {
		values := make([]float64, n)
		for i := range values {
			values[i] = 0.3 * r.NormFloat64()
		}
		return values
	}
	c := layerCase{Batch: Batch{PointCount: max(1, r.IntN(80)-10), Dim: 2 + r.IntN(12)}}
	stageOffsets, hiddenWidths := slices.Sorted(slices.Values(r.Perm(c.Dim+1))), []int{1 + r.IntN(40), 1 + r.IntN(40)}[:r.IntN(3)]
	c.layout = NewConditionerLayout(r.Perm(c.Dim), stageOffsets, conditionCount, hiddenWidths, 4*r.IntN(2))
	c.state, c.dOut = drawNormals((c.Dim+1)*c.PointCount), drawNormals((c.Dim+1)*c.PointCount)
	c.weights, c.given = drawNormals(c.layout.CountWeights()), drawNormals((conditionCount+1)*c.PointCount)
	return c
}

// runBothPasses returns the output, then the gradient in each input.
func (c layerCase) runBothPasses(t *testing.T, layer Bijector[float64]) (results [][]float64) {
	t.Helper()
	const sentinel = 7
	var in, grads []backend.Array[float64]
	results = append(results, make([]float64, len(c.state)))
	for _, input := range [][]float64{c.state, c.weights, c.given}[:2+min(1, c.layout.conditionCount)] {
		results = append(results, slices.Repeat([]float64{sentinel}, len(input)))
		in, grads = append(in, backend.FromVector(input)), append(grads, backend.FromVector(results[len(results)-1]))
	}
	o, out := NewOp(func(Batch) Bijector[float64] { return layer }, c.Batch), backend.FromVector(results[0])
	if o.Forward(out, in) != nil || o.Backward(grads, backend.FromVector(c.dOut), out, in) != nil {
		t.Fatal("the layer failed")
	}
	if slices.Contains(slices.Concat(results...), sentinel) {
		t.Fatalf("a gradient is not overwritten for %+v", c.Batch)
	}
	return results
}

// Masked weights that are not zero force the exact stages, which never read them.
func TestMergedStagesGiveTheSameLayer(t *testing.T) {
	r, mergedCount := rand.New(rand.NewPCG(1, 2)), 0
	for range 200 {
		c := newLayerCase(r, r.IntN(3))
		layer := NewConditioned[float64](c.Batch, c.layout, nil, false).(*conditioned[float64])
		expected := slices.Concat(c.runBothPasses(t, layer)...)
		if layer.merged == nil || len(layer.merged.maskedRanges) == 0 {
			continue
		}
		usedExact := layer.ConditionerLayout == c.layout
		layer.weightMask.clearMasked(backend.FromVector(c.weights))
		if got := slices.Concat(c.runBothPasses(t, layer)...); !floats.EqualApprox(got, expected, 1e-12) {
			t.Fatalf("merging changes the layer for %+v", c.Batch)
		}
		if usedExact && layer.ConditionerLayout != c.layout {
			mergedCount++
		}
	}
	if mergedCount < 100 {
		t.Errorf("only %d layers were merged", mergedCount)
	}
}

// With every coordinate masked by one condition, a point is mapped either as by
// the unmasked layer or not at all, and only the first kind adds to the gradient.
func TestMasksSelectTheIdentity(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for trial := range 40 {
		c, inverse := newLayerCase(r, 2), trial%2 == 1
		mask := c.given[c.PointCount:][:c.PointCount]
		for i := range mask {
			mask[i] = float64(r.IntN(2))
		}
		got := c.runBothPasses(t, NewConditioned[float64](c.Batch, c.layout, slices.Repeat([]int{1}, c.Dim), inverse))

		dOut := slices.Clone(c.dOut)
		for i := range c.dOut {
			c.dOut[i] *= mask[i%c.PointCount]
		}
		expected := c.runBothPasses(t, NewConditioned[float64](c.Batch, c.layout, slices.Repeat([]int{-1}, c.Dim), inverse))
		unmasked := c.runBothPasses(t, NewConditioned[float64](c.Batch, c.layout, nil, inverse))
		if !slices.Equal(slices.Concat(expected...), slices.Concat(unmasked...)) {
			t.Fatalf("trial %d: masks of -1 change the layer", trial)
		}
		for i := range c.state {
			if mask[i%c.PointCount] == 0 {
				expected[0][i], expected[1][i] = c.state[i], dOut[i]
			}
		}
		if !floats.EqualApprox(slices.Concat(got...), slices.Concat(expected...), 1e-10) {
			t.Fatalf("trial %d: the masked layer differs for %+v", trial, c.Batch)
		}
	}
}

func TestMultiplyColumnHasTheBitsOfMatMul(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	drawArray := func(rows, cols int) backend.Array[float32] {
		a := backend.NewArray[float32](nil, rows, cols)
		for i := range a.Slice() {
			a.Slice()[i] = float32(r.NormFloat64())
		}
		return a
	}
	for trial := range 40 {
		rows, depth := 1+r.IntN(150), 1+r.IntN(300)
		matrix, in, out := drawArray(rows, depth), drawArray(depth, 3), drawArray(rows, 3)
		options := backend.MatMulOptions[float32]{Bias: drawArray(rows, 1), ReLU: trial%2 == 0}
		backend.MatMul(out, matrix, in, options)
		expected := slices.Clone(out.Slice())
		fillZero(out.ColRange(1, 2))
		multiplySinglePoint(out.ColRange(1, 2), matrix.AsMatrix(), in.ColRange(1, 2).AsMatrix(), options.Bias.Slice(), options.ReLU)
		if !slices.Equal(out.Slice(), expected) {
			t.Fatalf("the results differ for a %d×%d matrix", rows, depth)
		}
	}
}
