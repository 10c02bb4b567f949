package models

import (
	"math/bits"
	"runtime"
	"slices"
	"sync"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/train/vm"
)

const (
	// minProgramRows fills one vector. Gorgonia's ops also mistake one row for a vector.
	minProgramRows = 8
	// acceleratorChunkRows amortizes the upload of the weights, which each run repeats.
	acceleratorChunkRows = 16 * chunkRows
	// maxAcceleratorPrograms bounds the device memory of concurrent runs.
	maxAcceleratorPrograms = 4
)

// graphMutex serializes the building of graphs, in which Gorgonia has data races.
var graphMutex sync.Mutex

// A program is a compiled graph that scores or samples a fixed number of rows.
type program[T kernel.Float] struct {
	machine     gorgonia.VM
	rows, given []T // the memory of the input nodes
	result      *gorgonia.Node
}

type programKey struct {
	to         Direction
	rowCount   int
	deviceName string
}

// A programPool caches a model's programs. It never holds more for one key than
// can run at once, however many goroutines call.
type programPool struct {
	hostSemaphore, acceleratorSemaphore chan struct{}

	mutex sync.Mutex
	idle  map[programKey][]any // of *program[T]
}

func newProgramPool() *programPool {
	return &programPool{
		hostSemaphore:        make(chan struct{}, runtime.GOMAXPROCS(0)),
		acceleratorSemaphore: make(chan struct{}, maxAcceleratorPrograms),
		idle:                 make(map[programKey][]any),
	}
}

func (p *programPool) takeIdleProgram(key programKey) (program any) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if idle := p.idle[key]; len(idle) > 0 {
		program, p.idle[key] = idle[len(idle)-1], idle[:len(idle)-1]
	}
	return program
}

func (p *programPool) addIdleProgram(key programKey, program any) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle[key] = append(p.idle[key], program)
}

// getDeviceName returns the device of Score and Sample. "auto" is the CPU, because
// a choice by size would make a row's result depend on the number of rows.
func (m *Model) getDeviceName() string {
	if name := backend.ResolveDeviceName(m.options.Device); name != backend.Auto {
		return name
	}
	return backend.CPU
}

// getChunkRows returns the most rows that one run of a program takes.
func (m *Model) getChunkRows() int {
	if m.getDeviceName() == backend.CPU {
		return chunkRows
	}
	return acceleratorChunkRows
}

// withProgram calls use with a program for at least rowCount rows.
func withProgram[T kernel.Float](m *Model, to Direction, rowCount int, use func(*program[T]) error) (err error) {
	key := programKey{to, max(minProgramRows, 1<<bits.Len(uint(rowCount-1))), m.getDeviceName()}
	if rowCount == 1 && !slices.ContainsFunc(m.config.Layers, isUserLayer) {
		key.rowCount = 1
	}
	semaphore := m.pool.acceleratorSemaphore
	if key.deviceName == backend.CPU {
		semaphore = m.pool.hostSemaphore
	}
	semaphore <- struct{}{}
	defer func() { <-semaphore }()

	p, ok := m.pool.takeIdleProgram(key).(*program[T])
	if !ok {
		if p, err = compileProgram[T](m, key); err != nil {
			return err
		}
	}
	clear(p.rows[rowCount*m.dim():])
	clear(p.given[rowCount*m.transform.GivenWidth:])
	// A device keeps its first error, so a program that failed there is dropped.
	if err = use(p); err == nil || key.deviceName == backend.CPU {
		m.pool.addIdleProgram(key, p)
	}
	return err
}

func compileProgram[T kernel.Float](m *Model, key programKey) (p *program[T], err error) {
	graphMutex.Lock()
	defer graphMutex.Unlock()

	g := gorgonia.NewGraph()
	newInput := func(name string, width int) (*gorgonia.Node, []T) {
		if width == 0 {
			return nil, nil
		}
		data := make([]T, key.rowCount*width)
		return gorgonia.NewMatrix(g, m.Dtype(), gorgonia.WithShape(key.rowCount, width), gorgonia.WithName(name),
			gorgonia.WithValue(op.NewValue(data, key.rowCount, width))), data
	}
	p = new(program[T])
	var rows, given *gorgonia.Node
	rows, p.rows = newInput("rows", m.dim())
	given, p.given = newInput("given", m.transform.GivenWidth)
	if flow := m.addWeightNodes(g, m.listWeightNames()); key.to == ToBase {
		p.result, err = flow.LogDensity(rows, given)
	} else {
		p.result, err = flow.sampleRows(rows, given)
	}
	if err != nil {
		return nil, err
	}
	if p.machine, err = vm.New(g, vm.WithOutputs(p.result), vm.WithDevice(key.deviceName)); err != nil {
		return nil, err
	}
	runtime.AddCleanup(p, func(machine gorgonia.VM) { _ = machine.Close() }, p.machine)
	return p, nil
}

// run returns the result, which is valid until the next run.
func (p *program[T]) run() ([]T, error) {
	defer runtime.KeepAlive(p) // its cleanup closes the machine
	if err := p.machine.RunAll(); err != nil {
		return nil, err
	}
	return op.Floats[T](p.result.Value())
}
