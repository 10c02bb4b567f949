package formula

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestErrorsHaveLocationAndCause(t *testing.T) {
	parameters := []Parameter{{Name: "mu"}, {Name: "tau", Lower: new(0.0)}, {Name: "eta", Size: 2}}
	columns := map[string][]float64{"y": {1, -2, 0.5}, "count": {0, 3, 1}, "site": {1, 2, 1}, "other": {1, 2, 2}}
	levels := map[string][]string{"site": {"east", "west"}, "other": {"north", "west"}}
	for _, c := range []struct{ term, expected string }{
		{"  ", "1:1 the term is empty"},
		{"normal(mu, 0, 1", "1:15 the term ends too early"},
		{"mu // 2", "1:4 // is not an operator"},
		{"mu /* 2 */", "1:4 /* is not an operator"},
		{"mu % 2", "1:4 % is not an operator"},
		{"0 < mu && mu < 1", "1:8 && is not an operator"},
		{"!mu", "1:1 ! is not an operator"},
		{"mu; tau", "1:1 expected a number"},
		{"mu +\n  'é' * 2", `2:3 "é" is neither a parameter nor a column`},
		{"normal(mu, 0, taus)", `1:15 "taus" is neither a parameter nor a column of the data; did you mean "tau"?`},
		{"1 + norml(mu, 0, 1)", `1:5 there is no function "norml"; did you mean "normal"?`},
		{"floor(mu)", `1:1 there is no function "floor"`},
		{"normal(mu, 1)", "1:1 normal(x, mu, sigma) takes 3 argument(s), not 2"},
		{"max(mu)", "1:1 max takes 2 argument(s), not 1"},
		{"normal(y, eta, 1)", "1:1 normal got vectors of lengths 2 and 3"},
		{"normal(mu, 0, 5) + normal(y, mu, 1)", "1:18 this adds a density of length 1 to something of length 3, which would count a prior once per row; use two terms"},
		{"normal(y, mu, 1) + 2*normal(eta, 0, 1)", "use two terms"},
		{"half_cauchy(tau, 1) - (y - mu)^2", "use two terms"},
		{"eta[site] + mu*site", `1:16 column "site" is text`},
		{"heigth", `did you mean "height"?`},
		{"eta[0]", "1:4 the index is 0, but must be an integer from 1 to 2"},
		{"eta[count + 1]", "the index is 4 in row 2"},
		{"eta[1.5]", "the index is 1.5"},
		{"eta[mu]", "not a parameter"},
		{"eta[2:1]", "the smaller first"},
		{"eta[:1]", "a range needs both ends"},
		{"[y, 1]", "is a matrix"},
		{"[y, 1] * eta", "is a matrix"},
		{"dot([y, eta], eta)", "item 2 of the list has length 2"},
		{"dot([y, y, 1], eta)", "3 columns and a vector of length 2"},
		{"normal(y, mu, tau) - log(tau)", "would count a prior once per row; use two terms"},
		{"-mu^2 + normal(y, mu, tau) + count", "use two terms"},
		{"eta[site] - eta[other]", "different sets of levels"},
		{"per_row(y)", "takes a scalar"},
		{"lag(eta, y)", "shorter than x"},
		{"recurrence(y)", "takes 2 argument(s), not 1"},
		{"dirichlet(eta, 1)", "type simplex"},
		{"categorical_logit(count, eta)", "index is 0 in row 1"},
		{"ordered_logistic(count + 1, mu, [0, 2, 1])", "cutpoints to increase"},
		{"normal(y, mu, tau*count)", "needs sigma to be above 0, but it is 0 in row 1"},
		{"poisson(2, tau*count)", "the logarithm of 0 is taken in row 1"},
		{"weibull(count, tau, 1)", "the logarithm of 0 is taken in row 1"},
		{"mu*log(count)", "1:4 log does not give a finite number in row 1"},
		{"mu/0", "1:3 / does not give a finite number"},
		{"exponential(y, tau)", "exponential(x, rate) needs x to be at least 0, but it is -2 in row 2"},
		{"lognormal(count, mu, tau)", "needs x to be above 0, but it is 0 in row 1"},
		{"bernoulli_logit(count, mu)", "needs y to be 0 or 1, but it is 3 in row 2"},
		{"poisson_log(abs(y), mu)", "a non-negative integer, but it is 0.5 in row 3"},
		{"binomial_logit(count, 2, mu)", "needs trials - y to be at least 0, but it is -1 in row 2"},
		{"poisson_log(tau, 1)", "parameters are continuous"},
		{"normal(mu, 0, -1)", "needs sigma to be above 0, but it is -1"},
		{"normal(y, 0, mu)", "mu has no sufficient lower bound; declare it with lower: 0"},
		{"half_normal(eta, 1)", "eta[1] has no sufficient lower bound; declare it with lower: 0"},
		{"beta(tau, 2, 2)", "tau has no sufficient upper bound; declare it with upper: 1"},
		{"uniform(count, 0, tau)", "tau has no sufficient lower bound; declare it with lower: 3"},
		{strings.Repeat("exp(", 65) + "mu" + strings.Repeat(")", 65), "nested more than 64 deep"},
		{strings.Repeat("(", 1<<20), "the limit is 16384"},
	} {
		_, err := Compile(Model{Parameters: parameters, Terms: []string{"mu", c.term}}, Data{columns, levels, []string{"height"}})
		e, ok := errors.AsType[Errors](err)
		if !ok || e[0].Term != 1 || !strings.Contains(fmt.Sprintf("%d:%d %s", e[0].Line, e[0].Column, e[0].Cause), c.expected) {
			t.Errorf("%.40q: got %v, expected %s", c.term, err, c.expected)
		}
	}
}

func TestInvalidModelsAreRejected(t *testing.T) {
	a := []Parameter{{Name: "a"}}
	for _, c := range []struct {
		parameters []Parameter
		terms      []string
		expected   string
	}{
		{nil, []string{"1"}, "no parameters"},
		{a, nil, "has 0 terms"},
		{a, slices.Repeat([]string{"a"}, 257), "has 257 terms"},
		{a, []string{strings.Repeat("exp(a) + ", 1001) + "a"}, "the limit is 1000"},
		{a, []string{"b", "c"}, "term 2, line 1, column 1"},
		{a, []string{"y"}, "uses none of the parameters"},
		{[]Parameter{{Name: "a", Size: 2}}, []string{"a[1]"}, "no term uses a[2]"},
		{[]Parameter{{Name: "a"}, {Name: "a"}}, []string{"a"}, "declared twice"},
		{[]Parameter{{Name: "y"}}, []string{"y"}, "a column of the data has the same name"},
		{[]Parameter{{}}, []string{"1"}, "needs a name"},
		{[]Parameter{{Name: "a", Size: -1}}, []string{"a"}, "negative"},
		{[]Parameter{{Name: "a", Size: 1 << 30}}, []string{"a"}, "limit of 2048"},
		{[]Parameter{{Name: "a", Lower: new(1.0), Upper: new(1.0)}}, []string{"a"}, "not below its upper bound"},
		{[]Parameter{{Name: "a", Type: Simplex}}, []string{"a"}, "size of at least 2"},
		{[]Parameter{{Name: "a", Size: 2, Type: Ordered, Upper: new(1.0)}}, []string{"a"}, "no upper bound"},
		{[]Parameter{{Name: "a", Size: 2, Type: Ordered, Init: []float64{2, 1}}}, []string{"a"}, "a[2] - a[1] = -1"},
		{[]Parameter{{Name: "a", Size: 2, Type: Simplex, Init: []float64{0.2}}}, []string{"a"}, "sum to 1"},
		{[]Parameter{{Name: "a", Size: 3, Init: []float64{2, 1}}}, []string{"a"}, "2 values for 3"},
		{[]Parameter{{Name: "a", Lower: new(0.0), Init: []float64{0}}}, []string{"a"}, "not strictly between"},
	} {
		if _, err := Compile(Model{Parameters: c.parameters, Terms: c.terms}, Data{Columns: map[string][]float64{"y": {1}}}); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("got %v, expected %s", err, c.expected)
		}
	}
}

func TestNames(t *testing.T) {
	actual := Model{Definitions: []string{"d = a[g]"}, Terms: []string{"normal(y, b*'odd name', Sepal.Length)", "a +", "log(y)"}}.ListNames()
	if expected := []string{"Sepal.Length", "a", "b", "g", "odd name", "y"}; !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func FuzzCompile(f *testing.F) {
	for term := range perRowTerms {
		f.Add(term)
	}
	f.Add(strings.Repeat("gamma(u, ", 30) + "a" + strings.Repeat(", 2)", 30))
	columns, draws := testColumns(4), testDraws(2)
	f.Fuzz(func(t *testing.T, term string) {
		d, err := Compile(Model{Parameters: testParameters, Terms: []string{term}}, Data{Columns: columns})
		if e, ok := errors.AsType[Errors](err); ok && (e[0].Line < 1 || e[0].Column < 1 || e[0].Cause == "") {
			t.Fatalf("%+v has no location or cause", e)
		}
		if err == nil && len(d.steps) < 200 {
			if logP, _ := run[float64](t, newTestGraph[float64](t, d, draws)); len(logP) != 2 {
				t.Fatalf("%d values for 2 draws", len(logP))
			}
		}
	})
}
