package data

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/random"
)

// generators draw one point of the usual two-dimensional test shapes.
var generators = map[string]func(r *rand.Rand) (x, y float64){
	"moons": func(r *rand.Rand) (x, y float64) {
		x, y = samplePolar(r, 1, math.Pi*r.Float64(), 0.08)
		if r.IntN(2) == 0 {
			return 1 - x, 0.5 - y
		}
		return x, y
	},
	"circles": func(r *rand.Rand) (x, y float64) {
		return samplePolar(r, float64(1+r.IntN(2)), 2*math.Pi*r.Float64(), 0.1)
	},
	"gaussians": func(r *rand.Rand) (x, y float64) {
		return samplePolar(r, 2, float64(r.IntN(8))*math.Pi/4, 0.2)
	},
	"spirals": func(r *rand.Rand) (x, y float64) {
		angle := 3 * math.Pi * math.Sqrt(r.Float64())
		return samplePolar(r, angle/3, angle+float64(r.IntN(2))*math.Pi, 0.1)
	},
	"checkerboard": func(r *rand.Rand) (x, y float64) {
		column := r.IntN(4)
		return float64(column-2) + r.Float64(), float64(2*r.IntN(2)+column%2-2) + r.Float64()
	},
}

// samplePolar returns a point given in polar form, plus normal noise.
func samplePolar(r *rand.Rand, radius, angle, sd float64) (x, y float64) {
	return radius*math.Cos(angle) + sd*r.NormFloat64(), radius*math.Sin(angle) + sd*r.NormFloat64()
}

// Generators returns the names that [Generate] knows.
func Generators() []string { return slices.Sorted(maps.Keys(generators)) }

// Generate draws rows of a built-in data set, whose columns are x and y.
func Generate(name string, rows int, seed uint64) (*Table, error) {
	draw, ok := generators[name]
	if !ok {
		return nil, fmt.Errorf("no generator %q among %s", name, strings.Join(Generators(), ", "))
	}
	r, t := random.New(seed, name, 0), newTable([]Column{{Name: "x"}, {Name: "y"}}, false)
	for range rows {
		x, y := draw(r)
		t.append([]float64{x, y})
	}
	return t, nil
}
