package losses_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/losses"
)

func perRow(g *gorgonia.ExprGraph, name string, values ...float64) *gorgonia.Node {
	return gorgonia.NodeFromAny(g, op.NewValue(values, len(values)), gorgonia.WithName(name))
}

func ExampleLikelihood() {
	g := gorgonia.NewGraph()
	logQ, weights := perRow(g, "log q", -1, -4, math.Inf(-1)), perRow(g, "weights", 2, 1, 0)
	loss, err := losses.Likelihood(logQ, weights)
	if err != nil {
		panic(err)
	}
	if err := gorgonia.NewTapeMachine(g).RunAll(); err != nil {
		panic(err)
	}
	fmt.Println(loss.Value())
	// Output: 2
}

func TestLikelihoodGradient(t *testing.T) {
	g := gorgonia.NewGraph()
	logQ, weights := perRow(g, "log q", -1, -4, 2), perRow(g, "weights", 2, 0.7, 0.3)
	loss := gorgonia.Must(gorgonia.Mul(gorgonia.Must(losses.Likelihood(logQ, weights)), gorgonia.Must(losses.Likelihood(logQ, nil))))
	if err := op.CheckGradient(loss, 1e-7, logQ, weights); err != nil {
		t.Error(err)
	}
}

func TestLikelihoodRefusesBadWeights(t *testing.T) {
	g := gorgonia.NewGraph()
	logQ := perRow(g, "log q", -1, -4)
	if _, err := losses.Likelihood(logQ, perRow(g, "three", 1, 1, 1)); err == nil {
		t.Error("three weights passed for two rows")
	}
	gorgonia.Must(losses.Likelihood(logQ, perRow(g, "signed", 3, -1)))
	if err := gorgonia.NewTapeMachine(g).RunAll(); err == nil || !strings.Contains(err.Error(), "row 2 of the batch has the negative weight -1") {
		t.Errorf("got %v", err)
	}
}
