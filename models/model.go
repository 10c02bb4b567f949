package models

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/random"
)

// Limits on the size of a model, checked before its weights are allocated.
const (
	maxLayers  = 1024
	maxWeights = 50_000_000
)

// Config describes a model.
type Config struct {
	Columns Columns
	// Layers are listed from the base to the data.
	Layers []Layer
	Base   Base
	// Float64 doubles the precision of the layers, at about half the speed.
	Float64 bool
	// Seed selects the initial weights.
	Seed uint64
}

// A Model is a flow and its weights. Its methods may be called from many
// goroutines at once, as long as nothing is training it.
type Model struct {
	config    Config
	transform *preprocess.Transform
	// stateNetwork is nil if no target has discrete states. Otherwise its weight is the last.
	stateNetwork *stateNetwork
	options      InferenceOptions
	base         *base
	weights      []weight
	pool         *programPool
	// original is the model that WithOptions derived this one from, or nil.
	original *Model
	// boundNames holds the node names that the latest Bind gave the weights.
	boundNames atomic.Pointer[[]string]
}

type weight struct {
	Weight
	layer int
	data  any // []float32 or []float64
}

// New returns an untrained model. It keeps the slices in config.
func New(config Config) (*Model, error) {
	if j := slices.IndexFunc(config.Columns.Targets, config.Base.conflictsWith); j >= 0 {
		return nil, fmt.Errorf("column %q is scaled for a normal base: call Base.Adapt before encoding any rows", config.Columns.Targets[j].Name)
	}
	m, err := allocate(config)
	if err != nil {
		return nil, err
	}
	for i, w := range m.weights {
		if w.Init == nil {
			continue
		}
		values := make([]float64, op.Size(w.Shape))
		w.Init(values, random.New(config.Seed, "starting weights", i))
		switch data := w.data.(type) {
		case []float32:
			kernel.Convert(data, values)
		case []float64:
			copy(data, values)
		}
	}
	return m, nil
}

// allocate returns a model whose weights are zero.
func allocate(config Config) (m *Model, err error) {
	m = &Model{config: config, pool: newProgramPool()}
	if m.transform, err = preprocess.Compile(&config.Columns); err != nil {
		return nil, err
	}
	if m.config.Layers, err = maskLayers(config.Layers, m.transform.Masks); err != nil {
		return nil, err
	}
	if m.dim() == 0 && len(config.Layers) > 0 {
		return nil, errors.New("no target is a flow coordinate, so the model cannot have layers")
	}
	if m.base, err = config.Base.prepare(); err != nil {
		return nil, err
	}
	if m.weights, err = listWeights(m.config.Layers, m.dim(), m.transform.GivenWidth); err != nil {
		return nil, err
	}
	if m.transform.States != nil {
		m.stateNetwork = newStateNetwork(m.transform, m.base.logDensityAtZero)
		m.weights = append(m.weights, weight{Weight: m.stateNetwork.describeWeight(), layer: len(config.Layers)})
	}
	for i, w := range m.weights {
		if config.Float64 {
			m.weights[i].data = make([]float64, op.Size(w.Shape))
		} else {
			m.weights[i].data = make([]float32, op.Size(w.Shape))
		}
	}
	return m, nil
}

func listWeights(layers []Layer, dim, given int) (all []weight, err error) {
	if len(layers) > maxLayers {
		return nil, fmt.Errorf("the model has %d layers; the limit is %d", len(layers), maxLayers)
	}
	total := 0.0
	for i, layer := range layers {
		if isNilLayer(layer) {
			return nil, fmt.Errorf("layer %d is nil", i+1)
		}
		weights, err := layer.Weights(dim, given)
		if err != nil {
			return nil, layerError(i, layer, err)
		}
		for j, w := range weights {
			sameName := func(other Weight) bool { return other.Name == w.Name }
			if len(w.Shape) == 0 || slices.Min(w.Shape) < 1 || slices.ContainsFunc(weights[:j], sameName) {
				return nil, layerError(i, layer, fmt.Errorf("weight %q of shape %v needs a unique name and a non-empty shape", w.Name, w.Shape))
			}
			size := 1.0 // a float cannot overflow
			for _, length := range w.Shape {
				size *= float64(length)
			}
			if total += size; total > maxWeights {
				return nil, fmt.Errorf("the model would exceed the limit of %d weights: use fewer or narrower layers", maxWeights)
			}
			w.Name = fmt.Sprintf("layer%d/%s", i+1, w.Name)
			all = append(all, weight{Weight: w, layer: i})
		}
	}
	return all, nil
}

func layerError(index int, layer Layer, err error) error {
	return fmt.Errorf("layer %d (%s): %w", index+1, layer.Kind(), err)
}

// Columns returns the model's columns, which must not be changed.
func (m *Model) Columns() *Columns { return &cmp.Or(m, &Model{}).config.Columns }

// Layers returns the layers, from the base to the data.
func (m *Model) Layers() []Layer { return slices.Clone(cmp.Or(m, &Model{}).config.Layers) }

// Dtype is the type of the weights, and of the nodes that a [Flow] takes.
func (m *Model) Dtype() tensor.Dtype {
	if m != nil && m.config.Float64 {
		return tensor.Float64
	}
	return tensor.Float32
}

// Size is the number of weights.
func (m *Model) Size() int {
	size := 0
	for _, w := range cmp.Or(m, &Model{}).weights {
		size += op.Size(w.Shape)
	}
	return size
}

func (m *Model) dim() int { return m.transform.Dim }
