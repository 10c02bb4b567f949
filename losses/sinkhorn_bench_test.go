package losses_test

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/losses"
)

// runBenchmark times the value and the gradient in x, from a Gaussian to a mixture
// of five, in float32 on a stock TapeMachine. ε is a fraction of the mean cost.
func runBenchmark(b *testing.B, n, d int, fraction float64, options ...losses.Option) {
	centres, p := generateNormal(1, 5, d), problem{x: generateNormal(2, n, d), y: generateNormal(3, n, d).scaleBy(0.5), single: true}
	r := rand.New(rand.NewPCG(4, 0))
	for i := range n {
		kernel.Axpy(p.y.data[i*d:][:d], centres.data[r.IntN(5)*d:][:d], 1.5)
	}
	mean := (kernel.Dot(p.x.data, p.x.data) + kernel.Dot(p.y.data, p.y.data)) / float64(n)
	var result losses.Result
	loss, _, inputs, err := p.build(append(options, losses.WithEpsilon(fraction*mean), losses.WithResult(&result))...)
	if err == nil {
		_, err = gorgonia.Grad(loss, inputs[0])
	}
	if err != nil {
		b.Fatal(err)
	}
	machine := gorgonia.NewTapeMachine(loss.Graph())
	b.ReportAllocs()
	for b.Loop() {
		if err := runAndReset(machine); err != nil {
			b.Fatal(err)
		}
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(result.Iterations), "iterations")
	b.ReportMetric(float64(memory.Sys)/1e6, "process-MB")
}

func BenchmarkSinkhorn(b *testing.B) {
	b.Run("tiny", func(b *testing.B) { runBenchmark(b, 32, 2, 0.05) })
	b.Run("batch", func(b *testing.B) { runBenchmark(b, 256, 2, 0.01) })
	b.Run("sharp", func(b *testing.B) { runBenchmark(b, 512, 2, 0.001) })
	b.Run("wide", func(b *testing.B) { runBenchmark(b, 1024, 64, 0.02) })
	b.Run("large", func(b *testing.B) { runBenchmark(b, 4096, 3, 0.01) })
	b.Run("many dimensions", func(b *testing.B) { runBenchmark(b, 115, 784, 0.05) })
}

// Run these one at a time for process-MB to mean anything.
func BenchmarkStreamed(b *testing.B) {
	b.Run("10000", func(b *testing.B) { runBenchmark(b, 10_000, 3, 0.05, losses.WithStorage(losses.Streamed)) })
	b.Run("100000", func(b *testing.B) { runBenchmark(b, 100_000, 3, 0.05, losses.WithStorage(losses.Streamed)) })
}

func BenchmarkMultiscale(b *testing.B) {
	b.Run("scan", func(b *testing.B) { runBenchmark(b, 30_000, 3, 0.001) })
	b.Run("cloud", func(b *testing.B) { runBenchmark(b, 100_000, 3, 0.01) })
	b.Run("100000", func(b *testing.B) { runBenchmark(b, 100_000, 3, 1e-4) })
	b.Run("million", func(b *testing.B) { runBenchmark(b, 1_000_000, 3, 1e-4) })
}

func BenchmarkGradients(b *testing.B) {
	var reference matchingReference
	readTestdata(b, "point_matching.json", &reference)
	for _, gradient := range []losses.Gradient{losses.PlanGradient, losses.ImplicitGradient, losses.UnrolledGradient} {
		b.Run("transport/"+string(gradient), func(b *testing.B) {
			runBenchmark(b, 256, 2, 0.01, losses.WithValue(losses.TransportCost), losses.WithGradient(gradient))
		})
		b.Run("matching/"+string(gradient), func(b *testing.B) {
			m := newMatching(b, reference, gradient)
			for b.Loop() {
				m.run(b)
			}
		})
	}
}
