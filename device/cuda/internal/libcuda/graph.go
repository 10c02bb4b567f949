//go:build (linux || windows) && (amd64 || arm64)

package libcuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

type graph struct {
	device *device
	handle uintptr // a CUgraphExec
}

// kernelNodeParameters is CUDA_KERNEL_NODE_PARAMS_v2.
type kernelNodeParameters struct {
	function    uintptr
	grid, block [3]uint32
	sharedBytes uint32
	arguments   **uint64
	_           [3]uintptr
}

// edgeData is CUgraphEdgeData.
type edgeData struct {
	fromPort, _, kind byte
	_                 [5]byte
}

func (d *device) CreateGraph(nodes []driver.GraphNode) (_ driver.Graph, err error) {
	var template uintptr
	if err := d.call(cuGraphCreate, uintptr(unsafe.Pointer(&template)), 0); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.call(cuGraphDestroy, template)) }()
	handles := make([]uintptr, len(nodes))
	for i, node := range nodes {
		if err := d.addKernelNode(template, node, handles[:i], &handles[i]); err != nil {
			return nil, fmt.Errorf("kernel %s: %w", node.Function.GetName(), err)
		}
	}
	g := &graph{device: d}
	return g, d.call(cuGraphInstantiate, uintptr(unsafe.Pointer(&g.handle)), template, 0)
}

func (d *device) addKernelNode(template uintptr, node driver.GraphNode, earlierHandles []uintptr, handle *uintptr) error {
	f := node.Function.(*function)
	if err := f.reserveSharedMemory(d, node.Config.SharedBytes); err != nil {
		return err
	}
	addresses := make([]*uint64, len(node.Arguments))
	for i := range addresses {
		addresses[i] = &node.Arguments[i]
	}
	parameters := kernelNodeParameters{function: f.handle, sharedBytes: uint32(node.Config.SharedBytes), arguments: unsafe.SliceData(addresses)}
	grid, block := node.Config.GetDimensions()
	for axis := range grid {
		parameters.grid[axis], parameters.block[axis] = uint32(grid[axis]), uint32(block[axis])
	}
	if err := d.call(cuGraphAddKernelNode, uintptr(unsafe.Pointer(handle)), template, 0, 0, uintptr(unsafe.Pointer(&parameters))); err != nil {
		return err
	}
	var edge edgeData
	if node.StartsEarly {
		edge = edgeData{fromPort: kernelPortProgrammatic, kind: dependencyProgrammatic}
	}
	for _, index := range node.Dependencies {
		err := d.call(cuGraphAddDependencies, template,
			uintptr(unsafe.Pointer(&earlierHandles[index])), uintptr(unsafe.Pointer(handle)), uintptr(unsafe.Pointer(&edge)), 1)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) Replay(g driver.Graph) error {
	return s.device.call(cuGraphLaunch, g.(*graph).handle, s.handle)
}

func (g *graph) Close() error { return g.device.call(cuGraphExecDestroy, g.handle) }
