// Package density fits a flow to rows of data. It provides the likelihood objective, and the data
// preparation and report that the Sinkhorn objective shares.
package density

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/sirupsen/logrus"
	"gonum.org/v1/gonum/stat"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

const (
	// MaxValidationRows is the most held-out rows in the Sinkhorn validation loss, whose cost is quadratic.
	MaxValidationRows = 2048
	// maxEvaluationRows is the most rows that the likelihood validation and the report use.
	maxEvaluationRows = 10_000
	// minReleasedValues is the table size from which unused memory is returned to the system at once.
	minReleasedValues = 1 << 22
)

// A Density is a flow being fitted to rows of data.
type Density[T kernel.Float] struct {
	Config    *configs.Config
	Model     *models.Model
	Transform *preprocess.Transform
	Training  dataset.Encoded[T]
	// ValidationBatch holds the held-out rows of the Sinkhorn validation loss.
	ValidationBatch dataset.Encoded[T]
	// trainingSample and heldOutSample hold up to maxEvaluationRows rows, in the file's units.
	trainingSample, heldOutSample dataset.Rows
}

// BuildLikelihood returns the job that maximizes the likelihood of the data.
func BuildLikelihood[T kernel.Float](s *objective.Setup) (*objective.Job, error) {
	return Build(s, (*Density[T]).newLikelihoodTask)
}

// Build loads the data, creates the flow and returns the job that trains it with the task from newTask.
func Build[T kernel.Float](s *objective.Setup, newTask func(*Density[T]) (train.Task, error)) (*objective.Job, error) {
	d, fingerprint, err := prepareDensity[T](s)
	if err != nil {
		return nil, err
	}
	releaseMemory(len(d.Training.Targets)) // the table is no longer needed
	task, err := newTask(d)
	if task.ValidateInitialWeights = d.heldOutSample.N > 0; d.heldOutSample.N == 0 {
		task.Validate = nil
	}
	task.Fingerprint, task.Sections = fingerprint, map[string]any{models.SectionName: d.Model.Section()}
	return &objective.Job{Task: task, Finish: func(_ context.Context, root *os.Root) (report.Report, error) {
		return evaluateFit(root, d.Model, d.trainingSample, d.heldOutSample, d.Config.Loss.Kind == configs.Likelihood)
	}}, err
}

func prepareDensity[T kernel.Float](s *objective.Setup) (_ *Density[T], fingerprint string, err error) {
	previous, err := objective.GetPreviousColumns(s)
	if err != nil {
		return nil, "", err
	}
	set, err := dataset.Load(s, previous)
	if err != nil {
		return nil, "", err
	}
	training, heldOut, err := set.SplitWeighted(s.Config.Data.Validation, s.Config.Data.SplitSeed, previous)
	if err != nil {
		return nil, "", err
	}
	s.Log.WithFields(logrus.Fields{"training": len(training), "held_out": len(heldOut)}).Info("split the rows")
	columns, err := fitColumns(s.Config, set, training, previous)
	if err != nil {
		return nil, "", err
	}
	logColumnTypes(s.Log, &columns)
	d := &Density[T]{
		trainingSample: set.Gather(dataset.Rows{}, preprocess.SampleRows(training, maxEvaluationRows)),
		heldOutSample:  set.Gather(dataset.Rows{}, preprocess.SampleRows(heldOut, maxEvaluationRows)),
	}
	if err := d.buildModel(s, set, columns, len(training)); err != nil {
		return nil, "", err
	}
	d.Transform.RestoreExactValues(d.trainingSample.Targets)
	d.Transform.RestoreExactValues(d.heldOutSample.Targets)
	if d.ValidationBatch, err = dataset.Encode[T](set, preprocess.SampleRows(heldOut, MaxValidationRows), d.Transform, 0); err == nil {
		releaseMemory(set.Rows() * len(set.Columns))
		d.Training, err = dataset.Encode[T](set, training, d.Transform, s.Config.Seed)
	}
	if err != nil && previous != nil {
		err = fmt.Errorf("the data do not fit the columns of the earlier model: data %w", err)
	}
	return d, set.Fingerprint(), err
}

// fitColumns infers the columns from the data. Earlier weights are only valid
// with their own preprocessing, so previous is used unless it is nil.
func fitColumns(c *configs.Config, set *dataset.Dataset, training []int32, previous *models.Columns) (models.Columns, error) {
	if previous != nil {
		return *previous, objective.CheckSameColumns(set.GetDeclaredColumns(), *previous)
	}
	return preprocess.Fit(set.GetDeclaredColumns(), set.Table, training, preprocess.Options{
		NoPointMasses: !c.Model.Architecture().SupportsMasks(),
		// The Sinkhorn cost is between scaled rows, which a baseline would distort.
		NoBaseline: c.Model.DegreesOfFreedom != 0 || c.Loss.Kind == configs.Sinkhorn && set.Given == 0,
	})
}

// buildModel resolves the config's data-dependent defaults, and sets Config, Model and Transform.
func (d *Density[T]) buildModel(s *objective.Setup, set *dataset.Dataset, columns models.Columns, rowCount int) error {
	t, err := preprocess.Compile(&columns)
	if err != nil {
		return err
	}
	if t.Dim == 0 && t.States == nil {
		return fmt.Errorf("nothing is left to model: %.300s are constant or functions of the conditions", strings.Join(objective.ColumnNames(columns.Targets), ", "))
	}
	if err := dataset.ResolveConfig(s, set, configs.Size{Rows: rowCount, Columns: t.Dim, Given: set.Given + len(t.States)}); err != nil {
		return err
	}
	if d.Model, err = objective.NewModel(s, columns); err != nil {
		return err
	}
	d.Config = s.Config
	d.Transform, err = preprocess.Compile(d.Model.Columns()) // the base may have changed the scaling
	return err
}

// logColumnTypes logs one line for each distinct description of a target.
func logColumnTypes(log *logrus.Logger, columns *models.Columns) {
	var descriptions []string
	names := map[string][]string{}
	for j, column := range columns.Targets {
		description := preprocess.Describe(columns, j)
		if names[description] == nil {
			descriptions = append(descriptions, description)
		}
		names[description] = append(names[description], column.Name)
	}
	for _, description := range descriptions {
		log.WithFields(logrus.Fields{"type": description, "columns": strings.Join(names[description], ", ")}).Info("column type")
	}
}

// releaseMemory keeps a large table's garbage from adding to the next large allocation.
func releaseMemory(valueCount int) {
	if valueCount >= minReleasedValues {
		debug.FreeOSMemory()
	}
}

func (d *Density[T]) newLikelihoodTask() (train.Task, error) {
	g := gorgonia.NewGraph()
	flow, in := d.Model.Bind(g), d.Training.NewInputs(g, d.Config.Train.BatchSize)
	validationModel := d.Model.WithOptions(models.InferenceOptions{QuadraturePoints: 1})
	task := train.Task{Weights: flow.Weights(), Batches: in.Batches, Validate: func() (float64, error) {
		logLikelihood, err := computeMeanScore(validationModel, d.heldOutSample)
		return -logLikelihood, err
	}}
	logProbabilities, err := flow.LogProbability(in.Targets, in.Given, in.States)
	if err != nil {
		return task, err
	}
	scaledLoss, err := losses.Likelihood(logProbabilities, in.Weights)
	if err != nil {
		return task, err
	}
	// In the file's units, like the validation loss.
	task.Loss, err = CombineScalars(T(-d.Training.LogJacobian), []T{1}, scaledLoss)
	return task, err
}

func computeMeanScore(model *models.Model, r dataset.Rows) (float64, error) {
	scores, err := model.Score(r.Targets, r.Given)
	if err != nil {
		return 0, err
	}
	return stat.Mean(scores, r.Weights), nil
}

// CombineScalars returns the scalar node offset + Σ coefficients[i]·terms[i].
func CombineScalars[T kernel.Float](offset T, coefficients []T, terms ...*gorgonia.Node) (*gorgonia.Node, error) {
	return op.Apply[T]("combine", affineOp[T]{offset, coefficients}, terms[0].Shape(), terms...)
}

type affineOp[T kernel.Float] struct {
	offset       T
	coefficients []T
}

func (o affineOp[T]) Forward(out []T, in [][]T) error {
	out[0] = o.offset
	for i, coefficient := range o.coefficients {
		out[0] += coefficient * in[i][0]
	}
	return nil
}

func (o affineOp[T]) Backward(grads [][]T, dOut, _ []T, _ [][]T) error {
	for i, grad := range grads {
		if grad != nil {
			grad[0] = o.coefficients[i] * dOut[0]
		}
	}
	return nil
}
