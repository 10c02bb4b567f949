package run_test

import (
	"testing"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/run/runtest"
)

// BenchmarkShortestRun is what every run pays besides its steps: data, checkpoints, report and pictures.
func BenchmarkShortestRun(b *testing.B) {
	c, err := configs.Load("../../configs/moons.yaml", "train.steps=1", "data.validation=0")
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, _, err := runtest.Train(b, c); err != nil {
			b.Fatal(err)
		}
	}
}
