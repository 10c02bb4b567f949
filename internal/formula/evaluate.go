package formula

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/spelling"
)

// A scope maps names to values.
type scope struct {
	*compiler
	names map[string]value
}

// annotations hold what the compiler's checks and reports need to know of a value. Arithmetic drops
// them, and scope.evaluate derives them again.
type annotations struct {
	levels  []string // of a text column
	columns []value  // of a matrix, which is otherwise empty
	// origins names the vector parameters and definitions that correspond to the value element by element.
	origins    []string
	isSimplex  bool
	hasDensity bool // a density went into the value
	readsData  bool // a column went into the value
	// repeatsScalar records that the value is a sum of a vector and a scalar function of the parameters.
	repeatsScalar bool
}

func (s *scope) evaluateText(text string) (value, error) {
	tree, err := parse(text)
	if err != nil {
		return value{}, err
	}
	return s.evaluate(tree)
}

func (s *scope) evaluate(tree *syntax) (value, error) {
	args := make([]value, len(tree.args))
	for i, arg := range tree.args {
		var err error
		if args[i], err = s.evaluate(arg); err != nil {
			return value{}, err
		}
		if err := checkArgumentKind(tree, i, args[i]); err != nil {
			return value{}, newOffsetError(arg.at, "%v", err)
		}
	}
	v, err := s.combine(tree, args)
	if err == nil {
		err = checkFinite(tree.name, v)
	}
	if err != nil {
		return value{}, newOffsetError(tree.at, "%v", err)
	}
	for _, arg := range args {
		v.hasDensity, v.readsData = v.hasDensity || arg.hasDensity, v.readsData || arg.readsData
		if tree.kind == callSyntax && arg.length == v.length && arg.columns == nil {
			v.origins = slices.Compact(slices.Sorted(slices.Values(slices.Concat(v.origins, arg.origins))))
		}
		if tree.name == "+" || tree.name == "-" {
			v.repeatsScalar = v.repeatsScalar || arg.repeatsScalar || arg.length < v.length && !arg.isData()
		}
	}
	return v, nil
}

// checkArgumentKind refuses text and matrices as argument i of tree, except where they have a meaning.
func checkArgumentKind(tree *syntax, i int, arg value) error {
	isCategorical := tree.name == "categorical_logit"
	if arg.levels != nil && (tree.kind != indexSyntax || i != 1) && (!isCategorical || i != 0) {
		return fmt.Errorf("column %q is text, which can only be an index, as in effect[%[1]s]", tree.args[i].name)
	}
	if arg.columns != nil && (tree.name != "dot" || i != 0) && (!isCategorical || i != 1) {
		return errMisplacedMatrix
	}
	return nil
}

var errMisplacedMatrix = errors.New("a list of vectors is a matrix, which only dot(matrix, vector) and categorical_logit(y, matrix) take")

// combine evaluates the top of tree, given the values below it.
func (s *scope) combine(tree *syntax, args []value) (value, error) {
	switch tree.kind {
	case nameSyntax:
		return s.lookUpName(tree.name)
	case callSyntax:
		return s.call(tree.name, args)
	case indexSyntax:
		return s.selectElements(args[0], args[1])
	case rangeSyntax:
		return selectRange(args[0], args[1], args[2])
	case listSyntax:
		return makeList(args)
	default:
		return constant(tree.number), nil
	}
}

func (s *scope) lookUpName(name string) (value, error) {
	if v, ok := s.names[name]; ok {
		return v, nil
	}
	if name == "pi" {
		return constant(math.Pi), nil
	}
	return value{}, fmt.Errorf("%q is neither a parameter nor a column of the data%s", name, suggestName(name, slices.AppendSeq(slices.Clone(s.unloadedColumns), maps.Keys(s.names))))
}

func (s *scope) call(name string, args []value) (value, error) {
	b, ok := operators[name]
	if !ok {
		b, ok = builtins[name]
	}
	if ok {
		if err := checkArity(name, b.arity, args); err != nil {
			return value{}, err
		}
		if err := checkLengths(name, args); err != nil {
			return value{}, err
		}
		return b.apply(args...), nil
	}
	structured := getStructuredFunctions()
	if f, ok := structured[name]; ok {
		return s.callStructured(name, f, args)
	}
	if d, ok := definitions[name]; ok {
		return s.expandDefinition(name, d, args)
	}
	known := slices.AppendSeq(slices.AppendSeq(slices.Collect(maps.Keys(builtins)), maps.Keys(structured)), maps.Keys(definitions))
	return value{}, fmt.Errorf("there is no function %q%s", name, suggestName(name, known))
}

func checkArity(signature string, arity int, args []value) error {
	if len(args) != arity {
		return fmt.Errorf("%s takes %d argument(s), not %d", signature, arity, len(args))
	}
	return nil
}

// suggestName returns a hint with the known name of least edit distance to word, or "".
func suggestName(word string, known []string) string {
	slices.Sort(known)
	if nearest, distance := spelling.FindNearest(word, known); distance <= len(word)/2 {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}

// getBroadcastLength returns the length that scalars among args are repeated to.
func getBroadcastLength(args []value) int {
	n := 1
	for _, arg := range args {
		n = max(n, arg.length)
	}
	return n
}

const perRowAdvice = "use two terms, or write per_row(…) around what belongs to each row"

func checkLengths(name string, args []value) error {
	n := getBroadcastLength(args)
	for _, arg := range args {
		switch {
		case arg.length == n:
		case arg.hasDensity && (name == "+" || name == "-"):
			return fmt.Errorf("this adds a density of length %d to something of length %d, which would count a prior once per row; %s", arg.length, n, perRowAdvice)
		case arg.length > 1:
			return fmt.Errorf("%s got vectors of lengths %d and %d; they must be equal, or one be indexed by a column as in a[group]", name, arg.length, n)
		}
	}
	return nil
}

// checkFinite refuses data that has become NaN or infinite, as in log(0) or a/0.
func checkFinite(name string, v value) error {
	all := []series[float64]{v.offset}
	for _, p := range v.parts {
		all = append(all, p.weights)
	}
	for _, numbers := range all {
		if i := slices.IndexFunc(numbers, func(x float64) bool { return !numeric.IsFinite(x) }); i >= 0 {
			return fmt.Errorf("%s does not give a finite number%s", name, describeRow(i, len(numbers)))
		}
	}
	return nil
}

// describeRow names the row of element i, unless it belongs to a scalar.
func describeRow(i, length int) string {
	if length == 1 {
		return ""
	}
	return fmt.Sprintf(" in row %d", i+1)
}

// toZeroBasedIndices converts indices into v, which start at 1, to indices that start at 0.
func toZeroBasedIndices(v, oneBased value) ([]int, error) {
	if !oneBased.isData() {
		return nil, errors.New("an index must be a number or a column, not a parameter")
	}
	indices := make([]int, oneBased.length)
	for i := range indices {
		x := oneBased.offset.at(i)
		if x != math.Trunc(x) || x < 1 || x > float64(v.length) {
			return nil, fmt.Errorf("the index is %g%s, but must be an integer from 1 to %d", x, describeRow(i, oneBased.length), v.length)
		}
		indices[i] = int(x) - 1
	}
	return indices, nil
}

func (s *scope) selectElements(v, oneBased value) (value, error) {
	if err := s.recordLevels(v.origins, oneBased.levels); err != nil {
		return value{}, err
	}
	indices, err := toZeroBasedIndices(v, oneBased)
	if err != nil {
		return value{}, err
	}
	return v.gather(indices), nil
}

// selectRange returns v[from:to], with both ends included.
func selectRange(v, from, to value) (value, error) {
	first, errFrom := toZeroBasedIndices(v, from)
	last, errTo := toZeroBasedIndices(v, to)
	switch {
	case errFrom != nil:
		return value{}, errFrom
	case errTo != nil:
		return value{}, errTo
	case len(first) != 1 || len(last) != 1 || first[0] > last[0]:
		return value{}, errors.New("a range needs two single numbers, the smaller first")
	}
	return v.gather(makeIndexRange(first[0], last[0]-first[0]+1)), nil
}

// makeList returns a vector of scalars, or else a matrix whose columns are the items.
func makeList(items []value) (value, error) {
	if len(items) == 0 {
		return value{}, errors.New("the list is empty")
	}
	n := getBroadcastLength(items)
	if n == 1 {
		return concatenate(items...), nil
	}
	if i := slices.IndexFunc(items, func(item value) bool { return item.length != 1 && item.length != n }); i >= 0 {
		return value{}, fmt.Errorf("item %d of the list has length %d, and another has length %d", i+1, items[i].length, n)
	}
	return value{length: n, offset: series[float64]{0}, columns: items}, nil
}
