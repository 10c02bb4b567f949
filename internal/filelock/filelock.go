// Package filelock creates exclusive file locks, which the operating system releases when their
// process ends.
package filelock

import (
	"os"

	"github.com/gofrs/flock"
)

// New returns an unacquired lock on path. The file is created when the lock is acquired.
func New(path string) *flock.Flock {
	// NFS grants an exclusive lock only on a file that is open for writing.
	return flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))
}
