package posterior

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	chainCount       = gradientBatchSize
	maxLeapfrogSteps = 64
	targetAcceptance = 0.85
	// With its jitter, a trajectory then averages a quarter period of a standard normal.
	initialTrajectoryLength = 2
	// A trajectory whose energy rises by more than maxEnergyError has diverged.
	maxEnergyError = 1000
	// adaptationWindow is the number of iterations between changes of the trajectory length.
	adaptationWindow = 10
	// The trajectory is lengthened while some coordinate's lag-1 autocorrelation exceeds this.
	maxAutocorrelation = 0.65
)

// A sampler runs Markov chains in lockstep, one batch of gradients at a time. It uses the modes'
// Gaussians, and never the flow. Each iteration is an independence Metropolis update, which moves
// chains between modes, then a Hamiltonian update whose metric is one mode's covariance.
type sampler struct {
	target   *target
	proposal *mixture
	rng      *rand.Rand
	chainState
	stepSizes        []float64 // by chain
	trajectoryLength float64
	// hasRestrictedSupport exempts trajectories that leave the support from divergenceCount.
	hasRestrictedSupport            bool
	divergenceCount, iterationCount int
}

// A chainState holds a row for each chain.
type chainState struct {
	points, logP, gradients []float64
	joint                   []float64 // the proposal's joint log densities, by component
}

// newSampler returns chains that have been warmed up. A chain that is still far below the typical
// density is either in an unknown mode or slow to converge. The search tells these apart, and in
// the second case the chain restarts from another.
func (s *Search) newSampler() *sampler {
	m, outliers := s.startChains()
	if len(outliers) > 0 && s.explore(gatherRows(m.points, outliers, s.target.dimensions)) {
		m, outliers = s.startChains()
	}
	donors := slices.DeleteFunc(m.rng.Perm(chainCount), func(chain int) bool { return slices.Contains(outliers, chain) })
	for i := 0; i < len(outliers) && len(donors) > 0; i++ {
		m.copyChain(outliers[i], m.chainState, donors[i%len(donors)])
	}
	m.adapt(3)
	return m
}

// startChains starts the chains at the particles of tempering, and runs them towards the typical
// set. One chain starts in each of the larger modes, so that a failure to move between them shows
// in R-hat. outliers lists the chains whose log p is far below that of their mode.
func (s *Search) startChains() (m *sampler, outliers []int) {
	n, modes := s.target.dimensions, s.modes
	if n > maxTemperedDimensions {
		modes = s.selectModes(minSignificantFraction)
	}
	m = &sampler{
		target: s.target, proposal: newMixture(modes), rng: random.New(s.problem.Seed, "chains", 0),
		stepSizes: slices.Repeat([]float64{math.Pow(float64(n), -0.25)}, chainCount), trajectoryLength: initialTrajectoryLength,
		hasRestrictedSupport: s.HasRestrictedSupport,
	}
	points := slices.Clone(s.particles[:chainCount*n])
	if covered := s.GetModes(); len(covered) > 1 {
		for i, mode := range covered[:min(len(covered), chainCount/2)] {
			copy(getRow(points, i, n), mode.Mean)
		}
	}
	m.chainState = m.evaluateState(points)
	// Chains that start in the tails need step sizes of their own to reach the typical set.
	for range 3 * adaptationWindow {
		for i, acceptance := range m.iterate() {
			m.stepSizes[i] *= math.Exp(acceptance - targetAcceptance)
		}
	}
	for chain, logP := range m.logP {
		mode := modes[floats.MaxIdx(getRow(m.joint, chain, len(modes)))]
		if logP < mode.LogMass-mode.computeEntropy()-10-4*math.Sqrt(float64(n)) {
			outliers = append(outliers, chain)
		}
	}
	return m, outliers
}

// adapt tunes one step size for all the chains, and the trajectory length, over windowCount windows.
func (m *sampler) adapt(windowCount int) {
	n, stepSize := m.target.dimensions, computeMedian(m.stepSizes)
	for range windowCount {
		squaredJumps, variances, column := make([]float64, n), make([]float64, n), make([]float64, chainCount)
		for range adaptationWindow {
			m.stepSizes = slices.Repeat([]float64{stepSize}, chainCount)
			previous := slices.Clone(m.points)
			stepSize *= math.Exp((stat.Mean(m.iterate(), nil) - targetAcceptance) / 2)
			for i, x := range m.points {
				squaredJumps[i%n] += (x - previous[i]) * (x - previous[i]) / chainCount
			}
			for j := range n {
				variances[j] += stat.Variance(copyColumn(column, m.points, j, n), nil)
			}
		}
		floats.Div(squaredJumps, variances)
		if autocorrelation := 1 - floats.Min(squaredJumps)/2; autocorrelation > maxAutocorrelation {
			m.trajectoryLength = min(1.5*m.trajectoryLength, maxLeapfrogSteps*stepSize)
		}
	}
}

// adaptMetric replaces a single mode's Gaussian by the moments of iterationCount iterations: the
// one with the best ELBO is too narrow along the scale parameters of a hierarchical model. Above
// maxDenseDimensions only the scales of the whitened coordinates change.
func (m *sampler) adaptMetric(iterationCount int) {
	if len(m.proposal.components) > 1 {
		return
	}
	g, n := m.proposal.components[0], m.target.dimensions
	whitened := g.whiten(m.drawChains(iterationCount, 1))
	mean, change := computeWeightedMoments(whitened, slices.Repeat([]float64{1}, len(whitened)/n), n)
	if change != nil {
		m.proposal.components[0] = Gaussian{g.transformNoise(mean), g.factor.compose(change)}
		m.joint, m.trajectoryLength = m.proposal.computeJointLogDensities(m.points), initialTrajectoryLength
	}
}

// drawChains returns iterationCount states of each chain, thinning iterations apart, as
// [iteration][chain][dimension].
func (m *sampler) drawChains(iterationCount, thinning int) []float64 {
	m.divergenceCount, m.iterationCount = 0, 0
	draws := make([]float64, 0, iterationCount*len(m.points))
	for range iterationCount {
		for i := 0; i < thinning && m.target.err == nil; i++ {
			m.iterate()
		}
		draws = append(draws, m.points...)
	}
	return draws
}

func (m *sampler) countLeapfrogSteps() int {
	return int(min(math.Ceil(m.trajectoryLength/computeMedian(m.stepSizes)), maxLeapfrogSteps))
}

// iterate updates each chain, and returns the acceptance probabilities of the Hamiltonian update.
func (m *sampler) iterate() []float64 {
	m.iterationCount++
	proposed, width := m.evaluateState(m.proposal.drawPoints(chainCount, m.rng)), len(m.proposal.components)
	for i := range chainCount {
		logRatio := proposed.logP[i] - floats.LogSumExp(getRow(proposed.joint, i, width)) - m.logP[i] + floats.LogSumExp(getRow(m.joint, i, width))
		if logRatio > -m.rng.ExpFloat64() {
			m.copyChain(i, proposed, i)
		}
	}
	return m.updateHamiltonian()
}

// updateHamiltonian draws a component for each chain by its responsibility r(x), and then makes a
// Hamiltonian update of p(x)·r(x) in that component's whitened coordinates. The trajectory follows
// the gradient of log p alone; the acceptance test accounts for r.
func (m *sampler) updateHamiltonian() []float64 {
	n, width := m.target.dimensions, len(m.proposal.components)
	assignments, stepSizes, momenta := make([]int, chainCount), make([]float64, chainCount), make([]float64, len(m.points))
	for i := range chainCount {
		assignments[i] = resampleSystematic(getRow(m.joint, i, width), 1, m.rng)[0]
		stepSizes[i] = m.stepSizes[i] * (0.4 + 0.8*m.rng.Float64()) // jitter prevents periodic trajectories
	}
	for i := range momenta {
		momenta[i] = m.rng.NormFloat64()
	}
	computeEnergies := func(state chainState) []float64 {
		energies := make([]float64, chainCount)
		for i, k := range assignments {
			momentum, joint := getRow(momenta, i, n), getRow(state.joint, i, width)
			energies[i] = floats.Dot(momentum, momentum)/2 - state.logP[i] - joint[k] + floats.LogSumExp(joint)
		}
		return energies
	}
	addStep := func(dst, rates []float64, fraction float64, transform func(*factor, []float64) []float64) {
		rates = m.proposal.mapByComponent(rates, assignments, func(g Gaussian, rows []float64) []float64 { return transform(g.factor, rows) })
		for i, stepSize := range stepSizes {
			floats.AddScaled(getRow(dst, i, n), fraction*stepSize, getRow(rates, i, n))
		}
	}
	initialEnergies := computeEnergies(m.chainState)
	proposed := chainState{points: slices.Clone(m.points), gradients: m.gradients}
	for step := range m.countLeapfrogSteps() {
		addStep(momenta, proposed.gradients, min(1, 0.5+float64(step)), (*factor).multiplyTransposed)
		addStep(proposed.points, momenta, 1, (*factor).multiply)
		proposed.logP, proposed.gradients = m.target.evaluateGradient(proposed.points)
	}
	addStep(momenta, proposed.gradients, 0.5, (*factor).multiplyTransposed)
	proposed.joint = m.proposal.computeJointLogDensities(proposed.points)

	acceptances := make([]float64, chainCount)
	for i, energy := range computeEnergies(proposed) {
		if energyError := energy - initialEnergies[i]; energyError < maxEnergyError {
			acceptances[i] = min(1, math.Exp(-energyError))
		} else if numeric.IsFinite(energy) || !m.hasRestrictedSupport {
			m.divergenceCount++
		}
		if m.rng.Float64() < acceptances[i] {
			m.copyChain(i, proposed, i)
		}
	}
	return acceptances
}

func (m *sampler) evaluateState(points []float64) chainState {
	logP, gradients := m.target.evaluateGradient(points)
	return chainState{points, logP, gradients, m.proposal.computeJointLogDensities(points)}
}

// copyChain sets the state of a chain to that of sourceChain in source.
func (m *sampler) copyChain(chain int, source chainState, sourceChain int) {
	n, width := m.target.dimensions, len(m.proposal.components)
	copy(getRow(m.points, chain, n), getRow(source.points, sourceChain, n))
	copy(getRow(m.gradients, chain, n), getRow(source.gradients, sourceChain, n))
	copy(getRow(m.joint, chain, width), getRow(source.joint, sourceChain, width))
	m.logP[chain] = source.logP[sourceChain]
}

func computeMedian(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
