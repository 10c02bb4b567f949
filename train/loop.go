package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/binding"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/train/metrics"
)

// maxConsecutiveSkippedSteps is the number of consecutive non-finite steps at which a run fails.
// In a short run, more than half of the steps is enough.
const maxConsecutiveSkippedSteps = 25

// A run is one call of Directory.Train.
type run[T kernel.Float] struct {
	state
	task      Task
	stepper   *stepper[T]
	variables []*variable[T]
	evaluator *heldOutEvaluator[T] // nil without held-out rows
	store     checkpoints.Store
	log       *logrus.Logger
	recorder  *metrics.Recorder
	progress  *progressReporter

	isBestUnsaved bool
	lastSavedStep int
	lastSaveTime  time.Time
}

func runTask[T kernel.Float](ctx context.Context, root *os.Root, task Task, settings Settings) (Result, error) {
	startTime := time.Now()
	r, err := newRun[T](root, task, settings)
	if err != nil {
		return Result{}, err
	}
	defer func() {
		r.stepper.inputs.enterInferenceMode()
		_ = r.stepper.device.Close() // All results have been downloaded, or an error is being returned.
	}()
	if err := r.startOrResume(); err != nil {
		return Result{}, err
	}
	status := r.getStatus()
	if status == Interrupted {
		if status, err = r.runSteps(ctx, startTime); err != nil {
			return Result{}, err
		}
	}
	if err := cmp.Or(r.saveBest(), r.loadFinalValues()); err != nil {
		return Result{}, err
	}
	result := r.getResult()
	result.Status = status
	logResult(r.log, result, time.Since(startTime))
	return result, nil
}

func newRun[T kernel.Float](root *os.Root, task Task, settings Settings) (r *run[T], err error) {
	r = &run[T]{task: task, store: checkpoints.Store{Root: root}, log: cmp.Or(task.Log, logrus.StandardLogger())}
	sections, frozen, err := binding.Resolve(task.Loss.Graph(), task.listWeights(), task.Sections)
	if err != nil {
		return nil, err
	}
	r.task.Sections = sections
	if r.stepper, err = newStepper[T](task, settings); err != nil {
		return nil, err
	}
	if r.variables, err = listVariables(r.stepper.phases, slices.Concat(task.Buffers, frozen)); err != nil {
		return nil, err
	}
	r.state = state{Settings: settings, Fingerprint: task.Fingerprint, LatestMetrics: map[string]float64{}, ExtraBatchesPerStep: r.stepper.batchesPerStep - 1}
	if r.Fingerprint == "" {
		r.Fingerprint = r.stepper.inputs.batcher.computeFingerprint()
	}
	if len(task.Phases) > 0 {
		for _, p := range r.stepper.phases {
			r.Phases = append(r.Phases, phaseState{Name: p.Name, Optimizer: *p.Optimizer})
		}
	}
	return r, nil
}

// loadFinalValues leaves the values to use in the nodes.
func (r *run[T]) loadFinalValues() error {
	err := r.stepper.Synchronize()
	for _, v := range r.variables {
		if v.best != nil {
			err = cmp.Or(err, v.setValue(v.best))
		} else if v.average != nil {
			err = cmp.Or(err, v.setValue(v.average))
		}
	}
	return err
}

// runSteps takes steps until the run is done, ctx ends or the time limit passes.
func (r *run[T]) runSteps(ctx context.Context, startTime time.Time) (status Status, err error) {
	if r.recorder, err = metrics.Open(r.store.Root, r.listMetricNames(), r.Step); err != nil {
		return "", err
	}
	r.progress = newProgressReporter(r.log, r.Step, r.Settings.Train.Steps)
	defer func() {
		r.progress.close()
		err = cmp.Or(err, r.recorder.Close())
	}()
	for limit := r.Settings.Train.TimeLimit; r.getStatus() == Interrupted && ctx.Err() == nil; {
		if err := r.runIteration(); err != nil {
			return "", err
		}
		if limit > 0 && time.Since(startTime) >= limit && r.getStatus() == Interrupted {
			status = TimedOut
			break
		}
	}
	if r.lastSavedStep != r.Step {
		err = r.saveCheckpoint()
	}
	return cmp.Or(status, r.getStatus()), err
}

// runIteration takes one step, and then records, validates and saves if that is due.
func (r *run[T]) runIteration() error {
	loop, checkpoint, nextStep := &r.Settings.Train, &r.Settings.Checkpoint, r.Step+1
	isLast := nextStep == loop.Steps
	isValidated := r.task.hasValidation() && (isLast || nextStep%loop.ValidateEvery == 0)
	isRecorded := isValidated || isLast || nextStep%loop.LogEvery == 0
	if err := r.takeStep(isRecorded && len(r.task.Watch) > 0); err != nil {
		return err
	}
	if isRecorded {
		if err := r.recordMetrics(isValidated); err != nil {
			return err
		}
	}
	now := time.Now()
	r.progress.updateBar(r.Step, now)
	isSaveDue := checkpoint.Every > 0 && r.Step%checkpoint.Every == 0 || checkpoint.Interval > 0 && now.Sub(r.lastSaveTime) >= checkpoint.Interval
	if isSaveDue && r.ConsecutiveSkippedSteps == 0 { // Weights on which steps fail must not cause good ones to be pruned.
		return r.saveCheckpoint()
	}
	return nil
}

func (r *run[T]) takeStep(observeAll bool) error {
	loss, err := r.stepper.takeStep(r.Step, observeAll)
	r.Step++
	if errors.Is(err, ErrNotFinite) {
		return r.skipStep(err)
	}
	if err == nil {
		r.Updates, r.ConsecutiveSkippedSteps = r.Updates+1, 0
		r.Means.addStep(loss, r.stepper.phases[0].optimizer.GradientNorm())
		for i := 1; i < len(r.Phases); i++ {
			r.Phases[i].Means.addStep(r.stepper.phases[i].meanLoss, r.stepper.phases[i].optimizer.GradientNorm())
		}
		if r.task.AfterStep != nil {
			if err = r.stepper.Synchronize(); err == nil {
				err = r.task.AfterStep(r.Step, loss)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("step %d: %w", r.Step, err)
	}
	return nil
}

// skipStep counts a non-finite step, and returns an error if the run has diverged.
func (r *run[T]) skipStep(cause error) error {
	if r.ConsecutiveSkippedSteps++; r.ConsecutiveSkippedSteps < min(maxConsecutiveSkippedSteps, r.Settings.Train.Steps/2+1) {
		if skippedCount := r.Step - r.Updates; skippedCount&(skippedCount-1) == 0 { // at powers of two
			r.log.WithFields(logrus.Fields{"step": r.Step, SkippedSteps: skippedCount}).Warnf("skipped a step: %v", cause)
		}
		return nil
	}
	advice := "try a lower optimizer.learning_rate, a lower optimizer.clip_norm or some optimizer.warmup, from an earlier checkpoint or in a new run"
	if r.Updates == 0 {
		advice = "no step has succeeded, so look for extreme values in the data, and for a log, root or division that fails at the initial weights"
	} else if r.task.Loss.Dtype() == tensor.Float32 {
		advice += "; or try float64"
	}
	return fmt.Errorf("steps %d to %d all failed (%w): %s", r.Step-r.ConsecutiveSkippedSteps+1, r.Step, cause, advice)
}

func (r *run[T]) listMetricNames() []string {
	names := []string{Loss}
	for _, p := range r.task.Phases {
		names = append(names, p.Name+phaseLossSuffix)
	}
	if r.evaluator != nil {
		names = append(names, r.evaluator.metricNames...)
	} else if r.task.Validate != nil {
		names = append(names, ValidationLoss)
	}
	return append(append(names, LearningRate, GradientNorm, SkippedSteps), slices.Sorted(maps.Keys(r.task.Watch))...)
}

// recordMetrics writes a row of metrics. Values that are not finite are left out.
func (r *run[T]) recordMetrics(withValidation bool) error {
	row := map[string]float64{LearningRate: r.stepper.phases[0].optimizer.Rate(), SkippedSteps: float64(r.Step - r.Updates)}
	if r.Means.Count > 0 {
		row[Loss], row[GradientNorm] = r.Means.Loss, r.Means.GradientNorm
		for i := 1; i < len(r.Phases); i++ {
			p := &r.Phases[i]
			row[p.Name+phaseLossSuffix], p.Means = p.Means.Loss, runningMeans{}
		}
	}
	r.Means = runningMeans{}
	if len(r.task.Watch) > 0 && r.stepper.observer.HasBoundValues() { // It has none if an op failed.
		if err := r.stepper.Synchronize(); err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(r.task.Watch)) {
			if value := r.task.Watch[name](); numeric.IsFinite(value) {
				row[name] = value
			}
		}
	}
	if withValidation {
		if err := r.validate(row); err != nil {
			return err
		}
	}
	maps.Copy(r.LatestMetrics, row)
	r.progress.reportMetrics(r.Step, row, r.LatestMetrics)
	return r.recorder.Record(r.Step, row)
}
