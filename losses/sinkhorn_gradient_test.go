package losses_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/losses"
)

// generateCase draws a small problem and options for it.
func generateCase(seed uint64) (p problem, options []losses.Option, name string) {
	r := rand.New(rand.NewPCG(seed, 1))
	n, m, d := 1+r.IntN(7), 1+r.IntN(7), []int{1, 2, 3, 9}[r.IntN(4)]
	mass := []float64{1, 2.5}[r.IntN(2)]
	p = problem{x: generateNormal(seed, n, d), y: generateNormal(seed+1000, m, d).addScalar(0.5), a: generateWeights(seed+2000, n, mass), b: generateWeights(seed+3000, m, mass)}
	value, cost := allValues[r.IntN(3)], allCosts[r.IntN(3)]
	if d == 1 && cost == losses.Cosine { // has no derivative
		cost = losses.Euclidean
	}
	if r.IntN(4) == 0 {
		p.x, p.y, value, cost = generateNormal(seed, n, m), array{}, allValues[1+r.IntN(2)], ""
	}
	unit, rho := r.IntN(3), r.IntN(2)
	options = []losses.Option{tightTolerance, losses.WithValue(value), losses.WithCost(cost),
		[]losses.Option{losses.WithEpsilon(0.3 * float64(d)), losses.WithRelativeEpsilon(0.05), losses.WithMaxRelativeEpsilon(0.1)}[unit]}
	if rho > 0 {
		p.b, options = p.b.scaleBy(1.3), append(options, losses.WithUnbalanced(1.5*float64(d)))
	}
	return p, options, fmt.Sprintf("seed %d: %d×%d×%d %s %s, unit %d, unbalanced %d", seed, n, m, d, value, cost, unit, rho)
}

func checkGradient(t *testing.T, name string, p problem, options ...losses.Option) {
	t.Helper()
	_, cost, inputs, err := p.build(options...)
	if err == nil {
		// Squaring gives the node a gradient other than 1 to pass on.
		err = losses.CheckGradient(gorgonia.Must(gorgonia.Square(cost)), 2e-5, removeNil(inputs)...)
	}
	if err != nil {
		t.Errorf("%s: %v", name, err)
	}
}

func TestDefaultGradientsMatchFiniteDifferences(t *testing.T) {
	for seed := range uint64(150) {
		p, options, name := generateCase(seed)
		checkGradient(t, name, p, options...)
	}
}

func TestDefaultEpsilonHasItsTrueGradient(t *testing.T) {
	for seed := range uint64(100) {
		if p, options, name := generateCase(seed); strings.Contains(name, "unit 1") {
			checkGradient(t, name, p, slices.Delete(options, 3, 4)...) // removes the option for ε
		}
	}
}

func TestFixedIterationsHaveTheirTrueGradient(t *testing.T) {
	for seed := range uint64(100) {
		p, options, name := generateCase(seed)
		checkGradient(t, name, p, append(options, losses.WithIterations(1+int(seed%7)))...)
	}
}

// At this ε the kernel is rebuilt many times, and the way back must rebuild it too.
func TestUnrollingAcrossKernelRebuilds(t *testing.T) {
	p := problem{x: generateNormal(1, 6, 2), y: generateNormal(2, 5, 2).addScalar(1), a: generateWeights(3, 6, 1), b: generateWeights(4, 5, 1)}
	for _, value := range allValues {
		for _, rho := range []losses.Option{nil, losses.WithUnbalanced(5)} {
			checkGradient(t, string(value), p, losses.WithValue(value), rho, losses.WithRelativeEpsilon(5e-4), losses.WithIterations(1500))
			options := []losses.Option{losses.WithValue(value), rho, losses.WithRelativeEpsilon(5e-3), losses.WithIterations(300)}
			single := p
			single.single = true
			single.run(t, options...).checkClose(t, "float32 "+string(value), p.run(t, options...), 2e-3)
		}
	}
}

func TestStoredAndStreamedAgree(t *testing.T) {
	for seed := range uint64(60) {
		p, options, name := generateCase(seed)
		p.run(t, append(options, losses.WithStorage(losses.Streamed))...).checkClose(t, name, p.run(t, options...), 1e-12)
	}
}

func TestPlanGradientOfACostNodeIsThePlan(t *testing.T) {
	for _, value := range allValues[1:] {
		o := problem{x: generateNormal(1, 5, 7)}.run(t, losses.WithGradient(losses.PlanGradient), losses.WithValue(value))
		checkClose(t, string(value), o.gradients[0], o.plan(t), 1e-15)
	}
}

// Sizes that take several shards and blocks, against the same sums in one block
// per cost: a cost node made here.
func TestCloudsMatchTheirCostMatrix(t *testing.T) {
	for _, d := range []int{2, 11} {
		x, y := generateNormal(1, 401, d), generateNormal(2, 333, d).addScalar(0.3)
		costs := array{make([]float64, 401*333), []int{401, 333}}
		for at := range costs.data {
			for k := range d {
				gap := x.data[at/333*d+k] - y.data[at%333*d+k]
				costs.data[at] += gap * gap
			}
		}
		for _, value := range allValues[1:] {
			options := []losses.Option{losses.WithValue(value), losses.WithTolerance(1e-9)}
			clouds, direct := problem{x: x, y: y}.run(t, options...), problem{x: costs}.run(t, options...)
			dx, dy := make([]float64, len(x.data)), make([]float64, len(y.data))
			for at, w := range direct.gradients[0] {
				for k := range d {
					i, j := at/333*d+k, at%333*d+k
					dx[i] += 2 * w * (x.data[i] - y.data[j])
					dy[j] -= 2 * w * (x.data[i] - y.data[j])
				}
			}
			expected := &runOutput{values: direct.values, gradients: [4][]float64{dx, dy}}
			clouds.checkClose(t, string(value), expected, 1e-6)
			problem{x: x, y: y, single: true}.run(t, losses.WithValue(value), losses.WithTolerance(1e-4)).checkClose(t, "float32", expected, 5e-3)
		}
	}
}

// The derivative at a weight of zero is the limit of the derivative at a small one.
func TestGradientInAZeroWeight(t *testing.T) {
	for seed := range uint64(80) {
		p, options, name := generateCase(seed)
		if len(p.a.data) < 2 || len(p.b.data) < 2 {
			continue
		}
		options = append(options, losses.WithRelativeEpsilon(0.2))
		at := func(w float64) (derivatives []float64) {
			for side := range 2 {
				q := p
				q.a, q.b = p.a.addScalar(0), p.b.addScalar(0)
				weights := [][]float64{q.a.data, q.b.data}[side]
				weights[0], weights[1] = w, weights[1]+weights[0]-w
				grad := q.run(t, options...).gradients[2+side]
				derivatives = append(derivatives, grad[0]-grad[1], 1)
			}
			return derivatives
		}
		checkClose(t, name, at(0), at(1e-9), 1e-3)
	}
}

func TestLispMachineAndSharedGraphs(t *testing.T) {
	x, y, a := generateNormal(1, 5, 2), generateNormal(2, 4, 2), generateWeights(3, 5, 1)
	p := problem{x: x, y: y, a: a}
	first, second := p.run(t, losses.WithEpsilon(0.5)), p.run(t, losses.WithEpsilon(0.1))
	for _, lisp := range []bool{false, true} {
		g := gorgonia.NewGraph()
		inputs := gorgonia.Nodes{x.node(g, "x", tensor.Float64), y.node(g, "y", tensor.Float64), a.node(g, "a", tensor.Float64)}
		loss := func(epsilon float64) *gorgonia.Node {
			return gorgonia.Must(losses.Sinkhorn(inputs[0], inputs[1], losses.WithWeights(inputs[2], nil), losses.WithEpsilon(epsilon)))
		}
		cost := gorgonia.Must(gorgonia.Sub(loss(0.5), loss(0.1)))
		var machine gorgonia.VM = gorgonia.NewLispMachine(g)
		if !lisp {
			if _, err := gorgonia.Grad(cost, inputs...); err != nil {
				t.Fatal(err)
			}
			machine = gorgonia.NewTapeMachine(g, gorgonia.BindDualValues())
		}
		if err := machine.RunAll(); err != nil {
			t.Fatal(err)
		}
		for i, input := range inputs {
			expected := slices.Clone(first.gradients[i])
			for j := range expected {
				expected[j] -= second.gradients[i][j]
			}
			grad, _ := input.Grad()
			checkClose(t, fmt.Sprint("lisp ", lisp, ", ", input.Name()), toFloat64s(grad), expected, 1e-12)
		}
	}
}

func TestViewsAndStockOpsUpstream(t *testing.T) {
	g := gorgonia.NewGraph()
	wide, w := generateNormal(1, 2, 6).node(g, "wide", tensor.Float64), generateNormal(2, 5, 4).node(g, "w", tensor.Float64)
	x := gorgonia.Must(gorgonia.Transpose(gorgonia.Must(gorgonia.Tanh(wide))))
	y := gorgonia.Must(gorgonia.Slice(w, nil, gorgonia.S(1, 3)))
	if err := losses.CheckGradient(gorgonia.Must(losses.Sinkhorn(x, y, tightTolerance)), 1e-5, wide, w); err != nil {
		t.Error(err)
	}

	lazy := generateNormal(3, 2, 6).tensor(tensor.Float64)
	_ = lazy.T()
	view, err := losses.Solve(lazy, generateNormal(4, 3, 2).tensor(tensor.Float64))
	if err != nil {
		t.Fatal(err)
	}
	plain, _ := losses.Solve(lazy.Materialize(), generateNormal(4, 3, 2).tensor(tensor.Float64))
	if view.Value != plain.Value {
		t.Errorf("a view gives %v, its copy %v", view.Value, plain.Value)
	}
}

func TestOneCloudAsBothInputs(t *testing.T) {
	g := gorgonia.NewGraph()
	x, a := generateNormal(1, 5, 2).node(g, "x", tensor.Float64), generateWeights(2, 5, 3).node(g, "a", tensor.Float64)
	loss := gorgonia.Must(losses.Sinkhorn(x, x, tightTolerance, losses.WithWeights(a, a), losses.WithValue(losses.Regularized)))
	if err := losses.CheckGradient(loss, 1e-5, x, a); err != nil {
		t.Error(err)
	}
}
