// Package atomicfile replaces files so that a crash, a kill or a full disk
// leaves either the old content or the new, never a part.
package atomicfile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const temporarySuffix = ".partial"

// Write is [WriteIn] for the directory and base name of path.
func Write(path string, data []byte) error { return Stream(path, newProducer(data)) }

// WriteIn stores data in a temporary file under root, syncs it, renames it to name and syncs the
// parent directory. A file that is replaced keeps its permissions.
func WriteIn(root *os.Root, name string, data []byte) error {
	return streamIn(root, name, newProducer(data))
}

// Stream is [Write] for the content that produce writes. If produce fails, path is unchanged.
func Stream(path string, produce func(io.Writer) error) error {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer root.Close()
	return streamIn(root, filepath.Base(path), produce)
}

func newProducer(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

func streamIn(root *os.Root, name string, produce func(io.Writer) error) error {
	temporaryName := filepath.Join(filepath.Dir(name), "."+rand.Text()+temporarySuffix)
	err := writeTemporary(root, temporaryName, name, produce)
	if err == nil {
		err = retryWhile(isSharingViolation, func() error { return root.Rename(temporaryName, name) })
	}
	if err == nil {
		return syncDirectory(root, filepath.Dir(name))
	}
	_ = root.Remove(temporaryName) // It may never have been created.
	if cause := errors.Unwrap(err); cause != nil && strings.Contains(err.Error(), filepath.Base(temporaryName)) {
		return fmt.Errorf("write %s: %w", filepath.Join(root.Name(), name), cause)
	}
	return err
}

func writeTemporary(root *os.Root, temporaryName, name string, produce func(io.Writer) error) error {
	permissions := fs.FileMode(0o666)
	if info, err := root.Lstat(name); err == nil && info.Mode().IsRegular() {
		permissions = info.Mode().Perm()
	}
	file, err := root.OpenFile(temporaryName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return err
	}
	if err = produce(file); err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

// isSharingViolation reports whether Windows refused to replace a file that a reader holds open.
func isSharingViolation(err error) bool {
	const errorSharingViolation = syscall.Errno(32)
	return runtime.GOOS == "windows" && (errors.Is(err, fs.ErrPermission) || errors.Is(err, errorSharingViolation))
}

// retryWhile repeats operation for about two seconds, as long as its error is transient.
func retryWhile(isTransient func(error) bool, operation func() error) error {
	for delay := time.Millisecond; ; delay *= 2 {
		if err := operation(); err == nil || !isTransient(err) || delay > time.Second+time.Second/2 {
			return err
		}
		time.Sleep(delay)
	}
}

func syncDirectory(root *os.Root, name string) error {
	if runtime.GOOS == "windows" { // Windows cannot sync a directory.
		return nil
	}
	directory, err := root.Open(name)
	if err != nil {
		return err
	}
	defer directory.Close()
	// CIFS, some FUSE file systems and VirtualBox shares do not implement it.
	if err := directory.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// IsTemporary reports whether a base name is that of a file left by an interrupted write.
func IsTemporary(name string) bool {
	return strings.HasPrefix(name, ".") && strings.HasSuffix(name, temporarySuffix)
}

// RemoveTemporaryFiles removes what interrupted writes left in a directory under root, which need
// not exist. No other process may be writing there.
func RemoveTemporaryFiles(root *os.Root, directory string) error {
	entries, err := fs.ReadDir(root.FS(), directory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if IsTemporary(entry.Name()) {
			err = errors.Join(err, root.Remove(filepath.Join(directory, entry.Name())))
		}
	}
	return err
}
