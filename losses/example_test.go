package losses_test

import (
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/train/vm"
)

// A network of stock ops learns to turn noise into a circle, with Gorgonia's own Adam.
func ExampleSinkhorn() {
	g, random := gorgonia.NewGraph(), rand.New(rand.NewPCG(1, 2))
	input := func(name string, rows, cols int, entry func(i int) float64) *gorgonia.Node {
		data := make([]float64, rows*cols)
		for i := range data {
			data[i] = entry(i)
		}
		return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(rows, cols), tensor.WithBacking(data)), gorgonia.WithName(name))
	}
	gaussian := func(int) float64 { return random.NormFloat64() }
	noise, w1, w2 := input("noise", 128, 2, gaussian), input("w1", 2, 32, gaussian), input("w2", 32, 2, gaussian)
	target := input("target", 128, 2, func(i int) float64 { return math.Sin(float64(i/2) + float64(i%2)*math.Pi/2) })

	hidden := gorgonia.Must(gorgonia.Tanh(gorgonia.Must(gorgonia.Mul(noise, w1))))
	points := gorgonia.Must(gorgonia.Mul(hidden, w2))
	loss, err := losses.Sinkhorn(points, target)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := gorgonia.Grad(loss, w1, w2); err != nil {
		log.Fatal(err)
	}
	machine, err := vm.New(g) // in place of gorgonia.NewTapeMachine(g)
	if err != nil {
		log.Fatal(err)
	}
	adam := gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.03))
	for range 300 {
		if err := machine.RunAll(); err != nil {
			log.Fatal(err)
		}
		if err := adam.Step([]gorgonia.ValueGrad{w1, w2}); err != nil {
			log.Fatal(err)
		}
	}

	fmt.Println("the divergence is below 0.02:", loss.Value().Data().(float64) < 0.02)
	// Output: the divergence is below 0.02: true
}

// With PlanGradient, the gradient in a cost node is the transport plan.
func ExampleSinkhornCost() {
	g := gorgonia.NewGraph()
	costs := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float64{0, 1, 1, 0})), gorgonia.WithName("costs"))
	loss := gorgonia.Must(losses.SinkhornCost(costs, losses.WithEpsilon(0.5), losses.WithGradient(losses.PlanGradient)))
	gradient, err := gorgonia.Grad(loss, costs)
	if err != nil {
		log.Fatal(err)
	}
	if err := gorgonia.NewTapeMachine(g).RunAll(); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.3f\n", gradient[0].Value().Data())
	// Output: [0.440 0.060 0.060 0.440]
}

func ExampleSolve() {
	x := tensor.New(tensor.WithShape(3, 1), tensor.WithBacking([]float64{0, 1, 2}))
	y := tensor.New(tensor.WithShape(3, 1), tensor.WithBacking([]float64{12, 10, 11}))
	result, err := losses.Solve(x, y, losses.WithEpsilon(0.01))
	if err != nil {
		log.Fatal(err)
	}
	destinations, err := result.BarycentricMap()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.1f %.1f\n", result.Value, destinations.Data())
	// Output: 100.0 [10.0 11.0 12.0]
}

func ExampleCheckGradient() {
	g := gorgonia.NewGraph()
	flat := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]float64{0, 1, 2, 0, 1, 1})), gorgonia.WithName("flat"))
	y := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float64{3, 1, 0, 2})), gorgonia.WithName("y"))
	x := gorgonia.Must(losses.Reshape(gorgonia.Must(gorgonia.Exp(flat)), 3, 2))
	loss := gorgonia.Must(losses.Sinkhorn(x, y, losses.WithTolerance(1e-12)))
	fmt.Println(losses.CheckGradient(loss, 1e-5, flat, y))
	// Output: <nil>
}
