package train

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/sinkflow/sinkflow/checkpoints"
)

func TestRunWritesOnlyToTheDirectoryThatItLocked(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot rename or delete a directory that is in use")
	}
	for _, isRenamed := range []bool{true, false} {
		path, renamedPath := filepath.Join(t.TempDir(), "run"), filepath.Join(t.TempDir(), "renamed")
		var successorFiles []byte
		m := newRegression()
		m.Feed = func(step int) error {
			if step != 2 {
				return nil
			}
			if isRenamed {
				panicOnError(os.Rename(path, renamedPath))
			}
			panicOnError(os.RemoveAll(path))
			settings := newSmallSettings()
			settings.Seed, settings.Train.Steps = 2, 7
			must(newRegression().run(path, settings))
			successorFiles = readRunFiles(path)
			return nil
		}
		_, err := Run(t.Context(), path, m.Task, newSmallSettings())
		if _, plotErr := os.Stat(filepath.Join(path, "loss.png")); plotErr == nil || !bytes.Equal(readRunFiles(path), successorFiles) {
			t.Errorf("renamed %v: the old run wrote into the new one", isRenamed)
		}
		if !isRenamed {
			expectError(t, err, "save "+path)
		} else if err != nil || !bytes.Equal(readRunFiles(renamedPath), runUninterrupted(t, newSmallSettings())) {
			t.Errorf("the renamed run is incomplete: %v", err)
		}
	}
}

func TestDirectoryWithoutAFirstCheckpointCanBeReused(t *testing.T) {
	path := t.TempDir()
	leftover := filepath.Join(path, checkpoints.Subdirectory, ".ABC.partial")
	panicOnError(os.Mkdir(filepath.Dir(leftover), 0o777))
	panicOnError(os.WriteFile(leftover, []byte("part"), 0o666))
	panicOnError(os.WriteFile(filepath.Join(path, LockName), nil, 0o666))
	directory := must(Create(path))
	defer directory.Close()
	must(directory.Train(t.Context(), newRegression().Task, newSmallSettings()))
	if _, err := os.Stat(leftover); err == nil {
		t.Error("the temporary file was not removed")
	}
}

// A non-empty directory can be neither replaced nor removed, like a file that is open on Windows.
func TestFilesHeldByAReaderDoNotEndTheRun(t *testing.T) {
	for _, isReleased := range []bool{true, false} {
		path, settings, m := t.TempDir(), newSmallSettings(), newRegression()
		settings.Checkpoint.Keep = 1
		m.Feed = func(step int) error {
			for _, file := range []string{checkpoints.Path(path, 0), checkpoints.BestPath(path)} {
				if step == 1 || step == 25 && isReleased {
					panicOnError(os.RemoveAll(file))
				}
				if step == 1 {
					panicOnError(os.MkdirAll(filepath.Join(file, "entry"), 0o777))
				}
			}
			return nil
		}
		_, err := m.run(path, settings)
		if steps := must(checkpoints.List(path)); steps[0] != 40 || !strings.Contains(m.logOutput.String(), "will try again") {
			t.Errorf("saved %v, with the log:\n%s", steps, &m.logOutput)
		}
		if !isReleased { // A stale best model must not pass for the result.
			expectError(t, err, "best.safetensors")
		} else if err != nil || !bytes.Equal(readRunFiles(path), runUninterrupted(t, settings)) {
			t.Errorf("the files differ, or the run failed: %v", err)
		}
	}
}

func TestRunWritesItsSettingsAndPlot(t *testing.T) {
	path := t.TempDir()
	configPath := filepath.Join(path, ConfigName)
	must(Run(t.Context(), path, newRegression().Task, newSmallSettings()))
	must(os.Stat(filepath.Join(path, "loss.png")))
	var written Settings
	if err := yaml.Unmarshal(must(os.ReadFile(configPath)), &written); err != nil || written != newSmallSettings() {
		t.Errorf("got %+v, %v", written, err)
	}
	panicOnError(os.WriteFile(configPath, []byte("width: 3\n"), 0o666))
	must(Run(t.Context(), path, newRegression().Task, newSmallSettings()))
	if got := string(must(os.ReadFile(configPath))); got != "width: 3\n" {
		t.Errorf("the program's own config was replaced by %q", got)
	}
}

func TestNilAndZeroArgumentsReturnErrors(t *testing.T) {
	getError := func(_ any, err error) error { return err }
	task, settings, path := newRegression().Task, newSmallSettings(), t.TempDir()
	must(newRegression().run(path, settings))
	for _, d := range []*Directory{nil, {}} {
		for i, err := range []error{
			getError(Run(nil, t.TempDir(), task, settings)), //nolint:staticcheck // the nil context is under test
			getError(Run(t.Context(), t.TempDir(), Task{}, settings)), getError(Run(t.Context(), t.TempDir(), task, Settings{})),
			getError(Run(t.Context(), "", task, settings)), getError(NewStepper(Task{}, Settings{})), getError(Inspect(nil)),
			getError(d.Train(t.Context(), task, settings)), d.PlotLosses(0), d.Close(), Restore(""), Restore(path, nil),
		} {
			if err == nil {
				t.Errorf("call %d returned no error", i)
			}
		}
	}
}
