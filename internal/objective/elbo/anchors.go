package elbo

import (
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
)

// Anchors are importance-resampled draws of the target. The flow's likelihood of them has the same
// optimum as the ELBO, and supplies what the ELBO's gradient lacks: sensitivity to the weights of
// well-separated modes, and to the boundary of the support.
const anchorCount, minEffectiveAnchors, anchorBatchSize = 1 << 15, 2000, 64

// addAnchorLoss returns the negative log-likelihood of a batch of anchors, which it makes task feed.
// It returns nil if the target needs no anchors, or if they are too degenerate to help the ELBO.
func addAnchorLoss[T kernel.Float](v *variationalFit, flow *models.Flow, g *gorgonia.ExprGraph, task *train.Task) (*gorgonia.Node, error) {
	isSlowToScore, isRequired := v.config.Model.Kind == "planar" || v.config.Model.Kind == "radial", v.search.HasRestrictedSupport
	if !isRequired && (len(v.search.GetModes()) == 1 || isSlowToScore) {
		return nil, nil
	}
	// The anchors hold at most maxDrawValues numbers.
	n := v.countDimensions()
	batchCount := min(anchorCount, maxDrawValues/n) / anchorBatchSize
	points, effectiveSize, err := v.search.DrawAnchors(batchCount * anchorBatchSize)
	if err != nil || !isRequired && !(effectiveSize >= minEffectiveAnchors) {
		return nil, err
	}
	rows, _, err := v.space.constrain(points)
	if err != nil {
		return nil, err
	}
	anchors := make([]T, len(rows))
	if _, err := models.EncodeTargets(v.model.Columns(), anchors, rows, nil); err != nil {
		return nil, err
	}
	batch, feed := make([]T, anchorBatchSize*n), task.Feed
	task.Feed = func(step int) error {
		copy(batch, anchors[step%batchCount*len(batch):])
		return feed(step)
	}
	logQ, err := flow.LogDensity(objective.NewInput(g, "anchors", batch, anchorBatchSize, n), nil)
	if err != nil {
		return nil, err
	}
	return losses.Likelihood(logQ, nil)
}

// auxiliaryLossOp has the value of its first input, so that the loss stays the negative ELBO, and
// the gradient of the sum of both.
type auxiliaryLossOp[T kernel.Float] struct{}

func (auxiliaryLossOp[T]) Forward(out []T, in [][]T) error {
	out[0] = in[0][0]
	return nil
}

func (auxiliaryLossOp[T]) Backward(grads [][]T, dOut, _ []T, _ [][]T) error {
	grads[0][0], grads[1][0] = dOut[0], dOut[0]
	return nil
}
