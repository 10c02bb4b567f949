package preprocess

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/train/data"
)

const (
	// minLookupEvidence is the negative log-probability that a lookup holds by chance.
	minLookupEvidence = 30
	// maxFormulaResidual is the largest residual of a formula, relative to the column's deviation.
	maxFormulaResidual = 0.01
	maxFormulaRows     = 5000
)

// A formulaSearch finds the targets that are exact functions of other columns.
type formulaSearch struct {
	columns *Columns
	table   *data.Table
	// sample holds distinct, exactly stored rows. A formula is then checked on all rows.
	sample      []int32
	isDerivable []bool // by target; false once it is a source
}

func (s *formulaSearch) run() error {
	s.findLookups()
	if err := s.findRelations(false); err != nil {
		return err
	}
	return s.findRelations(true)
}

func (s *formulaSearch) setFormula(j int, f *Formula) {
	c := &s.columns.Targets[j]
	*c = Column{
		Name: c.Name, Type: Derived, Lower: c.Lower, Upper: c.Upper, Levels: c.Levels, Missing: c.Missing,
		Tolerance: c.Tolerance, Step: c.Step, Digits: c.Digits, Integer: c.Integer, Formula: f,
	}
	for _, index := range append([]int{j}, f.Sources...) {
		if index < len(s.isDerivable) {
			s.isDerivable[index] = false
		}
	}
}

// findLookups derives each target that one discrete target determines. Of two
// equivalent columns, the later one is derived.
func (s *formulaSearch) findLookups() {
	var sources []int
	targets := make([]target, len(s.columns.Targets))
	for j, column := range s.columns.Targets {
		if targets[j] = newTarget(column); !column.HasCoordinate() && targets[j].stateCount > 1 && len(sources) < maxRegressionColumns {
			sources = append(sources, j)
		}
	}
	for j := range slices.Backward(targets) {
		for _, source := range sources {
			if !s.isDerivable[j] || source == j || s.columns.Targets[source].Formula != nil {
				continue
			}
			if lookup := s.buildLookup(j, source, &targets[source]); lookup != nil {
				s.setFormula(j, &Formula{Sources: []int{source}, Lookup: lookup})
			}
		}
	}
}

// buildLookup returns the value of target j for each state of source, or nil if
// the source does not determine it, or does so only by chance.
func (s *formulaSearch) buildLookup(j, source int, sourceTarget *target) []*float64 {
	tolerance := s.columns.Targets[j].Tolerance
	values, counts := make([]float64, sourceTarget.stateCount), make([]int, sourceTarget.stateCount)
	for i := range s.table.Rows() {
		v, state := s.table.At(i, j), sourceTarget.findState(s.table.At(i, source))
		if state < 0 || counts[state] > 0 && !isSameCell(v, values[state], tolerance) {
			return nil
		}
		if counts[state]++; counts[state] == 1 {
			values[state] = v
		}
	}
	lookup, evidence, modalState := make([]*float64, len(values)), 0.0, slices.Index(counts, slices.Max(counts))
	for state, count := range counts {
		if count == 0 {
			values[state] = values[modalState]
		}
		if !math.IsNaN(values[state]) {
			lookup[state] = &values[state]
		}
	}
	for state, count := range counts {
		valueCount := 0
		for other, v := range values {
			if isSameCell(v, values[state], tolerance) {
				valueCount += counts[other]
			}
		}
		evidence -= float64(max(count-1, 0)) * math.Log(float64(valueCount)/float64(s.table.Rows()))
	}
	if evidence < minLookupEvidence {
		return nil
	}
	return lookup
}

// A regressionSample holds the standardized candidate columns, or their logarithms.
type regressionSample struct {
	indices      []int // of targets followed by conditions
	means, sds   []float64
	correlations mat.SymDense
	isProduct    bool
}

// newRegressionSample orders the complete numeric columns: conditions, discrete targets, coordinates.
func (s *formulaSearch) newRegressionSample(isProduct bool) *regressionSample {
	all, r := slices.Concat(s.columns.Targets, s.columns.Given), &regressionSample{isProduct: isProduct}
	var groups [3][]int
	for j, column := range all {
		switch {
		case column.Missing || column.Levels != nil || column.Formula != nil:
		case j >= len(s.columns.Targets):
			groups[0] = append(groups[0], j)
		case !column.HasCoordinate():
			groups[1] = append(groups[1], j)
		default:
			groups[2] = append(groups[2], j)
		}
	}
	candidates, n := slices.Concat(groups[:]...), len(s.sample)
	if len(candidates) > maxRegressionColumns || n < 2*len(candidates)+20 {
		return nil
	}
	var standardized []float64
	values := make([]float64, n)
	for _, j := range candidates {
		for i, row := range s.sample {
			if values[i] = s.table.At(int(row), j); isProduct {
				values[i] = math.Log(values[i])
			}
		}
		if mean, sd := stat.PopMeanStdDev(values, nil); sd > 1e-15*math.Abs(mean) && numeric.IsFinite(sd) {
			r.indices, r.means, r.sds = append(r.indices, j), append(r.means, mean), append(r.sds, sd)
			for _, v := range values {
				standardized = append(standardized, (v-mean)/sd)
			}
		}
	}
	if len(r.indices) < 2 {
		return nil
	}
	r.correlations.SymOuterK(1/float64(n), mat.NewDense(len(r.indices), n, standardized))
	return r
}

// findRelations derives one coordinate from each exact linear relation among the columns or their logarithms.
func (s *formulaSearch) findRelations(isProduct bool) error {
	r := s.newRegressionSample(isProduct)
	if r == nil {
		return nil
	}
	var independent []int // indices into r.indices
	for j := range r.indices {
		coefficients, residual := regress(&r.correlations, j, independent)
		if !(residual < maxFormulaResidual) {
			independent = append(independent, j)
			continue
		}
		relation, signs := []int{j}, []bool{false}
		for i, c := range coefficients {
			if math.Abs(c) > residual+1e-6 {
				relation, signs = append(relation, independent[i]), append(signs, c > 0)
			}
		}
		candidates := orderDerivedCandidates(relation, signs)
		if isProduct { // a quotient is as valid as a product, so the later column comes first
			slices.Reverse(candidates)
		}
		for _, derived := range candidates {
			isDerived, err := s.tryRelation(r, derived, slices.DeleteFunc(slices.Clone(relation), func(k int) bool { return k == derived }))
			if err != nil {
				return err
			}
			if isDerived {
				if i := slices.Index(independent, derived); i >= 0 {
					independent[i] = j
				}
				break
			}
		}
	}
	return nil
}

// orderDerivedCandidates prefers to derive a total, whose sign in the relation is
// unique, because a sum of valid parts is valid while a difference may be negative.
func orderDerivedCandidates(relation []int, signs []bool) []int {
	if i := slices.Index(signs, true); len(relation) > 2 && i >= 0 && !slices.Contains(signs[i+1:], true) {
		return []int{relation[i], relation[0]}
	}
	return relation[:1]
}

// tryRelation sets the formula with the shortest coefficients and the tightest tolerance that all rows satisfy.
func (s *formulaSearch) tryRelation(r *regressionSample, derived int, predictors []int) (bool, error) {
	j := r.indices[derived]
	if j >= len(s.isDerivable) || !s.isDerivable[j] || !s.columns.Targets[j].HasCoordinate() {
		return false, nil
	}
	slices.Sort(predictors)
	coefficients, _ := regress(&r.correlations, derived, predictors)
	t, err := Compile(s.columns)
	if err != nil || coefficients == nil {
		return false, err
	}
	// Each pair is a RoundingError and a RelativeError. An integer must match exactly.
	tolerances := [][2]float64{{0, 1e-14}, {0.51, 1e-14}}
	if t.targets[j].isInteger {
		tolerances = tolerances[:1]
	} else if s.isFloat32(j) {
		tolerances = append(tolerances, [2]float64{0, compactError})
	}
	for _, tolerance := range tolerances {
		for _, f := range r.listRoundedFormulas(derived, predictors, coefficients) {
			f.RoundingError, f.RelativeError = tolerance[0], tolerance[1]
			if t.targets[j].formula = f; s.matchesAllRows(t, j) {
				s.setFormula(j, f)
				return true, nil
			}
		}
	}
	return false, nil
}

func (s *formulaSearch) isFloat32(j int) bool {
	return !slices.ContainsFunc(s.sample, func(i int32) bool { v := s.table.At(int(i), j); return v != float64(float32(v)) })
}

// listRoundedFormulas returns the regression with its constants rounded to increasing numbers of digits.
func (r *regressionSample) listRoundedFormulas(derived int, predictors []int, standardized []float64) (formulas []*Formula) {
	for digits := 1; digits <= maxDigits; digits++ {
		f := Formula{IsProduct: r.isProduct, AbsoluteError: 1e-9 * r.sds[derived]}
		intercept := r.means[derived]
		for i, k := range predictors {
			coefficient := roundToDigits(standardized[i]*r.sds[derived]/r.sds[k], digits)
			f.Sources, f.Coefficients = append(f.Sources, r.indices[k]), append(f.Coefficients, coefficient)
			intercept -= coefficient * r.means[k]
		}
		if r.isProduct {
			intercept, f.AbsoluteError = math.Exp(intercept), f.AbsoluteError*math.Exp(r.means[derived])
		}
		for interceptDigits := range maxDigits + 1 {
			candidate := f
			if interceptDigits > 0 {
				candidate.Intercept = roundToDigits(intercept, interceptDigits)
			}
			formulas = append(formulas, &candidate)
		}
	}
	return formulas
}

// matchesAllRows checks the formula of target j, and widens its tolerance for the inexact rows of a compact table.
func (s *formulaSearch) matchesAllRows(t *Transform, j int) bool {
	row, exactRowCount := make([]float64, t.TargetCount+t.GivenCount), s.table.ExactRows()
	for i := range s.table.Rows() {
		if i == exactRowCount {
			t.targets[j].formula.RelativeError = compactError
		}
		if s.table.Row(row, i); !t.matchesFormula(j, row[:t.TargetCount], row[t.TargetCount:]) {
			return false
		}
	}
	return true
}
