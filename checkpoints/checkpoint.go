// Package checkpoints saves and loads the state of a training run.
//
// A checkpoint is one safetensors file of named tensors and named JSON
// sections. It is written atomically and carries a format version and a
// checksum of all its bytes. A run directory keeps its checkpoints in the
// Subdirectory "checkpoints"; [Open] picks the one to use and [Newest] the one to
// resume from. The format is described in docs/checkpoints.md.
package checkpoints

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// Checkpoint is the content of one checkpoint file.
type Checkpoint struct {
	// Step is the number of training steps taken.
	Step int
	// Tensors holds the weights to use under their node names. The names of
	// the trainer's own tensors begin with "train/".
	Tensors map[string]Tensor
	// Sections holds JSON documents by name.
	Sections map[string]json.RawMessage
	// Path is the file that the checkpoint was loaded from. It is not saved.
	Path string
}

var errNilCheckpoint = errors.New("the checkpoint is nil")

// New returns an empty checkpoint for the given step.
func New(step int) *Checkpoint {
	return &Checkpoint{Step: step, Tensors: map[string]Tensor{}, Sections: map[string]json.RawMessage{}}
}

// SetSection stores value, as JSON, in the named section.
func (c *Checkpoint) SetSection(name string, value any) error {
	if c == nil {
		return errNilCheckpoint
	}
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("checkpoint section %q: %w", name, err)
	}
	if c.Sections == nil {
		c.Sections = map[string]json.RawMessage{}
	}
	c.Sections[name] = text
	return nil
}

// Section decodes the named section into the value that target points to.
func (c *Checkpoint) Section(name string, target any) error {
	if c == nil {
		return errNilCheckpoint
	}
	text, ok := c.Sections[name]
	if !ok {
		return fmt.Errorf("checkpoint %s has no section %q", c.Path, name)
	}
	if err := json.Unmarshal(text, target); err != nil {
		return fmt.Errorf("checkpoint %s: section %q: %w", c.Path, name, err)
	}
	return nil
}

// Tensor is a row-major array. An empty shape is a scalar.
type Tensor struct {
	Shape []int
	// Data is a []float32 or a []float64.
	Data any
}

// Read copies the named tensor, which must have the given shape, into dst.
// It converts between precisions.
func Read[T float32 | float64](c *Checkpoint, name string, shape []int, dst []T) error {
	if c == nil {
		return errNilCheckpoint
	}
	tensor, ok := c.Tensors[name]
	if !ok {
		return fmt.Errorf("checkpoint %s has no tensor %q", c.Path, name)
	}
	if !slices.Equal(tensor.Shape, shape) {
		return fmt.Errorf("checkpoint %s: tensor %q has shape %v, not %v", c.Path, name, tensor.Shape, shape)
	}
	var copied bool
	switch data := tensor.Data.(type) {
	case []float32:
		copied = convertIfSameLength(dst, data)
	case []float64:
		copied = convertIfSameLength(dst, data)
	}
	if !copied {
		return fmt.Errorf("checkpoint %s: tensor %q does not hold %d floats", c.Path, name, len(dst))
	}
	return nil
}

func convertIfSameLength[To, From float32 | float64](dst []To, src []From) bool {
	if len(dst) != len(src) {
		return false
	}
	kernel.Convert(dst, src)
	return true
}
