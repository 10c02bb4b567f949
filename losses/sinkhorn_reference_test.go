package losses_test

import (
	"fmt"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/losses"
)

type referenceValues struct {
	Value float64
	GradX [][]float64 `json:"grad_x"`
	GradY [][]float64 `json:"grad_y"`
	GradA []float64   `json:"grad_a"`
}

func TestReferenceCases(t *testing.T) {
	var cases []struct {
		Name                               string
		Cost                               losses.Cost
		Epsilon, Rho                       float64
		X, Y, Plan                         [][]float64
		A, B                               []float64
		Divergence, Regularized, Transport referenceValues
	}
	readTestdata(t, "sinkhorn.json", &cases)
	for _, c := range cases {
		for i, expected := range []referenceValues{c.Divergence, c.Regularized, c.Transport} {
			for _, gradient := range []losses.Gradient{"", losses.PlanGradient, losses.UnrolledGradient, losses.ImplicitGradient} {
				for _, storage := range []losses.Storage{losses.Stored, losses.Streamed} {
					if gradient == losses.PlanGradient && allValues[i] == losses.TransportCost || gradient == losses.UnrolledGradient && storage == losses.Streamed {
						continue
					}
					t.Run(fmt.Sprint(c.Name, "/", allValues[i], "/", gradient, "/", storage), func(t *testing.T) {
						options := []losses.Option{losses.WithCost(c.Cost), losses.WithEpsilon(c.Epsilon),
							losses.WithValue(allValues[i]), losses.WithGradient(gradient), losses.WithStorage(storage)}
						if c.Rho > 0 {
							options = append(options, losses.WithUnbalanced(c.Rho))
						}
						for _, run := range []struct {
							single           bool
							stop, difference float64
						}{{false, 1e-10, 1e-6}, {true, 1e-5, 5e-3}} {
							p := problem{matrix(c.X), matrix(c.Y), vector(c.A...), vector(c.B...), run.single}
							actual := p.run(t, append(options, losses.WithTolerance(run.stop))...)
							checkClose(t, "value", actual.values, []float64{expected.Value}, run.difference)
							checkClose(t, "plan", actual.plan(t), slices.Concat(c.Plan...), run.difference)
							checkClose(t, "gradient in x", actual.gradients[0], slices.Concat(expected.GradX...), run.difference)
							checkClose(t, "gradient in y", actual.gradients[1], slices.Concat(expected.GradY...), run.difference)
							checkClose(t, "gradient in a", actual.gradients[2], expected.GradA, run.difference)
						}
					})
				}
			}
		}
	}
}

type matchingRun struct {
	Losses []float64
	FinalX [][]float64 `json:"final_x"`
}

type matchingReference struct {
	X, Y           [][]float64
	Unrolled, Plan matchingRun
}

// A matching moves ten points onto ten others with Gorgonia's Adam.
type matching struct {
	x, loss *gorgonia.Node
	start   []float64
	machine gorgonia.VM
}

func newMatching(t testing.TB, r matchingReference, gradient losses.Gradient) *matching {
	g := gorgonia.NewGraph()
	x, y := matrix(r.X).node(g, "x", tensor.Float64), matrix(r.Y).node(g, "y", tensor.Float64)
	loss, err := losses.Sinkhorn(x, y, losses.WithValue(losses.TransportCost), losses.WithGradient(gradient),
		losses.WithMaxRelativeEpsilon(0.01), losses.WithIterations(200))
	if err == nil {
		_, err = gorgonia.Grad(loss, x)
	}
	if err != nil {
		t.Fatal(err)
	}
	return &matching{x, loss, slices.Concat(r.X...), gorgonia.NewTapeMachine(g)}
}

func (m *matching) run(t testing.TB) (curve []float64) {
	copy(m.x.Value().Data().([]float64), m.start)
	adam := gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.1))
	for range 100 {
		if err := runAndReset(m.machine); err != nil {
			t.Fatal(err)
		}
		curve = append(curve, m.loss.Value().Data().(float64))
		if err := adam.Step([]gorgonia.ValueGrad{m.x}); err != nil {
			t.Fatal(err)
		}
	}
	return curve
}

func TestPointMatchingFollowsTheReferenceCurves(t *testing.T) {
	var r matchingReference
	readTestdata(t, "point_matching.json", &r)
	for gradient, expected := range map[losses.Gradient]matchingRun{losses.PlanGradient: r.Plan, losses.UnrolledGradient: r.Unrolled} {
		m := newMatching(t, r, gradient)
		for step, loss := range m.run(t) {
			checkClose(t, fmt.Sprint(gradient, " loss at step ", step), []float64{loss}, expected.Losses[step:step+1], 1e-6)
		}
		checkClose(t, string(gradient)+" end", toFloat64s(m.x.Value()), slices.Concat(expected.FinalX...), 1e-6)
	}
}
