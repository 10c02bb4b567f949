package density

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/plot"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/models"
)

// plotFit writes fit.png, of the first targets and numeric conditions, and
// margins.png, of the targets with the largest distances.
func plotFit(root *os.Root, columns *models.Columns, observed, draws dataset.Rows, distances []float64) error {
	all := slices.Concat(columns.Targets, columns.Given)
	var pairIndices []int
	for j, column := range all {
		if j < len(columns.Targets) || column.Levels == nil {
			pairIndices = append(pairIndices, j)
		}
	}
	pairs := newPlotTable(all, pairIndices[:min(len(pairIndices), plot.MaxPairColumns)], observed, draws)
	if len(pairIndices) <= plot.MaxPairColumns {
		return pairs.SavePairs(root, "fit.png")
	}
	worstIndices := pairIndices[:len(columns.Targets)]
	slices.SortStableFunc(worstIndices, func(a, b int) int { return cmp.Compare(distances[b], distances[a]) })
	margins, marginsErr := newPlotTable(all, worstIndices[:min(len(worstIndices), plot.MaxMarginalColumns)], observed, draws), make(chan error)
	go func() { marginsErr <- margins.SaveMargins(root, "margins.png") }()
	return errors.Join(pairs.SavePairs(root, "fit.png"), <-marginsErr)
}

// newPlotTable returns the given columns, which index the targets followed by the conditions.
func newPlotTable(all []models.Column, indices []int, observed, draws dataset.Rows) plot.Table {
	var table plot.Table
	for _, j := range indices {
		table.Names, table.Categories = append(table.Names, all[j].Name), append(table.Categories, listCategories(all[j]))
	}
	for k, r := range []dataset.Rows{observed, draws} {
		cloud := plot.Cloud{Label: []string{"data", "draws"}[k], Width: len(indices)}
		targetCount, givenCount := len(r.Targets)/r.N, len(r.Given)/r.N
		for _, i := range selectRows(r, report.MaxPlottedRows) {
			row := slices.Concat(r.Targets[int(i)*targetCount:][:targetCount], r.Given[int(i)*givenCount:][:givenCount])
			for _, j := range indices {
				cloud.Values = append(cloud.Values, getPlottedValue(all[j], row[j]))
			}
		}
		table.Clouds = append(table.Clouds, cloud)
	}
	return table
}

// listCategories returns the bar labels of a discrete column, and nil for any other.
func listCategories(c models.Column) []string {
	labels := slices.Clone(c.Levels)
	for _, v := range c.Values {
		labels = append(labels, fmt.Sprint(v))
	}
	if labels != nil && c.Missing {
		labels = append(labels, "missing")
	}
	return labels
}

// getPlottedValue returns the index of v's bar in a discrete column, and otherwise v.
func getPlottedValue(c models.Column, v float64) float64 {
	switch {
	case (c.Levels != nil || c.Values != nil) && math.IsNaN(v):
		return float64(len(c.Levels) + len(c.Values))
	case c.Values != nil:
		i, _ := slices.BinarySearch(c.Values, v-1e-6*math.Abs(v-math.Round(v)))
		return float64(min(i, len(c.Values)-1))
	}
	return v
}

// selectRows returns up to limit row indices, drawn in proportion to any row weights.
func selectRows(r dataset.Rows, limit int) []int32 {
	if r.Weights == nil {
		return preprocess.SampleRows(preprocess.ListRows(r.N), limit)
	}
	indices, distribution := make([]int32, limit), distuv.NewCategorical(r.Weights, random.New(0, "picture", 0))
	for k := range indices {
		indices[k] = int32(distribution.Rand())
	}
	return indices
}
