package formula

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A builtin is an operator or a function whose arguments are scalars or vectors of one length.
type builtin struct {
	arity int
	apply func(args ...value) value
}

var operators = map[string]builtin{
	"+":  {2, func(x ...value) value { return x[0].add(x[1]) }},
	"-":  {2, func(x ...value) value { return x[0].subtract(x[1]) }},
	"*":  {2, func(x ...value) value { return x[0].multiply(x[1]) }},
	"/":  {2, func(x ...value) value { return x[0].divide(x[1]) }},
	"^":  {2, func(x ...value) value { return x[0].raiseTo(x[1]) }},
	"<":  {2, less.apply},
	"<=": {2, lessOrEqual.apply},
	">":  {2, func(x ...value) value { return less.apply(x[1], x[0]) }},
	">=": {2, func(x ...value) value { return lessOrEqual.apply(x[1], x[0]) }},
	"==": {2, equal.apply},
	"!=": {2, func(x ...value) value { return constant(1).subtract(equal.apply(x...)) }},
}

var builtins = func() map[string]builtin {
	all := map[string]builtin{
		"sum":             {1, func(x ...value) value { return x[0].sum() }},
		"mean":            {1, func(x ...value) value { return x[0].sum().divide(constant(float64(x[0].length))) }},
		"pow":             operators["^"],
		"std_normal_lcdf": {1, logNormalCDF.apply},
	}
	for f, k := range float64Kernels {
		if f[0] != '(' {
			all[string(f)] = builtin{k.arity, f.apply}
		}
	}
	return all
}()

// A structuredFunction checks the shapes and values of its own arguments.
type structuredFunction struct {
	args  string // "..." repeats the argument before it
	apply func(s *scope, args []value) (value, error)
}

// getStructuredFunctions is a function because its table refers back to scope.call.
func getStructuredFunctions() map[string]structuredFunction {
	return map[string]structuredFunction{
		"xlogy":             {"x, y", func(_ *scope, x []value) (value, error) { return multiplyLog("log", 1, x[0], x[1]) }},
		"xlog1py":           {"x, y", func(_ *scope, x []value) (value, error) { return multiplyLog("log1p", 0, x[0], x[1]) }},
		"dot":               {"matrix, vector", (*scope).applyDot},
		"lag":               {"x, first", (*scope).applyLag},
		"recurrence":        {"x, coefficient, ...", (*scope).applyRecurrence},
		"per_row":           {"x", (*scope).applyPerRow},
		"dirichlet":         {"x, alpha", (*scope).applyDirichlet},
		"categorical_logit": {"y, logits", (*scope).applyCategoricalLogit},
		"ordered_logistic":  {"y, eta, cutpoints", (*scope).applyOrderedLogistic},
	}
}

func (s *scope) callStructured(name string, f structuredFunction, args []value) (value, error) {
	signature := fmt.Sprintf("%s(%s)", name, f.args)
	required, isVariadic := strings.CutSuffix(f.args, ", ...")
	if arity := strings.Count(required, ",") + 1; !isVariadic || len(args) < arity {
		if err := checkArity(signature, arity, args); err != nil {
			return value{}, err
		}
	}
	return f.apply(s, args)
}

// multiplyLog returns factor·logarithm(x), which is 0 wherever data make factor 0. root is the x at
// which the logarithm is 0.
func multiplyLog(logarithm function, root float64, factor, x value) (value, error) {
	if err := checkLengths("x"+string(logarithm)+"y", []value{factor, x}); err != nil {
		return value{}, err
	}
	n := max(factor.length, x.length)
	for i := range n {
		if x.isConstantAt(i) && x.offset.at(i) <= root-1 && (!factor.isData() || factor.offset.at(i) != 0) {
			return value{}, fmt.Errorf("the logarithm of %g is taken%s, whatever the parameters", x.offset.at(i)+1-root, describeRow(i, n))
		}
	}
	// The logarithm of a scalar parameter is computed once, not for each row.
	isShared := x.length == 1 && !x.isData() && slices.ContainsFunc(factor.offset, func(f float64) bool { return f != 0 })
	if factor.isData() && slices.Contains(factor.offset, 0) && !isShared {
		isZero := equal.apply(factor, constant(0))
		x = x.multiply(constant(1).subtract(isZero)).add(isZero.multiply(constant(root)))
	}
	return factor.multiply(logarithm.apply(x)), nil
}

// splitColumns returns the columns of a matrix, or the elements of a vector.
func (v value) splitColumns() []value {
	if v.columns != nil {
		return v.columns
	}
	elements := make([]value, v.length)
	for i := range elements {
		elements[i] = v.gather([]int{i})
	}
	return elements
}

func (*scope) applyDot(args []value) (value, error) {
	matrix, vector := args[0], args[1]
	if matrix.columns == nil && matrix.length == vector.length {
		return matrix.multiply(vector).sum(), nil
	}
	if columnCount := len(matrix.splitColumns()); columnCount != vector.length {
		return value{}, fmt.Errorf("dot got %d columns and a vector of length %d", columnCount, vector.length)
	}
	sum := constant(0)
	for k, coefficient := range vector.splitColumns() {
		sum = sum.add(matrix.columns[k].multiply(coefficient))
	}
	return sum, nil
}

// concatenate joins vectors end to end.
func concatenate(items ...value) value {
	var joined value
	for _, item := range items {
		joined.length += item.length
	}
	for _, item := range items {
		start := len(joined.offset)
		joined.offset = append(joined.offset, broadcastSeries[float64](item.offset, item.length)...)
		for _, p := range item.parts {
			rows, weights := p.rows, make(series[float64], joined.length)
			copy(weights[start:], broadcastSeries[float64](p.weights, item.length))
			if len(rows) > 1 {
				rows = slices.Repeat(rows[:1], joined.length)
				copy(rows[start:], p.rows)
			}
			joined.parts = append(joined.parts, part{p.source, rows, weights})
		}
	}
	return joined
}

// applyLag shifts x down by the length of first, whose elements fill the first rows.
func (*scope) applyLag(args []value) (value, error) {
	x, first := args[0], args[1]
	if first.length >= x.length {
		return value{}, fmt.Errorf("lag(x, first) needs first to be shorter than x, but their lengths are %d and %d", first.length, x.length)
	}
	return concatenate(first, x.gather(makeIndexRange(0, x.length-first.length))), nil
}

// applyRecurrence returns h[t] = x[t] + Σ coefficientⱼ[t]·h[t-j], where h is 0 before the first row.
func (*scope) applyRecurrence(args []value) (value, error) {
	if err := checkLengths("recurrence", args); err != nil {
		return value{}, err
	}
	if slices.ContainsFunc(args, func(arg value) bool { return !arg.isData() }) {
		return newStep(recurrence, args...).value(), nil
	}
	h := broadcastSeries[float64](args[0].offset, getBroadcastLength(args))
	for t := range h {
		for j := 1; j < len(args) && j <= t; j++ {
			h[t] += args[j].offset.at(t) * h[t-j]
		}
	}
	return constant(h...), nil
}

func (s *scope) applyPerRow(args []value) (value, error) {
	if s.rowCount == 0 || args[0].length != 1 {
		return value{}, errors.New("per_row takes a scalar, and needs a term that reads a column of the data")
	}
	return args[0].broadcast(s.rowCount), nil
}

func (s *scope) applyDirichlet(args []value) (value, error) {
	x, alpha := args[0], args[1]
	if !x.isSimplex && (!x.isData() || math.Abs(sumSeries(x.offset, x.length)-1) > 1e-8) {
		return value{}, errors.New("dirichlet(x, alpha) needs x to be a parameter of type simplex, or data that sum to 1")
	}
	if err := checkLengths("dirichlet", args); err != nil {
		return value{}, err
	}
	// Each element holds an equal part of the normalising constant.
	elements, err := s.expandDefinition("dirichlet", definition{
		"x, alpha", fmt.Sprintf("lgamma(sum(alpha))/%d - lgamma(alpha) + xlogy(alpha - 1, x)", x.length),
		[]constraint{{"x", nonNegative}, {"alpha", positive}},
	}, []value{x, alpha.broadcast(x.length)})
	return markDensity(elements.sum()), err
}

func (s *scope) applyCategoricalLogit(args []value) (value, error) {
	y, logits, columns := args[0], args[1], args[1].splitColumns()
	if len(columns) > maxSteps {
		return value{}, fmt.Errorf("categorical_logit got %d categories, and the limit is %d", len(columns), maxSteps)
	}
	if _, err := toCategories("categorical_logit", y, len(columns)); err != nil {
		return value{}, err
	}
	logSum := columns[0]
	for _, column := range columns[1:] {
		logSum = logNormalizer.apply(logSum, column)
	}
	if logits.columns == nil {
		selected, err := s.selectElements(logits, y)
		return markDensity(selected.subtract(logSum)), err
	}
	if err := checkLengths("categorical_logit", args); err != nil {
		return value{}, err
	}
	result := logSum.negate()
	for k, column := range columns {
		result = result.add(column.multiply(equal.apply(y, constant(float64(k+1)))))
	}
	return markDensity(result), nil
}

// applyOrderedLogistic writes P(y = k) = σ(η - cₖ₋₁) - σ(η - cₖ) as the product of σ(η - cₖ₋₁),
// σ(cₖ - η) and 1 - exp(cₖ₋₁ - cₖ), which has no cancellation. A factor is absent if its cutpoint is.
func (*scope) applyOrderedLogistic(args []value) (value, error) {
	y, eta, cutpoints := args[0], args[1], args[2]
	categories, err := toCategories("ordered_logistic", y, cutpoints.length+1)
	if err == nil {
		err = checkLengths("ordered_logistic", args[:2])
	}
	if err != nil {
		return value{}, err
	}
	selectByCategory := func(v value, shift int) (selected, isPresent value) {
		indices, mask := make([]int, len(categories)), make([]float64, len(categories))
		for i, k := range categories {
			if k+shift >= 0 && k+shift < v.length {
				indices[i], mask[i] = k+shift, 1
			}
		}
		return v.gather(indices), constant(mask...)
	}
	below, hasBelow := selectByCategory(cutpoints, -1)
	above, hasAbove := selectByCategory(cutpoints, 0)
	const softplus function = "softplus"
	result := softplus.apply(below.subtract(eta)).multiply(hasBelow).add(softplus.apply(eta.subtract(above)).multiply(hasAbove)).negate()
	if n := cutpoints.length - 1; n > 0 {
		gaps := cutpoints.gather(makeIndexRange(1, n)).subtract(cutpoints.gather(makeIndexRange(0, n)))
		if gaps.isData() && slices.Min(gaps.offset) <= 0 {
			return value{}, errors.New("ordered_logistic needs its cutpoints to increase")
		}
		logGaps, hasGap := selectByCategory(function("log").apply(function("expm1").apply(gaps.negate()).negate()), -1)
		result = result.add(logGaps.multiply(hasGap)).add(domainBarrier.apply(gaps).sum())
	}
	return markDensity(result), nil
}

// toCategories returns the outcomes y, which run from 1 to count, as indices from 0.
func toCategories(name string, y value, count int) ([]int, error) {
	categories, err := toZeroBasedIndices(value{length: count}, y)
	if err != nil {
		return nil, fmt.Errorf("%s takes y as an index of %d categories: %w", name, count, err)
	}
	return categories, nil
}

func markDensity(v value) value {
	v.hasDensity = true
	return v
}
