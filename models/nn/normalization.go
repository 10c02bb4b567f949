package nn

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/annotation"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/op"
)

// PyTorch's defaults.
const (
	varianceEpsilon    = 1e-5
	statisticsMomentum = 0.1
)

// NewLayerNorm returns y = (x − mean)/√(variance + 10⁻⁵)·NAME.weight + NAME.bias,
// with the moments taken over the last axis (Ba, Kiros and Hinton, 2016).
func NewLayerNorm(p *Parameters, name string, width int) Layer {
	weight := p.declareWeight(name+".weight", newConstantInitializer(1), width)
	bias := p.declareWeight(name+".bias", newConstantInitializer(0), width)
	return func(x *gorgonia.Node) (*gorgonia.Node, error) {
		return buildNodes(name, gorgonia.Nodes{x}, func() *gorgonia.Node {
			w, rows := weight.bindTo(x), flattenRows(x, width)
			y := applyAlongAxis(gorgonia.BroadcastSub, rows, computeMeans(rows, 0), 0)
			y = applyAlongAxis(gorgonia.BroadcastHadamardDiv, y, computeStandardDeviation(computeMeans(must(gorgonia.Square(y)), 0)), 0)
			y = applyAlongAxis(gorgonia.BroadcastAdd, applyAlongAxis(gorgonia.BroadcastHadamardProd, y, w, 1), bias.bindTo(x), 1)
			return reshape(y, x.Shape()...)
		})
	}
}

// NewBatchNorm returns the normalisation of [NewLayerNorm] for each channel of an
// input of shape (n, channels, ...) (Ioffe and Szegedy, 2015). A training step uses
// the moments of its batch, and moves the buffers NAME.running_mean and
// NAME.running_var a tenth of the way to them. Otherwise, and while NAME.weight is
// frozen, the layer uses those buffers.
func NewBatchNorm(p *Parameters, name string, channels int) Layer {
	weight := p.declareWeight(name+".weight", newConstantInitializer(1), channels)
	bias := p.declareWeight(name+".bias", newConstantInitializer(0), channels)
	runningMean, runningVariance := p.declareBuffer(name+".running_mean", 0, channels), p.declareBuffer(name+".running_var", 1, channels)
	return func(x *gorgonia.Node) (*gorgonia.Node, error) {
		return buildNodes(name, gorgonia.Nodes{x}, func() *gorgonia.Node {
			w := weight.bindTo(x)
			require(x.Dims() >= 2 && x.Shape()[1] == channels, "expected the shape (n, %d, ...)", channels)
			isTraining := newTrainingIndicator(w)
			isInference := must(gorgonia.Sub(newScalar(x, 1), isTraining))
			selectStatistic := func(ofBatch *gorgonia.Node, running *parameter, correction float64) *gorgonia.Node {
				runningNode := running.bindTo(x)
				annotation.Set(ofBatch, annotation.Annotation{RequiredWeight: weight.name, Observe: newStatisticObserver(running.value, correction)})
				return must(gorgonia.Add(must(gorgonia.HadamardProd(isTraining, ofBatch)), must(gorgonia.HadamardProd(isInference, runningNode))))
			}
			count := float64(x.Shape().TotalSize() / channels)
			centered := applyAlongAxis(gorgonia.BroadcastSub, x, selectStatistic(computeMeans(x, 1), runningMean, 1), 1)
			// The running variance is the unbiased estimate.
			variance := selectStatistic(computeMeans(must(gorgonia.Square(centered)), 1), runningVariance, count/max(count-1, 1))
			scale := must(gorgonia.HadamardDiv(w, computeStandardDeviation(variance)))
			return applyAlongAxis(gorgonia.BroadcastAdd, applyAlongAxis(gorgonia.BroadcastHadamardProd, centered, scale, 1), bias.bindTo(x), 1)
		})
	}
}

// computeMeans returns the vector of the means of x for each index of one axis.
func computeMeans(x *gorgonia.Node, axis int) *gorgonia.Node {
	length := x.Shape()[axis]
	return must(gorgonia.HadamardProd(computeSums(x, axis), newScalar(x, float64(length)/float64(x.Shape().TotalSize()))))
}

// computeSums returns the vector of the sums of x for each index of one axis.
func computeSums(x *gorgonia.Node, axis int) *gorgonia.Node {
	var reducedAxes []int
	for i := range x.Dims() {
		if i != axis {
			reducedAxes = append(reducedAxes, i)
		}
	}
	return reshape(must(gorgonia.Sum(x, reducedAxes...)), x.Shape()[axis])
}

func computeStandardDeviation(variance *gorgonia.Node) *gorgonia.Node {
	return must(gorgonia.Sqrt(must(gorgonia.Add(variance, newScalar(variance, varianceEpsilon)))))
}

// newTrainingIndicator returns an input like weight that is 1 in a step that trains weight, and otherwise 0.
func newTrainingIndicator(weight *gorgonia.Node) *gorgonia.Node {
	value := tensor.New(tensor.Of(weight.Dtype()), tensor.WithShape(weight.Shape()...))
	return newInput(weight.Graph(), newUniqueName(weight.Graph(), weight.Name()+"/training"), value, annotation.Annotation{
		RequiredWeight: weight.Name(),
		EnterTraining:  func(uint64, int) { fillTensor(value, func(int) float64 { return 1 }) },
		EnterInference: value.Zero,
	})
}

// newStatisticObserver returns the function that moves running towards a batch's statistic times correction.
func newStatisticObserver(running *tensor.Dense, correction float64) func(gorgonia.Value) error {
	if running.Dtype() == tensor.Float32 {
		return func(v gorgonia.Value) error { return updateRunningStatistic(running.Float32s(), v, correction) }
	}
	return func(v gorgonia.Value) error { return updateRunningStatistic(running.Float64s(), v, correction) }
}

func updateRunningStatistic[T kernel.Float](running []T, value gorgonia.Value, correction float64) error {
	statistics, err := op.Floats[T](value)
	for i, statistic := range statistics {
		// The loss can be finite although a variance has overflowed.
		if updated := running[i] + statisticsMomentum*(T(correction)*statistic-running[i]); numeric.IsFinite(updated) {
			running[i] = updated
		}
	}
	return err
}
