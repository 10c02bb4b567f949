package interpreter

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// An operation is queued work. It reports failure with raiseFault.
type operation func()

type stream struct {
	device *device
	queue  []operation
}

type graph struct {
	operations []operation
	closed     bool
}

func (g *graph) Close() error {
	g.closed = true
	return nil
}

func (s *stream) enqueue(operations ...operation) error {
	s.queue = append(s.queue, operations...)
	return nil
}

func (s *stream) Launch(kernel driver.Function, config driver.LaunchConfig, arguments []uint64) error {
	f := kernel.(*function)
	grid, block := config.GetDimensions()
	threadCount := block[0] * block[1] * block[2]
	switch {
	case len(arguments) != len(f.parameters):
		return fmt.Errorf("kernel %s: %d arguments for %d parameters", f.name, len(arguments), len(f.parameters))
	case grid[0] < 1 || grid[0] >= 1<<31 || max(grid[1], grid[2]) > 65535 || threadCount < 1 || threadCount > f.maxThreadCount || block[2] > 64:
		return fmt.Errorf("kernel %s: invalid grid %v or block %v", f.name, grid, block)
	case f.staticSharedBytes+config.SharedBytes > s.device.driver.Attributes.MaxSharedBytes:
		return fmt.Errorf("kernel %s: %d bytes of dynamic shared memory exceed the device's limit", f.name, config.SharedBytes)
	}
	arguments = slices.Clone(arguments)
	return s.enqueue(func() {
		if err := s.device.driver.recordLaunch(f.name); err != nil {
			raiseFault("kernel %s: %v", f.name, err)
		}
		runGrid(s.device, f, config, arguments)
	})
}

func (s *stream) Copy(dst, src driver.Pointer, byteCount int) error {
	if max(dst, src)-min(dst, src) < driver.Pointer(byteCount) {
		return fmt.Errorf("the copy of %d bytes from %#x to %#x overlaps", byteCount, src, dst)
	}
	return s.enqueue(func() {
		copy(s.device.resolveAddress(uint64(dst), byteCount), s.device.resolveAddress(uint64(src), byteCount))
	})
}

func (s *stream) Fill(dst driver.Pointer, value byte, byteCount int) error {
	return s.enqueue(func() {
		memory := s.device.resolveAddress(uint64(dst), byteCount)
		for i := range memory {
			memory[i] = value
		}
	})
}

func (s *stream) Upload(dst driver.Pointer, src []byte) error {
	return s.runQueue(func() { copy(s.device.resolveAddress(uint64(dst), len(src)), src) })
}

func (s *stream) Download(dst []byte, src driver.Pointer) error {
	return s.runQueue(func() { copy(dst, s.device.resolveAddress(uint64(src), len(dst))) })
}

func (s *stream) Synchronize() error { return s.runQueue(func() {}) }

// runQueue runs the queued operations and then last. A fault discards the rest.
func (s *stream) runQueue(last operation) error {
	s.device.mutex.RLock()
	defer s.device.mutex.RUnlock()
	queue := s.queue
	s.queue = nil
	return catchFault(func() {
		for _, run := range queue {
			run()
		}
		last()
	})
}

// CreateGraph runs each node as early as its dependencies allow, the last node
// first, so that a missing dependency changes the result.
func (d *device) CreateGraph(nodes []driver.GraphNode) (driver.Graph, error) {
	s, isQueued := &stream{device: d}, make([]bool, len(nodes))
	var err error
	var visit func(index int)
	visit = func(index int) {
		if node := nodes[index]; !isQueued[index] {
			isQueued[index] = true
			for _, dependency := range node.Dependencies {
				visit(dependency)
			}
			err = errors.Join(err, s.Launch(node.Function, node.Config, node.Arguments))
		}
	}
	for index := range slices.Backward(nodes) {
		visit(index)
	}
	return &graph{operations: s.queue}, err
}

func (s *stream) Replay(recorded driver.Graph) error {
	g := recorded.(*graph)
	if g.closed {
		return errors.New("the graph is closed")
	}
	return s.enqueue(g.operations...)
}

func (s *stream) Close() error { return s.Synchronize() }
