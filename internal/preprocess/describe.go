package preprocess

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Describe returns the type and support of target j, such as "continuous, at least 0, point mass at 0".
func Describe(c *Columns, j int) string {
	column := c.Targets[j]
	if column.Formula != nil {
		return "derived, " + column.Formula.describe(slices.Concat(c.Targets, c.Given))
	}
	if column.Type == "" && column.Integer {
		column.Type = Integer
	}
	parts := []string{string(cmp.Or(column.Type, Continuous))}
	if column.Integer && column.Values != nil {
		column.Lower, column.Upper = &column.Values[0], &column.Values[len(column.Values)-1]
	}
	switch {
	case column.Type == Categorical:
		parts = append(parts, fmt.Sprint(len(column.getDiscreteValues()), " values"))
	case column.Lower != nil && column.Upper != nil:
		parts = append(parts, fmt.Sprintf("%g to %g", *column.Lower, *column.Upper))
	case column.Lower != nil:
		parts = append(parts, fmt.Sprintf("at least %g", *column.Lower))
	case column.Upper != nil:
		parts = append(parts, fmt.Sprintf("at most %g", *column.Upper))
	}
	for _, mass := range column.PointMasses {
		parts = append(parts, fmt.Sprintf("point mass at %g", mass))
	}
	if column.Missing {
		parts = append(parts, "missing cells")
	}
	return strings.Join(parts, ", ")
}

func (f *Formula) describe(all []Column) string {
	if f.Lookup != nil {
		return "a function of " + all[f.Sources[0]].Name
	}
	var terms []string
	if f.IsProduct && f.Intercept != 1 || !f.IsProduct && f.Intercept != 0 {
		terms = append(terms, fmt.Sprint(f.Intercept))
	}
	for i, source := range f.Sources {
		switch name, coefficient := all[source].Name, f.Coefficients[i]; {
		case coefficient == 1:
			terms = append(terms, name)
		case f.IsProduct:
			terms = append(terms, fmt.Sprintf("%s^%g", name, coefficient))
		default:
			terms = append(terms, fmt.Sprintf("%g * %s", coefficient, name))
		}
	}
	if f.IsProduct {
		return strings.Join(terms, " * ")
	}
	return strings.Join(terms, " + ")
}
