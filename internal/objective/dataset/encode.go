package dataset

import (
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train"
)

// Encoded holds rows as the graph takes them.
type Encoded[T kernel.Float] struct {
	N                               int
	Targets, Given, States, Weights []T     // the weights have mean 1
	LogJacobian                     float64 // of the preprocessing, as a mean over the rows
}

// Encode preprocesses the rows of set at indices.
func Encode[T kernel.Float](set *Dataset, indices []int32, transform *preprocess.Transform, seed uint64) (Encoded[T], error) {
	rows, err := preprocess.EncodeTable[T](transform, set.Table, indices, random.New(seed, "dequantising", 0))
	if err != nil {
		return Encoded[T]{}, err
	}
	e := Encoded[T]{N: rows.Count, Targets: rows.Targets, Given: rows.Given, States: rows.States, LogJacobian: rows.LogJacobian}
	if set.Weighted {
		meanWeight := set.computeMeanWeight(indices)
		e.Weights = make([]T, e.N)
		for k, i := range indices {
			e.Weights[k] = T(set.At(int(i), len(set.Columns)-1) / meanWeight)
		}
	}
	return e, nil
}

func (d *Dataset) computeMeanWeight(indices []int32) (mean float64) {
	for _, i := range indices {
		mean += d.At(int(i), len(d.Columns)-1) / float64(len(indices))
	}
	return mean
}

// Inputs are the nodes that hold a batch of rows. A node is nil if the rows have no such part.
type Inputs struct {
	Targets, Given, States, Weights *gorgonia.Node
	Batches                         []train.Batch
}

// NewInputs returns nodes for n of the rows at a time. If n is all rows, the nodes hold them as values.
func (e Encoded[T]) NewInputs(g *gorgonia.ExprGraph, n int) Inputs {
	var in Inputs
	add := func(name string, values []T, shape ...int) *gorgonia.Node {
		if len(values) == 0 {
			return nil
		}
		if n != e.N {
			node := objective.NewInput[T](g, name, nil, shape...)
			in.Batches = append(in.Batches, train.Batch{Node: node, Data: values})
			return node
		}
		return objective.NewInput(g, name, values, shape...)
	}
	in.Targets = add("targets", e.Targets, n, len(e.Targets)/e.N)
	in.Given = add("given", e.Given, n, len(e.Given)/e.N)
	in.States = add("states", e.States, n, len(e.States)/e.N)
	in.Weights = add("row weights", e.Weights, n)
	return in
}
