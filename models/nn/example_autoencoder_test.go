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

func newAutoencoderTask(settings train.Settings) train.Task {
	p := nn.NewParameters(G.Float64, settings.Seed)
	encode := nn.NewSequential(nn.NewDense(p, "input", 2, 32), nn.NewBatchNorm(p, "norm", 32), G.Rectify, nn.NewDense(p, "code", 32, 2))
	decode := nn.NewSequential(nn.NewDense(p, "hidden", 2, 32), G.Rectify, nn.NewDropout(0.05), nn.NewDense(p, "output", 32, 2))

	g, shape := G.NewGraph(), G.WithShape(settings.Train.BatchSize, 2)
	x, prior := G.NewMatrix(g, G.Float64, G.WithName("x"), shape), G.NewMatrix(g, G.Float64, G.WithName("prior"), shape)
	code := G.Must(encode(x))
	squaredError := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(G.Must(decode(code)), x))))))
	divergence := G.Must(losses.Sinkhorn(code, prior, losses.WithEpsilon(1)))

	table, _ := data.Generate("moons", 1000, 1)
	rows := table.Matrix()
	return train.Task{
		Loss:    G.Must(G.Add(squaredError, divergence)),
		Weights: p.GetWeights(g, ""),
		Batches: []train.Batch{{Node: x, Data: rows[:1600], HeldOut: rows[1600:]}},
		Noise:   G.Nodes{prior},
		Metrics: map[string]*G.Node{"error": squaredError, "divergence": divergence},
	}
}

// A Sinkhorn autoencoder (Patrini et al., 2019) matches its codes to a normal prior.
func Example_autoencoder() {
	settings := train.Defaults()
	settings.Train.Steps, settings.Train.BatchSize, settings.Optimizer.LearningRate = 300, 64, 0.01
	directory, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(directory)
	result, err := train.Run(context.Background(), directory, newAutoencoderTask(settings), settings)
	fmt.Println(result.Status, result.Metrics["validation_error"] < 0.05, result.Metrics["validation_divergence"] < 0.3, err)
	// Output: finished true true <nil>
}
