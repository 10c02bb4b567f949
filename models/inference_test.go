package models_test

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/models"
)

func conditionalModel(kind string) *models.Model {
	c := makePlainColumns(3, 1)
	list := append(must(models.Architecture{Kind: kind, Layers: 2, Hidden: []int{8}}.Build(&c)), Stretch{Start: 1})
	return newPerturbedModel(models.Config{Columns: c, Layers: list}, 0.1)
}

func TestARowIgnoresItsBatchAndOtherGoroutines(t *testing.T) {
	for _, kind := range models.Kinds {
		const n = 1300
		m, given := conditionalModel(kind), drawNormals(n, "given")
		draws := must(m.Sample(n, given, 3))
		scores := must(m.Score(draws, given))
		var callers sync.WaitGroup
		for _, k := range slices.Repeat([]int{0, 1, 2, 9, 100, 513, n}, 3) {
			callers.Go(func() {
				if !slices.Equal(must(m.Sample(k, given[:k], 3)), draws[:3*k]) {
					t.Errorf("%s: the first %d draws differ", kind, k)
				}
				if !slices.Equal(must(m.Score(draws[3*(n-k):], given[n-k:])), scores[n-k:]) {
					t.Errorf("%s: the last %d scores differ", kind, k)
				}
			})
		}
		callers.Wait()
	}
}

func TestOneRowOfConditionsServesAll(t *testing.T) {
	m := conditionalModel("maf")
	assertClose(t, "draws", must(m.Sample(700, []float64{2}, 1)), must(m.Sample(700, slices.Repeat([]float64{2}, 700), 1)), 0)
}

func TestStreamGivesTheDrawsOfSample(t *testing.T) {
	const n = 11_000
	m, calls := must(models.New(models.Config{Columns: makePlainColumns(100, 0)})), 0
	var streamed []float64
	mustSucceed(m.Stream(n, nil, 4, func(rows []float64) error {
		streamed, calls = append(streamed, rows...), calls+1
		return nil
	}))
	if calls < 2 || !slices.Equal(streamed, must(m.Sample(n, nil, 4))) {
		t.Errorf("%d values in %d calls differ from Sample's", len(streamed), calls)
	}
	stop := errors.New("stop")
	if err := m.Stream(n, nil, 4, func([]float64) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("actual %v", err)
	}
}

func TestTwoModelsShareAGraph(t *testing.T) {
	g, rows := gorgonia.NewGraph(), drawNormals(6, "rows")
	x := newMatrixNode(g, "x", rows, 2)
	for seed := range uint64(2) {
		m := newPerturbedModel(models.Config{Columns: makePlainColumns(2, 0), Layers: []models.Layer{models.Linear{}}, Float64: true, Seed: seed}, 0.3)
		assertClose(t, "scores", evaluateNodes(must(m.Bind(g).LogDensity(x, nil)))[0], must(m.Score(rows, nil)), 1e-12)
	}
}

func getError[T any](_ T, err error) error { return err }

func TestErrorsNameTheirCause(t *testing.T) {
	withLayer := func(l models.Layer) error {
		return getError(models.New(models.Config{Columns: makePlainColumns(2, 0), Layers: []models.Layer{l}}))
	}
	withTarget := func(c models.Column, values ...float64) error {
		if err := c.Fit(values); err != nil {
			return err
		}
		return getError(models.New(models.Config{Columns: models.Columns{Targets: []models.Column{c}}}))
	}
	m, g, c := conditionalModel("nsf"), gorgonia.NewGraph(), makePlainColumns(2, 0)
	flow, x, path := m.Bind(g), newMatrixNode(g, "x", make([]float32, 6), 3), filepath.Join(t.TempDir(), "model.safetensors")
	mustSucceed(m.Save(path))
	singular := models.Columns{Targets: c.Targets, Cholesky: [][]float64{{1}, {1, 0}}}

	for expected, err := range map[string]error{
		`column "a" is constant`:                      withTarget(models.Column{Name: "a"}, 2, 2),
		`column "a" is text`:                          withTarget(models.Column{Name: "a", Levels: []string{"x", "y"}}, 0, 1),
		`row 2, column "a": -1 is below`:              withTarget(models.Column{Name: "a", Lower: new(0.0)}, 1, -1),
		`row 1, column "a": NaN is not`:               withTarget(models.Column{Name: "a"}, math.NaN()),
		"the lower bound 1 must be below":             withTarget(models.Column{Lower: new(1.0), Upper: new(1.0)}, 1),
		"layer 1 (coupling): a hidden layer has 0":    withLayer(models.Coupling{Hidden: []int{0}}),
		"from 0 to 1, and 2 is not one":               withLayer(models.Coupling{Transformed: []int{2}}),
		"its spline has 1 bins":                       withLayer(models.Autoregressive{Bins: 1}),
		"the limit of 50000000 weights":               withLayer(models.Coupling{Hidden: []int{8192, 8192}}),
		"its Order has 1 indices for 2":               withLayer(models.Permutation{Order: []int{0}}),
		"it has 0 maps":                               withLayer(models.Planar{}),
		"row 2 of the Cholesky factor":                getError(models.New(models.Config{Columns: singular})),
		"0.5 degrees of freedom":                      getError(models.New(models.Config{Columns: c, Base: models.Base{DegreesOfFreedom: 0.5}})),
		`kind "glow" is not one of realnvp`:           getError(models.Architecture{Kind: "glow"}.Build(&c)),
		"has 1000000000 layers":                       getError(models.Architecture{Layers: 1e9}.Build(&c)),
		"4 values do not form complete rows":          getError(m.Score(make([]float64, 4), []float64{0})),
		"got 0 values for the model's 1 conditions":   getError(m.Sample(5, nil, 1)),
		"cannot draw -1 rows":                         getError(m.Sample(-1, []float64{0}, 1)),
		"too many to hold":                            getError(m.Sample(math.MaxInt, []float64{0}, 1)),
		`row 601, column "x1": NaN`:                   getError(m.Score(append(make([]float64, 1801), math.NaN(), 0), []float64{0})),
		`row 2, column "c0": +Inf`:                    getError(m.Sample(2, []float64{0, math.Inf(1)}, 1)),
		`"z" was not in the training data`:            getError(models.Column{Levels: []string{"x"}}.Code("z")),
		"the conditions are missing":                  getError(flow.LogDensity(x, nil)),
		"3 rows of conditions for 2 rows":             getError(flow.LogDensity(x, newMatrixNode(g, "c", make([]float32, 3), 1))),
		"the rows have 2 columns, but the model has":  getError(flow.LogDensity(newMatrixNode(g, "y", make([]float32, 4), 2), nil)),
		"the rows are float64, but the model is floa": getError(flow.LogDensity(newMatrixNode(g, "z", make([]float64, 6), 3), nil)),
		`unknown kind "stretch"`:                      getError(models.Load(path)),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected an error with %q", err, expected)
		}
	}
}
