package models_test

import (
	"fmt"
	"math"
	"math/rand/v2"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/models"
)

// Stretch is a layer of stock ops: towards the data, it multiplies each column
// by a learned factor. Its exported fields are saved with the model.
type Stretch struct{ Start float64 }

func (Stretch) Kind() string { return "stretch" }

func (s Stretch) Weights(dim, _ int) ([]models.Weight, error) {
	init := func(values []float64, _ *rand.Rand) {
		for i := range values {
			values[i] = math.Log(s.Start)
		}
	}
	return []models.Weight{{Name: "log_factor", Shape: []int{1, dim}, Init: init}}, nil
}

func (Stretch) Apply(to models.Direction, x, _ *gorgonia.Node, weights gorgonia.Nodes) (y, logDet *gorgonia.Node, err error) {
	logFactor := weights[0]
	if to == models.ToBase {
		logFactor = gorgonia.Must(gorgonia.Neg(logFactor))
	}
	y, err = gorgonia.BroadcastHadamardProd(x, gorgonia.Must(gorgonia.Exp(logFactor)), nil, []byte{0})
	return y, gorgonia.Must(gorgonia.Sum(logFactor)), err
}

func ExampleLayer() {
	model, err := models.New(models.Config{
		Columns: models.Columns{Targets: []models.Column{{Name: "a"}, {Name: "b"}}},
		Layers:  []models.Layer{models.Coupling{Hidden: []int{16}}, Stretch{Start: 2}, models.Linear{}},
	})
	if err != nil {
		panic(err)
	}
	scores, err := model.Score([]float64{0, 0}, nil)
	if err != nil {
		panic(err)
	}
	fmt.Printf("%.4f, and N(0, 2²) twice gives %.4f\n", scores[0], -math.Log(2*math.Pi*4))
	// Output: -3.2242, and N(0, 2²) twice gives -3.2242
}
