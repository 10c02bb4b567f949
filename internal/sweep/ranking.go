package sweep

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"gonum.org/v1/gonum/stat"
)

// A candidate is the trials that differ in nothing but their seed.
type candidate struct {
	label  string
	trials int
	scores []float64
}

func (c *candidate) computeMean() float64 { return stat.Mean(c.scores, nil) }

func (r Result) getLabel() string {
	settings := slices.DeleteFunc(slices.Clone(r.Settings), func(s Setting) bool { return s.Key == "seed" })
	return cmp.Or(formatSettings(settings), "(all)")
}

// FormatRanking orders the settings by their mean held-out loss over seeds. Losses
// with different comparison keys get a table each, and are never ranked together.
func (results Results) FormatRanking() string {
	var text strings.Builder
	tables := results.groupCandidates()
	if len(tables) > 1 {
		fmt.Fprintf(&text, "The held-out losses fall into %d groups that measure different things. Compare only within a group.\n\n", len(tables))
	}
	for i, candidates := range tables {
		if len(tables) > 1 {
			fmt.Fprintf(&text, "Group %d\n", i+1)
		}
		writeTable(&text, candidates)
	}
	for _, r := range results {
		if _, ok := r.getScore(); ok {
			continue
		}
		reason := string(r.Status)
		if r.Done() {
			reason = "it has no held-out loss"
		} else if r.Error != "" {
			reason += ": " + r.Error
		}
		fmt.Fprintf(&text, "Not ranked: trial %d (%s): %s\n", r.Number, formatSettings(r.Settings), reason)
	}
	return strings.TrimRight(text.String(), "\n") + "\n"
}

// groupCandidates returns the scored candidates of each group.
func (results Results) groupCandidates() [][]*candidate {
	groups := results.numberGroups()
	tables := make([][]*candidate, len(groups))
	trials := map[string]int{}
	for _, r := range results {
		trials[r.getLabel()]++
	}
	known := map[[2]string]*candidate{}
	for _, r := range results {
		score, ok := r.getScore()
		if !ok {
			continue
		}
		key := [2]string{r.ComparisonKey, r.getLabel()}
		if known[key] == nil {
			known[key] = &candidate{label: r.getLabel(), trials: trials[r.getLabel()]}
			table := &tables[groups[r.ComparisonKey]-1]
			*table = append(*table, known[key])
		}
		known[key].scores = append(known[key].scores, score)
	}
	return tables
}

func writeTable(text *strings.Builder, candidates []*candidate) {
	slices.SortStableFunc(candidates, func(a, b *candidate) int { return cmp.Compare(a.computeMean(), b.computeMean()) })
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "rank\tvalidation_loss\tsd\tseeds\tsettings")
	for i, c := range candidates {
		rank, standardDeviation := "-", "-"
		if len(candidates) > 1 {
			rank = strconv.Itoa(i + 1)
		}
		if len(c.scores) > 1 {
			standardDeviation = fmt.Sprintf("%.2g", stat.StdDev(c.scores, nil))
		}
		fmt.Fprintf(table, "%s\t%.6g\t%s\t%d/%d\t%s\n", rank, c.computeMean(), standardDeviation, len(c.scores), c.trials, c.label)
	}
	_ = table.Flush() // A strings.Builder never fails.
	text.WriteString("\n")
}
