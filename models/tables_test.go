package models_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
)

// A columnKind generates a column from a latent normal z. Its support lies on the
// grid first, first+step, ... last, in which a continuous value has the weight step.
type columnKind struct {
	name              string
	levels            []string
	newValue          func(z float64) float64
	first, last, step float64
}

var columnKinds = []columnKind{
	{"binary", nil, func(z float64) float64 { return float64(min(int(math.Abs(z)), 1)) }, 0, 1, 1},
	{"text", []string{"a", "b", "c"}, func(z float64) float64 { return float64(int(math.Abs(3*z)) % 3) }, 0, 2, 1},
	{"count", nil, func(z float64) float64 { return math.Round(z * z) }, 0, 40, 1},
	{"wide integer", nil, func(z float64) float64 { return math.Round(45 + 6*z) }, 0, 100, 1},
	{"constant", nil, func(float64) float64 { return 7 }, 7, 7, 1},
	{"continuous", nil, func(z float64) float64 { return math.Round(10*z) / 10 }, -8, 8, 0.1},
	{"zero-inflated", nil, func(z float64) float64 { return math.Round(10*max(z, 0)*(1+0.3*z)) / 10 }, 0, 16, 0.1},
}

// listSupport returns the possible cells of a column, and their quadrature weights.
func (k columnKind) listSupport(column models.Column) (values, weights []float64) {
	for i := range int(math.Round((k.last-k.first)/k.step)) + 1 {
		value, weight := math.Round(10*(k.first+float64(i)*k.step))/10, k.step
		if !column.HasCoordinate() || slices.Contains(column.PointMasses, value) {
			weight = 1
		}
		values, weights = append(values, value), append(weights, weight)
	}
	if column.Missing {
		return append(values, math.NaN()), append(weights, 1)
	}
	return values, weights
}

// newMixedModel returns a model with perturbed weights for dependent columns of the given kinds.
func newMixedModel(kinds []columnKind, givenCount int, rng *rand.Rand) (model *models.Model, targets, given []float64) {
	columns, missingRates := makePlainColumns(0, givenCount), make([]float64, len(kinds))
	for j, kind := range kinds {
		columns.Targets, missingRates[j] = append(columns.Targets, models.Column{Name: kind.name, Levels: kind.levels}), 0.2*float64(rng.IntN(2))
	}
	for range 300 {
		latent := rng.NormFloat64()
		given = append(given, slices.Repeat([]float64{latent}, givenCount)...)
		for j, kind := range kinds {
			if targets = append(targets, kind.newValue(0.6*latent+0.8*rng.NormFloat64())); rng.Float64() < missingRates[j] {
				targets[len(targets)-1] = math.NaN()
			}
		}
	}
	architecture := models.Architecture{Kind: models.Kinds[rng.IntN(5)], Layers: 2, Hidden: []int{6}}
	model = must(models.NewFromRows(models.Config{Columns: columns, Float64: true}, architecture, targets, given))
	for _, weight := range model.Bind(gorgonia.NewGraph()).Weights() {
		values := must(op.Floats[float64](weight.Value()))
		for i := range values {
			values[i] += 0.04 * rng.NormFloat64()
		}
	}
	return model, targets, given
}

func TestMixedTypesAreNormalizedAndDrawnInTheSupport(t *testing.T) {
	const drawCount, maxGridRows = 2000, 18_000
	for seed := range uint64(30) {
		rng, gridRows := rand.New(rand.NewPCG(seed, 1)), 1.0
		var kinds []columnKind
		for range 4 {
			kind := columnKinds[rng.IntN(len(columnKinds))]
			if size := (kind.last-kind.first)/kind.step + 2; gridRows*size <= maxGridRows {
				kinds, gridRows = append(kinds, kind), gridRows*size
			}
		}
		model, _, _ := newMixedModel(kinds, int(seed%2), rng)
		given, width := make([]float64, seed%2), len(kinds)

		grid, weights := [][]float64{nil}, []float64{1}
		for j, kind := range kinds {
			var nextGrid [][]float64
			var nextWeights []float64
			values, valueWeights := kind.listSupport(model.Columns().Targets[j])
			for i, row := range grid {
				for k, value := range values {
					nextGrid, nextWeights = append(nextGrid, append(slices.Clip(row), value)), append(nextWeights, weights[i]*valueWeights[k])
				}
			}
			grid, weights = nextGrid, nextWeights
		}
		var total, expectedScore float64
		for i, score := range must(model.Score(slices.Concat(grid...), given)) {
			if probability := weights[i] * math.Exp(score); probability > 0 {
				total, expectedScore = total+probability, expectedScore+probability*score
			}
		}
		// Only the rectangle rule for a continuous column has a visible error.
		tolerance := 2e-3
		if slices.ContainsFunc(kinds, func(k columnKind) bool { return k.step < 1 }) {
			tolerance = 0.02
		}
		if math.Abs(total-1) > tolerance {
			t.Errorf("seed %d: the probabilities sum to %v for %+v", seed, total, model.Columns().Targets)
		}

		draws, meanScore := must(model.Sample(drawCount, given, seed)), 0.0
		for i, v := range draws {
			kind := kinds[i%width]
			if math.IsNaN(v) && !model.Columns().Targets[i%width].Missing || v < kind.first && kind.first >= 0 || math.Abs(v-math.Round(v/kind.step)*kind.step) > 1e-9 {
				t.Fatalf("seed %d: drew %v for a %s column", seed, v, kind.name)
			}
		}
		for _, score := range must(model.Score(draws, given)) {
			meanScore += score / drawCount
		}
		if !(math.Abs(meanScore-expectedScore/total) < 0.15) {
			t.Errorf("seed %d: the draws have the mean score %v, but the scores imply %v", seed, meanScore, expectedScore/total)
		}
	}
}

func TestMixedModelGraphMatchesScoreAndSurvivesSaving(t *testing.T) {
	kinds := []columnKind{columnKinds[1], columnKinds[6], columnKinds[5]}
	model, targets, given := newMixedModel(kinds, 1, rand.New(rand.NewPCG(3, 1)))
	const n = 9
	targets, given = targets[:n*len(kinds)], given[:n]
	encoded, g := must(model.Encode[float64](targets, given, nil)), gorgonia.NewGraph()
	flow := model.Bind(g)
	logProbabilities := must(flow.LogProbability(newMatrixNode(g, "x", encoded.Targets, len(encoded.Targets)/n),
		newMatrixNode(g, "given", encoded.Given, len(encoded.Given)/n), newMatrixNode(g, "states", encoded.States, len(encoded.States)/n)))

	path, difference := filepath.Join(t.TempDir(), "model.safetensors"), 0.0
	mustSucceed(model.Save(path))
	scores := must(must(models.Load(path)).Score(targets, given))
	for i, logProbability := range evaluateNodes(logProbabilities)[0] {
		difference += (scores[i] - logProbability) / n
	}
	if math.Abs(difference-encoded.LogJacobian) > 1e-9 {
		t.Errorf("the scores exceed the graph's by %v, expected the log-Jacobian %v", difference, encoded.LogJacobian)
	}
	if prefix, all := must(model.Sample(3, given[:1], 5)), must(model.Sample(700, given[:1], 5)); fmt.Sprint(prefix) != fmt.Sprint(all[:len(prefix)]) {
		t.Errorf("a larger sample does not begin with %v", prefix)
	}
	weights := flow.Weights()
	if err := op.CheckGradient(must(losses.Likelihood(logProbabilities, nil)), 1e-5, weights[len(weights)-1]); err != nil {
		t.Error(err)
	}
}

func TestSharesThatSumToOneStayNonNegative(t *testing.T) {
	var rows []float64
	for rng := rand.New(rand.NewPCG(1, 1)); len(rows) < 900; {
		a, b, c := rng.ExpFloat64(), rng.ExpFloat64(), rng.ExpFloat64()
		rows = append(rows, a/(a+b+c), b/(a+b+c), c/(a+b+c))
	}
	model := must(models.NewFromRows(models.Config{Columns: makePlainColumns(3, 0)}, models.Architecture{Layers: 1}, rows, nil))
	for row := range slices.Chunk(must(model.Sample(2000, nil, 1)), 3) {
		if slices.Min(row) < 0 || math.Abs(row[0]+row[1]+row[2]-1) > 1e-9 {
			t.Fatalf("drew %v", row)
		}
	}
	if scores := must(model.Score([]float64{0.2, 0.3, 0.5, 0.2, 0.3, 0.4}, nil)); math.IsInf(scores[0], 0) || !math.IsInf(scores[1], -1) {
		t.Errorf("scores %v, expected a finite one and -Inf", scores)
	}
}

func TestFarConditionsNeedExtrapolate(t *testing.T) {
	model, _, _ := newMixedModel(columnKinds[5:6], 1, rand.New(rand.NewPCG(1, 1)))
	must(model.Sample(1, []float64{4}, 1))
	if _, err := model.Sample(1, []float64{20}, 1); err == nil || !strings.Contains(err.Error(), "far outside its training range") {
		t.Errorf("a far condition gave the error %v", err)
	}
	must(model.WithOptions(models.InferenceOptions{Extrapolate: true}).Sample(1, []float64{20}, 1))
}

func TestNilAndZeroModelsAndColumnsReturnErrors(t *testing.T) {
	errs := []error{
		must(models.New(models.Config{Columns: makePlainColumns(1, 0)})).Stream(1, nil, 1, nil),
		getError(models.NewFromRows(models.Config{}, models.Architecture{}, nil, nil)),
		getError(models.NewFromRows(models.Config{Columns: makePlainColumns(1, 0)}, models.Architecture{}, nil, nil)),
		getError((*models.Flow)(nil).LogProbability(nil, nil, nil)), (*models.Column)(nil).Fit(nil),
	}
	for _, m := range []*models.Model{nil, {}} {
		m = m.WithOptions(models.InferenceOptions{})
		errs = append(errs, getError(m.Score(nil, nil)), getError(m.Sample(1, nil, 1)), m.Stream(1, nil, 1, nil), getError(m.Encode[float32](nil, nil, nil)))
		if m.Size()+len(m.Layers())+len(m.Columns().Targets) != 0 || m.Dtype().Size() != 4 {
			t.Error("an uninitialized model is not empty")
		}
	}
	for _, c := range []*models.Columns{nil, {}} {
		_, _, err := c.Unscale(nil)
		errs = append(errs, err, c.FitTies(nil), getError(models.EncodeTargets[float32](c, nil, nil, nil)), models.EncodeGiven[float32](c, nil, nil))
	}
	if i := slices.Index(errs, nil); i >= 0 {
		t.Errorf("call %d returned no error", i)
	}
}
