package checkpoints

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	// Subdirectory is the directory of a run that holds its checkpoints.
	Subdirectory   = "checkpoints"
	stepFileFormat = "step-%09d.safetensors"
)

// ErrNone is wrapped by the error for a run directory without checkpoints.
var ErrNone = errors.New("no checkpoint")

// Path returns the file for the checkpoint of a step in a run directory.
func Path(run string, step int) string {
	return filepath.Join(run, Subdirectory, fmt.Sprintf(stepFileFormat, step))
}

// BestPath returns the file for the best weights of a run.
func BestPath(run string) string {
	return filepath.Join(run, Subdirectory, "best.safetensors")
}

// GetRunDirectory returns the run directory that contains a checkpoint file, or false if the file
// is not in a run's [Subdirectory].
func GetRunDirectory(file string) (string, bool) {
	parent, err := filepath.Abs(filepath.Dir(file))
	return filepath.Join(filepath.Dir(file), ".."), err == nil && filepath.Base(parent) == Subdirectory
}

// List returns the steps of a run's checkpoints, newest first, without reading
// the files. The best weights are not among them.
func List(run string) ([]int, error) { return listSteps(os.DirFS(cmp.Or(run, "."))) }

func listSteps(run fs.FS) ([]int, error) {
	entries, err := fs.ReadDir(run, Subdirectory)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var steps []int
	for _, entry := range entries {
		var step int
		_, err := fmt.Sscanf(entry.Name(), "step-%d", &step)
		if err == nil && entry.Name() == fmt.Sprintf(stepFileFormat, step) {
			steps = append(steps, step)
		}
	}
	slices.SortFunc(steps, func(a, b int) int { return cmp.Compare(b, a) })
	return steps, nil
}

// Open loads the model to use from a checkpoint file or a run directory. Of a
// directory, that is the best weights if the run has validation, and else the
// newest checkpoint. If that file is damaged, Open fails rather than return
// a worse model.
func Open(path string) (*Checkpoint, error) {
	if !isDirectory(path) {
		return Load(path)
	}
	c, err := Load(BestPath(path))
	if errors.Is(err, fs.ErrNotExist) {
		var skipped []error
		if c, skipped, err = Newest(path); len(skipped) > 0 {
			c, err = nil, skipped[0]
		}
	}
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w; resume the run to rebuild it, or name another checkpoint file", err)
	}
	return c, err
}

// Newest loads the checkpoint to resume from: the given file, or the newest
// valid checkpoint of a run directory. It also returns the errors of the newer,
// damaged files that it skipped.
func Newest(path string) (c *Checkpoint, skipped []error, err error) {
	if !isDirectory(path) {
		c, err = Load(path)
		return c, nil, err
	}
	return loadNewest(os.DirFS(path), path)
}

// loadNewest reads the run directory run, and names it runPath. A live run may prune a file between
// the listing and the read, so a failure counts only if the listing is unchanged afterwards.
func loadNewest(run fs.FS, runPath string) (*Checkpoint, []error, error) {
	steps, err := listSteps(run)
	for err == nil {
		c, skipped, loadErr := loadFirstValid(run, runPath, steps)
		if loadErr == nil {
			return c, skipped, nil
		}
		previousSteps := steps
		if steps, err = listSteps(run); slices.Equal(steps, previousSteps) {
			return nil, skipped, loadErr
		}
	}
	return nil, nil, fmt.Errorf("%s: %w", runPath, err)
}

func loadFirstValid(run fs.FS, runPath string, steps []int) (c *Checkpoint, skipped []error, err error) {
	for _, step := range steps {
		file, err := run.Open(filepath.ToSlash(Path("", step)))
		if err != nil {
			return nil, skipped, fmt.Errorf("%s: %w", runPath, err)
		}
		if c, err = readAndClose(file, Path(runPath, step), decode); !errors.Is(err, ErrDamaged) {
			return c, skipped, err
		}
		skipped = append(skipped, err)
	}
	if len(skipped) > 0 {
		return nil, skipped, fmt.Errorf("the run has no valid checkpoint: %w", skipped[0])
	}
	return nil, nil, fmt.Errorf("%w in %s", ErrNone, filepath.Join(runPath, Subdirectory))
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
