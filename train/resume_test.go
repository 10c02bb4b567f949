package train

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/property"
	"github.com/sinkflow/sinkflow/train/metrics"
	"github.com/sinkflow/sinkflow/train/optim"
)

var errCrash = errors.New("crash")

// failAtStep makes a run fail, without saving, at a step.
func failAtStep(at int) func(int) error {
	return func(step int) error {
		if step == at {
			return errCrash
		}
		return nil
	}
}

func runUninterrupted(t *testing.T, s Settings) []byte {
	dir := t.TempDir()
	must(newRegression().run(dir, s))
	return readRunFiles(dir)
}

func TestResumeIsExactFromAnyStep(outer *testing.T) {
	property.Check(outer, func(t *rapid.T) {
		s := newSmallSettings()
		s.Optimizer.Kind = rapid.SampledFrom([]optim.Kind{optim.SGD, optim.Adam, optim.AdamW}).Draw(t, "kind")
		s.Optimizer.Schedule = rapid.SampledFrom([]optim.Schedule{optim.Constant, optim.Cosine}).Draw(t, "schedule")
		s.Optimizer.Average = rapid.SampledFrom([]float64{0, 0.9}).Draw(t, "average")
		s.Optimizer.Warmup = rapid.IntRange(0, 9).Draw(t, "warmup")
		s.Train.Patience = rapid.IntRange(0, 4).Draw(t, "patience")
		s.Checkpoint.Every = 17
		uninterrupted, interrupted, reference := outer.TempDir(), outer.TempDir(), newRegression()
		expected := must(reference.run(uninterrupted, s))

		for _, stop := range rapid.SliceOfN(rapid.IntRange(1, s.Train.Steps), 1, 2).Draw(t, "stops") {
			m := newRegression()
			if rapid.Bool().Draw(t, "crash") {
				m.Feed = failAtStep(stop - 1)
			}
			if _, err := m.runUntil(stop, interrupted, s); err != nil && !errors.Is(err, errCrash) {
				t.Fatal(err)
			}
		}
		m := newRegression()
		got := must(m.run(interrupted, s))
		if !reflect.DeepEqual(got, expected) || !slices.Equal(m.w, reference.w) || !bytes.Equal(readRunFiles(interrupted), readRunFiles(uninterrupted)) {
			t.Fatalf("got %+v with %v, expected %+v with %v, and the same files", got, m.w, expected, reference.w)
		}
	})
}

func TestDamagedCheckpointsAreSkipped(t *testing.T) {
	expected := runUninterrupted(t, newSmallSettings())
	for name, damage := range map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return nil },
		"truncated": func(b []byte) []byte { return b[:len(b)-3] },
		"flipped":   func(b []byte) []byte { b[len(b)-3] ^= 4; return b },
	} {
		dir := t.TempDir()
		must(newRegression().runUntil(27, dir, newSmallSettings()))
		for _, path := range []string{checkpoints.Path(dir, 27), checkpoints.BestPath(dir)} {
			panicOnError(os.WriteFile(path, damage(must(os.ReadFile(path))), 0o666))
		}
		m := newRegression()
		must(m.run(dir, newSmallSettings()))
		if !bytes.Equal(readRunFiles(dir), expected) || !strings.Contains(m.logOutput.String(), "step-000000027.safetensors: damaged") {
			t.Errorf("%s: the files differ, or the log does not tell:\n%s", name, &m.logOutput)
		}
	}
}

func TestFailedSaveFailsTheRunAndLosesNothing(t *testing.T) {
	dir, m := t.TempDir(), newRegression()
	blockedPath := checkpoints.Path(dir, 20)
	m.Feed = func(int) error { return os.MkdirAll(filepath.Join(blockedPath, "x"), 0o777) }
	_, err := m.run(dir, newSmallSettings())
	expectError(t, err, blockedPath)
	panicOnError(os.RemoveAll(blockedPath))
	if got := must(checkpoints.List(dir)); !slices.Equal(got, []int{10, 0}) {
		t.Errorf("checkpoints %v", got)
	}
	must(newRegression().run(dir, newSmallSettings()))
	if !bytes.Equal(readRunFiles(dir), runUninterrupted(t, newSmallSettings())) {
		t.Error("the files differ")
	}
}

func TestWorseModelNeverReplacesTheBest(t *testing.T) {
	dir, s := t.TempDir(), newSmallSettings()
	s.Train.Patience = 3
	var best []float32
	losses := []float64{3, 1, 2, 2, 1.5, 0}
	model := func() *regression {
		m := newRegression()
		m.Validate = func() (loss float64, _ error) {
			if loss, losses = losses[0], losses[1:]; loss == 1 {
				best = slices.Clone(m.w)
			}
			return loss, nil
		}
		return m
	}
	must(model().runUntil(17, dir, s))
	m := model()
	result := must(m.run(dir, s))
	if result.Status != StoppedEarly || result.Step != 25 || result.BestStep != 10 || result.Metrics[ValidationLoss] != 1 {
		t.Errorf("got %+v", result)
	}
	if saved := getSavedWeights(must(checkpoints.Open(dir))); !slices.Equal(saved, best) || !slices.Equal(m.w, best) {
		t.Errorf("saved %v and left %v, expected %v", saved, m.w, best)
	}
	s.Train.Steps, losses = 45, []float64{2, 0.5, 2, 2}
	if result := must(model().run(dir, s)); result.Status != Finished || result.BestStep != 35 {
		t.Errorf("extended: %+v", result)
	}
}

func TestChangesAreAppliedAndLoggedOrRefused(t *testing.T) {
	dir, s := t.TempDir(), newSmallSettings()
	s.Optimizer.Schedule = optim.Constant
	must(newRegression().runUntil(12, dir, s))
	before := readRunFiles(dir)
	for key, change := range map[string]func(*Settings){
		"seed cannot change":           func(s *Settings) { s.Seed++ },
		"optimizer.kind cannot change": func(s *Settings) { s.Optimizer.Kind = optim.SGD },
		"has taken 12 already":         func(s *Settings) { s.Train.Steps = 11 },
	} {
		changed := s
		change(&changed)
		_, err := newRegression().run(dir, changed)
		expectError(t, err, key)
	}
	m := newRegression()
	m.x[7]++
	_, err := m.run(dir, s)
	expectError(t, err, "the data has changed")
	m = newRegression()
	m.Weights = m.Weights[:1]
	_, err = m.run(dir, s)
	expectError(t, err, `lacks the weight "b"`)
	if !bytes.Equal(readRunFiles(dir), before) {
		t.Error("a refusal changed the directory")
	}

	s.Optimizer.LearningRate, m = 0.002, newRegression()
	must(m.run(dir, s))
	rates := must(metrics.Read(dir))[LearningRate].Values
	if rates[0] != 0.05 || rates[len(rates)-1] != 0.002 || !strings.Contains(m.logOutput.String(), "from=0.05 key=optimizer.learning_rate to=0.002") {
		t.Errorf("rates %v, log:\n%s", rates, &m.logOutput)
	}
}

func TestAveragingCanBeSwitchedWithoutDisturbingTheIterates(t *testing.T) {
	plain, switched, s := t.TempDir(), t.TempDir(), newSmallSettings()
	must(newRegression().run(plain, s))
	for _, stop := range []int{8, 21, 40} {
		must(newRegression().runUntil(stop, switched, s))
		s.Optimizer.Average = 0.9 - s.Optimizer.Average
	}
	last := func(dir string) []float32 { return getSavedWeights(must(checkpoints.Load(checkpoints.Path(dir, 40)))) }
	if !slices.Equal(last(plain), last(switched)) {
		t.Errorf("got %v, expected %v", last(switched), last(plain))
	}
}

func TestFinishedRunCanBeMovedResumedAndExtended(t *testing.T) {
	dir, moved, s := filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b"), newSmallSettings()
	s.Optimizer.Schedule, s.Train.Steps = optim.Constant, 20
	m := newRegression()
	first := must(m.run(dir, s))
	before := readRunFiles(dir)
	panicOnError(os.Rename(dir, moved))
	if again := must(m.run(moved, s)); !reflect.DeepEqual(again, first) || !bytes.Equal(readRunFiles(moved), before) {
		t.Errorf("resuming a finished run changed it: %+v", again)
	}
	s.Train.Steps = 40
	must(m.run(moved, s))
	if !bytes.Equal(readRunFiles(moved), runUninterrupted(t, s)) {
		t.Error("the extended run differs from a long one")
	}
	if got := must(checkpoints.List(moved)); !slices.Equal(got, []int{40, 30, 20}) {
		t.Errorf("kept %v", got)
	}
}

func TestNewRunStartsFromACheckpoint(t *testing.T) {
	parent, child := t.TempDir(), t.TempDir()
	must(newRegression().run(parent, newSmallSettings()))
	m := newRegression()
	m.Start = must(checkpoints.Open(parent))
	must(m.runUntil(1, child, newSmallSettings()))
	if got := getSavedWeights(must(checkpoints.Load(checkpoints.Path(child, 0)))); !slices.Equal(got, getSavedWeights(m.Start)) {
		t.Errorf("started from %v", got)
	}
	delete(m.Start.Tensors, "b")
	_, err := m.run(t.TempDir(), newSmallSettings())
	expectError(t, err, `no tensor "b"`)
}

func TestTimeLimitAndIntervalSave(t *testing.T) {
	dir, s, m := t.TempDir(), newSmallSettings(), newRegression()
	m.Feed = func(int) error { time.Sleep(time.Millisecond); return nil }
	s.Train.TimeLimit = time.Nanosecond
	if result := must(m.run(dir, s)); result.Status != TimedOut || result.Done() || must(checkpoints.List(dir))[0] != 1 {
		t.Errorf("got %+v", result)
	}
	s.Train.TimeLimit, s.Checkpoint = 0, CheckpointSettings{Interval: time.Nanosecond, Keep: 3}
	must(m.runUntil(6, dir, s))
	if got := must(checkpoints.List(dir)); !slices.Equal(got, []int{6, 5, 4}) {
		t.Errorf("saved %v", got)
	}
}

func TestDirectoryIsLockedAndNeverOverwritten(t *testing.T) {
	dir := t.TempDir()
	directory := must(Create(dir))
	if _, err := Open(dir); !errors.Is(err, ErrLocked) {
		t.Errorf("got %v", err)
	}
	must(directory.Train(t.Context(), newRegression().Task, newSmallSettings()))
	panicOnError(directory.Close())
	_, err := Create(dir)
	expectError(t, err, "holds a run already")
	_, err = Open(filepath.Dir(dir))
	expectError(t, err, "holds no run")
}
