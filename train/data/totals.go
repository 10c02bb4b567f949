package data

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// maxCoincidenceProbability is the probability of a chance match below which an
// unlabeled row counts as a summary row.
const maxCoincidenceProbability = 2e-6

// checkSummaryRows returns an error if the first or last row holds the sums or
// means of the other rows. hasLabel says that the file has a row labeled as such.
func (t *Table) checkSummaryRows(hasLabel bool) error {
	switch {
	case t.rows < 4:
	case t.isSummaryRow(0, hasLabel):
		return newSummaryRowError("first")
	case t.isSummaryRow(t.rows-1, hasLabel):
		return newSummaryRowError("last")
	}
	return nil
}

func newSummaryRowError(position string) error {
	return fmt.Errorf("the %s row holds the sums or means of the other rows; remove the totals", position)
}

func (t *Table) isSummaryRow(i int, hasLabel bool) bool {
	probability, comparedCount, hasOnlySums := 1.0, 0, true
	for j, column := range t.Columns {
		value, s := t.At(i, j), t.summaries[j]
		if column.Kind == Text || math.IsNaN(value) {
			continue
		}
		comparedCount++
		tolerance := 0.75*getLastDigitUnit(value) + 1e-9*math.Abs(value)
		switch {
		case math.Abs(s.sum-2*value) <= 1e-4*math.Abs(value):
			if value != 0 && (math.Abs(value) >= 1000 || s.fractional) {
				probability *= 1e-3
			}
		case math.Abs((s.sum-value)/float64(t.rows-s.missingCount-1)-value) <= tolerance:
			if hasOnlySums = false; value != 0 {
				probability *= min(1, 2*tolerance/t.estimateInterquartileRange(j))
			}
		default:
			return false
		}
	}
	if comparedCount == 0 || hasLabel || probability < maxCoincidenceProbability {
		return comparedCount > 0
	}
	return hasOnlySums && t.rows >= 8 && t.isDominantRow(i)
}

// getLastDigitUnit returns the place value of the last decimal of value, and 1 for an integer.
func getLastDigitUnit(value float64) float64 {
	_, decimals, _ := strings.Cut(strconv.FormatFloat(value, 'f', -1, 64), ".")
	return math.Pow10(-len(decimals))
}

func (t *Table) estimateInterquartileRange(j int) float64 {
	var sample []float64
	for i := 0; i < t.rows; i += 1 + t.rows/256 {
		if value := t.At(i, j); !math.IsNaN(value) {
			sample = append(sample, value)
		}
	}
	if len(sample) == 0 {
		return 0
	}
	slices.Sort(sample)
	return sample[len(sample)*3/4] - sample[len(sample)/4]
}

// isDominantRow reports whether the L1 norm of row i exceeds twice that of every
// other row. Sparse counts that sum to a row by chance fail this test.
func (t *Table) isDominantRow(i int) bool {
	computeNorm := func(i int) (norm float64) {
		for j, column := range t.Columns {
			if value := t.At(i, j); column.Kind != Text && !math.IsNaN(value) {
				norm += math.Abs(value)
			}
		}
		return norm
	}
	norm := computeNorm(i)
	for other := range t.rows {
		if other != i && 2*computeNorm(other) >= norm {
			return false
		}
	}
	return true
}
