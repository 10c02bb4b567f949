package bijector

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

type indexRange struct{ lo, hi int }

// listMaskedRanges returns the weights that no stage reads, but that the layout
// would read with each runLength consecutive stages merged.
func (c *ConditionerLayout) listMaskedRanges(runLength int) (ranges []indexRange) {
	for i := 1; i < len(c.layers); i++ {
		l, previous := &c.layers[i], &c.layers[i-1]
		for stage := range c.countStages() {
			runEnd := min(c.countStages(), (stage/runLength+1)*runLength)
			lo, hi := previous.unitOffsets[stage+1], previous.unitOffsets[runEnd]
			for unit := l.unitOffsets[stage]; lo < hi && unit < l.unitOffsets[stage+1]; unit++ {
				rowOffset := l.matrixOffset + unit*previous.countUnits()
				ranges = append(ranges, indexRange{rowOffset + lo, rowOffset + hi})
			}
		}
	}
	return ranges
}

// A weightMask is the autoregressive mask of a layout: the weights that no stage reads.
type weightMask[T kernel.Float] struct {
	ranges []indexRange
	isRead backend.Array[T] // on an accelerator, 1 or 0 for each weight; absent if there are no ranges
}

func newWeightMask[T kernel.Float](device *backend.Device, layout *ConditionerLayout) *weightMask[T] {
	m := &weightMask[T]{ranges: layout.listMaskedRanges(layout.countStages())}
	if device != nil && len(m.ranges) > 0 {
		isRead := slices.Repeat([]T{1}, layout.weightCount)
		m.clearMasked(backend.FromVector(isRead))
		m.isRead = backend.NewArray[T](device, 1, len(isRead))
		m.isRead.Upload(isRead)
	}
	return m
}

// clearMasked zeroes the masked entries of the weights or of their gradient.
func (m *weightMask[T]) clearMasked(weights backend.Array[T]) {
	if !m.isRead.IsAbsent() {
		m.copyUnmasked(weights, weights)
	} else if len(m.ranges) > 0 {
		values := weights.Slice()
		for _, r := range m.ranges {
			clear(values[r.lo:r.hi])
		}
	}
}

// copyUnmasked sets dst to src with the masked entries zeroed, on an accelerator.
func (m *weightMask[T]) copyUnmasked(dst, src backend.Array[T]) {
	backend.ReLUBackward(dst, m.isRead, src)
}
