//go:build (linux || windows) && (amd64 || arm64)

package libcuda

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// A device is a retained primary context.
type device struct {
	handle     int32
	context    uintptr
	attributes driver.Attributes
}

func (l *library) OpenDevice(ordinal int) (driver.Device, error) {
	if ordinal < 0 || ordinal >= l.GetDeviceCount() {
		return nil, fmt.Errorf("%w: device %d does not exist; the visible device count is %d", driver.ErrUnavailable, ordinal, l.deviceCount)
	}
	d := &device{}
	if err := cuDeviceGet.call(uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	if err := d.readAttributes(); err != nil {
		return nil, err
	}
	if err := cuDevicePrimaryCtxRetain.call(uintptr(unsafe.Pointer(&d.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *device) readAttributes() error {
	var name [256]byte
	a := &d.attributes
	err := errors.Join(
		cuDeviceGetName.call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(d.handle)),
		cuDeviceTotalMem.call(uintptr(unsafe.Pointer(&a.MemoryBytes)), uintptr(d.handle)))
	getAttribute := func(attribute uintptr) int {
		var value int32
		err = errors.Join(err, cuDeviceGetAttribute.call(uintptr(unsafe.Pointer(&value)), attribute, uintptr(d.handle)))
		return int(value)
	}
	a.Name = trimAtNul(name[:])
	a.ComputeCapability = 10*getAttribute(attributeComputeMajor) + getAttribute(attributeComputeMinor)
	a.MultiprocessorCount = getAttribute(attributeMultiprocessorCount)
	a.MaxSharedBytes = getAttribute(attributeMaxSharedMemoryOptIn)
	return err
}

func trimAtNul(buffer []byte) string {
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

// call invokes p with the context current. The current context is a property of
// the OS thread, and goroutines migrate, so it is set on every call.
//
//go:uintptrescapes
func (d *device) call(p *procedure, arguments ...uintptr) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cuCtxSetCurrent.call(d.context); err != nil {
		return err
	}
	return p.call(arguments...)
}

func (d *device) GetAttributes() driver.Attributes { return d.attributes }

func (d *device) Close() error { return cuDevicePrimaryCtxRelease.call(uintptr(d.handle)) }

func (d *device) Allocate(byteCount int) (driver.Pointer, error) {
	var pointer driver.Pointer
	if err := d.call(cuMemAlloc, uintptr(unsafe.Pointer(&pointer)), uintptr(byteCount)); err != nil {
		return 0, fmt.Errorf("allocating %d bytes on %s: %w", byteCount, d.attributes.Name, err)
	}
	return pointer, nil
}

func (d *device) Free(pointer driver.Pointer) error { return d.call(cuMemFree, uintptr(pointer)) }

func (d *device) AllocateHost(byteCount int) (driver.HostMemory, error) {
	var data *byte
	if err := d.call(cuMemHostAlloc, uintptr(unsafe.Pointer(&data)), uintptr(byteCount), hostAllocDeviceMap); err != nil {
		return driver.HostMemory{}, fmt.Errorf("allocating %d bytes of page-locked memory: %w", byteCount, err)
	}
	memory := driver.HostMemory{Bytes: unsafe.Slice(data, byteCount)}
	if err := d.call(cuMemHostGetDevicePointer, uintptr(unsafe.Pointer(&memory.Pointer)), uintptr(unsafe.Pointer(data)), 0); err != nil {
		return driver.HostMemory{}, errors.Join(err, d.FreeHost(memory))
	}
	return memory, nil
}

func (d *device) FreeHost(memory driver.HostMemory) error {
	return d.call(cuMemFreeHost, uintptr(unsafe.Pointer(unsafe.SliceData(memory.Bytes))))
}

type module struct {
	device *device
	handle uintptr
}

func (d *device) LoadModule(ptx string) (driver.Module, error) {
	m := &module{device: d}
	image, log := append([]byte(ptx), 0), make([]byte, 4096)
	options := [...]int32{jitErrorLogBuffer, jitErrorLogBufferBytes}
	values := struct {
		log      *byte
		logBytes int
	}{&log[0], len(log)}
	err := d.call(cuModuleLoadDataEx, uintptr(unsafe.Pointer(&m.handle)), uintptr(unsafe.Pointer(&image[0])),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err != nil {
		return nil, fmt.Errorf("compiling PTX for %s: %w: %s", d.attributes.Name, err, trimAtNul(log))
	}
	return m, nil
}

type function struct {
	name   string
	handle uintptr

	mutex          sync.Mutex
	maxSharedBytes int // the dynamic shared memory that has been requested
}

func (m *module) GetFunction(name string) (driver.Function, error) {
	f, terminated := &function{name: name}, append([]byte(name), 0)
	if err := m.device.call(cuModuleGetFunction, uintptr(unsafe.Pointer(&f.handle)), m.handle, uintptr(unsafe.Pointer(&terminated[0]))); err != nil {
		return nil, fmt.Errorf("kernel %s: %w", name, err)
	}
	return f, nil
}

func (f *function) GetName() string { return f.name }

// reserveSharedMemory raises the function's limit on dynamic shared memory,
// which by default is at most 48 KiB.
func (f *function) reserveSharedMemory(d *device, byteCount int) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if byteCount <= f.maxSharedBytes {
		return nil
	}
	err := d.call(cuFuncSetAttribute, f.handle, functionMaxDynamicSharedBytes, uintptr(byteCount))
	if err == nil {
		f.maxSharedBytes = byteCount
	}
	return err
}
