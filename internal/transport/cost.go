package transport

import (
	"maps"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Cost names a function of two points.
type Cost string

// The costs.
const (
	SquaredEuclidean Cost = "squared_euclidean"
	Euclidean        Cost = "euclidean"
	Cosine           Cost = "cosine"

	// MatrixCost stands for a cost matrix that the caller supplies.
	MatrixCost Cost = "matrix"
)

// A costDefinition describes a cost as a function of the squared distance
// between two points. To add a cost, add an entry to costDefinitions.
type costDefinition struct {
	projectsToSphere     bool // the points are normalised first; see projectToSphere
	isSquaredDistance    bool // the function is the identity, and single and double are unused
	hasAcceleratorKernel bool // otherwise it runs on the CPU, whatever the device
	single               radialFunction[float32]
	double               radialFunction[float64]
}

// A radialFunction maps squared distances to costs, and is increasing.
type radialFunction[K kernel.Float] struct {
	apply func(costs, squaredDistances []K)
	// backpropagate multiplies gradient by the derivative of each cost in its squared distance.
	backpropagate func(gradient, costs []K)
}

var costDefinitions = map[Cost]costDefinition{
	SquaredEuclidean: {hasAcceleratorKernel: true, isSquaredDistance: true},
	Cosine:           {hasAcceleratorKernel: true, isSquaredDistance: true, projectsToSphere: true},
	Euclidean: {
		hasAcceleratorKernel: true,
		single:               radialFunction[float32]{kernel.Sqrt[float32], kernel.SqrtBackward[float32]},
		double:               radialFunction[float64]{kernel.Sqrt[float64], kernel.SqrtBackward[float64]},
	},
}

// ListPointCosts returns the costs between points, in alphabetical order.
func ListPointCosts() []Cost { return slices.Sorted(maps.Keys(costDefinitions)) }

// getCostDefinition returns the zero value for MatrixCost.
func getCostDefinition(cost Cost) costDefinition { return costDefinitions[cost] }

// evaluate returns the cost at one squared distance.
func (d costDefinition) evaluate(squaredDistance float64) float64 {
	if d.isSquaredDistance {
		return squaredDistance
	}
	values := []float64{squaredDistance}
	d.double.apply(values, values)
	return values[0]
}
