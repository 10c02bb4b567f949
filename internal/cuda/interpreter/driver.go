// Package interpreter implements the CUDA driver interface by interpreting PTX,
// so that tests can run GPU kernels without a GPU. Only tests import it.
//
// Semantics follow the PTX ISA manual. Approximate instructions return the
// correctly rounded result. These are reported as kernel faults:
//
//   - an access that is out of bounds, misaligned, or to freed memory;
//   - a read of an uninitialised register or memory word;
//   - a shared-memory access that races with another thread's;
//   - a barrier or warp collective that not all of its threads reach.
//
// Queued work runs only when its stream synchronizes, which exposes a missing
// synchronization around mapped host memory.
package interpreter

import (
	"fmt"
	"strings"
	"sync"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// A Driver provides interpreted devices. Set its fields before opening one.
type Driver struct {
	Version     int
	DeviceCount int
	Attributes  driver.Attributes

	mutex        sync.Mutex
	launchCounts map[string]int
	injected     error
}

// NewDriver returns a driver with one device.
func NewDriver() *Driver {
	return &Driver{Version: 13000, DeviceCount: 1, launchCounts: map[string]int{}, Attributes: driver.Attributes{
		Name: "PTX interpreter", ComputeCapability: 90, MultiprocessorCount: 2, MaxSharedBytes: 99 << 10, MemoryBytes: 1 << 30,
	}}
}

// GetVersion implements driver.Driver.
func (d *Driver) GetVersion() int { return d.Version }

// GetDeviceCount implements driver.Driver.
func (d *Driver) GetDeviceCount() int { return d.DeviceCount }

// OpenDevice implements driver.Driver. Each call returns an independent device.
func (d *Driver) OpenDevice(ordinal int) (driver.Device, error) {
	if ordinal < 0 || ordinal >= d.DeviceCount {
		return nil, fmt.Errorf("%w: device %d does not exist; the visible device count is %d", driver.ErrUnavailable, ordinal, d.DeviceCount)
	}
	return &device{driver: d, allocations: make([][]byte, 1)}, nil
}

// GetLaunchCount returns how many kernels whose name contains substring have run.
func (d *Driver) GetLaunchCount(substring string) (total int) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for name, count := range d.launchCounts {
		if strings.Contains(name, substring) {
			total += count
		}
	}
	return total
}

// InjectFault makes every kernel fail with err, until it is called with nil.
func (d *Driver) InjectFault(err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.injected = err
}

// recordLaunch counts a kernel, and returns the injected fault.
func (d *Driver) recordLaunch(name string) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.launchCounts[name]++
	return d.injected
}

type device struct {
	driver *Driver

	mutex          sync.RWMutex // held for reading while queued work runs
	allocations    [][]byte     // indexed by the high bits of an address; nil once freed
	allocatedBytes int
}

func (d *device) GetAttributes() driver.Attributes { return d.driver.Attributes }

func (d *device) LoadModule(ptx string) (driver.Module, error) {
	capability := d.driver.Attributes.ComputeCapability
	if capability < 90 && (strings.Contains(ptx, ".target sm_90") || strings.Contains(ptx, "griddepcontrol")) {
		return nil, fmt.Errorf("the module needs sm_90, but the device is sm_%d", capability)
	}
	return parseModule(ptx)
}

func (d *device) CreateStream() (driver.Stream, error) { return &stream{device: d}, nil }

func (d *device) Close() error { return nil }

// A fault is the panic value that aborts decoding or a kernel.
type fault string

func raiseFault(format string, arguments ...any) { panic(fault(fmt.Sprintf(format, arguments...))) }

// catchFault runs action and returns its fault as an error.
func catchFault(action func()) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case fault:
			err = fmt.Errorf("%s", string(value))
		default:
			panic(value)
		}
	}()
	action()
	return nil
}
