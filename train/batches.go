package train

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// A batchSource is the rows of one Batch and the memory of its node, all as bytes.
type batchSource struct {
	training, heldOut, batch []byte
	rowSize                  int
}

// A dataset is the sources that share their row indices.
type dataset struct {
	name                      string
	rowCount, heldOutRowCount int
	sources                   []batchSource
	shuffle                   *shuffle
	rowIndices                []int // of the current batch
}

// A batcher selects the rows of each batch and copies them to a task's nodes.
type batcher struct {
	datasets []*dataset // with gather, the first is its data set
	gather   func(step int, rows []int) error
}

func newBatcher(task Task, settings Settings) (*batcher, error) {
	b := &batcher{gather: task.Gather}
	if task.Gather != nil {
		b.datasets = []*dataset{{rowCount: task.Rows, rowIndices: make([]int, settings.Train.BatchSize)}}
	}
	for _, batch := range task.Batches {
		if err := b.addBatch(batch, settings.Train.BatchSize); err != nil {
			return nil, fmt.Errorf("batch %q: %w", batch.Node.Name(), err)
		}
	}
	for _, d := range b.datasets {
		d.shuffle = newShuffle(settings.Seed, d.name, d.rowCount)
	}
	return b, nil
}

func (b *batcher) addBatch(batch Batch, batchSize int) (err error) {
	shape := batch.Node.Shape()
	if len(shape) == 0 || shape.TotalSize() == 0 || batch.Dataset == "" && shape[0] != batchSize {
		return fmt.Errorf("the node has shape %v, but train.batch_size is %d", shape, batchSize)
	}
	t := batchSource{rowSize: shape.TotalSize() / shape[0] * int(batch.Node.Dtype().Size())}
	if t.training, err = getRowBytes(batch.Node, batch.Data); err != nil {
		return err
	}
	if batch.HeldOut != nil {
		if t.heldOut, err = getRowBytes(batch.Node, batch.HeldOut); err != nil {
			return fmt.Errorf("HeldOut: %w", err)
		}
	}
	rowCount, heldOutRowCount := len(t.training)/t.rowSize, len(t.heldOut)/t.rowSize
	index := slices.IndexFunc(b.datasets, func(d *dataset) bool { return d.name == batch.Dataset })
	if index < 0 {
		index = len(b.datasets)
		b.datasets = append(b.datasets, &dataset{name: batch.Dataset, rowCount: rowCount, heldOutRowCount: heldOutRowCount, rowIndices: make([]int, shape[0])})
	}
	d := b.datasets[index]
	switch {
	case rowCount != d.rowCount:
		return fmt.Errorf("the data has %d rows, but other data has %d; give unrelated data another Dataset name", rowCount, d.rowCount)
	case heldOutRowCount != d.heldOutRowCount:
		return fmt.Errorf("HeldOut has %d rows, but that of other data has %d", heldOutRowCount, d.heldOutRowCount)
	case shape[0] != len(d.rowIndices):
		return fmt.Errorf("the node has shape %v, but data set %q has batch size %d", shape, d.name, len(d.rowIndices))
	}
	value := tensor.New(tensor.Of(batch.Node.Dtype()), tensor.WithShape(shape...))
	t.batch = value.Raw
	d.sources = append(d.sources, t)
	return gorgonia.Let(batch.Node, value)
}

// getRowBytes returns the memory of source, which must hold complete rows of node.
func getRowBytes(node *gorgonia.Node, source any) ([]byte, error) {
	shape := node.Shape()
	rowLength := shape.TotalSize() / shape[0]
	if dense, ok := source.(*tensor.Dense); ok && dense != nil && dense.Dims() > 0 {
		if dense.Size() != dense.Shape()[0]*rowLength || dense.DataOrder().IsColMajor() {
			return nil, fmt.Errorf("the data (shape %v) must be row-major, with rows like the node's (shape %v)", dense.Shape(), shape)
		}
		source = dense.Materialize().Data()
	}
	data, dtype := getBytesAndDtype(source)
	if dtype != node.Dtype() {
		return nil, fmt.Errorf("the node is %v, but the data is %T", node.Dtype(), source)
	}
	if length := len(data) / int(dtype.Size()); length == 0 || length%rowLength != 0 {
		return nil, fmt.Errorf("the data has %d numbers, which is not one or more rows of %d", length, rowLength)
	}
	return data, nil
}

func getBytesAndDtype(slice any) ([]byte, tensor.Dtype) {
	switch slice := slice.(type) {
	case []float32:
		return reinterpretAsBytes(slice), tensor.Float32
	case []float64:
		return reinterpretAsBytes(slice), tensor.Float64
	case []int:
		return reinterpretAsBytes(slice), tensor.Int
	}
	return nil, tensor.Dtype{}
}

func reinterpretAsBytes[E any](slice []E) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(slice))), len(slice)*int(unsafe.Sizeof(slice[0])))
}

// loadTrainingBatch sets the nodes to the batch with the given index, which belongs to step.
func (b *batcher) loadTrainingBatch(step, batchIndex int) error {
	for _, d := range b.datasets {
		d.shuffle.fillBatch(d.rowIndices, batchIndex)
		for _, t := range d.sources {
			t.copyRows(t.training, d.rowIndices)
		}
	}
	if b.gather == nil {
		return nil
	}
	return b.gather(step, b.datasets[0].rowIndices)
}

// loadHeldOutBatch sets the nodes to consecutive held-out rows, which wrap around at their end.
func (b *batcher) loadHeldOutBatch(batchIndex int) {
	for _, d := range b.datasets {
		for i := range d.rowIndices {
			d.rowIndices[i] = (batchIndex*len(d.rowIndices) + i) % d.heldOutRowCount
		}
		for _, t := range d.sources {
			t.copyRows(t.heldOut, d.rowIndices)
		}
	}
}

func (t batchSource) copyRows(source []byte, rowIndices []int) {
	for i, row := range rowIndices {
		copy(t.batch[i*t.rowSize:], source[row*t.rowSize:][:t.rowSize])
	}
}

// computeFingerprint describes the data. Checkpoints store this text, so its form must not change.
func (b *batcher) computeFingerprint() string {
	datasets := b.datasets
	if len(datasets) == 0 {
		datasets = []*dataset{{}}
	}
	var descriptions []string
	for _, d := range datasets {
		var checksum uint32
		for _, t := range d.sources {
			for _, rows := range [][]byte{t.training, t.heldOut} {
				checksum = crc32.Update(checksum, crc32.MakeTable(crc32.Castagnoli), rows)
			}
		}
		descriptions = append(descriptions, fmt.Sprintf("%d rows with checksum %08x", d.rowCount, checksum))
	}
	return strings.Join(descriptions, " and ")
}
