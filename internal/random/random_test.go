package random

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"
)

func drawNormal(n int, seed uint64, purpose string, step int) []float64 {
	x := make([]float64, n)
	Normal(x, seed, purpose, step)
	return x
}

func TestNormalIsStandardAndRepeatable(t *testing.T) {
	x := drawNormal(100_000, 1, "noise", 0)
	if mean, sd := stat.MeanStdDev(x, nil); math.Abs(mean) > 0.015 || math.Abs(sd-1) > 0.01 {
		t.Errorf("mean %v, sd %v", mean, sd)
	}
	if !slices.Equal(x[:3000], drawNormal(3000, 1, "noise", 0)) {
		t.Error("a shorter request gave other draws")
	}
}

func TestStreamsAreUncorrelated(t *testing.T) {
	const n = 20_000
	x := drawNormal(2*n, 1, "noise", 0)
	for name, other := range map[string][]float64{
		"seed":    drawNormal(n, 2, "noise", 0),
		"purpose": drawNormal(n, 1, "shuffle", 0),
		"step":    drawNormal(n, 1, "noise", 1),
		"block":   x[1024 : 1024+n],
	} {
		if r := stat.Correlation(x[:n], other, nil); math.Abs(r) > 0.03 {
			t.Errorf("another %s: correlation %v", name, r)
		}
	}
}
