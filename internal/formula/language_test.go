package formula

import (
	"errors"
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat/distmv"
)

func evaluateAt(t *testing.T, d *Density, point ...float64) (logP float64, gradient []float64) {
	t.Helper()
	values, gradient := run[float64](t, newTestGraph[float64](t, d, point))
	return values[0], gradient
}

func mustCompileModel(t *testing.T, m Model, data Data) *Density {
	t.Helper()
	d, err := Compile(m, data)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// The expected values follow the argument checks of Stan's math library. NaN stands for an argument
// that Stan rejects. max(z, -9) is z, in a form whose bounds the compiler cannot check.
func TestDomainsAndEdgeValues(t *testing.T) {
	rejected, impossible := math.NaN(), math.Inf(-1)
	for _, c := range []struct {
		term        string
		z, expected float64
	}{
		{"bernoulli(1, p)", 1.5, rejected}, {"bernoulli(0, p)", -0.5, rejected}, {"bernoulli(1, exp(p))", 0.1, rejected},
		{"bernoulli(1, p)", 1, 0}, {"bernoulli(0, p)", 0, 0}, {"bernoulli(1, p)", 0, impossible},
		{"bernoulli([0, 1], p*[0, 1])", 0.5, -math.Ln2},
		{"logaddexp(bernoulli(1, p), 0)", 1.5, rejected},
		{"binomial(3, 3, p)", 1, 0}, {"binomial(0, 3, p)", 0, 0}, {"binomial(0, 0, p)", 0.5, 0}, {"binomial(1, 3, p)", 1, impossible},
		{"binomial(3, 3, p)", 1.5, rejected}, {"binomial(0, 3, p)", -0.5, rejected},
		{"poisson(0, p)", 0, 0}, {"poisson(1, p)", 0, impossible}, {"poisson(0, p)", -1, rejected},
		{"poisson([0, 1], p*[0, 1])", 1, -1},
		{"exponential(p, 2)", 0, math.Ln2}, {"exponential(p, 2)", -1, impossible}, {"exponential(0, p)", -1, rejected},
		{"half_normal(p, 1)", -1, impossible}, {"half_cauchy(p, 1)", -1, impossible}, {"half_student_t(p, 3, 1)", -1, impossible},
		{"uniform(p, 0, 2)", 0, -math.Ln2}, {"uniform(p, 0, 2)", 2, -math.Ln2}, {"uniform(p, 0, 2)", 2.5, impossible},
		{"logaddexp(uniform(p, 0, 2), 0)", 2.5, 0}, {"uniform(0, 0, p)", -1, rejected},
		{"beta(p, 1, 2)", 0, math.Ln2}, {"beta(p, 2, 1)", 1, math.Ln2}, {"beta(p, 2, 2)", 0, impossible},
		{"beta(p, 1, 1)", 1.5, impossible}, {"beta(0.5, p, 1)", -0.5, rejected},
		{"weibull(p, 1, 2)", 0, -math.Ln2}, {"weibull(p, 2, 1)", 0, impossible}, {"weibull(p, 1, 1)", -1, impossible},
		{"weibull(1, p, 1)", -1, rejected}, {"weibull(1, 1, p)", -1, rejected},
		{"gamma(p, 1, 1)", -1, rejected}, {"gamma(1, p, 1)", -1.5, rejected}, {"gamma(1, 1, p)", -1, rejected},
		{"inv_gamma(1, p, 1)", -1.5, rejected}, {"inv_gamma(1, 1, p)", -1, rejected}, {"lognormal(p, 0, 1)", -1, rejected},
		{"normal(0, 0, p)", -1, rejected}, {"normal_lcdf(0, 0, p)", -1, rejected}, {"cauchy(0, 0, p)", -1, rejected},
		{"student_t(0, p, 0, 1)", -1, rejected}, {"student_t(0, 3, 0, p)", -1, rejected}, {"double_exponential(0, 0, p)", -1, rejected},
		{"neg_binomial_2_log(0, 0, p)", -1.5, rejected}, {"dirichlet([0.5, 0.5], p)", -1.5, rejected},
		{"ordered_logistic(1, 0, [0, 1, p])", 0.5, rejected},
	} {
		d := mustCompileModel(t, Model{Parameters: []Parameter{{Name: "z"}}, Definitions: []string{"p = max(z, -9)"}, Terms: []string{c.term}}, Data{})
		actual, gradient := evaluateAt(t, d, c.z)
		if actual != c.expected && !(math.Abs(actual-c.expected) < 1e-12) && (!math.IsNaN(actual) || !math.IsNaN(c.expected)) {
			t.Errorf("%s at %g is %g, expected %g", c.term, c.z, actual, c.expected)
		}
		if c.expected > impossible && gradient[0]-gradient[0] != 0 {
			t.Errorf("%s at %g has the gradient %g", c.term, c.z, gradient[0])
		}
	}
}

func TestRecurrencesMatchLoops(t *testing.T) {
	columns, draws := testColumns(150), testDraws(34)
	x, u := columns["x"], columns["u"]
	for term, reference := range map[string]func(a, b, c float64) float64{
		"normal(x, a, sqrt(recurrence(lag(1 + b*(x - a)^2, 4), c)))": func(a, b, c float64) (sum float64) { // GARCH(1,1)
			variance := 4.0
			for _, y := range x {
				sum += normal(y, a, math.Sqrt(variance))
				variance = 1 + b*(y-a)*(y-a) + c*variance
			}
			return sum
		},
		"u*recurrence(x - a*lag(x, [1, 2]), -b*u/2, c/3)": func(a, b, c float64) (sum float64) { // second order
			h, lagged := []float64{0, 0}, slices.Concat([]float64{1, 2}, x)
			for i, y := range x {
				h = append(h, y-a*lagged[i]-b*u[i]/2*h[i+1]+c/3*h[i])
			}
			return floats.Dot(u, h[2:])
		},
		"a*recurrence(x, 1)[150]": func(a, _, _ float64) float64 { return a * floats.Sum(x) },
	} {
		d := mustCompile(t, testParameters, columns, term)
		values, gradient := run[float64](t, newTestGraph[float64](t, d, draws))
		for i, actual := range values {
			if z := draws[i*testDims:]; !(math.Abs(actual-reference(z[0], z[1], z[2])) < 1e-9) {
				t.Fatalf("%s, draw %d: got %g, expected %g", term, i, actual, reference(z[0], z[1], z[2]))
			}
		}
		checkGradient(t, d, draws, gradient)
	}
}

func TestSimplexHasItsJacobian(t *testing.T) {
	d := mustCompile(t, []Parameter{{Name: "p", Size: 3, Type: Simplex}}, nil, "dirichlet(p, [2, 0.5, 4])")
	point, jacobian := []float64{0.3, -1.2}, mat.NewDense(2, 2, nil)
	p := d.GetQuantities().Evaluate(point)
	for j := range point {
		shifted := slices.Clone(point)
		shifted[j] += 1e-7
		for i, x := range d.GetQuantities().Evaluate(shifted)[:2] {
			jacobian.Set(i, j, (x-p[i])/1e-7)
		}
	}
	actual, gradient := evaluateAt(t, d, point...)
	if expected := distmv.NewDirichlet([]float64{2, 0.5, 4}, nil).LogProb(p) + math.Log(mat.Det(jacobian)); !(math.Abs(actual-expected) < 1e-6) || math.Abs(floats.Sum(p)-1) > 1e-14 {
		t.Errorf("at %v the log density is %g, expected %g", p, actual, expected)
	}
	checkGradient(t, d, point, gradient)
}

func TestQuantitiesAreNamedAndEvaluated(t *testing.T) {
	data := Data{Columns: map[string][]float64{"site": slices.Repeat([]float64{2, 1}, 60)}, Levels: map[string][]string{"site": {"east", "west"}}}
	d := mustCompileModel(t, Model{
		Parameters:  []Parameter{{Name: "c", Size: 2, Type: Ordered, Init: []float64{1, 4}}, {Name: "eta", Size: 2}},
		Definitions: []string{"theta = c[2]*eta", "fitted = theta[site]", "two = 2", "total = sum(theta)/two"},
		Terms:       []string{"normal(c, 0, 1)", "normal(0, fitted, 1)"},
	}, data)
	q := d.GetQuantities()
	if expected := []string{"c[1]", "c[2]", "eta[east]", "eta[west]", "theta[east]", "theta[west]", "total"}; !slices.Equal(q.Names, expected) || q.ParameterCount != 4 {
		t.Errorf("the names are %q, of which %d are parameters", q.Names, q.ParameterCount)
	}
	if actual := q.Evaluate(slices.Repeat([]float64{1, 2, 4, 6}, 33)); !slices.Equal(actual, slices.Repeat([]float64{1, 3, 4, 6, 12, 18, 15}, 33)) {
		t.Errorf("the values are %v", actual)
	}
	if increment := d.Dimensions()[1]; increment != (Dimension{"c[2] - c[1]", 0, math.Inf(1), 3}) {
		t.Errorf("the second dimension is %+v", increment)
	}
}

func TestDefinitionErrorsHaveLocations(t *testing.T) {
	for definition, column := range map[string]int{"b = a + unknown": 9, "a = 1": 1, "a + 1": 1, "b = b": 5} {
		_, err := Compile(Model{Parameters: []Parameter{{Name: "a"}}, Definitions: []string{"c = 1", definition}, Terms: []string{"a"}}, Data{})
		if e, ok := errors.AsType[Errors](err); !ok || !e[0].IsDefinition || e[0].Term != 1 || e[0].Column != column {
			t.Errorf("%s: got %v, expected an error at column %d", definition, err, column)
		}
	}
}

func TestHandWrittenAndStoredLikelihoodsCompile(t *testing.T) {
	columns, z := testColumns(5), testDraws(1)
	expected, _ := evaluateAt(t, mustCompile(t, testParameters, columns, "normal(x, a, b)"), z...)
	actual, _ := evaluateAt(t, mustCompile(t, testParameters, columns, "-log(b) - (x - a)^2/(2*b^2) - log(2*pi)/2"), z...)
	stored, _ := evaluateAt(t, mustCompileModel(t, Model{Parameters: testParameters, Terms: []string{"normal(x, a, b) - log(b)"}, AllowAmbiguous: true}, Data{Columns: columns}), z...)
	if math.Abs(actual-expected) > 1e-9 || math.Abs(stored+5*math.Log(z[1])-expected) > 1e-9 {
		t.Errorf("got %g and %g, given %g", actual, stored, expected)
	}
}

func TestLogOfExponentialsIsAMixture(t *testing.T) {
	parameters, columns := []Parameter{{Name: "a"}}, map[string][]float64{"y": {1, 2}}
	d := mustCompile(t, parameters, columns, "log(0.25*exp(-a^2) + exp(-(a - 3)^2)/2 + exp(normal(a, 200, 1)))")
	if logP, _ := evaluateAt(t, d, -40); len(d.ListBranches()) != 3 || math.Abs(logP-math.Log(0.25)+1600) > 1e-9 {
		t.Errorf("%d branches, and log p = %g where every exponential underflows", len(d.ListBranches()), logP)
	}
	expected := math.Log(math.Exp(0.5)+math.Exp(-0.5)) + math.Log(2*math.Exp(0.5)+math.Exp(-1))
	if logP, _ := evaluateAt(t, mustCompile(t, parameters, columns, "log(y*exp(a) + exp(-a*y))"), 0.5); math.Abs(logP-expected) > 1e-12 {
		t.Errorf("log p over rows is %g, expected %g", logP, expected)
	}
}

func TestBranchesAndPrior(t *testing.T) {
	parameters := []Parameter{{Name: "a"}, {Name: "flat"}}
	d := mustCompile(t, parameters, map[string][]float64{"y": {1, 2}}, "logaddexp(logaddexp(-a^2, -(a - 3)^2), normal(a, 9, 1))", "normal(y, flat, 1)")
	var branchValues []float64
	for _, branch := range d.ListBranches() {
		logP, _ := evaluateAt(t, branch, 2, 1)
		branchValues = append(branchValues, logP)
	}
	total, _ := evaluateAt(t, d, 2, 1)
	if len(branchValues) != 3 || math.Abs(floats.LogSumExp(branchValues)-total) > 1e-12 {
		t.Errorf("the branches are %v, and the total is %g", branchValues, total)
	}
	prior, hasPrior := d.GetPrior()
	if logPrior, _ := evaluateAt(t, prior, 2, 0); !slices.Equal(hasPrior, []bool{true, false}) || math.Abs(logPrior+normal(1, 1, 1)+normal(2, 1, 1)-total) > 1e-12 {
		t.Errorf("the prior is %g, over %v", logPrior, hasPrior)
	}
}
