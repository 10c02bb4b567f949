package train

import (
	"encoding/json"
	"maps"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/train/optim"
)

// MetricsSection names the section of a checkpoint that maps the name of each
// metric to its value for the checkpoint's weights.
const MetricsSection = "metrics"

// The names of the metrics that the trainer records.
const (
	Loss           = "loss"            // the mean since the row before
	ValidationLoss = "validation_loss" // see Task.Validate
	LearningRate   = "learning_rate"
	GradientNorm   = "gradient_norm" // the mean since the row before, unclipped
	SkippedSteps   = "skipped_steps" // steps so far that were not finite
)

// phaseLossSuffix follows the name of a phase in the name of its metric.
const phaseLossSuffix = "_loss"

// Status says why a run stopped.
type Status string

// The reasons to stop.
const (
	Finished     Status = "finished"      // it reached the last step
	StoppedEarly Status = "stopped_early" // validation stopped improving
	Interrupted  Status = "interrupted"   // its context ended, or it is still under way
	TimedOut     Status = "timed_out"     // it reached the time limit
)

// Result is the status of a run.
type Result struct {
	Status Status
	// Step is the number of steps taken.
	Step int
	// BestStep is the step of the weights to use: that of the lowest validation
	// loss, or else Step.
	BestStep int
	// Metrics are those recorded at BestStep, or else the latest.
	Metrics map[string]float64
	// Fingerprint identifies the data that the run was trained on.
	Fingerprint string
}

// Done reports whether the run has nothing left to do.
func (r Result) Done() bool { return r.Status == Finished || r.Status == StoppedEarly }

// Inspect returns the status of a run when it saved c, which must not be its best
// weights: those come without the state of the trainer.
func Inspect(c *checkpoints.Checkpoint) (Result, error) {
	var s state
	err := c.Section(stateSection, &s)
	return s.getResult(), err
}

// state is all that the loop keeps between steps, besides tensors.
type state struct {
	Settings    Settings `json:"settings"`
	Fingerprint string   `json:"fingerprint"`
	Step        int      `json:"step"`
	// Updates counts the steps that were not skipped.
	Updates int `json:"updates"`
	// ConsecutiveSkippedSteps is reset by each successful step.
	ConsecutiveSkippedSteps int          `json:"streak"`
	Means                   runningMeans `json:"window"`
	// LatestMetrics holds the last recorded value of each metric.
	LatestMetrics        map[string]float64 `json:"latest"`
	Best                 *bestValidation    `json:"best"`
	ValidationsSinceBest int                `json:"stale"`

	// Accelerator is the model of the GPU in use, or empty for the CPU.
	Accelerator string `json:"accelerator,omitempty"`
	// ExtraBatchesPerStep is Task.BatchesPerStep minus 1.
	ExtraBatchesPerStep int `json:"extra_batches_per_step,omitempty"`
	// Phases is empty unless the task has several. The first is that of Task.Loss.
	Phases []phaseState `json:"phases,omitempty"`
	// TaskState holds the entries of Task.State that are not slices.
	TaskState map[string]json.RawMessage `json:"state,omitempty"`
}

type phaseState struct {
	Name      string         `json:"name"`
	Optimizer optim.Settings `json:"optimizer"`
	// Updates can exceed that of the run, which does not count a step in which a later phase failed.
	Updates int          `json:"updates"`
	Means   runningMeans `json:"window,omitzero"`
}

// describePhases returns the name and the kind of optimiser of each of Task.Phases.
func (s *state) describePhases() (descriptions []string) {
	for i := 1; i < len(s.Phases); i++ {
		descriptions = append(descriptions, s.Phases[i].Name+": "+string(s.Phases[i].Optimizer.Kind))
	}
	return descriptions
}

// runningMeans holds means over the steps since the last row of metrics.
type runningMeans struct {
	Count        int     `json:"count"`
	Loss         float64 `json:"loss"`
	GradientNorm float64 `json:"gradient_norm"`
}

func (w *runningMeans) addStep(loss, gradientNorm float64) {
	w.Count++
	n := float64(w.Count)
	w.Loss += loss/n - w.Loss/n
	w.GradientNorm += gradientNorm/n - w.GradientNorm/n
}

type bestValidation struct {
	Step    int                `json:"step"`
	Metrics map[string]float64 `json:"metrics"`
}

// getStatus is Interrupted as long as there are steps to take.
func (s *state) getStatus() Status {
	switch loop := s.Settings.Train; {
	case s.Step >= loop.Steps:
		return Finished
	case loop.Patience > 0 && s.ValidationsSinceBest >= loop.Patience:
		return StoppedEarly
	}
	return Interrupted
}

func (s *state) getResult() Result {
	if s.Best != nil {
		return Result{s.getStatus(), s.Step, s.Best.Step, maps.Clone(s.Best.Metrics), s.Fingerprint}
	}
	return Result{s.getStatus(), s.Step, s.Step, maps.Clone(s.LatestMetrics), s.Fingerprint}
}
