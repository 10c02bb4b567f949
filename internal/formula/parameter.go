package formula

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/gonum/floats"
)

// The values of Parameter.Type, which is empty for independent elements.
const (
	Ordered = "ordered" // the elements increase
	Simplex = "simplex" // the elements are positive and sum to 1
)

// A Parameter is an unknown of the model.
type Parameter struct {
	Name         string
	Size         int // length of a vector; 0 for a scalar
	Type         string
	Lower, Upper *float64  // nil for no bound
	Init         []float64 // a value for each element, one for all, or none
}

// A Dimension is one coordinate of the density: a scalar parameter, an element such as "eta[3]", an
// increment "c[2] - c[1]" of an ordered vector, or a log ratio "log(p[1]/p[3])" of a simplex.
type Dimension struct {
	Name         string
	Lower, Upper float64 // infinite for no bound
	Init         float64 // NaN if there is none
}

func (p Parameter) getBounds() (lower, upper float64) {
	lower, upper = math.Inf(-1), math.Inf(1)
	if p.Lower != nil {
		lower = *p.Lower
	}
	if p.Upper != nil {
		upper = *p.Upper
	}
	return lower, upper
}

func (p Parameter) validate() error {
	lower, upper := p.getBounds()
	switch {
	case p.Name == "":
		return errors.New("it needs a name")
	case !(lower < upper):
		return fmt.Errorf("its lower bound %g is not below its upper bound %g", lower, upper)
	case p.Size < 0:
		return fmt.Errorf("its size %d is negative", p.Size)
	case p.Type != "" && p.Size < 2:
		return fmt.Errorf("type %s needs a size of at least 2", p.Type)
	case p.Type != "" && p.Upper != nil:
		return fmt.Errorf("type %s takes no upper bound", p.Type)
	case p.Type == Simplex && p.Lower != nil:
		return errors.New("type simplex takes no lower bound")
	case len(p.Init) > 1 && len(p.Init) != max(p.Size, 1):
		return fmt.Errorf("its init has %d values for %d element(s)", len(p.Init), max(p.Size, 1))
	}
	return nil
}

// listDimensions returns the dimensions of p, named by index.
func (p Parameter) listDimensions() ([]Dimension, error) {
	lower, upper := p.getBounds()
	init := series[float64]{math.NaN()}
	if len(p.Init) > 0 {
		init = p.Init
	}
	if p.Type == Simplex && len(p.Init) > 0 && (floats.Min(init) <= 0 || math.Abs(sumSeries(init, p.Size)-1) > 1e-3) {
		return nil, errors.New("its init must be positive and sum to 1")
	}
	var dimensions []Dimension
	for i, name := range p.listDimensionNames(nil) {
		d := Dimension{name, lower, upper, init.at(i)}
		if p.Type == Simplex {
			d.Init = math.Log(d.Init / init.at(p.Size-1))
		} else if p.Type == Ordered && i > 0 {
			d.Lower, d.Init = 0, d.Init-init.at(i-1)
		}
		if d.Init <= d.Lower || d.Init >= d.Upper {
			return nil, fmt.Errorf("its init gives %s = %g, which is not strictly between %g and %g", name, d.Init, d.Lower, d.Upper)
		}
		dimensions = append(dimensions, d)
	}
	return dimensions, nil
}

// listElementNames names the elements of a vector by levels if there is one for each, and otherwise
// by index. A size of 0 denotes a scalar.
func listElementNames(name string, size int, levels []string) []string {
	if size == 0 {
		return []string{name}
	}
	names := make([]string, size)
	for i := range names {
		label := strconv.Itoa(i + 1)
		if len(levels) == size {
			label = levels[i]
		}
		names[i] = name + "[" + label + "]"
	}
	return names
}

func (p Parameter) listDimensionNames(levels []string) []string {
	names := listElementNames(p.Name, p.Size, levels)
	switch p.Type {
	case Ordered:
		for i := p.Size - 1; i > 0; i-- {
			names[i] += " - " + names[i-1]
		}
	case Simplex:
		for i := range p.Size - 1 {
			names[i] = fmt.Sprintf("log(%s/%s)", names[i], names[p.Size-1])
		}
		names = names[:p.Size-1]
	}
	return names
}

// declareParameter adds p to the scope. It returns the log Jacobian determinant of the map from p's
// dimensions to its elements.
func (s *scope) declareParameter(p Parameter) (logJacobian value, err error) {
	if err := p.validate(); err != nil {
		return value{}, err
	}
	switch other, isDeclared := s.names[p.Name]; {
	case isDeclared && other.isData():
		return value{}, errors.New("a column of the data has the same name; rename one of them")
	case isDeclared:
		return value{}, errors.New("it is declared twice")
	case max(p.Size, 1) > maxDimensions-len(s.dimensions):
		return value{}, fmt.Errorf("it takes the model past the limit of %d dimensions", maxDimensions)
	}
	dimensions, err := p.listDimensions()
	if err != nil {
		return value{}, err
	}
	v, logJacobian := s.parameters.slice(len(s.dimensions), len(dimensions)), constant(0)
	for _, d := range dimensions {
		s.dimensions, s.parameters.length = append(s.dimensions, d), s.parameters.length+1
		s.parameters.lower, s.parameters.upper = append(s.parameters.lower, d.Lower), append(s.parameters.upper, d.Upper)
	}
	switch p.Type {
	case Ordered:
		v = newStep(recurrence, v, constant(1)).value()
	case Simplex: // the softmax of the log ratios and 0, whose Jacobian determinant is Π pₖ
		const exp, log1p function = "exp", "log1p"
		logElements := concatenate(v, constant(0)).subtract(log1p.apply(exp.apply(v).sum()))
		v, logJacobian = exp.apply(logElements), logElements.sum()
	}
	if v.isSimplex = p.Type == Simplex; p.Size > 0 {
		v.origins = []string{p.Name}
	}
	s.names[p.Name] = v
	return logJacobian, nil
}

// recordLevels notes that a text column with the given levels, if any, indexes the named vectors.
func (c *compiler) recordLevels(names, levels []string) error {
	for _, name := range names {
		if known := c.levels[name]; known == nil {
			c.levels[name] = levels
		} else if levels != nil && !slices.Equal(known, levels) && !c.allowAmbiguous {
			return fmt.Errorf("%s is indexed by text columns with different sets of levels, so one element would stand for two levels; number the levels in the file", name)
		}
	}
	return nil
}

// nameDimensions renames the dimensions by the recorded levels.
func (c *compiler) nameDimensions(parameters []Parameter) {
	var names []string
	for _, p := range parameters {
		names = append(names, p.listDimensionNames(c.levels[p.Name])...)
	}
	for i, name := range names {
		c.dimensions[i].Name = name
	}
}
