// Package optim has optimisers whose state can be saved: SGD with momentum,
// Adam and AdamW, with gradient clipping, learning-rate schedules and weight
// averaging. Each is a gorgonia.Solver.
package optim

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

// ErrNotFinite is wrapped by the error of an update that was refused because
// its gradient holds NaN or an infinity. Nothing has changed then.
var ErrNotFinite = op.ErrNotFinite

// Averaged is the name, among the buffers of a [State], of the moving average
// of the weights.
const Averaged = "average"

// State is the mutable state of an optimiser. To restore one, set Updates and
// copy into the buffers.
type State[T float32 | float64] struct {
	// Updates counts the updates made.
	Updates int
	// Buffers holds, under each name, one slice for each weight.
	Buffers map[string][][]T
}

// Optimizer updates one fixed list of weight nodes in place, in whatever value
// and layout they have at the time. Its results do not depend on the number of
// threads.
type Optimizer[T float32 | float64] struct {
	State[T]
	// Schedule, if not nil, replaces the warm-up and schedule of the settings. It
	// returns the factor on the learning rate for an update, counted from 0.
	Schedule func(update int) float64

	groups     []*weightGroup // for each weight; nil for one in no group
	settings   Settings
	totalSteps int
	rule       rule[T]
	nodes      gorgonia.Nodes
	readers    []op.Reader[T]
	weights    [][]T // the nodes' memory, or row-major copies of it
	tasks      [][]segment
	squareSums []float64 // of the gradient, for each task

	// The current update, and its two passes, bound once.
	grads                 [][]T
	coefficients          coefficients
	gradientNorm          float64
	sumSquares, applyRule func(task int)
}

// A segment is the elements from lo up to hi of one weight.
type segment struct{ weight, lo, hi int }

// taskSize is the number of elements that repays a hand-over to another core.
const taskSize = 1 << 14

// New returns an optimiser for the weights, which must have values of type T.
// steps is the length of the run, for the schedule.
func New[T float32 | float64](weights gorgonia.Nodes, settings Settings, steps int) (*Optimizer[T], error) {
	var err error
	problems := settings.Problems()
	for _, key := range slices.Sorted(maps.Keys(problems)) {
		err = errors.Join(err, fmt.Errorf("%s %s", key, problems[key]))
	}
	if index := slices.Index(weights, nil); index >= 0 {
		err = errors.Join(err, fmt.Errorf("weight %d is nil", index+1))
	}
	for i, weight := range weights {
		if weight != nil && slices.Index(weights, weight) < i {
			err = errors.Join(err, fmt.Errorf("weight %q is listed twice", weight.Name()))
		}
	}
	if err != nil {
		return nil, err
	}
	o := &Optimizer[T]{
		settings: settings, totalSteps: steps, rule: listRules[T]()[settings.Kind],
		nodes: slices.Clone(weights), readers: make([]op.Reader[T], len(weights)), weights: make([][]T, len(weights)),
		groups: make([]*weightGroup, len(weights)),
	}
	o.sumSquares, o.applyRule = o.sumSquaresOfTask, o.applyRuleToTask
	if err := o.LoadWeights(); err != nil {
		return nil, err
	}
	o.Buffers = map[string][][]T{}
	for _, values := range o.weights {
		for _, name := range o.rule.bufferNames {
			o.Buffers[name] = append(o.Buffers[name], make([]T, len(values)))
		}
		if settings.Average > 0 {
			o.Buffers[Averaged] = append(o.Buffers[Averaged], slices.Clone(values))
		}
	}
	o.splitIntoTasks()
	return o, nil
}

// splitIntoTasks cuts the concatenated weights into tasks of taskSize elements.
func (o *Optimizer[T]) splitIntoTasks() {
	capacity := 0
	for i, values := range o.weights {
		for lo := 0; lo < len(values); {
			if capacity == 0 {
				o.tasks, capacity = append(o.tasks, nil), taskSize
			}
			hi := min(lo+capacity, len(values))
			o.tasks[len(o.tasks)-1] = append(o.tasks[len(o.tasks)-1], segment{i, lo, hi})
			capacity, lo = capacity-(hi-lo), hi
		}
	}
	o.squareSums = make([]float64, len(o.tasks))
}

// Weights returns the weights in row-major order, in the order given to [New].
// For a row-major value that is its own memory. Call [Optimizer.LoadWeights]
// after gorgonia.Let on a weight, and [Optimizer.StoreWeights] after writing here.
func (o *Optimizer[T]) Weights() [][]T { return o.weights }

// LoadWeights makes [Optimizer.Weights] reflect the nodes' current values.
func (o *Optimizer[T]) LoadWeights() error {
	for i, node := range o.nodes {
		values, err := o.readers[i].Read(node.Value())
		if err == nil && o.weights[i] != nil && len(values) != len(o.weights[i]) {
			err = fmt.Errorf("its value has %d elements, not %d", len(values), len(o.weights[i]))
		}
		if err != nil {
			return fmt.Errorf("weight %q: %w", node.Name(), err)
		}
		o.weights[i] = values
	}
	return nil
}

// StoreWeights writes [Optimizer.Weights] to the nodes' values.
func (o *Optimizer[T]) StoreWeights() error {
	for i, node := range o.nodes {
		if err := op.SetFloats(node.Value(), o.weights[i]); err != nil {
			return fmt.Errorf("weight %q: %w", node.Name(), err)
		}
	}
	return nil
}

// Rate returns the learning rate of the latest update.
func (o *Optimizer[T]) Rate() float64 {
	return o.computeRate(max(o.Updates-1, 0))
}

func (o *Optimizer[T]) computeRate(update int) float64 {
	if o.Schedule != nil {
		return o.settings.LearningRate * o.Schedule(update)
	}
	return o.settings.computeRate(update, o.totalSteps)
}

// GradientNorm returns the Euclidean norm of the latest gradient, before clipping.
func (o *Optimizer[T]) GradientNorm() float64 { return o.gradientNorm }

// Step implements gorgonia.Solver. model must be the weights given to [New].
// Like Gorgonia's own solvers, it zeroes their gradients.
func (o *Optimizer[T]) Step(model []gorgonia.ValueGrad) error {
	values, grads := make([]gorgonia.Value, len(model)), make([][]T, len(model))
	for i, weight := range model {
		var err error
		if node, isNode := weight.(*gorgonia.Node); weight == nil || isNode && (i >= len(o.nodes) || node != o.nodes[i]) {
			return fmt.Errorf("element %d of the model is not the optimiser's weight %[1]d", i+1)
		}
		if values[i], err = weight.Grad(); err != nil {
			return err
		}
		if grads[i], err = op.Floats[T](values[i]); err != nil {
			return err
		}
	}
	err := o.Update(grads)
	for i, grad := range grads {
		clear(grad)
		err = errors.Join(err, op.SetFloats(values[i], grad))
	}
	return err
}

// Update takes one step, given a gradient in row-major order for each weight.
// It leaves the gradients as they are.
func (o *Optimizer[T]) Update(grads [][]T) error {
	if o == nil || o.applyRule == nil {
		return errors.New("the optimiser was not made by optim.New")
	}
	if err := o.LoadWeights(); err != nil {
		return err
	}
	if !slices.EqualFunc(grads, o.weights, func(g, w []T) bool { return len(g) == len(w) }) {
		return errors.New("the gradients do not match the optimiser's weights in number and size")
	}
	o.grads = grads
	parallel.For(len(o.tasks), o.sumSquares)
	var squareSum float64
	for _, partialSum := range o.squareSums {
		squareSum += partialSum
	}
	if err := o.beginUpdate(squareSum); err != nil {
		return err
	}
	parallel.For(len(o.tasks), o.applyRule)
	return o.StoreWeights()
}

// beginUpdate counts an update and computes its coefficients, given the
// gradient's sum of squares, unless that is not finite.
func (o *Optimizer[T]) beginUpdate(squareSum float64) error {
	if o.gradientNorm = math.Sqrt(squareSum); !(o.gradientNorm <= math.MaxFloat64) {
		return fmt.Errorf("the gradient is %w", ErrNotFinite)
	}
	rate := o.computeRate(o.Updates)
	if !(rate >= 0 && rate <= maxLearningRate) {
		return fmt.Errorf("the schedule returned %v for update %d, which gives no learning rate between 0 and %v", rate/o.settings.LearningRate, o.Updates, maxLearningRate)
	}
	o.Updates++
	o.coefficients = o.settings.computeCoefficients(o.Updates, rate, o.gradientNorm)
	for _, group := range o.groups {
		if group != nil {
			group.setCoefficients(o.coefficients)
		}
	}
	return nil
}

func (o *Optimizer[T]) sumSquaresOfTask(task int) {
	var sum float64
	for _, s := range o.tasks[task] {
		grad := o.grads[s.weight][s.lo:s.hi]
		sum += float64(kernel.Dot(grad, grad))
	}
	o.squareSums[task] = sum
}

func (o *Optimizer[T]) applyRuleToTask(task int) {
	for _, s := range o.tasks[task] {
		view := func(all [][]T) backend.Array[T] { return backend.FromVector(all[s.weight][s.lo:s.hi]) }
		c := &o.coefficients
		if group := o.groups[s.weight]; group != nil {
			c = &group.coefficients
		}
		o.applyUpdate(c, view(o.weights), view(o.grads), func(name string) backend.Array[T] { return view(o.Buffers[name]) })
	}
}

// applyUpdate updates matching parts of the weights and of the named buffers.
func (o *Optimizer[T]) applyUpdate(c *coefficients, weights, grad backend.Array[T], getBuffer func(name string) backend.Array[T]) {
	var buffers ruleBuffers[T]
	for i, name := range o.rule.bufferNames {
		buffers[i] = getBuffer(name)
	}
	o.rule.update(weights, grad, buffers, &o.settings, c)
	if o.settings.Average > 0 {
		backend.UpdateMovingAverage(getBuffer(Averaged), weights, backend.Constant(T(c.averageWeight)))
	}
}
