package train

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/engine"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
)

// A heldOutEvaluator averages the loss and the task's metrics over the held-out rows.
type heldOutEvaluator[T kernel.Float] struct {
	inputs      *inputFeeder[T]
	program     *engine.Program[T]
	metricNames []string // of the program's outputs
}

func newHeldOutEvaluator[T kernel.Float](task Task, s *stepper[T]) (e *heldOutEvaluator[T], err error) {
	e = &heldOutEvaluator[T]{inputs: s.inputs, metricNames: []string{ValidationLoss}}
	outputs := gorgonia.Nodes{task.Loss}
	for _, name := range slices.Sorted(maps.Keys(task.Metrics)) {
		outputs, e.metricNames = append(outputs, task.Metrics[name]), append(e.metricNames, "validation_"+name)
	}
	forward := engine.New[T](task.Loss.Graph())
	forward.Device = s.device
	e.program, err = forward.Compile(outputs...)
	return e, err
}

// evaluate adds the means to row. The graph's batch size is fixed, so the last batch is padded with
// the first rows, and is weighted by its number of new rows. With one data set, the padding is left
// out of a metric that has one element for each row.
func (e *heldOutEvaluator[T]) evaluate(row map[string]float64) error {
	datasets := e.inputs.batcher.datasets
	longest := slices.MaxFunc(datasets, func(a, b *dataset) int {
		return cmp.Compare(a.heldOutRowCount*len(b.rowIndices), b.heldOutRowCount*len(a.rowIndices))
	})
	rowCount, batchSize, means := longest.heldOutRowCount, len(longest.rowIndices), make([]float64, len(e.metricNames))
	for firstRow := 0; firstRow < rowCount; firstRow += batchSize {
		e.inputs.feedHeldOutBatch(firstRow / batchSize)
		if err := e.program.Run(); err != nil {
			return err
		}
		newRowCount := min(batchSize, rowCount-firstRow)
		for i := range means {
			values, err := readOutput(e.program, i)
			if err != nil {
				return err
			}
			if len(datasets) == 1 && len(values) == batchSize {
				values = values[:newRowCount]
			}
			var sum float64
			for _, value := range values {
				sum += float64(value)
			}
			means[i] += sum / float64(len(values)) * float64(newRowCount) / float64(rowCount)
		}
	}
	for i, name := range e.metricNames {
		row[name] = means[i]
	}
	return nil
}

// validate adds the finite validation metrics to row, and keeps the variables if they are the best so far.
func (r *run[T]) validate(row map[string]float64) (err error) {
	if err := cmp.Or(r.stepper.Synchronize(), swapAverages(r.variables)); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, swapAverages(r.variables)) }()
	if err := r.computeValidationMetrics(row); errors.Is(err, ErrNotFinite) {
		delete(row, ValidationLoss)
	} else if err != nil {
		return fmt.Errorf("validation at step %d: %w", r.Step, err)
	}
	maps.DeleteFunc(row, func(_ string, value float64) bool { return !numeric.IsFinite(value) })
	if r.Best != nil {
		r.ValidationsSinceBest++
	}
	loss, ok := row[ValidationLoss]
	if !ok {
		r.log.WithField("step", r.Step).Warn("the validation loss is not finite")
		delete(r.LatestMetrics, ValidationLoss)
		return nil
	}
	if r.Best == nil || loss < r.Best.Metrics[ValidationLoss] {
		r.Best, r.ValidationsSinceBest, r.isBestUnsaved = &bestValidation{r.Step, row}, 0, true
		for _, v := range r.variables {
			values, err := v.getValue()
			if err != nil {
				return err
			}
			v.best = append(v.best[:0], values...)
		}
	}
	if r.task.Converged != nil && r.task.Converged() {
		r.ValidationsSinceBest = max(r.ValidationsSinceBest, r.Settings.Train.Patience)
	}
	return nil
}

func (r *run[T]) computeValidationMetrics(row map[string]float64) (err error) {
	if r.evaluator != nil {
		err = r.evaluator.evaluate(row)
	}
	if err == nil && r.task.Validate != nil {
		row[ValidationLoss], err = r.task.Validate()
	}
	return err
}
