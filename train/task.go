// Package train trains any Gorgonia graph, with batching, validation, logs,
// metrics and checkpoints.
//
// Describe the graph as a [Task] and call [Run]. Shuffles, noise and dropout are
// derived from the seed and the step, and all other state is saved, so a run
// that is stopped anywhere and run again ends with the same weights, bit for
// bit, as an uninterrupted one.
package train

import (
	"github.com/sirupsen/logrus"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/train/optim"
)

// Task is what to train. Only Loss and Weights are required.
type Task struct {
	// Loss is the scalar to minimise, float32 or float64. Do not call
	// gorgonia.Grad on it: the trainer does. Nodes that it does not depend on
	// are run only for Watch and gorgonia.Read.
	Loss *gorgonia.Node
	// Weights are the input nodes to optimise. Each needs a value, which is
	// updated in place, and a unique name, under which it is saved. A weight of
	// package nn or of a flow that is left out is frozen, and still saved.
	Weights gorgonia.Nodes
	// Phases are further losses of the same graph, each with its own weights and
	// optimiser. A step minimises Loss and then each of them, on the same inputs.
	Phases []Phase
	// Groups scale the learning rate of some weights, or exempt them from weight decay.
	Groups []optim.Group
	// Schedule replaces the warm-up and schedule of the settings. It returns the
	// factor on the learning rate for an update, counted from 0.
	Schedule func(update int) float64
	// BatchesPerStep is the number of batches whose gradients are averaged for one
	// update. The default is 1. Gather and Feed are called for each of them.
	BatchesPerStep int

	// Batches are the input nodes that get rows of data. Each epoch visits every
	// row once, in a new order.
	Batches []Batch
	// Rows and Gather serve data that is not held as Batches. In each step,
	// Gather gets the batch as row indices below Rows, and sets its own nodes.
	Rows   int
	Gather func(step int, rows []int) error
	// Noise are the input nodes that get new standard normal draws for each batch.
	Noise gorgonia.Nodes
	// Feed sets any other inputs, after the batch and the noise. For an exact resume,
	// what it sets must depend only on State and the step, which counts from 0.
	Feed func(step int) error
	// OnStart is called once the run has been started or resumed, before any step.
	OnStart func() error
	// AfterStep is called after each step that was not skipped, with the number of
	// steps taken and the value of Loss. An error ends the run without saving.
	AfterStep func(stepCount int, loss float64) error

	// Metrics names nodes to average over the held-out rows of Batches. Each is
	// recorded as "validation_" and its name.
	Metrics map[string]*gorgonia.Node
	// Validate returns the validation loss, which is otherwise the mean of Loss over
	// the held-out rows of Batches. Either turns on early stopping and the keeping of
	// the best weights. With weight averaging, Weights hold the average during the call.
	Validate func() (float64, error)
	// ValidateInitialWeights makes a new run validate before its first step, so
	// that the initial weights can remain the best. With Start it always does.
	ValidateInitialWeights bool
	// Converged is called after each validation. True stops the run early, unless
	// train.patience is 0.
	Converged func() bool
	// Watch names further metrics, which are read whenever a row is recorded.
	// Every node whose inputs have values then holds its value of that step.
	Watch map[string]func() float64

	// Buffers are further input nodes that are part of the model but have no
	// gradient, such as frozen weights. They are saved and restored with Weights.
	Buffers gorgonia.Nodes
	// State names other values to save, and to restore on resume: a []float32 or
	// []float64, which is restored in place, or a pointer to a value that JSON can hold.
	State map[string]any
	// Sections are stored as JSON in every checkpoint. The names "train" and
	// "metrics" are reserved.
	Sections map[string]any
	// Fingerprint identifies the data: a run resumes only with the one that it
	// began with. The default is the number of rows and a checksum of Batches.
	Fingerprint string
	// Start gives a new run its initial weights. A resumed run ignores it.
	Start *checkpoints.Checkpoint
	// AllowPartialStart lets weights keep their values if Start lacks them or has
	// them in another shape. The log lists what was loaded and what was not.
	AllowPartialStart bool
	// Log gets the progress of the run; the default is logrus's standard logger.
	// If it writes text to a terminal, a progress bar replaces the rows of metrics.
	Log *logrus.Logger
}

// Phase is a loss with its own weights and optimiser.
type Phase struct {
	// Name identifies the phase. Its loss is recorded as Name and "_loss".
	Name    string
	Loss    *gorgonia.Node
	Weights gorgonia.Nodes
	// Optimizer is that of the settings if it is nil.
	Optimizer *optim.Settings
}

// Batch ties an input node, whose first axis is the batch size, to its data.
type Batch struct {
	Node *gorgonia.Node
	// Data is a tensor, or a flat slice of float32, float64 or int, of the
	// node's type. It holds one row after another, and is never written to.
	Data any
	// HeldOut, in the same form, holds the rows to validate on. Give it for all
	// Batches or for none.
	HeldOut any
	// Dataset groups Batches. Those with the same name get the same rows, and those
	// with different names may differ in length. In the unnamed data set the batch
	// size is train.batch_size, and in others that of their nodes.
	Dataset string
}

// listPhases returns all phases, beginning with that of Loss, which has no name.
func (t *Task) listPhases() []Phase {
	return append([]Phase{{Loss: t.Loss, Weights: t.Weights}}, t.Phases...)
}

// listWeights returns the weights of all phases.
func (t *Task) listWeights() (weights gorgonia.Nodes) {
	for _, p := range t.listPhases() {
		weights = append(weights, p.Weights...)
	}
	return weights
}

func (t *Task) hasHeldOutRows() bool { return len(t.Batches) > 0 && t.Batches[0].HeldOut != nil }

func (t *Task) hasValidation() bool { return t.Validate != nil || t.hasHeldOutRows() }
