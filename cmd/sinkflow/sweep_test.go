//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// expectSameSweep compares the results and the weights of two sweeps.
func expectSameSweep(t *testing.T, got, expected string) {
	t.Helper()
	expectSameFiles(t, got, expected, "results.csv")
	runs, _ := filepath.Glob(filepath.Join(expected, "trial-*"))
	for _, run := range runs {
		expectSameRun(t, filepath.Join(got, filepath.Base(run)), run)
	}
}

func TestKilledSweepGivesTheSameResults(t *testing.T) {
	uninterrupted, interrupted := t.TempDir(), t.TempDir()
	args := []string{
		"sweep", writeConfig(t, objectives["likelihood"]), "--set", "train.steps=400", "--set", "checkpoint.every=50",
		"--vary", "model.hidden=[8,8],[4]", "--vary", "seed=1,2", "--out",
	}
	if output := runSinkflow(t, append(args, uninterrupted)...); strings.Count(output, " 2/2 ") != 2 || !strings.Contains(output, "\n2  ") {
		t.Errorf("expected two ranked settings:\n%s", output)
	}
	for _, run := range []string{"trial-0001", "trial-0003"} {
		p := startProcess(t, "sinkflow", append(args, interrupted)...)
		waitUntil(t, run, time.Millisecond, func() bool { return getNewestStep(filepath.Join(interrupted, run)) > 0 || !p.isRunning() })
		_ = p.Process.Kill() // It may have ended.
		<-p.exited
	}
	runSinkflow(t, "trial", interrupted, "4")
	runSinkflow(t, append(args, interrupted)...)
	expectSameSweep(t, interrupted, uninterrupted)
	if output := runSinkflow(t, append(args, interrupted)...); strings.Contains(output, "sweeping") {
		t.Errorf("a finished sweep ran again:\n%s", output)
	}
}

func TestSweepChecksEveryTrialFirst(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "sweep")
	output := startProcess(t, "sinkflow", "sweep", writeConfig(t, objectives["likelihood"]), "--vary", "train.steps=5,1.5", "--vary", "seed=1,2", "--out", dir).expectExitCode(t, 1)
	if _, err := os.Stat(dir); err == nil || strings.Count(output, "\n") != 1 || !strings.Contains(output, "1.5") {
		t.Errorf("expected one line and no directory:\n%s", output)
	}
}

func TestFailedTrialStopsNoOther(t *testing.T) {
	dir := t.TempDir()
	output := startProcess(t, "sinkflow", "sweep", writeConfig(t, objectives["likelihood"]), "--vary", "data.columns=[z],[x,y]", "-j", "1", "--out", dir).expectExitCode(t, 1)
	table, _ := os.ReadFile(filepath.Join(dir, "results.csv"))
	if !strings.Contains(string(table), "1,[z],failed") || !strings.Contains(string(table), `2,"[x, y]",finished`) || !strings.Contains(output, "1 failed") {
		t.Errorf("got\n%s\n%s", table, output)
	}
}

func TestLossesAtDifferentEpsilonsAreNotRankedTogether(t *testing.T) {
	output := runSinkflow(t, "sweep", writeConfig(t, objectives["sinkhorn"]), "--set", "train.steps=2",
		"--vary", "loss.epsilon=0.5,2", "--vary", "loss.storage=stored,streamed", "--out", t.TempDir())
	if !strings.Contains(output, "2 groups") {
		t.Errorf("got\n%s", output)
	}
}

// BenchmarkSweep reports how much faster two cores finish eight small trials than one.
func BenchmarkSweep(b *testing.B) {
	config := writeConfig(b, "data: {generator: moons}\nloss: {kind: likelihood}\ntrain: {steps: 1000}")
	durations := map[string]time.Duration{}
	for b.Loop() {
		for _, cores := range []string{"1", "2"} {
			b.Setenv("GOMAXPROCS", cores)
			start := time.Now()
			runSinkflow(b, "sweep", config, "--vary", "seed=1,2,3,4,5,6,7,8", "--out", b.TempDir())
			durations[cores] += time.Since(start)
		}
	}
	b.ReportMetric(durations["1"].Seconds()/durations["2"].Seconds(), "speedup")
}
