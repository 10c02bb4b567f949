package transport

import (
	"sync"
	"unsafe"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

func roundUp(value, multiple int) int { return (value + multiple - 1) / multiple * multiple }

// A deviceBuffer is device memory, or host memory that the device can access. It
// belongs to one queue, and only grows.
type deviceBuffer[E kernel.Float] struct {
	host     []E // nil unless mapped
	address  uint64
	capacity int
}

// reserve provides length elements of device memory, with unspecified contents.
func (b *deviceBuffer[E]) reserve(queue backend.PairwiseQueue, length int) {
	if b.freeIfTooSmall(queue, length) {
		b.address = queue.Allocate(length * kernel.Size[E]())
	}
}

// reserveMapped is reserve for mapped memory. The result is valid while queue is reachable.
func (b *deviceBuffer[E]) reserveMapped(queue backend.PairwiseQueue, length int) []E {
	if b.freeIfTooSmall(queue, length) {
		var bytes []byte
		bytes, b.address = queue.AllocateMapped(length * kernel.Size[E]())
		b.host = unsafe.Slice((*E)(unsafe.Pointer(&bytes[0])), length)
	}
	return b.host[:length]
}

// freeIfTooSmall frees the buffer if it is shorter than length, and reports whether it has no memory.
func (b *deviceBuffer[E]) freeIfTooSmall(queue backend.PairwiseQueue, length int) bool {
	if b.address != 0 && b.capacity >= length {
		return false
	}
	if b.address != 0 {
		queue.Free(b.address)
	}
	b.capacity = length
	return true
}

// copyFrom queues the copy of the first length elements of src.
func (b *deviceBuffer[E]) copyFrom(queue backend.PairwiseQueue, src *deviceBuffer[E], length int) {
	b.reserve(queue, length)
	queue.Copy(b.address, src.address, length*kernel.Size[E]())
}

// view returns the matrix that starts offset elements into the buffer.
func (b *deviceBuffer[E]) view(offset, rowStride int) backend.Operand {
	return backend.Operand{Address: b.address + uint64(offset*kernel.Size[E]()), RowStride: rowStride, ColStride: 1}
}

// A deviceMatrix is a matrix on the device with its host staging area, padded with zeros.
type deviceMatrix[K kernel.Float] struct {
	deviceBuffer[K]
	staging deviceBuffer[K]
	stride  int
}

// upload calls fillRow for each of the rowCount rows, possibly concurrently, pads
// the matrix to paddedRowCount×stride, and queues the copy. A product may read one
// tile past the last row.
func (m *deviceMatrix[K]) upload(queue backend.PairwiseQueue, rowCount, colCount, paddedRowCount, stride int, fillRow func(dst []K, row int)) {
	host := m.staging.reserveMapped(queue, paddedRowCount*stride+backend.PairTileSize)
	forEachRowRange(rowCount, stride, func(_, start, end int) {
		for row := start; row < end; row++ {
			dst := host[row*stride:][:stride]
			fillRow(dst[:colCount], row)
			clear(dst[colCount:])
		}
	})
	clear(host[rowCount*stride:])
	m.stride = stride
	m.copyFrom(queue, &m.staging, len(host))
}

// uploadMatrix is upload for the rows of src.
func (m *deviceMatrix[K]) uploadMatrix(queue backend.PairwiseQueue, src kernel.Matrix[float64], paddedRowCount, stride int) {
	m.upload(queue, src.Rows, src.Cols, paddedRowCount, stride, func(dst []K, row int) { kernel.Convert(dst, src.Row(row)) })
}

// A deviceMeasure holds the support of a measure on the device, relative to its origin.
type deviceMeasure[K kernel.Float] struct {
	*measure
	count, paddedCount int
	maxSquaredNorm     float64

	queue        backend.PairwiseQueue
	err          error
	rows         deviceMatrix[K] // a row for each point
	coordinates  deviceBuffer[K] // the transpose of rows
	hostNorms    []float64       // squared
	squaredNorms deviceMatrix[K] // only for points of at least minTensorCoreDimension
}

// A deviceFactory creates the geometries of one accelerator and precision.
type deviceFactory[K kernel.Float] struct {
	accelerator backend.PairwiseAccelerator
	options     *Options
	// newMatrixCost is nil unless the costs are a matrix.
	newMatrixCost func(x, y *measure) costSource[K]

	mutex    sync.Mutex
	measures map[*measure]*deviceMeasure[K]
}

func newDeviceFactory[T, K kernel.Float](s *Solver[T]) geometryFactory {
	f := &deviceFactory[K]{accelerator: s.Accelerator, options: &s.Options, measures: map[*measure]*deviceMeasure[K]{}}
	if s.Cost == MatrixCost {
		f.newMatrixCost = matrixFactory[T, K]{&s.costs}.newCost
	}
	return f
}

func (f *deviceFactory[K]) getMeasure(m *measure) *deviceMeasure[K] {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.measures[m] == nil {
		f.measures[m] = &deviceMeasure[K]{measure: m, queue: f.accelerator.NewPairwiseQueue()}
	}
	return f.measures[m]
}

func (f *deviceFactory[K]) loadMeasure(source *measure) {
	m := f.getMeasure(source)
	m.count = len(m.supportIndices)
	m.paddedCount = roundUp(m.count, backend.PairTileSize)
	if f.newMatrixCost != nil {
		return
	}
	m.queue.ClearError()
	m.hostNorms = resize(m.hostNorms, m.count)
	stride := roundUp(m.dimension, backend.PairDepthStep)
	m.rows.upload(m.queue, m.count, m.dimension, m.paddedCount, stride, func(dst []K, i int) {
		point := m.getPoint(m.supportIndices[i])
		convertDifference(dst, point, m.origin)
		m.hostNorms[i] = computeSquaredDistance(point, m.origin)
	})
	m.coordinates.reserve(m.queue, stride*m.paddedCount)
	m.queue.Transpose(kernel.Size[K](), m.coordinates.view(0, m.paddedCount), m.rows.view(0, stride), m.paddedCount, stride)
	if m.dimension >= minTensorCoreDimension {
		m.maxSquaredNorm = kernel.Max(m.hostNorms)
		m.squaredNorms.uploadMatrix(m.queue, kernel.NewMatrix(m.hostNorms, 1, m.count), 1, m.paddedCount)
	}
	m.err = m.queue.Synchronize()
}

func (f *deviceFactory[K]) newGeometry(x, y *measure, streamed bool) geometry {
	g := &deviceGeometry[K]{
		queue: f.accelerator.NewPairwiseQueue(), options: f.options, streamed: streamed,
		scratchBytes: f.accelerator.GetMemoryBytes() / scratchMemoryDivisor,
	}
	g.sides[rowSide].deviceMeasure, g.sides[columnSide].deviceMeasure = f.getMeasure(x), f.getMeasure(y)
	if f.newMatrixCost != nil {
		g.matrixCost = f.newMatrixCost(x, y)
	} else {
		g.isEuclidean = !getCostDefinition(f.options.Cost).isSquaredDistance
	}
	return g
}
