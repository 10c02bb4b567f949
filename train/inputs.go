package train

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/annotation"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/random"
)

// An inputFeeder sets the input nodes that change from batch to batch.
type inputFeeder[T kernel.Float] struct {
	seed    uint64
	batcher *batcher
	noise   []noiseInput[T]
	feed    func(step int) error
	// modeInputs switch layers between training and inference.
	modeInputs []annotation.Annotation
	isTraining bool
}

type noiseInput[T kernel.Float] struct {
	streamName string
	draws      []T
}

func newInputFeeder[T kernel.Float](task Task, settings Settings) (f *inputFeeder[T], err error) {
	f = &inputFeeder[T]{seed: settings.Seed, feed: task.Feed}
	if f.batcher, err = newBatcher(task, settings); err != nil {
		return nil, err
	}
	for _, node := range task.Noise {
		if !task.isCompatible(node) {
			return nil, fmt.Errorf("noise %q is %v, but the loss is %v", node.Name(), node.Dtype(), task.Loss.Dtype())
		}
		n := noiseInput[T]{"noise " + node.Name(), make([]T, op.Size(node.Shape()))}
		if err := gorgonia.Let(node, op.NewValue(n.draws, node.Shape()...)); err != nil {
			return nil, fmt.Errorf("noise %q: %w", node.Name(), err)
		}
		f.noise = append(f.noise, n)
	}
	for _, node := range task.Loss.Graph().AllNodes() {
		if a := annotation.Get(node); a.EnterTraining != nil && !task.isFrozen(a) {
			f.modeInputs = append(f.modeInputs, a)
		}
	}
	return f, nil
}

// isFrozen reports whether a belongs to a layer whose weight no phase trains.
func (t *Task) isFrozen(a annotation.Annotation) bool {
	return a.RequiredWeight != "" && !slices.ContainsFunc(t.listWeights(), func(n *gorgonia.Node) bool { return n.Name() == a.RequiredWeight })
}

// feedTrainingBatch sets the inputs of the batch with the given index, which belongs to step.
func (f *inputFeeder[T]) feedTrainingBatch(step, batchIndex int) error {
	if err := f.batcher.loadTrainingBatch(step, batchIndex); err != nil {
		return err
	}
	for _, n := range f.noise {
		random.Normal(n.draws, f.seed, n.streamName, batchIndex)
	}
	f.isTraining = true
	for _, input := range f.modeInputs {
		input.EnterTraining(f.seed, batchIndex)
	}
	if f.feed == nil {
		return nil
	}
	return f.feed(step)
}

// feedHeldOutBatch sets held-out rows, and noise that is the same in every validation of every run.
func (f *inputFeeder[T]) feedHeldOutBatch(batchIndex int) {
	f.batcher.loadHeldOutBatch(batchIndex)
	for _, n := range f.noise {
		random.Normal(n.draws, 0, "validation "+n.streamName, batchIndex)
	}
}

// enterInferenceMode turns dropout off, and makes batch normalisation use its running statistics.
func (f *inputFeeder[T]) enterInferenceMode() {
	if f.isTraining {
		f.isTraining = false
		for _, input := range f.modeInputs {
			input.EnterInference()
		}
	}
}
