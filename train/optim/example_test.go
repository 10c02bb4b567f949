package optim_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/train/optim"
)

// An optimiser takes the place of a stock solver in a loop of your own.
func Example() {
	g := gorgonia.NewGraph()
	x := gorgonia.NewScalar(g, gorgonia.Float64, gorgonia.WithName("x"), gorgonia.WithValue(0.0))
	cost := gorgonia.Must(gorgonia.Square(gorgonia.Must(gorgonia.Sub(x, gorgonia.NewConstant(3.0)))))
	if _, err := gorgonia.Grad(cost, x); err != nil {
		log.Fatal(err)
	}
	settings := optim.Defaults()
	settings.LearningRate = 0.1
	solver, err := optim.New[float64](gorgonia.Nodes{x}, settings, 300)
	if err != nil {
		log.Fatal(err)
	}
	machine := gorgonia.NewTapeMachine(g, gorgonia.BindDualValues(x))
	for range 300 {
		if err := machine.RunAll(); err != nil {
			log.Fatal(err)
		}
		if err := solver.Step([]gorgonia.ValueGrad{x}); err != nil {
			log.Fatal(err)
		}
		machine.Reset()
	}
	fmt.Printf("%.3f\n", x.Value().Data())
	// Output: 3.000
}
