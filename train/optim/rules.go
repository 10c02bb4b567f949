package optim

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A rule is the arithmetic of one kind of optimiser.
type rule[T kernel.Float] struct {
	bufferNames []string // of the state kept for each element of the weights
	unusedKeys  []string // YAML keys that the rule ignores
	update      func(weights, grad backend.Array[T], buffers ruleBuffers[T], s *Settings, c *coefficients)
}

// ruleBuffers is in the order of bufferNames.
type ruleBuffers[T kernel.Float] [2]backend.Array[T]

func listRules[T kernel.Float]() map[Kind]rule[T] {
	moments := []string{"mean", "square"}
	return map[Kind]rule[T]{
		SGD:   {[]string{"velocity"}, []string{"beta1", "beta2", "epsilon", "weight_decay"}, applySGD[T]},
		Adam:  {moments, []string{"momentum", "weight_decay"}, applyAdam[T]},
		AdamW: {moments, []string{"momentum"}, applyAdam[T]},
	}
}

// coefficients are the numbers that all weights share in update t, from 1.
type coefficients struct {
	rate          float64
	clipFactor    float64 // the factor on the gradient
	decayFactor   float64 // the factor on the weights
	meanBias      float64 // 1 − β₁ᵗ
	rootBias      float64 // √(1 − β₂ᵗ)
	averageWeight float64 // the coefficient of the new weights in their unbiased moving average
}

func (s Settings) computeCoefficients(t int, rate, norm float64) coefficients {
	bias := func(decay float64) float64 { return 1 - math.Pow(decay, float64(t)) }
	c := coefficients{
		rate: rate, clipFactor: 1, decayFactor: 1,
		meanBias: bias(s.Beta1), rootBias: math.Sqrt(bias(s.Beta2)), averageWeight: (1 - s.Average) / bias(s.Average),
	}
	if s.ClipNorm > 0 && norm > s.ClipNorm {
		c.clipFactor = s.ClipNorm / norm
	}
	if s.Kind == AdamW {
		c.decayFactor -= rate * s.WeightDecay
	}
	return c
}

// applySGD sets v ← μv + g and w ← w − rate·v.
func applySGD[T kernel.Float](weights, grad backend.Array[T], buffers ruleBuffers[T], s *Settings, c *coefficients) {
	backend.Momentum(weights, buffers[0], grad, toScalar[T](c.clipFactor), toScalar[T](s.Momentum), toScalar[T](c.rate))
}

// applyAdam sets m ← β₁m + (1−β₁)g, v ← β₂v + (1−β₂)g² and
// w ← decayFactor·w − rate·m̂/(√v̂ + ε), with the bias corrections of m̂ and v̂ folded
// into the rate and ε.
func applyAdam[T kernel.Float](weights, grad backend.Array[T], buffers ruleBuffers[T], s *Settings, c *coefficients) {
	backend.Adam(weights, buffers[0], buffers[1], grad,
		toScalar[T](c.clipFactor), toScalar[T](1-s.Beta1), toScalar[T](1-s.Beta2),
		toScalar[T](c.rate*c.rootBias/c.meanBias), toScalar[T](s.Epsilon*c.rootBias), toScalar[T](c.decayFactor))
}

func toScalar[T kernel.Float](x float64) backend.Scalar[T] { return backend.Constant(T(x)) }
