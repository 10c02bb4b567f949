package backend

import (
	"fmt"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// MatMulOptions extend a product. The zero value gives c = a·b.
type MatMulOptions[T kernel.Float] struct {
	// Accumulate adds the product to c. Bias must then be absent.
	Accumulate bool
	// ReLU replaces negative results by 0.
	ReLU bool
	// Bias, unless absent, is a row or a column that is broadcast and added.
	Bias Array[T]
	// Mask, unless absent, has the layout of c. Results are 0 where it is not
	// positive, which backpropagates through a ReLU.
	Mask  Array[T]
	Batch Batch
}

// A Batch repeats a product Count times, each operand advancing by its stride,
// which may be 0 for a and b. Mask advances with c. A Count of 0 means 1.
type Batch struct{ Count, CStride, AStride, BStride int }

// MatMul sets c = a·b. c must be contiguous along rows; a and b may have any
// strides. On the CPU it uses all cores unless it is called from a parallel
// task, and each sum is taken in order, so the split does not affect results.
func MatMul[T kernel.Float](c, a, b Array[T], options MatMulOptions[T]) {
	if a.Rows != c.Rows || a.Cols != b.Rows || b.Cols != c.Cols || !c.hasContiguousRows() || options.Accumulate && !options.Bias.IsAbsent() {
		panic(fmt.Sprintf("backend.MatMul: operand mismatch: c is %v, a is %v, b is %v", c, a, b))
	}
	options.Batch.Count = max(options.Batch.Count, 1)
	if !options.Bias.IsAbsent() {
		options.Bias = options.Bias.Broadcast(c.Rows, c.Cols)
	}
	p := product[T]{c, a, b, options}
	if c.buffer != nil {
		p.launch()
		return
	}
	// minTaskWork is the number of multiplications that repays a hand-over to another core.
	const minTaskWork = 1 << 18
	// Tasks of stolenTaskWork repay a repeated packing of operands, by balancing cores of unequal speed.
	const stolenTaskWork = 1 << 25
	threadCount, work := parallel.CountIdleThreads(), options.Batch.Count*c.Size()*a.Cols
	if taskCount := min(threadCount, work/minTaskWork); taskCount > 1 {
		taskCount = max(taskCount, min(2*threadCount, work/stolenTaskWork))
		p.runInParallel(taskCount)
		return
	}
	for item := range options.Batch.Count {
		p.runBlock(item, 0, c.Rows, 0, c.Cols)
	}
}

// A product holds the operands of one MatMul.
type product[T kernel.Float] struct {
	c, a, b Array[T]
	MatMulOptions[T]
}

func (p *product[T]) launch() {
	queue := p.c.getQueue()
	if queue == nil {
		return
	}
	last := p.Batch.Count - 1
	for i, a := range [...]*Array[T]{&p.c, &p.a, &p.b} {
		stride := [...]int{p.Batch.CStride, p.Batch.AStride, p.Batch.BStride}[i]
		a.checkAcceleratorExtent(last*stride + (a.Rows-1)*a.RowStride + (a.Cols-1)*a.ColStride + 1)
	}
	queue.MatMul(&MatMulCall{
		kernel.Size[T](), p.c.Rows, p.c.Cols, p.a.Cols,
		p.c.Operand(), p.a.Operand(), p.b.Operand(), p.Bias.Operand(), p.Mask.Operand(),
		p.Accumulate, p.ReLU, p.Batch,
	})
}

const (
	panelDepth   = 256  // rows of b that are multiplied before c is stored
	panelBytes   = 1024 // the width of a panel of b, which stays in the L2 cache
	stripBytes   = 256  // the width of the kernel's widest register tile
	maxBlockRows = 512  // rows of a and c that stay in the L2 cache from one panel to the next
	rowBlockSize = 192  // rows of a that are packed together
)

// runInParallel cuts c into a grid of about taskCount blocks that are as square
// as possible, which minimises what each core reads of a and b.
func (p product[T]) runInParallel(taskCount int) {
	stripWidth := stripBytes / kernel.Size[T]()
	stripCount := (p.c.Cols + stripWidth - 1) / stripWidth
	rowParts, colParts := 1, 1
	for p.Batch.Count*rowParts*colParts < taskCount {
		if 2*colParts <= stripCount && 2*p.c.Cols/colParts > p.c.Rows/rowParts {
			colParts *= 2
		} else {
			rowParts *= 2
		}
	}
	parallel.For(p.Batch.Count*rowParts*colParts, func(task int) {
		rowLo, rowHi := parallel.Split(p.c.Rows, rowParts, task/colParts%rowParts)
		stripLo, stripHi := parallel.Split(stripCount, colParts, task%colParts)
		p.runBlock(task/colParts/rowParts, rowLo, rowHi, stripLo*stripWidth, min(stripHi*stripWidth, p.c.Cols))
	})
}

// runBlock computes a block of c for one batch item.
func (p *product[T]) runBlock(item, rowLo, rowHi, colLo, colHi int) {
	if rowLo == rowHi {
		return
	}
	if middle := (rowLo + rowHi) / 2; rowHi-rowLo > maxBlockRows {
		p.runBlock(item, rowLo, middle, colLo, colHi)
		p.runBlock(item, middle, rowHi, colLo, colHi)
		return
	}
	getBlock := func(x *Array[T], batchStride, rowLo, rowHi, colLo, colHi int) Array[T] {
		return x.View(item*batchStride+rowLo*x.RowStride+colLo*x.ColStride, rowHi-rowLo, colHi-colLo, x.RowStride, x.ColStride)
	}
	c := getBlock(&p.c, p.Batch.CStride, rowLo, rowHi, colLo, colHi)
	a := getBlock(&p.a, p.Batch.AStride, rowLo, rowHi, 0, p.a.Cols)
	b := getBlock(&p.b, p.Batch.BStride, 0, p.b.Rows, colLo, colHi)
	options := kernel.MatMulOptions[T]{Accumulate: p.Accumulate, ReLU: p.ReLU}
	if !p.Mask.IsAbsent() {
		options.ReLUMask = getBlock(&p.Mask, p.Batch.CStride, rowLo, rowHi, colLo, colHi).host
	}
	if !p.Bias.IsAbsent() {
		if bias := getBlock(&p.Bias, 0, rowLo, rowHi, colLo, colHi); bias.ColStride == 0 && bias.RowStride == 1 {
			options.Bias = bias.host[:c.Rows]
		} else {
			Copy(c, bias)
			options.Accumulate = true
		}
	}
	// Rows that are a multiple of 2 KiB apart share few cache sets. Packing
	// removes those conflicts, and pays if the operand is read often enough.
	const conflictBytes, minReuse = 2048, 96
	hasConflicts := func(stride int) bool { return stride > 0 && stride*kernel.Size[T]()%conflictBytes == 0 }
	packA := hasConflicts(a.ColStride) && c.Cols >= minReuse
	packB := !b.hasContiguousRows() || hasConflicts(b.RowStride) && c.Rows >= minReuse
	if packA || packB {
		multiplyPacked(c, a, b, options, packA, packB)
	} else {
		kernel.MatMul(c.AsMatrix(), a.AsMatrix(), b.AsMatrix(), options)
	}
}

// multiplyPacked copies panels of b, blocks of a or both to contiguous scratch
// memory, and multiplies those.
func multiplyPacked[T kernel.Float](c, a, b Array[T], options kernel.MatMulOptions[T], packA, packB bool) {
	panelWidth := panelBytes / kernel.Size[T]()
	scratch := AcquireScratch[T](panelDepth * (panelWidth + rowBlockSize))
	defer scratch.Release()
	pack := func(x Array[T], offset int) Array[T] {
		packed := scratch.Array().Section(offset, x.Rows, x.Cols)
		Copy(packed, x)
		return packed
	}
	for j := 0; j < c.Cols; j += panelWidth {
		colHi := min(j+panelWidth, c.Cols)
		for k := 0; k == 0 || k < a.Cols; k += panelDepth {
			depthHi := min(k+panelDepth, a.Cols)
			panel := b.RowRange(k, depthHi).ColRange(j, colHi)
			if packB {
				panel = pack(panel, 0)
			}
			for i := 0; i < c.Rows; i += rowBlockSize {
				rowHi := min(i+rowBlockSize, c.Rows)
				block, result := a.RowRange(i, rowHi).ColRange(k, depthHi), c.RowRange(i, rowHi).ColRange(j, colHi)
				if packA {
					block = pack(block, panelDepth*panelWidth)
				}
				blockOptions := kernel.MatMulOptions[T]{Accumulate: options.Accumulate || k > 0, ReLU: options.ReLU && depthHi == a.Cols}
				if options.Bias != nil {
					blockOptions.Bias = options.Bias[i:rowHi]
				}
				if options.ReLUMask != nil && depthHi == a.Cols {
					blockOptions.ReLUMask = options.ReLUMask[i*c.RowStride+j:]
				}
				kernel.MatMul(result.AsMatrix(), block.AsMatrix(), panel.AsMatrix(), blockOptions)
			}
		}
	}
}
