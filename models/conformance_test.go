package models_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/models"
)

// A configCase is a model that the suite checks, as a change to one with plain
// columns and no layers. To cover a new layer, add a line to configCases.
type configCase func(c *models.Config)

func withLayers(list ...models.Layer) configCase { return func(c *models.Config) { c.Layers = list } }

func getShuffledOrder(c *models.Config) []int {
	return random.New(3, "order", 0).Perm(len(c.Columns.Targets))
}

var configCases = map[string]configCase{
	"affine coupling": withLayers(models.Coupling{Hidden: []int{9, 5}}),
	"spline coupling": withLayers(models.Coupling{Transformed: []int{0}, Hidden: []int{8}, Bins: 4}),
	"masked":          withLayers(models.Autoregressive{Hidden: []int{11, 2}}),
	"inverse masked":  withLayers(models.Autoregressive{Inverse: true}),
	"planar":          withLayers(models.Planar{Maps: 3}),
	"radial":          withLayers(models.Radial{Maps: 3}),
	"linear":          withLayers(models.Linear{}),
	"stock ops":       withLayers(models.Planar{Maps: 1}, Stretch{Start: 0.8}, &models.Radial{Maps: 1}),
	"spline masked": func(c *models.Config) {
		c.Layers = []models.Layer{models.Autoregressive{Order: getShuffledOrder(c), Hidden: []int{6}, Bins: 3}}
	},
	"permutation": func(c *models.Config) {
		c.Layers = []models.Layer{models.Linear{}, models.Permutation{Order: getShuffledOrder(c)}}
	},
	"student": func(c *models.Config) {
		c.Layers, c.Base = []models.Layer{models.Linear{}}, models.Base{DegreesOfFreedom: 8}
	},
	"bounds and scaling": func(c *models.Config) {
		c.Layers = []models.Layer{Stretch{Start: 1}}
		lower, upper := []*float64{new(-2.0), new(-1.0), nil}, []*float64{new(3.0), nil, new(1.0)}
		for j := range c.Columns.Targets {
			c.Columns.Targets[j] = models.Column{Lower: lower[j%3], Upper: upper[j%3], Center: 0.2, Scale: 0.3, Tail: 6}
			c.Columns.Cholesky = append(c.Columns.Cholesky, append(slices.Repeat([]float64{0.3}, j), 1.2))
		}
	},
}

type testModel struct {
	*models.Model
	config     models.Config
	dim, given int
}

const perturbationScale = 0.25

// forEachConfigCase runs a test on every configCase, at each {dim, given}.
func forEachConfigCase(t *testing.T, shapes [][2]int, test func(t *testing.T, s testModel)) {
	for name, configure := range configCases {
		for _, shape := range shapes {
			t.Run(fmt.Sprintf("%s/%d given %d", name, shape[0], shape[1]), func(t *testing.T) {
				config := models.Config{Columns: makePlainColumns(shape[0], shape[1]), Float64: true, Seed: 5}
				configure(&config)
				test(t, testModel{newPerturbedModel(config, perturbationScale), config, shape[0], shape[1]})
			})
		}
	}
}

var standardShapes = [][2]int{{1, 0}, {1, 2}, {2, 0}, {3, 1}, {9, 0}}

// buildSampler returns the graph of draws in the columns' units, and of their density.
func (s testModel) buildSampler(noise, given []float64) (y, logQ *gorgonia.Node, inputs gorgonia.Nodes) {
	g := gorgonia.NewGraph()
	flow, z, c := s.Bind(g), newMatrixNode(g, "noise", noise, s.dim), newMatrixNode(g, "given", given, s.given)
	y, logQ = mustPair(flow.Unscale(mustPair(flow.Sample(z, c))))
	return y, logQ, append(flow.Weights(), z)
}

func TestBuiltInLayersStartAsTheIdentity(t *testing.T) {
	for _, kind := range models.Kinds {
		columns := makePlainColumns(3, 1)
		list := must(models.Architecture{Kind: kind, Mixing: "linear"}.Build(&columns))
		m, base := must(models.New(models.Config{Columns: columns, Layers: list})), must(models.New(models.Config{Columns: columns}))
		assertClose(t, kind, must(m.Sample(50, []float64{1}, 1)), must(base.Sample(50, []float64{1}, 1)), 1e-5)
	}
}

func TestRoundTrip(t *testing.T) {
	forEachConfigCase(t, standardShapes, func(t *testing.T, s testModel) {
		for _, n := range []int{2, 300} {
			noise, given := drawNormals(n*s.dim, "noise"), drawNormals(n*s.given, "given")
			floats.Scale(2, noise) // some are outside the splines
			y, logQ, _ := s.buildSampler(noise, given)
			sampled := evaluateNodes(y, logQ)
			assertClose(t, "the score of the draws", must(s.Score(sampled[0], given)), sampled[1], 1e-7)

			g := gorgonia.NewGraph()
			weights, x, c := s.Bind(g).Weights(), newMatrixNode(g, "x", noise, s.dim), newMatrixNode(g, "given", given, s.given)
			for i, layer := range s.Layers() {
				layerWeights := slices.DeleteFunc(slices.Clone(weights), func(w *gorgonia.Node) bool { return !strings.HasPrefix(w.Name(), fmt.Sprintf("layer%d/", i+1)) })
				forward, _ := mustPair(layer.Apply(models.ToData, x, c, layerWeights))
				inverse, _ := mustPair(layer.Apply(models.ToBase, forward, c, layerWeights))
				assertClose(t, layer.Kind(), evaluateNodes(inverse)[0], noise, 1e-10)
			}
		}
	})
}

// Whatever the base, noise is normal, so q(y)·|det ∂y/∂noise| is the normal density.
func TestDensityAgainstNumericalJacobian(t *testing.T) {
	forEachConfigCase(t, standardShapes, func(t *testing.T, s testModel) {
		const step = 1e-6
		for point := range slices.Chunk(drawNormals(4*s.dim, "points"), s.dim) {
			rows := 2*s.dim + 1
			noise := slices.Repeat(point, rows)
			for j := range s.dim {
				noise[(1+j)*s.dim+j] += step
				noise[(1+s.dim+j)*s.dim+j] -= step
			}
			y, logQ, _ := s.buildSampler(noise, slices.Repeat(drawNormals(s.given, "given"), rows))
			sampled := evaluateNodes(y, logQ)
			differences := slices.Collect(slices.Chunk(sampled[0][s.dim:], s.dim*s.dim))
			floats.Sub(differences[0], differences[1])
			floats.Scale(0.5/step, differences[0])
			logDet, _ := mat.LogDet(mat.NewDense(s.dim, s.dim, differences[0]))
			expected := -0.5*floats.Dot(point, point) - 0.5*float64(s.dim)*math.Log(2*math.Pi) - logDet
			assertClose(t, "log q", sampled[1][:1], []float64{expected}, 1e-6)
		}
	})
}

// newWeightedSum is a cost that gives every element of x a different weight.
func newWeightedSum(name string, x *gorgonia.Node) *gorgonia.Node {
	size := op.Size(x.Shape())
	weights := newMatrixNode(x.Graph(), name, drawNormals(size, name), size)
	return must(gorgonia.Sum(must(gorgonia.HadamardProd(must(op.Reshape(x, 1, size)), weights))))
}

func TestGradientsAgainstFiniteDifferences(t *testing.T) {
	forEachConfigCase(t, standardShapes, func(t *testing.T, s testModel) {
		const n = 37 // two tiles, one of them partial
		noise, given := drawNormals(n*s.dim, "noise"), drawNormals(n*s.given, "given")
		floats.Scale(2, noise)
		appendGiven := func(inputs gorgonia.Nodes) gorgonia.Nodes {
			switch s.Layers()[0].(type) {
			case models.Coupling, models.Autoregressive:
				return append(inputs, inputs[0].Graph().ByName("given")...)
			}
			return inputs
		}

		y, logQ, inputs := s.buildSampler(noise, given)
		if err := op.CheckGradient(must(gorgonia.Add(newWeightedSum("a", y), newWeightedSum("b", logQ))), 1e-6, appendGiven(inputs)...); err != nil {
			t.Errorf("ToData: %v", err)
		}
		g := gorgonia.NewGraph()
		flow, x := s.Bind(g), newMatrixNode(g, "x", noise, s.dim)
		cost := newWeightedSum("b", must(flow.LogDensity(x, newMatrixNode(g, "given", given, s.given))))
		if err := op.CheckGradient(cost, 1e-6, appendGiven(append(flow.Weights(), x))...); err != nil {
			t.Errorf("ToBase: %v", err)
		}
	})
}

func TestDensityIntegratesToOne(t *testing.T) {
	forEachConfigCase(t, [][2]int{{1, 0}, {1, 1}, {2, 0}}, func(t *testing.T, s testModel) {
		// The grid is even in asinh x, so that it reaches far into the tails.
		cells := []int{1: 4000, 2: 260}[s.dim]
		step := 10 / float64(cells)
		var grid, volumes []float64
		for cell := range int(math.Pow(float64(cells), float64(s.dim))) {
			volume := 1.0
			for _, i := range []int{cell % cells, cell / cells}[:s.dim] {
				u := step*(float64(i)+0.5) - 5
				grid, volume = append(grid, math.Sinh(u)), volume*step*math.Cosh(u)
			}
			volumes = append(volumes, volume)
		}
		mass := 0.0
		for i, score := range must(s.Score(grid, drawNormals(s.given, "given"))) {
			mass += math.Exp(score) * volumes[i]
		}
		assertClose(t, "mass", []float64{mass}, []float64{1}, 5e-4)
	})
}

func TestSinglePrecisionFollowsDouble(t *testing.T) {
	forEachConfigCase(t, standardShapes, func(t *testing.T, s testModel) {
		s.config.Float64 = false
		single, given := newPerturbedModel(s.config, perturbationScale), drawNormals(s.given, "given")
		draws := must(s.Sample(200, given, 1))
		assertClose(t, "draws", must(single.Sample(200, given, 1)), draws, 1e-3)
		assertClose(t, "scores", must(single.Score(draws, given)), must(s.Score(draws, given)), 1e-3)
	})
}

func TestGradientsIgnoreTheThreadCount(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	forEachConfigCase(t, [][2]int{{3, 1}}, func(t *testing.T, s testModel) {
		const n = 2500 // more tiles than shards
		gradient := func(threads int) []float64 {
			runtime.GOMAXPROCS(threads)
			y, logQ, inputs := s.buildSampler(drawNormals(n*s.dim, "noise"), drawNormals(n, "given"))
			cost := must(gorgonia.Add(newWeightedSum("a", y), newWeightedSum("b", logQ)))
			return slices.Concat(evaluateNodes(must(gorgonia.Grad(cost, inputs...))...)...)
		}
		assertClose(t, "gradient", gradient(3), gradient(1), 0)
	})
}

// formatDrawsAndScores prints every digit of some draws and their scores.
func formatDrawsAndScores(m *models.Model) string {
	given := drawNormals(len(m.Columns().Given), "given")
	draws := must(m.Sample(5, given, 7))
	return fmt.Sprintln(draws, must(m.Score(draws, given)))
}

func TestReloadInANewProcess(t *testing.T) {
	const variable = "SINKFLOW_TEST_RELOAD"
	if list := os.Getenv(variable); list != "" {
		for _, path := range filepath.SplitList(list) {
			fmt.Print(formatDrawsAndScores(must(models.Load(path, Stretch{}))))
		}
		return
	}
	directory, expected := t.TempDir(), ""
	var paths []string
	forEachConfigCase(t, [][2]int{{4, 2}}, func(_ *testing.T, s testModel) {
		s.config.Float64 = false
		for _, m := range []*models.Model{s.Model, newPerturbedModel(s.config, perturbationScale)} {
			paths = append(paths, filepath.Join(directory, fmt.Sprint(len(paths), ".safetensors")))
			mustSucceed(m.Save(paths[len(paths)-1]))
			expected += formatDrawsAndScores(m)
		}
	})
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestReloadInANewProcess$")
	child.Env = append(os.Environ(), variable+"="+strings.Join(paths, string(os.PathListSeparator)))
	got, err := child.CombinedOutput()
	if errors.Is(err, syscall.ENOEXEC) {
		t.Skip("an emulated process cannot start another")
	}
	if err != nil || !strings.HasPrefix(string(got), expected) {
		t.Errorf("the new process ended with %v and printed\n%s\nexpected\n%s", err, got, expected)
	}
}
