package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

func TestFailedWriteKeepsTheOldContent(t *testing.T) {
	path, errProduce := filepath.Join(t.TempDir(), "file"), errors.New("produce failed")
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := Stream(path, func(w io.Writer) error { return errors.Join(newProducer([]byte("new"))(w), errProduce) })
	content, _ := os.ReadFile(path)
	if entries, _ := os.ReadDir(filepath.Dir(path)); !errors.Is(err, errProduce) || string(content) != "old" || len(entries) != 1 {
		t.Errorf("got error %v, content %q and entries %v", err, content, entries)
	}
	if err := Write(path, []byte("new")); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the replaced file lost its permissions: %v, %v", info, err)
	}
}

func TestDirectoryWithoutFsyncIsAccepted(t *testing.T) {
	root, err := os.OpenRoot("/proc/self") // procfs does not implement fsync.
	if err != nil {
		t.Skip("requires procfs")
	}
	defer root.Close()
	directory, err := root.Open(".")
	if err != nil {
		t.Fatal(err)
	}
	defer directory.Close()
	if err := directory.Sync(); !errors.Is(err, syscall.EINVAL) {
		t.Skipf("fsync returned %v, not EINVAL", err)
	}
	if err := syncDirectory(root, "."); err != nil {
		t.Error(err)
	}
}

func TestOnlyTransientErrorsAreRetried(t *testing.T) {
	errBusy, callCount := errors.New("busy"), 0
	results := []error{errBusy, errBusy, io.EOF, nil}
	err := retryWhile(func(err error) bool { return errors.Is(err, errBusy) }, func() error {
		callCount++
		return results[callCount-1]
	})
	if !errors.Is(err, io.EOF) || callCount != 3 {
		t.Errorf("got %v after %d calls", err, callCount)
	}
}
