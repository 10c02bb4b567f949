package op

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// product is the elementwise product of two inputs.
type product struct {
	asked []bool
	err   error
}

func (p *product) Forward(out []float64, in [][]float64) error {
	for i := range out {
		out[i] = in[0][i] * in[1][i]
	}
	return p.err
}

func (p *product) Backward(grads [][]float64, dOut, _ []float64, in [][]float64) error {
	p.asked = []bool{grads[0] != nil, grads[1] != nil}
	for k, grad := range grads {
		for i := range grad {
			grad[i] = dOut[i] * in[1-k][i]
		}
	}
	return nil
}

func input(g *gorgonia.ExprGraph, name string, value gorgonia.Value) *gorgonia.Node {
	return gorgonia.NodeFromAny(g, value, gorgonia.WithName(name))
}

func numbers(t *testing.T, v gorgonia.Value) []float64 {
	t.Helper()
	data, err := Floats[float64](v)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func run(t *testing.T, g *gorgonia.ExprGraph) error {
	t.Helper()
	return Cause(gorgonia.NewTapeMachine(g).RunAll())
}

func TestGradientsOnBothMachines(t *testing.T) {
	for _, lisp := range []bool{false, true} {
		g := gorgonia.NewGraph()
		x := input(g, "x", NewValue([]float64{1, 2, 3, 4}, 2, 2))
		c := gorgonia.NewConstant(NewValue([]float64{5, 6, 7, 8}, 2, 2))
		outer := &product{}
		square := gorgonia.Must(Apply("product", &product{}, x.Shape(), x, x))
		cost := gorgonia.Must(gorgonia.Sum(gorgonia.Must(Apply("product", outer, x.Shape(), c, square))))
		var err error
		if lisp {
			err = gorgonia.NewLispMachine(g).RunAll()
		} else if _, err = gorgonia.Grad(cost, x); err == nil {
			err = run(t, g)
		}
		if err != nil {
			t.Fatal(err)
		}
		grad, _ := x.Grad()
		if got := numbers(t, grad); !slices.Equal(got, []float64{10, 24, 42, 64}) {
			t.Errorf("lisp %v: gradient %v", lisp, got)
		}
		if !slices.Equal(outer.asked, []bool{false, true}) {
			t.Errorf("lisp %v: asked for %v", lisp, outer.asked)
		}
	}
}

func TestViewsAreReadInRowMajorOrder(t *testing.T) {
	matrix := func() *tensor.Dense { return NewValue([]float64{1, 2, 3, 4, 5, 6}, 2, 3).(*tensor.Dense) }
	transposed := matrix()
	_ = transposed.T()
	columns, _ := matrix().Slice(nil, gorgonia.S(1, 3))
	column, _ := matrix().Slice(nil, gorgonia.S(1))
	row, _ := matrix().Slice(gorgonia.S(1))
	fortran := tensor.New(tensor.WithShape(2, 3), tensor.AsFortran([]float64{1, 2, 3, 4, 5, 6}))
	for want, view := range map[string]gorgonia.Value{
		"[1 4 2 5 3 6]": transposed, "[2 3 5 6]": columns, "[2 5]": column, "[4 5 6]": row, "[1 2 3 4 5 6]": fortran,
	} {
		if got := fmt.Sprint(numbers(t, view)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCheckerTellsOurReshapeFromStock(t *testing.T) {
	stock := func(x *gorgonia.Node, shape ...int) (*gorgonia.Node, error) { return gorgonia.Reshape(x, shape) }
	for i, reshape := range []func(*gorgonia.Node, ...int) (*gorgonia.Node, error){Reshape, stock} {
		g := gorgonia.NewGraph()
		x := input(g, "x", NewValue([]float64{0.1, 0.2, 0.3, 0.4}, 4))
		b := input(g, "b", NewValue([]float64{1, 2, 3, 4}, 2, 2))
		sum := gorgonia.Must(gorgonia.Add(gorgonia.Must(reshape(gorgonia.Must(gorgonia.Exp(x)), 2, 2)), b))
		cost := gorgonia.Must(gorgonia.Sum(gorgonia.Must(gorgonia.Square(sum))))
		if err := CheckGradient(cost, 1e-6, x, b); (err != nil) != (i == 1) {
			t.Errorf("stock %v: %v", i == 1, err)
		}
	}
}

func TestDetachStopsTheGradient(t *testing.T) {
	g := gorgonia.NewGraph()
	x := input(g, "x", NewValue([]float64{3}))
	cost := gorgonia.Must(Apply("product", &product{}, nil, x, gorgonia.Must(Detach(x))))
	grads, err := gorgonia.Grad(cost, x)
	if err = errors.Join(err, run(t, g)); err != nil {
		t.Fatal(err)
	}
	if got := numbers(t, grads[0].Value())[0]; got != 3 {
		t.Errorf("gradient %v, want 3", got)
	}
}

func TestFailuresComeBackAsErrors(t *testing.T) {
	g := gorgonia.NewGraph()
	x := input(g, "x", NewValue([]float64{1, 2}, 2))
	gorgonia.Must(Apply("product", &product{err: fmt.Errorf("x is %w", ErrNotFinite)}, x.Shape(), x, x))
	if err := run(t, g); !errors.Is(err, ErrNotFinite) || err.Error() != "x is not finite" {
		t.Errorf("got %v", err)
	}

	g = gorgonia.NewGraph()
	x = input(g, "x", NewValue([]float64{1, 2}, 2))
	gorgonia.Must(Apply("product", &product{}, tensor.Shape{3}, x, x))
	if err := run(t, g); err == nil || !strings.Contains(err.Error(), "out of range") {
		t.Errorf("got %v", err)
	}
}
