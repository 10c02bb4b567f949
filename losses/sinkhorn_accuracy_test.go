package losses_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/losses"
)

func computeSquaredDistances(x, y array) array {
	n, m, d := x.shape[0], y.shape[0], x.shape[1]
	costs := array{make([]float64, n*m), []int{n, m}}
	for i := range costs.data {
		costs.data[i] = kernel.SquaredDistance(x.data[i/m*d:][:d], y.data[i%m*d:][:d])
	}
	return costs
}

// solveAssignment returns the exact transport cost between uniform measures, by the
// Hungarian algorithm on points that are repeated to a common count.
func solveAssignment(costs array) float64 {
	n, m, size := costs.shape[0], costs.shape[1], costs.shape[0]
	for size%m != 0 {
		size += n
	}
	getCost := func(i, j int) float64 { return costs.data[i%n*m+j%m] }
	u, v, matchedRow := make([]float64, size), make([]float64, size+1), slices.Repeat([]int{-1}, size+1)
	for row := range size {
		slack, previous, visited := slices.Repeat([]float64{math.Inf(1)}, size), make([]int, size), make([]bool, size+1)
		column := size
		for matchedRow[size] = row; matchedRow[column] >= 0; {
			visited[column] = true
			i, delta, next := matchedRow[column], math.Inf(1), 0
			for j := range size {
				if reduced := getCost(i, j) - u[i] - v[j]; !visited[j] && reduced < slack[j] {
					slack[j], previous[j] = reduced, column
				}
				if !visited[j] && slack[j] < delta {
					delta, next = slack[j], j
				}
			}
			for j := range size + 1 {
				if visited[j] {
					u[matchedRow[j]], v[j] = u[matchedRow[j]]+delta, v[j]-delta
				} else {
					slack[j] -= delta
				}
			}
			column = next
		}
		for ; column != size; column = previous[column] {
			matchedRow[column] = matchedRow[previous[column]]
		}
	}
	total := 0.0
	for j, i := range matchedRow[:size] {
		total += getCost(i, j)
	}
	return total / float64(size)
}

// withShiftedRows adds offset to the first coordinate of the first count points.
func (a array) withShiftedRows(count int, offset float64) array {
	a = a.addScalar(0)
	for i := range count {
		a.data[i*a.shape[1]] += offset
	}
	return a
}

func TestAccuracyBoundsTheErrorFromTheExactCost(t *testing.T) {
	for seed := range uint64(4) {
		d := []int{1, 2, 3, 20}[seed]
		x, y := generateNormal(seed, 60, d), generateNormal(seed+10, 60, d)
		withIDs := func(a array) array {
			a = a.addScalar(0)
			for i := range 60 {
				a.data[i*d] += float64(100 * i)
			}
			return a
		}
		for name, clouds := range map[string][2]array{
			"one distribution": {x, y},
			"shared outlier":   {x.withShiftedRows(1, 1e4), y.scaleBy(2).withShiftedRows(1, 1e4)},
			"outlier in x":     {x.withShiftedRows(1, 300), y},
			"distant clusters": {x.withShiftedRows(30, 1e3), y.withShiftedRows(30, 1e3)},
			"unequal clusters": {x.withShiftedRows(29, 30), generateNormal(seed+10, 40, d).withShiftedRows(19, 30)},
			"ID column":        {withIDs(x), withIDs(y)},
			"nearly equal":     {x, x.mapValues(func(v float64) float64 { return v + 1e-3*math.Sin(1e3*v) })},
		} {
			costs := computeSquaredDistances(clouds[0], clouds[1])
			for _, cost := range allCosts[:2] {
				if cost == losses.Euclidean {
					costs = costs.mapValues(math.Sqrt)
				}
				value := allValues[(int(seed)+len(name))%3]
				result, err := losses.Solve(clouds[0].tensor(tensor.Float64), clouds[1].tensor(tensor.Float64), losses.WithAccuracy(0.05), losses.WithCost(cost), losses.WithValue(value))
				if err != nil {
					t.Errorf("%s, %s, d = %d: %v", name, cost, d, err)
					continue
				}
				checkClose(t, fmt.Sprint(name, ", ", cost, ", ", value, ", d = ", d), []float64{result.Value}, []float64{solveAssignment(costs)}, 0.05)
			}
		}
	}
}

func TestAccuracyAtTheLimits(t *testing.T) {
	x := generateNormal(1, 30, 2)
	repeated := array{slices.Concat(x.data[20:], x.data, x.data[:20]), []int{60, 2}}
	for _, value := range allValues {
		result, err := losses.Solve(x.tensor(tensor.Float64), repeated.tensor(tensor.Float64), losses.WithAccuracy(0.05), losses.WithValue(value))
		if err != nil || math.Abs(result.Value) > 1e-6 {
			t.Errorf("%s of equal measures: %+v, %v", value, result, err)
		}
	}
	// Creating and destroying a unit mass at a cost of 4 has the optimum 2ρ·(1 - exp(-2/ρ)).
	result, err := losses.Solve(matrix([][]float64{{0}}).tensor(tensor.Float64), matrix([][]float64{{2}}).tensor(tensor.Float64), losses.WithAccuracy(0.01), losses.WithUnbalanced(1))
	if err != nil {
		t.Fatal(err)
	}
	checkClose(t, "unbalanced", []float64{result.Value}, []float64{2 * (1 - math.Exp(-2))}, 0.01)

	_, err = losses.Solve(x.withShiftedRows(1, 1e9).tensor(tensor.Float64), generateNormal(2, 30, 2).withShiftedRows(1, 1e9).tensor(tensor.Float64), losses.WithAccuracy(0.05))
	if err == nil || !strings.Contains(err.Error(), "float64 cannot reduce") {
		t.Errorf("costs beyond float64: %v", err)
	}
}

func TestDefaultEpsilonIgnoresOutliersAndStandInCosts(t *testing.T) {
	x, y := generateNormal(1, 100, 2), generateNormal(2, 100, 2).scaleBy(2)
	runInBothPrecisions(t, problem{x: x, y: y}, func(t *testing.T, p problem) {
		expected := p.run(t)
		p.x, p.y = x.withShiftedRows(1, 1e4), y.withShiftedRows(1, 1e4)
		actual := p.run(t)
		checkClose(t, "epsilon with an outlier", []float64{actual.Epsilon}, []float64{expected.Epsilon}, 0.1)
		checkClose(t, "value with an outlier", actual.values, expected.values, 0.1)

		for _, standIn := range []float64{1e4, 1e9, 1e30} {
			p.x, p.y = computeSquaredDistances(x, y), array{}
			for i := range p.x.data {
				if (i/100+i)%2 == 1 {
					p.x.data[i] = standIn
				}
			}
			actual := p.run(t, losses.WithValue(losses.TransportCost))
			if actual.Epsilon > 6*expected.Epsilon { // the mean cost grows 500-fold or more
				t.Errorf("stand-in %g: epsilon is %v, against %v without", standIn, actual.Epsilon, expected.Epsilon)
			}
			checkClose(t, fmt.Sprint("value with stand-in ", standIn), actual.values, []float64{solveAssignment(p.x.mapValues(func(c float64) float64 { return min(c, 1e4) }))}, 0.4)
		}
	})
}

func TestDefaultEpsilonIgnoresAnIDColumn(t *testing.T) {
	withIDs := func(a array, getID func(row int) float64) array {
		a = a.addScalar(0)
		for i := range a.shape[0] {
			a.data[3*i+1] = getID(i)
		}
		return a
	}
	x, y := generateNormal(1, 120, 3), generateNormal(2, 120, 3).scaleBy(2)
	for name, getID := range map[string]func(row int) float64{
		"row number": func(row int) float64 { return float64(row) },
		"irregular":  func(row int) float64 { return float64(100_000 + row*row*37%9973) },
		"groups":     func(row int) float64 { return float64(row / 6 * 50) },
	} {
		for index, cost := range allCosts[:2] {
			p := problem{x: withIDs(x, getID), y: withIDs(y, func(row int) float64 { return getID(119 - row) })}
			costs := computeSquaredDistances(p.x, p.y)
			if cost == losses.Euclidean {
				costs = costs.mapValues(math.Sqrt)
			}
			getZero := func(int) float64 { return 0 }
			expected := problem{x: withIDs(x, getZero), y: withIDs(y, getZero)}.run(t, losses.WithCost(cost))
			for _, storage := range []losses.Storage{losses.Stored, losses.Multiscale}[:2-index] {
				for _, p.single = range []bool{false, true} {
					actual := p.run(t, losses.WithCost(cost), losses.WithStorage(storage))
					checkClose(t, name+": epsilon", []float64{actual.Epsilon}, []float64{expected.Epsilon}, 0.01)
					checkClose(t, name+": value", actual.values, []float64{solveAssignment(costs)}, 0.05)
				}
			}
		}
	}

	getID := func(row int) float64 { return float64(row / 6 * 50) }
	p := problem{x: withIDs(x, getID), y: withIDs(y, getID)}
	options, step := []losses.Option{losses.WithValue(losses.Regularized), losses.WithTolerance(1e-9)}, 1e-4
	gradient := p.run(t, options...).gradients[0]
	computeValue := func(offset float64) float64 {
		return problem{x: p.x.withShiftedRows(1, offset), y: p.y}.run(t, options...).values[0]
	}
	checkClose(t, "gradient", gradient[:1], []float64{(computeValue(step) - computeValue(-step)) / (2 * step)}, 1e-4)
}

func TestDefaultEpsilonFallsBackToTheMeanForTiedPoints(t *testing.T) {
	x := generateNormal(1, 40, 1).mapValues(func(v float64) float64 { return math.Copysign(0.3, v) })
	for _, p := range []problem{{x: x, y: x.scaleBy(-1)}, {x: computeSquaredDistances(x, x.scaleBy(-1))}} {
		runInBothPrecisions(t, p, func(t *testing.T, p problem) {
			checkClose(t, "epsilon", []float64{p.run(t).Epsilon}, []float64{p.run(t, losses.WithRelativeEpsilon(0.05)).Epsilon}, 1e-6)
		})
	}
}

func TestDefaultGradientsOfNearlyEqualClouds(t *testing.T) {
	for i, perturbation := range []float64{1e-2, 1e-3, 1e-5} {
		x, y := generateNormal(1, 120, 1+i), generateNormal(2, 120, 1+i).scaleBy(perturbation)
		kernel.Add(y.data, y.data, x.data)
		y = y.mapValues(func(v float64) float64 { return float64(float32(v)) })
		for _, value := range allValues {
			expected := problem{x: x, y: y}.run(t, losses.WithValue(value), tightTolerance).gradients[0]
			runInBothPrecisions(t, problem{x: x, y: y}, func(t *testing.T, p problem) {
				actual := p.run(t, losses.WithValue(value)).gradients[0]
				if relativeError := math.Sqrt(kernel.SquaredDistance(actual, expected) / kernel.Dot(expected, expected)); !(relativeError <= 0.02) {
					t.Errorf("%s at a perturbation of %v: the gradient's error is %.3g", value, perturbation, relativeError)
				}
			})
		}
	}
}

func TestInfiniteCostsForbidPairs(t *testing.T) {
	for seed := range uint64(24) {
		r := rand.New(rand.NewPCG(seed, 2))
		p := problem{x: generateNormal(seed, 6, 6).mapValues(math.Abs), single: seed%2 == 0}
		for i := range p.x.data {
			if i%6 != i/6 && (i+1)%6 != i/6 && r.IntN(2) == 0 {
				p.x.data[i] = math.Inf(1)
			}
		}
		options := []losses.Option{losses.WithValue(allValues[1+r.IntN(2)]), losses.WithTolerance(1e-5), losses.WithEpsilon(0.3), nil}
		if seed%3 == 0 {
			options[3] = losses.WithUnbalanced(2)
			kernel.Fill(p.x.data[:6], math.Inf(1)) // a row and a column without a partner
			for i := range 6 {
				p.x.data[6*i+2] = math.Inf(1)
			}
		}
		finite := problem{x: p.x.mapValues(func(c float64) float64 { return min(c, 100) })}
		actual, expected := p.run(t, options...), finite.run(t, options...)
		actual.checkClose(t, fmt.Sprint("seed ", seed), expected, 1e-3)
		for i, mass := range actual.plan(t) {
			if math.IsInf(p.x.data[i], 1) && (mass != 0 || actual.gradients[0][i] != 0) {
				t.Errorf("seed %d: a forbidden pair has mass %v and gradient %v", seed, mass, actual.gradients[0][i])
			}
		}
		if total := kernel.Sum(p.run(t, options[0], options[3]).gradients[0]); total*0 != 0 {
			t.Errorf("seed %d: the gradient with the default epsilon sums to %v", seed, total)
		}
	}
}

// By Hall's theorem, a plan exists unless some rows outweigh the columns that they may reach.
func TestInfeasibleProblemsAreErrors(t *testing.T) {
	infeasibleCount := 0
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 3))
		a, b := generateWeights(seed, 5, 1), generateWeights(seed+500, 6, 1)
		costs := generateNormal(seed, 5, 6).mapValues(func(c float64) float64 { return []float64{c, math.Inf(1)}[r.IntN(2)] })
		isInfeasible := false
		for subset := range 1 << 5 {
			excess, reachable := 0.0, slices.Repeat([]float64{0}, 6)
			for i := range 5 {
				excess += float64(subset>>i&1) * a.data[i]
				for j := range 6 {
					if subset>>i&1 == 1 && !math.IsInf(costs.data[6*i+j], 1) {
						reachable[j] = b.data[j]
					}
				}
			}
			isInfeasible = isInfeasible || excess > kernel.Sum(reachable)+1e-9
		}
		_, err := losses.SolveCost(costs.tensor(tensor.Float64), losses.WithWeightTensors(a.tensor(tensor.Float64), b.tensor(tensor.Float64)))
		if isInfeasible {
			infeasibleCount++
		}
		if isInfeasible && !errors.Is(err, losses.ErrInfeasible) || !isInfeasible && err != nil {
			t.Errorf("seed %d: infeasible is %v, but the error is %v", seed, isInfeasible, err)
		}
	}
	if infeasibleCount < 20 || infeasibleCount > 180 {
		t.Errorf("%d of 200 problems were infeasible", infeasibleCount)
	}
}

func TestMergedUnnamedInputsAreErrors(t *testing.T) {
	g := gorgonia.NewGraph()
	newUnnamed := func(a array) *gorgonia.Node { return gorgonia.NodeFromAny(g, a.tensor(tensor.Float64)) }
	x, y := newUnnamed(generateNormal(1, 4, 2)), newUnnamed(generateNormal(2, 4, 2))
	named := generateNormal(3, 4, 2).node(g, "named", tensor.Float64)
	_, directError := losses.Sinkhorn(x, y)
	_, derivedError := losses.Sinkhorn(gorgonia.Must(gorgonia.Tanh(x)), gorgonia.Must(gorgonia.Tanh(y)))
	_, weightsError := losses.Sinkhorn(x, named, losses.WithWeights(newUnnamed(generateWeights(1, 4, 1)), newUnnamed(generateWeights(2, 4, 1))))
	for i, err := range []error{directError, derivedError, weightsError} {
		if err == nil || !strings.Contains(err.Error(), "gorgonia.WithName") {
			t.Errorf("case %d: %v", i, err)
		}
	}
	if _, err := losses.Sinkhorn(x, named); err != nil {
		t.Error(err)
	}
}

func TestNilAndZeroValuesAreErrors(t *testing.T) {
	points := generateNormal(1, 4, 2)
	valid, validTensor := points.node(gorgonia.NewGraph(), "x", tensor.Float64), points.tensor(tensor.Float64)
	checkError := func(_ any, err error) {
		if t.Helper(); err == nil {
			t.Error("expected an error")
		}
	}
	for _, node := range []*gorgonia.Node{nil, {}} {
		checkError(losses.Sinkhorn(node, valid))
		checkError(losses.Sinkhorn(valid, node))
		checkError(losses.SinkhornCost(node))
		checkError(losses.Reshape(node, 2))
		checkError(nil, losses.CheckGradient(node, 1e-5, valid))
		checkError(nil, losses.CheckGradient(gorgonia.Must(gorgonia.Sum(valid)), 1e-5, node))
	}
	checkError(losses.Sinkhorn(valid, valid, losses.WithWeights(&gorgonia.Node{}, nil)))
	checkError(losses.Sinkhorn(valid, points.node(gorgonia.NewGraph(), "y", tensor.Float64)))
	solved, err := losses.Solve(validTensor, validTensor, nil, losses.WithContext(nil), losses.WithProgress(nil), losses.WithResult(nil)) //nolint:staticcheck // tests a nil context
	if err != nil {
		t.Fatal(err)
	}
	checkError(nil, solved.VisitPlanRows(nil))
	for _, input := range []tensor.Tensor{nil, (*tensor.Dense)(nil), &tensor.Dense{}} {
		checkError(losses.Solve(input, validTensor))
		checkError(losses.SolveCost(input))
		checkError(solved.MapPoints(input))
	}
	for _, result := range []*losses.Result{nil, {}} {
		checkError(result.Plan())
		checkError(result.BarycentricMap())
		checkError(result.MapPoints(validTensor))
		_, _, err := result.Potentials()
		checkError(nil, err)
	}
}
