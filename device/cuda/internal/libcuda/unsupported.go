//go:build !((linux || windows) && (amd64 || arm64))

package libcuda

import (
	"fmt"
	"runtime"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

func loadOnce() (driver.Driver, error) {
	return nil, fmt.Errorf("%w: there is no NVIDIA driver for %s/%s", driver.ErrUnavailable, runtime.GOOS, runtime.GOARCH)
}
