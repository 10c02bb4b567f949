package losses

import (
	"errors"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/transport"
)

const (
	// minGPUWork is the work per item, in pairs times (dimension + pairOverhead),
	// from which "auto" prefers a GPU. It is an estimate; bench/crossover.py measures it.
	minGPUWork   = 1 << 24
	pairOverhead = 16
	// minSingleSolveGPUWork also pays for opening the GPU and allocating its memory.
	minSingleSolveGPUWork = 1 << 32

	// gpuBytesPerStoredPair leaves room for both orientations of each cost matrix,
	// in both precisions, and for scratch memory.
	gpuBytesPerStoredPair = 48
)

// WithDevice selects where to solve: "cpu", "cuda", "cuda:N" or "auto". A GPU
// needs the import of package device/cuda, and serves any machine.
//
// Without this option, a node runs on the GPU of its train/vm machine if that has
// one, and otherwise on the device in the environment variable SINKFLOW_DEVICE,
// or "auto"; see docs/gpu.md.
func WithDevice(name string) Option { return func(s *settings) { s.device = name } }

// openAccelerator returns the GPU that the settings select, or nil for the CPU.
func (s *settings) openAccelerator(l layout) (backend.PairwiseAccelerator, error) {
	work := float64(l.n) * float64(l.m) * float64(l.dimension+pairOverhead)
	device, err := backend.Open(s.device, work >= minGPUWork && (l.isInGraph || work*float64(l.itemCount) >= minSingleSolveGPUWork))
	if err != nil {
		return nil, err
	}
	return getPairwiseAccelerator(device), device.Close()
}

func getPairwiseAccelerator(device *backend.Device) backend.PairwiseAccelerator {
	accelerator, _ := device.Accelerator().(backend.PairwiseAccelerator)
	return accelerator
}

// setAccelerator replaces the solvers by new ones on accelerator, or on the CPU if that is nil.
func (o *sinkhornOp[T]) setAccelerator(accelerator backend.PairwiseAccelerator) {
	options := o.options
	options.Multiscale = options.Multiscale && accelerator == nil
	if options.Accelerator = accelerator; accelerator != nil && o.settings.storage == "" {
		options.Streamed = o.countPairs(options.Value == transport.Divergence)*gpuBytesPerStoredPair > float64(accelerator.GetMemoryBytes())
	}
	o.solvers = o.solvers[:0]
	for item := range o.itemCount {
		o.solvers = append(o.solvers, transport.NewSolver[T](o.n, o.m, options))
		o.solvers[item].SetWarmStart(sliceItem(&o.layout, o.warmStart, item))
	}
}

// SetDevice implements op.DeviceObserver.
func (o *sinkhornOp[T]) SetDevice(device *backend.Device) {
	if device == o.machineDevice || o.settings.device != "" {
		return
	}
	if o.machineDevice = device; device != nil {
		o.setAccelerator(getPairwiseAccelerator(device))
	} else {
		o.setAccelerator(o.options.Accelerator)
	}
}

// fallBackToCPU moves the op to the CPU if err comes from a GPU that "auto" chose,
// and reports whether it did.
func (o *sinkhornOp[T]) fallBackToCPU(err error) bool {
	if !errors.Is(err, transport.ErrDevice) || o.machineDevice != nil || backend.ResolveDeviceName(o.settings.device) != backend.Auto {
		return false
	}
	o.setAccelerator(nil)
	return true
}
