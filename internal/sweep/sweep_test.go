package sweep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"
	"pgregory.net/rapid"

	"github.com/sinkflow/sinkflow/internal/property"
	"github.com/sinkflow/sinkflow/train"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expectError(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got %v, expected an error with %q", err, expected)
	}
}

// createTrials gives each trial its settings for a config.
func createTrials(axes ...string) (trials []Trial) {
	for _, settings := range must(ExpandGrid(axes)) {
		trials = append(trials, Trial{Settings: settings, Config: formatSettings(settings)})
	}
	return trials
}

func newScoredOutcome(loss float64, comparisonKey string) Outcome {
	metrics := map[string]float64{train.Loss: 9, train.ValidationLoss: loss}
	return Outcome{Status: train.Finished, Step: 20, BestStep: 10, Metrics: metrics, ComparisonKey: comparisonKey}
}

// runTrials runs each trial with a given outcome, and a failure for those without.
func runTrials(t *testing.T, s *Sweep, outcomes map[string]Outcome) (ran []string) {
	for _, trial := range s.Trials {
		_, _ = s.RunTrial(t.Context(), trial.Number, func(_ context.Context, trial Trial, _ string) (Outcome, error) {
			config := trial.Config
			ran = append(ran, config)
			if outcome, ok := outcomes[config]; ok {
				return outcome, nil
			}
			return Outcome{}, errors.New("=diverged")
		})
	}
	return ran
}

func TestGridReadsValuesAsYAML(t *testing.T) {
	var got []string
	for _, trial := range createTrials("model.hidden=[64,64],[128]", `data.file="a, b.csv",it's $HOME.csv`) {
		got = append(got, trial.Config)
	}
	expected := []string{
		`model.hidden=[64, 64] data.file="a, b.csv"`, `model.hidden=[64, 64] data.file=it's $HOME.csv`,
		`model.hidden=[128] data.file="a, b.csv"`, `model.hidden=[128] data.file=it's $HOME.csv`,
	}
	if !slices.Equal(got, expected) {
		t.Errorf("got %q", got)
	}
	many := strings.Repeat("1,", 101)
	for expected, axes := range map[string][]string{
		"expected the form": {"seed"}, "not YAML": {"h=[1,2"}, "seed twice": {"seed=1", "seed=2"}, "limit of 10000": {"a=" + many, "b=" + many},
	} {
		_, err := ExpandGrid(axes)
		expectError(t, err, expected)
	}
}

func TestStoredSweepCanOnlyGrow(t *testing.T) {
	dir := t.TempDir()
	s := must(Store(t.Context(), dir, createTrials("a=1,2", "seed=1")))
	outcomes := map[string]Outcome{"a=1 seed=1": newScoredOutcome(1, "")}
	runTrials(t, s, outcomes)
	s = must(Store(t.Context(), dir, createTrials("a=1,2", "seed=1,2")))
	if ran := runTrials(t, s, outcomes); !slices.Equal(ran, []string{"a=2 seed=1", "a=1 seed=2", "a=2 seed=2"}) {
		t.Errorf("ran %q", ran)
	}
	_, err := Store(t.Context(), dir, createTrials("a=1,3", "seed=1,2"))
	expectError(t, err, "trial 2 (a=2 seed=1) is missing")
	_, err = Store(t.Context(), t.TempDir(), createTrials("a=1,1"))
	expectError(t, err, "two trials are the same")
	_, err = Store(t.Context(), filepath.Dir(dir), createTrials("a=1"))
	expectError(t, err, "holds no sweep")
	_, err = s.RunTrial(t.Context(), 5, nil)
	expectError(t, err, "trials 1 to 4")
}

func TestOnlyComparableLossesAreRankedTogether(t *testing.T) {
	s := must(Store(t.Context(), t.TempDir(), createTrials("a=-1,+x,z", "seed=1,2")))
	runTrials(t, s, map[string]Outcome{
		"a=-1 seed=1": newScoredOutcome(3, "p"), "a=-1 seed=2": newScoredOutcome(5, "p"), "a=+x seed=1": newScoredOutcome(2, "p"),
		"a=z seed=1": newScoredOutcome(0.5, "q"), "a=z seed=2": {Result: train.Result{Status: train.Interrupted}},
	})
	results := must(s.Collect())
	const ranking = `The held-out losses fall into 2 groups that measure different things. Compare only within a group.

Group 1
rank  validation_loss  sd   seeds  settings
1     2                -    1/2    a=+x
2     4                1.4  2/2    a=-1

Group 2
rank  validation_loss  sd  seeds  settings
-     0.5              -   1/2    a=z

Not ranked: trial 4 (a=+x seed=2): failed: =diverged
Not ranked: trial 6 (a=z seed=2): interrupted
`
	if got := results.FormatRanking(); got != ranking {
		t.Errorf("got\n%s", got)
	}
	const table = `trial,a,seed,status,step,best_step,loss,validation_loss,group,run,error
1,-1,1,finished,20,10,9,3,1,trial-0001,
2,-1,2,finished,20,10,9,5,1,trial-0002,
3,'+x,1,finished,20,10,9,2,1,trial-0003,
4,'+x,2,failed,,,,,,trial-0004,'=diverged
5,z,1,finished,20,10,9,0.5,2,trial-0005,
6,z,2,interrupted,,,,,,trial-0006,
`
	if got := string(must(os.ReadFile(s.getPath(resultsName)))); got != table {
		t.Errorf("got\n%s", got)
	}
	if failed, unfinished := results.CountIncomplete(); failed != 1 || unfinished != 1 {
		t.Errorf("%d failed, %d unfinished", failed, unfinished)
	}
}

func TestProcessThatLeavesNoOutcomeHasFailed(t *testing.T) {
	s := must(Store(t.Context(), t.TempDir(), createTrials("seed=1,2,3")))
	log, _ := test.NewNullLogger()
	if err := s.RunLocal(t.Context(), s.getPath("missing"), 2, log); err != nil {
		t.Fatal(err)
	}
	if failed, _ := must(s.Collect()).CountIncomplete(); failed != 3 {
		t.Errorf("%d failed", failed)
	}
}

func TestArraysCoverTheTrialsWithinTheLimit(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 12).Draw(t, "limit")
		expected := slices.Sorted(slices.Values(rapid.SliceOfDistinct(rapid.IntRange(1, 30), rapid.ID).Draw(t, "numbers")))
		var trials []Trial
		for _, number := range expected {
			trials = append(trials, Trial{Number: number})
		}
		var got []int
		for _, a := range splitIntoArrays(trials, limit) {
			for span := range strings.SplitSeq(a.indices, ",") {
				var first, last int
				must(fmt.Sscanf(span, "%d-%d", &first, &last))
				for index := first; index <= min(last, limit-1); index++ {
					got = append(got, a.offset+index)
				}
			}
		}
		if !slices.Equal(got, expected) {
			t.Fatalf("got %v from %v", got, splitIntoArrays(trials, limit))
		}
	})
}

func TestJobScriptKeepsPathsAsText(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs a POSIX shell")
	}
	dir := filepath.Join(t.TempDir(), "it's \"$HOME\" `id` $(id) %d \\ *\n#SBATCH x")
	program := filepath.Join(t.TempDir(), "program")
	if err := os.WriteFile(program, []byte("#!/bin/sh\nprintf '%s|' \"$GOMAXPROCS\" \"$@\"\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	job := exec.CommandContext(t.Context(), "sh", must(must(Store(t.Context(), dir, createTrials("a=1"))).writeScript(program, 5)), "1001")
	job.Env = []string{"SLURM_ARRAY_TASK_ID=7", "SLURM_CPUS_ON_NODE=3"}
	if got, expected := string(must(job.Output())), "3|trial|--slurm|--max-requeues=5|"+dir+"|1008|"; got != expected {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

func TestRequeueDependsOnTheCauseOfTheSignal(t *testing.T) {
	const first, second = "2027-01-01T00:00:01", "2027-01-01T00:00:02"
	for fields, expected := range map[string]bool{
		"JobState=RUNNING EndTime=" + second:                              true, // a warning signal
		"JobState=RUNNING EndTime=Unknown PreemptTime=" + first:           true, // the start of the grace time
		"JobState=COMPLETING EndTime=" + first + " PreemptTime=" + first:  true, // pre-emption
		"JobState=COMPLETING Reason=TimeLimit EndTime=" + first:           true,
		"JobState=COMPLETING EndTime=" + second + " PreemptTime=" + first: false, // scancel during the grace time
		"JobState=COMPLETING EndTime=" + first + " PreemptTime=None":      false, // scancel
		"Requeue=0 JobState=RUNNING":                                      false,
	} {
		if actual := shouldRequeue("JobId=1 " + fields + "\n Requeue=1"); actual != expected {
			t.Errorf("%s: got %v", fields, actual)
		}
	}
}

func TestOnlyMovedInputsCountAsRelocated(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{"a": "1", "copy": "1", "other": "2"} {
		must(0, os.WriteFile(name, []byte(content), 0o666))
	}
	for configs, expected := range map[[2]string]bool{
		{"data: {file: /old/t.csv}", "{data: {file: /new/t.csv}, device: cpu}"}: true,
		{"model: {start: a}", "model: {start: copy}"}:                           true,
		{"start_from: missing/a", "start_from: a"}:                              true,
		{"model: {start: a}", "model: {start: other}"}:                          false,
		{"start_from: missing/a", "start_from: other"}:                          false,
		{"seed: 1", "{seed: 1, start_from: a}"}:                                 false,
		{"data: {file: t.csv, validation: 0}", "data: {file: t.csv}"}:           false,
	} {
		if actual := isRelocated(configs[0], configs[1]); actual != expected {
			t.Errorf("%q: got %v", configs, actual)
		}
	}
}

func TestOutcomeDoesNotReachASweepThatTookOverTheName(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot rename a directory that is in use")
	}
	directory := filepath.Join(t.TempDir(), "sweep")
	var successor *Sweep
	_, err := must(Store(t.Context(), directory, createTrials("a=1"))).RunTrial(t.Context(), 1, func(context.Context, Trial, string) (Outcome, error) {
		must(0, os.Rename(directory, directory+"-old"))
		successor = must(Store(t.Context(), directory, createTrials("a=2")))
		return newScoredOutcome(1, ""), nil
	})
	expectError(t, err, "was moved or deleted")
	if status := must(successor.Collect())[0].Status; status != Pending {
		t.Errorf("the new sweep's trial is %s", status)
	}
}
