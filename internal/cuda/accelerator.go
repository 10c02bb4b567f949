package cuda

import (
	"fmt"
	"math"
	"math/bits"
	"sync"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// An Accelerator is a stream on a GPU, with the memory that it allocated.
type Accelerator struct {
	*gpu
	stream   driver.Stream
	err      error     // the first error, after which all work is skipped
	recorder *recorder // nil except during Record
	builder  launchBuilder

	allocations        map[driver.Pointer]bool
	workspace, staging ringBuffer
	stagingMemory      driver.HostMemory
	graphs             map[driver.Graph]bool

	freeMutex    sync.Mutex
	pendingFrees []driver.Pointer
}

// Name implements backend.Accelerator.
func (a *Accelerator) Name() string { return fmt.Sprint("cuda:", a.ordinal) }

// Model implements backend.Accelerator.
func (a *Accelerator) Model() string { return a.attributes.Name }

// setError keeps err if it is the first error.
func (a *Accelerator) setError(err error) {
	if a.err == nil && err != nil {
		a.err = fmt.Errorf("device %s: %w", a.Name(), err)
	}
}

// An access is a range of addresses that a launch reads, or may write.
type access struct {
	start, end uint64
	isWrite    bool
}

// accessMode says whether a kernel may write an operand.
type accessMode bool

const readOnly, readWrite accessMode = false, true

// A launchBuilder collects the arguments of a kernel and the memory that they refer to.
type launchBuilder struct {
	accelerator *Accelerator
	elementSize int
	arguments   []uint64
	accesses    []access
}

// beginLaunch returns the accelerator's one builder, emptied.
func (a *Accelerator) beginLaunch(elementSize int) *launchBuilder {
	a.builder = launchBuilder{a, elementSize, a.builder.arguments[:0], a.builder.accesses[:0]}
	return &a.builder
}

func (b *launchBuilder) addIntegers(values ...int) {
	for _, value := range values {
		b.arguments = append(b.arguments, uint64(value))
	}
}

// addStrides converts strides from elements to bytes.
func (b *launchBuilder) addStrides(strides ...int) {
	for _, stride := range strides {
		b.addIntegers(stride * b.elementSize)
	}
}

func (b *launchBuilder) addFloat(value float64) {
	if b.elementSize == 4 {
		b.arguments = append(b.arguments, uint64(math.Float32bits(float32(value))))
	} else {
		b.arguments = append(b.arguments, math.Float64bits(value))
	}
}

// addAddress appends an address, from which the kernel accesses the elements up to lastOffset.
func (b *launchBuilder) addAddress(mode accessMode, address uint64, lastOffset int) {
	b.arguments = append(b.arguments, address)
	if address != 0 {
		b.accesses = append(b.accesses, access{address, address + uint64((lastOffset+1)*b.elementSize), mode == readWrite})
	}
}

// addMatrix appends the address and the strides of a rows×cols operand.
func (b *launchBuilder) addMatrix(mode accessMode, m backend.Operand, rows, cols int) {
	b.addAddress(mode, m.Address, getLastOffset(m, rows, cols))
	b.addStrides(m.RowStride, m.ColStride)
}

// addBatch is addMatrix for count matrices, followed by the stride between them.
func (b *launchBuilder) addBatch(mode accessMode, m backend.Operand, rows, cols, count, stride int) {
	b.addAddress(mode, m.Address, getLastOffset(m, rows, cols)+(count-1)*stride)
	b.addStrides(m.RowStride, m.ColStride, stride)
}

func getLastOffset(m backend.Operand, rows, cols int) int {
	return max(0, (rows-1)*m.RowStride+(cols-1)*m.ColStride)
}

// submit queues the kernel, or adds it to the current recording.
func (b *launchBuilder) submit(name string, config driver.LaunchConfig) {
	a := b.accelerator
	if a.err != nil {
		return
	}
	f, err := a.getFunction(name, b.elementSize)
	switch {
	case err != nil:
		a.setError(err)
	case a.recorder != nil:
		a.recorder.addNode(driver.GraphNode{Function: f, Config: config, Arguments: b.arguments}, b.accesses)
	default:
		a.setError(a.stream.Launch(f, config, b.arguments))
	}
}

const (
	warpSize  = 32
	blockSize = 256
	// maxBlockCount fills the largest GPUs once; kernels loop over the remaining
	// work. Launch shapes never depend on the GPU, because they fix the order of sums.
	maxBlockCount = 1024
)

func divideRoundingUp(x, y int) int { return (x + y - 1) / y }

func roundUpToPowerOfTwo(x int) int { return 1 << bits.Len(uint(max(x, 1)-1)) }

// coverMatrix returns a launch whose x and y axes loop over cols and rows. A
// block is a power of two wide, at most maxWidth.
func coverMatrix(rows, cols, maxWidth int) driver.LaunchConfig {
	width := min(roundUpToPowerOfTwo(cols), maxWidth)
	height := max(1, blockSize/width)
	rowBlocks := min(divideRoundingUp(rows, height), maxBlockCount)
	colBlocks := min(divideRoundingUp(cols, width), maxBlockCount/rowBlocks)
	return driver.LaunchConfig{Grid: [3]int{colBlocks, rowBlocks}, Block: [3]int{width, height}}
}
