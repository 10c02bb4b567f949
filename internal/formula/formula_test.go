package formula

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mathext"
	"gonum.org/v1/gonum/stat/distuv"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train/vm"
)

// The parameters of most tests. Draws of all of them lie in (0.1, 0.9).
var testParameters = []Parameter{
	{Name: "a", Lower: new(0.0), Upper: new(1.0)},
	{Name: "b", Lower: new(0.0), Upper: new(1.0)},
	{Name: "c", Lower: new(0.0), Upper: new(1.0)},
	{Name: "v", Size: 4, Lower: new(0.0), Upper: new(1.0)},
}

const testDims = 7

func testColumns(rows int) map[string][]float64 {
	rng, columns := random.New(1, "columns", rows), map[string][]float64{}
	for range rows {
		k := rng.IntN(6)
		for _, testRow := range []struct {
			name string
			x    float64
		}{
			{"x", 3 * rng.NormFloat64()}, {"u", 0.05 + 0.9*rng.Float64()}, {"bit", float64(rng.IntN(2))},
			{"k", float64(k)}, {"n", float64(k + rng.IntN(4))}, {"g", float64(1 + rng.IntN(4))},
		} {
			columns[testRow.name] = append(columns[testRow.name], testRow.x)
		}
	}
	columns["odd name"], columns["dotted.name"] = columns["g"], columns["u"]
	return columns
}

func testDraws(n int) []float64 {
	rng, draws := random.New(2, "draws", n), make([]float64, n*testDims)
	for i := range draws {
		draws[i] = 0.1 + 0.8*rng.Float64()
	}
	return draws
}

func mustCompile(t testing.TB, parameters []Parameter, columns map[string][]float64, terms ...string) *Density {
	t.Helper()
	d, err := Compile(Model{Parameters: parameters, Terms: terms}, Data{Columns: columns})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// A testGraph is a density's graph with the gradient of a weighted sum over the draws.
type testGraph struct {
	draws, cost *gorgonia.Node
	logP        gorgonia.Value
	machine     gorgonia.VM
}

func newTestGraph[T kernel.Float](t testing.TB, d *Density, draws []float64) *testGraph {
	t.Helper()
	must := func(n *gorgonia.Node, err error) *gorgonia.Node {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	g, n, h := gorgonia.NewGraph(), len(draws)/len(d.dimensions), &testGraph{}
	input := func(name string, data []float64, shape ...int) *gorgonia.Node {
		return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(broadcastSeries[T](data, len(data)))), gorgonia.WithName(name))
	}
	h.draws = input("draws", draws, n, len(d.dimensions))
	logP := must(d.LogDensity(h.draws))
	gorgonia.Read(logP, &h.logP)
	h.cost = must(gorgonia.Sum(must(gorgonia.HadamardProd(logP, input("weights", floats.Span(make([]float64, n+1), 1, 2)[:n], n)))))
	_, err := gorgonia.Grad(h.cost, h.draws)
	if err == nil {
		h.machine, err = vm.New(g, vm.WithOutputs(logP))
	}
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func run[T kernel.Float](t testing.TB, h *testGraph) (logP, gradient []T) {
	t.Helper()
	if err := h.machine.RunAll(); err != nil {
		t.Fatal(err)
	}
	logP, _ = op.Floats[T](h.logP)
	gradient, _ = op.Floats[T](h.draws.Deriv().Value())
	return slices.Clone(logP), slices.Clone(gradient)
}

// A testRow is one draw with one row of data.
type testRow struct {
	a, b, c            float64
	v                  []float64
	x, u, bit, k, n, g float64
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func lgamma(x float64) float64 {
	y, _ := math.Lgamma(x)
	return y
}

func normal(x, mu, sigma float64) float64 { return distuv.Normal{Mu: mu, Sigma: sigma}.LogProb(x) }

func student(x, nu, mu, sigma float64) float64 {
	return distuv.StudentsT{Mu: mu, Sigma: sigma, Nu: nu}.LogProb(x)
}

// perRowTerms holds terms with one element for each row, and their values by another route.
var perRowTerms = map[string]func(testRow) float64{
	"normal(x, a + b*u, c)":         func(p testRow) float64 { return normal(p.x, p.a+p.b*p.u, p.c) },
	"normal(x, a + b*v[g], u)":      func(p testRow) float64 { return normal(p.x, p.a+p.b*p.v[int(p.g)-1], p.u) },
	"normal(a, x, exp(b*u))":        func(p testRow) float64 { return normal(p.a, p.x, math.Exp(p.b*p.u)) },
	"student_t(x, 9*a, b, c)":       func(p testRow) float64 { return student(p.x, 9*p.a, p.b, p.c) },
	"student_t(x, 1 + k, b, c)":     func(p testRow) float64 { return student(p.x, 1+p.k, p.b, p.c) },
	"cauchy(x, a, b)":               func(p testRow) float64 { return student(p.x, 1, p.a, p.b) },
	"double_exponential(x, a, b)":   func(p testRow) float64 { return distuv.Laplace{Mu: p.a, Scale: p.b}.LogProb(p.x) },
	"half_normal(u, a)":             func(p testRow) float64 { return math.Ln2 + normal(p.u, 0, p.a) },
	"half_cauchy(a*b, u)":           func(p testRow) float64 { return math.Ln2 + student(p.a*p.b, 1, 0, p.u) },
	"half_student_t(u, 3, a)":       func(p testRow) float64 { return math.Ln2 + student(p.u, 3, 0, p.a) },
	"lognormal(u, a, b)":            func(p testRow) float64 { return distuv.LogNormal{Mu: p.a, Sigma: p.b}.LogProb(p.u) },
	"exponential(k, a)":             func(p testRow) float64 { return distuv.Exponential{Rate: p.a}.LogProb(p.k) },
	"gamma(u, 5*a, b)":              func(p testRow) float64 { return distuv.Gamma{Alpha: 5 * p.a, Beta: p.b}.LogProb(p.u) },
	"gamma(a, b*u, c)":              func(p testRow) float64 { return distuv.Gamma{Alpha: p.b * p.u, Beta: p.c}.LogProb(p.a) },
	"inv_gamma(u, a, b)":            func(p testRow) float64 { return distuv.InverseGamma{Alpha: p.a, Beta: p.b}.LogProb(p.u) },
	"beta(u, a, 40*b)":              func(p testRow) float64 { return distuv.Beta{Alpha: p.a, Beta: 40 * p.b}.LogProb(p.u) },
	"uniform(u, -a, 1 + b + c)":     func(p testRow) float64 { return distuv.Uniform{Min: -p.a, Max: 1 + p.b + p.c}.LogProb(p.u) },
	"bernoulli(bit, a)":             func(p testRow) float64 { return distuv.Bernoulli{P: p.a}.LogProb(p.bit) },
	"bernoulli_logit(bit, a + b*x)": func(p testRow) float64 { return distuv.Bernoulli{P: sigmoid(p.a + p.b*p.x)}.LogProb(p.bit) },
	"binomial(k, n, a)":             func(p testRow) float64 { return distuv.Binomial{N: p.n, P: p.a}.LogProb(p.k) },
	"binomial_logit(k, n, a*x)":     func(p testRow) float64 { return distuv.Binomial{N: p.n, P: sigmoid(p.a * p.x)}.LogProb(p.k) },
	"poisson(k, a*u)":               func(p testRow) float64 { return distuv.Poisson{Lambda: p.a * p.u}.LogProb(p.k) },
	"poisson_log(k, a + u*v[g])": func(p testRow) float64 {
		return distuv.Poisson{Lambda: math.Exp(p.a + p.u*p.v[int(p.g)-1])}.LogProb(p.k)
	},
	"weibull(u, 3*a, b + c)":            func(p testRow) float64 { return distuv.Weibull{K: 3 * p.a, Lambda: p.b + p.c}.LogProb(p.u) },
	"normal_lcdf(x, a, 1 + b)":          func(p testRow) float64 { return math.Log(distuv.Normal{Mu: p.a, Sigma: 1 + p.b}.CDF(p.x)) },
	"normal_lccdf(x, a, 1 + b)":         func(p testRow) float64 { return math.Log(distuv.Normal{Mu: -p.a, Sigma: 1 + p.b}.CDF(-p.x)) },
	"normal(x, a, b) - per_row(log(c))": func(p testRow) float64 { return normal(p.x, p.a, p.b) - math.Log(p.c) },
	"poisson(k, a*n)":                   func(p testRow) float64 { return math.Log(math.Pow(p.a*p.n, p.k)) - p.a*p.n - lgamma(p.k+1) },
	"dot([1, x, a*u, bit], v)":          func(p testRow) float64 { return floats.Dot([]float64{1, p.x, p.a * p.u, p.bit}, p.v) },
	"x*dot([a, 2, b*c, 0], v)":          func(p testRow) float64 { return p.x * floats.Dot([]float64{p.a, 2, p.b * p.c, 0}, p.v) },
	"where(x > a, sqrt(x - a), b)":      func(p testRow) float64 { return map[bool]float64{true: math.Sqrt(p.x - p.a), false: p.b}[p.x > p.a] },
	"a*(k < 2) + b*(k <= 2) + c*(k >= 4) + a*(k == g) + b*(k != g)": func(p testRow) float64 {
		indicator := map[bool]float64{true: 1}
		return p.a*(indicator[p.k < 2]+indicator[p.k == p.g]) + p.b*(indicator[p.k <= 2]+indicator[p.k != p.g]) + p.c*indicator[p.k >= 4]
	},
	"categorical_logit(g, v)": func(p testRow) float64 { return p.v[int(p.g)-1] - floats.LogSumExp(p.v) },
	"categorical_logit(g, [0, a*x, b + u, c])": func(p testRow) float64 {
		logits := []float64{0, p.a * p.x, p.b + p.u, p.c}
		return logits[int(p.g)-1] - floats.LogSumExp(logits)
	},
	"ordered_logistic(g, a*u, [-b, c, 1 + v[1]])": func(p testRow) float64 {
		cutpoints := []float64{math.Inf(-1), -p.b, p.c, 1 + p.v[0], math.Inf(1)}
		return math.Log(sigmoid(p.a*p.u-cutpoints[int(p.g)-1]) - sigmoid(p.a*p.u-cutpoints[int(p.g)]))
	},
	"u * normal(x, a, b)":              func(p testRow) float64 { return p.u * normal(p.x, p.a, p.b) },
	"x * normal(u, a, b)":              func(p testRow) float64 { return p.x * normal(p.u, p.a, p.b) },
	"normal(x, a*u + b*u + c*0, 2)":    func(p testRow) float64 { return normal(p.x, (p.a+p.b)*p.u, 2) },
	"v['odd name'] * dotted.name":      func(p testRow) float64 { return p.v[int(p.g)-1] * p.u },
	"v[5 - g] / (a + u)":               func(p testRow) float64 { return p.v[4-int(p.g)] / (p.a + p.u) },
	"-(a*x)^2 + 2**-b*u":               func(p testRow) float64 { return -(p.a*p.a)*(p.x*p.x) + math.Pow(2, -p.b)*p.u },
	"(a - 2*u)^5 + (b + u)^-2":         func(p testRow) float64 { return math.Pow(p.a-2*p.u, 5) + math.Pow(p.b+p.u, -2) },
	"k^a + pow(b, u) + (c*u)^0.5":      func(p testRow) float64 { return math.Pow(p.k, p.a) + math.Pow(p.b, p.u) + math.Sqrt(p.c*p.u) },
	"(-a)^k + (-1)^k":                  func(p testRow) float64 { return math.Pow(-p.a, p.k) + math.Pow(-1, p.k) },
	"sin(a*x) + cos(pi*x) + tan(b)":    func(p testRow) float64 { return math.Sin(p.a*p.x) + math.Cos(math.Pi*p.x) + math.Tan(p.b) },
	"tanh(a*x) + abs(b - x)":           func(p testRow) float64 { return math.Tanh(p.a*p.x) + math.Abs(p.b-p.x) },
	"min(a, u) + max(x, b)":            func(p testRow) float64 { return min(p.a, p.u) + max(p.x, p.b) },
	"hypot(a, x) + expm1(b*u)":         func(p testRow) float64 { return math.Hypot(p.a, p.x) + math.Expm1(p.b*p.u) },
	"log2(a*u) + log10(b) + logit(c)":  func(p testRow) float64 { return math.Log2(p.a*p.u) + math.Log10(p.b) + math.Log(p.c/(1-p.c)) },
	"inv_logit(a*x)+log_inv_logit(b)":  func(p testRow) float64 { return sigmoid(p.a*p.x) + math.Log(sigmoid(p.b)) },
	"lgamma(a*exp(x)) + lbeta(b, u)":   func(p testRow) float64 { return lgamma(p.a*math.Exp(p.x)) + mathext.Lbeta(p.b, p.u) },
	"x*sum(v^2) + mean(v) + v[2]":      func(p testRow) float64 { return p.x*floats.Dot(p.v, p.v) + floats.Sum(p.v)/4 + p.v[1] },
	"x*sum((v[2:4] - v[1:3])*[1,2,4])": func(p testRow) float64 { return p.x * floats.Dot(p.v, []float64{-1, -1, -2, 4}) },
	"normal(x, a*u + u*v[g] - v[5 - g], c)": func(p testRow) float64 {
		return normal(p.x, (p.a+p.v[int(p.g)-1])*p.u-p.v[4-int(p.g)], p.c)
	},
	"normal(x, v[g]*v[5 - g], exp(a*v[g]))": func(p testRow) float64 {
		return normal(p.x, p.v[int(p.g)-1]*p.v[4-int(p.g)], math.Exp(p.a*p.v[int(p.g)-1]))
	},
	"bernoulli_logit(bit, b*x + c*v[g]^2)": func(p testRow) float64 {
		return distuv.Bernoulli{P: sigmoid(p.b*p.x + p.c*math.Pow(p.v[int(p.g)-1], 2))}.LogProb(p.bit)
	},
	"neg_binomial_2_log(k, a*u, 3*b)": func(p testRow) float64 {
		mu, phi := math.Exp(p.a*p.u), 3*p.b
		return lgamma(p.k+phi) - lgamma(phi) - lgamma(p.k+1) + p.k*math.Log(mu/(mu+phi)) + phi*math.Log(phi/(mu+phi))
	},
	"logaddexp(log(c) + normal(x, -a, 2), log1p(-c) + normal(x, a, b))": func(p testRow) float64 {
		return floats.LogSumExp([]float64{math.Log(p.c) + normal(p.x, -p.a, 2), math.Log(1-p.c) + normal(p.x, p.a, p.b)})
	},
}

func TestValuesAndGradients(t *testing.T) {
	// The second size spans several blocks and two groups.
	for _, size := range []struct{ rows, draws int }{{2, 1}, {5, 3}, {301, 34}} {
		columns, draws := testColumns(size.rows), testDraws(size.draws)
		for term, reference := range perRowTerms {
			t.Run(term, func(t *testing.T) {
				d := mustCompile(t, testParameters, columns, term)
				h := newTestGraph[float64](t, d, draws)
				actual, gradient := run[float64](t, h)
				actual32, gradient32 := run[float32](t, newTestGraph[float32](t, d, draws))
				for i := range actual {
					expected, magnitude, z := 0.0, 1.0, draws[i*testDims:]
					for r := range size.rows {
						at := func(name string) float64 { return columns[name][r] }
						element := reference(testRow{z[0], z[1], z[2], z[3:7], at("x"), at("u"), at("bit"), at("k"), at("n"), at("g")})
						expected, magnitude = expected+element, magnitude+math.Abs(element)
					}
					if !(math.Abs(actual[i]-expected) < 1e-11*magnitude && math.Abs(float64(actual32[i])-expected) < 2e-5*magnitude) {
						t.Fatalf("%v, draw %d: got %g and in float32 %g, expected %g", size, i, actual[i], actual32[i], expected)
					}
				}
				for i, g := range gradient {
					if !(math.Abs(float64(gradient32[i])-g) < 1e-4*(1+floats.Norm(gradient, math.Inf(1)))) {
						t.Fatalf("%v: gradient %d is %g in float32 and %g in float64", size, i, gradient32[i], g)
					}
				}
				checkGradient(t, d, draws, gradient)
			})
		}
	}
}

// checkGradient moves one dimension of every draw at once, as draws do not affect each other.
func checkGradient(t *testing.T, d *Density, draws, gradient []float64) {
	t.Helper()
	const step = 1e-7
	graph := newTestGraph[float64](t, d, draws)
	testDims := len(d.dimensions)
	n := len(draws) / testDims
	evaluatePerturbed := func(dim int, delta float64) []float64 {
		draws := slices.Clone(draws)
		for i := range n {
			draws[i*testDims+dim] += delta
		}
		copy(graph.draws.Value().Data().([]float64), draws)
		logP, _ := run[float64](t, graph)
		return logP
	}
	for dim := range testDims {
		above, below := evaluatePerturbed(dim, step), evaluatePerturbed(dim, -step)
		for i := range n {
			expected := (above[i] - below[i]) / (2 * step) * (1 + float64(i)/float64(n))
			if actual := gradient[i*testDims+dim]; !(math.Abs(actual-expected) < 1e-6*(1+math.Abs(expected)+math.Abs(above[i]))) {
				t.Fatalf("draw %d, dimension %d: the gradient is %g, and by differences %g", i, dim, actual, expected)
			}
		}
	}
}

func TestTermsAreSummedSeparately(t *testing.T) {
	columns, z := testColumns(5), testDraws(1)
	d := mustCompile(t, testParameters, columns, "normal(a, 0, 5) + uniform(b, 0, 2)", "uniform(v, -1, 3)", "a + 0*x", "7")
	actual, _ := run[float64](t, newTestGraph[float64](t, d, z))
	if expected := normal(z[0], 0, 5) - math.Ln2 - 4*math.Log(4) + 5*z[0] + 7; math.Abs(actual[0]-expected) > 1e-12 {
		t.Errorf("got %g, expected %g", actual[0], expected)
	}
}

func TestExtremeArguments(t *testing.T) {
	for _, c := range []struct {
		term                    string
		z, expected, derivative float64
	}{
		{"bernoulli_logit(0, z)", 1e4, -1e4, -1},
		{"bernoulli_logit(1, z)", 1e4, 0, 0},
		{"bernoulli_logit(1, z)", 0, -math.Ln2, 0.5},
		{"logaddexp(z, 2*z)", -1e4, -1e4, 1},
		{"logaddexp(z, 2*z)", 0, math.Ln2, 1.5},
		{"sigmoid(z) + tanh(z)", -1e4, -1, 0},
		{"sigmoid(z) + tanh(z)", 0, 0.5, 1.25},
		{"log1p(z) + expm1(z) + tanh(z)", 1e-20, 3e-20, 3},
		{"lgamma(z)", 1e300, lgamma(1e300), mathext.Digamma(1e300)},
		{"lgamma(z)", 1e-100, lgamma(1e-100), -1e100},
		{"normal_lcdf(z, 0, 1)", -40, -804.6084420137538, 40.02496884720726},
		{"normal_lcdf(z, 0, 1)", 0, -math.Ln2, math.Sqrt(2 / math.Pi)},
		{"normal_lcdf(z, 0, 1)", 7, -1.2798125438866545e-12, 9.134720408376284e-12},
		{"sqrt(z*[0, 1])", 4, 2, 0.25},
		{"exponential(sin(z), 1)", -math.Pi / 2, math.Inf(-1), 0},
	} {
		actual, derivative := run[float64](t, newTestGraph[float64](t, mustCompile(t, []Parameter{{Name: "z"}}, nil, c.term), []float64{c.z}))
		isClose := actual[0] == c.expected || math.Abs(actual[0]-c.expected) <= 1e-12*math.Abs(c.expected)+1e-300
		if !isClose || !(math.Abs(derivative[0]-c.derivative) <= 1e-10*(1+math.Abs(c.derivative))) {
			t.Errorf("%s at %g: got %g with derivative %g, expected %g and %g", c.term, c.z, actual[0], derivative[0], c.expected, c.derivative)
		}
	}
}

func TestUndefinedIsNotFinite(t *testing.T) {
	for _, term := range []string{"log(z)", "sqrt(z)", "log1p(2*z)", "lgamma(z)", "z^1.5", "normal(0, 0, z^3)", "beta(z^3, 1, 1)", "logaddexp(log(z), 0)", "logaddexp(0, log(z))"} {
		actual, _ := run[float64](t, newTestGraph[float64](t, mustCompile(t, []Parameter{{Name: "z"}}, nil, term), []float64{-1.5}))
		if actual[0]-actual[0] == 0 {
			t.Errorf("%s at -1.5 is %g", term, actual[0])
		}
	}
}

func TestLongFloat32SumsStayAccurate(t *testing.T) {
	d, draws := mustCompile(t, testParameters, testColumns(200_000), "cauchy(x, a, 3 + b)"), testDraws(16)
	expected, _ := run[float64](t, newTestGraph[float64](t, d, draws))
	actual, _ := run[float32](t, newTestGraph[float32](t, d, draws))
	for i := range actual {
		if math.Abs(float64(actual[i])/expected[i]-1) > 1e-6 {
			t.Errorf("draw %d: %g in float32, %g in float64", i, actual[i], expected[i])
		}
	}
}

func TestResultIsIndependentOfThreadCount(t *testing.T) {
	h := newTestGraph[float32](t, mustCompile(t, testParameters, testColumns(999), "student_t(x, 4, a + v[g], b)"), testDraws(64))
	logP, gradient := run[float32](t, h)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	if serialLogP, serialGradient := run[float32](t, h); !slices.Equal(logP, serialLogP) || !slices.Equal(gradient, serialGradient) {
		t.Error("one thread gives other numbers")
	}
}

func TestRegressionsStoreNoRows(t *testing.T) {
	for _, term := range []string{"normal(x, a + b*u + v[g], c)", "bernoulli_logit(bit, a + b*x/100)", "poisson_log(k, a*x)", "gamma(u, a, b)"} {
		for _, s := range mustCompile(t, testParameters, testColumns(100), term).steps[1:] {
			if s.outputCount() > 1 {
				t.Errorf("%s: %s stores %d numbers for each draw", term, s.function, s.outputCount())
			}
		}
	}
}

func TestLinearRegressionsFoldTheirRows(t *testing.T) {
	for term, maxLength := range map[string]int{"normal(x, a + b*u, c)": 3, "normal(x, a + b*u + c*v[g], 2)": 7} {
		for _, s := range mustCompile(t, testParameters, testColumns(1000), term).steps[1:] {
			if s.length > maxLength {
				t.Errorf("%s: %s runs over %d elements", term, s.function, s.length)
			}
		}
	}
}

func TestLispMachineAgrees(t *testing.T) {
	d, draws := mustCompile(t, testParameters, testColumns(9), "cauchy(x, a + v[g], b)"), testDraws(1)
	_, expected := run[float64](t, newTestGraph[float64](t, d, draws))
	g := gorgonia.NewGraph()
	z := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(1, testDims), tensor.WithBacking(draws)), gorgonia.WithName("z"))
	gorgonia.Must(op.Reshape(gorgonia.Must(d.LogDensity(z))))
	if err := gorgonia.NewLispMachine(g).RunAll(); err != nil {
		t.Fatal(err)
	}
	gradient, _ := z.Grad()
	if actual, _ := op.Floats[float64](gradient); !floats.EqualApprox(actual, expected, 1e-12) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

func BenchmarkValueAndGradient(b *testing.B) {
	for _, c := range []struct {
		name, term string
		rows       int
	}{
		{"schools", "normal(x, a + b*v[g], u)", 8},
		{"linear", "normal(x, a + b*u, c)", 434},
		{"logistic", "bernoulli_logit(bit, a + b*x + c*u)", 3020},
		{"groups", "poisson_log(k, v[g] + a*u)", 10_000},
		{"mixture", "logaddexp(log(c) + normal(x, -a, b), log1p(-c) + normal(x, a, b))", 1000},
	} {
		d := mustCompile(b, testParameters, testColumns(c.rows), c.term)
		for precision, h := range map[string]*testGraph{"float32": newTestGraph[float32](b, d, testDraws(32)), "float64": newTestGraph[float64](b, d, testDraws(32))} {
			b.Run(c.name+"/"+precision, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := h.machine.RunAll(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
