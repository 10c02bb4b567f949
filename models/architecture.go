package models

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/random"
)

// Kinds lists the values of [Architecture.Kind].
var Kinds = []string{"realnvp", "maf", "iaf", "nsf", "nsf_ar", "planar", "radial"}

// Mixings lists the values of [Architecture.Mixing].
var Mixings = []string{"auto", "linear", "permutation"}

// Architecture names a well-known flow. A field left at zero takes its default.
type Architecture struct {
	// Kind is one of [Kinds]; the default is nsf.
	Kind string
	// Layers counts the coupling or autoregressive layers, or the planar or radial maps.
	Layers int
	// Hidden lists the hidden widths of each layer's network.
	Hidden []int
	// Bins is the number of bins of each spline.
	Bins int
	// Mixing is "linear" for a [Linear] layer after each layer or stack of maps,
	// and "permutation" for only a change of order. The default, "auto", is
	// linear for splines and radial maps of up to 64 columns.
	Mixing string
}

const (
	defaultBins  = 8
	maxLinearDim = 64 // above it, the matrix inversion dominates a training step
)

func getDefaultHidden() []int { return []int{64, 64} }

func (a Architecture) hasSplines() bool { return a.Kind == "nsf" || a.Kind == "nsf_ar" }
func (a Architecture) isResidual() bool { return a.Kind == "planar" || a.Kind == "radial" }

// WithDefaults fills in the fields that are zero and that the kind uses.
func (a Architecture) WithDefaults() Architecture {
	a.Kind, a.Mixing = cmp.Or(a.Kind, "nsf"), cmp.Or(a.Mixing, "auto")
	if a.isResidual() {
		a.Layers = cmp.Or(a.Layers, 32)
		return a
	}
	a.Layers = cmp.Or(a.Layers, 6)
	if a.Hidden == nil {
		a.Hidden = getDefaultHidden()
	}
	if a.hasSplines() {
		a.Bins = cmp.Or(a.Bins, defaultBins)
	}
	return a
}

// Unused names, in lower case, the fields that the kind ignores.
func (a Architecture) Unused() []string {
	switch a = a.WithDefaults(); {
	case a.isResidual():
		return []string{"hidden", "bins"}
	case !a.hasSplines():
		return []string{"bins"}
	}
	return nil
}

// Build returns the layers for the given columns. With a single target, affine
// layers could only fit a normal, so splines take their place.
func (a Architecture) Build(columns *Columns) ([]Layer, error) {
	if columns == nil {
		return nil, errors.New("the columns are nil")
	}
	a = a.WithDefaults()
	transform, err := preprocess.Compile(columns)
	if err = cmp.Or(a.check(), err); err != nil || transform.Dim == 0 {
		return nil, err
	}
	dim, conditional := transform.Dim, transform.GivenWidth > 0
	if transform.Masks != nil { // a Linear layer would mix inactive coordinates into active ones
		a.Mixing = "permutation"
	}
	switch {
	case a.isResidual():
		return a.buildResidual(dim, conditional), nil
	case a.hasSplines():
	case dim == 1:
		a.Bins = defaultBins
	default:
		a.Bins = 0
	}
	var layers []Layer
	for i := range a.Layers {
		layers = append(layers, a.buildConditionerLayer(i, dim))
		if a.mixesLinearly(dim) {
			layers = append(layers, Linear{})
		}
	}
	// A spline is the identity outside its interval, so it cannot narrow the tails of a
	// conditional distribution. Inferred columns get a conditional shift and scale that does.
	if conditional && columns.Targets[0].Type != "" {
		layers = append(layers, Coupling{Transformed: makeIndices(dim), Hidden: []int{32, 32}})
	}
	return layers, nil
}

func (a Architecture) check() error {
	switch {
	case !slices.Contains(Kinds, a.Kind):
		return fmt.Errorf("the model kind %q is not one of %s", a.Kind, strings.Join(Kinds, ", "))
	case !slices.Contains(Mixings, a.Mixing):
		return fmt.Errorf("the mixing %q is not one of %s", a.Mixing, strings.Join(Mixings, ", "))
	case a.Layers < 1 || a.Layers > maxLayers:
		return fmt.Errorf("the model has %d layers; it needs from 1 to %d", a.Layers, maxLayers)
	}
	return nil
}

func (a Architecture) mixesLinearly(dim int) bool {
	if a.Mixing == "auto" {
		return (a.hasSplines() || a.Kind == "radial") && dim <= maxLinearDim
	}
	return a.Mixing == "linear"
}

// buildConditionerLayer returns layer i. Layers come in pairs: the second of a pair
// reverses the order of the first, which is shuffled from the second pair on.
func (a Architecture) buildConditionerLayer(i, dim int) Layer {
	order := makeIndices(dim)
	if i >= 2 && dim > 2 {
		order = random.New(0, "column order", i/2).Perm(dim)
	}
	identityCount := dim / 2
	if i%2 == 1 {
		slices.Reverse(order)
		identityCount = min(dim-identityCount, dim-1)
	}
	if a.Kind == "realnvp" || a.Kind == "nsf" {
		return Coupling{Transformed: order[identityCount:], Hidden: a.Hidden, Bins: a.Bins}
	}
	return Autoregressive{Order: order, Hidden: a.Hidden, Bins: a.Bins, Inverse: a.Kind == "iaf"}
}

// buildResidual returns planar or radial maps. These do not read conditions, so
// a conditional model gets an affine coupling layer before and after them.
func (a Architecture) buildResidual(dim int, conditional bool) []Layer {
	layers := []Layer{Planar{Maps: a.Layers}}
	if a.Kind == "radial" {
		layers[0] = Radial{Maps: a.Layers}
	}
	if a.mixesLinearly(dim) {
		layers = append(layers, Linear{})
	}
	if conditional {
		affine := []Layer{Coupling{Transformed: makeIndices(dim), Hidden: getDefaultHidden()}}
		return slices.Concat(affine, layers, affine)
	}
	return layers
}
