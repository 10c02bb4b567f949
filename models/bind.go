package models

import (
	"errors"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/binding"
)

// Bind adds the model's weights to g. The nodes share the model's memory, so
// training them in place trains the model, and every other graph bound to it.
// Binding a model to the same graph again returns the same nodes.
//
// If the model or g is invalid, the methods of the Flow return that error.
func (m *Model) Bind(g *gorgonia.ExprGraph) *Flow {
	if err := m.checkInitialized(); err != nil {
		return &Flow{bindErr: err}
	}
	if g == nil {
		return &Flow{bindErr: errors.New("the graph passed to Bind is nil")}
	}
	b, isBound := binding.Find(g, m.Section())
	if !isBound {
		names := makeNamesUnique(g, m.listWeightNames())
		b = binding.Binding{Key: m.Section(), SectionName: SectionName, Section: m.describe(names), WeightNames: names}
		binding.Add(g, b)
	}
	m.getOriginal().boundNames.Store(&b.WeightNames)
	return m.addWeightNodes(g, b.WeightNames)
}

// getOriginal returns the model that identifies m's weights.
func (m *Model) getOriginal() *Model {
	if m != nil && m.original != nil {
		return m.original
	}
	return m
}

func (m *Model) checkInitialized() error {
	if m == nil || m.pool == nil {
		return errors.New("the model is not initialized: create it with models.New or models.Load")
	}
	return nil
}

func (m *Model) listWeightNames() []string {
	names := make([]string, len(m.weights))
	for i, w := range m.weights {
		names[i] = w.Name
	}
	return names
}

// makeNamesUnique appends apostrophes to the names that g already has, because
// Gorgonia merges input nodes of the same name and shape.
func makeNamesUnique(g *gorgonia.ExprGraph, names []string) []string {
	isUsed := make(map[string]bool)
	for _, node := range g.AllNodes() {
		isUsed[node.Name()] = true
	}
	for i := range names {
		for isUsed[names[i]] {
			names[i] += "'"
		}
		isUsed[names[i]] = true
	}
	return names
}

func (m *Model) addWeightNodes(g *gorgonia.ExprGraph, names []string) *Flow {
	f := &Flow{model: m, weights: make([]gorgonia.Nodes, len(m.config.Layers)+1)}
	for i, w := range m.weights {
		// Gorgonia's ops transpose a tensor's header in place, so each graph has its own header.
		value := tensor.New(tensor.WithShape(w.Shape...), tensor.WithBacking(w.data))
		node := gorgonia.NewTensor(g, m.Dtype(), len(w.Shape), gorgonia.WithShape(w.Shape...), gorgonia.WithName(names[i]), gorgonia.WithValue(value))
		f.weights[w.layer] = append(f.weights[w.layer], node)
	}
	return f
}
