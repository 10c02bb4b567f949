package models

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/bijector"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

func init() {
	registerLayer(Coupling.newBijector[float32], Coupling.newBijector[float64])
	registerLayer(Autoregressive.newBijector[float32], Autoregressive.newBijector[float64])
}

// Limits on a conditioner.
const (
	maxHiddenLayers = 16
	maxHiddenWidth  = 8192
	maxBins         = 256
)

// Coupling maps some columns one by one, with parameters that a ReLU network
// computes from the other columns and the conditions (Dinh, Sohl-Dickstein and
// Bengio, 2017). It starts as the identity.
type Coupling struct {
	// Transformed lists the columns that change. The default is the second half.
	Transformed []int `json:"transformed,omitempty"`
	// Hidden lists the widths of the network's hidden layers.
	Hidden []int `json:"hidden,omitempty"`
	// Bins, if not 0, replaces the affine map with a rational-quadratic spline
	// on [-5, 5], the identity outside (Durkan et al., 2019).
	Bins int `json:"bins,omitempty"`
	// Masks, unless empty, has for each column -1 or the index of a condition. In
	// the rows where that condition is 0, the layer leaves the column unchanged.
	Masks []int `json:"masks,omitempty"`
}

// Kind implements [Layer].
func (Coupling) Kind() string { return "coupling" }

// Weights implements [Layer].
func (c Coupling) Weights(dim, given int) ([]Weight, error) {
	if err := cmp.Or(checkIndices("its Transformed", c.Transformed, dim), checkConditioner(c.Hidden, c.Bins), checkMasks(c.Masks, dim, given)); err != nil {
		return nil, err
	}
	layout := c.newLayout(dim, given)
	return describePackedWeights(c, layout.CountWeights(), layout.InitWeights), nil
}

// Apply implements [Layer].
func (c Coupling) Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	return applyBuiltInLayer(c, to, x, given, weights)
}

func (c Coupling) newBijector[T kernel.Float](batch bijector.Batch, to Direction) bijector.Bijector[T] {
	return bijector.NewConditioned[T](batch, c.newLayout(batch.Dim, batch.ConditionCount), c.Masks, to == ToData)
}

func (c Coupling) newLayout(dim, given int) *bijector.ConditionerLayout {
	transformed := c.Transformed
	if len(transformed) == 0 {
		transformed = makeIndices(dim)[dim/2:]
	}
	isTransformed := make([]bool, dim)
	for _, i := range transformed {
		isTransformed[i] = true
	}
	unchanged := slices.DeleteFunc(makeIndices(dim), func(i int) bool { return isTransformed[i] })
	return bijector.NewConditionerLayout(slices.Concat(unchanged, transformed), []int{len(unchanged), dim}, given, c.Hidden, c.Bins)
}

// Autoregressive maps every column, with parameters that a ReLU network computes
// from the columns before it and the conditions (Papamakarios, Pavlakou and
// Murray, 2017). It starts as the identity, and both directions cost one pass
// through the network.
type Autoregressive struct {
	// Order lists all the columns, first to last. The default is their own order.
	Order []int `json:"order,omitempty"`
	// Hidden, Bins and Masks are as in [Coupling].
	Hidden []int `json:"hidden,omitempty"`
	Bins   int   `json:"bins,omitempty"`
	Masks  []int `json:"masks,omitempty"`
	// Inverse makes the network read the base's side of the layer instead of
	// the data's (Kingma et al., 2016).
	Inverse bool `json:"inverse,omitempty"`
}

// Kind implements [Layer].
func (Autoregressive) Kind() string { return "autoregressive" }

// Weights implements [Layer].
func (a Autoregressive) Weights(dim, given int) ([]Weight, error) {
	if err := cmp.Or(checkOrder(a.getOrder(dim), dim), checkConditioner(a.Hidden, a.Bins), checkMasks(a.Masks, dim, given)); err != nil {
		return nil, err
	}
	layout := a.newLayout(dim, given)
	return describePackedWeights(a, layout.CountWeights(), layout.InitWeights), nil
}

// Apply implements [Layer].
func (a Autoregressive) Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	return applyBuiltInLayer(a, to, x, given, weights)
}

func (a Autoregressive) newBijector[T kernel.Float](batch bijector.Batch, to Direction) bijector.Bijector[T] {
	return bijector.NewConditioned[T](batch, a.newLayout(batch.Dim, batch.ConditionCount), a.Masks, (to == ToData) != a.Inverse)
}

func (a Autoregressive) getOrder(dim int) []int {
	if len(a.Order) == 0 {
		return makeIndices(dim)
	}
	return a.Order
}

func (a Autoregressive) newLayout(dim, given int) *bijector.ConditionerLayout {
	return bijector.NewConditionerLayout(a.getOrder(dim), makeIndices(dim+1), given, a.Hidden, a.Bins)
}

func checkConditioner(hidden []int, bins int) error {
	if len(hidden) > maxHiddenLayers {
		return fmt.Errorf("it has %d hidden layers; the limit is %d", len(hidden), maxHiddenLayers)
	}
	for _, width := range hidden {
		if width < 1 || width > maxHiddenWidth {
			return fmt.Errorf("a hidden layer has %d units; it needs from 1 to %d", width, maxHiddenWidth)
		}
	}
	if bins != 0 && (bins < 2 || bins > maxBins) {
		return fmt.Errorf("its spline has %d bins; it needs from 2 to %d", bins, maxBins)
	}
	return nil
}

func checkMasks(masks []int, dim, given int) error {
	if len(masks) > 0 && (len(masks) != dim || slices.Min(masks) < -1 || slices.Max(masks) >= given) {
		return fmt.Errorf("its Masks are %v; it needs one index from -1 to %d for each of the %d columns", masks, given-1, dim)
	}
	return nil
}
