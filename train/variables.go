package train

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/annotation"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/optim"
)

// A variable is a weight or a buffer, with the copies that a run keeps of it. Its node and its
// optimiser state are current only after stepper.Synchronize.
type variable[T kernel.Float] struct {
	node      *gorgonia.Node
	isTrained bool
	// optimizerState holds the moments or the velocity, by name.
	optimizerState map[string][]T
	average        []T // nil without weight averaging
	best           []T // nil before the first validation
}

// listVariables returns the weights of the phases, then the given buffers and those of package nn.
func listVariables[T kernel.Float](phases []*compiledPhase[T], buffers gorgonia.Nodes) (variables []*variable[T], err error) {
	var listed gorgonia.Nodes
	for _, p := range phases {
		for i, node := range p.Weights {
			v := &variable[T]{node: node, isTrained: true, optimizerState: map[string][]T{}}
			for name, values := range p.optimizer.Buffers {
				if name == optim.Averaged {
					v.average = values[i]
				} else {
					v.optimizerState[name] = values[i]
				}
			}
			variables, listed = append(variables, v), append(listed, node)
		}
	}
	for _, node := range phases[0].Loss.Graph().AllNodes() {
		if (annotation.Get(node).IsSaved || slices.Contains(buffers, node)) && !slices.Contains(listed, node) {
			v := &variable[T]{node: node}
			if _, err := v.getValue(); err != nil {
				return nil, err
			}
			variables = append(variables, v)
		}
	}
	return variables, nil
}

// getValue returns the node's value in row-major order. It may be the node's own memory.
func (v *variable[T]) getValue() ([]T, error) {
	values, err := op.Floats[T](v.node.Value())
	if err != nil {
		return nil, fmt.Errorf("node %q: %w", v.node.Name(), err)
	}
	return values, nil
}

func (v *variable[T]) setValue(values []T) error {
	if err := op.SetFloats(v.node.Value(), values); err != nil {
		return fmt.Errorf("node %q: %w", v.node.Name(), err)
	}
	return nil
}

// readTensor copies the tensor of c with the node's name, after prefix, into dst.
func (v *variable[T]) readTensor(c *checkpoints.Checkpoint, prefix string, dst []T) error {
	return checkpoints.Read(c, prefix+v.node.Name(), v.node.Shape(), dst)
}

// loadValue sets the node's value from the tensor of c with its name, after prefix.
func (v *variable[T]) loadValue(c *checkpoints.Checkpoint, prefix string) error {
	values := make([]T, op.Size(v.node.Shape()))
	if err := v.readTensor(c, prefix, values); err != nil {
		return err
	}
	return v.setValue(values)
}

// hasTensor reports whether c has a tensor with the node's name, after prefix.
func (v *variable[T]) hasTensor(c *checkpoints.Checkpoint, prefix string) bool {
	_, ok := c.Tensors[prefix+v.node.Name()]
	return ok
}

// swapAverages exchanges the values of the averaged weights with their averages.
func swapAverages[T kernel.Float](variables []*variable[T]) error {
	for _, v := range variables {
		if v.average == nil {
			continue
		}
		values, err := v.getValue()
		if err != nil {
			return err
		}
		for i := range values {
			values[i], v.average[i] = v.average[i], values[i]
		}
		if err := v.setValue(values); err != nil {
			return err
		}
	}
	return nil
}
