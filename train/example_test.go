package train_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.yaml.in/yaml/v3"
	G "gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/train"
)

const config = `
optimizer: {learning_rate: 0.05}
train: {steps: 600, batch_size: 2, log_every: 200}
`

// A linear regression of stock ops gets batches, logs, metrics and checkpoints.
// If it is stopped, the same program carries on where it was.
func Example() {
	settings := train.Defaults()
	if err := yaml.Unmarshal([]byte(config), &settings); err != nil {
		log.Fatal(err)
	}
	features := []float64{1, 0, 0, 1, 1, 1, 2, 1, 1, 3} // five rows of two
	targets := []float64{2, -1, 1, 3, -1}

	g, n := G.NewGraph(), settings.Train.BatchSize
	x := G.NewMatrix(g, G.Float64, G.WithName("x"), G.WithShape(n, 2))
	y := G.NewVector(g, G.Float64, G.WithName("y"), G.WithShape(n))
	w := G.NewVector(g, G.Float64, G.WithName("w"), G.WithShape(2), G.WithInit(G.Zeroes()))
	residual := G.Must(G.Sub(G.Must(G.Mul(x, w)), y))

	dir, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(dir)
	result, err := train.Run(context.Background(), dir, train.Task{
		Loss:    G.Must(G.Mean(G.Must(G.Square(residual)))),
		Weights: G.Nodes{w},
		Batches: []train.Batch{{Node: x, Data: features}, {Node: y, Data: targets}},
	}, settings)
	fmt.Printf("%s at step %d: w = %.2f, error %v\n", result.Status, result.Step, w.Value().Data(), err)
	// Output: finished at step 600: w = [2.00 -1.00], error <nil>
}
