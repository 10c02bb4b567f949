package models_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

func run(task train.Task, steps, batch int) {
	settings := train.Defaults()
	settings.Train.Steps, settings.Train.BatchSize, settings.Optimizer.LearningRate = steps, batch, 0.01
	stepper := must(train.NewStepper(task, settings))
	for step := range steps {
		must(stepper.Step(step))
	}
}

func column(rows []float64, j, width int) (values []float64) {
	for i := j; i < len(rows); i += width {
		values = append(values, rows[i])
	}
	return values
}

func generate(n int, seed uint64, row func(*rand.Rand) []float64) (rows []float64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	for range n {
		rows = append(rows, row(rng)...)
	}
	return rows
}

var small = models.Architecture{Layers: 2, Hidden: []int{16}}

// fit trains a float32 model by likelihood.
func fit(a models.Architecture, c models.Columns, rows, given []float64, steps int) *models.Model {
	for j := range c.Targets {
		mustSucceed(c.Targets[j].Fit(column(rows, j, len(c.Targets))))
	}
	for j := range c.Given {
		mustSucceed(c.Given[j].Fit(column(given, j, len(c.Given))))
	}
	mustSucceed(c.FitTies(rows))
	m, dim := must(models.New(models.Config{Columns: c, Layers: must(a.Build(&c))})), len(c.Targets)
	scaled, scaledGiven := make([]float32, len(rows)), make([]float32, len(rows)/dim*c.GivenWidth())
	must(models.EncodeTargets(&c, scaled, rows, rand.New(rand.NewPCG(1, 1))))
	mustSucceed(models.EncodeGiven(&c, scaledGiven, given))

	const batch = 128
	g := gorgonia.NewGraph()
	flow, x := m.Bind(g), newMatrixNode(g, "x", make([]float32, batch*dim), dim)
	conditions := newMatrixNode(g, "given", make([]float32, batch*c.GivenWidth()), c.GivenWidth())
	task := train.Task{Weights: flow.Weights(), Batches: []train.Batch{{Node: x, Data: scaled}}}
	if conditions != nil {
		task.Batches = append(task.Batches, train.Batch{Node: conditions, Data: scaledGiven})
	}
	task.Loss = must(losses.Likelihood(must(flow.LogDensity(x, conditions)), nil))
	run(task, steps, batch)
	return m
}

func assertNear(t *testing.T, what string, got, want, allowed float64) {
	t.Helper()
	if !(math.Abs(got-want) <= allowed) {
		t.Errorf("%s is %v, want %v ± %v", what, got, want, allowed)
	}
}

func meanScore(m *models.Model, rows, given []float64) float64 {
	return stat.Mean(must(m.Score(rows, given)), nil)
}

var normalEntropy = distuv.UnitNormal.Entropy()

func TestUnscaledColumns(t *testing.T) {
	row := func(rng *rand.Rand) []float64 {
		z := rng.NormFloat64()
		return []float64{1.7e9 + 0.01*z, 1e-9 * (z*z + rng.NormFloat64())}
	}
	m := fit(small, makePlainColumns(2, 0), generate(4000, 1, row), nil, 600)
	assertNear(t, "the score", meanScore(m, generate(4000, 2, row), nil), -2*normalEntropy-math.Log(0.01*1e-9), 0.08)
	mean, sd := stat.MeanStdDev(column(must(m.Sample(4000, nil, 1)), 0, 2), nil)
	assertNear(t, "the mean", mean, 1.7e9, 0.001)
	assertNear(t, "the deviation", sd, 0.01, 0.001)
}

func TestColumnsThatNearlyRepeatOthers(t *testing.T) {
	row := func(rng *rand.Rand) []float64 {
		start, other := 1.7e9+1e7*rng.NormFloat64(), rng.NormFloat64()
		return []float64{start, other, start + 600 + 60*rng.NormFloat64()}
	}
	m := fit(small, makePlainColumns(3, 0), generate(3000, 1, row), nil, 100)
	assertNear(t, "the score", meanScore(m, generate(4000, 2, row), nil), -3*normalEntropy-math.Log(1e7*60), 0.08)
	assertNear(t, "the score 7 deviations out", meanScore(m, []float64{1.77e9, 0, 1.77e9 + 600}, nil), -47.5, 10)
}

func TestAnExactTotalIsKeptInTheDraws(t *testing.T) {
	m := fit(small, makePlainColumns(3, 0), generate(500, 1, func(rng *rand.Rand) []float64 {
		a, b := rng.NormFloat64(), 5+rng.Float64()
		return []float64{a, b, a + b}
	}), nil, 100)
	for draw := range slices.Chunk(must(m.Sample(100, nil, 1)), 3) {
		assertNear(t, "the total", draw[2], draw[0]+draw[1], 1e-4)
	}
}

func TestFarOutliersSpoilNothing(t *testing.T) {
	row := func(rng *rand.Rand) []float64 { return []float64{rng.NormFloat64(), rng.NormFloat64()} }
	far := []float64{1e6, 0, 3, -1e12, -9999, -9999, 1e300, -1e300}
	for _, kind := range models.Kinds {
		a := small
		a.Kind = kind
		m := fit(a, makePlainColumns(2, 0), slices.Concat(generate(2000, 1, row), far[:6]), nil, 200)
		assertNear(t, kind+": the score of the bulk", meanScore(m, generate(4000, 2, row), nil), -2*normalEntropy, 0.1)
		assertFinite(t, kind+": the scores of the outliers", must(m.Score(far, nil)))
	}
}

func TestHeavyTails(t *testing.T) {
	row := func(rng *rand.Rand) []float64 { return []float64{rng.NormFloat64() / rng.NormFloat64()} }
	m := fit(models.Architecture{}, makePlainColumns(1, 0), generate(8000, 1, row), nil, 600)
	assertNear(t, "the score of Cauchy draws", meanScore(m, generate(40_000, 2, row), nil), -math.Log(4*math.Pi), 0.06)
}

func TestDeepAffineFlowTrains(t *testing.T) {
	const dim = 19
	row := func(rng *rand.Rand) []float64 {
		values := []float64{math.Exp(rng.NormFloat64())}
		for len(values) < dim {
			values = append(values, values[len(values)-1]+0.1*rng.NormFloat64())
		}
		return values
	}
	rows, deep := generate(1000, 1, row), models.Architecture{Kind: "realnvp", Layers: 32, Hidden: []int{16}}
	before, m := fit(deep, makePlainColumns(dim, 0), rows, nil, 1), fit(deep, makePlainColumns(dim, 0), rows, nil, 150)
	if gain := meanScore(m, rows, nil) - meanScore(before, rows, nil); !(gain > 30) {
		t.Errorf("training gained %v nats", gain)
	}
	assertFinite(t, "draws", must(m.Sample(1000, nil, 1)))
}

func TestOneColumnWithTwoPeaks(t *testing.T) {
	row := func(rng *rand.Rand) []float64 { return []float64{float64(8*rng.IntN(2)) + rng.NormFloat64()} }
	for _, kind := range models.Kinds {
		m := fit(models.Architecture{Kind: kind}, makePlainColumns(1, 0), generate(2000, 1, row), nil, 400)
		// The best normal scores 0.72 less.
		assertNear(t, kind+": the score", meanScore(m, generate(4000, 2, row), nil), -normalEntropy-math.Ln2, 0.08)
	}
}

func TestIntegersGetTheirProbabilities(t *testing.T) {
	shares := []float64{0.1, 0.6, 0.3}
	rows := generate(4000, 1, func(rng *rand.Rand) []float64 { return []float64{distuv.NewCategorical(shares, rng).Rand()} })
	rows[0], rows[1] = 0.5, 0.5
	m := fit(models.Architecture{}, models.Columns{Targets: []models.Column{{Name: "count", Lower: new(0.0), Upper: new(2.0)}}}, rows, nil, 1500)
	counts := map[float64]float64{}
	for _, v := range must(m.Sample(10_000, nil, 1)) {
		counts[v]++
	}
	if len(counts) != len(shares) {
		t.Errorf("drew %d different values", len(counts))
	}
	for k, score := range must(m.Score([]float64{0, 1, 2}, nil)) {
		assertNear(t, "the share of draws", counts[float64(k)]/10_000, shares[k], 0.03)
		assertNear(t, "the score", score, math.Log(shares[k]), 0.25)
	}
	assertClose(t, "a second score", must(m.Score(rows, nil)), must(m.Score(rows, nil)), 0)
}

func TestTextAndConstantConditions(t *testing.T) {
	means := []float64{-5, 20, 0}
	all := generate(3000, 1, func(rng *rand.Rand) []float64 {
		level := rng.IntN(3)
		return []float64{means[level] + rng.NormFloat64(), float64(level)}
	})
	var given []float64
	for _, level := range column(all, 1, 2) {
		given = append(given, level, 7)
	}
	for _, kind := range []string{"nsf", "maf", "planar"} {
		c := makePlainColumns(1, 2)
		c.Given[0].Levels = []string{"low", "high", "middle"}
		m := fit(models.Architecture{Kind: kind, Layers: 2}, c, column(all, 0, 2), given, 400)
		draws := must(m.Sample(2000, []float64{must(c.Given[0].Code("high")), 7}, 1))
		slices.Sort(draws)
		assertNear(t, kind+": the median", draws[1000], 20, 0.2)
		assertNear(t, kind+": the score", meanScore(m, column(all, 0, 2), given), -normalEntropy, 0.1)
	}
}

func TestDrawsStayWithinBounds(t *testing.T) {
	rows := generate(3000, 1, func(rng *rand.Rand) []float64 { return []float64{rng.Float64(), rng.ExpFloat64()} })
	copy(rows, []float64{0, 0, 1, 0})
	c := models.Columns{Targets: []models.Column{{Name: "share", Lower: new(0.0), Upper: new(1.0)}, {Name: "wait", Lower: new(0.0)}}}
	m := fit(small, c, rows, nil, 300)
	assertNear(t, "the score", meanScore(m, rows, nil), -1, 0.05)
	draws := must(m.Sample(50_000, nil, 1))
	if least, most := slices.Min(draws), slices.Max(column(draws, 0, 2)); least < 0 || most > 1 {
		t.Errorf("draws reach %v and %v", least, most)
	}
	if score := must(m.Score([]float64{0.5, -1e-9}, nil))[0]; !math.IsInf(score, -1) {
		t.Errorf("a row outside the bounds scores %v", score)
	}
}

func standardNormalTarget(y *gorgonia.Node) (*gorgonia.Node, error) {
	return gorgonia.Mul(must(gorgonia.Sum(must(gorgonia.Square(y)), 1)), gorgonia.NewConstant(-0.5))
}

// Without the log-determinant, the flow would collapse onto the mode.
func TestELBOFindsTheWidthOfItsTarget(t *testing.T) {
	for _, sticking := range []bool{false, true} {
		m := must(models.New(models.Config{Columns: makePlainColumns(2, 0), Layers: []models.Layer{Stretch{Start: 1.5}}, Float64: true}))
		g := gorgonia.NewGraph()
		flow, noise := m.Bind(g), newMatrixNode(g, "noise", make([]float64, 128), 2)
		x, logQ := mustPair(flow.Sample(noise, nil))
		allowed := 0.05
		if sticking {
			// This gradient has no noise at the answer, so it lands on it.
			logQ, allowed = must(flow.Detach().LogDensity(x, nil)), 1e-4
		}
		run(train.Task{Loss: must(losses.ELBO(x, logQ, standardNormalTarget, nil)), Weights: flow.Weights(), Noise: gorgonia.Nodes{noise}}, 1000, 64)
		assertNear(t, "the score at the mode", meanScore(m, []float64{0, 0}, nil), -math.Log(2*math.Pi), allowed)
	}
}
