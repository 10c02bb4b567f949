//go:build unix

package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sinkflow/sinkflow/checkpoints"
)

// Small configs, one for each objective.
var objectives = map[string]string{
	"likelihood": `
data: {generator: moons, rows: 200}
model: {kind: nsf, layers: 2, hidden: [8]}
loss: {kind: likelihood}
train: {steps: 60, batch_size: 32, log_every: 4, validate_every: 10, patience: 0}`,
	"sinkhorn": `
data: {generator: moons, rows: 200}
model: {kind: realnvp, layers: 2, hidden: [8]}
loss: {kind: sinkhorn}
train: {steps: 60, batch_size: 32, log_every: 4, validate_every: 30, patience: 0}`,
	"elbo": `
model: {kind: iaf, layers: 2, hidden: [8]}
loss:
  kind: elbo
  annealing: 40
  parameters: [{name: x}, {name: s, lower: 0}]
  log_density: ["normal(x, 0, s) + gamma(s, 3, 2)"]
train: {steps: 60, batch_size: 32, log_every: 4, validate_every: 30, patience: 0}`,
}

func writeConfig(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

// A process is a program that runs in the background, until the test ends at the latest.
type process struct {
	*exec.Cmd
	output bytes.Buffer
	exited chan struct{}
}

func startProcess(t testing.TB, program string, args ...string) *process {
	t.Helper()
	p := &process{Cmd: exec.CommandContext(t.Context(), program, args...), exited: make(chan struct{})}
	p.Stdout, p.Stderr = &p.output, &p.output
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.Wait() // The status is in ProcessState.
		close(p.exited)
	}()
	return p
}

func (p *process) isRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// expectExitCode waits for the process to end with a status, and returns its output.
func (p *process) expectExitCode(t testing.TB, status int) string {
	t.Helper()
	if <-p.exited; p.ProcessState.ExitCode() != status {
		t.Fatalf("%s: %v, expected status %d\n%s", strings.Join(p.Args, " "), p.ProcessState, status, &p.output)
	}
	return p.output.String()
}

// runSinkflow runs a command that must succeed, and returns its output.
func runSinkflow(t testing.TB, args ...string) string {
	t.Helper()
	return startProcess(t, "sinkflow", args...).expectExitCode(t, 0)
}

func waitUntil(t testing.TB, description string, interval time.Duration, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !condition(); time.Sleep(interval) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}

// getNewestStep returns the step of a run's newest checkpoint, or -1.
func getNewestStep(run string) int {
	if steps, _ := checkpoints.List(run); len(steps) > 0 {
		return steps[0]
	}
	return -1
}

// expectSameFiles compares the files that match the patterns in two directories.
func expectSameFiles(t testing.TB, got, expected string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(expected, pattern))
		if len(paths) == 0 {
			t.Fatalf("%s holds no %s", expected, pattern)
		}
		for _, path := range paths {
			name := strings.TrimPrefix(path, expected)
			expectedContent, _ := os.ReadFile(path)
			if content, err := os.ReadFile(got + name); err != nil || !bytes.Equal(content, expectedContent) {
				t.Fatalf("%s differs from that of the uninterrupted run (%v)", name, err)
			}
		}
	}
}

// expectSameRun compares the last checkpoint, the best weights and the metrics.
func expectSameRun(t testing.TB, got, expected string) {
	t.Helper()
	expectSameFiles(t, got, expected, checkpoints.Path("", getNewestStep(expected)), checkpoints.BestPath(""), "metrics.csv")
}
