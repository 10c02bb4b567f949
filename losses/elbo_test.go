package losses_test

import (
	"fmt"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/losses"
)

// bowl is the log-density -|y|².
func bowl(y *gorgonia.Node) (*gorgonia.Node, error) {
	return gorgonia.Neg(gorgonia.Must(gorgonia.Sum(gorgonia.Must(gorgonia.Square(y)), 1)))
}

func twoDraws(g *gorgonia.ExprGraph) (y, logQ *gorgonia.Node) {
	return gorgonia.NodeFromAny(g, op.NewValue([]float64{1, 2, 0, 3}, 2, 2), gorgonia.WithName("y")), perRow(g, "log q", -1, -2)
}

func ExampleELBO() {
	g := gorgonia.NewGraph()
	y, logQ := twoDraws(g) // in practice, from a flow
	beta := gorgonia.NodeFromAny(g, 0.5, gorgonia.WithName("beta"))
	loss, err := losses.ELBO(y, logQ, bowl, beta)
	if err != nil {
		panic(err)
	}
	if err := gorgonia.NewTapeMachine(g).RunAll(); err != nil {
		panic(err)
	}
	fmt.Println(loss.Value()) // the mean of -1 + 5/2 and -2 + 9/2
	// Output: 2
}

func TestELBOGradient(t *testing.T) {
	g := gorgonia.NewGraph()
	y, logQ := twoDraws(g)
	beta := perRow(g, "beta", 0.3)
	if err := op.CheckGradient(gorgonia.Must(losses.ELBO(y, logQ, bowl, beta)), 1e-7, y, logQ, beta); err != nil {
		t.Error(err)
	}
}

func TestELBORefusesATargetThatSumsItsRows(t *testing.T) {
	y, logQ := twoDraws(gorgonia.NewGraph())
	if _, err := losses.ELBO(y, logQ, func(y *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Sum(y) }, nil); err == nil {
		t.Error("no error")
	}
}
