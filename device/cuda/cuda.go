// Package cuda runs sinkflow on NVIDIA GPUs. Import it for its side effect:
//
//	import _ "github.com/sinkflow/sinkflow/device/cuda"
//
// It makes the device names "cuda" and "cuda:N" available, and SINKFLOW_DEVICE
// the default device. It needs no cgo and no CUDA toolkit: NVIDIA's driver, for
// CUDA 12.3 or later, is loaded when a device is first requested. The GPU must
// have compute capability 8.0 (Ampere) or later.
//
// The back end has not run on hardware yet, so the device "auto" never selects it.
package cuda

import (
	"github.com/sinkflow/sinkflow/device/cuda/internal/libcuda"
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda"
)

func init() {
	backend.Register(cuda.NewOpener(libcuda.Load))
	// Remove this once bench/gpu has passed on hardware; see docs/gpu.md.
	backend.DisableAuto()
}
