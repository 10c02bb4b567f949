package formula

import (
	"maps"
	"math"
	"slices"
)

// maxBranches limits the result of ListBranches.
const maxBranches = 16

// A Density is a compiled log density. It is immutable, and serves any number of graphs.
type Density struct {
	dimensions []Dimension
	// steps begins with the parameters and ends with the total. Each follows those that it reads.
	steps []*step
	// replacements maps a step to the one that is run in its place.
	replacements map[*step]*step

	prior      *Density
	hasPrior   []bool
	quantities *Quantities
}

func (c *compiler) newDensity(total value) *Density {
	return &Density{dimensions: c.dimensions, steps: scheduleSteps(c.parameters, nil, newStep(identity, total))}
}

// scheduleSteps returns parameters and then every step that the outputs depend on, in an order in
// which they can be run.
func scheduleSteps(parameters *step, replacements map[*step]*step, outputs ...*step) []*step {
	steps, isScheduled := []*step{parameters}, map[*step]bool{parameters: true}
	var visit func(s *step)
	visit = func(s *step) {
		if !isScheduled[s] {
			isScheduled[s] = true
			for _, p := range resolveStep(s, replacements).parts() {
				visit(p.source)
			}
			steps = append(steps, s)
		}
	}
	for _, output := range outputs {
		visit(output)
	}
	return steps
}

func resolveStep(s *step, replacements map[*step]*step) *step {
	if replacement, ok := replacements[s]; ok {
		return replacement
	}
	return s
}

// Dimensions describes the columns of the draws that LogDensity takes.
func (d *Density) Dimensions() []Dimension { return slices.Clone(d.dimensions) }

// CountElements returns the number of elements that all the steps compute for each draw.
func (d *Density) CountElements() (count int) {
	for _, s := range d.steps {
		count += s.length
	}
	return count
}

// GetQuantities returns the parameters and the definitions that are reported.
func (d *Density) GetQuantities() *Quantities { return d.quantities }

// GetPrior returns the sum of the terms that read no column, and for each dimension whether those
// terms or a pair of bounds constrain it. Every other dimension gets a placeholder of finite mass.
func (d *Density) GetPrior() (prior *Density, hasPrior []bool) { return d.prior, d.hasPrior }

func (c *compiler) newPrior(total value) (*Density, []bool) {
	hasPrior := c.newDensity(total).findUsedDimensions()
	weights := make([]float64, len(hasPrior))
	for i, d := range c.dimensions {
		if hasPrior[i] = hasPrior[i] || !math.IsInf(d.Upper-d.Lower, 0); !hasPrior[i] {
			weights[i] = -0.5
		}
	}
	return c.newDensity(total.add(c.parameters.value().square().multiply(constant(weights...)).sum())), hasPrior
}

func (d *Density) findUsedDimensions() []bool {
	isUsed := make([]bool, len(d.dimensions))
	for _, s := range d.steps {
		for _, p := range s.parts() {
			if p.source == d.steps[0] {
				for _, row := range p.rows {
					isUsed[row] = true
				}
			}
		}
	}
	return isUsed
}

// ListBranches returns the components of a mixture: the densities in which each scalar logaddexp is
// replaced by one of its arguments, outermost first and up to maxBranches. It returns nil if the
// density has no scalar logaddexp.
func (d *Density) ListBranches() []*Density {
	var complete []*Density
	pending := []*Density{d}
	for len(pending) > 0 && len(complete)+len(pending) < maxBranches {
		current := pending[0]
		pending = pending[1:]
		if children := current.splitOutermostMixture(); children != nil {
			pending = append(pending, children...)
		} else if current != d {
			complete = append(complete, current)
		}
	}
	return append(complete, pending...)
}

func (d *Density) splitOutermostMixture() (branches []*Density) {
	for _, s := range slices.Backward(d.steps) {
		if s.function != "logaddexp" || s.length > 1 || d.replacements[s] != nil {
			continue
		}
		for _, arg := range s.args {
			replacements := map[*step]*step{s: newStep(identity, arg)}
			maps.Copy(replacements, d.replacements)
			steps := scheduleSteps(d.steps[0], replacements, d.steps[len(d.steps)-1])
			branches = append(branches, &Density{dimensions: d.dimensions, steps: steps, replacements: replacements})
		}
		break
	}
	return branches
}
