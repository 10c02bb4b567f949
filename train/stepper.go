package train

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/engine"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// ErrNotFinite is wrapped by the error of a step whose loss or gradient held
// NaN or an infinity, and of a run that could not get past such steps.
var ErrNotFinite = op.ErrNotFinite

// Stepper takes single training steps, with no loop, logs or files around them.
// It uses a GPU only if the settings or SINKFLOW_DEVICE name one.
type Stepper interface {
	// Step feeds the inputs of the given step, counted from 0, updates the
	// weights, and returns the loss before the update. After an error the weights
	// of the failed phase and of later ones are unchanged. If the task has a Watch,
	// every node of the graph then holds its value.
	Step(step int) (loss float64, err error)
	// Synchronize copies the weights from a GPU to their nodes, where they may
	// be read and changed until the next step. On the CPU that is always so.
	// It also puts the layers of package nn in inference mode until then.
	Synchronize() error
}

// NewStepper differentiates and compiles the task's graph.
func NewStepper(task Task, settings Settings) (Stepper, error) {
	if err := errors.Join(task.validate(), settings.validate()); err != nil {
		return nil, err
	}
	if task.Loss.Dtype() == tensor.Float32 {
		return openStepper[float32](task, settings)
	}
	return openStepper[float64](task, settings)
}

func openStepper[T kernel.Float](task Task, settings Settings) (Stepper, error) {
	s, err := newStepper[T](task, settings)
	if err != nil {
		return nil, err
	}
	return s, s.openDevice(settings.Device, false)
}

type stepper[T kernel.Float] struct {
	inputs         *inputFeeder[T]
	phases         []*compiledPhase[T]
	observer       *engine.Observer[T] // of the first phase
	device         *backend.Device
	batchesPerStep int
	hasWatch       bool
	// canBeResident is true if a whole step, the update included, can run on an accelerator.
	canBeResident bool
}

// newStepper compiles a task. Call openDevice before the first step.
func newStepper[T kernel.Float](task Task, settings Settings) (s *stepper[T], err error) {
	s = &stepper[T]{batchesPerStep: max(task.BatchesPerStep, 1), hasWatch: len(task.Watch) > 0}
	s.canBeResident = s.batchesPerStep == 1 && len(task.Phases) == 0 && len(task.Groups) == 0
	if s.inputs, err = newInputFeeder[T](task, settings); err != nil {
		return nil, err
	}
	g := task.Loss.Graph()
	first, err := compilePhase[T](task.listPhases()[0], task, settings)
	if err != nil {
		return nil, err
	}
	s.phases = append(s.phases, first)
	if s.observer, err = engine.NewObserver(first.engine, g); err != nil {
		return nil, err
	}
	for _, p := range task.Phases {
		restoreDerivatives := engine.HideDerivatives(g)
		compiled, err := compilePhase[T](p, task, settings)
		restoreDerivatives()
		if err != nil {
			return nil, fmt.Errorf("phase %q: %w", p.Name, err)
		}
		s.phases = append(s.phases, compiled)
	}
	return s, nil
}

// openDevice selects where the programs run. Under "auto" that is a GPU only if preferGPU.
func (s *stepper[T]) openDevice(name string, preferGPU bool) (err error) {
	if s.device, err = backend.Open(name, preferGPU); s.device == nil {
		return err
	}
	for _, p := range s.phases {
		p.engine.Device = s.device
	}
	if s.canBeResident {
		s.phases[0].makeResident()
	}
	return nil
}

func (s *stepper[T]) Step(step int) (float64, error) { return s.takeStep(step, s.hasWatch) }

// takeStep is Step. With observeAll, every node of the graph gets its value.
func (s *stepper[T]) takeStep(step int, observeAll bool) (loss float64, err error) {
	s.observer.UnbindValues()
	for phaseIndex, p := range s.phases {
		for i := range s.batchesPerStep {
			if phaseIndex == 0 || s.batchesPerStep > 1 {
				if err := s.inputs.feedTrainingBatch(step, step*s.batchesPerStep+i); err != nil {
					return 0, err
				}
			}
			if err := s.runBatch(p, i, observeAll); err != nil && phaseIndex > 0 {
				return 0, fmt.Errorf("phase %q: %w", p.Name, err)
			} else if err != nil {
				return 0, err
			}
		}
	}
	return s.phases[0].meanLoss, nil
}

// runBatch runs a phase on the step's batch with the given index, whose inputs have been fed.
func (s *stepper[T]) runBatch(p *compiledPhase[T], index int, observeAll bool) error {
	if err := p.runProgram(); err != nil {
		return err
	}
	if p == s.phases[0] && index == s.batchesPerStep-1 {
		if err := s.observer.Run(observeAll); err != nil {
			return fmt.Errorf("computing the nodes for Watch and gorgonia.Read: %s", err.Error()) // not wrapped: a metric must not skip a step
		}
	}
	return p.collectResults(index, s.batchesPerStep)
}

func (s *stepper[T]) Synchronize() error {
	s.inputs.enterInferenceMode()
	if resident := s.phases[0].resident; resident != nil {
		return resident.Download()
	}
	return nil
}
