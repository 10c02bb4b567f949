package sweep

import (
	"bytes"
	"context"
	"encoding/csv"
	"slices"
	"strconv"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/data"
)

// Result is a trial with its outcome.
type Result struct {
	Trial
	Outcome
}

// Results are those of all the trials of a sweep, in order.
type Results []Result

// Collect reads the outcomes and writes them to results.csv.
func (s *Sweep) Collect() (Results, error) {
	lock, err := acquireLock(context.Background(), s.getPath(stateDirectory, sweepLockName))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if s, err = Open(s.Dir); err != nil { // Trials may have been added.
		return nil, err
	}
	results := make(Results, len(s.Trials))
	for i, trial := range s.Trials {
		results[i].Trial = trial
		if results[i].Outcome, err = s.readOutcome(trial); err != nil {
			return nil, err
		}
		if err := s.migrateOutcome(trial, &results[i].Outcome); err != nil {
			return nil, err
		}
	}
	var table bytes.Buffer
	if err := csv.NewWriter(&table).WriteAll(results.formatTable()); err != nil {
		return nil, err
	}
	return results, atomicfile.Write(s.getPath(resultsName), table.Bytes())
}

// CountIncomplete counts the trials that failed, and the others that are not done.
func (results Results) CountIncomplete() (failed, unfinished int) {
	for _, r := range results {
		if r.Status == Failed {
			failed++
		} else if !r.Done() {
			unfinished++
		}
	}
	return failed, unfinished
}

// getScore is the held-out loss of a trial that is done and has one.
func (r Result) getScore() (float64, bool) {
	loss, ok := r.Metrics[train.ValidationLoss]
	return loss, ok && r.Done()
}

// numberGroups numbers the comparison keys of the scored trials from 1, in order.
func (results Results) numberGroups() map[string]int {
	groups := map[string]int{}
	for _, r := range results {
		if _, ok := r.getScore(); ok && groups[r.ComparisonKey] == 0 {
			groups[r.ComparisonKey] = len(groups) + 1
		}
	}
	return groups
}

func (results Results) formatTable() (rows [][]string) {
	groups := results.numberGroups()
	for i, r := range results {
		var keys, values []string
		for _, setting := range r.Settings {
			keys, values = append(keys, data.EscapeText(setting.Key)), append(values, formatCell(setting.Value))
		}
		if i == 0 {
			rows = append(rows, slices.Concat([]string{"trial"}, keys,
				[]string{"status", "step", "best_step", train.Loss, train.ValidationLoss, "group", "run", "error"}))
		}
		var step, bestStep, group string
		if r.Step > 0 {
			step, bestStep = strconv.Itoa(r.Step), strconv.Itoa(r.BestStep)
		}
		if _, ok := r.getScore(); ok {
			group = strconv.Itoa(groups[r.ComparisonKey])
		}
		rows = append(rows, slices.Concat([]string{strconv.Itoa(r.Number)}, values,
			[]string{string(r.Status), step, bestStep, r.formatMetric(train.Loss), r.formatMetric(train.ValidationLoss), group, r.getName(), data.EscapeText(r.Error)}))
	}
	return rows
}

func (r Result) formatMetric(name string) string {
	if value, ok := r.Metrics[name]; ok {
		return strconv.FormatFloat(value, 'g', -1, 64)
	}
	return ""
}

// formatCell keeps a number a number, and other text from being run as a formula.
func formatCell(value string) string {
	if _, err := strconv.ParseFloat(value, 64); err == nil {
		return value
	}
	return data.EscapeText(value)
}
