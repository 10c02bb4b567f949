package checkpoints

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
)

// Store is the checkpoints of one run directory, for the process that has locked it. It never uses
// the directory's path, so its writes cannot reach another run that takes over the name.
type Store struct {
	// Root is the run directory.
	Root *os.Root
}

var errNilRoot = errors.New("the Root of the checkpoints.Store is nil")

// LoadNewest is [Newest] for the store.
func (s Store) LoadNewest() (c *Checkpoint, skipped []error, err error) {
	if s.Root == nil {
		return nil, nil, errNilRoot
	}
	return loadNewest(s.Root.FS(), s.Root.Name())
}

// ListSteps is [List] for the store.
func (s Store) ListSteps() ([]int, error) {
	if s.Root == nil {
		return nil, errNilRoot
	}
	return listSteps(s.Root.FS())
}

// SaveStep writes c as the checkpoint of its step.
func (s Store) SaveStep(c *Checkpoint) error {
	if c == nil {
		return errNilCheckpoint
	}
	return s.saveFile(Path("", c.Step), c)
}

// SaveBest writes c as the best weights. If c is nil, it removes them.
func (s Store) SaveBest(c *Checkpoint) error {
	if c != nil || s.Root == nil {
		return s.saveFile(BestPath(""), c)
	}
	if err := s.Root.Remove(BestPath("")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s Store) saveFile(name string, c *Checkpoint) error {
	if s.Root == nil {
		return errNilRoot
	}
	content, err := encode(c)
	if err == nil {
		err = s.Root.MkdirAll(Subdirectory, 0o777)
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", filepath.Join(s.Root.Name(), name), err)
	}
	return atomicfile.WriteIn(s.Root, name, content)
}

// Prune removes all but the newest keepCount checkpoints. The newest one and the best weights
// always stay.
func (s Store) Prune(keepCount int) error {
	steps, err := s.ListSteps()
	for _, step := range steps[min(max(keepCount, 1), len(steps)):] {
		err = errors.Join(err, s.Root.Remove(Path("", step)))
	}
	return err
}

// CleanUp removes temporary files, and adds the suffix ".damaged" to the checkpoints after
// newestValidStep, so that Prune does not keep them instead of valid ones.
func (s Store) CleanUp(newestValidStep int) error {
	steps, err := s.ListSteps()
	if err != nil {
		return err
	}
	for _, step := range steps {
		if name := Path("", step); step > newestValidStep {
			err = errors.Join(err, s.Root.Rename(name, name+".damaged"))
		}
	}
	return errors.Join(err, atomicfile.RemoveTemporaryFiles(s.Root, Subdirectory))
}
