package nn

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/annotation"
	"github.com/sinkflow/sinkflow/internal/random"
)

// NewDropout returns the layer that, in a training step, zeroes each element
// with the given probability and divides the others by 1 − probability. Its mask
// derives from the run's seed and the step. Otherwise it is the identity.
func NewDropout(probability float64) Layer {
	return func(x *gorgonia.Node) (*gorgonia.Node, error) {
		return buildNodes("dropout", gorgonia.Nodes{x}, func() *gorgonia.Node {
			require(probability >= 0 && probability < 1, "the probability is %v, but must be at least 0 and below 1", probability)
			require(x.Dims() > 0 && isFloat(x), "expected a float tensor, not %v", x.Type())
			name, mask := newUniqueName(x.Graph(), "dropout/mask"), tensor.New(tensor.Of(x.Dtype()), tensor.WithShape(x.Shape()...))
			keepAll := func() { fillTensor(mask, func(int) float64 { return 1 }) }
			keepAll()
			threshold, factors := uint64(probability*(1<<32)), [2]float64{1 / (1 - probability), 0}
			drawMask := func(seed uint64, batchIndex int) {
				key := random.New(seed, name, batchIndex).Uint64()
				// The difference has its top bit set if the 32-bit draw is below threshold.
				fillTensor(mask, func(i int) float64 { return factors[(random.SplitMix64(key+uint64(i))>>32-threshold)>>63] })
			}
			return must(gorgonia.HadamardProd(x, newInput(x.Graph(), name, mask, annotation.Annotation{EnterTraining: drawMask, EnterInference: keepAll})))
		})
	}
}

func isFloat(x *gorgonia.Node) bool {
	return x.Dtype() == tensor.Float32 || x.Dtype() == tensor.Float64
}
