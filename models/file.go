package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/sinkflow/sinkflow/checkpoints"
)

// SectionName is the checkpoint section that holds [Model.Section].
const SectionName = "model"

// A description is a model without its weights. Settings is a Layer when
// saving and raw JSON when loading.
type description[Settings any] struct {
	Columns Columns                      `json:"columns"`
	Layers  []layerDescription[Settings] `json:"layers"`
	Base    Base                         `json:"base"`
	Float64 bool                         `json:"float64"`
	// WeightNames lists the tensor names of the weights, unless all are the default.
	WeightNames []string `json:"weight_names,omitempty"`
}

type layerDescription[Settings any] struct {
	Kind     string   `json:"kind"`
	Settings Settings `json:"settings"`
}

// A modelSection marshals to the description of a model.
type modelSection struct{ model *Model }

// MarshalJSON uses the weight names of the latest [Model.Bind].
func (s modelSection) MarshalJSON() ([]byte, error) {
	if err := s.model.checkInitialized(); err != nil {
		return nil, err
	}
	var weightNames []string
	if names := s.model.boundNames.Load(); names != nil {
		weightNames = *names
	}
	return json.Marshal(s.model.describe(weightNames))
}

// Section returns a value whose JSON describes the model. A checkpoint that has
// it under [SectionName], and the weights under their node names, can be opened
// by [Load]. Package train stores it by itself; put it in a task's sections only
// to choose its name when a graph has several models.
func (m *Model) Section() any { return modelSection{m.getOriginal()} }

func (m *Model) describe(weightNames []string) description[Layer] {
	d := description[Layer]{Columns: m.config.Columns, Base: m.config.Base, Float64: m.config.Float64}
	for _, layer := range m.config.Layers {
		d.Layers = append(d.Layers, layerDescription[Layer]{layer.Kind(), layer})
	}
	if !slices.Equal(weightNames, m.listWeightNames()) {
		d.WeightNames = weightNames
	}
	return d
}

// Save writes the model to a checkpoint file.
func (m *Model) Save(path string) error {
	if err := m.checkInitialized(); err != nil {
		return err
	}
	c := checkpoints.New(0)
	for _, w := range m.weights {
		c.Tensors[w.Name] = checkpoints.Tensor{Shape: w.Shape, Data: w.data}
	}
	if err := c.SetSection(SectionName, m.describe(nil)); err != nil {
		return err
	}
	return checkpoints.Save(path, c)
}

// Load opens the model of a run directory or a checkpoint file. If the model has
// layers from outside this package, pass one value of each of their types.
func Load(path string, layerTypes ...Layer) (*Model, error) {
	return LoadSection(path, SectionName, layerTypes...)
}

// LoadSection is [Load] for one of several models in a checkpoint. Unless the
// task's sections name them, they are "model1", "model2" and so on, in the order
// in which they were bound.
func LoadSection(path, sectionName string, layerTypes ...Layer) (*Model, error) {
	c, err := checkpoints.Open(path)
	if err != nil {
		return nil, err
	}
	return readModel(c, sectionName, layerTypes)
}

// FromCheckpoint is [Load] for a checkpoint that has already been read.
func FromCheckpoint(c *checkpoints.Checkpoint, layerTypes ...Layer) (*Model, error) {
	if c == nil {
		return nil, errors.New("the checkpoint is nil")
	}
	return readModel(c, SectionName, layerTypes)
}

func readModel(c *checkpoints.Checkpoint, sectionName string, layerTypes []Layer) (*Model, error) {
	var d description[json.RawMessage]
	if err := c.Section(sectionName, &d); err != nil {
		if _, isNumbered := c.Sections[sectionName+"1"]; isNumbered {
			err = fmt.Errorf("%w: it has several models; pass one of the sections %q to models.LoadSection", err, slices.Sorted(maps.Keys(c.Sections)))
		}
		return nil, err
	}
	m, err := restoreModel(d, slices.Concat(layerTypes, builtInLayers, []Layer{MLP{}}))
	if err != nil {
		return nil, fmt.Errorf("checkpoint %s: %w", c.Path, err)
	}
	if d.WeightNames == nil {
		d.WeightNames = m.listWeightNames()
	}
	if len(d.WeightNames) != len(m.weights) {
		return nil, fmt.Errorf("checkpoint %s: the model has %d weights but %d weight names", c.Path, len(m.weights), len(d.WeightNames))
	}
	for i, w := range m.weights {
		switch data := w.data.(type) {
		case []float32:
			err = checkpoints.Read(c, d.WeightNames[i], w.Shape, data)
		case []float64:
			err = checkpoints.Read(c, d.WeightNames[i], w.Shape, data)
		}
		if err != nil {
			return nil, err
		}
	}
	return m, nil
}

func restoreModel(d description[json.RawMessage], layerTypes []Layer) (*Model, error) {
	config := Config{Columns: d.Columns, Base: d.Base, Float64: d.Float64}
	for i, saved := range d.Layers {
		typeIndex := slices.IndexFunc(layerTypes, func(l Layer) bool { return !isNilLayer(l) && l.Kind() == saved.Kind })
		if typeIndex < 0 {
			return nil, fmt.Errorf("layer %d is of the unknown kind %q: in Go, pass a value of its type to models.Load", i+1, saved.Kind)
		}
		settings := reflect.New(reflect.TypeOf(layerTypes[typeIndex]))
		if err := json.Unmarshal(saved.Settings, settings.Interface()); err != nil {
			return nil, layerError(i, layerTypes[typeIndex], err)
		}
		config.Layers = append(config.Layers, settings.Elem().Interface().(Layer))
	}
	return allocate(config)
}
