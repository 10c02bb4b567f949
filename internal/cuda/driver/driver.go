// Package driver declares the subset of the CUDA driver API that the GPU back
// end uses. It has two implementations: the binding to NVIDIA's library below
// device/cuda, and the PTX interpreter that tests use.
package driver

import "errors"

// Errors that implementations wrap.
var (
	// ErrUnavailable means that there is no usable driver or device.
	ErrUnavailable = errors.New("CUDA is unavailable")
	// ErrOutOfMemory means that an allocation failed. The device remains usable.
	ErrOutOfMemory = errors.New("out of GPU memory")
)

// A Driver enumerates the devices that CUDA_VISIBLE_DEVICES leaves visible.
type Driver interface {
	// GetVersion returns the newest supported CUDA version, as 1000·major + 10·minor.
	GetVersion() int
	GetDeviceCount() int
	// OpenDevice retains the primary context of the device with this ordinal.
	OpenDevice(ordinal int) (Device, error)
}

// Attributes describe a device.
type Attributes struct {
	Name                string
	ComputeCapability   int // 10·major + minor
	MultiprocessorCount int
	MaxSharedBytes      int // per block, static plus dynamic
	MemoryBytes         int
}

// A Pointer is an address in the device's address space.
type Pointer uint64

// HostMemory is page-locked host memory that is mapped into the device's
// address space. The host may access Bytes only while no queued work does.
type HostMemory struct {
	Bytes   []byte
	Pointer Pointer // the address of Bytes[0] for kernels and Stream.Copy
}

// A Device is an open context. It is safe for concurrent use from any goroutine.
type Device interface {
	GetAttributes() Attributes
	// LoadModule compiles PTX source text.
	LoadModule(ptx string) (Module, error)
	// Allocate returns uninitialised memory, aligned to 256 bytes. byteCount must be positive.
	Allocate(byteCount int) (Pointer, error)
	// Free releases an allocation that no queued work uses.
	Free(Pointer) error
	// AllocateHost returns uninitialised mapped memory, aligned to 256 bytes.
	AllocateHost(byteCount int) (HostMemory, error)
	FreeHost(HostMemory) error
	CreateStream() (Stream, error)
	// CreateGraph returns kernel launches that run in any order that respects their dependencies.
	CreateGraph(nodes []GraphNode) (Graph, error)
	// Close releases the context.
	Close() error
}

// A Module is compiled PTX. It lives as long as the context.
type Module interface {
	// GetFunction returns the .entry with this name.
	GetFunction(name string) (Function, error)
}

// A Function is a kernel. It is valid on the streams of the device that loaded it.
type Function interface {
	GetName() string
}

// A LaunchConfig is the shape of a kernel launch. A zero in Grid[1:] or
// Block[1:] counts as 1.
type LaunchConfig struct {
	Grid, Block [3]int
	SharedBytes int // dynamic shared memory per block
}

// GetDimensions returns Grid and Block with the defaults applied.
func (c LaunchConfig) GetDimensions() (grid, block [3]int) {
	return [3]int{c.Grid[0], max(c.Grid[1], 1), max(c.Grid[2], 1)}, [3]int{c.Block[0], max(c.Block[1], 1), max(c.Block[2], 1)}
}

// A Stream runs operations in order, asynchronously. One goroutine at a time
// may use it. A kernel fault is reported by a later call, at the latest by
// Synchronize, and makes the device unusable.
type Stream interface {
	// Launch queues a kernel. arguments holds one value per .param, in its low
	// bits (math.Float32bits for .f32), and may be reused after the call.
	Launch(function Function, config LaunchConfig, arguments []uint64) error
	// Copy queues a copy between device or mapped host addresses that do not overlap.
	Copy(dst, src Pointer, byteCount int) error
	// Fill queues the assignment of value to byteCount bytes.
	Fill(dst Pointer, value byte, byteCount int) error
	// Upload copies ordinary Go memory after the queued work, and synchronizes.
	Upload(dst Pointer, src []byte) error
	// Download copies to ordinary Go memory after the queued work, and synchronizes.
	Download(dst []byte, src Pointer) error
	// Synchronize waits for all queued work.
	Synchronize() error
	// Replay queues the kernels of a graph.
	Replay(Graph) error

	Close() error
}

// A GraphNode holds the arguments of Stream.Launch.
type GraphNode struct {
	Function  Function
	Config    LaunchConfig
	Arguments []uint64
	// Dependencies are the indices of earlier nodes that must complete first.
	Dependencies []int
	// StartsEarly lets the kernel start before that. It must then execute
	// griddepcontrol.wait, which needs compute capability 9.0.
	StartsEarly bool
}

// A Graph is a set of launches that is queued as a unit.
type Graph interface {
	Close() error
}
