package formula

import (
	"fmt"
	"strings"
)

// A definition is a function written in the formula language itself. Its pieces fold like any
// others: the normaliser of a density is computed once per draw, or once in all, not per row.
type definition struct {
	args, body  string
	constraints []constraint
}

// A constraint is an expression of a definition's arguments and the domain that it must lie in.
type constraint struct {
	expression string
	domain     domain
}

// definitions holds the derived functions, then the log densities, which are those that have constraints.
// Densities take the value first and then Stan's arguments.
var definitions = map[string]definition{
	"hypot":         {args: "x, y", body: "sqrt(x^2 + y^2)"},
	"inv_logit":     {args: "x", body: "sigmoid(x)"},
	"lbeta":         {args: "a, b", body: "lgamma(a) + lgamma(b) - lgamma(a + b)"},
	"lchoose":       {args: "n, k", body: "lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)"},
	"log10":         {args: "x", body: "log(x) / log(10)"},
	"log2":          {args: "x", body: "log(x) / log(2)"},
	"log_inv_logit": {args: "x", body: "-softplus(-x)"},
	"logit":         {args: "p", body: "log(p) - log1p(-p)"},
	"tan":           {args: "x", body: "sin(x) / cos(x)"},

	"normal": {"x, mu, sigma", "-((x - mu)/sigma)^2/2 - log(sigma) - log(2*pi)/2",
		[]constraint{{"sigma", positive}}},
	"normal_lcdf": {"x, mu, sigma", "std_normal_lcdf((x - mu)/sigma)",
		[]constraint{{"sigma", positive}}},
	"normal_lccdf": {"x, mu, sigma", "std_normal_lcdf((mu - x)/sigma)",
		[]constraint{{"sigma", positive}}},
	"student_t": {"x, nu, mu, sigma", "-(nu + 1)/2 * log1p(((x - mu)/(sigma*sqrt(nu)))^2) - log(sigma) - log(nu)/2 - lbeta(nu/2, 1/2)",
		[]constraint{{"nu", positive}, {"sigma", positive}}},
	"cauchy": {"x, mu, sigma", "-log1p(((x - mu)/sigma)^2) - log(pi*sigma)",
		[]constraint{{"sigma", positive}}},
	"double_exponential": {"x, mu, sigma", "-abs(x - mu)/sigma - log(2*sigma)",
		[]constraint{{"sigma", positive}}},
	"half_normal": {"x, sigma", "normal(x, 0, sigma) + log(2)",
		[]constraint{{"x", nonNegative}, {"sigma", positive}}},
	"half_student_t": {"x, nu, sigma", "student_t(x, nu, 0, sigma) + log(2)",
		[]constraint{{"x", nonNegative}, {"nu", positive}, {"sigma", positive}}},
	"half_cauchy": {"x, sigma", "cauchy(x, 0, sigma) + log(2)",
		[]constraint{{"x", nonNegative}, {"sigma", positive}}},
	"lognormal": {"x, mu, sigma", "normal(log(x), mu, sigma) - log(x)",
		[]constraint{{"x", positive}, {"sigma", positive}}},
	"exponential": {"x, rate", "log(rate) - rate*x",
		[]constraint{{"x", nonNegative}, {"rate", positive}}},
	"gamma": {"x, shape, rate", "shape*log(rate) - lgamma(shape) + (shape - 1)*log(x) - rate*x",
		[]constraint{{"x", positive}, {"shape", positive}, {"rate", positive}}},
	"inv_gamma": {"x, shape, scale", "gamma(1/x, shape, scale) - 2*log(x)",
		[]constraint{{"x", positive}, {"shape", positive}, {"scale", positive}}},
	"weibull": {"x, shape, scale", "log(shape) - shape*log(scale) + xlogy(shape - 1, x) - (x/scale)^shape",
		[]constraint{{"x", nonNegative}, {"shape", positive}, {"scale", positive}}},
	"beta": {"x, a, b", "xlogy(a - 1, x) + xlog1py(b - 1, -x) - lbeta(a, b)",
		[]constraint{{"x", unitInterval}, {"a", positive}, {"b", positive}}},
	"uniform": {"x, lower, upper", "-log(upper - lower)",
		[]constraint{{"upper - lower", positive}, {"x - lower", nonNegative}, {"upper - x", nonNegative}}},
	"bernoulli": {"y, p", "xlogy(1, y*p + (1 - y)*(1 - p))",
		[]constraint{{"y", bit}, {"p", unitInterval}}},
	"bernoulli_logit": {"y, alpha", "-softplus((1 - 2*y)*alpha)",
		[]constraint{{"y", bit}}},
	"binomial": {"y, trials, p", "lchoose(trials, y) + xlogy(y, p) + xlog1py(trials - y, -p)",
		[]constraint{{"y", nonNegativeInteger}, {"trials", nonNegativeInteger}, {"trials - y", nonNegative}, {"p", unitInterval}}},
	"binomial_logit": {"y, trials, alpha", "lchoose(trials, y) + y*alpha - trials*softplus(alpha)",
		[]constraint{{"y", nonNegativeInteger}, {"trials", nonNegativeInteger}, {"trials - y", nonNegative}}},
	"poisson": {"y, rate", "xlogy(y, rate) - rate - lgamma(y + 1)",
		[]constraint{{"y", nonNegativeInteger}, {"rate", nonNegative}}},
	"poisson_log": {"y, alpha", "y*alpha - exp(alpha) - lgamma(y + 1)",
		[]constraint{{"y", nonNegativeInteger}}},
	"neg_binomial_2_log": {"y, alpha, phi", "lchoose(y + phi - 1, y) + y*(alpha - log(phi)) - (y + phi)*softplus(alpha - log(phi))",
		[]constraint{{"y", nonNegativeInteger}, {"phi", positive}}},
}

// expandDefinition evaluates a definition's body with its arguments.
func (s *scope) expandDefinition(name string, d definition, args []value) (value, error) {
	signature, names := fmt.Sprintf("%s(%s)", name, d.args), strings.Split(d.args, ", ")
	if err := checkArity(signature, len(names), args); err != nil {
		return value{}, err
	}
	if err := checkLengths(name, args); err != nil {
		return value{}, err
	}
	inner := &scope{s.compiler, map[string]value{}}
	for i, arg := range args {
		arg.annotations = annotations{}
		inner.names[names[i]] = arg
	}
	result := value{length: getBroadcastLength(args), offset: series[float64]{0}}
	for _, n := range d.constraints {
		penalty, err := inner.enforceConstraint(n)
		if err != nil {
			return value{}, fmt.Errorf("%s needs %s to be %s, but %w", signature, n.expression, n.domain.description, err)
		}
		result = result.add(penalty)
	}
	body, err := inner.evaluateText(d.body)
	if err != nil {
		return value{}, fmt.Errorf("in %s, %w", signature, err)
	}
	result = result.add(body)
	result.hasDensity = len(d.constraints) > 0
	return result, nil
}
