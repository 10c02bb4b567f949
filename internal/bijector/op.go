package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// A Batch describes the points that a Bijector is built for.
type Batch struct {
	Device                          *backend.Device
	PointCount, Dim, ConditionCount int
}

const (
	vectorWidth   = 16 // tile widths are a multiple of it
	minTileWidth  = 32
	tileWidth     = 128
	wideTileWidth = 256
	// A Bijector with at most maxWideTileRows rows of memory is limited by call
	// overhead, not by cache misses, and gets wide tiles.
	maxWideTileRows = 64

	maxShardCount    = 16
	maxShardElements = 1 << 26 // in the gradients of all shards, if there are more than two
	sumChunkLength   = 1 << 13 // elements that one task sums across the shards
)

// An Op is a Bijector as an op.ArrayFunc. Its inputs are the state, then the
// weights and the state of the conditions if the Bijector has any.
//
// On the CPU it splits the batch into cache-sized tiles and runs them on all
// cores. A shard is a run of tiles with its own weight gradient; shards depend
// only on the shape and are summed in order. On an accelerator the whole batch
// is one tile.
type Op[T kernel.Float] struct {
	batch       Batch
	newBijector func(Batch) Bijector[T]
	// A graph may be compiled for several devices, whose recordings all stay valid.
	runners map[*backend.Device]*runner[T]
}

// NewOp returns the op that runs a bijector on batches like the given one, on any device.
func NewOp[T kernel.Float](newBijector func(Batch) Bijector[T], batch Batch) *Op[T] {
	return &Op[T]{batch, newBijector, map[*backend.Device]*runner[T]{}}
}

// GetSizes returns the sizes of the bijector.
func (o *Op[T]) GetSizes() Sizes { return o.getRunner(nil).sizes }

// CountOperations implements op.OperationCounter.
func (o *Op[T]) CountOperations() float64 {
	return 2 * float64(o.GetSizes().WeightCount) * float64(o.batch.PointCount)
}

// Forward implements op.ArrayFunc.
func (o *Op[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	o.getRunner(out.Device()).runForward(out, in)
	return nil
}

// Backward implements op.ArrayFunc.
func (o *Op[T]) Backward(grads []backend.Array[T], dOut, out backend.Array[T], in []backend.Array[T]) error {
	o.getRunner(out.Device()).runBackward(grads, dOut, out, in)
	return nil
}

func (o *Op[T]) getRunner(device *backend.Device) *runner[T] {
	if o.runners[device] == nil {
		batch := o.batch
		batch.Device = device
		o.runners[device] = newRunner(o.newBijector(batch), batch)
	}
	return o.runners[device]
}

// A runner is an Op on one device.
type runner[T kernel.Float] struct {
	Batch
	bijector  Bijector[T]
	sizes     Sizes
	tileWidth int
	tiles     []Tile[T]
	// saved holds Tile.Saved of all tiles. On the CPU it is absent until the first
	// backward pass, so that inference reuses scratch memory that is in the cache.
	saved             backend.Array[T]
	deviceScratch     backend.Array[T]
	gradient          backend.Array[T] // of the first shard, if Sizes.GradientLength > 0
	discardedGradient backend.Array[T] // replaces the gradient in the state if it is not required
}

func newRunner[T kernel.Float](bijector Bijector[T], batch Batch) *runner[T] {
	r := &runner[T]{Batch: batch, bijector: bijector, sizes: bijector.GetSizes()}
	r.tileWidth = divideRoundingUp(r.PointCount, vectorWidth) * vectorWidth
	if r.Device == nil {
		maxWidth := tileWidth
		if r.sizes.SavedRows+r.sizes.ScratchRows <= maxWideTileRows {
			maxWidth = wideTileWidth
		}
		// A small batch is still split in two, if each half fills several vectors.
		halfWidth := divideRoundingUp(r.PointCount, 2*vectorWidth) * vectorWidth
		r.tileWidth = min(r.tileWidth, maxWidth, max(minTileWidth, halfWidth))
	} else {
		r.saved = backend.NewArray[T](r.Device, r.sizes.SavedRows, r.tileWidth)
		r.deviceScratch = backend.NewArray[T](r.Device, r.sizes.ScratchRows, r.tileWidth)
	}
	r.tiles = make([]Tile[T], divideRoundingUp(r.PointCount, r.tileWidth))
	r.gradient = backend.NewArray[T](r.Device, 1, r.sizes.GradientLength)
	return r
}

func (r *runner[T]) runForward(out backend.Array[T], in []backend.Array[T]) {
	if r.sizes.WeightCount > 0 {
		r.bijector.SetWeights(in[1])
	}
	r.runWithScratch(len(r.tiles), func(tileIndex int, scratch backend.Array[T]) {
		r.bijector.Forward(r.bindTile(tileIndex, scratch, out, in))
	})
}

func (r *runner[T]) runBackward(grads []backend.Array[T], dOut, out backend.Array[T], in []backend.Array[T]) {
	if r.saved.IsAbsent() && r.sizes.SavedRows > 0 {
		r.saved = backend.NewArray[T](r.Device, len(r.tiles)*r.sizes.SavedRows, r.tileWidth)
		r.runForward(out, in)
	}
	dIn, dWeights, dGiven := r.getGradientDestinations(grads)
	gradient := dWeights
	if r.sizes.GradientLength > 0 && !dWeights.IsAbsent() {
		gradient = r.gradient
	}
	length := gradient.Size()
	shardCount := min(len(r.tiles), maxShardCount, max(2, maxShardElements/max(1, length)))
	shardScratch := backend.AcquireScratch[T]((shardCount - 1) * length)
	defer shardScratch.Release()
	otherShards := shardScratch.Array().Section(0, shardCount-1, length)

	r.runWithScratch(shardCount, func(shard int, scratch backend.Array[T]) {
		shardGradient := gradient
		if shard > 0 && length > 0 {
			shardGradient = otherShards.Row(shard - 1)
		}
		first, end := parallel.Split(len(r.tiles), shardCount, shard)
		for i := first; i < end; i++ {
			t := r.bindTile(i, scratch, out, in)
			t.DIn, t.DOut = r.sliceTile(dIn, r.Dim+1, i), r.sliceTile(dOut, r.Dim+1, i)
			t.DConditions = r.sliceTile(dGiven, r.sizes.ConditionCount, i)
			t.Gradient, t.Accumulate = shardGradient, i > first
			needsSum := t.Accumulate && length > 0 && r.sizes.GradientLength > 0
			if needsSum {
				t.Gradient = scratch.Section((r.sizes.ScratchRows+r.sizes.SavedRows)*r.tileWidth, 1, length)
			}
			if r.bijector.Backward(t); needsSum {
				backend.Add(shardGradient, shardGradient, t.Gradient)
			}
		}
	})
	if length > 0 {
		addRowsInOrder(gradient, otherShards)
		r.bijector.FinishGradient(dWeights, gradient)
	}
}

func (r *runner[T]) getGradientDestinations(grads []backend.Array[T]) (dIn, dWeights, dGiven backend.Array[T]) {
	if dIn = grads[0]; dIn.IsAbsent() {
		if r.discardedGradient.IsAbsent() {
			r.discardedGradient = backend.NewArray[T](r.Device, r.Dim+1, r.PointCount)
		}
		dIn = r.discardedGradient
	}
	if r.sizes.WeightCount > 0 {
		dWeights = grads[1]
	}
	if last := grads[len(grads)-1]; r.sizes.ConditionCount > 0 && !last.IsAbsent() {
		dGiven = last
		fillZero(dGiven.Section(r.sizes.ConditionCount*r.PointCount, 1, r.PointCount))
	}
	return dIn, dWeights, dGiven
}

// runWithScratch runs tasks in parallel, each with memory for Tile.Scratch,
// Tile.Saved and Tile.Gradient, in that order. An accelerator has one task, which
// needs only the first.
func (r *runner[T]) runWithScratch(taskCount int, run func(task int, scratch backend.Array[T])) {
	if r.Device != nil {
		run(0, r.deviceScratch)
		return
	}
	parallel.For(taskCount, func(task int) {
		scratch := backend.AcquireScratch[T]((r.sizes.ScratchRows+r.sizes.SavedRows)*r.tileWidth + r.sizes.GradientLength)
		defer scratch.Release()
		run(task, scratch.Array())
	})
}

// bindTile sets the forward operands of a tile.
func (r *runner[T]) bindTile(index int, scratch, out backend.Array[T], in []backend.Array[T]) *Tile[T] {
	t := &r.tiles[index]
	t.In, t.Out = r.sliceTile(in[0], r.Dim+1, index), r.sliceTile(out, r.Dim+1, index)
	if r.sizes.ConditionCount > 0 {
		t.Conditions = r.sliceTile(in[len(in)-1], r.sizes.ConditionCount, index)
	}
	t.Scratch = scratch.View(0, r.sizes.ScratchRows, t.In.Cols, r.tileWidth, 1)
	saved, firstRow := &r.saved, index*r.sizes.SavedRows
	if saved.IsAbsent() {
		saved, firstRow = &scratch, r.sizes.ScratchRows
	}
	t.Saved = saved.View(firstRow*r.tileWidth, r.sizes.SavedRows, t.In.Cols, r.tileWidth, 1)
	return t
}

// sliceTile views the columns of one tile in the first rowCount rows of a state.
func (r *runner[T]) sliceTile(state backend.Array[T], rowCount, index int) backend.Array[T] {
	firstColumn := index * r.tileWidth
	return state.View(firstColumn, rowCount, min(r.tileWidth, r.PointCount-firstColumn), r.PointCount, 1)
}

// addRowsInOrder adds each of the host array's rows to total, on all cores.
func addRowsInOrder[T kernel.Float](total, rows backend.Array[T]) {
	if rows.Rows == 0 {
		return
	}
	parallel.For(divideRoundingUp(total.Cols, sumChunkLength), func(chunk int) {
		lo, hi := chunk*sumChunkLength, min(total.Cols, (chunk+1)*sumChunkLength)
		sum := total.ColRange(lo, hi)
		for i := range rows.Rows {
			backend.Add(sum, sum, rows.Row(i).ColRange(lo, hi))
		}
	})
}

func divideRoundingUp(a, b int) int { return (a + b - 1) / b }
