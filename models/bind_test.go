package models_test

import (
	"io"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

// A twoFlowTask has two models of one architecture in one graph.
type twoFlowTask struct {
	train.Task
	models []*models.Model
	flows  []*models.Flow
}

func newTwoFlowTask(seed uint64) (task twoFlowTask) {
	g := gorgonia.NewGraph()
	x := newMatrixNode(g, "x", make([]float64, 2*16), 2)
	var terms gorgonia.Nodes
	for i := range uint64(2) {
		layers := []models.Layer{models.Coupling{Hidden: []int{4}}, models.Linear{}}
		model := newPerturbedModel(models.Config{Columns: makePlainColumns(2, 0), Layers: layers, Float64: true, Seed: seed + i}, 0.2)
		task.models, task.flows = append(task.models, model), append(task.flows, model.Bind(g))
		terms = append(terms, must(losses.Likelihood(must(task.flows[i].LogDensity(x, nil)), nil)))
	}
	task.Loss, task.Batches = must(gorgonia.Add(terms[0], terms[1])), []train.Batch{{Node: x, Data: drawNormals(2*64, "rows")}}
	task.Weights, task.Log = append(task.flows[0].Weights(), task.flows[1].Weights()...), &logrus.Logger{Out: io.Discard}
	return task
}

func (task twoFlowTask) run(t *testing.T, directory string, stepCount int) {
	settings := train.Defaults()
	settings.Train.Steps, settings.Train.BatchSize, settings.Optimizer.Average = stepCount, 16, 0
	must(train.Run(t.Context(), directory, task.Task, settings))
}

func assertSameScores(t *testing.T, name string, got, expected *models.Model) {
	t.Helper()
	rows := drawNormals(10, "test rows")
	assertClose(t, name, must(got.Score(rows, nil)), must(expected.Score(rows, nil)), 0)
}

func TestLoadReturnsTheFlowThatTheSectionNames(t *testing.T) {
	task, directory := newTwoFlowTask(1), t.TempDir()
	task.Sections = map[string]any{models.SectionName: task.models[1].WithOptions(models.InferenceOptions{}).Section()}
	task.models[1].Bind(gorgonia.NewGraph()) // where its weights have the default names
	task.run(t, directory, 5)
	assertSameScores(t, "the named flow", must(models.Load(directory)), task.models[1])
	assertSameScores(t, "the other flow", must(models.LoadSection(directory, "model1")), task.models[0])
}

func TestSeveralTrainedFlowsGetNumberedSections(t *testing.T) {
	task, directory := newTwoFlowTask(1), t.TempDir()
	task.run(t, directory, 5)
	if _, err := models.Load(directory); err == nil || !strings.Contains(err.Error(), `"model1" "model2"`) {
		t.Errorf("got %v, expected an error that lists the sections", err)
	}
	assertSameScores(t, "the first flow", must(models.LoadSection(directory, "model1")), task.models[0])
	assertSameScores(t, "the second flow", must(models.LoadSection(directory, "model2")), task.models[1])
}

func TestFrozenWeightsAreSavedAndResumed(t *testing.T) {
	directory := t.TempDir()
	trainLastLayer := func(seed uint64, stepCount int) twoFlowTask {
		task := newTwoFlowTask(seed)
		task.Weights = task.flows[1].Weights()[1:]
		task.run(t, directory, stepCount)
		assertSameScores(t, "the only trained flow", must(models.Load(directory)), task.models[1])
		return task
	}
	original, resumed := trainLastLayer(1, 5), trainLastLayer(7, 8)
	assertSameScores(t, "the frozen flow", resumed.models[0], original.models[0])
}
