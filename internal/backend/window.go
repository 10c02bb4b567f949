package backend

import (
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// A WindowAxis describes a sliding window along one image axis: tap t of output
// index o reads input index o·Stride + t·Dilation − Padding.
type WindowAxis struct {
	InputSize, OutputSize, TapCount int
	Stride, Dilation, Padding       int
}

// A Window slides over the height and the width of images.
type Window struct{ Y, X WindowAxis }

// countPhaseElements returns how many padded input indices the outputs read in
// each residue class (phase) modulo Stride.
func (a WindowAxis) countPhaseElements() int {
	return a.OutputSize + (a.TapCount-1)*a.Dilation/a.Stride
}

// countSharedPadding returns how many padding elements at the end of one line can
// also be those at the start of the next.
func (a WindowAxis) countSharedPadding() int {
	if a.Stride > 1 {
		return 0
	}
	return max(0, min(a.Padding, a.countPhaseElements()-a.Padding-a.InputSize, a.countPhaseElements()-a.OutputSize))
}

// locatePhase returns the input indices of one phase, start + k·Stride for
// k < count, and the index of the first one within the phase.
func (a WindowAxis) locatePhase(phase int) (start, count, phaseIndex int) {
	phaseIndex = max(0, a.Padding-phase+a.Stride-1) / a.Stride
	start = phaseIndex*a.Stride + phase - a.Padding
	count = min(a.countPhaseElements()-phaseIndex, (a.InputSize-start+a.Stride-1)/a.Stride)
	return start, count, phaseIndex
}

// A phaseLayout stores a tile of padded images so that every tap of the window
// is a contiguous run. For each channel it has one row, which holds Stride²
// phases, each of imageCount planes of height×width. Outputs use the same
// planes, so output element p reads element p + getTapOffset(tap) of the row.
// The elements of a plane beyond the output's size are padding, and are
// computed but never copied out.
type phaseLayout struct {
	Window
	imageCount    int
	height, width int
	phaseStride   int // imageCount planes, and a margin for the last plane's taps
}

func newPhaseLayout(window Window, imageCount int) phaseLayout {
	sharedY, sharedX := window.Y.countSharedPadding(), window.X.countSharedPadding()
	l := phaseLayout{Window: window, imageCount: imageCount, height: window.Y.countPhaseElements() - sharedY, width: window.X.countPhaseElements() - sharedX}
	const alignment = 16
	l.phaseStride = ((imageCount*l.height+sharedY)*l.width + sharedX + 2*alignment - 1) / alignment * alignment
	return l
}

func (l *phaseLayout) countTaps() int { return l.Y.TapCount * l.X.TapCount }

// getRowLength returns the length of one channel of the input.
func (l *phaseLayout) getRowLength() int { return l.Y.Stride * l.X.Stride * l.phaseStride }

// getRunLength returns the number of elements up to the last output.
func (l *phaseLayout) getRunLength() int {
	return ((l.imageCount-1)*l.height+l.Y.OutputSize-1)*l.width + l.X.OutputSize
}

func (l *phaseLayout) getTapOffset(tap int) int {
	y, x := tap/l.X.TapCount*l.Y.Dilation, tap%l.X.TapCount*l.X.Dilation
	return (y%l.Y.Stride*l.X.Stride+x%l.X.Stride)*l.phaseStride + y/l.Y.Stride*l.width + x/l.X.Stride
}

// A copyDirection says whether a copy goes into the phase layout or out of it.
type copyDirection bool

const intoLayout, outOfLayout copyDirection = true, false

// copyInputs copies between packed, with a row for each channel, and input
// images in NCHW order. It leaves elements without a counterpart as they are.
func copyInputs[T kernel.Float](l *phaseLayout, direction copyDirection, packed, images Array[T]) {
	planeSize := l.Y.InputSize * l.X.InputSize
	for phase := range l.Y.Stride * l.X.Stride {
		y, rows, phaseY := l.Y.locatePhase(phase / l.X.Stride)
		x, cols, phaseX := l.X.locatePhase(phase % l.X.Stride)
		copyInDirection(direction, packed.Section(phase*l.phaseStride+phaseY*l.width+phaseX, 1, 1), images.Section(y*l.X.InputSize+x, 1, 1), [4]Axis{
			{packed.Rows, packed.RowStride, planeSize},
			{l.imageCount, l.height * l.width, packed.Rows * planeSize},
			{rows, l.width, l.Y.Stride * l.X.InputSize},
			{cols, 1, l.X.Stride},
		})
	}
}

// copyOutputs is copyInputs for output images.
func copyOutputs[T kernel.Float](l *phaseLayout, direction copyDirection, packed, images Array[T]) {
	planeSize := l.Y.OutputSize * l.X.OutputSize
	copyInDirection(direction, packed, images, [4]Axis{
		{packed.Rows, packed.RowStride, planeSize},
		{l.imageCount, l.height * l.width, packed.Rows * planeSize},
		{l.Y.OutputSize, l.width, l.X.OutputSize},
		{l.X.OutputSize, 1, 1},
	})
}

// copyInDirection takes axes whose DstStride is that of packed.
func copyInDirection[T kernel.Float](direction copyDirection, packed, images Array[T], axes [4]Axis) {
	if direction == intoLayout {
		CopyStrided(packed, images, axes[:]...)
		return
	}
	for i, axis := range axes {
		axes[i].DstStride, axes[i].SrcStride = axis.SrcStride, axis.DstStride
	}
	CopyStrided(images, packed, axes[:]...)
}

// An imageTiler cuts a batch of images into tiles that fit a core's cache, and
// the tiles into shards that run in parallel. On an accelerator there is one tile.
type imageTiler[T kernel.Float] struct {
	window                  Window
	imageCount, tileSize    int
	shardCount, scratchSize int
	deviceScratch           Array[T]
}

// newImageTiler reserves scratch memory for the given numbers of rows in the
// layouts of the input and of the output.
func newImageTiler[T kernel.Float](device *Device, window Window, imageCount, inputRows, outputRows int) imageTiler[T] {
	const minRunLength, maxShardCount = 768, 16
	t := imageTiler[T]{window: window, imageCount: imageCount, tileSize: imageCount}
	if device == nil {
		planeSize := window.Y.countPhaseElements() * window.X.countPhaseElements()
		t.tileSize = min((imageCount+1)/2, (minRunLength+planeSize-1)/planeSize)
	}
	layout := newPhaseLayout(window, t.tileSize)
	t.scratchSize = inputRows*layout.getRowLength() + outputRows*layout.phaseStride
	t.shardCount = min(maxShardCount, (imageCount+t.tileSize-1)/t.tileSize)
	if device != nil {
		t.deviceScratch = NewArray[T](device, 1, t.scratchSize)
	}
	return t
}

// An imageTile is the images from start up to end, with its scratch memory.
type imageTile[T kernel.Float] struct {
	phaseLayout
	start, end     int
	shard          int
	isFirstInShard bool
	hasPadding     bool // the previous tile had the same layout, and left its padding in the scratch memory
	unusedScratch  Array[T]
}

// takeScratch returns scratch memory of undefined contents.
func (t *imageTile[T]) takeScratch(rows, cols int) Array[T] {
	array := t.unusedScratch.Section(0, rows, cols)
	t.unusedScratch = t.unusedScratch.Section(rows*cols, 1, 1)
	return array
}

// packInputs returns the tile of images, one in each row, in the phase layout.
func (t *imageTile[T]) packInputs(images Array[T], channelCount int, padding T) Array[T] {
	packed := t.takeScratch(channelCount, t.getRowLength())
	if !t.hasPadding {
		Fill(packed, Constant(padding))
	}
	copyInputs(&t.phaseLayout, intoLayout, packed, images.RowRange(t.start, t.end))
	return packed
}

// packOutputs is packInputs for output images, with a padding of 0.
func (t *imageTile[T]) packOutputs(images Array[T], channelCount int) Array[T] {
	packed := t.takeScratch(channelCount, t.phaseStride)
	if !t.hasPadding {
		Fill(packed, Constant[T](0))
	}
	copyOutputs(&t.phaseLayout, intoLayout, packed, images.RowRange(t.start, t.end))
	return packed.ColRange(0, t.getRunLength())
}

// unpackInputs overwrites the tile of images, with 0 where no output reads.
func (t *imageTile[T]) unpackInputs(images, packed Array[T]) {
	images = images.RowRange(t.start, t.end)
	if t.height*t.Y.Stride < t.Y.Padding+t.Y.InputSize || t.width*t.X.Stride < t.X.Padding+t.X.InputSize {
		Fill(images, Constant[T](0))
	}
	copyInputs(&t.phaseLayout, outOfLayout, packed, images)
}

// getTap views the inputs that one tap contributes to the outputs.
func (t *imageTile[T]) getTap(packed Array[T], tap int) Array[T] {
	offset := t.getTapOffset(tap)
	return packed.ColRange(offset, offset+t.getRunLength())
}

func (t *imageTiler[T]) forEachTile(run func(tile *imageTile[T])) {
	tileCount := (t.imageCount + t.tileSize - 1) / t.tileSize
	parallel.For(t.shardCount, func(shard int) {
		memory := t.deviceScratch
		if memory.IsAbsent() {
			scratch := AcquireScratch[T](t.scratchSize)
			defer scratch.Release()
			memory = scratch.Array()
		}
		first, last := parallel.Split(tileCount, t.shardCount, shard)
		tile := new(imageTile[T])
		for index := first; index < last; index++ {
			start, end := index*t.tileSize, min(t.imageCount, (index+1)*t.tileSize)
			*tile = imageTile[T]{newPhaseLayout(t.window, end-start), start, end, shard, index == first, index > first && end-start == t.tileSize, memory}
			run(tile)
		}
	})
}
