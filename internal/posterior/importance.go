package posterior

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/random"
)

// At a point where p/q exceeds mismatchRatio the flow misses mass, and where q/p does, its draw is stray.
const mismatchRatio = 100

// A Flow is the trained approximation q, in unconstrained space.
type Flow interface {
	DrawPoints(count int) ([]float64, error)
	ComputeLogDensities(points []float64) ([]float64, error)
}

// A scoredSample holds points with their log densities under the target p and the flow q.
type scoredSample struct{ points, logP, logQ []float64 }

func (s *Search) scorePoints(flow Flow, points []float64) (scoredSample, error) {
	logQ, err := flow.ComputeLogDensities(points)
	logP := s.target.evaluate(points)
	return scoredSample{points, logP, logQ}, cmp.Or(err, s.target.err)
}

// An importanceSample is a weighted sample of the target, from the flow and from around the modes.
// The flow's own draws cannot reveal a mode that it never visits, and neither can their Pareto k.
type importanceSample struct {
	scoredSample
	flowDrawCount       int       // the flow's draws come first
	logWeights, weights []float64 // weights sum to 1
	logZ, logZError     float64
	effectiveSize       float64
}

// buildProposal gives half of its weight to the significant modes by their mass, and the other half
// equally to them and to Start, since the masses are only estimates.
func (s *Search) buildProposal() *mixture {
	modes := s.selectModes(minSignificantFraction)
	proposal := newMixture(modes)
	proposal.components, proposal.logWeights = append(proposal.components, s.Start), append(proposal.logWeights, math.Inf(-1))
	for k, logWeight := range proposal.logWeights {
		proposal.logWeights[k] = math.Log((math.Exp(logWeight) + 1/float64(len(modes)+1)) / 2)
	}
	return proposal
}

// DrawAnchors returns count importance-resampled draws from around the modes, and their effective
// sample size. They need no flow, so a flow can be trained on them.
func (s *Search) DrawAnchors(count int) (points []float64, effectiveSize float64, err error) {
	proposal, rng := s.buildProposal(), random.New(s.problem.Seed, "anchors", 0)
	points = proposal.drawPoints(count, rng)
	logWeights := s.target.evaluate(points)
	floats.Sub(logWeights, proposal.computeLogDensities(points))
	weights, _ := normalizeWeights(logWeights)
	return gatherRows(points, resampleSystematic(logWeights, count, rng), s.target.dimensions), computeEffectiveSize(weights), s.target.err
}

// drawImportanceSample adds count draws from around the modes to the flow's draws, and weights all
// of them as draws from the combined mixture (Owen and Zhou, 2000).
func (s *Search) drawImportanceSample(flow Flow, flowDraws scoredSample, count int) (*importanceSample, error) {
	proposal := s.buildProposal()
	added, err := s.scorePoints(flow, proposal.drawPoints(count, random.New(s.problem.Seed, "importance sample", 0)))
	if err != nil {
		return nil, err
	}
	sample := &importanceSample{flowDrawCount: len(flowDraws.logP), scoredSample: scoredSample{
		slices.Concat(flowDraws.points, added.points), slices.Concat(flowDraws.logP, added.logP), slices.Concat(flowDraws.logQ, added.logQ),
	}}
	sample.logWeights = proposal.computeLogDensities(sample.points)
	logFlowCount, logProposalCount := math.Log(float64(sample.flowDrawCount)), math.Log(float64(count))
	for i, logProposal := range sample.logWeights {
		logWeight := sample.logP[i] - floats.LogSumExp([]float64{logFlowCount + sample.logQ[i], logProposalCount + logProposal})
		if sample.logWeights[i] = logWeight; !numeric.IsFinite(logWeight) {
			sample.logWeights[i] = math.Inf(-1)
		}
	}
	// Log Z uses the raw weights: Pareto smoothing inflates it when all but a few are nearly equal.
	if sample.weights, sample.logZ = normalizeWeights(sample.logWeights); !numeric.IsFinite(sample.logZ) {
		return nil, errNoSupport
	}
	sample.effectiveSize = computeEffectiveSize(sample.weights)
	sample.logZError = math.Sqrt(max(0, 1/sample.effectiveSize-1/float64(len(sample.weights))))
	return sample, nil
}

// isReliable reports whether the weights support estimates of the target's moments. Pareto k
// ignores the size of the weights, so it is not applied when they are nearly equal.
func (sample *importanceSample) isReliable() bool {
	efficiency := sample.effectiveSize / float64(len(sample.weights))
	return sample.effectiveSize >= minImportanceSize && (efficiency >= 0.5 || estimateParetoK(sample.weights) <= 0.7)
}

// resample returns count unweighted draws, and their effective sample size given the repetitions.
func (sample *importanceSample) resample(count int, seed uint64) (points []float64, effectiveSize float64) {
	indices, repetitions := resampleSystematic(sample.logWeights, count, random.New(seed, "resampling", 0)), make([]float64, len(sample.weights))
	for _, i := range indices {
		repetitions[i]++
	}
	return gatherRows(sample.points, indices, len(sample.points)/len(sample.weights)), computeEffectiveSize(repetitions)
}

// FlowDiagnostics describe the flow alone, by the importance weights p/q of its draws.
type FlowDiagnostics struct {
	// ELBO is that of the flow truncated to the support, and ELBOError its standard error.
	ELBO, ELBOError float64
	ParetoK         float64
	// Efficiency is the effective sample size as a fraction of the draws.
	Efficiency float64
	// MissedFraction is the mass of the target at which p/q exceeds mismatchRatio, and
	// StrayFraction the mass of the flow at which q/p does.
	MissedFraction, StrayFraction float64
	// MaxShift is the largest change of a mean or sd under reweighting, as a fraction of that sd.
	MaxShift float64
}

// isAccurate reports whether the flow's draws need no correction.
func (d FlowDiagnostics) isAccurate() bool {
	return d.Efficiency >= 0.9 && d.MaxShift <= 0.03 && d.MissedFraction <= 2e-3 && d.StrayFraction <= 1e-4
}

func (sample *importanceSample) diagnoseFlow() FlowDiagnostics {
	var d FlowDiagnostics
	count, logRatios := sample.flowDrawCount, floats.SubTo(make([]float64, len(sample.logP)), sample.logP, sample.logQ)
	for i, logRatio := range logRatios {
		if logRatio-sample.logZ > math.Log(mismatchRatio) {
			d.MissedFraction += sample.weights[i]
		} else if i < count && !(sample.logZ-logRatio <= math.Log(mismatchRatio)) {
			d.StrayFraction += 1 / float64(count)
		}
	}
	d.ELBO, d.ELBOError = EstimateELBO(logRatios[:count])
	d.ParetoK = math.NaN()
	if finite := selectFinite(logRatios[:count]); len(finite) >= 100 {
		weights, _ := normalizeWeights(finite)
		d.Efficiency, d.ParetoK = computeEffectiveSize(weights)/float64(count), estimateParetoK(weights)
	}
	n, column := len(sample.points)/len(logRatios), make([]float64, len(logRatios))
	for j := range n {
		mean, sd := stat.PopMeanStdDev(copyColumn(column, sample.points, j, n), sample.weights)
		flowMean, flowSD := stat.PopMeanStdDev(column[:count], nil)
		d.MaxShift = max(d.MaxShift, math.Abs(mean-flowMean)/sd, math.Abs(flowSD/sd-1))
	}
	return d
}

// EstimateELBO returns the ELBO of q truncated to the support of p, and its standard error, from
// log p - log q at draws from q.
func EstimateELBO(logWeights []float64) (elbo, standardError float64) {
	finite := selectFinite(logWeights)
	mean, sd := stat.MeanStdDev(finite, nil)
	return mean + math.Log(float64(len(finite))/float64(len(logWeights))), stat.StdErr(sd, float64(len(finite)))
}

// EstimateKL estimates KL(q, p) = log Z - ELBO from log p - log q at draws from q. It cannot detect
// mass where there is no draw.
func EstimateKL(logWeights []float64) float64 {
	return floats.LogSumExp(logWeights) - math.Log(float64(len(logWeights))) - stat.Mean(logWeights, nil)
}

func selectFinite(values []float64) []float64 {
	return slices.DeleteFunc(slices.Clone(values), func(x float64) bool { return !numeric.IsFinite(x) })
}
