package posterior

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	// MinDrawCount is the least number of draws that the diagnostics need.
	MinDrawCount = 2048
	// minImportanceSize is the least effective sample size at which importance sampling is used.
	minImportanceSize = 4000
	// proposalDrawCount draws from around the modes test a flow that may need no correction.
	proposalDrawCount = 4096
	// checkIterations is the length of chains that only check the importance sample.
	checkIterations = 100
	// Chains are thinned, by up to maxThinning and within maxSamplingSteps leapfrog steps, until
	// their effective sample size is 1/minEffectiveDivisor of the draws.
	maxThinning, maxSamplingSteps, minEffectiveDivisor = 8, 30_000, 8
	maxRefits                                          = 2
)

// A Source is the method that produced the draws of an Estimate.
type Source string

// The methods, in order of preference.
const (
	FromFlow       Source = "flow"
	FromResampling Source = "importance resampling"
	FromMCMC       Source = "MCMC"
)

// An Estimate is a sample of the target, with the evidence for its accuracy.
type Estimate struct {
	// Draws are FlowDraws if Source is FromFlow, and otherwise CorrectedDraws.
	Draws, FlowDraws, CorrectedDraws []float64
	Source                           Source
	EffectiveSize                    float64
	// LogZ is the importance estimate of the log evidence. Unless IsLogZReliable, it tends to be too low.
	LogZ, LogZError float64
	IsLogZReliable  bool
	// ModeWeights holds the fraction of Draws in each significant mode, and ModeMeans their means.
	ModeWeights, ModeMeans []float64
	Flow                   FlowDiagnostics
	Chains                 ChainDiagnostics
	Verdict                Verdict

	// discrepancy and comparisonError are from compareWithChains, if importance sampling is reliable.
	discrepancy, comparisonError float64
}

// Estimate returns drawCount draws of the target: the flow's own if they are accurate, importance
// resampled if the weights allow it, and otherwise from MCMC. If the verdict is not Good, it searches
// from the draws for modes that it missed, and repeats the estimate with them.
func (s *Search) Estimate(flow Flow, drawCount int) (*Estimate, error) {
	points, err := flow.DrawPoints(max(drawCount, minImportanceSize))
	if err != nil {
		return nil, err
	}
	flowDraws, err := s.scorePoints(flow, points)
	if err != nil {
		return nil, err
	}
	for refit := 0; ; refit++ {
		e, candidates, err := s.estimateOnce(flow, flowDraws, drawCount)
		if err != nil {
			return nil, err
		}
		if e.Verdict.Grade == Good || refit == maxRefits || !s.explore(s.selectUncoveredPoints(candidates, gradientBatchSize, refit)) {
			e.ModeWeights, e.ModeMeans = s.weighModes(e.Draws)
			return e, s.target.err
		}
	}
}

// estimateOnce also returns points from both methods, among which to look for missed modes.
func (s *Search) estimateOnce(flow Flow, flowDraws scoredSample, drawCount int) (_ *Estimate, candidates []float64, _ error) {
	m := s.newSampler() // first, since it may add modes
	sample, err := s.drawImportanceSample(flow, flowDraws, proposalDrawCount)
	if err != nil {
		return nil, nil, err
	}
	// More draws from around the modes help unless the weights are degenerate.
	if size := sample.effectiveSize; size < 0.75*float64(sample.flowDrawCount) && size > 0.1*proposalDrawCount && s.target.dimensions <= maxTemperedDimensions {
		if sample, err = s.drawImportanceSample(flow, flowDraws, 3*sample.flowDrawCount); err != nil {
			return nil, nil, err
		}
	}
	n := s.target.dimensions
	e := &Estimate{
		FlowDraws: flowDraws.points[:drawCount*n], Source: FromResampling, Flow: sample.diagnoseFlow(),
		LogZ: sample.logZ, LogZError: sample.logZError, IsLogZReliable: sample.isReliable(),
	}
	e.Draws, e.EffectiveSize = sample.resample(drawCount, s.problem.Seed)
	e.CorrectedDraws = e.Draws
	candidates = slices.Clone(e.Draws[:valueBatchSize*n])
	if e.Flow.isAccurate() {
		e.Draws, e.EffectiveSize, e.Source, e.IsLogZReliable = e.FlowDraws, float64(drawCount), FromFlow, true
	}
	chains := m.checkEstimate(e, drawCount)
	e.Verdict = e.decideVerdict(s.isIncomplete || len(s.selectModes(minSignificantFraction)) == maxModes)
	return e, append(candidates, chains[len(chains)-valueBatchSize*n:]...), s.target.err
}

// checkEstimate compares e.Draws with short chains. Unless they agree it runs long chains, whose
// draws replace e.Draws if they are the better estimate. It returns the draws of the chains.
func (m *sampler) checkEstimate(e *Estimate, drawCount int) (chains []float64) {
	n := m.target.dimensions
	runChains := func(iterationCount, thinning int) {
		// Longer chains keep every thinning-th state of the previous ones, and continue them.
		var kept []float64
		for i := 0; thinning > 1 && i < iterationCount; i += thinning {
			kept = append(kept, getRow(chains, i, chainCount*n)...)
		}
		chains = slices.Concat(kept, m.drawChains(iterationCount-len(kept)/(chainCount*n), thinning))
		if e.Chains = m.diagnoseChains(chains); e.IsLogZReliable {
			e.discrepancy, e.comparisonError = compareWithChains(e.Draws, e.EffectiveSize, chains, n)
		}
	}
	if e.IsLogZReliable {
		if runChains(checkIterations, 1); e.isConfirmed() {
			return chains
		}
	}
	m.adaptMetric(checkIterations)
	m.adapt(4)
	iterationCount := (drawCount + chainCount - 1) / chainCount
	runChains(iterationCount, 1)
	if e.isConfirmed() {
		return chains
	}
	required := math.Ceil(max(float64(drawCount)/minEffectiveDivisor, 1.5*minGoodSize) / e.Chains.EffectiveSize)
	if thinning := int(min(required, maxThinning, float64(maxSamplingSteps/(iterationCount*m.countLeapfrogSteps())))); thinning > 1 {
		runChains(iterationCount, thinning)
	}
	// Chains that have not converged are still preferred to a few heavily weighted draws.
	if e.IsLogZReliable && !e.isConfirmed() && e.Chains.haveConverged() || !e.IsLogZReliable && (e.Chains.EffectiveSize > e.EffectiveSize || e.Chains.haveConverged()) {
		e.Draws, e.EffectiveSize, e.Source = chains[len(chains)-drawCount*n:], min(e.Chains.EffectiveSize, float64(drawCount)), FromMCMC
		e.CorrectedDraws = e.Draws
	}
	return chains
}

// weighModes assigns each draw to its most probable significant mode. It returns the fraction of
// the draws in each mode that has any, and the modes' means.
func (s *Search) weighModes(draws []float64) (weights, means []float64) {
	modes := s.selectModes(minSignificantFraction)
	counts := make([]float64, len(modes))
	for joint := range slices.Chunk(newMixture(modes).computeJointLogDensities(draws), len(modes)) {
		counts[floats.MaxIdx(joint)]++
	}
	for k, count := range counts {
		if count > 0 {
			weights, means = append(weights, count/floats.Sum(counts)), append(means, modes[k].Mean...)
		}
	}
	return weights, means
}
