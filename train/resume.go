package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/op"
)

func (r *run[T]) resumeFrom(c *checkpoints.Checkpoint) error {
	saved, path := state{LatestMetrics: map[string]float64{}}, r.store.Root.Name()
	if err := c.Section(stateSection, &saved); err != nil {
		return err
	}
	if expectedPath := checkpoints.Path(path, c.Step); c.Path != expectedPath {
		return fmt.Errorf("checkpoint %s contains step %d, which does not match its file name; rename it to %s", c.Path, c.Step, expectedPath)
	}
	if saved.Fingerprint != r.Fingerprint {
		return fmt.Errorf("the data has changed since %s began (it was %s, and is %s): restore it, or start a new run from this one's weights", path, saved.Fingerprint, r.Fingerprint)
	}
	if err := r.reconcileSettings(&saved); err != nil {
		return err
	}
	if err := r.openDevice(&saved); err != nil {
		return err
	}
	r.stepper.phases[0].optimizer.Updates = saved.Updates
	for i := range saved.Phases {
		r.stepper.phases[i].optimizer.Updates, saved.Phases[i].Optimizer = saved.Phases[i].Updates, r.Phases[i].Optimizer
	}
	saved.Settings, saved.Accelerator = r.Settings, r.Accelerator
	r.state = saved
	if err := r.restoreVariables(c); err != nil {
		return fmt.Errorf("the model is not the one that the run began with: %w", err)
	}
	if err := r.restoreTaskState(c); err != nil {
		return err
	}
	if r.getStatus() == Interrupted {
		r.log.WithFields(r.getLogFields()).WithField("step", r.Step).Info("resuming")
	}
	return nil
}

// immutableKeys are the settings that the saved state depends on.
var immutableKeys = []string{"seed", "optimizer.kind", "train.batch_size", "BatchesPerStep", "Phases"}

// reconcileSettings logs each changed setting, or refuses those that cannot change.
func (r *run[T]) reconcileSettings(saved *state) (err error) {
	changes := listChanges("", reflect.ValueOf(saved.Settings), reflect.ValueOf(r.Settings))
	if saved.ExtraBatchesPerStep != r.ExtraBatchesPerStep {
		changes = append(changes, settingChange{"BatchesPerStep", saved.ExtraBatchesPerStep + 1, r.ExtraBatchesPerStep + 1})
	}
	if before, after := saved.describePhases(), r.describePhases(); !slices.Equal(before, after) {
		changes = append(changes, settingChange{"Phases", before, after})
	} else {
		for i := 1; i < len(r.Phases); i++ {
			changes = append(changes, listChanges(r.Phases[i].Name+".optimizer.", reflect.ValueOf(saved.Phases[i].Optimizer), reflect.ValueOf(r.Phases[i].Optimizer))...)
		}
	}
	for _, c := range changes {
		if slices.Contains(immutableKeys, c.key) {
			err = errors.Join(err, fmt.Errorf("%s cannot change on resume (from %v to %v): start a new run from this one's weights", c.key, c.from, c.to))
		}
	}
	stepCount := r.Settings.Train.Steps
	if stepCount < saved.Step {
		err = errors.Join(err, fmt.Errorf("train.steps is %d, but the run has taken %d already", stepCount, saved.Step))
	}
	if err != nil {
		return err
	}
	for _, c := range changes {
		r.log.WithFields(logrus.Fields{"key": c.key, "from": fmt.Sprint(c.from), "to": fmt.Sprint(c.to)}).Info("changed a setting")
	}
	if saved.getStatus() == StoppedEarly && stepCount > saved.Settings.Train.Steps {
		saved.ValidationsSinceBest = 0 // Raising train.steps is a request to continue.
	}
	return nil
}

// A settingChange is one setting that differs from a checkpoint's.
type settingChange struct {
	key      string
	from, to any
}

// listChanges lists the fields in which two structs of settings differ.
func listChanges(keyPrefix string, from, to reflect.Value) (changes []settingChange) {
	for i := range from.NumField() {
		key, before, after := keyPrefix+from.Type().Field(i).Tag.Get("yaml"), from.Field(i), to.Field(i)
		if before.Kind() == reflect.Struct {
			changes = append(changes, listChanges(key+".", before, after)...)
		} else if !before.Equal(after) {
			changes = append(changes, settingChange{key, before.Interface(), after.Interface()})
		}
	}
	return changes
}

func (r *run[T]) restoreVariables(c *checkpoints.Checkpoint) error {
	for name := range c.Tensors {
		isKnown := slices.ContainsFunc(r.variables, func(v *variable[T]) bool { return v.node.Name() == name })
		if !isKnown && !strings.HasPrefix(name, reservedPrefix) {
			return fmt.Errorf("it lacks the weight %q", name)
		}
	}
	for _, v := range r.variables {
		if v.isTrained || v.hasTensor(c, "") {
			if err := v.restore(c, r.Best != nil); err != nil {
				return err
			}
			continue
		}
		r.log.WithField("node", v.node.Name()).Warn("the checkpoint lacks a frozen weight or a buffer, which keeps its current value")
		if values, err := v.getValue(); err != nil {
			return err
		} else if r.Best != nil {
			v.best = slices.Clone(values)
		}
	}
	return nil
}

// restore reads all copies of v from c. Averaging may have been turned on or off since c was saved.
func (v *variable[T]) restore(c *checkpoints.Checkpoint, hasBest bool) error {
	valuePrefix, destinations := "", map[string][]T{}
	if v.hasTensor(c, iteratePrefix) {
		valuePrefix = iteratePrefix
	}
	if err := v.loadValue(c, valuePrefix); err != nil {
		return err
	}
	if v.average != nil {
		destinations[""] = v.average
	}
	if hasBest {
		v.best = make([]T, op.Size(v.node.Shape()))
		destinations[bestPrefix] = v.best
	}
	for name, values := range v.optimizerState {
		destinations[reservedPrefix+name+"/"] = values
	}
	for prefix, destination := range destinations {
		if err := v.readTensor(c, prefix, destination); err != nil {
			return err
		}
	}
	return nil
}

// restoreTaskState reads the entries of Task.State. One that c lacks keeps its value.
func (r *run[T]) restoreTaskState(c *checkpoints.Checkpoint) (err error) {
	for name, destination := range r.task.State {
		tensorName := taskStatePrefix + name
		if _, isTensor := c.Tensors[tensorName]; !isTensor && r.TaskState[name] == nil {
			r.log.WithField("name", name).Warn("the checkpoint lacks a State entry, which keeps its current value")
			continue
		}
		switch destination := destination.(type) {
		case []float32:
			err = checkpoints.Read(c, tensorName, []int{len(destination)}, destination)
		case []float64:
			err = checkpoints.Read(c, tensorName, []int{len(destination)}, destination)
		default:
			if target := reflect.ValueOf(destination).Elem(); target.Kind() == reflect.Map {
				target.Clear() // json.Unmarshal would keep its entries.
			}
			err = json.Unmarshal(r.TaskState[name], destination)
		}
		if err != nil {
			return fmt.Errorf("the State entry %q: %w", name, err)
		}
	}
	return nil
}
