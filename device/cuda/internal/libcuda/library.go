//go:build (linux || windows) && (amd64 || arm64)

package libcuda

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// Constants of cuda.h.
const (
	errorOutOfMemory = 2

	attributeMultiprocessorCount  = 16
	attributeComputeMajor         = 75
	attributeComputeMinor         = 76
	attributeMaxSharedMemoryOptIn = 97
	functionMaxDynamicSharedBytes = 8

	jitErrorLogBuffer      = 5
	jitErrorLogBufferBytes = 6
	hostAllocDeviceMap     = 2
	streamNonBlocking      = 1
	kernelPortProgrammatic = 1
	dependencyProgrammatic = 1
)

// A procedure is an entry point of the driver library. All return a CUresult.
type procedure struct {
	name    string
	address uintptr
}

var procedures []*procedure

func declareProcedure(name string) *procedure {
	p := &procedure{name: name}
	procedures = append(procedures, p)
	return p
}

var (
	cuInit                    = declareProcedure("cuInit")
	cuDriverGetVersion        = declareProcedure("cuDriverGetVersion")
	cuDeviceGetCount          = declareProcedure("cuDeviceGetCount")
	cuDeviceGet               = declareProcedure("cuDeviceGet")
	cuDeviceGetName           = declareProcedure("cuDeviceGetName")
	cuDeviceTotalMem          = declareProcedure("cuDeviceTotalMem_v2")
	cuDeviceGetAttribute      = declareProcedure("cuDeviceGetAttribute")
	cuDevicePrimaryCtxRetain  = declareProcedure("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease = declareProcedure("cuDevicePrimaryCtxRelease_v2")
	cuCtxSetCurrent           = declareProcedure("cuCtxSetCurrent")
	cuModuleLoadDataEx        = declareProcedure("cuModuleLoadDataEx")
	cuModuleGetFunction       = declareProcedure("cuModuleGetFunction")
	cuFuncSetAttribute        = declareProcedure("cuFuncSetAttribute")
	cuLaunchKernel            = declareProcedure("cuLaunchKernel")
	cuMemAlloc                = declareProcedure("cuMemAlloc_v2")
	cuMemFree                 = declareProcedure("cuMemFree_v2")
	cuMemHostAlloc            = declareProcedure("cuMemHostAlloc")
	cuMemHostGetDevicePointer = declareProcedure("cuMemHostGetDevicePointer_v2")
	cuMemFreeHost             = declareProcedure("cuMemFreeHost")
	cuMemcpyAsync             = declareProcedure("cuMemcpyAsync")
	cuMemcpyHtoDAsync         = declareProcedure("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync         = declareProcedure("cuMemcpyDtoHAsync_v2")
	cuMemsetD8Async           = declareProcedure("cuMemsetD8Async")
	cuStreamCreate            = declareProcedure("cuStreamCreate")
	cuStreamDestroy           = declareProcedure("cuStreamDestroy_v2")
	cuStreamSynchronize       = declareProcedure("cuStreamSynchronize")
	cuGraphCreate             = declareProcedure("cuGraphCreate")
	cuGraphAddKernelNode      = declareProcedure("cuGraphAddKernelNode_v2")
	cuGraphAddDependencies    = declareProcedure("cuGraphAddDependencies_v2")
	cuGraphInstantiate        = declareProcedure("cuGraphInstantiateWithFlags")
	cuGraphLaunch             = declareProcedure("cuGraphLaunch")
	cuGraphDestroy            = declareProcedure("cuGraphDestroy")
	cuGraphExecDestroy        = declareProcedure("cuGraphExecDestroy")

	cuGetErrorString func(result int32, text *unsafe.Pointer) int32
)

// call invokes p, and converts its result to an error.
//
//go:uintptrescapes
func (p *procedure) call(arguments ...uintptr) error {
	r, _, _ := purego.SyscallN(p.address, arguments...)
	switch result := int32(r); result {
	case 0:
		return nil
	case errorOutOfMemory:
		return fmt.Errorf("%s: %w", p.name, driver.ErrOutOfMemory)
	default:
		return fmt.Errorf("%s: %s (CUDA error %d)", p.name, describeResult(result), result)
	}
}

func describeResult(result int32) string {
	var text unsafe.Pointer
	if cuGetErrorString(result, &text) != 0 {
		return "unknown error"
	}
	length := 0
	for *(*byte)(unsafe.Add(text, length)) != 0 {
		length++
	}
	return string(unsafe.Slice((*byte)(text), length))
}

// A library is the initialised driver.
type library struct{ version, deviceCount int32 }

var loadOnce = sync.OnceValues(func() (driver.Driver, error) {
	l, err := loadLibrary(libraryName)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	}
	return l, nil
})

func loadLibrary(name string) (*library, error) {
	handle, err := openLibrary(name)
	if err != nil {
		return nil, fmt.Errorf("cannot load the NVIDIA driver: %w", err)
	}
	for _, p := range procedures {
		if p.address, err = findSymbol(handle, p.name); err != nil {
			return nil, fmt.Errorf("the NVIDIA driver is too old: %s has no %s", name, p.name)
		}
	}
	purego.RegisterLibFunc(&cuGetErrorString, handle, "cuGetErrorString")
	l := &library{}
	if err := cuInit.call(0); err != nil {
		return nil, err
	}
	if err := cuDriverGetVersion.call(uintptr(unsafe.Pointer(&l.version))); err != nil {
		return nil, err
	}
	return l, cuDeviceGetCount.call(uintptr(unsafe.Pointer(&l.deviceCount)))
}

func (l *library) GetVersion() int     { return int(l.version) }
func (l *library) GetDeviceCount() int { return int(l.deviceCount) }
