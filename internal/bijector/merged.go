package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A mergedLayout joins runs of stages, so that the matrix products are large
// enough to be fast. It reads some weights that the autoregressive mask excludes,
// and so is the same layer only where those are zero. It cannot invert the layer,
// because there a stage depends on the transforms of the previous one.
//
// The CPU merges a few stages, and checks that those weights are zero, as training
// leaves them. An accelerator merges all stages, and masks a copy of the weights.
type mergedLayout[T kernel.Float] struct {
	*ConditionerLayout
	maskedRanges  []indexRange     // the masked weights that it reads
	maskedWeights backend.Array[T] // on an accelerator, if there are any such ranges
}

// mergeStages returns nil if the stages are large enough as they are.
func mergeStages[T kernel.Float](device *backend.Device, exact *ConditionerLayout) *mergedLayout[T] {
	const minUnitCount = 6 // the rows of kernel.MatMul's register tile
	stageCount, runLength := exact.countStages(), 1
	for _, l := range exact.layers[1:] {
		runLength = max(runLength, divideRoundingUp(minUnitCount*stageCount, l.countUnits()))
	}
	if device != nil || runLength > stageCount {
		runLength = stageCount
	}
	if runLength == 1 {
		return nil
	}
	mergeOffsets := func(offsets []int) (merged []int) {
		for stage := 0; stage < stageCount; stage += runLength {
			merged = append(merged, offsets[stage])
		}
		return append(merged, offsets[stageCount])
	}
	m := &mergedLayout[T]{ConditionerLayout: new(*exact), maskedRanges: exact.listMaskedRanges(runLength)}
	m.stageOffsets, m.layers = mergeOffsets(exact.stageOffsets), nil
	for _, l := range exact.layers {
		l.unitOffsets = mergeOffsets(l.unitOffsets)
		m.layers = append(m.layers, l)
	}
	if device != nil && len(m.maskedRanges) > 0 {
		m.maskedWeights = backend.NewArray[T](device, 1, m.weightCount)
	}
	return m
}

// maskWeights returns weights with which the layout equals the exact one, if it can.
func (m *mergedLayout[T]) maskWeights(weights backend.Array[T], mask *weightMask[T]) (masked backend.Array[T], ok bool) {
	if len(m.maskedRanges) == 0 {
		return weights, true
	}
	if weights.Device() != nil {
		mask.copyUnmasked(m.maskedWeights, weights)
		return m.maskedWeights, true
	}
	values := weights.Slice()
	for _, r := range m.maskedRanges {
		for _, w := range values[r.lo:r.hi] {
			if w != 0 {
				return weights, false
			}
		}
	}
	return weights, true
}
