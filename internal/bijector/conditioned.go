package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// conditioned is a coupling or autoregressive layer. Its conditioner reads u: the
// input or, in the inverse, the output as the stages produce it.
//
// The layer gathers the coordinates into the conditioner's order, so that one
// kernel call transforms all the coordinates of a stage. Outside the inverse, one
// call transforms those of all stages.
type conditioned[T kernel.Float] struct {
	conditioner[T]
	unmerged   *ConditionerLayout
	merged     *mergedLayout[T] // nil in the inverse
	weightMask *weightMask[T]
	transform  scalarTransform[T]
	inverse    bool
	// The first identityCount coordinates in the order are not transformed.
	identityCount, transformedCount int

	rows savedRowOffsets
	// Rows to gather: the ordered state from a state, the output from Tile.Saved,
	// a state from the ordered state, and the masks from Tile.Saved.
	toOrdered, toOutput, fromOrdered, maskRows backend.RowIndices[T]
	hasMasks                                   bool
}

// savedRowOffsets holds the first row of each part of Tile.Saved, which begins
// with the conditions. Tile.Scratch holds the gradients in the same rows, and
// from transformSaved on is free.
type savedRowOffsets struct {
	u              int // the ordered state, which ends with logDetIn
	logDetIn       int
	logDerivatives int // one row for each transformed coordinate
	logDetOut      int
	v              int // the outputs of the transforms; in the inverse, rows of u
	ones, masks    int
	transformSaved int // follows the units of the dense layers
}

// NewConditioned returns a coupling or autoregressive layer, or its inverse.
//
// masks is nil, or has for each coordinate -1 or the index of a condition. For the
// points at which that condition is 0, the coordinate's transform is the identity.
func NewConditioned[T kernel.Float](batch Batch, layout *ConditionerLayout, masks []int, inverse bool) Bijector[T] {
	c := &conditioned[T]{unmerged: layout, inverse: inverse, transform: affineTransform[T]{inverse}, hasMasks: len(masks) > 0}
	c.ConditionerLayout, c.identityCount = layout, layout.stageOffsets[0]
	c.transformedCount = len(layout.order) - c.identityCount
	if layout.binCount > 0 {
		c.transform = splineTransform[T]{layout.binCount, inverse}
	}
	if c.weightMask = newWeightMask[T](batch.Device, layout); !inverse {
		c.merged = mergeStages[T](batch.Device, layout)
	}
	c.assignRows()
	c.buildIndices(batch.Device, masks)
	return c
}

func (c *conditioned[T]) assignRows() {
	rowCount := c.conditionCount
	reserveRows := func(count int) int {
		rowCount += count
		return rowCount - count
	}
	r := &c.rows
	r.u, r.logDetIn = reserveRows(len(c.order)), reserveRows(1)
	r.logDerivatives, r.logDetOut = reserveRows(c.transformedCount), reserveRows(1)
	if r.v = r.u + c.identityCount; !c.inverse {
		r.v = reserveRows(c.transformedCount)
	}
	if c.hasMasks {
		r.ones, r.masks = reserveRows(1), reserveRows(c.transformedCount)
	}
	c.firstRows = []int{0}
	for _, l := range c.layers[1:] {
		c.firstRows = append(c.firstRows, reserveRows(l.countUnits()))
	}
	r.transformSaved = rowCount
}

func (c *conditioned[T]) buildIndices(device *backend.Device, masks []int) {
	toOrdered := appendLogDetRow(c.order)
	toOutput := append(make([]int, len(c.order)), c.rows.logDetOut)
	var maskRows []int
	for position, coordinate := range c.order {
		if position < c.identityCount {
			toOutput[coordinate] = c.rows.u + position
			continue
		}
		toOutput[coordinate] = c.rows.v + position - c.identityCount
		if c.hasMasks && masks[coordinate] >= 0 {
			maskRows = append(maskRows, masks[coordinate])
		} else {
			maskRows = append(maskRows, c.rows.ones)
		}
	}
	c.toOrdered, c.fromOrdered = backend.NewRowIndices[T](device, toOrdered), backend.NewRowIndices[T](device, invertPermutation(toOrdered))
	c.toOutput, c.maskRows = backend.NewRowIndices[T](device, toOutput), backend.NewRowIndices[T](device, maskRows)
}

func (c *conditioned[T]) GetSizes() Sizes {
	maxUnitCount := 0
	for _, l := range c.layers {
		maxUnitCount = max(maxUnitCount, l.countUnits())
	}
	return Sizes{
		WeightCount: c.weightCount, ConditionCount: c.conditionCount,
		SavedRows:   c.rows.transformSaved + c.transformedCount*c.transform.countSavedRows(),
		ScratchRows: c.rows.transformSaved + countDenseScratchRows(maxUnitCount),
	}
}

func (c *conditioned[T]) SetWeights(weights backend.Array[T]) {
	c.weights, c.ConditionerLayout = weights, c.unmerged
	if c.merged == nil {
		return
	}
	if masked, ok := c.merged.maskWeights(weights, c.weightMask); ok {
		c.weights, c.ConditionerLayout = masked, c.merged.ConditionerLayout
	}
}

func (c *conditioned[T]) FinishGradient(dWeights, _ backend.Array[T]) {
	c.weightMask.clearMasked(dWeights)
}

func (c *conditioned[T]) Forward(t *Tile[T]) {
	if c.conditionCount > 0 {
		backend.Copy(t.Saved.RowRange(0, c.conditionCount), t.Conditions)
	}
	if c.hasMasks {
		backend.Fill(t.Saved.Row(c.rows.ones), backend.Constant[T](1))
		backend.GatherRows(t.Saved.RowRange(c.rows.masks, c.rows.masks+c.transformedCount), t.Saved, &c.maskRows)
	}
	backend.GatherRows(t.Saved.RowRange(c.rows.u, c.rows.logDetIn+1), t.In, &c.toOrdered)
	for stage := range c.countStages() {
		if c.computeStage(&t.Saved, stage); c.inverse {
			c.applyTransforms(t, c.getStageRange(stage))
		}
	}
	if !c.inverse {
		c.applyTransforms(t, indexRange{0, c.transformedCount})
	}
	backend.Reduce(backend.ReduceSum, t.Saved.Row(c.rows.logDetOut), t.Saved.RowRange(c.rows.logDetIn, c.rows.logDetOut))
	backend.GatherRows(t.Out, t.Saved, &c.toOutput)
}

func (c *conditioned[T]) Backward(t *Tile[T]) {
	dOrdered, dGiven := t.Scratch.RowRange(c.rows.u, c.rows.logDetIn+1), t.Scratch.RowRange(0, c.conditionCount)
	backend.GatherRows(dOrdered, t.DOut, &c.toOrdered)
	if c.conditionCount > 0 {
		fillZero(dGiven)
	}
	if !c.inverse {
		c.backpropagateTransforms(t, indexRange{0, c.transformedCount})
	}
	for stage := c.countStages() - 1; stage >= 0; stage-- {
		if c.inverse {
			c.backpropagateTransforms(t, c.getStageRange(stage))
		}
		c.backpropagateStage(&t.Scratch, &t.Saved, stage)
	}
	backend.GatherRows(t.DIn, dOrdered, &c.fromOrdered)
	if !t.DConditions.IsAbsent() {
		backend.Copy(t.DConditions, dGiven)
	}
	if !t.Gradient.IsAbsent() {
		c.computeWeightGradient(t, t.Scratch, t.Scratch.RowRange(c.rows.transformSaved, t.Scratch.Rows))
	}
}

// getStageRange returns a stage's range among the transformed coordinates.
func (c *conditioned[T]) getStageRange(stage int) indexRange {
	return indexRange{c.stageOffsets[stage] - c.identityCount, c.stageOffsets[stage+1] - c.identityCount}
}

// sliceCoordinateRows views the rows of a range of transformed coordinates, in a part of
// a that begins at firstRow and has groupSize rows for each.
func sliceCoordinateRows[T kernel.Float](a *backend.Array[T], firstRow, groupSize int, r indexRange) backend.Array[T] {
	return a.View((firstRow+r.lo*groupSize)*a.RowStride, (r.hi-r.lo)*groupSize, a.Cols, a.RowStride, 1)
}

func (c *conditioned[T]) sliceParameters(a *backend.Array[T], r indexRange) backend.Array[T] {
	return sliceCoordinateRows(a, c.firstRows[len(c.layers)-1], c.countParameters(), r)
}

// maskParameters zeroes the parameters in a, or their gradients, where the mask is 0.
func (c *conditioned[T]) maskParameters(t *Tile[T], a *backend.Array[T], r indexRange) {
	if c.hasMasks {
		backend.MaskGroup(sliceCoordinateRows(&t.Saved, c.rows.masks, 1, r), c.sliceParameters(a, r), c.countParameters())
	}
}

func (c *conditioned[T]) applyTransforms(t *Tile[T], r indexRange) {
	c.maskParameters(t, &t.Saved, r)
	c.transform.forward(
		sliceCoordinateRows(&t.Saved, c.rows.v, 1, r), sliceCoordinateRows(&t.Saved, c.rows.logDerivatives, 1, r),
		sliceCoordinateRows(&t.Saved, c.rows.u+c.identityCount, 1, r), c.sliceParameters(&t.Saved, r),
		sliceCoordinateRows(&t.Saved, c.rows.transformSaved, c.transform.countSavedRows(), r))
}

func (c *conditioned[T]) backpropagateTransforms(t *Tile[T], r indexRange) {
	c.transform.backward(
		sliceCoordinateRows(&t.Scratch, c.rows.u+c.identityCount, 1, r), c.sliceParameters(&t.Scratch, r),
		t.Scratch.Row(c.rows.logDetIn).Broadcast(r.hi-r.lo, t.In.Cols),
		sliceCoordinateRows(&t.Saved, c.rows.u+c.identityCount, 1, r), c.sliceParameters(&t.Saved, r),
		sliceCoordinateRows(&t.Saved, c.rows.transformSaved, c.transform.countSavedRows(), r))
	c.maskParameters(t, &t.Scratch, r)
}
