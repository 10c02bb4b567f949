package posterior

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"

	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/numeric"
)

// QuantileLevels are the quantiles that a Summary holds.
var QuantileLevels = [...]float64{0.025, 0.25, 0.5, 0.75, 0.975}

// A Summary describes the draws of one parameter.
type Summary struct {
	Name      string
	Mean      float64
	SD        float64
	Quantiles [len(QuantileLevels)]float64 // 2.5%, 25%, 50%, 75% and 97.5%
}

// Summarize describes each column of draws, which holds rows of len(names) numbers.
func Summarize(names []string, draws []float64) []Summary {
	summaries := make([]Summary, len(names))
	column := make([]float64, len(draws)/len(names))
	for j, name := range names {
		slices.Sort(copyColumn(column, draws, j, len(names)))
		s := Summary{Name: name}
		s.Mean, s.SD = stat.MeanStdDev(column, nil)
		for i, level := range QuantileLevels {
			s.Quantiles[i] = stat.Quantile(level, stat.LinInterp, column, nil)
		}
		summaries[j] = s
	}
	return summaries
}

// WriteTable prints a row for each summary, rounded to three digits of its standard deviation.
func WriteTable(w io.Writer, summaries []Summary) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "parameter\tmean\tsd\t")
	for _, level := range QuantileLevels {
		fmt.Fprintf(table, "%g%%\t", 100*level)
	}
	for _, s := range summaries {
		decimals := -1
		if digits := math.Floor(math.Log10(s.SD)); numeric.IsFinite(digits) {
			decimals = max(0, 2-int(digits))
		}
		fmt.Fprintf(table, "\n%s\t", s.Name)
		for _, x := range append([]float64{s.Mean, s.SD}, s.Quantiles[:]...) {
			fmt.Fprint(table, strconv.FormatFloat(x, 'f', decimals, 64), "\t")
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}
