package models_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/models"
)

func TestNilAndZeroArgumentsReturnErrors(t *testing.T) {
	model := must(models.New(models.Config{Columns: makePlainColumns(2, 0), Layers: []models.Layer{models.Linear{}}}))
	g, path := gorgonia.NewGraph(), filepath.Join(t.TempDir(), "model.safetensors")
	x := newMatrixNode(g, "x", make([]float32, 4), 2)
	expectError := func(expected string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
	expectFlowErrors := func(expected string, flow *models.Flow) {
		t.Helper()
		_, err := flow.Detach().LogDensity(x, nil)
		expectError(expected, err)
		_, _, err = flow.Sample(x, nil)
		expectError(expected, err)
	}
	for _, invalid := range []*models.Model{nil, {}} {
		expectError("not initialized", invalid.Save(path))
		expectError("not initialized", getError(json.Marshal(invalid.Section())))
		expectFlowErrors("not initialized", invalid.Bind(g))
	}
	for _, flow := range []*models.Flow{nil, {}} {
		expectFlowErrors("not bound", flow)
		_, _, err := flow.Unscale(x, nil)
		expectError("not bound", err)
		if len(flow.Weights()) > 0 {
			t.Error("an unbound flow has weights")
		}
	}
	expectFlowErrors("graph passed to Bind is nil", model.Bind(nil))
	expectFlowErrors("not in the graph", model.Bind(gorgonia.NewGraph()))
	expectError("rows are missing", getError(model.Bind(g).LogDensity(nil, nil)))
	expectError("columns are nil", getError(models.Architecture{}.Build(nil)))
	expectError("at least one target", getError(models.Architecture{}.Build(&models.Columns{})))
	expectError("checkpoint is nil", getError(models.FromCheckpoint(nil)))
	expectError("layer 1 is nil", getError(models.New(models.Config{Columns: makePlainColumns(1, 0), Layers: []models.Layer{(*Stretch)(nil)}})))
	models.Base{DegreesOfFreedom: 3}.Adapt(nil)

	mustSucceed(model.Save(path))
	must(models.Load(path, nil, (*Stretch)(nil)))
	for _, layer := range []models.Layer{models.Coupling{}, models.Autoregressive{}, models.Planar{}, models.Radial{}, models.Linear{}, models.Permutation{}} {
		_, _, err := layer.Apply(models.ToBase, nil, nil, nil)
		expectError("rows are missing", err)
		_, _, err = layer.Apply(models.ToBase, x, nil, gorgonia.Nodes{nil})
		expectError("", err)
		_, _ = layer.Weights(0, 0) // must not panic
	}
}

func TestBindingTwiceReturnsTheSameNodes(t *testing.T) {
	model, g := must(models.New(models.Config{Columns: makePlainColumns(2, 0), Layers: []models.Layer{models.Linear{}}})), gorgonia.NewGraph()
	if first, second := model.Bind(g).Weights(), model.Bind(g).Weights(); first[0] != second[0] {
		t.Errorf("the weights are %v and %v", first, second)
	}
}
