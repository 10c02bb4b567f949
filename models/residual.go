package models

import (
	"fmt"
	"math/rand/v2"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/bijector"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

func init() {
	registerLayer(Planar.newBijector[float32], Planar.newBijector[float64])
	registerLayer(Radial.newBijector[float32], Radial.newBijector[float64])
}

// Planar is a stack of maps towards the data (Rezende and Mohamed, 2015):
//
//	x + u·tanh(w·x + b)
//
// Each is kept invertible and starts as the identity. It ignores conditions.
type Planar struct {
	Maps int `json:"maps"`
}

// Kind implements [Layer].
func (Planar) Kind() string { return "planar" }

// Weights implements [Layer].
func (p Planar) Weights(dim, _ int) ([]Weight, error) {
	initWeights := func(values []float64, rng *rand.Rand) { bijector.InitPlanar(values, dim, rng) }
	return describePackedWeights(p, p.Maps*bijector.CountPlanarWeights(dim), initWeights), checkMapCount(p.Maps)
}

// Apply implements [Layer].
func (p Planar) Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	return applyBuiltInLayer(p, to, x, given, weights)
}

func (p Planar) newBijector[T kernel.Float](batch bijector.Batch, to Direction) bijector.Bijector[T] {
	return bijector.NewPlanar[T](batch, p.Maps, to == ToBase)
}

// Radial is a stack of maps towards the data (Rezende and Mohamed, 2015):
//
//	x + β·(x - c) / (α + |x - c|)
//
// Each is kept invertible and starts as the identity. It ignores conditions.
type Radial struct {
	Maps int `json:"maps"`
}

// Kind implements [Layer].
func (Radial) Kind() string { return "radial" }

// Weights implements [Layer].
func (r Radial) Weights(dim, _ int) ([]Weight, error) {
	initWeights := func(values []float64, rng *rand.Rand) { bijector.InitRadial(values, dim, rng) }
	return describePackedWeights(r, r.Maps*bijector.CountRadialWeights(dim), initWeights), checkMapCount(r.Maps)
}

// Apply implements [Layer].
func (r Radial) Apply(to Direction, x, given *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	return applyBuiltInLayer(r, to, x, given, weights)
}

func (r Radial) newBijector[T kernel.Float](batch bijector.Batch, to Direction) bijector.Bijector[T] {
	return bijector.NewRadial[T](batch, r.Maps, to == ToBase)
}

func checkMapCount(maps int) error {
	if maps < 1 || maps > maxLayers {
		return fmt.Errorf("it has %d maps; it needs from 1 to %d", maps, maxLayers)
	}
	return nil
}
