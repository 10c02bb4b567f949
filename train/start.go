package train

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/engine"
	"github.com/sinkflow/sinkflow/internal/op"
)

// startOrResume initialises the run and saves at once, so that the directory holds the settings in
// force and the best weights that go with them, whatever a crash had left.
func (r *run[T]) startOrResume() error {
	for _, name := range engine.ListStatefulOps(r.task.Loss.Graph()) {
		r.log.Warnf("checkpoints cannot hold the state of %s, so a reload or a resume will differ; use package nn or Task.Noise", name)
	}
	r.task.State = maps.Collect(maps.All(r.task.State)) // a copy that is not nil
	for name, state := range op.CollectState[T](r.task.Loss.Graph()) {
		r.task.State[name] = state
	}
	c, skipped, err := r.store.LoadNewest()
	if errors.Is(err, checkpoints.ErrNone) {
		err = r.startNewRun()
	} else if err == nil {
		for _, loadErr := range skipped {
			r.log.Warnf("%v; using an earlier checkpoint", loadErr)
		}
		err = r.resumeFrom(c)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(r.store.CleanUp(r.Step), atomicfile.RemoveTemporaryFiles(r.store.Root, ".")); err != nil {
		return err
	}
	r.isBestUnsaved = true
	if err := r.saveCheckpoint(); err != nil || r.task.OnStart == nil {
		return err
	}
	return r.task.OnStart()
}

// openDevice opens the device of the settings, and records it. Under "auto" a resumed run stays on
// the kind of device in saved, which is nil for a new run, because devices round differently.
func (r *run[T]) openDevice(saved *state) (err error) {
	s := r.stepper
	// Feed and AfterStep may read and change the weights, which would cost a transfer in every step.
	preferGPU := s.canBeResident && r.task.Feed == nil && r.task.AfterStep == nil && s.phases[0].program.IsFasterOnAccelerator(r.Settings.Train.Steps)
	if saved != nil && saved.Settings.Device == r.Settings.Device {
		preferGPU = saved.Accelerator != ""
	}
	if err := s.openDevice(r.Settings.Device, preferGPU); err != nil {
		return err
	}
	if s.device != nil {
		r.Accelerator = s.device.Accelerator().Model()
		for _, p := range s.phases {
			if names := p.program.ListHostOps(); len(names) > 0 {
				r.log.WithField("ops", strings.Join(names, ", ")).Info("these ops have no GPU form and run on the host")
			}
		}
	}
	if saved != nil && saved.Accelerator != r.Accelerator {
		r.log.WithFields(logrus.Fields{"from": describeAccelerator(saved.Accelerator), "to": describeAccelerator(r.Accelerator)}).Info("changed the device")
	}
	if r.task.hasHeldOutRows() {
		r.evaluator, err = newHeldOutEvaluator(r.task, s)
	}
	return err
}

func describeAccelerator(model string) string {
	if model == "" {
		return backend.CPU
	}
	return model
}

func (r *run[T]) getLogFields() logrus.Fields {
	fields := logrus.Fields{"run": r.store.Root.Name(), "steps": r.Settings.Train.Steps, "device": r.stepper.device.Name()}
	if r.Accelerator != "" {
		fields["gpu"] = r.Accelerator
	}
	return fields
}

func (r *run[T]) startNewRun() error {
	if _, err := r.store.Root.Stat(checkpoints.BestPath("")); err == nil {
		return fmt.Errorf("%s holds best weights but no checkpoint to resume from: start a new run from them", r.store.Root.Name())
	}
	if err := r.openDevice(nil); err != nil {
		return err
	}
	r.log.WithFields(r.getLogFields()).Info("training")
	if r.task.Start != nil {
		if err := r.loadInitialValues(r.task.Start); err != nil {
			return fmt.Errorf("the initial weights do not fit the model: %w", err)
		}
	}
	lacksInputs := r.evaluator != nil && r.task.Feed != nil // Feed has not set them yet.
	if !r.task.hasValidation() || lacksInputs || r.task.Start == nil && !r.task.ValidateInitialWeights {
		return nil
	}
	row := map[string]float64{}
	err := r.validate(row)
	maps.Copy(r.LatestMetrics, row)
	return err
}

// loadInitialValues copies the tensors of c to the variables, and logs the outcome for each name.
func (r *run[T]) loadInitialValues(c *checkpoints.Checkpoint) error {
	var loaded, notLoaded, unused []string
	for _, v := range r.variables {
		if err := v.loadValue(c, ""); err != nil && !r.task.AllowPartialStart {
			return err
		} else if err != nil {
			notLoaded = append(notLoaded, v.node.Name())
			continue
		}
		values, err := v.getValue()
		if err != nil {
			return err
		}
		copy(v.average, values)
		loaded = append(loaded, v.node.Name())
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		if !strings.HasPrefix(name, reservedPrefix) && !slices.Contains(loaded, name) {
			unused = append(unused, name)
		}
	}
	if len(loaded) == 0 {
		return fmt.Errorf("no tensor of %s (%.200s) has the name and shape of a weight (%.200s)", c.Path, strings.Join(unused, ", "), strings.Join(notLoaded, ", "))
	}
	fields := logrus.Fields{"from": c.Path}
	if r.task.AllowPartialStart || len(unused) > 0 {
		fields["loaded"], fields["not_loaded"], fields["unused"] = strings.Join(loaded, ", "), strings.Join(notLoaded, ", "), strings.Join(unused, ", ")
	}
	r.log.WithFields(fields).Info("loaded the initial weights")
	return nil
}

// Restore sets each node, which must have a value, to the tensor of its name in a run directory, a
// checkpoint or a plain safetensors file. For layers of package nn, use nn.Parameters.Load.
func Restore(path string, nodes ...*gorgonia.Node) error {
	c, err := checkpoints.Import(path)
	for i := 0; i < len(nodes) && err == nil; i++ {
		switch node := nodes[i]; {
		case node == nil || node.Type() == nil:
			err = fmt.Errorf("node %d is nil", i+1)
		case node.Dtype() == tensor.Float32:
			err = (&variable[float32]{node: node}).loadValue(c, "")
		default:
			err = (&variable[float64]{node: node}).loadValue(c, "")
		}
	}
	return err
}
