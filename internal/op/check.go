package op

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// CheckGradient compares the gradient of a float64 cost in the given inputs
// with central differences, on a TapeMachine. It reports the first entry that is off by more than
// tolerance times the largest entry of its gradient. It calls gorgonia.Grad
// unless that has been done, and leaves the inputs as it found them.
func CheckGradient(cost *gorgonia.Node, tolerance float64, inputs ...*gorgonia.Node) error {
	if cost == nil || len(inputs) == 0 || slices.Contains(inputs, nil) {
		return errors.New("gradient check: it needs a cost and at least one input, none of them nil")
	}
	if cost.Dtype() != tensor.Float64 {
		return fmt.Errorf("gradient check: the cost is %v; finite differences need float64", cost.Dtype())
	}
	if err := checkGradient(cost, tolerance, inputs); err != nil {
		return fmt.Errorf("gradient check: %w", err)
	}
	return nil
}

func checkGradient(cost *gorgonia.Node, tolerance float64, inputs gorgonia.Nodes) error {
	if cost.Deriv() == nil {
		if _, err := gorgonia.Grad(cost, inputs...); err != nil {
			return err
		}
	}
	p := gradientChecker{cost: cost, inputs: inputs}
	for _, input := range inputs {
		if input.Deriv() == nil {
			return fmt.Errorf("%s was not among the inputs given to Grad", input.Name())
		}
		data, strided, err := getStorage[float64](input.Value())
		if err != nil || strided != nil {
			return fmt.Errorf("%s must hold a contiguous float64 value", input.Name())
		}
		p.current, p.original = append(p.current, data), append(p.original, slices.Clone(data))
	}
	p.machine = gorgonia.NewTapeMachine(cost.Graph())
	defer p.machine.Close()
	return p.compare(tolerance)
}

// A gradientChecker evaluates a cost near a starting point.
type gradientChecker struct {
	machine           gorgonia.VM
	cost              *gorgonia.Node
	inputs            gorgonia.Nodes
	current, original [][]float64
}

// evaluate runs the graph with one entry moved by step. It restores every input
// afterwards, because an incorrect graph may have overwritten any of them.
func (p *gradientChecker) evaluate(input, entry int, step float64) (float64, error) {
	defer func() {
		for i := range p.current {
			copy(p.current[i], p.original[i])
		}
	}()
	p.current[input][entry] += step
	defer p.machine.Reset()
	if err := p.machine.RunAll(); err != nil {
		return 0, Cause(err)
	}
	value, err := Floats[float64](p.cost.Value())
	if err != nil {
		return 0, err
	}
	return value[0], nil
}

func (p *gradientChecker) compare(tolerance float64) error {
	for i, input := range p.inputs {
		value, err := p.evaluate(0, 0, 0)
		if err != nil {
			return err
		}
		got, err := Floats[float64](input.Deriv().Value())
		if err != nil {
			return err
		}
		got = slices.Clone(got)
		step := 1e-6 * math.Max(getMaxMagnitude(p.original[i]), 0.1)
		rounding := 1e-14 * math.Abs(value) / step
		expected := make([]float64, len(got))
		for j := range expected {
			above, errAbove := p.evaluate(i, j, step)
			below, errBelow := p.evaluate(i, j, -step)
			if err := errors.Join(errAbove, errBelow); err != nil {
				return err
			}
			expected[j] = (above - below) / (2 * step)
		}
		allowed := tolerance*getMaxMagnitude(expected) + rounding
		for j := range expected {
			if !(math.Abs(got[j]-expected[j]) <= allowed) {
				return fmt.Errorf("%s, entry %d: the graph gives %.8g, finite differences %.8g", input.Name(), j, got[j], expected[j])
			}
		}
	}
	return nil
}

func getMaxMagnitude(x []float64) (size float64) {
	for _, v := range x {
		size = math.Max(size, math.Abs(v))
	}
	return size
}
