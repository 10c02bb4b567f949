package metrics

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOpenTruncatesAfterTheStep(t *testing.T) {
	for before, expected := range map[string]string{
		"":                                "step,loss\n30,0.5\n",
		"step,lo":                         "step,loss\n30,0.5\n",
		"step,loss\n10,3\n20,2\n30,1\n":   "step,loss\n10,3\n20,2\n30,0.5\n",
		"step,loss\n10,3\n20,2\n3":        "step,loss\n10,3\n20,2\n30,0.5\n",
		"step,loss\n20,2\n\x00\x00\x00\n": "step,loss\n20,2\n30,0.5\n",
	} {
		run := t.TempDir()
		requireNoError(t, os.WriteFile(filepath.Join(run, CSVName), []byte(before), 0o666))
		r, err := Open(openRoot(t, run), []string{"loss"}, 25)
		requireNoError(t, err)
		requireNoError(t, r.Record(30, map[string]float64{"loss": 0.5}))
		requireNoError(t, r.Close())
		if got, _ := os.ReadFile(filepath.Join(run, CSVName)); string(got) != expected {
			t.Errorf("from %q: got %q, expected %q", before, got, expected)
		}
	}
}

func TestOpenKeepsATableWithOtherColumns(t *testing.T) {
	const table = "step,accuracy\n10,3\n"
	run := t.TempDir()
	requireNoError(t, os.WriteFile(filepath.Join(run, CSVName), []byte(table), 0o666))
	_, err := Open(openRoot(t, run), []string{"loss"}, 5)
	if got, _ := os.ReadFile(filepath.Join(run, CSVName)); err == nil || string(got) != table {
		t.Errorf("got %v, and the table is %q", err, got)
	}
}

func TestNamesMustBePlainAndDistinct(t *testing.T) {
	for _, name := range []string{"=1+1", "-x", "a,b", "", "step", "loss"} {
		if _, err := Open(openRoot(t, t.TempDir()), []string{"loss", name}, 0); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", name)) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func openRoot(t *testing.T, path string) *os.Root {
	root, err := os.OpenRoot(path)
	requireNoError(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return root
}

func TestNilAndZeroArgumentsReturnErrors(t *testing.T) {
	_, openErr := Open(nil, nil, 0)
	_, readErr := ReadFS(nil)
	for _, r := range []*Recorder{nil, {}} {
		for i, err := range []error{openErr, readErr, r.Record(1, nil), r.Sync(), r.Close()} {
			if err == nil {
				t.Errorf("call %d returned no error", i)
			}
		}
	}
}
