package posterior

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	// The search ends after minFruitlessRounds consecutive rounds without a new mode.
	minFruitlessRounds, maxSearchRounds = 2, 12
	// A round ends after this many fits without a new mode, as at the many maxima of a funnel.
	maxFruitlessFits      = 3
	maxModes              = 64
	minScreenedDimensions = 32
	// Two Gaussians whose means are within sameModeDistance standard deviations, and whose standard
	// deviations are within a factor of sameModeRatio, describe one mode.
	sameModeDistance, sameModeRatio = 2.5, 3
	// A mode is significant from this fraction of the largest mode's mass.
	minSignificantFraction = 1e-3
	// The flow covers the modes from this fraction of the largest mode's mass.
	minCoveredFraction = 0.01
	// A maximum whose estimated log mass is this far below the largest mode's is not refined.
	maxRefinedDeficit = 15
)

var (
	errImproper  = fmt.Errorf("the density is over %g wide in some direction, so the posterior seems to have infinite mass; give every parameter a prior", maxWidth)
	errNoSupport = errors.New("the log density or its gradient is not finite anywhere that was tried; check the parameters' bounds and the arguments of log, sqrt and the densities, or give each parameter an init")
)

// A Problem is a density over unconstrained space, with what is known of its structure.
type Problem struct {
	LogDensity LogDensity
	// IsBounded has one element per dimension: whether it is the log or logit of a parameter.
	IsBounded []bool
	// Prior, unless nil, is the prior of the dimensions for which HasPrior is set. It must not be
	// improper in the others.
	Prior    LogDensity
	HasPrior []bool
	// Branches are components of LogDensity, if that is a mixture. Each is searched separately.
	Branches []LogDensity
	// InitialPoint, unless nil, is a point to search from. Its NaN elements are chosen at random.
	InitialPoint []float64
	// Cost is the number of elements that one evaluation computes.
	Cost int
	Seed uint64
}

// A Mode is a Gaussian fitted to one mode of a density.
type Mode struct {
	Gaussian
	LogMass float64 // an estimate, usually the Gaussian's ELBO
}

// A Search holds the modes of a Problem. It is not safe for concurrent use.
type Search struct {
	// Start is the initial Gaussian of the flow, which covers the modes.
	Start Gaussian
	// HasRestrictedSupport reports that the density is 0 at some draws from Start.
	HasRestrictedSupport bool

	problem   Problem
	target    *target
	modes     []Mode // in descending order of mass
	maxima    []Mode // the Laplace approximations so far, with log p at their means as LogMass
	reference Gaussian
	particles []float64
	// isIncomplete reports that the search reached a limit while it was still finding modes.
	isIncomplete bool
}

// FindModes locates and scales the modes of a density. It maximizes from near the origin, from the
// user's point, within each branch, and from the particles of sequential Monte Carlo, and fits a
// Gaussian at each new maximum. The result depends only on the Problem. ctx also governs the
// methods of the Search.
func FindModes(ctx context.Context, problem Problem) (*Search, error) {
	s := &Search{problem: problem, target: &target{ctx: ctx, logDensity: problem.LogDensity, dimensions: len(problem.IsBounded)}}
	s.exploreInitialPoints()
	if err := s.checkModes(); errors.Is(err, errNoSupport) {
		s.reference = s.fitReference(newIsotropicGaussian(make([]float64, s.target.dimensions), 1))
	} else if err != nil {
		return nil, err
	} else {
		s.reference = s.fitReference(s.modes[0].Gaussian)
	}
	s.exploreParticles()
	if err := s.checkModes(); err != nil {
		return nil, err
	}
	s.Start = s.widenToTarget(matchMixtureMoments(s.GetModes()))
	s.HasRestrictedSupport = s.reachesBoundary(s.target, s.Start, 1024)
	return s, s.target.err
}

// GetModes returns the modes that Start covers, in descending order of mass.
func (s *Search) GetModes() []Mode { return s.selectModes(minCoveredFraction) }

// selectModes returns the modes with at least minFraction of the largest mode's mass.
func (s *Search) selectModes(minFraction float64) []Mode {
	return slices.DeleteFunc(slices.Clone(s.modes), func(m Mode) bool { return m.LogMass < s.modes[0].LogMass+math.Log(minFraction) })
}

func (s *Search) newTarget(logDensity LogDensity) *target {
	return &target{ctx: s.target.ctx, logDensity: logDensity, dimensions: s.target.dimensions}
}

// exploreInitialPoints does the part of the search that needs no reference distribution.
func (s *Search) exploreInitialPoints() {
	n := s.target.dimensions
	// A funnel has no useful maximum, so the first fit uses none.
	unit := newIsotropicGaussian(make([]float64, n), 1)
	first := s.fitMode(s.target, unit)
	// By symmetry this fit may straddle two modes. The density at its mean is then below the average.
	if s.target.evaluate(first.Mean)[0] >= first.LogMass-first.computeEntropy() {
		s.addMode(first)
	}
	if n > maxDenseDimensions && numeric.IsFinite(first.LogMass) {
		if correlated, ok := approximateLaplace(s.target, first.Mean); ok {
			s.addMode(s.fitMode(s.target, correlated))
		}
	}
	// Antithetic pairs reach both halves of a symmetric density. Each pair is further from the origin.
	var points []float64
	for pair := range gradientBatchSize / 2 {
		point := unit.scaleBy(math.Pow(1.2, float64(pair))).drawPoints(1, s.problem.Seed, "initial points", pair)
		points = slices.Concat(points, point, floats.ScaleTo(make([]float64, n), -1, point))
	}
	for _, branch := range s.problem.Branches {
		s.exploreBranch(s.newTarget(branch), points)
	}
	if s.problem.InitialPoint != nil {
		userPoints := slices.Clone(points)
		for i := range userPoints {
			if x := s.problem.InitialPoint[i%n]; !math.IsNaN(x) {
				userPoints[i] = x
			}
		}
		s.explore(userPoints)
	}
	s.explore(points)
}

// exploreBranch fits the highest maximum of one component of a mixture. A narrow component far
// from a wide one has too small a basin of attraction for any search of their sum.
func (s *Search) exploreBranch(branch *target, points []float64) {
	if optima := maximize(branch, points); len(optima) > 0 {
		g, _ := approximateLaplace(branch, optima[0].X)
		if mode := s.fitMode(branch, g); !mode.isUnbounded() && numeric.IsFinite(mode.LogMass) {
			mode.LogMass = stat.Mean(s.computeLogWeights(s.target, mode.Gaussian, valueBatchSize), nil) + mode.computeLogNormalizer()
			s.addMode(mode)
		}
	}
}

// exploreParticles tempers, then maximizes from batches of particles until they yield no new mode.
func (s *Search) exploreParticles() {
	n, rng := s.target.dimensions, random.New(s.problem.Seed, "search", 0)
	var intermediate []float64
	s.particles, intermediate = s.temper()
	fruitlessRounds := 0
	if n > maxTemperedDimensions { // there are only draws from the reference
		fruitlessRounds = minFruitlessRounds - 1
	}
	for round := 0; round < maxSearchRounds && fruitlessRounds < minFruitlessRounds && s.target.err == nil; round++ {
		const quarter = gradientBatchSize / 4
		points := slices.Concat(
			s.selectUncoveredPoints(s.particles, 2*quarter, round),
			gatherRows(intermediate, rng.Perm(len(intermediate) / n)[:quarter], n),
			s.reference.drawPoints(quarter/2, s.problem.Seed, "search", 2*round),
			s.reference.scaleBy(5).drawPoints(quarter/2, s.problem.Seed, "search", 2*round+1))
		if fruitlessRounds++; s.explore(points) {
			fruitlessRounds = 0
		}
	}
	s.isIncomplete = fruitlessRounds < minFruitlessRounds
}

// selectUncoveredPoints returns count of the points, favouring those at which the target is much
// denser than the known modes imply. The ratio is capped, so that no one mode takes all the points.
func (s *Search) selectUncoveredPoints(points []float64, count, round int) []float64 {
	logRatios := make([]float64, len(points)/s.target.dimensions)
	if len(s.modes) > 0 {
		logP, logQ := s.target.evaluate(points), newMixture(s.modes).computeLogDensities(points)
		for i := range logRatios {
			if ratio := logP[i] - s.modes[0].LogMass - logQ[i]; ratio > 0 {
				logRatios[i] = min(ratio, math.Log(1000))
			}
		}
	}
	return gatherRows(points, resampleSystematic(logRatios, count, random.New(s.problem.Seed, "uncovered points", round)), s.target.dimensions)
}

// explore maximizes from the points and fits the new maxima. It reports whether it found a new
// significant mode.
func (s *Search) explore(points []float64) (foundMode bool) {
	remainingFits := maxFruitlessFits
	if s.target.dimensions > maxTemperedDimensions { // each fit is expensive
		remainingFits = 1
	}
	for _, optimum := range maximize(s.target, points) {
		logP := -optimum.F
		isKnown := func(m Mode) bool { return logP < m.LogMass+1 && m.computeDistance(optimum.X) < sameModeDistance }
		if remainingFits == 0 || slices.ContainsFunc(s.maxima, isKnown) {
			continue
		}
		g, isMaximum := approximateLaplace(s.target, optimum.X)
		s.maxima = append(s.maxima, Mode{g, logP})
		mode := Mode{g, logP + g.computeLogNormalizer()}
		isNegligible := len(s.modes) > 0 && mode.LogMass < s.modes[0].LogMass-maxRefinedDeficit
		if isMaximum && isNegligible && s.target.dimensions <= maxTemperedDimensions {
			s.addMode(mode)
			continue
		}
		if fitted := s.fitMode(s.target, g); numeric.IsFinite(fitted.LogMass) || len(s.modes) > 0 {
			mode = fitted
		}
		if s.addMode(mode) {
			foundMode = true
		} else {
			remainingFits--
		}
	}
	return foundMode
}

// fitMode fits a Gaussian to the mode of t near g. Its LogMass is -Inf on failure.
func (s *Search) fitMode(t *target, g Gaussian) Mode {
	r := refiner{t, s.problem.Seed, t.dimensions <= maxDenseDimensions}
	// Refining correlations takes 8 draws per dimension, so the scales alone screen a further maximum.
	if r.isDense && t.dimensions > minScreenedDimensions && len(s.modes) > 0 {
		screened := refiner{t, r.seed, false}.refine(g)
		if screened.LogMass < s.modes[0].LogMass-float64(t.dimensions) || slices.ContainsFunc(s.modes, screened.hasSimilarMean) {
			return screened
		}
		g = screened.Gaussian
	}
	mode := r.refine(g)
	if numeric.IsFinite(mode.LogMass) {
		if g = mode.Gaussian; g.isUnbounded() || !s.reachesBoundary(t, g.scaleBy(2), valueBatchSize) {
			return mode
		}
	}
	if truncated := s.fitAtBoundary(t, g); numeric.IsFinite(truncated.LogMass) {
		return truncated
	}
	return mode
}

// addMode records a mode, or the better of two fits to one. It reports whether the mode is new and
// significant.
func (s *Search) addMode(mode Mode) bool {
	if !numeric.IsFinite(mode.LogMass) {
		return false
	}
	known := slices.IndexFunc(s.modes, func(other Mode) bool { return mode.isSameMode(other) || s.areOnOneRidge(mode, other) })
	if known < 0 {
		s.modes = append(s.modes, mode)
	} else if mode.LogMass > s.modes[known].LogMass {
		s.modes[known] = mode
	}
	slices.SortStableFunc(s.modes, func(a, b Mode) int { return cmp.Compare(b.LogMass, a.LogMass) })
	s.modes = s.modes[:min(len(s.modes), maxModes)]
	return known < 0 && mode.LogMass >= s.modes[0].LogMass+math.Log(minSignificantFraction)
}

// areOnOneRidge reports whether two fits of similar width have no dip in log p halfway between them.
// In many dimensions refinement converges slowly along a ridge, so fits to one mode can end far apart.
func (s *Search) areOnOneRidge(a, b Mode) bool {
	if s.target.dimensions <= maxTemperedDimensions {
		return false
	}
	midpoint := floats.AddTo(make([]float64, len(a.Mean)), a.Mean, b.Mean)
	floats.Scale(0.5, midpoint)
	logP := s.target.evaluate(slices.Concat(midpoint, a.Mean, b.Mean))
	return logP[0] >= min(logP[1], logP[2]) && math.Abs(a.computeEntropy()-b.computeEntropy()) < float64(len(midpoint))/10
}

// hasSimilarMean compares the means coordinate by coordinate.
func (m Mode) hasSimilarMean(other Mode) bool {
	otherSDs := other.ComputeSDs()
	for i, sd := range m.ComputeSDs() {
		if math.Abs(m.Mean[i]-other.Mean[i]) > sameModeDistance*max(sd, otherSDs[i]) {
			return false
		}
	}
	return true
}

func (m Mode) isSameMode(other Mode) bool {
	sds, otherSDs := m.ComputeSDs(), other.ComputeSDs()
	for i := range sds {
		if max(sds[i], otherSDs[i]) > sameModeRatio*min(sds[i], otherSDs[i]) {
			return false
		}
	}
	// The error of a fitted mean grows as the square root of the dimension.
	limit := max(sameModeDistance, math.Sqrt(float64(len(sds)))/2)
	return m.hasSimilarMean(other) && min(m.computeDistance(other.Mean), other.computeDistance(m.Mean)) < limit
}

// checkModes returns an error if there is no mode, or if the density has not decreased at maxWidth
// from the largest, along an axis or directly away from the origin.
func (s *Search) checkModes() error {
	if s.target.err != nil || len(s.modes) == 0 {
		return cmp.Or(s.target.err, errNoSupport)
	}
	g, n := s.modes[0], s.target.dimensions
	distant := floats.ScaleTo(make([]float64, n), 1+maxWidth/floats.Norm(g.Mean, 2), g.Mean)
	logP := s.target.evaluate(slices.Concat(g.Mean, distant))
	for first := 0; first < 2*n; first += valueBatchSize {
		points := slices.Repeat(g.Mean, min(valueBatchSize, 2*n-first))
		for i := range len(points) / n {
			points[i*n+(first+i)/2] += maxWidth * float64(1-i%2*2)
		}
		logP = append(logP, s.target.evaluate(points)...)
	}
	if s.target.err == nil && (g.isUnbounded() || numeric.IsFinite(logP[0]) && slices.Max(logP[1:]) >= logP[0]-0.5) {
		return errImproper
	}
	return s.target.err
}
