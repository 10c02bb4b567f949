package bijector

import (
	"math"
	"math/rand/v2"
)

// A ConditionerLayout describes a coupling or autoregressive layer: a ReLU
// network, the conditioner, and the scalar transforms whose parameters it computes.
//
// The layer runs in stages. A stage computes further units of every dense layer
// from the units of the previous dense layer that exist so far, and then
// transforms its own coordinates. So no unit is computed twice, in either
// direction, and the weights that an autoregressive mask would zero are not read.
type ConditionerLayout struct {
	order []int // the coordinates, in the order in which the conditioner reads them
	// Stage s transforms order[stageOffsets[s]:stageOffsets[s+1]]. The coordinates
	// before the first stage are unchanged.
	stageOffsets   []int
	conditionCount int
	binCount       int // 0 for affine transforms
	// layers runs from the inputs (conditions, then coordinates) through the
	// hidden layers to the parameters of the transforms.
	layers      []denseLayer
	weightCount int
}

type denseLayer struct {
	// Stage s computes the units from unitOffsets[s] up to unitOffsets[s+1].
	unitOffsets []int
	// matrixOffset and biasOffset are indices into the weights.
	matrixOffset, biasOffset int
}

func (l *denseLayer) countUnits() int { return l.unitOffsets[len(l.unitOffsets)-1] }

// NewConditionerLayout returns the layout whose stage s transforms
// order[stageOffsets[s]:stageOffsets[s+1]], given the coordinates before them.
func NewConditionerLayout(order, stageOffsets []int, conditionCount int, hiddenWidths []int, binCount int) *ConditionerLayout {
	c := &ConditionerLayout{order: order, stageOffsets: stageOffsets, conditionCount: conditionCount, binCount: binCount}
	c.addLayer(func(stage int) int { return conditionCount + stageOffsets[stage] })

	// A stage gets hidden units in proportion to the inputs that it is the first
	// to read, but the first stage, with all the conditions, gets at most half.
	laterParts := c.countStages() - 1
	firstParts := min(conditionCount+stageOffsets[0], max(1, laterParts))
	if partCount := firstParts + laterParts; partCount > 0 {
		for _, width := range hiddenWidths {
			c.addLayer(func(stage int) int { return divideRoundingUp(width*(firstParts+stage), partCount) })
		}
	}
	c.addLayer(func(stage int) int { return (stageOffsets[stage+1] - stageOffsets[0]) * c.countParameters() })
	return c
}

func (c *ConditionerLayout) addLayer(countUnitsAfter func(stage int) int) {
	l := denseLayer{unitOffsets: []int{0}, matrixOffset: c.weightCount}
	for stage := range c.countStages() {
		l.unitOffsets = append(l.unitOffsets, countUnitsAfter(stage))
	}
	if len(c.layers) > 0 {
		l.biasOffset = l.matrixOffset + l.countUnits()*c.layers[len(c.layers)-1].countUnits()
		c.weightCount = l.biasOffset + l.countUnits()
	}
	c.layers = append(c.layers, l)
}

func (c *ConditionerLayout) countStages() int { return len(c.stageOffsets) - 1 }

// countParameters returns the parameter count of one coordinate's transform.
func (c *ConditionerLayout) countParameters() int {
	if c.binCount == 0 {
		return 2
	}
	return 3*c.binCount - 1
}

// CountWeights returns the weight count: for each dense layer, a row-major
// matrix and then the biases.
func (c *ConditionerLayout) CountWeights() int { return c.weightCount }

// InitWeights draws the weights of the hidden layers. Those of the output layer
// stay zero, which makes every transform the identity.
func (c *ConditionerLayout) InitWeights(weights []float64, rng *rand.Rand) {
	for i := 1; i < len(c.layers)-1; i++ {
		l, previous := &c.layers[i], &c.layers[i-1]
		for stage := range c.countStages() {
			inputCount := previous.unitOffsets[stage+1]
			drawWeight := func() float64 { return (2*rng.Float64() - 1) / math.Sqrt(float64(inputCount)) }
			for unit := l.unitOffsets[stage]; unit < l.unitOffsets[stage+1]; unit++ {
				for j := range inputCount {
					weights[l.matrixOffset+unit*previous.countUnits()+j] = drawWeight()
				}
				weights[l.biasOffset+unit] = drawWeight()
			}
		}
	}
}
