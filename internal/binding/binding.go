// Package binding records which models are bound to a graph, so that the
// trainer saves their descriptions and frozen weights without importing them.
package binding

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"
)

// A Binding is one model in one graph. It must not refer to the graph or its
// nodes, which would keep them from being garbage collected.
type Binding struct {
	// Key is a comparable value that identifies the model. In a task's sections
	// it stands for Section.
	Key any
	// Section is the model's description, stored by default under SectionName.
	Section     any
	SectionName string
	// WeightNames names the model's input nodes.
	WeightNames []string
}

var (
	mutex           sync.Mutex
	bindingsByGraph = map[weak.Pointer[gorgonia.ExprGraph]][]Binding{}
)

// Add records b for the lifetime of g.
func Add(g *gorgonia.ExprGraph, b Binding) {
	mutex.Lock()
	defer mutex.Unlock()
	key := weak.Make(g)
	if bindingsByGraph[key] == nil {
		runtime.AddCleanup(g, removeGraph, key)
	}
	bindingsByGraph[key] = append(bindingsByGraph[key], b)
}

func removeGraph(key weak.Pointer[gorgonia.ExprGraph]) {
	mutex.Lock()
	defer mutex.Unlock()
	delete(bindingsByGraph, key)
}

func listBindings(g *gorgonia.ExprGraph) []Binding {
	mutex.Lock()
	defer mutex.Unlock()
	return slices.Clone(bindingsByGraph[weak.Make(g)])
}

// Find returns the binding of g that has the given key.
func Find(g *gorgonia.ExprGraph, key any) (Binding, bool) {
	for _, b := range listBindings(g) {
		if b.Key == key {
			return b, true
		}
	}
	return Binding{}, false
}

// Resolve returns taskSections with a section for every model bound to g, and
// the weights of those models that are not among trained.
//
// A model that taskSections does not name gets its default section name if that
// is free and it is the only such model, or the only one that is trained. Any
// other gets that name followed by its 1-based position among the graph's models.
func Resolve(g *gorgonia.ExprGraph, trained gorgonia.Nodes, taskSections map[string]any) (sections map[string]any, frozen gorgonia.Nodes, err error) {
	sections = map[string]any{}
	maps.Copy(sections, taskSections)
	bindings, nodesByName := listBindings(g), map[string]*gorgonia.Node{}
	for _, node := range g.AllNodes() {
		nodesByName[node.Name()] = node
	}
	var unnamed, unnamedTrained []int // indices into bindings
	for i, b := range bindings {
		isTrained, isNamed := false, false
		for _, name := range b.WeightNames {
			if node := nodesByName[name]; slices.Contains(trained, node) {
				isTrained = true
			} else if node != nil {
				frozen = append(frozen, node)
			}
		}
		for name, section := range taskSections {
			if section == b.Key {
				sections[name], isNamed = b.Section, true
			}
		}
		if !isNamed {
			if unnamed = append(unnamed, i); isTrained {
				unnamedTrained = append(unnamedTrained, i)
			}
		}
	}
	for _, i := range unnamed {
		name := bindings[i].SectionName
		if isPrimary := len(unnamed) == 1 || slices.Equal(unnamedTrained, []int{i}); !isPrimary || taskSections[name] != nil {
			name = fmt.Sprint(name, i+1)
		}
		if sections[name] != nil {
			return nil, nil, fmt.Errorf("the section name %q is needed for model %d of the graph: rename that section", name, i+1)
		}
		sections[name] = bindings[i].Section
	}
	return sections, frozen, nil
}
