package sinkhorn_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/internal/run/runtest"
	"github.com/sinkflow/sinkflow/models"
)

func TestMLPGeneratorLearnsAConditionalNormal(t *testing.T) {
	directory, table, source := t.TempDir(), "x,y\n", random.New(1, "rows", 0)
	for range 1000 {
		x := source.NormFloat64()
		table += fmt.Sprintln(x, ",", 10+2*x+source.NormFloat64())
	}
	if err := os.WriteFile(filepath.Join(directory, "t.csv"), []byte(table), 0o666); err != nil {
		t.Fatal(err)
	}
	text := []byte("{data: {file: t.csv, given: x}, model: {kind: mlp, hidden: [16]}, loss: {kind: sinkhorn}, train: {steps: 300, batch_size: 64}}")
	if _, err := configs.Parse("c.yaml", text, "loss.kind=likelihood"); err == nil || !strings.Contains(err.Error(), "mlp has no density") {
		t.Errorf("with the likelihood loss: got %v", err)
	}
	config, err := configs.Parse(filepath.Join(directory, "c.yaml"), text, "optimizer={learning_rate: 0.02, average: 0}")
	if err != nil {
		t.Fatal(err)
	}
	runDirectory, _, err := runtest.Train(t, config)
	if err != nil {
		t.Fatal(err)
	}
	model, err := models.Load(runDirectory)
	if err != nil {
		t.Fatal(err)
	}
	samples, err := model.Sample(4000, []float64{1}, 1)
	if err != nil {
		t.Fatal(err)
	}
	mean, standardDeviation := stat.MeanStdDev(samples, nil)
	runtest.CheckNear(t, "the mean given x = 1", mean, 12, 0.3)
	runtest.CheckNear(t, "the standard deviation", standardDeviation, 1, 0.25)
	if first, err := model.Sample(1, []float64{1}, 1); err != nil {
		t.Error(err)
	} else {
		runtest.CheckNear(t, "a single sample", first[0], samples[0], 1e-4)
	}
	if _, err := model.Score([]float64{12}, []float64{1}); err == nil || !strings.Contains(err.Error(), "has no density") {
		t.Errorf("scoring: got %v", err)
	}
}
