package distance

import (
	"cmp"
	"math"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/losses"
)

// GetLossOptions returns the options that a config sets.
func GetLossOptions(t configs.Transport) []losses.Option {
	options := []losses.Option{
		losses.WithValue(losses.Value(t.Value)), losses.WithGradient(losses.Gradient(t.Gradient)),
		losses.WithCost(losses.Cost(t.Cost)), losses.WithStorage(losses.Storage(t.Storage)),
	}
	addIf := func(isSet bool, option losses.Option) {
		if isSet {
			options = append(options, option)
		}
	}
	addIf(t.Epsilon != 0, losses.WithEpsilon(t.Epsilon))
	addIf(t.RobustEpsilon != 0, losses.WithRobustEpsilon(t.RobustEpsilon))
	addIf(t.RelativeEpsilon != 0, losses.WithRelativeEpsilon(t.RelativeEpsilon))
	addIf(t.MaxRelativeEpsilon != 0, losses.WithMaxRelativeEpsilon(t.MaxRelativeEpsilon))
	addIf(t.Tolerance != 0, losses.WithTolerance(t.Tolerance))
	addIf(t.MaxIterations != 0, losses.WithMaxIterations(t.MaxIterations))
	addIf(t.Iterations != 0, losses.WithIterations(t.Iterations))
	addIf(!isBalanced(t), losses.WithMarginalPenalties(cmp.Or(t.UnbalancedX, t.Unbalanced, math.Inf(1)), cmp.Or(t.UnbalancedY, t.Unbalanced, math.Inf(1))))
	return options
}

func isBalanced(t configs.Transport) bool {
	return cmp.Or(t.Unbalanced, t.UnbalancedX, t.UnbalancedY) == 0
}
