package nn_test

import (
	"math"
	"testing"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/cuda/cudatest"
	"github.com/sinkflow/sinkflow/train"
)

// The autoencoder's step is resident on the device. With two phases the optimisers stay on the host.
func TestRunsMoveBetweenDevices(t *testing.T) {
	driver := cudatest.RegisterInterpreter(t)
	for name, newTask := range map[string]func(train.Settings) train.Task{"autoencoder": newAutoencoderTask, "learned cost": newLearnedCostTask} {
		runOn := func(devices ...string) map[string]float64 {
			path, settings := t.TempDir(), train.Defaults()
			settings.Train.Steps, settings.Train.BatchSize = len(devices), 4
			for i, device := range devices {
				settings.Device = device
				task, launchCount := newTask(settings), driver.GetLaunchCount("Adam")
				task.Batches[0].HeldOut, task.Metrics = task.Batches[0].HeldOut.([]float64)[:8], nil
				trainUntil(t, path, task, settings, i+1, nil)
				if isResident := driver.GetLaunchCount("Adam") > launchCount; isResident != (device == "cuda" && len(task.Phases) == 0) {
					t.Errorf("%s on %s: the update ran on the device: %v", name, device, isResident)
				}
			}
			c, _, err := checkpoints.Newest(path)
			if err != nil {
				t.Fatal(err)
			}
			var state struct{ Accelerator string }
			if err := c.Section("train", &state); err != nil || (state.Accelerator != "") != (settings.Device == "cuda") {
				t.Errorf("%s on %s: saved the accelerator %q, %v", name, settings.Device, state.Accelerator, err)
			}
			result, _ := train.Inspect(c)
			return result.Metrics
		}
		actual, expected := runOn("cuda", "cpu", "cuda"), runOn("cpu", "cpu", "cpu")
		for _, metric := range []string{train.Loss, train.ValidationLoss} {
			if !(math.Abs(actual[metric]/expected[metric]-1) < 1e-3) {
				t.Errorf("%s: %s is %v, expected %v", name, metric, actual[metric], expected[metric])
			}
		}
	}
}
