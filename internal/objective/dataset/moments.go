package dataset

import (
	"fmt"
	"math"
	"strings"
	"text/tabwriter"

	"gonum.org/v1/gonum/stat"
)

// CompareMoments tabulates the mean and standard deviation of each column of observed
// and draws. Each of extraColumns is a heading followed by one cell per name.
func CompareMoments(names []string, observed, draws Rows, extraColumns ...[]string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	endLine := func(index int) {
		for _, cells := range extraColumns {
			fmt.Fprint(table, "\t", cells[index])
		}
		fmt.Fprintln(table)
	}
	fmt.Fprint(table, "column\tdata mean\tmodel mean\tdata sd\tmodel sd")
	endLine(0)
	for j, name := range names {
		mean, sd := ComputeMoments(observed.Targets, len(names), j, observed.Weights)
		drawnMean, drawnSD := ComputeMoments(draws.Targets, len(names), j, draws.Weights)
		if fmt.Fprint(table, name); math.IsNaN(mean) {
			fmt.Fprint(table, "\t-\t-\t-\t-")
		} else {
			digits := 4 // plus those that an offset takes up
			if sd > 0 {
				digits += int(min(math.Log10(max(math.Abs(mean)/sd, 1)), 12))
			}
			fmt.Fprintf(table, "\t%.*g\t%.*g\t%.4g\t%.4g", digits, mean, digits, drawnMean, sd, drawnSD)
		}
		endLine(j + 1)
	}
	_ = table.Flush() // a strings.Builder does not fail
	return text.String()
}

// ComputeMoments returns the weighted mean and standard deviation of the non-missing
// cells in one column of a row-major matrix. Both are NaN if there are none.
func ComputeMoments(values []float64, width, column int, weights []float64) (mean, sd float64) {
	var cells, cellWeights []float64
	magnitude := 0.0
	for i := range len(values) / width {
		if v := values[i*width+column]; !math.IsNaN(v) {
			if cells, magnitude = append(cells, v), max(magnitude, math.Abs(v)); weights != nil {
				cellWeights = append(cellWeights, weights[i])
			}
		}
	}
	// Scaling by a power of two is exact, and keeps the squares from overflowing or underflowing.
	_, exponent := math.Frexp(magnitude)
	for i := range cells {
		cells[i] = math.Ldexp(cells[i], -exponent)
	}
	mean, sd = stat.PopMeanStdDev(cells, cellWeights)
	return math.Ldexp(mean, exponent), math.Ldexp(sd, exponent)
}
