package losses

import (
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
)

// Reshape returns a copy of x with another shape. Use it in place of
// gorgonia.Reshape, which silently corrupts gradients on Gorgonia's own machines.
func Reshape(x *gorgonia.Node, shape ...int) (*gorgonia.Node, error) {
	if err := checkSameGraph(x); err != nil {
		return nil, err
	}
	return op.Reshape(x, shape...)
}

// CheckGradient compares the gradient of a scalar float64 cost in the given
// inputs with central differences. The error names the first entry that is off
// by more than tolerance times the largest entry of its gradient.
//
// It calls gorgonia.Grad unless you have, runs the graph twice per entry, and
// leaves the inputs as it found them. Give a Sinkhorn node a tight tolerance,
// such as 1e-12, for the check.
func CheckGradient(cost *gorgonia.Node, tolerance float64, inputs ...*gorgonia.Node) error {
	if err := checkSameGraph(append(gorgonia.Nodes{cost}, inputs...)...); err != nil {
		return err
	}
	return op.CheckGradient(cost, tolerance, inputs...)
}
