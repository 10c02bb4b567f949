package losses

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/transport"
)

// GridBarycenter returns the histogram that minimises the weighted sum of Sinkhorn
// divergences to the given ones: the debiased barycentre of Janati et al. (2020).
// histograms has a leading axis, and then the axes of a grid as in [SinkhornGrid].
// Each histogram and the weights are scaled to sum to 1; nil weights are equal.
//
// The options are WithEpsilon, WithTolerance, WithMaxIterations, WithContext and WithProgress.
func GridBarycenter(histograms tensor.Tensor, weights []float64, options ...Option) (*tensor.Dense, error) {
	s := newGridSettings(options)
	if histograms = normalizeNilTensor(histograms); histograms == nil || histograms.Dims() < 2 {
		return nil, errors.New("sinkhorn: histograms must have a leading axis and at least one grid axis")
	}
	l := layout{roles: []inputRole{roleA}, gridShape: histograms.Shape()[1:]}
	if err := s.checkGrid(l.gridShape); err != nil {
		return prefixError[tensor.Dense](nil, err)
	}
	return prefixError(computeBarycenter(s, l, histograms, weights, nil))
}

// Barycenter is [GridBarycenter] on a fixed support of shape (n,d), for histograms of
// shape (K,n). It requires WithEpsilon, and also takes WithCost.
func Barycenter(support, histograms tensor.Tensor, weights []float64, options ...Option) (*tensor.Dense, error) {
	support, histograms = normalizeNilTensor(support), normalizeNilTensor(histograms)
	if support == nil || histograms == nil || support.Dims() != 2 || histograms.Dims() != 2 || support.Shape()[0] != histograms.Shape()[1] || support.Size() == 0 {
		return nil, errors.New("sinkhorn: support must have shape (n,d), and histograms shape (K,n)")
	}
	points, err := readFloat64s(support)
	if err != nil {
		return nil, fmt.Errorf("sinkhorn: support: %w", err)
	}
	n := support.Shape()[0]
	l := layout{roles: []inputRole{roleA}, itemCount: histograms.Shape()[0], n: n, m: n, dimension: support.Shape()[1]}
	return prefixError(computeBarycenter(newSettings(options), l, histograms, weights, points))
}

func computeBarycenter(s *settings, l layout, histograms tensor.Tensor, weights, points []float64) (*tensor.Dense, error) {
	if s.scale != transport.Absolute {
		return nil, errors.New("a barycentre needs an absolute epsilon: use WithEpsilon")
	}
	if s.rho != nil || s.iterations != nil || s.accuracy != nil || s.value != "" || s.weightTensors != [2]tensor.Tensor{} {
		return nil, errors.New("a barycentre takes no option for the value, weights, penalties, accuracy or a fixed iteration count")
	}
	s.device = "cpu"
	options, err := s.resolveOptions(l)
	values, readErr := readFloat64s(histograms)
	if err = cmp.Or(err, readErr); err != nil {
		return nil, err
	}
	count, shape := histograms.Shape()[0], histograms.Shape()[1:]
	if weights = slices.Clone(weights); weights == nil {
		weights = slices.Repeat([]float64{1}, count)
	}
	if len(weights) != count {
		return nil, fmt.Errorf("there are %d weights for %d histograms", len(weights), count)
	}
	rows := kernel.NewMatrix(values, count, op.Size(shape))
	err = normalizeMass("weights", weights)
	for k := range count {
		err = cmp.Or(err, normalizeMass(fmt.Sprint("histogram ", k), rows.Row(k)))
	}
	if err != nil {
		return nil, err
	}
	barycenter, err := transport.ComputeBarycenter(rows, weights, points, options)
	if err != nil {
		return nil, err
	}
	if histograms.Dtype() == tensor.Float64 {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(barycenter)), nil
	}
	single := make([]float32, len(barycenter))
	kernel.Convert(single, barycenter)
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(single)), nil
}

func normalizeMass(name string, values []float64) error {
	total := kernel.Sum(values)
	if checkPositive(name, total) != nil || slices.Min(values) < 0 {
		return fmt.Errorf("%s must be finite and non-negative, with a positive sum", name)
	}
	kernel.Scale(values, values, 1/total)
	return nil
}

// readFloat64s returns a copy of a float32 or float64 tensor.
func readFloat64s(t tensor.Tensor) ([]float64, error) {
	if t.Dtype() != tensor.Float32 {
		values, err := op.Floats[float64](t)
		return slices.Clone(values), err
	}
	single, err := op.Floats[float32](t)
	values := make([]float64, len(single))
	kernel.Convert(values, single)
	return values, err
}
