//go:build (linux || windows) && (amd64 || arm64)

package libcuda

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

type stream struct {
	device *device
	handle uintptr

	// The arguments of the current launch, and the address of each.
	values    []uint64
	addresses []*uint64
}

func (d *device) CreateStream() (driver.Stream, error) {
	s := &stream{device: d}
	if err := d.call(cuStreamCreate, uintptr(unsafe.Pointer(&s.handle)), streamNonBlocking); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *stream) Close() error { return s.device.call(cuStreamDestroy, s.handle) }

func (s *stream) Launch(kernel driver.Function, config driver.LaunchConfig, arguments []uint64) error {
	f := kernel.(*function)
	s.values, s.addresses = append(s.values[:0], arguments...), s.addresses[:0]
	for i := range s.values {
		s.addresses = append(s.addresses, &s.values[i])
	}
	grid, block := config.GetDimensions()
	err := f.reserveSharedMemory(s.device, config.SharedBytes)
	if err == nil {
		err = s.device.call(cuLaunchKernel, f.handle, uintptr(grid[0]), uintptr(grid[1]), uintptr(grid[2]),
			uintptr(block[0]), uintptr(block[1]), uintptr(block[2]), uintptr(config.SharedBytes),
			s.handle, uintptr(unsafe.Pointer(unsafe.SliceData(s.addresses))), 0)
	}
	if err != nil {
		return fmt.Errorf("kernel %s: %w", f.name, err)
	}
	return nil
}

func (s *stream) Copy(dst, src driver.Pointer, byteCount int) error {
	return s.device.call(cuMemcpyAsync, uintptr(dst), uintptr(src), uintptr(byteCount), s.handle)
}

func (s *stream) Fill(dst driver.Pointer, value byte, byteCount int) error {
	return s.device.call(cuMemsetD8Async, uintptr(dst), uintptr(value), uintptr(byteCount), s.handle)
}

func (s *stream) Upload(dst driver.Pointer, src []byte) error {
	defer runtime.KeepAlive(src)
	if err := s.device.call(cuMemcpyHtoDAsync, uintptr(dst), uintptr(unsafe.Pointer(unsafe.SliceData(src))), uintptr(len(src)), s.handle); err != nil {
		return err
	}
	return s.Synchronize()
}

func (s *stream) Download(dst []byte, src driver.Pointer) error {
	defer runtime.KeepAlive(dst)
	if err := s.device.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(unsafe.SliceData(dst))), uintptr(src), uintptr(len(dst)), s.handle); err != nil {
		return err
	}
	return s.Synchronize()
}

func (s *stream) Synchronize() error { return s.device.call(cuStreamSynchronize, s.handle) }
