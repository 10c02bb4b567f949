// Package annotation attaches training behaviour to graph nodes, so that the trainer can save and
// drive the layers of models/nn without importing them.
package annotation

import (
	"runtime"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"
)

// An Annotation tells the trainer what to do with one node. It must not refer to the node or its
// graph, which would keep them from being garbage collected.
type Annotation struct {
	// IsSaved marks an input node whose value belongs in checkpoints even if it is not trained.
	IsSaved bool
	// EnterTraining sets an input node's value for the batch with the given index, and
	// EnterInference restores its initial value.
	EnterTraining  func(seed uint64, batchIndex int)
	EnterInference func()
	// Observe receives the node's value after each training forward pass with a finite loss.
	Observe func(value gorgonia.Value) error
	// RequiredWeight, if not empty, names a weight. While that is frozen, EnterTraining and Observe
	// are not called.
	RequiredWeight string
}

var annotations sync.Map // weak.Pointer[gorgonia.Node] to Annotation

// Set annotates node for its lifetime.
func Set(node *gorgonia.Node, a Annotation) {
	key := weak.Make(node)
	annotations.Store(key, a)
	runtime.AddCleanup(node, func(key weak.Pointer[gorgonia.Node]) { annotations.Delete(key) }, key)
}

// Get returns the annotation of node, or the zero Annotation.
func Get(node *gorgonia.Node) Annotation {
	value, _ := annotations.Load(weak.Make(node))
	a, _ := value.(Annotation)
	return a
}
