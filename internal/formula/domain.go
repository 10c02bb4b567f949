package formula

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A domain is an interval, or the integers in one.
type domain struct {
	description    string
	lower, upper   float64
	open, integers bool
}

var (
	positive           = domain{description: "above 0", upper: math.Inf(1), open: true}
	nonNegative        = domain{description: "at least 0", upper: math.Inf(1)}
	unitInterval       = domain{description: "from 0 to 1", upper: 1}
	nonNegativeInteger = domain{description: "a non-negative integer", upper: math.Inf(1), integers: true}
	bit                = domain{description: "0 or 1", upper: 1, integers: true}
)

func (d domain) excludes(x float64) bool {
	return x < d.lower || x > d.upper || d.open && (x == d.lower || x == d.upper) || d.integers && x != math.Trunc(x)
}

// enforceConstraint checks a constraint at compile time where it can: for data, and for a parameter
// against its bounds. Otherwise it returns barriers to add to the density.
func (s *scope) enforceConstraint(c constraint) (value, error) {
	v, err := s.evaluateText(c.expression)
	if err != nil {
		return value{}, err
	}
	for i := range v.length {
		if v.isConstantAt(i) && c.domain.excludes(v.offset.at(i)) {
			return value{}, fmt.Errorf("it is %g%s", v.offset.at(i), describeRow(i, v.length))
		}
	}
	penalty := constant(0)
	switch {
	case v.isData():
		return penalty, nil
	case c.domain.integers:
		return value{}, errors.New("it depends on a parameter, and parameters are continuous")
	case len(v.parts) == 1 && v.parts[0].source == s.parameters:
		return penalty, s.checkBounds(v, c.domain)
	}
	barrier := domainBarrier
	if slices.Contains(strings.Fields(c.expression), "x") { // the constraint is on the variate
		barrier = supportBarrier
	}
	lower, upper := v.computeRange()
	if !(lower >= c.domain.lower) {
		penalty = barrier.apply(v.subtract(constant(c.domain.lower)))
	}
	if !math.IsInf(c.domain.upper, 1) && !(upper <= c.domain.upper) {
		penalty = penalty.add(barrier.apply(constant(c.domain.upper).subtract(v)))
	}
	return penalty, nil
}

// checkBounds checks that the bounds of the one parameter in v keep v in the domain. Its error
// gives the bounds that would.
func (s *scope) checkBounds(v value, d domain) error {
	p := v.parts[0]
	required := slices.Clone(s.dimensions)
	for i := range v.length {
		if weight, offset := p.weights.at(i), v.offset.at(i); weight != 0 {
			a, b, dimension := (d.lower-offset)/weight, (d.upper-offset)/weight, &required[p.rows.at(i)]
			dimension.Lower, dimension.Upper = max(dimension.Lower, min(a, b)), min(dimension.Upper, max(a, b))
		}
	}
	for i, declared := range s.dimensions {
		switch {
		case required[i].Lower > declared.Lower:
			return fmt.Errorf("%s has no sufficient lower bound; declare it with lower: %g", declared.Name, required[i].Lower+0)
		case required[i].Upper < declared.Upper:
			return fmt.Errorf("%s has no sufficient upper bound; declare it with upper: %g", declared.Name, required[i].Upper+0)
		}
	}
	return nil
}
