package sinkhorn_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/objective/sinkhorn"
	"github.com/sinkflow/sinkflow/internal/run"
	"github.com/sinkflow/sinkflow/internal/run/runtest"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train/data"
	"github.com/sinkflow/sinkflow/train/metrics"
)

func trainPoints(t *testing.T, file string, overrides ...string) (curve, points []float64) {
	t.Helper()
	c, err := configs.Load(file, overrides...)
	if err != nil {
		t.Fatal(err)
	}
	dir, _, err := runtest.Train(t, c)
	if err != nil {
		t.Fatal(err)
	}
	curves, err := metrics.Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	table, err := data.Read(filepath.Join(dir, sinkhorn.PointsFile))
	if err != nil {
		t.Fatal(err)
	}
	return curves["loss"].Values, table.Matrix()
}

func TestPointExamplesFollowTheReference(t *testing.T) {
	type referenceRun struct {
		Losses []float64
		End    [][]float64 `json:"final_x"`
	}
	var reference struct{ Plan, Unrolled referenceRun }
	text, err := os.ReadFile("../../../losses/testdata/point_matching.json")
	if err != nil || json.Unmarshal(text, &reference) != nil {
		t.Fatal(err)
	}
	for name, expected := range map[string]referenceRun{"plan": reference.Plan, "unrolled": reference.Unrolled} {
		curve, points := trainPoints(t, "../../../configs/points_"+name+".yaml")
		if len(curve) != 100 || len(points) != 20 {
			t.Fatalf("%s: %d losses and %d coordinates", name, len(curve), len(points))
		}
		for i, loss := range curve {
			runtest.CheckNear(t, name+": a loss", loss, expected.Losses[i], 1e-6*expected.Losses[i])
		}
		for i, v := range slices.Concat(expected.End...) {
			runtest.CheckNear(t, name+": a coordinate", points[i], v, 1e-6)
		}
	}
}

func TestPointsReachTheDataInAnyUnits(t *testing.T) {
	dir := t.TempDir()
	config := filepath.Join(dir, "c.yaml")
	for file, text := range map[string]string{
		config:                      "data: {file: y.csv}\nmodel: {kind: points}\nloss: {kind: sinkhorn}",
		filepath.Join(dir, "y.csv"): "x\n1000\n5000\n12000\n",
	} {
		if err := os.WriteFile(file, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	_, points := trainPoints(t, config)
	slices.Sort(points)
	for i, expected := range []float64{1000, 5000, 12000} {
		runtest.CheckNear(t, "a point", points[i], expected, 100)
	}
}

func TestSinkhornKeysReachTheLoss(t *testing.T) {
	cloud := func(name string) tensor.Tensor {
		table, err := data.Read("../../../configs/points_" + name + ".csv")
		if err != nil {
			t.Fatal(err)
		}
		return tensor.New(tensor.WithShape(table.Rows(), 2), tensor.WithBacking(table.Matrix()))
	}
	for override, opts := range map[string][]losses.Option{
		"{}":                                  nil,
		"{epsilon: 0.3, cost: euclidean}":     {losses.WithEpsilon(0.3), losses.WithCost(losses.Euclidean)},
		"{relative_epsilon: 0.2}":             {losses.WithRelativeEpsilon(0.2)},
		"{unbalanced: 9, value: regularized}": {losses.WithUnbalanced(9), losses.WithValue(losses.Regularized)},
		"{tolerance: 0.5, storage: streamed}": {losses.WithTolerance(0.5), losses.WithStorage(losses.Streamed)},
	} {
		expected, err := losses.Solve(cloud("start"), cloud("target"), opts...)
		if err != nil {
			t.Fatal(err)
		}
		curve, _ := trainPoints(t, "../../../configs/points_plan.yaml", "train.steps=1", "loss=null", "loss.kind=sinkhorn", "loss="+override)
		runtest.CheckNear(t, override, curve[0], expected.Value, 1e-9*expected.Value)
	}
}

// The warm start makes each step depend on the potentials of the one before.
func TestPointsResumeExactly(t *testing.T) {
	c, err := configs.Load("../../../configs/points_plan.yaml", "loss=null", "loss.kind=sinkhorn", "train.steps=20", "checkpoint.every=10")
	if err != nil {
		t.Fatal(err)
	}
	directory, _, err := runtest.Train(t, c)
	pointsPath := filepath.Join(directory, sinkhorn.PointsFile)
	expected, readErr := os.ReadFile(pointsPath)
	if err = errors.Join(err, readErr, os.Remove(pointsPath), os.Remove(checkpoints.Path(directory, 20))); err != nil {
		t.Fatal(err)
	}
	if steps, _ := checkpoints.List(directory); len(steps) == 0 || steps[0] != 10 {
		t.Fatalf("the remaining checkpoints are %v, expected step 10 first", steps)
	}
	log, _ := test.NewNullLogger()
	if _, err := run.Resume(t.Context(), directory, nil, log); err != nil {
		t.Fatal(err)
	}
	if actual, err := os.ReadFile(pointsPath); err != nil || !bytes.Equal(actual, expected) {
		t.Errorf("the resumed run ends at\n%s, expected\n%s (%v)", actual, expected, err)
	}
}
