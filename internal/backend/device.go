package backend

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A Device is an open accelerator, for one goroutine at a time. The nil *Device
// is the CPU, and all methods accept it.
type Device struct {
	accelerator   Accelerator
	allocationErr error
	transferCount int
}

// The device names that select no particular accelerator.
const (
	CPU  = "cpu"
	Auto = "auto"
)

// DeviceVariable is the environment variable that holds the default device name.
const DeviceVariable = "SINKFLOW_DEVICE"

// acceleratorKind is the only kind that device names can select.
const acceleratorKind = "cuda"

var (
	openAccelerator func(index int) (Accelerator, error)
	isAutoDisabled  bool
)

// Register makes open serve the device names "cuda" and "cuda:N". It returns a
// function that restores the previous registration.
func Register(open func(index int) (Accelerator, error)) (restore func()) {
	previous, wasAutoDisabled := openAccelerator, isAutoDisabled
	openAccelerator, isAutoDisabled = open, false
	return func() { openAccelerator, isAutoDisabled = previous, wasAutoDisabled }
}

// DisableAuto keeps [Auto] from selecting the accelerator that is registered now.
func DisableAuto() { isAutoDisabled = true }

// CheckDeviceName returns an error unless name is empty or of a form that
// [Open] accepts.
func CheckDeviceName(name string) error {
	if name == "" || name == CPU || name == Auto {
		return nil
	}
	_, err := parseDeviceIndex(name)
	return err
}

// CheckDeviceLinked is [CheckDeviceName], and also fails for an accelerator that
// this program does not link.
func CheckDeviceLinked(name string) error {
	err := CheckDeviceName(name)
	if err == nil && strings.HasPrefix(name, acceleratorKind) && openAccelerator == nil {
		return fmt.Errorf("the device %q is not linked into this program: import github.com/sinkflow/sinkflow/device/cuda", name)
	}
	return err
}

func parseDeviceIndex(name string) (int, error) {
	kind, suffix, hasIndex := strings.Cut(name, ":")
	index, err := strconv.ParseUint(suffix, 10, 16)
	if kind != acceleratorKind || hasIndex && err != nil {
		return 0, fmt.Errorf("the device %q is not one of auto, cpu, cuda and cuda:N", name)
	}
	return int(index), nil
}

// ResolveDeviceName returns name or, if that is empty, the default: the value
// of [DeviceVariable] in a program that links an accelerator, or else [Auto].
func ResolveDeviceName(name string) string {
	if name == "" && openAccelerator != nil {
		name = os.Getenv(DeviceVariable)
	}
	return cmp.Or(name, Auto)
}

// Open returns the device of the given name, after [ResolveDeviceName]. Under
// [Auto] that is the first accelerator if acceleratorIsFaster and it opens, and
// otherwise the CPU.
func Open(name string, acceleratorIsFaster bool) (*Device, error) {
	switch name = ResolveDeviceName(name); {
	case name == CPU, name == Auto && (!acceleratorIsFaster || isAutoDisabled):
		return nil, nil
	case name == Auto:
		device, _ := Open(acceleratorKind, true) // nil, the CPU, on any error
		return device, nil
	}
	if err := CheckDeviceLinked(name); err != nil {
		return nil, err
	}
	index, _ := parseDeviceIndex(name)
	accelerator, err := openAccelerator(index)
	if err != nil {
		return nil, fmt.Errorf("device %s: %w", name, err)
	}
	return NewDevice(accelerator), nil
}

// NewDevice returns the device that queues its work on accelerator.
func NewDevice(accelerator Accelerator) *Device { return &Device{accelerator: accelerator} }

// Accelerator returns the device's queue, or nil for the CPU.
func (d *Device) Accelerator() Accelerator {
	if d == nil {
		return nil
	}
	return d.accelerator
}

// Name returns a name that [Open] accepts.
func (d *Device) Name() string {
	if d == nil {
		return CPU
	}
	return d.accelerator.Name()
}

// Err returns the error of the first allocation that failed. From then on the
// device skips all operations.
func (d *Device) Err() error {
	if d == nil {
		return nil
	}
	return d.allocationErr
}

// Synchronize waits for the queued work and returns the device's first error.
func (d *Device) Synchronize() error {
	if d == nil || d.allocationErr != nil {
		return d.Err()
	}
	d.CountTransfer()
	return d.accelerator.Synchronize()
}

// TransferCount counts the uploads, downloads and synchronisations so far. Work
// that changes it cannot be recorded.
func (d *Device) TransferCount() int {
	if d == nil {
		return 0
	}
	return d.transferCount
}

// CountTransfer marks an exchange with the host that bypasses [Array].
func (d *Device) CountTransfer() { d.transferCount++ }

// Close releases the device and all its arrays.
func (d *Device) Close() error {
	if d == nil {
		return nil
	}
	return d.accelerator.Close()
}
