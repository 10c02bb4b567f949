// Package libcuda binds the driver interface to NVIDIA's driver library, which
// it loads at run time without cgo.
package libcuda

import "github.com/sinkflow/sinkflow/internal/cuda/driver"

// Load returns the driver, which is loaded and initialised once per process.
// Its errors wrap driver.ErrUnavailable.
func Load() (driver.Driver, error) { return loadOnce() }
