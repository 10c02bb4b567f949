//go:build unix

package main

import (
	"bufio"
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/run"
)

var kills = flag.Int("kills", 12, "how many times TestKillsLoseNothing kills a run")

// interruptHook interrupts a run when it logs a given step.
type interruptHook struct {
	step   int
	cancel context.CancelFunc
}

func (interruptHook) Levels() []logrus.Level { return logrus.AllLevels }

func (s interruptHook) Fire(entry *logrus.Entry) error {
	if entry.Data["step"] == s.step {
		s.cancel()
	}
	return nil
}

func TestEveryObjectiveAndOptimiserResumesFromAnyStep(t *testing.T) {
	for objective, text := range objectives {
		for i, optimizer := range []string{"{kind: sgd, average: 0}", "{kind: adam, warmup: 9}", "{kind: adamw, average: 0.9}"} {
			t.Run(objective+" "+optimizer, func(t *testing.T) {
				config, err := configs.Parse("config.yaml", []byte(text+"\noptimizer: "+optimizer), "train.log_every=1")
				if err != nil {
					t.Fatal(err)
				}
				trainTo := func(step int, dir string) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					log := logrus.New()
					log.SetOutput(io.Discard)
					log.AddHook(interruptHook{step, cancel})
					if outcome, err := run.TrainOrResume(ctx, config, dir, log); err != nil || outcome.Step != step {
						t.Fatalf("stopped at step %d for %d: %v", outcome.Step, step, err)
					}
				}
				uninterrupted, interrupted, last := t.TempDir(), t.TempDir(), config.Train.Steps
				trainTo(last, uninterrupted)
				r := rand.New(rand.NewPCG(uint64(len(objective)), uint64(i)))
				for step := 1 + r.IntN(20); step < last; step += 1 + r.IntN(20) {
					trainTo(step, interrupted)
				}
				trainTo(last, interrupted)
				expectSameRun(t, interrupted, uninterrupted)
			})
		}
	}
}

// An interruptedRun is a run beside the uninterrupted one that it must come to equal.
type interruptedRun struct{ config, uninterrupted, interrupted string }

func newInterruptedRun(t *testing.T, steps, every int) interruptedRun {
	text := strings.Replace(objectives["likelihood"], "steps: 60", "steps: "+strconv.Itoa(steps), 1)
	r := interruptedRun{writeConfig(t, text+"\ncheckpoint: {every: "+strconv.Itoa(every)+"}"), t.TempDir(), filepath.Join(t.TempDir(), "run")}
	runSinkflow(t, "train", r.config, "--out", r.uninterrupted)
	return r
}

// runUntilNextCheckpoint starts or resumes the interrupted run, and returns once it has saved a new checkpoint.
func (r interruptedRun) runUntilNextCheckpoint(t *testing.T) *process {
	before, args := getNewestStep(r.interrupted), []string{"resume", r.interrupted}
	if before < 0 {
		args = []string{"train", r.config, "--out", r.interrupted}
	}
	p := startProcess(t, "sinkflow", args...)
	waitUntil(t, "a checkpoint", 200*time.Microsecond, func() bool { return getNewestStep(r.interrupted) > before || !p.isRunning() })
	return p
}

func (r interruptedRun) finishAndCompare(t *testing.T) (log string) {
	t.Helper()
	log = runSinkflow(t, "resume", r.interrupted)
	expectSameRun(t, r.interrupted, r.uninterrupted)
	return log
}

// The run saves so often that most kills occur in the middle of a save.
func TestKillsLoseNothing(t *testing.T) {
	r, delays := newInterruptedRun(t, 300, 3), rand.New(rand.NewPCG(1, 2))
	for killed := 0; killed < *kills; {
		t.Setenv("GOMAXPROCS", strconv.Itoa(1+killed%3))
		var p *process
		if killed%3 == 2 && getNewestStep(r.interrupted) >= 0 { // while it resumes
			p = startProcess(t, "sinkflow", "resume", r.interrupted)
			time.Sleep(time.Duration(delays.Int64N(int64(40 * time.Millisecond))))
		} else {
			p = r.runUntilNextCheckpoint(t)
			time.Sleep(time.Duration(delays.Int64N(int64(4 * time.Millisecond))))
		}
		_ = p.Process.Kill() // It may have ended.
		if <-p.exited; getNewestStep(r.interrupted) < 300 {
			p.expectExitCode(t, -1)
			killed++
			continue
		}
		r.finishAndCompare(t)
		r.interrupted = filepath.Join(t.TempDir(), "run")
	}
	r.finishAndCompare(t)
}

func TestSignalsSaveAndStop(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		r := interruptedRun{config: writeConfig(t, strings.Replace(objectives["likelihood"], "steps: 60", "steps: 1000000000", 1)), interrupted: t.TempDir()}
		p := r.runUntilNextCheckpoint(t)
		if log := startProcess(t, "sinkflow", "resume", r.interrupted).expectExitCode(t, 1); !strings.Contains(log, "in use") {
			t.Errorf("a second process on the run: %s", log)
		}
		if err := p.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		if log := p.expectExitCode(t, 128+int(signal)); !strings.Contains(log, "step="+strconv.Itoa(getNewestStep(r.interrupted))+" took=") {
			t.Errorf("step %d is saved, but the log says:\n%s", getNewestStep(r.interrupted), log)
		}
	}
}

func TestDamageAndFullDiskLoseNothing(t *testing.T) {
	r := newInterruptedRun(t, 60, 20)
	r.interrupted = t.TempDir()
	if err := os.CopyFS(r.interrupted, os.DirFS(r.uninterrupted)); err != nil {
		t.Fatal(err)
	}
	newest := checkpoints.Path(r.interrupted, 60)
	uninterrupted, err := os.ReadFile(newest)
	if err != nil {
		t.Fatal(err)
	}
	flipped := slices.Clone(uninterrupted)
	flipped[len(flipped)-1] ^= 1
	for _, content := range [][]byte{uninterrupted[:len(uninterrupted)/2], flipped} {
		if err := os.WriteFile(newest, content, 0o666); err != nil {
			t.Fatal(err)
		}
		if log := r.finishAndCompare(t); !strings.Contains(log, "damaged") {
			t.Errorf("the log does not report it:\n%s", log)
		}
	}

	// A limit on the size of files fails a write part-way, as a full disk does.
	if err := os.Remove(newest); err != nil {
		t.Fatal(err)
	}
	if log := startProcess(t, "sh", "-c", `ulimit -f 4; exec sinkflow resume "$0"`, r.interrupted).expectExitCode(t, 1); !strings.Contains(log, "file too large") {
		t.Errorf("the log does not report it:\n%s", log)
	}
	r.finishAndCompare(t)
}

func TestClosedLogPipeSavesAndStops(t *testing.T) {
	directory := t.TempDir()
	command := exec.CommandContext(t.Context(), "sinkflow", "train", writeConfig(t, objectives["likelihood"]),
		"--set", "train.steps=1000000000", "--set", "checkpoint={every: 0, interval: 0s}", "--out", directory)
	log, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), "progress") {
			break
		}
	}
	_, _ = log.Close(), command.Wait() // The status is in ProcessState.
	if getNewestStep(directory) <= 0 {
		t.Errorf("the process ended with %v, and saved step %d", command.ProcessState, getNewestStep(directory))
	}
}

func TestFullDiskBeforeTheFirstCheckpointLeavesAUsableDirectory(t *testing.T) {
	config, directory := writeConfig(t, objectives["likelihood"]), t.TempDir()
	startProcess(t, "sh", "-c", `ulimit -f 1; exec sinkflow train "$0" --out "$1"`, config, directory).expectExitCode(t, 1)
	if log := startProcess(t, "sinkflow", "resume", directory).expectExitCode(t, 1); !strings.Contains(log, "start it again with train") {
		t.Errorf("resume gives no advice:\n%s", log)
	}
	runSinkflow(t, "train", config, "--out", directory)
}
