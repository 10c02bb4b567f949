package train

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/numeric"
)

// What the trainer adds to a checkpoint. A tensor's name is a prefix and the
// name of its node. The values to use have no prefix.
const (
	stateSection    = "train"
	reservedPrefix  = "train/"
	bestPrefix      = reservedPrefix + "best/"
	iteratePrefix   = reservedPrefix + "iterate/" // the weights before averaging
	taskStatePrefix = reservedPrefix + "state/"   // followed by a key of Task.State
)

// saveCheckpoint syncs the metrics before it writes the checkpoint that depends on them, and prunes
// only after that. The best weights are written first too, unless the directory would then hold them
// without a checkpoint. Their file and the pruning are retried at the next save if they fail, as they
// do on Windows while a reader has the file open.
func (r *run[T]) saveCheckpoint() error {
	c, err := r.createStepCheckpoint()
	if err != nil {
		return err
	}
	if r.recorder != nil {
		if err := r.recorder.Sync(); err != nil {
			return err
		}
	}
	var bestErr error
	if r.Step > 0 {
		bestErr = r.saveBest()
	}
	if err := r.store.SaveStep(c); err != nil {
		return err
	}
	if r.Step == 0 {
		bestErr = r.saveBest()
	}
	r.lastSavedStep, r.lastSaveTime = r.Step, time.Now()
	r.log.WithField("step", r.Step).Debug("saved a checkpoint")
	for _, err := range []error{bestErr, r.store.Prune(r.Settings.Checkpoint.Keep)} {
		if err != nil {
			r.log.WithField("step", r.Step).Warnf("%v; the next save will try again", err)
		}
	}
	return nil
}

// saveBest makes the file of the best weights agree with the state.
func (r *run[T]) saveBest() (err error) {
	if !r.isBestUnsaved {
		return nil
	}
	var c *checkpoints.Checkpoint
	if r.Best != nil {
		if c, err = r.createCheckpoint(r.Best.Step, r.Best.Metrics); err != nil {
			return err
		}
		for _, v := range r.variables {
			if err := v.addTensors(c, map[string][]T{"": v.best}); err != nil {
				return err
			}
		}
	}
	err = r.store.SaveBest(c)
	r.isBestUnsaved = err != nil
	return err
}

// createCheckpoint returns a checkpoint with the task's sections and no tensors.
func (r *run[T]) createCheckpoint(step int, metrics map[string]float64) (*checkpoints.Checkpoint, error) {
	c := checkpoints.New(step)
	for name, section := range r.task.Sections {
		if err := c.SetSection(name, section); err != nil {
			return nil, err
		}
	}
	return c, c.SetSection(MetricsSection, metrics)
}

// createStepCheckpoint returns all the state of the run. It shares the run's memory.
func (r *run[T]) createStepCheckpoint() (*checkpoints.Checkpoint, error) {
	if err := r.stepper.Synchronize(); err != nil {
		return nil, err
	}
	c, err := r.createCheckpoint(r.Step, r.LatestMetrics)
	if err != nil {
		return nil, err
	}
	for _, v := range r.variables {
		values, err := v.getValue()
		if err != nil {
			return nil, err
		}
		byPrefix := map[string][]T{"": values, bestPrefix: v.best}
		if v.average != nil {
			byPrefix[""], byPrefix[iteratePrefix] = v.average, values
		}
		for name, values := range v.optimizerState {
			byPrefix[reservedPrefix+name+"/"] = values
		}
		if err := v.addTensors(c, byPrefix); err != nil {
			return nil, err
		}
	}
	for i := range r.Phases {
		r.Phases[i].Updates = r.stepper.phases[i].optimizer.Updates
	}
	if err := r.addTaskState(c); err != nil {
		return nil, err
	}
	return c, c.SetSection(stateSection, r.state)
}

// addTensors adds each non-nil slice to c, under its prefix and the node's name.
func (v *variable[T]) addTensors(c *checkpoints.Checkpoint, byPrefix map[string][]T) error {
	for _, prefix := range slices.Sorted(maps.Keys(byPrefix)) {
		name, values := prefix+v.node.Name(), byPrefix[prefix]
		if v.isTrained && slices.ContainsFunc(values, func(x T) bool { return !numeric.IsFinite(x) }) {
			return fmt.Errorf("at step %d, %q is %w, so it is not saved", c.Step, name, ErrNotFinite)
		}
		if values != nil {
			c.Tensors[name] = checkpoints.Tensor{Shape: v.node.Shape(), Data: values}
		}
	}
	return nil
}

// addTaskState stores the slices of Task.State in c, and its other entries in r.TaskState.
func (r *run[T]) addTaskState(c *checkpoints.Checkpoint) (err error) {
	r.TaskState = map[string]json.RawMessage{}
	for name, value := range r.task.State {
		if isFloatSlice(value) {
			c.Tensors[taskStatePrefix+name] = checkpoints.Tensor{Shape: []int{reflect.ValueOf(value).Len()}, Data: value}
		} else if r.TaskState[name], err = json.Marshal(value); err != nil {
			return fmt.Errorf("the State entry %q: %w", name, err)
		}
	}
	return nil
}

func isFloatSlice(value any) bool {
	switch value.(type) {
	case []float32, []float64:
		return true
	}
	return false
}
