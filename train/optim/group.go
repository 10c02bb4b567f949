package optim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// Group adjusts the settings for some weights. Gradient clipping still uses the norm over all weights.
type Group struct {
	Weights gorgonia.Nodes
	// LearningRateFactor multiplies the learning rate. The default is 1.
	LearningRateFactor float64
	// NoWeightDecay exempts the weights from AdamW's decay.
	NoWeightDecay bool
}

// A weightGroup is a Group with its coefficients for the current update.
type weightGroup struct {
	Group
	coefficients coefficients
}

// SetGroups replaces the optimiser's groups. Nodes that it does not update are ignored.
func (o *Optimizer[T]) SetGroups(groups []Group) error {
	if o == nil {
		return errors.New("the optimiser is nil")
	}
	clear(o.groups)
	for i, group := range groups {
		group.LearningRateFactor = cmp.Or(group.LearningRateFactor, 1)
		if rate := group.LearningRateFactor * o.settings.LearningRate; !(rate > 0 && rate <= maxLearningRate) {
			return fmt.Errorf("group %d: LearningRateFactor is %v, which gives no learning rate between 0 and %v", i+1, group.LearningRateFactor, maxLearningRate)
		}
		for j, node := range o.nodes {
			if slices.Contains(group.Weights, node) {
				o.groups[j] = &weightGroup{Group: group}
			}
		}
	}
	return nil
}

func (g *weightGroup) setCoefficients(c coefficients) {
	c.rate *= g.LearningRateFactor
	if c.decayFactor = 1 - (1-c.decayFactor)*g.LearningRateFactor; g.NoWeightDecay {
		c.decayFactor = 1
	}
	g.coefficients = c
}
