package backend

import (
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// A Fusion runs a chain of elementwise steps. On the CPU it runs the whole
// chain on one tile at a time, on all cores, so that temporaries stay in the L1
// cache. On an accelerator the whole array is one tile.
//
// Steps address their arrays by slot: first the operands of Run, then the
// temporaries. One goroutine uses a Fusion at a time.
type Fusion[T kernel.Float] struct {
	rows, cols         int
	tileRows, tileCols int
	steps              []FusionStep[T]
	temporaryCount     int

	operands    []Array[T]
	temporaries Array[T]     // on an accelerator
	taskSlots   [][]Array[T] // on the CPU, for each task
	runTask     func(task int)
	tileRow     int // of the current tile, if there is one task
}

// A FusionStep reads and writes one tile of its slots, which are contiguous
// along rows on the CPU. Several tiles may run at once.
type FusionStep[T kernel.Float] func(slots []Array[T])

const (
	tileBytes        = 8 << 10
	minTaskElements  = 1 << 14 // summed over the steps
	maxFusionTasks   = 64
	minUnpackedWidth = 256 // from this row length, a call per row is cheaper than a copy
)

// NewFusion returns the fusion of steps on arrays of rows×cols on the device.
func NewFusion[T kernel.Float](device *Device, rows, cols, temporaryCount int, steps ...FusionStep[T]) *Fusion[T] {
	f := &Fusion[T]{rows: rows, cols: cols, steps: steps, temporaryCount: temporaryCount}
	if device != nil {
		f.temporaries, f.taskSlots = NewArray[T](device, temporaryCount, rows*cols), make([][]Array[T], 1)
		return f
	}
	tileSize := tileBytes / kernel.Size[T]()
	f.tileRows, f.tileCols = max(1, tileSize/cols), min(cols, tileSize)
	taskCount := max(1, min(maxFusionTasks, f.countTiles(), rows*cols*len(steps)/minTaskElements))
	f.taskSlots, f.runTask = make([][]Array[T], taskCount), f.runTiles
	return f
}

// NewSequentialFusion returns a fusion on the CPU that runs tiles of whole rows in order, on the
// calling goroutine. Its steps may gather, scatter and reduce, at [Fusion.GetTileRow].
func NewSequentialFusion[T kernel.Float](rows, cols, temporaryCount int, steps ...FusionStep[T]) *Fusion[T] {
	f := NewFusion(nil, rows, cols, temporaryCount, steps...)
	f.tileRows, f.tileCols, f.taskSlots = min(f.tileRows, rows), cols, f.taskSlots[:1]
	return f
}

// GetTileRow returns the first row of the current tile of a sequential fusion.
func (f *Fusion[T]) GetTileRow() int { return f.tileRow }

// Run applies the steps. Operands that are only read may have any strides;
// those that are written must be row-major without padding.
func (f *Fusion[T]) Run(operands []Array[T]) {
	for i := range operands {
		operands[i].checkShape(f.rows, f.cols)
	}
	if f.runTask != nil {
		f.operands = operands
		parallel.For(len(f.taskSlots), f.runTask)
		return
	}
	slots := f.taskSlots[0][:0]
	slots = append(slots, operands...)
	for i := range f.temporaryCount {
		slots = append(slots, f.temporaries.Row(i).Reshape(f.rows, f.cols))
	}
	for _, step := range f.steps {
		step(slots)
	}
	f.taskSlots[0] = slots
}

func (f *Fusion[T]) countTilesPerRow() int { return (f.cols + f.tileCols - 1) / f.tileCols }

func (f *Fusion[T]) countTiles() int {
	return (f.rows + f.tileRows - 1) / f.tileRows * f.countTilesPerRow()
}

func (f *Fusion[T]) runTiles(task int) {
	slotCount, tileSize := len(f.operands)+f.temporaryCount, f.tileRows*f.tileCols
	if f.taskSlots[task] == nil {
		f.taskSlots[task] = make([]Array[T], slotCount)
	}
	scratch := AcquireScratch[T](slotCount * tileSize)
	defer scratch.Release()
	slots, memory := f.taskSlots[task], scratch.Array()

	for tile, end := parallel.Split(f.countTiles(), len(f.taskSlots), task); tile < end; tile++ {
		row, col := tile/f.countTilesPerRow()*f.tileRows, tile%f.countTilesPerRow()*f.tileCols
		rows, cols := min(f.tileRows, f.rows-row), min(f.tileCols, f.cols-col)
		if len(f.taskSlots) == 1 {
			f.tileRow = row
		}
		for i := range slots {
			slots[i] = memory.Section(i*tileSize, rows, cols)
		}
		for i := range f.operands {
			operand := &f.operands[i]
			block := operand.View(row*operand.RowStride+col*operand.ColStride, rows, cols, operand.RowStride, operand.ColStride)
			if block.isDense() || block.ColStride == 1 && cols >= minUnpackedWidth {
				slots[i] = block
			} else {
				Copy(slots[i], block)
			}
		}
		for _, step := range f.steps {
			step(slots)
		}
	}
}
