package configs_test

import (
	"fmt"
	"log"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/train"
)

func ExampleLoad() {
	c, err := configs.Load("moons.yaml", "train.steps=500", "model.hidden=[32,32]")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Loss.Kind, c.Train.Steps, c.Model.Hidden)
	// Output: sinkhorn 500 [32 32]
}

// Every mistake is reported at once.
func ExampleParse() {
	_, err := configs.Parse("fit.yaml", []byte(`data: {generator: moons}
loss: {kind: likelihood, epsilon: 0.1}
train: {stpes: 100}
seed: 1.5`))
	fmt.Println(err)
	// Output:
	// fit.yaml:2: loss.epsilon: has no effect here; it needs loss.kind sinkhorn
	// fit.yaml:3: train.stpes: unknown key; the nearest is train.steps
	// fit.yaml:4: seed: must be an integer of at most 15 digits, not "1.5"
}

// A program with a model of its own can read its settings beside the trainer's.
func ExampleDecode() {
	settings := struct {
		train.Settings `yaml:",inline"`
		Width          int `yaml:"width" min:"1"`
	}{train.Defaults(), 16}
	if err := configs.Decode("testdata/own.yaml", &settings, "train.steps=200"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(settings.Width, settings.Optimizer.Kind, settings.Optimizer.LearningRate, settings.Train.Steps)
	// Output: 32 adam 0.01 200
}
