package models

import (
	"fmt"
	"math/rand/v2"
	"reflect"

	"gorgonia.org/gorgonia"
)

// A Direction selects the inverse or the forward map of a flow.
type Direction int

// The directions are named after their output space.
const (
	ToBase Direction = iota // scoring
	ToData                  // sampling
)

// A Layer is an invertible map of rows. It holds settings but no weights, and is
// saved with its model as JSON.
type Layer interface {
	// Kind names the layer's type in checkpoints.
	Kind() string
	// Weights describes the layer's weights for rows of dim numbers and
	// conditions of given numbers, or returns an error if they are invalid for it.
	Weights(dim, given int) ([]Weight, error)
	// Apply maps the rows x, of shape (n, dim), and also returns
	// log|det ∂y/∂x| of each, of shape (n). given has shape (n, given) or is nil.
	Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error)
}

// A Weight describes one trainable array of a Layer.
type Weight struct {
	// Name is unique within the layer.
	Name string
	// Shape has at least one axis.
	Shape []int
	// Init sets the initial values, which are zero before it, or if it is nil.
	Init func(values []float64, rng *rand.Rand)
}

// checkMatrix checks that x is a matrix of the given width, or of any if that is 0.
func checkMatrix(description string, x *gorgonia.Node, width int) error {
	switch {
	case x == nil:
		return fmt.Errorf("%s are missing", description)
	case x.Dims() != 2 || len(x.Shape()) != 2 || min(x.Shape()[0], x.Shape()[1]) < 1:
		return fmt.Errorf("%s have shape %v, but must be a matrix with one row for each point", description, x.Shape())
	case width > 0 && x.Shape()[1] != width:
		return fmt.Errorf("%s have %d columns, but the model has %d", description, x.Shape()[1], width)
	}
	return nil
}

// isNilLayer reports whether layer is nil or holds a nil pointer.
func isNilLayer(layer Layer) bool {
	value := reflect.ValueOf(layer)
	return layer == nil || value.Kind() == reflect.Pointer && value.IsNil()
}
