package posterior

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	// There are particleBudget/Problem.Cost particles, from minParticles to maxParticles.
	particleBudget, minParticles, maxParticles = 1 << 21, 256, 1024
	maxTemperingStages                         = 40
	movesPerStage                              = 6
	// Above maxTemperedDimensions, moves without gradients do not mix, and tempering is skipped.
	maxTemperedDimensions = 64
	// maxPriorSD limits the prior of a bounded parameter, on the log or logit scale.
	maxPriorSD = 5
)

// fitReference returns the diagonal Gaussian that tempering starts from. A dimension with a proper
// prior follows it. Any other is spread widely around mode.
func (s *Search) fitReference(mode Gaussian) Gaussian {
	mean, sds := slices.Clone(mode.Mean), mode.ComputeSDs()
	for i, sd := range sds {
		if sds[i] = max(10*sd, math.Abs(mean[i]), 2); s.problem.IsBounded[i] {
			sds[i] = max(min(10*sd, maxPriorSD), 2)
		}
	}
	if prior, ok := s.fitPrior(mode.Mean); ok {
		for i, sd := range prior.ComputeSDs() {
			if s.problem.HasPrior[i] && sd < math.Sqrt(maxWidth)*sds[i] && (sd < maxPriorSD || !s.problem.IsBounded[i]) {
				mean[i], sds[i] = prior.Mean[i], matchingMargin*sd
			}
		}
	}
	return Gaussian{mean, &factor{diagonal: sds}}
}

// fitPrior returns a diagonal Gaussian fitted to the prior, starting from point.
func (s *Search) fitPrior(point []float64) (Gaussian, bool) {
	if s.problem.Prior == nil {
		return Gaussian{}, false
	}
	prior := refiner{target: s.newTarget(s.problem.Prior), seed: s.problem.Seed}.refine(newIsotropicGaussian(point, 1))
	return prior.Gaussian, numeric.IsFinite(prior.LogMass)
}

// A population holds the particles of sequential Monte Carlo, whose distribution at inverse
// temperature β is proportional to reference¹⁻ᵝ·pᵝ.
type population struct {
	points, logP, logReference []float64
}

func (s *Search) evaluatePopulation(points []float64) population {
	logReference := s.reference.computeSquaredDistances(points)
	floats.Scale(-0.5, logReference)
	return population{points, s.target.evaluate(points), logReference}
}

// temper runs sequential Monte Carlo from the reference to the target. It returns the final
// particles, and some from each earlier stage, which may be in modes that resampling later lost.
func (s *Search) temper() (final, intermediate []float64) {
	n, rng := s.target.dimensions, random.New(s.problem.Seed, "tempering", 0)
	count := min(max(particleBudget/max(s.problem.Cost, 1)/valueBatchSize*valueBatchSize, minParticles), maxParticles)
	p := s.evaluatePopulation(s.reference.drawPoints(count, s.problem.Seed, "reference", 0))
	intermediate = slices.Clone(p.points[:gradientBatchSize*n])
	if n > maxTemperedDimensions || !numeric.IsFinite(floats.Max(p.logP)) {
		return p.points, intermediate
	}
	for stage, beta := 0, 0.0; stage < maxTemperingStages && beta < 1 && s.target.err == nil; stage++ {
		logRatios := floats.SubTo(make([]float64, count), p.logP, p.logReference)
		increment := chooseIncrement(logRatios, 1-beta)
		floats.Scale(increment, logRatios)
		indices := resampleSystematic(logRatios, count, rng)
		p, beta = population{gatherRows(p.points, indices, n), gatherRows(p.logP, indices, 1), gatherRows(p.logReference, indices, 1)}, beta+increment
		for move := range movesPerStage {
			s.moveParticles(p, beta, move, rng)
		}
		intermediate = append(intermediate, p.points[:gradientBatchSize*n]...)
	}
	return p.points, intermediate
}

// chooseIncrement returns the increment of β, up to limit, that halves the effective sample size.
func chooseIncrement(logRatios []float64, limit float64) float64 {
	finiteRatios := selectFinite(logRatios)
	scaled := make([]float64, len(finiteRatios))
	isAcceptable := func(increment float64) bool {
		weights, _ := normalizeWeights(floats.ScaleTo(scaled, increment, finiteRatios))
		return computeEffectiveSize(weights) >= float64(len(weights))/2
	}
	if len(finiteRatios) == 0 || isAcceptable(limit) {
		return limit
	}
	lower, upper := 1e-100, limit
	for range 12 {
		if middle := math.Sqrt(lower * upper); isAcceptable(middle) {
			lower = middle
		} else {
			upper = middle
		}
	}
	return lower
}

// moveParticles makes one Metropolis update of each particle. The proposals alternate between
// differential evolution (ter Braak, 2006), which adapts to scales and correlations, and redrawing
// one coordinate from the reference, which reaches modes that hold no particle.
func (s *Search) moveParticles(p population, beta float64, move int, rng *rand.Rand) {
	n, count, redraws := s.target.dimensions, len(p.logP), move%3 == 0
	points := slices.Clone(p.points)
	for point := range slices.Chunk(points, n) {
		if redraws {
			j := rng.IntN(n)
			point[j] = s.reference.Mean[j] + s.reference.factor.diagonal[j]*rng.NormFloat64()
			continue
		}
		scale := math.Exp(-3*rng.Float64()) * 2 / math.Sqrt(float64(n))
		floats.AddScaled(point, scale, getRow(p.points, rng.IntN(count), n))
		floats.AddScaled(point, -scale, getRow(p.points, rng.IntN(count), n))
	}
	proposed := s.evaluatePopulation(points)
	referenceExponent := 1 - beta
	if redraws {
		referenceExponent-- // the proposal density is the reference's
	}
	for i := range count {
		if beta*(proposed.logP[i]-p.logP[i])+referenceExponent*(proposed.logReference[i]-p.logReference[i]) > -rng.ExpFloat64() {
			copy(getRow(p.points, i, n), getRow(points, i, n))
			p.logP[i], p.logReference[i] = proposed.logP[i], proposed.logReference[i]
		}
	}
}
