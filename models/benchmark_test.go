package models_test

import (
	"runtime"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

// A workload is a model that other libraries are timed on too.
type workload struct {
	name         string
	architecture models.Architecture
	dim, batch   int
}

var workloads = []workload{
	{"planar", models.Architecture{Kind: "planar", Layers: 32}, 2, 256},
	{"realnvp", models.Architecture{Kind: "realnvp", Layers: 8, Hidden: []int{64, 64}}, 2, 256},
	{"spline", models.Architecture{Kind: "nsf", Layers: 6, Hidden: []int{128, 128}, Bins: 8}, 8, 512},
	{"maf", models.Architecture{Kind: "maf", Layers: 5, Hidden: []int{256, 256}}, 43, 512},
}

const benchmarkRows = 10_000

func forEachWorkload(b *testing.B, run func(b *testing.B, w workload, m *models.Model)) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			columns := makePlainColumns(w.dim, 0)
			b.ReportAllocs()
			run(b, w, must(models.New(models.Config{Columns: columns, Layers: must(w.architecture.Build(&columns))})))
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/1e6, "process-MB")
		})
	}
}

// computeRingLogDensity is the log-density -(|y| - 2)² / (2·0.4²), in stock ops.
func computeRingLogDensity(y *gorgonia.Node) (*gorgonia.Node, error) {
	radius := must(gorgonia.Sqrt(must(gorgonia.Sum(must(gorgonia.Square(y)), 1))))
	deviation := must(gorgonia.Sub(radius, gorgonia.NewConstant(float32(2))))
	return gorgonia.Mul(must(gorgonia.Square(deviation)), gorgonia.NewConstant(float32(-0.5/0.16)))
}

// BenchmarkStep times batching, the loss, its gradient and Adam.
func BenchmarkStep(b *testing.B) { benchmarkStep(b, 1) }

// BenchmarkTenTimes has ten times the rows. Run one case at a time for process-MB to mean anything.
func BenchmarkTenTimes(b *testing.B) {
	b.Run("step", func(b *testing.B) { benchmarkStep(b, 10) })
	b.Run("score", func(b *testing.B) { benchmarkScore(b, 10*benchmarkRows) })
}

func benchmarkStep(b *testing.B, batches int) {
	forEachWorkload(b, func(b *testing.B, w workload, m *models.Model) {
		w.batch *= batches
		g := gorgonia.NewGraph()
		flow, x := m.Bind(g), newMatrixNode(g, "x", make([]float32, w.batch*w.dim), w.dim)
		task, settings := train.Task{Weights: flow.Weights()}, train.Defaults()
		settings.Train.BatchSize = w.batch
		if w.name == "planar" {
			y, logQ := mustPair(flow.Sample(x, nil))
			task.Loss, task.Noise = must(losses.ELBO(y, logQ, computeRingLogDensity, nil)), gorgonia.Nodes{x}
		} else {
			rows := make([]float32, benchmarkRows*w.dim)
			must(models.EncodeTargets(m.Columns(), rows, drawNormals(len(rows), "rows"), nil))
			task.Loss, task.Batches = must(losses.Likelihood(must(flow.LogDensity(x, nil)), nil)), []train.Batch{{Node: x, Data: rows}}
		}
		stepper := must(train.NewStepper(task, settings))
		must(stepper.Step(0))
		for step := 1; b.Loop(); step++ {
			must(stepper.Step(step % settings.Train.Steps))
		}
	})
}

func benchmarkScore(b *testing.B, n int) {
	forEachWorkload(b, func(b *testing.B, w workload, m *models.Model) {
		rows := drawNormals(n*w.dim, "rows")
		must(m.Score(rows, nil))
		for b.Loop() {
			must(m.Score(rows, nil))
		}
	})
}

func BenchmarkScore(b *testing.B)  { benchmarkScore(b, benchmarkRows) }
func BenchmarkOneRow(b *testing.B) { benchmarkScore(b, 1) }

func BenchmarkSample(b *testing.B) {
	forEachWorkload(b, func(b *testing.B, _ workload, m *models.Model) {
		must(m.Sample(benchmarkRows, nil, 1))
		for b.Loop() {
			must(m.Sample(benchmarkRows, nil, 1))
		}
	})
}
