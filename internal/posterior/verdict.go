package posterior

import (
	"fmt"
	"strings"
)

// A Grade says how far an Estimate can be trusted.
type Grade string

// The grades, from best to worst.
const (
	Good Grade = "good"
	Fair Grade = "fair"
	Poor Grade = "poor"
)

// A Verdict is a Grade with its reason and, unless it is Good, advice.
type Verdict struct {
	Grade  Grade
	Reason string
}

const (
	// The limits on chains, for the grades Good and Fair.
	maxGoodRHat, maxFairRHat                           = 1.05, 1.2
	minGoodSize, minFairSize                           = 1000, 200
	maxGoodDivergentFraction, maxFairDivergentFraction = 0.002, 0.05
	// The limits on the results of compareWithChains, as probabilities.
	maxGoodDiscrepancy, maxFairDiscrepancy, maxComparisonError = 0.005, 0.05, 0.025
)

func (d ChainDiagnostics) haveConverged() bool {
	return d.RHat <= maxGoodRHat && d.EffectiveSize >= minGoodSize && d.DivergentFraction <= maxGoodDivergentFraction
}

// isConfirmed reports whether importance sampling is reliable and the chains agree with it.
func (e *Estimate) isConfirmed() bool {
	return e.IsLogZReliable && e.discrepancy <= maxGoodDiscrepancy && e.comparisonError <= maxComparisonError
}

func (e *Estimate) decideVerdict(isSearchIncomplete bool) Verdict {
	advice := "try more loss.draws, tighter priors, or parameters that are less correlated"
	switch {
	case e.Chains.DivergentFraction > maxGoodDivergentFraction:
		advice = fmt.Sprintf("%.1f%% of trajectories diverged, so try a non-centred form of the model, or bounds that exclude invalid values", 100*e.Chains.DivergentFraction)
	case e.Chains.RHat > maxFairRHat:
		advice = "the chains stay apart, so look for parameters that the data do not identify, and remove symmetric modes with type: ordered"
	}
	switch chains := e.Chains; {
	case isSearchIncomplete:
		return Verdict{Poor, "the search was still finding modes at its limit; remove symmetric modes with bounds or type: ordered"}
	case e.isConfirmed():
		return Verdict{Good, "the draws agree with Markov chains that do not use the flow"}
	case e.IsLogZReliable && e.discrepancy > maxFairDiscrepancy:
		return Verdict{Poor, fmt.Sprintf("importance sampling and Markov chains differ by over %.2f in a probability; %s", e.discrepancy, advice)}
	case e.IsLogZReliable:
		return Verdict{Fair, "importance sampling appears reliable, but Markov chains do not confirm it; " + advice}
	case chains.haveConverged():
		return Verdict{Good, "Markov chains that do not use the flow have converged from separate starting points"}
	case chains.RHat <= maxFairRHat && chains.EffectiveSize >= minFairSize && chains.DivergentFraction <= maxFairDivergentFraction:
		return Verdict{Fair, "means are usable, but sds and tail quantiles may be inaccurate; " + advice}
	}
	return Verdict{Poor, "neither importance sampling nor Markov chains converged, so do not rely on the draws; " + advice}
}

// FormatDiagnostics returns the lines of the report that follow the table of parameters.
func (e *Estimate) FormatDiagnostics() string {
	var text strings.Builder
	fmt.Fprintf(&text, "ELBO      %.4f ± %.4f\nlog Z     %.4f ± %.4f, by importance sampling", e.Flow.ELBO, e.Flow.ELBOError, e.LogZ, e.LogZError)
	if !e.IsLogZReliable {
		text.WriteString(", whose weights are too uneven for it to be reliable")
	}
	fmt.Fprintf(&text, "\nPareto k  %.2f, and the flow's efficiency is %.0f%%\n", e.Flow.ParetoK, 100*e.Flow.Efficiency)
	if len(e.ModeWeights) > 1 {
		fmt.Fprintf(&text, "modes     %d, with weights %.3f\n", len(e.ModeWeights), e.ModeWeights)
	}
	fmt.Fprintf(&text, "draws     %s, with an effective sample size of %.0f\n", e.Source, e.EffectiveSize)
	fmt.Fprintf(&text, "R-hat     %.4g\nverdict   %s: %s\n", e.Chains.RHat, e.Verdict.Grade, e.Verdict.Reason)
	return text.String()
}
