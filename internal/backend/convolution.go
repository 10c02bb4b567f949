package backend

import "github.com/sinkflow/sinkflow/internal/kernel"

// A Convolution is a 2-D cross-correlation and its two gradients. In the phase
// layout each tap is one matrix product, so no patch matrix is built.
//
// Images are arrays with one CHW image in each row. A filter has a row for each
// output channel, in (input channel, y, x) order.
type Convolution[T kernel.Float] struct {
	tiler                         imageTiler[T]
	inputChannels, outputChannels int
	// shardGradients has a row for each shard, in (y, output channel, x, input
	// channel) order, and a last row for their sum.
	shardGradients Array[T]
	device         *Device
}

// NewConvolution plans a convolution of imageCount images on the device.
func NewConvolution[T kernel.Float](device *Device, window Window, imageCount, inputChannels, outputChannels int) *Convolution[T] {
	tiler := newImageTiler[T](device, window, imageCount, 2*inputChannels, outputChannels)
	return &Convolution[T]{tiler: tiler, inputChannels: inputChannels, outputChannels: outputChannels, device: device}
}

// getTapWeights views one tap of the filter as output×input channels.
func (c *Convolution[T]) getTapWeights(filter Array[T], tap, tapCount int) Array[T] {
	return filter.View(tap, c.outputChannels, c.inputChannels, c.inputChannels*tapCount, tapCount)
}

// Forward sets y to the convolution of x. Of the options it applies Bias, a
// column with one element for each output channel, and ReLU.
func (c *Convolution[T]) Forward(y, x, filter Array[T], options MatMulOptions[T]) {
	c.tiler.forEachTile(func(t *imageTile[T]) {
		inputs := t.packInputs(x, c.inputChannels, 0)
		outputs := t.takeScratch(c.outputChannels, t.phaseStride).ColRange(0, t.getRunLength())
		for tap := range t.countTaps() {
			tapOptions := MatMulOptions[T]{Accumulate: tap > 0, ReLU: options.ReLU && tap == t.countTaps()-1}
			if tap == 0 {
				tapOptions.Bias = options.Bias
			}
			MatMul(outputs, c.getTapWeights(filter, tap, t.countTaps()), t.getTap(inputs, tap), tapOptions)
		}
		copyOutputs(&t.phaseLayout, outOfLayout, outputs, y.RowRange(t.start, t.end))
	})
}

// BackwardInput sets dx to the gradient in x. Unless mask is absent, dx is 0
// where mask is not positive.
func (c *Convolution[T]) BackwardInput(dx, dy, filter, mask Array[T]) {
	c.tiler.forEachTile(func(t *imageTile[T]) {
		outputs, inputs := t.packOutputs(dy, c.outputChannels), t.takeScratch(c.inputChannels, t.getRowLength())
		Fill(inputs, Constant[T](0))
		for tap := range t.countTaps() {
			MatMul(t.getTap(inputs, tap), c.getTapWeights(filter, tap, t.countTaps()).Transposed(), outputs, MatMulOptions[T]{Accumulate: true})
		}
		t.unpackInputs(dx, inputs)
		if !mask.IsAbsent() {
			ReLUBackward(dx.RowRange(t.start, t.end), mask.RowRange(t.start, t.end), dx.RowRange(t.start, t.end))
		}
	})
}

// BackwardFilter sets dFilter to the gradient in the filter.
func (c *Convolution[T]) BackwardFilter(dFilter, dy, x Array[T]) {
	window, shardCount := c.tiler.window, c.tiler.shardCount
	rowWidth := window.X.TapCount * c.inputChannels
	if c.shardGradients.IsAbsent() {
		c.shardGradients = NewArray[T](c.device, shardCount+1, dFilter.Size())
	}
	// With channels innermost, adjacent taps of a row are adjacent in memory, and
	// one product serves them all.
	tapsPerProduct := 1
	if window.X.Stride == 1 && window.X.Dilation == 1 {
		tapsPerProduct = window.X.TapCount
	}
	c.tiler.forEachTile(func(t *imageTile[T]) {
		outputs, inputs := t.packOutputs(dy, c.outputChannels), t.packInputs(x, c.inputChannels, 0)
		channelsLast := t.takeScratch(inputs.Cols, inputs.Rows)
		Copy(channelsLast, inputs.Transposed())
		for tap := 0; tap < t.countTaps(); tap += tapsPerProduct {
			offset := tap/window.X.TapCount*c.outputChannels*rowWidth + tap%window.X.TapCount*c.inputChannels
			gradient := c.shardGradients.Row(t.shard).View(offset, c.outputChannels, tapsPerProduct*c.inputChannels, rowWidth, 1)
			patches := channelsLast.View(t.getTapOffset(tap)*c.inputChannels, outputs.Cols, gradient.Cols, c.inputChannels, 1)
			MatMul(gradient, outputs, patches, MatMulOptions[T]{Accumulate: !t.isFirstInShard})
		}
	})
	total, tapCount := c.shardGradients.Row(shardCount), window.Y.TapCount*window.X.TapCount
	Reduce(ReduceSum, total, c.shardGradients.RowRange(0, shardCount))
	CopyStrided(dFilter, total,
		Axis{c.outputChannels, c.inputChannels * tapCount, rowWidth},
		Axis{window.Y.TapCount, window.X.TapCount, c.outputChannels * rowWidth},
		Axis{window.X.TapCount, 1, c.inputChannels},
		Axis{c.inputChannels, tapCount, 1})
}
