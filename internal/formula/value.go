package formula

import (
	"math"
	"slices"
)

// A value is a vector that is linear in the outputs of steps:
//
//	value[i] = offset[i] + Σ part.weights[i] · part.source[part.rows[i]]
//
// Sums, differences, indexing and products with data only rewrite these coefficients, so they
// add nothing to the graph. A value of length 1 is a scalar, and one without parts is data.
type value struct {
	length int
	offset series[float64]
	parts  []part
	annotations
}

type part struct {
	source  *step
	rows    series[int]
	weights series[float64]
}

// A step applies a function to values, element by element.
// The step without a function stands for the parameters.
type step struct {
	function function
	args     []value
	length   int
	// sumWeights, if set, makes the step's output the one number Σ sumWeights[i] · element[i].
	sumWeights series[float64]
	// lower and upper bound the elements, as far as the compiler can prove.
	lower, upper series[float64]
}

func newStep(f function, args ...value) *step {
	lower, upper := math.Inf(-1), math.Inf(1)
	switch f {
	case "sigmoid", less, lessOrEqual, equal:
		lower, upper = 0, 1
	case "abs", "exp", "softplus", "sqrt", square, squaredProduct:
		lower = 0
	case product, reciprocal, recurrence:
		if !slices.ContainsFunc(args, func(arg value) bool { argLower, _ := arg.computeRange(); return !(argLower >= 0) }) {
			lower = 0
		}
	}
	return &step{function: f, args: args, length: getBroadcastLength(args), lower: series[float64]{lower}, upper: series[float64]{upper}}
}

// computeRange returns bounds on the elements of v.
func (v value) computeRange() (lower, upper float64) {
	lower, upper = math.Inf(1), math.Inf(-1)
	for i := range v.length {
		least, greatest := v.offset.at(i), v.offset.at(i)
		for _, p := range v.parts {
			if weight, row := p.weights.at(i), p.rows.at(i); weight != 0 {
				a, b := weight*p.source.lower.at(row), weight*p.source.upper.at(row)
				least, greatest = least+min(a, b), greatest+max(a, b)
			}
		}
		lower, upper = min(lower, least), max(upper, greatest)
	}
	return lower, upper
}

// listExponents returns values whose exponentials sum to v, if v is a positive combination of exp steps.
func (v value) listExponents() (exponents []value) {
	isOtherPart := func(p part) bool {
		return p.source.function != "exp" || p.source.sumWeights != nil || slices.Min(p.weights) <= 0
	}
	if slices.ContainsFunc(v.parts, isOtherPart) || slices.ContainsFunc(v.offset, func(x float64) bool { return x != 0 }) {
		return nil
	}
	for _, p := range v.parts {
		exponents = append(exponents, p.source.args[0].gather(p.rows).add(function("log").apply(constant(p.weights...))))
	}
	return exponents
}

// isConstantAt reports whether element i does not depend on the parameters.
func (v value) isConstantAt(i int) bool {
	return !slices.ContainsFunc(v.parts, func(p part) bool { return p.weights.at(i) != 0 })
}

func (s *step) outputCount() int {
	if s.sumWeights != nil {
		return 1
	}
	return s.length
}

// parts returns the parts of all the arguments.
func (s *step) parts() []part {
	var parts []part
	for _, arg := range s.args {
		parts = append(parts, arg.parts...)
	}
	return parts
}

// value returns the step's whole output.
func (s *step) value() value { return s.slice(0, s.outputCount()) }

func (s *step) slice(from, n int) value {
	return value{length: n, offset: series[float64]{0}, parts: []part{{s, makeIndexRange(from, n), series[float64]{1}}}}
}

func constant(numbers ...float64) value { return value{length: len(numbers), offset: numbers} }

func (v value) isData() bool { return len(v.parts) == 0 }

// readsAllElements reports whether p reads each element of an unsummed step once, in order.
func (p part) readsAllElements() bool {
	return p.source.sumWeights == nil && len(p.rows) == p.source.length && p.rows[0] == 0 && isConsecutive(p.rows)
}

func (p part) distinctRows() []int { return slices.Compact(slices.Sorted(slices.Values(p.rows))) }

func isConsecutive(rows []int) bool {
	for i, row := range rows {
		if row != rows[0]+i {
			return false
		}
	}
	return true
}

func (v value) add(w value) value {
	sum := value{length: max(v.length, w.length), offset: zipSeries(v.offset, w.offset, addScalars), parts: slices.Clone(v.parts)}
	for _, p := range w.parts {
		same := func(q part) bool { return p.source == q.source && slices.Equal(p.rows, q.rows) }
		if i := slices.IndexFunc(sum.parts, same); i >= 0 {
			sum.parts[i].weights = zipSeries(sum.parts[i].weights, p.weights, addScalars)
		} else {
			sum.parts = append(sum.parts, p)
		}
	}
	return sum
}

func (v value) negate() value { return v.multiply(constant(-1)) }

func (v value) subtract(w value) value { return v.add(w.negate()) }

// broadcast repeats a scalar to length n.
func (v value) broadcast(n int) value { return v.add(value{length: n, offset: series[float64]{0}}) }

// mapCoefficients applies f to each coefficient of v and the matching element of data.
func (v value) mapCoefficients(data value, f func(a, b float64) float64) value {
	result := value{length: max(v.length, data.length), offset: zipSeries(v.offset, data.offset, f)}
	for _, p := range v.parts {
		result.parts = append(result.parts, part{p.source, p.rows, zipSeries(p.weights, data.offset, f)})
	}
	return result
}

func (v value) divide(w value) value {
	if w.isData() {
		return v.mapCoefficients(w, divideScalars)
	}
	return v.multiply(reciprocal.apply(w))
}

func (v value) multiply(w value) value {
	switch {
	case w.isData():
		return v.mapCoefficients(w, multiplyScalars)
	case v.isData():
		return w.mapCoefficients(v, multiplyScalars)
	}
	return product.apply(v, w)
}

// gather returns the elements at the given indices, counted from 0.
func (v value) gather(indices []int) value {
	gathered := value{length: len(indices), offset: v.offset.gather(indices)}
	for _, p := range v.parts {
		gathered.parts = append(gathered.parts, part{p.source, p.rows.gather(indices), p.weights.gather(indices)})
	}
	return gathered
}

// sum adds up the elements.
func (v value) sum() value {
	sum := constant(sumSeries(v.offset, v.length))
	for _, p := range v.parts {
		sum = sum.add(p.sum(v.length))
	}
	return sum
}

// sum adds up the part's n elements. Where it can, it moves the sum into the step that makes
// them, so that they are never stored.
func (p part) sum(n int) value {
	source, weights := p.source, value{length: n, offset: p.weights}
	switch {
	case len(p.rows) == 1:
		return source.slice(p.rows[0], 1).multiply(weights.sum())
	case source.function == "" || source.function == recurrence || !p.readsAllElements():
		totals := make(series[float64], source.outputCount())
		for i, row := range p.rows {
			totals[row] += p.weights.at(i)
		}
		rows := p.distinctRows()
		elements := source.value().gather(rows)
		return newSummedStep(identity, []value{elements}, totals.gather(rows))
	case source.function == square || source.function == squaredProduct:
		if sum, ok := foldSumOfSquares(source, p.weights); ok {
			return sum
		}
	case source.function == product:
		for i, factor := range source.args {
			if factor.length == 1 { // Σ a·xᵢ = a·Σ xᵢ
				return factor.multiply(source.args[1-i].multiply(weights).sum())
			}
		}
	}
	return newSummedStep(source.function, source.args, p.weights)
}

// newSummedStep returns Σ weights·f(args). A sum may take its elements in any order, so it sorts them by
// the first index that it meets, and a group's rows then share one call of a kernel.
func newSummedStep(f function, args []value, weights series[float64]) value {
	s := newStep(f, slices.Clone(args)...)
	s.sumWeights, s.lower, s.upper = weights, series[float64]{math.Inf(-1)}, series[float64]{math.Inf(1)}
	parts := s.parts()
	if first := slices.IndexFunc(parts, func(p part) bool { return len(p.rows) > 1 }); first >= 0 && !slices.IsSorted(parts[first].rows) {
		rows, order := parts[first].rows, makeIndexRange(0, s.length)
		slices.SortStableFunc(order, func(i, j int) int { return rows[i] - rows[j] })
		for i, arg := range args {
			s.args[i] = arg.gather(order)
		}
		s.sumWeights = weights.gather(order)
	}
	return s.value()
}
