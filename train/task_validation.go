package train

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// validate returns the first misuse of the task's fields.
func (t *Task) validate() error {
	if err := t.validatePhases(); err != nil {
		return err
	}
	if err := t.validateInputNodes(); err != nil {
		return err
	}
	return cmp.Or(t.validateData(), t.validateGroups(), t.validateNamedEntries())
}

func (t *Task) validatePhases() error {
	var names []string
	for i, p := range t.listPhases() {
		owner := "the task"
		if i > 0 {
			owner = fmt.Sprintf("phase %q", p.Name)
		}
		switch {
		case slices.Contains(names, p.Name):
			return fmt.Errorf("%s needs a unique, non-empty name", owner)
		case p.Loss == nil || p.Loss.Type() == nil || !p.Loss.IsScalar():
			return fmt.Errorf("the loss of %s must be a scalar node", owner)
		case p.Loss.Dtype() != tensor.Float32 && p.Loss.Dtype() != tensor.Float64:
			return fmt.Errorf("the loss of %s is %v, not float32 or float64", owner, p.Loss.Dtype())
		case !t.isCompatible(p.Loss):
			return fmt.Errorf("the loss of %s must have the graph and the type of the task's loss", owner)
		case len(p.Weights) == 0:
			return fmt.Errorf("%s has no weights", owner)
		}
		names = append(names, p.Name)
	}
	return nil
}

// isCompatible reports whether node has the graph and the element type of the loss.
func (t *Task) isCompatible(node *gorgonia.Node) bool {
	return node != nil && node.Type() != nil && node.Graph() == t.Loss.Graph() && node.Dtype() == t.Loss.Dtype()
}

func (t *Task) validateInputNodes() error {
	inputs := slices.Concat(t.listWeights(), t.Buffers, t.Noise)
	for _, batch := range t.Batches {
		inputs = append(inputs, batch.Node)
	}
	isNameUsed := map[string]bool{}
	for _, node := range inputs {
		switch {
		case node == nil || node.Type() == nil:
			return errors.New("weights, buffers, batches and noise must be input nodes, but one is nil")
		case !node.IsVar() || node.Graph() != t.Loss.Graph():
			return fmt.Errorf("node %q: weights, buffers, batches and noise must be input nodes of the loss's graph", node.Name())
		case isNameUsed[node.Name()]:
			return fmt.Errorf("two of the task's nodes are named %q: list each node once, and give it a unique name, or Gorgonia may merge them", node.Name())
		case strings.HasPrefix(node.Name(), reservedPrefix):
			return fmt.Errorf("node %q: names that begin with %q are reserved", node.Name(), reservedPrefix)
		}
		isNameUsed[node.Name()] = true
	}
	return nil
}

func (t *Task) validateData() error {
	switch {
	case (t.Gather != nil) != (t.Rows > 0):
		return errors.New("the task's Gather and a positive count of Rows require each other")
	case t.BatchesPerStep < 0:
		return fmt.Errorf("the task's BatchesPerStep is %d, which is negative", t.BatchesPerStep)
	case t.Gather != nil && t.hasHeldOutRows():
		return errors.New("HeldOut rows cannot be combined with Gather: use Validate")
	case len(t.Metrics) > 0 && !t.hasHeldOutRows():
		return errors.New("the task's Metrics require Batches with HeldOut rows; Watch records metrics of training batches")
	}
	for _, batch := range t.Batches {
		if (batch.HeldOut != nil) != t.hasHeldOutRows() {
			return fmt.Errorf("of the batches %q and %q only one has HeldOut rows", t.Batches[0].Node.Name(), batch.Node.Name())
		}
	}
	return nil
}

func (t *Task) validateGroups() error {
	ungrouped := t.listWeights()
	for i, group := range t.Groups {
		if len(group.Weights) == 0 {
			return fmt.Errorf("group %d of the task has no weights", i+1)
		}
		for _, node := range group.Weights {
			index := slices.Index(ungrouped, node)
			if node == nil {
				return errors.New("a weight of the task's Groups is nil")
			} else if index < 0 {
				return fmt.Errorf("node %q of the task's Groups is not trained, or is in two groups", node.Name())
			}
			ungrouped = slices.Delete(ungrouped, index, index+1)
		}
	}
	return nil
}

func (t *Task) validateNamedEntries() error {
	for _, name := range []string{stateSection, MetricsSection} {
		if _, ok := t.Sections[name]; ok {
			return fmt.Errorf("the section name %q is reserved", name)
		}
	}
	for name, read := range t.Watch {
		if read == nil {
			return fmt.Errorf("the Watch entry %q is nil", name)
		}
	}
	for name, node := range t.Metrics {
		if !t.isCompatible(node) {
			return fmt.Errorf("the metric %q must be a node with the graph and the type of the loss", name)
		}
	}
	for name, value := range t.State {
		if v := reflect.ValueOf(value); !isFloatSlice(value) && (v.Kind() != reflect.Pointer || v.IsNil()) {
			return fmt.Errorf("the State entry %q is %T, not a []float32, a []float64 or a non-nil pointer", name, value)
		}
	}
	return nil
}
