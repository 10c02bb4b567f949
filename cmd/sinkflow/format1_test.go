//go:build unix

package main

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/data"
	"github.com/sinkflow/sinkflow/train/metrics"
)

// enterFormat1Project makes a copy of testdata/format1 the working directory.
func enterFormat1Project(t *testing.T) {
	t.Helper()
	directory := t.TempDir()
	if err := os.CopyFS(directory, os.DirFS("testdata/format1")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(directory)
}

// checkOutput runs a command that writes a CSV file, and compares it with the named file in expected/.
func checkOutput(t *testing.T, name string, args ...string) {
	t.Helper()
	runSinkflow(t, append(args, "-o", name)...)
	var values [2][]float64
	for i, path := range []string{name, filepath.Join("expected", name)} {
		table, err := data.Read(path)
		if err != nil {
			t.Fatal(err)
		}
		values[i] = table.Matrix()
	}
	// The tolerance covers float32 rounding on other instruction sets.
	isClose := func(a, b float64) bool { return math.Abs(a-b) <= 1e-4*max(1, math.Abs(b)) }
	if !slices.EqualFunc(values[0], values[1], isClose) {
		t.Errorf("%s: got %v, expected %v", name, values[0], values[1])
	}
}

func TestFormat1RunsScoreAndSample(t *testing.T) {
	enterFormat1Project(t)
	checkOutput(t, "likelihood-scores.csv", "score", "runs/likelihood", "table.csv")
	checkOutput(t, "sinkhorn-scores.csv", "score", "runs/sinkhorn", "table.csv")
	checkOutput(t, "elbo-scores.csv", "score", "runs/elbo", "parameters.csv")
	checkOutput(t, "sweep-scores.csv", "score", "sweep/trial-0001", "table.csv")
	checkOutput(t, "likelihood-samples.csv", "sample", "runs/likelihood", "-n", "8", "--given", "group=b", "--given", "dose=1")
	checkOutput(t, "sinkhorn-samples.csv", "sample", "runs/sinkhorn", "-n", "8")
	checkOutput(t, "elbo-samples.csv", "sample", "runs/elbo", "-n", "8")
}

func TestFormat1RunsResume(t *testing.T) {
	// The Sinkhorn losses are only as exact as the solver's tolerance.
	for name, tolerance := range map[string]float64{"likelihood": 1e-4, "repeated": 1e-4, "elbo": 1e-4, "sinkhorn": 1e-2, "points": 1e-2} {
		t.Run(name, func(t *testing.T) {
			enterFormat1Project(t)
			directory, dataFile := filepath.Join("runs", name), "table.csv"
			if name == "repeated" {
				dataFile = "repeated.csv"
			}
			runSinkflow(t, "resume", directory, "--set", "data.file="+dataFile, "--set", "train.time_limit=0s")
			actual, err := metrics.Read(directory)
			if err != nil {
				t.Fatal(err)
			}
			if err := os.Rename(filepath.Join("expected", name+"-resumed.csv"), metrics.CSVName); err != nil {
				t.Fatal(err)
			}
			expected, err := metrics.Read(".")
			if err != nil {
				t.Fatal(err)
			}
			if steps := actual[train.Loss].Steps; !slices.Equal(steps, []int{4, 8, 12, 16, 20, 24}) {
				t.Fatalf("metrics.csv has the steps %v", steps)
			}
			isClose := func(a, b float64) bool { return math.Abs(a-b) <= tolerance*math.Abs(b) }
			for _, metric := range []string{train.Loss, train.ValidationLoss, train.LearningRate} {
				got, reference := actual[metric].Values, expected[metric].Values
				if len(got) < len(reference) || !slices.EqualFunc(got[len(got)-len(reference):], reference, isClose) {
					t.Errorf("%s: got %v, expected it to end with %v", metric, got, reference)
				}
			}
		})
	}
}

// The fixture's paths are those of another directory, so this also covers a project that has moved.
func TestFormat1SweepResumesUnlessItsDataChanged(t *testing.T) {
	enterFormat1Project(t)
	args := []string{"sweep", "sweep.yaml", "--vary", "train.steps=20,3000,30", "--out", "sweep"}
	if output := runSinkflow(t, args...); !strings.Contains(output, "\n3  ") || !strings.Contains(output, "4.77615") {
		t.Errorf("expected the three trials in one ranking, with the stored loss of the first:\n%s", output)
	}
	if log, _ := os.ReadFile("sweep/logs/trial-0002.log"); !strings.Contains(string(log), "step=884") {
		t.Errorf("trial 2 did not resume:\n%s", log)
	}
	table, err := os.ReadFile("table.csv")
	if err == nil {
		err = os.WriteFile("table.csv", append(table, "a,1.5,2.5,0.5,3\n"...), 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
	if output := startProcess(t, "sinkflow", args...).expectExitCode(t, 1); !strings.Contains(output, "has changed since trial 1") || strings.Contains(output, "rank") {
		t.Errorf("after the data changed:\n%s", output)
	}
}
