package transport

import (
	"fmt"
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// reachAccuracy lowers ε until the value is within Options.Accuracy of every number
// between a lower and an upper bound on the unregularised optimum.
func (o *objective) reachAccuracy() error {
	cross := o.cross
	areEqual := o.Cost != MatrixCost && areMeasuresEqual(&o.measures[0], &o.measures[1])
	if o.scale.value == 0 || areEqual && o.Value == Divergence {
		return nil
	}
	for {
		lower, upper := o.computeUnregularizedBounds()
		value, epsilon := o.getResult().Value, cross.epsilon
		if !o.isBalanced() && o.Value == TransportCost { // <P,C> omits the penalties that the bounds include
			value = upper
		}
		slack := o.Accuracy * min(math.Abs(lower), math.Abs(upper))
		isAccurate := upper-o.Accuracy*math.Abs(upper) <= value && value <= lower+slack && lower*upper > 0
		// An optimum of zero has no relative accuracy.
		if (areEqual || o.Cost == MatrixCost) && max(math.Abs(value), upper-lower) <= 1e-9*o.scale.value*cross.rows.mass {
			return nil
		}
		// The upper bound assumes exact marginals: mass that is missing may cost up to maxCost.
		tolerance := min(cross.tolerance, max(0.1*o.Accuracy*math.Abs(upper)/(cross.rows.mass*o.scale.maxCost), o.getMassTolerance()))
		if isAccurate && tolerance >= cross.tolerance/2 {
			return nil
		}
		if !isAccurate { // the gap is about proportional to ε
			epsilon /= min(max((upper-lower)/slack, 2), stageRatio)
		}
		if !(epsilon > 1000*kernel.Epsilon[float64]()*o.scale.maxCost) {
			return fmt.Errorf("the exact cost lies between %.3g and %.3g, and float64 cannot reduce this interval when the maximum cost is %.3g: remove the most distant points, or set epsilon",
				lower, upper, o.scale.maxCost)
		}
		if err := o.refine(epsilon, tolerance); err != nil {
			return err
		}
	}
}

// getMassTolerance returns a tolerance that resolves any difference between the masses
// of a subset of x and a subset of y. With uniform weights, that is a multiple of 1/lcm(n, m).
func (o *objective) getMassTolerance() float64 {
	const minResolution = 1e-9
	for i := range o.measures {
		if weights := o.measures[i].weights; slices.Min(weights) != kernel.Max(weights) || !o.isBalanced() {
			return minResolution
		}
	}
	n, m := len(o.measures[0].weights), len(o.measures[1].weights)
	divisor := n
	for remainder := m; remainder > 0; {
		divisor, remainder = remainder, divisor%remainder
	}
	return max(float64(divisor)/(float64(n)*float64(m))/4, minResolution)
}

// computeUnregularizedBounds returns the unregularised dual at feasible potentials, and the
// unregularised primal at the current plan.
func (o *objective) computeUnregularizedBounds() (lower, upper float64) {
	s := o.cross
	upper = s.computeTransportCost()
	for _, side := range [...]*marginal{&s.rows, &s.columns} {
		for i := 0; side.eta > 0 && i < len(side.weights); i++ {
			sum, weight := max(side.planSums[i], 1e-300), side.weights[i]
			upper += (sum*math.Log(sum/weight) - sum + weight) / side.eta
		}
	}

	// A soft minimum without weights is at most the minimum, so these c-transforms are feasible.
	const epsilonDivisor = 32
	rows, columns := s.rows, s.columns
	rows.potential, columns.potential = make([]float64, len(rows.weights)), slices.Clone(columns.potential)
	transform := func(geometry geometry, side, other *marginal) {
		geometry.setEpsilon(s.epsilon/epsilonDivisor, truncationFraction*s.tolerance)
		kernel.Scale(other.scratch, other.potential, epsilonDivisor)
		geometry.computeLogSums(side.potential, other.scratch)
		kernel.Scale(side.potential, side.potential, -1.0/epsilonDivisor)
		side.limitInfinitePotentials(side.potential)
	}
	transform(s.forward, &rows, &columns)
	transform(s.getReverse(), &columns, &rows)
	lower = rows.computeDualTerm() + columns.computeDualTerm()
	s.setEpsilon(s.epsilon, s.tolerance)
	s.computeRowSums() // restores Q

	offset := columns.mass * computeSquaredDistance(rows.origin, columns.origin)
	return s.epsilon*lower + offset, s.epsilon*upper + offset
}

// areMeasuresEqual reports whether x and y put the same mass on the same points, up to rounding.
func areMeasuresEqual(x, y *measure) bool {
	type atom struct {
		point []float64
		mass  float64
	}
	isClose := func(u, v float64) bool { return math.Abs(u-v) <= 1e-15*math.Abs(u) }
	listAtoms := func(m *measure) (merged []atom) {
		atoms := make([]atom, len(m.weights))
		for i, index := range m.supportIndices {
			atoms[i] = atom{m.getPoint(index), m.weights[i]}
		}
		slices.SortFunc(atoms, func(p, q atom) int { return slices.Compare(p.point, q.point) })
		for _, next := range atoms {
			if last := len(merged) - 1; last >= 0 && slices.EqualFunc(merged[last].point, next.point, isClose) {
				merged[last].mass += next.mass
			} else {
				merged = append(merged, next)
			}
		}
		return merged
	}
	return slices.EqualFunc(listAtoms(x), listAtoms(y), func(p, q atom) bool {
		return math.Abs(p.mass-q.mass) <= 1e-9*p.mass && slices.EqualFunc(p.point, q.point, isClose)
	})
}
