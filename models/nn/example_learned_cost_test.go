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
	"github.com/sinkflow/sinkflow/train/optim"
)

func newLearnedCostTask(settings train.Settings) train.Task {
	p := nn.NewParameters(G.Float64, settings.Seed)
	generate := nn.NewSequential(nn.NewDense(p, "generator.input", 2, 32), nn.NewBatchNorm(p, "generator.norm", 32), G.Rectify, nn.NewMLP(p, "generator.output", 32, 32, 2))
	embed := nn.NewSequential(nn.NewDense(p, "critic.input", 2, 16), G.Rectify, nn.NewDropout(0.02), nn.NewDense(p, "critic.output", 16, 4), G.Tanh)

	g, shape := G.NewGraph(), G.WithShape(settings.Train.BatchSize, 2)
	x, noise := G.NewMatrix(g, G.Float64, G.WithName("x"), shape), G.NewMatrix(g, G.Float64, G.WithName("noise"), shape)
	samples := G.Must(generate(noise))
	divergence := G.Must(losses.Sinkhorn(G.Must(embed(samples)), G.Must(embed(x)), losses.WithEpsilon(0.5)))

	critic := optim.Defaults()
	critic.LearningRate = 0.001
	table, _ := data.Generate("moons", 1000, 1)
	return train.Task{
		Loss:    divergence,
		Weights: p.GetWeights(g, "generator"),
		Phases:  []train.Phase{{Name: "critic", Loss: G.Must(G.Neg(divergence)), Weights: p.GetWeights(g, "critic"), Optimizer: &critic}},
		Batches: []train.Batch{{Node: x, Data: table.Matrix()[:1600], HeldOut: table.Matrix()[1600:]}},
		Noise:   G.Nodes{noise},
		Metrics: map[string]*G.Node{"distance": G.Must(losses.Sinkhorn(samples, x, losses.WithEpsilon(0.5)))},
	}
}

// A generator minimises a Sinkhorn divergence whose cost a critic maximises (Genevay, Peyré and Cuturi, 2018).
func Example_learnedCost() {
	settings := train.Defaults()
	settings.Train.Steps, settings.Train.BatchSize, settings.Optimizer.LearningRate = 200, 64, 0.01
	directory, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(directory)
	result, err := train.Run(context.Background(), directory, newLearnedCostTask(settings), settings)
	fmt.Println(result.Status, result.Metrics["validation_distance"] < 0.15, err)
	// Output: finished true <nil>
}
