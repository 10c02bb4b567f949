package train

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/filelock"
)

// LockName is the name of the lock file in a run directory.
const LockName = ".lock"

// ErrLocked is wrapped by the error for a run directory that is in use.
var ErrLocked = errors.New("in use by another run")

// Run trains in a run directory up to the last step of the settings, starting from the newest
// valid checkpoint there, if any. It is [Open], [Directory.Train] and [Directory.Close] in one
// call, and also writes the settings to config.yaml and the loss curves to loss.png.
func Run(ctx context.Context, path string, task Task, settings Settings) (result Result, err error) {
	if err := checkArguments(ctx, task, settings); err != nil {
		return Result{}, err
	}
	directory, err := Open(path)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, directory.Close()) }()
	onStart := task.OnStart
	task.OnStart = func() error {
		if err := directory.writeSettings(settings); err != nil || onStart == nil {
			return err
		}
		return onStart()
	}
	if result, err = directory.Train(ctx, task, settings); err != nil || result.Status == Interrupted {
		return result, err
	}
	return result, directory.PlotLosses(result.BestStep)
}

// Directory is a run directory that this process has locked. All writes go through a handle, so
// they follow the directory if it is renamed, and fail if it is deleted.
type Directory struct {
	root *os.Root
	lock *flock.Flock
}

var errNotOpen = errors.New("the directory was not opened by train.Open or train.Create")

// Create locks a directory that is new or empty, or whose run failed before its first checkpoint.
func Create(path string) (*Directory, error) {
	directory, err := Open(path)
	if err != nil {
		return nil, err
	}
	if !isUnused(directory.root.FS()) {
		return nil, errors.Join(fmt.Errorf("%s holds a run already: resume it, or choose another directory", path), directory.Close())
	}
	return directory, nil
}

// isUnused reports whether a run directory holds only what precedes the first checkpoint.
func isUnused(run fs.FS) bool {
	return fs.WalkDir(run, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." || name == LockName || name == checkpoints.Subdirectory || atomicfile.IsTemporary(entry.Name()) {
			return err
		}
		return fs.ErrExist
	}) == nil
}

// Open locks a directory that is new, is empty or holds a run. The operating system releases the
// lock when the process ends, however it ends.
func Open(path string) (*Directory, error) {
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	directory := &Directory{root, filelock.New(filepath.Join(path, LockName))}
	if err := directory.acquireLock(); err != nil {
		return nil, errors.Join(err, directory.Close())
	}
	return directory, nil
}

func (d *Directory) acquireLock() error {
	path := d.root.Name()
	entries, err := fs.ReadDir(d.root.FS(), ".")
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == LockName }) {
		if steps, err := (checkpoints.Store{Root: d.root}).ListSteps(); err != nil || len(steps) == 0 {
			return fmt.Errorf("%s is not empty and holds no run: choose another directory", path)
		}
	}
	if isLocked, err := d.lock.TryLock(); err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	} else if !isLocked {
		return fmt.Errorf("%s is %w", path, ErrLocked)
	}
	// The lock was opened by path, which may have come to name another directory than root.
	lockedFile, lockErr := d.lock.Stat()
	if ownFile, err := d.root.Stat(LockName); lockErr != nil || err != nil || !os.SameFile(lockedFile, ownFile) {
		return fmt.Errorf("%s was replaced while it was being locked", path)
	}
	return nil
}

// Root returns the handle through which to write further files, or nil if d was not opened.
func (d *Directory) Root() *os.Root {
	if d == nil {
		return nil
	}
	return d.root
}

// Close releases the directory.
func (d *Directory) Close() error {
	if d.Root() == nil {
		return errNotOpen
	}
	return errors.Join(d.lock.Close(), d.root.Close())
}

// Train runs up to the last step of the settings, starting from the directory's newest valid
// checkpoint, if any. On a finished run it takes no step.
//
// When ctx ends or the time limit passes, it saves and returns a nil error: the result's status
// distinguishes these from a finished run. Unless it fails, it leaves the weights to use in the
// task's nodes: the best if the task has validation, and averaged if the settings ask for that.
func (d *Directory) Train(ctx context.Context, task Task, settings Settings) (Result, error) {
	if d.Root() == nil {
		return Result{}, errNotOpen
	}
	if err := checkArguments(ctx, task, settings); err != nil {
		return Result{}, err
	}
	if task.Loss.Dtype() == tensor.Float32 {
		return runTask[float32](ctx, d.root, task, settings)
	}
	return runTask[float64](ctx, d.root, task, settings)
}

func checkArguments(ctx context.Context, task Task, settings Settings) error {
	if ctx == nil {
		return errors.New("the context is nil: pass context.Background()")
	}
	return errors.Join(task.validate(), settings.validate())
}
