//go:build !linux

package parallel

// yieldCore does nothing, since the standard library has no system call for it here.
func yieldCore() {}
