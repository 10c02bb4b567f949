package checkpoints

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func createRun(t *testing.T, steps ...int) string {
	run := filepath.Join(t.TempDir(), "run [1]")
	for _, step := range steps {
		requireNoError(t, Save(Path(run, step), New(step)))
	}
	return run
}

func TestPruneKeepsNewestBestAndUnrelatedFiles(t *testing.T) {
	run := createRun(t, 5, 1_000_000_000, 999_999_999, 0)
	unrelatedFiles := []string{BestPath(run), Path(run, 5) + ".copy", filepath.Join(run, Subdirectory, "step-7.safetensors")}
	for _, path := range unrelatedFiles {
		requireNoError(t, Save(path, New(5)))
	}
	requireNoError(t, openStore(t, run).Prune(2))
	if got := must(List(run)); !slices.Equal(got, []int{1_000_000_000, 999_999_999}) {
		t.Errorf("kept %v", got)
	}
	for _, path := range unrelatedFiles {
		must(os.Stat(path))
	}
}

func TestOpenPrefersTheBest(t *testing.T) {
	run := createRun(t, 10, 20)
	if got := must(Open(run)).Step; got != 20 {
		t.Errorf("without a best: step %d", got)
	}
	requireNoError(t, Save(BestPath(run), New(15)))
	if got := must(Open(run)).Step; got != 15 {
		t.Errorf("with a best: step %d", got)
	}
	if got := must(Open(Path(run, 10))).Step; got != 10 {
		t.Errorf("one file: step %d", got)
	}
	if got, ok := GetRunDirectory(BestPath(run)); !ok || got != run {
		t.Errorf("run directory %q, %v", got, ok)
	}
}

func TestOnlyResumeFallsBackFromDamage(t *testing.T) {
	run := createRun(t, 10, 20)
	requireNoError(t, os.Truncate(Path(run, 20), 30))
	c, skipped, err := Newest(run)
	if err != nil || c.Step != 10 || len(skipped) != 1 {
		t.Errorf("got %+v, %v, %v", c, skipped, err)
	}
	if _, err := Open(run); !errors.Is(err, ErrDamaged) {
		t.Errorf("Open: %v", err)
	}
	requireNoError(t, os.Truncate(Path(run, 10), 0))
	if _, _, err := Newest(run); !errors.Is(err, ErrDamaged) {
		t.Errorf("all damaged: %v", err)
	}
	if _, err := Open(t.TempDir()); !errors.Is(err, ErrNone) {
		t.Errorf("empty directory: %v", err)
	}
}

func openStore(t *testing.T, run string) Store {
	root := must(os.OpenRoot(run))
	t.Cleanup(func() { _ = root.Close() })
	return Store{root}
}

// pruningFS saves a checkpoint and prunes the others just before each of the first reads of one.
type pruningFS struct {
	store    Store
	nextStep *int
}

func (p pruningFS) Open(name string) (fs.File, error) {
	if name != Subdirectory && *p.nextStep <= 3 {
		if err := errors.Join(p.store.SaveStep(New(*p.nextStep)), p.store.Prune(1)); err != nil {
			return nil, err
		}
		*p.nextStep++
	}
	return p.store.Root.FS().Open(name)
}

func TestReadDuringPruningSucceeds(t *testing.T) {
	run := createRun(t, 0)
	if c, _, err := loadNewest(pruningFS{openStore(t, run), new(1)}, run); err != nil || c.Step != 3 {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestNilAndZeroArgumentsReturnErrors(t *testing.T) {
	var c *Checkpoint
	var zero Store
	store := openStore(t, t.TempDir())
	_, _, loadErr := zero.LoadNewest()
	for i, err := range []error{
		Save(filepath.Join(t.TempDir(), "c"), nil), c.SetSection("s", 1), c.Section("s", new(int)), newFixture().Section("model", nil),
		Read[float32](nil, "w", nil, nil), store.SaveStep(nil), loadErr,
		zero.SaveStep(New(0)), zero.SaveBest(nil), zero.Prune(1), zero.CleanUp(0),
	} {
		if err == nil {
			t.Errorf("call %d returned no error", i)
		}
	}
	requireNoError(t, new(Checkpoint).SetSection("s", 1))
	if selected := c.Select("", ""); len(selected.Tensors) > 0 {
		t.Errorf("selected %v", selected)
	}
}
