package nn_test

import (
	"context"
	"fmt"
	"os"

	G "gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models/nn"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/data"
)

func newDomainAdaptationTask(settings train.Settings) train.Task {
	p := nn.NewParameters(G.Float64, settings.Seed)
	embed := nn.NewSequential(nn.NewDense(p, "input", 2, 16), nn.NewBatchNorm(p, "norm", 16), G.Rectify, nn.NewDense(p, "features", 16, 8))
	classify := nn.NewSequential(nn.NewDropout(0.1), nn.NewDense(p, "classifier", 8, 2))

	g, n := G.NewGraph(), settings.Train.BatchSize
	source := G.NewMatrix(g, G.Float64, G.WithName("source"), G.WithShape(n, 2))
	target := G.NewMatrix(g, G.Float64, G.WithName("target"), G.WithShape(n/2, 2))
	label := G.NewVector(g, G.Int, G.WithName("label"), G.WithShape(n))
	features := G.Must(embed(source))
	cost := G.Must(nn.ComputeSquaredDistances(features, G.Must(embed(target))))
	transport := G.Must(G.Mul(G.Must(losses.SinkhornCost(cost, losses.WithEpsilon(1))), G.NewConstant(0.05)))

	sourceTable, _ := data.Generate("circles", 500, 1)
	targetTable, _ := data.Generate("moons", 300, 1)
	labels := make([]int, sourceTable.Rows())
	for i := range labels {
		if sourceTable.At(i, 0) > 0 {
			labels[i] = 1
		}
	}
	return train.Task{
		Loss:    G.Must(G.Add(G.Must(nn.CrossEntropy(G.Must(classify(features)), label)), transport)),
		Weights: p.GetWeights(g, ""),
		Batches: []train.Batch{{Node: source, Data: sourceTable.Matrix()}, {Node: label, Data: labels}, {Node: target, Data: targetTable.Matrix(), Dataset: "target"}},
	}
}

// A classifier learns features in which unlabelled target rows lie near the labelled source rows.
func Example_domainAdaptation() {
	settings := train.Defaults()
	settings.Train.Steps, settings.Train.BatchSize, settings.Optimizer.LearningRate = 200, 64, 0.01
	directory, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(directory)
	result, err := train.Run(context.Background(), directory, newDomainAdaptationTask(settings), settings)
	fmt.Println(result.Status, result.Metrics[train.Loss] < 0.4, err)
	// Output: finished true <nil>
}
