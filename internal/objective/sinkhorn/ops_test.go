package sinkhorn

import (
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/op"
)

func TestJoinGradient(t *testing.T) {
	g := gorgonia.NewGraph()
	x, given := objective.NewInput(g, "x", []float64{1, 2}, 2, 1), objective.NewInput(g, "given", []float64{3, 4, 5, 6}, 2, 2)
	joined := gorgonia.Must(withConditions[float64](x, given))
	if err := op.CheckGradient(gorgonia.Must(gorgonia.Sum(gorgonia.Must(gorgonia.Cube(joined)))), 1e-6, x, given); err != nil {
		t.Error(err)
	}
}
