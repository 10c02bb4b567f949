package models

import (
	"fmt"
	"math/rand/v2"
	"reflect"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/bijector"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A bijectorConstructor returns the arithmetic of a built-in layer of type L.
type bijectorConstructor[L Layer, T kernel.Float] = func(layer L, batch bijector.Batch, to Direction) bijector.Bijector[T]

// A builtInLayer adds the node of a layer of one type to a pass.
type builtInLayer func(p *flowPass, layer Layer, weights gorgonia.Nodes) error

var (
	// builtInLayers holds a value of each type that Load knows by itself.
	builtInLayers []Layer
	// A user's type that embeds a built-in layer is not a key, so its own Apply runs.
	builtInLayersByType = map[reflect.Type]builtInLayer{}
)

// registerLayer makes L a built-in layer. Its Apply method must call applyBuiltInLayer.
func registerLayer[L Layer](single bijectorConstructor[L, float32], double bijectorConstructor[L, float64]) {
	var zero L
	builtInLayers = append(builtInLayers, zero)
	builtInLayersByType[reflect.TypeFor[L]()] = func(p *flowPass, layer Layer, weights gorgonia.Nodes) error {
		if p.state.Dtype() == tensor.Float32 {
			return p.applyBijector(layer.(L), single, weights)
		}
		return p.applyBijector(layer.(L), double, weights)
	}
}

// describePackedWeights describes the single weight vector of a built-in layer.
func describePackedWeights(layer Layer, size int, initWeights func([]float64, *rand.Rand)) []Weight {
	return []Weight{{Name: layer.Kind(), Shape: []int{size}, Init: initWeights}}
}

// checkIndices checks that no index is out of range or repeated.
func checkIndices(field string, indices []int, dim int) error {
	if dim < 1 {
		return fmt.Errorf("it has %d columns; it needs at least 1", dim)
	}
	seen := make([]bool, dim)
	for _, i := range indices {
		if i < 0 || i >= dim || seen[i] {
			return fmt.Errorf("%s must hold different indices from 0 to %d, and %d is not one", field, dim-1, i)
		}
		seen[i] = true
	}
	return nil
}

func checkOrder(order []int, dim int) error {
	if len(order) != dim {
		return fmt.Errorf("its Order has %d indices for %d columns", len(order), dim)
	}
	return checkIndices("its Order", order, dim)
}

func makeIndices(n int) []int {
	all := make([]int, max(n, 0))
	for i := range all {
		all[i] = i
	}
	return all
}

func isUserLayer(layer Layer) bool { return builtInLayersByType[reflect.TypeOf(layer)] == nil }
