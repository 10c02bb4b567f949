package models_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"

	"github.com/sirupsen/logrus"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

// This fits a density to waiting times, and loads it from the run directory.
func Example() {
	exitOnError := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	rng, seconds := rand.New(rand.NewPCG(1, 1)), make([]float64, 20_000)
	for i := range seconds {
		seconds[i] = 60 * rng.ExpFloat64()
	}
	config := models.Config{Columns: models.Columns{Targets: []models.Column{{Name: "seconds"}}}}
	model, err := models.NewFromRows(config, models.Architecture{Kind: "nsf", Layers: 2}, seconds, nil)
	exitOnError(err)
	encoded, err := model.Encode[float32](seconds, nil, rng)
	exitOnError(err)

	g, settings := gorgonia.NewGraph(), train.Defaults()
	settings.Train.Steps = 1000
	x := gorgonia.NewMatrix(g, model.Dtype(), gorgonia.WithShape(settings.Train.BatchSize, 1), gorgonia.WithName("x"))
	flow := model.Bind(g)
	loss := gorgonia.Must(losses.Likelihood(gorgonia.Must(flow.LogProbability(x, nil, nil)), nil))
	runDirectory, err := os.MkdirTemp("", "run")
	exitOnError(err)
	defer os.RemoveAll(runDirectory)
	_, err = train.Run(context.Background(), runDirectory, train.Task{
		Loss:    loss,
		Weights: flow.Weights(),
		Batches: []train.Batch{{Node: x, Data: encoded.Targets}},
		Log:     &logrus.Logger{Out: io.Discard},
	}, settings)
	exitOnError(err)

	loaded, err := models.Load(runDirectory)
	exitOnError(err)
	scores, err := loaded.Score([]float64{54, -1}, nil)
	exitOnError(err)
	fmt.Printf("%.0f\n", scores) // -log 60 - 54/60 = -4.99
	// Output: [-5 -Inf]
}

func ExampleModel_Sample() {
	model, err := models.New(models.Config{Columns: models.Columns{
		Targets: []models.Column{{Name: "die", Integer: true, Lower: new(1.0), Upper: new(6.0)}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(model.Sample(8, nil, 42))
	// Output: [4 2 3 2 4 4 2 1] <nil>
}
