package nn_test

import (
	"context"
	"fmt"
	"os"

	G "gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/models/nn"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/data"
)

func newVAETask(settings train.Settings) train.Task {
	p := nn.NewParameters(G.Float64, settings.Seed)
	encode := nn.NewSequential(nn.NewDense(p, "input", 2, 16), nn.NewBatchNorm(p, "norm", 16), G.Rectify, nn.NewDropout(0.02), nn.NewDense(p, "context", 16, 3))
	decode := nn.NewMLP(p, "decoder", 2, 32, 2)
	columns := models.Columns{Targets: []models.Column{{Name: "z1"}, {Name: "z2"}}, Given: []models.Column{{Name: "h1"}, {Name: "h2"}, {Name: "h3"}}}
	layers, _ := models.Architecture{Kind: "iaf", Layers: 2, Hidden: []int{16}}.Build(&columns)
	posterior, _ := models.New(models.Config{Columns: columns, Layers: layers, Float64: true, Seed: settings.Seed})

	g, shape := G.NewGraph(), G.WithShape(settings.Train.BatchSize, 2)
	x, noise := G.NewMatrix(g, G.Float64, G.WithName("x"), shape), G.NewMatrix(g, G.Float64, G.WithName("noise"), shape)
	flow := posterior.Bind(g)
	z, logQ, _ := flow.Sample(noise, G.Must(encode(x)))
	computeLogJoint := func(z *G.Node) (*G.Node, error) { // of z ~ N(0, 1) and x ~ N(decode(z), 0.1²), up to a constant
		residual := G.Must(G.Div(G.Must(G.Sub(x, G.Must(decode(z)))), G.NewConstant(0.1)))
		return G.Mul(G.Must(G.Sum(G.Must(G.Add(G.Must(G.Square(z)), G.Must(G.Square(residual)))), 1)), G.NewConstant(-0.5))
	}
	table, _ := data.Generate("moons", 1000, 1)
	return train.Task{
		Loss:    G.Must(losses.ELBO(z, logQ, computeLogJoint, nil)),
		Weights: append(p.GetWeights(g, ""), flow.Weights()...),
		Batches: []train.Batch{{Node: x, Data: table.Matrix()}},
		Noise:   G.Nodes{noise},
	}
}

// A variational autoencoder has a flow as its posterior, and a network as the encoder of its conditions.
func Example_flowPosterior() {
	settings := train.Defaults()
	settings.Train.Steps, settings.Train.BatchSize, settings.Optimizer.LearningRate = 400, 64, 0.02
	directory, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(directory)
	result, err := train.Run(context.Background(), directory, newVAETask(settings), settings)
	fmt.Println(result.Status, result.Metrics[train.Loss] < 4, err)
	// Output: finished true <nil>
}
