//go:build linux && (amd64 || arm64)

package libcuda

import (
	"strings"
	"testing"
)

func TestMissingLibraryIsAnError(t *testing.T) {
	const name = "libcuda-missing.so"
	if _, err := loadLibrary(name); err == nil || !strings.Contains(err.Error(), "cannot load the NVIDIA driver") || !strings.Contains(err.Error(), name) {
		t.Errorf("error = %v, expected one that names the driver and %s", err, name)
	}
}
