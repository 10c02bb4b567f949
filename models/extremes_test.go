package models_test

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat/distuv"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/vm"
)

// Weights this large make the narrowest bins and largest derivatives that are possible.
func newExtremeSpline(size float64) *models.Model {
	return newPerturbedModel(models.Config{Columns: makePlainColumns(2, 0), Layers: []models.Layer{models.Autoregressive{Bins: 8}}}, size)
}

func TestSplinesHaveFiniteGradientsEverywhere(t *testing.T) {
	var rows []float32
	boundaryValues := []float32{0, 4.9999995, 5, 5.0000005, 7, 1e6}
	for _, a := range boundaryValues {
		for _, b := range boundaryValues {
			rows = append(rows, a, b, -a, -b)
		}
	}
	for _, size := range []float64{0, 1, 100} {
		g := gorgonia.NewGraph()
		flow, x := newExtremeSpline(size).Bind(g), newMatrixNode(g, "x", rows, 2)
		_, sampled := mustPair(flow.Sample(x, nil))
		cost := must(losses.Likelihood(must(gorgonia.Add(sampled, must(flow.LogDensity(x, nil)))), nil))
		grads := must(gorgonia.Grad(cost, append(flow.Weights(), x)...))
		mustSucceed(must(vm.New(g)).RunAll())
		for _, node := range append(grads, cost) {
			for _, v := range must(op.Floats[float32](node.Value())) {
				assertFinite(t, node.Name(), []float64{float64(v)})
			}
		}
	}
}

func TestAMillionSplineDrawsAreFinite(t *testing.T) {
	m := newExtremeSpline(30)
	draws := must(m.Sample(1_000_000, nil, 1))
	assertFinite(t, "draws", draws)
	assertFinite(t, "scores", must(m.Score(draws[:100_000], nil)))
}

func TestPlanarRootsAtEverySlope(t *testing.T) {
	points := []float64{0}
	for v := 1e-6; v < 1e4; v *= 1.1 {
		points = append(points, v, -v)
	}
	for u := -20.0; u < 2000; u += 0.1 + math.Abs(u)/10 {
		g, layer := gorgonia.NewGraph(), models.Planar{Maps: 1}
		weights := gorgonia.Nodes{must(op.Reshape(newMatrixNode(g, "w, u, b", []float64{1, u, 0}, 3), 3))}
		inverse, _ := mustPair(layer.Apply(models.ToBase, newMatrixNode(g, "y", points, 1), nil, weights))
		forward, _ := mustPair(layer.Apply(models.ToData, inverse, nil, weights))
		assertClose(t, "round trip", evaluateNodes(forward)[0], points, 1e-9)
	}
}

func TestStudentBaseAgainstGonum(t *testing.T) {
	for _, nu := range []float64{1, 2.5, 30, 1000} {
		m := must(models.New(models.Config{Columns: makePlainColumns(1, 0), Base: models.Base{DegreesOfFreedom: nu}, Float64: true}))
		normal := must(models.New(models.Config{Columns: makePlainColumns(1, 0), Float64: true}))
		draws, student := must(m.Sample(1000, nil, 1)), distuv.StudentsT{Sigma: 1, Nu: nu}
		scores := must(m.Score(draws, nil))
		for i, z := range must(normal.Sample(1000, nil, 1)) {
			got := []float64{student.CDF(draws[i]), scores[i]}
			assertClose(t, "quantile and score", got, []float64{distuv.UnitNormal.CDF(z), student.LogProb(draws[i])}, 1e-7)
		}
	}
}

func TestLargeOffsetsSurviveSinglePrecision(t *testing.T) {
	c := models.Columns{Targets: []models.Column{{Center: 1000}, {Center: -1e9}}, Cholesky: [][]float64{{0.001}, {0.002, 0.001}}}
	single, double := must(models.New(models.Config{Columns: c})), must(models.New(models.Config{Columns: c, Float64: true}))
	draws := must(single.Sample(100, nil, 1))
	assertClose(t, "draws", draws, must(double.Sample(100, nil, 1)), 1e-11)
	var expected []float64
	for row := range slices.Chunk(draws, 2) {
		a := row[0] - 1000
		expected = append(expected, distuv.Normal{Sigma: 0.001}.LogProb(a)+distuv.Normal{Mu: 2 * a, Sigma: 0.001}.LogProb(row[1]+1e9))
	}
	assertClose(t, "scores", must(single.Score(draws, nil)), expected, 1e-6)
}

func TestStudentDrawsAreNotStretchedTwice(t *testing.T) {
	c, base := makePlainColumns(1, 0), models.Base{DegreesOfFreedom: 3}
	mustSucceed(c.Targets[0].Fit(append(drawNormals(1000, "x"), 50)))
	if _, err := models.New(models.Config{Columns: c, Base: base}); err == nil {
		t.Error("columns that were not adapted passed")
	}
	base.Adapt(&c)
	m := must(models.New(models.Config{Columns: c, Base: base}))
	// One t(3) draw in a billion is beyond 1,000.
	assertNear(t, "the largest draw", slices.Max(must(m.Sample(100_000, nil, 1))), 0, 1000)
	assertFinite(t, "scores", must(m.Score([]float64{50, 1e300}, nil)))
}
