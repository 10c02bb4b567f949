// Package formula compiles a log density written as text, such as "normal(y, a + b*x, sigma)",
// to a Gorgonia node.
//
// Compiling folds what depends on data alone and keeps linear expressions symbolic (value.go).
// What remains is a few steps, each a kernel applied to linear expressions and often summed, and
// one node runs them all (program.go). A regression's likelihood is a single step.
//
// The node's input lies within the bounds of the Dimensions: the model owns the bounding map and
// its Jacobian. The maps to ordered vectors and simplexes are part of the formula (parameter.go).
package formula

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Limits on a log density.
const (
	maxTerms        = 256 // and as many definitions
	maxTermBytes    = 16 << 10
	maxDepth        = 64      // nesting depth of calls, brackets and right operands
	maxSteps        = 1000    // nonlinear operations on parameters
	maxDimensions   = 2048    // scalar elements of all parameters
	maxStoredValues = 1 << 27 // numbers that the steps store for one batch of draws
	// A definition with an element for each row is reported only up to maxReportedRows rows.
	maxReportedRows = 100
)

// A Model is the source of a log density.
type Model struct {
	Parameters []Parameter
	// Definitions have the form "name = formula". Each may read those before it.
	Definitions []string
	Terms       []string
	// AllowAmbiguous accepts what stored runs may contain and new models may not: a scalar added to
	// a density over rows, and a vector indexed by text columns with different levels.
	AllowAmbiguous bool
}

// Data is what the formulas may read besides the parameters.
type Data struct {
	Columns map[string][]float64
	// Levels holds the labels of each text column, whose values are indices from 1.
	Levels map[string][]string
	// UnloadedColumns are suggested for a mistyped name.
	UnloadedColumns []string
}

// A compiler holds the state of one call of Compile.
type compiler struct {
	parameters      *step
	dimensions      []Dimension
	levels          map[string][]string // of the parameters and definitions that text columns index
	rowCount        int
	unloadedColumns []string
	allowAmbiguous  bool
}

// ListNames returns the names that the formulas read, sorted. Those that are neither parameters nor
// definitions must be columns. A formula that does not parse is skipped; Compile reports it.
func (m Model) ListNames() []string {
	var names []string
	formulas := slices.Clone(m.Terms[:min(len(m.Terms), maxTerms)])
	for _, definition := range m.Definitions[:min(len(m.Definitions), maxTerms)] {
		if _, formula, err := splitDefinition(definition); err == nil {
			formulas = append(formulas, formula)
		}
	}
	for _, formula := range formulas {
		if tree, err := parse(formula); err == nil {
			tree.visitNames(func(name string) { names = append(names, name) })
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Compile builds the sum of the terms, each summed over its elements. Errors in terms and
// definitions are returned as Errors.
func Compile(m Model, data Data) (*Density, error) {
	if len(m.Terms) == 0 || len(m.Terms) > maxTerms {
		return nil, fmt.Errorf("the log density has %d terms; it needs from 1 to %d", len(m.Terms), maxTerms)
	}
	if len(m.Definitions) > maxTerms {
		return nil, fmt.Errorf("there are %d definitions, and the limit is %d", len(m.Definitions), maxTerms)
	}
	s, logJacobian, err := newScope(m, data)
	if err != nil {
		return nil, err
	}
	var definedNames []string
	for i, text := range m.Definitions {
		name, err := s.addDefinition(text)
		if err != nil {
			located := locateError(err, i, text)
			located.IsDefinition = true
			return nil, Errors{located}
		}
		definedNames = append(definedNames, name)
	}
	prior, likelihood, err := s.evaluateTerms(m.Terms)
	if err != nil {
		return nil, err
	}
	s.nameDimensions(m.Parameters)
	d := s.newDensity(prior.add(likelihood).add(logJacobian))
	d.quantities = s.newQuantities(m.Parameters, definedNames)
	if stepCount := max(len(d.steps), len(d.quantities.steps)-len(d.quantities.outputs)); stepCount > maxSteps {
		return nil, fmt.Errorf("the formulas need %d nonlinear operations and the limit is %d; use vectors in place of repeated terms", stepCount, maxSteps)
	}
	if likelihood.isData() { // no term can be identified as a prior
		prior = constant(0)
	}
	d.prior, d.hasPrior = s.newPrior(prior.add(logJacobian))
	return d, cmp.Or(d.checkAllUsed(), checkStorage(d.quantities.steps, quantityLanes))
}

// newScope returns the scope of the columns and parameters, and the log Jacobian determinant of the
// map from the dimensions to the parameters.
func newScope(m Model, data Data) (_ *scope, logJacobian value, err error) {
	if len(m.Parameters) == 0 {
		return nil, value{}, errors.New("the model has no parameters")
	}
	s := &scope{
		&compiler{parameters: &step{}, levels: map[string][]string{}, unloadedColumns: data.UnloadedColumns, allowAmbiguous: m.AllowAmbiguous},
		map[string]value{},
	}
	for name, column := range data.Columns {
		if len(column) == 0 {
			return nil, value{}, fmt.Errorf("column %q has no rows", name)
		}
		v := constant(column...)
		v.levels, v.readsData = data.Levels[name], true
		s.names[name], s.rowCount = v, max(s.rowCount, len(column))
	}
	logJacobian = constant(0)
	for _, p := range m.Parameters {
		term, err := s.declareParameter(p)
		if err != nil {
			return nil, value{}, fmt.Errorf("parameter %q: %w", p.Name, err)
		}
		logJacobian = logJacobian.add(term)
	}
	return s, logJacobian, nil
}

func (s *scope) addDefinition(text string) (name string, err error) {
	name, formula, err := splitDefinition(text)
	if err != nil {
		return "", err
	}
	if _, isDeclared := s.names[name]; isDeclared {
		return "", fmt.Errorf("%q is already a parameter, a column or a definition", name)
	}
	v, err := s.evaluateText(formula)
	v.origins = append(slices.Clone(v.origins), name)
	s.names[name] = v
	return name, err
}

// evaluateTerms returns the sums of the terms that read no column, and of the others.
func (s *scope) evaluateTerms(terms []string) (prior, likelihood value, err error) {
	prior, likelihood = constant(0), constant(0)
	var termErrors Errors
	for i, text := range terms {
		term, err := s.evaluateText(text)
		switch {
		case err != nil:
		case term.columns != nil:
			err = errMisplacedMatrix
		case term.hasDensity && term.repeatsScalar && !s.allowAmbiguous:
			err = fmt.Errorf("this adds a scalar function of the parameters to a density of length %d, which would count a prior once per row; %s", term.length, perRowAdvice)
		case term.readsData:
			likelihood = likelihood.add(term.sum())
		default:
			prior = prior.add(term.sum())
		}
		if err != nil {
			termErrors = append(termErrors, locateError(err, i, text))
		}
	}
	if len(termErrors) > 0 {
		return value{}, value{}, termErrors
	}
	return prior, likelihood, nil
}

// checkAllUsed refuses an unbounded dimension that no term reads, as it has no posterior.
func (d *Density) checkAllUsed() error {
	isUsed := d.findUsedDimensions()
	if !slices.Contains(isUsed, true) {
		return errors.New("the log density uses none of the parameters")
	}
	for i, dimension := range d.dimensions {
		if !isUsed[i] && math.IsInf(dimension.Upper-dimension.Lower, 0) {
			return fmt.Errorf("no term uses %s, so it has no posterior; give it a prior or remove it", dimension.Name)
		}
	}
	return nil
}
