package nn_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/metrics"
)

var errCrash = errors.New("crash")

// trainUntil runs a new task in path, and interrupts it or fails it without a save after stopStep.
func trainUntil(t *testing.T, path string, task train.Task, settings train.Settings, stopStep int, stopErr error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	task.Log, task.AfterStep = &logrus.Logger{Out: io.Discard}, func(stepCount int, _ float64) error {
		if stepCount != stopStep {
			return nil
		}
		cancel()
		return stopErr
	}
	directory, err := train.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer directory.Close()
	if _, err := directory.Train(ctx, task, settings); !errors.Is(err, stopErr) {
		t.Fatalf("stopping at step %d: %v", stopStep, err)
	}
}

func readRunFiles(path string, lastStep int) []byte {
	last, _ := os.ReadFile(checkpoints.Path(path, lastStep))
	best, _ := os.ReadFile(checkpoints.BestPath(path))
	table, _ := os.ReadFile(filepath.Join(path, metrics.CSVName))
	return slices.Concat(last, best, table)
}

// Each example has batch normalisation and dropout. Its run is stopped at every step.
func TestExamplesResumeExactlyFromAnyStep(t *testing.T) {
	const stepCount = 8
	for name, newTask := range map[string]func(train.Settings) train.Task{
		"autoencoder": newAutoencoderTask, "domain adaptation": newDomainAdaptationTask, "learned cost": newLearnedCostTask, "VAE": newVAETask,
	} {
		for _, batchesPerStep := range []int{1, 3} {
			settings := train.Defaults()
			settings.Train = train.LoopSettings{Steps: stepCount, BatchSize: 16, LogEvery: 2, ValidateEvery: 3}
			settings.Optimizer.LearningRate, settings.Optimizer.Average = 0.05, 0.3*float64(batchesPerStep-1)
			runUntil := func(path string, stopStep int, stopErr error) {
				task := newTask(settings)
				task.BatchesPerStep = batchesPerStep
				trainUntil(t, path, task, settings, stopStep, stopErr)
			}
			uninterrupted, interrupted := t.TempDir(), t.TempDir()
			runUntil(uninterrupted, stepCount, nil)
			for step := 1; step <= stepCount; step++ {
				if step%3 == 0 {
					runUntil(interrupted, step+1, errCrash)
				}
				runUntil(interrupted, step, nil)
			}
			if expected := readRunFiles(uninterrupted, stepCount); !bytes.Contains(expected, []byte("norm.running_var")) || !bytes.Equal(readRunFiles(interrupted, stepCount), expected) {
				t.Errorf("%s with %d batches per step: the files differ, or lack the running statistics", name, batchesPerStep)
			}
		}
	}
}
