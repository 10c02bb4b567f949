package formula

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
)

// An Error is an error in one term or definition.
type Error struct {
	IsDefinition bool
	Term         int // index of the term or definition, from 0
	Line, Column int // position within the term, from 1
	Cause        string
}

func (e Error) Error() string {
	return fmt.Sprintf("line %d, column %d of the formula: %s", e.Line, e.Column, e.Cause)
}

// Errors holds the first error of each term that has one.
type Errors []Error

func (all Errors) Error() string {
	lines := make([]string, len(all))
	for i, e := range all {
		kind := "term"
		if e.IsDefinition {
			kind = "definition"
		}
		lines[i] = fmt.Sprintf("%s %d, %v", kind, e.Term+1, e)
	}
	return strings.Join(lines, "\n")
}

// An offsetError is an Error that knows only its offset, in characters, within its term.
type offsetError struct {
	at    int
	cause string
}

func (m *offsetError) Error() string { return m.cause }

func newOffsetError(at int, format string, args ...any) error {
	return &offsetError{at, fmt.Sprintf(format, args...)}
}

// locateError turns an error in the given term into an Error.
func locateError(err error, term int, text string) Error {
	located := Error{Term: term, Line: 1, Column: 1, Cause: err.Error()}
	if m, ok := errors.AsType[*offsetError](err); ok {
		characters := []rune(text)
		before := string(characters[:min(max(m.at, 0), len(characters))])
		located.Line += strings.Count(before, "\n")
		located.Column += utf8.RuneCountInString(before[strings.LastIndex(before, "\n")+1:])
	}
	return located
}

type syntaxKind int

const (
	numberSyntax syntaxKind = iota
	nameSyntax
	callSyntax  // name(args...); operators are calls of "+", "<" and so on
	indexSyntax // args[0][args[1]]
	rangeSyntax // args[0][args[1]:args[2]]
	listSyntax  // [args...]
)

// syntax is the part of expr's language that formulas use.
type syntax struct {
	kind   syntaxKind
	at     int
	number float64
	name   string
	args   []*syntax
}

func parse(text string) (*syntax, error) {
	if len(text) > maxTermBytes {
		return nil, fmt.Errorf("the term has %d bytes and the limit is %d; split it", len(text), maxTermBytes)
	}
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the term is empty")
	}
	// The parser would take these for comments, and read "x // 2" as "x".
	for _, comment := range []string{"//", "/*"} {
		if before, _, ok := strings.Cut(text, comment); ok {
			return nil, newOffsetError(utf8.RuneCountInString(before), "%s is not an operator; divide with /", comment)
		}
	}
	tree, err := parser.Parse(text)
	if parseError, ok := errors.AsType[*file.Error](err); ok {
		cause := strings.Replace(parseError.Message, "unexpected token EOF", "the term ends too early", 1)
		return nil, newOffsetError(parseError.From, "%s", cause)
	} else if err != nil {
		return nil, err
	}
	return convertNode(tree.Node, 0)
}

var definitionPrefix = regexp.MustCompile(`^\s*([\pL_][\pL\pN_]*)\s*=`)

// splitDefinition splits "name = formula". The formula is padded to keep its offsets.
func splitDefinition(text string) (name, formula string, err error) {
	match := definitionPrefix.FindStringSubmatch(text)
	if match == nil {
		return "", "", errors.New("a definition has the form name = formula")
	}
	return match[1], strings.Repeat(" ", utf8.RuneCountInString(match[0])) + text[len(match[0]):], nil
}

func convertNode(node ast.Node, depth int) (*syntax, error) {
	at := node.Location().From
	if depth > maxDepth {
		return nil, newOffsetError(at, "the term is nested more than %d deep", maxDepth)
	}
	if name, start, ok := parseName(node); ok {
		return &syntax{kind: nameSyntax, at: start, name: name}, nil
	}
	switch n := node.(type) {
	case *ast.IntegerNode:
		return &syntax{at: at, number: float64(n.Value)}, nil
	case *ast.FloatNode:
		return &syntax{at: at, number: n.Value}, nil
	case *ast.UnaryNode:
		if n.Operator != "-" && n.Operator != "+" {
			return nil, newOperatorError(at, n.Operator)
		}
		return convertArguments(&syntax{kind: callSyntax, at: at, name: n.Operator, args: []*syntax{{at: at}}}, depth, n.Node)
	case *ast.BinaryNode:
		return convertBinary(n, depth)
	case *ast.BuiltinNode:
		return convertArguments(&syntax{kind: callSyntax, at: at, name: n.Name}, depth, n.Arguments...)
	case *ast.CallNode:
		if name, start, ok := parseName(n.Callee); ok {
			return convertArguments(&syntax{kind: callSyntax, at: start, name: name}, depth, n.Arguments...)
		}
	case *ast.MemberNode:
		return convertArguments(&syntax{kind: indexSyntax, at: at}, depth, n.Node, n.Property)
	case *ast.SliceNode:
		if n.From == nil || n.To == nil {
			return nil, newOffsetError(at, "a range needs both ends, as in x[2:10]")
		}
		return convertArguments(&syntax{kind: rangeSyntax, at: at}, depth, n.Node, n.From, n.To)
	case *ast.ArrayNode:
		return convertArguments(&syntax{kind: listSyntax, at: at}, depth, n.Nodes...)
	}
	return nil, newOffsetError(at, "expected a number, a name, a function call or arithmetic")
}

func convertBinary(n *ast.BinaryNode, depth int) (*syntax, error) {
	at, operator := n.Location().From, strings.Replace(n.Operator, "**", "^", 1)
	if _, ok := operators[operator]; !ok {
		return nil, newOperatorError(at, operator)
	}
	left, err := convertNode(n.Left, depth) // a + b + c + ... is long, not deep
	if err != nil {
		return nil, err
	}
	return convertArguments(&syntax{kind: callSyntax, at: at, name: operator, args: []*syntax{left}}, depth, n.Right)
}

func newOperatorError(at int, operator string) error {
	return newOffsetError(at, "%s is not an operator of formulas, which have + - * / ^ and comparisons", operator)
}

func convertArguments(s *syntax, depth int, nodes ...ast.Node) (*syntax, error) {
	for _, node := range nodes {
		arg, err := convertNode(node, depth+1)
		if err != nil {
			return nil, err
		}
		s.args = append(s.args, arg)
	}
	return s, nil
}

// parseName reads a plain, quoted or dotted name (age, 'age in years', age.years) and its offset.
func parseName(node ast.Node) (name string, at int, ok bool) {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		return n.Value, n.Location().From, true
	case *ast.StringNode:
		return n.Value, n.Location().From, true
	case *ast.MemberNode:
		// In x['g'] the property's location includes its quotes; in x.g it does not.
		property, isText := n.Property.(*ast.StringNode)
		if isText && property.Location() == n.Location() {
			name, at, ok = parseName(n.Node)
			return name + "." + property.Value, at, ok
		}
	}
	return "", 0, false
}

// visitNames calls visit with every name that s reads.
func (s *syntax) visitNames(visit func(string)) {
	if s.kind == nameSyntax {
		visit(s.name)
	}
	for _, arg := range s.args {
		arg.visitNames(visit)
	}
}
