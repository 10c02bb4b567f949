package elbo

import (
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/posterior"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/vm"
)

const (
	elboMetric = "elbo"
	// The numbers of draws for the validation loss, and for the ELBO in each row of metrics.
	validationDrawCount, metricDrawCount = 4096, 256
	evaluationBatchSize                  = 128
	// A fit has converged below convergedKL per dimension, counting up to maxConvergenceDimensions.
	convergedKL, maxConvergenceDimensions = 4e-4, 50
	// Annealing raises the inverse temperature geometrically from initialInverseTemperature to 1.
	initialInverseTemperature = 0.25
)

func buildTask[T kernel.Float](v *variationalFit) (train.Task, error) {
	g := gorgonia.NewGraph()
	flow, beta := v.model.Bind(g), []T{1}
	task := train.Task{Weights: flow.Weights(), Feed: func(step int) error {
		if steps := *v.config.Loss.Annealing; steps > 0 {
			beta[0] = T(math.Pow(initialInverseTemperature, max(0, 1-float64(step)/float64(steps))))
		}
		return nil
	}}
	evaluator, err := newELBOEvaluator[T](v)
	if err != nil {
		return task, err
	}
	task.Validate, task.Converged = evaluator.computeValidationLoss, evaluator.hasConverged
	task.Watch = map[string]func() float64{elboMetric: evaluator.computeMetric}

	anchorLoss, err := addAnchorLoss[T](v, flow, g, &task)
	if task.Loss = anchorLoss; err != nil || v.search.HasRestrictedSupport { // the ELBO is then -Inf
		return task, err
	}
	noise := objective.NewInput[T](g, "noise", nil, v.config.Train.BatchSize, v.countDimensions())
	task.Noise = gorgonia.Nodes{noise}
	y, logQ, err := drawParameters(flow, noise, *v.config.Loss.StickingTheLanding)
	if err != nil {
		return task, err
	}
	task.Loss, err = losses.ELBO(y, logQ, v.density.LogDensity, objective.NewInput(g, "inverse temperature", beta, 1))
	if err == nil && anchorLoss != nil {
		task.Loss, err = op.Apply[T]("auxiliary loss", auxiliaryLossOp[T]{}, tensor.ScalarShape(), task.Loss, anchorLoss)
	}
	return task, err
}

// drawParameters returns the draws that the noise gives, and their log density. With
// stickingTheLanding, the gradient reaches that density only through the draws.
func drawParameters(flow *models.Flow, noise *gorgonia.Node, stickingTheLanding bool) (y, logQ *gorgonia.Node, err error) {
	x, logQ, err := flow.Sample(noise, nil)
	if err == nil && stickingTheLanding {
		logQ, err = flow.Detach().LogDensity(x, nil)
	}
	if err != nil {
		return nil, nil, err
	}
	return flow.Unscale(x, logQ)
}

// An elboEvaluator computes the flow's importance weights on fixed noise, which is the same in every run.
type elboEvaluator[T kernel.Float] struct {
	dimensions    int
	noise         []T
	machine       gorgonia.VM
	logWeightNode *gorgonia.Node
	logWeights    []float64 // of the latest evaluation
}

func newELBOEvaluator[T kernel.Float](v *variationalFit) (*elboEvaluator[T], error) {
	g, n := gorgonia.NewGraph(), v.countDimensions()
	e := &elboEvaluator[T]{dimensions: n, noise: make([]T, evaluationBatchSize*n)}
	y, logQ, err := drawParameters(v.model.Bind(g), objective.NewInput(g, "noise", e.noise, evaluationBatchSize, n), false)
	if err != nil {
		return nil, err
	}
	logP, err := v.density.LogDensity(y)
	if err != nil {
		return nil, err
	}
	if e.logWeightNode, err = gorgonia.Sub(logP, logQ); err != nil {
		return nil, err
	}
	e.machine, err = vm.New(g, vm.WithOutputs(e.logWeightNode), vm.WithDevice(backend.CPU))
	return e, err
}

func (e *elboEvaluator[T]) estimateELBO(drawCount int) (float64, error) {
	e.logWeights = e.logWeights[:0]
	for batch := range drawCount / evaluationBatchSize {
		random.Normal(e.noise, 0, "validation", batch)
		if err := e.machine.RunAll(); err != nil {
			return math.NaN(), err
		}
		values, err := op.Floats[T](e.logWeightNode.Value())
		if err != nil {
			return math.NaN(), err
		}
		e.logWeights = append(e.logWeights, objective.Convert[float64](values)...)
	}
	elbo, _ := posterior.EstimateELBO(e.logWeights)
	return elbo, nil
}

func (e *elboEvaluator[T]) computeMetric() float64 {
	elbo, _ := e.estimateELBO(metricDrawCount) // NaN on failure, which the trainer omits
	return elbo
}

func (e *elboEvaluator[T]) computeValidationLoss() (float64, error) {
	elbo, err := e.estimateELBO(validationDrawCount)
	return -elbo, err
}

// hasConverged reads the weights of the latest validation.
func (e *elboEvaluator[T]) hasConverged() bool {
	return posterior.EstimateKL(e.logWeights) < convergedKL*float64(min(e.dimensions, maxConvergenceDimensions))
}
