package configs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on a config.
const (
	// MaxSize is the most bytes of a config file.
	MaxSize = 1 << 20
	// maxValues and maxDepth hold once aliases have been expanded.
	maxValues = 100_000
	maxDepth  = 16
)

// overrideFile is the KeyError.File of a command-line override.
const overrideFile = "--set"

// node is a YAML value that records its source location. Viper keeps no
// positions and cannot set an item of a list, so keys are checked and
// overrides applied here.
type node struct {
	kind     yaml.Kind
	name     string // its key, in a mapping
	text     string // of a scalar
	null     bool
	children []*node
	file     string
	line     int
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxSize+1))
}

var syntaxErrorReplacer = strings.NewReplacer("yaml: ", "",
	"character that cannot start any token", "a tab, ` or @ where none may be; indent with spaces, and quote such text")

// parseTree reads one YAML document. An empty one is null.
func parseTree(file string, text []byte) (*node, error) {
	if len(text) > MaxSize {
		return nil, KeyError{File: file, Cause: fmt.Sprintf("larger than the limit of %d bytes", MaxSize)}
	}
	root := &node{kind: yaml.ScalarNode, null: true, file: file}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			cause := "not valid YAML: " + syntaxErrorReplacer.Replace(err.Error())
			if before, _, found := bytes.Cut(text, []byte("\u00a0")); found {
				cause += fmt.Sprintf("; line %d has a no-break space", 1+bytes.Count(before, []byte("\n")))
			}
			return nil, KeyError{File: file, Cause: cause}
		}
		next, err := (&expander{file: file}).expand(document.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case next.null:
		case !root.null:
			return nil, KeyError{File: file, Line: document.Line, Cause: "a second YAML document; a config has one"}
		default:
			root = next
		}
	}
}

// expander copies a YAML tree with its aliases and merge keys expanded.
type expander struct {
	file   string
	values int
}

func (e *expander) expand(y *yaml.Node, depth int) (*node, error) {
	if e.values++; e.values > maxValues || depth > maxDepth {
		cause := fmt.Sprintf("past the limit of %d values, nested at most %d deep", maxValues, maxDepth)
		return nil, KeyError{File: e.file, Line: y.Line, Cause: cause}
	}
	if y.Kind == yaml.AliasNode {
		y = y.Alias
	}
	n := &node{kind: y.Kind, text: y.Value, null: y.Kind == yaml.ScalarNode && y.ShortTag() == "!!null", file: e.file}
	if e.file != overrideFile {
		n.line = y.Line
	}
	var merged []*node
	for i, content := range y.Content {
		if y.Kind == yaml.MappingNode && i%2 == 0 {
			continue
		}
		child, err := e.expand(content, depth+1)
		if err != nil {
			return nil, err
		}
		if y.Kind == yaml.MappingNode {
			name := y.Content[i-1]
			if name.Tag == "!!merge" {
				if merged, err = appendMergedKeys(merged, child); err != nil {
					return nil, err
				}
				continue
			}
			child.name, child.line = name.Value, min(n.line, 1)*name.Line
		}
		n.children = append(n.children, child)
	}
	n.children = appendMissingKeys(n.children, merged)
	return n, nil
}

// appendMergedKeys appends the keys of a merge value, which is a mapping or a
// list of mappings.
func appendMergedKeys(merged []*node, value *node) ([]*node, error) {
	mappings := []*node{value}
	if value.kind == yaml.SequenceNode {
		mappings = value.children
	}
	for _, mapping := range mappings {
		if mapping.kind != yaml.MappingNode {
			return nil, KeyError{File: mapping.file, Line: mapping.line, Cause: "the value of << must be a mapping or a list of mappings"}
		}
		merged = append(merged, mapping.children...)
	}
	return merged, nil
}

// appendMissingKeys appends the first candidate of each name that children lacks.
func appendMissingKeys(children, candidates []*node) []*node {
	isPresent := map[string]bool{}
	for _, child := range children {
		isPresent[child.name] = true
	}
	for _, candidate := range candidates {
		if !isPresent[candidate.name] {
			isPresent[candidate.name], children = true, append(children, candidate)
		}
	}
	return children
}

// override applies "key=value", where the value is YAML. A mapping is merged
// into the section, and null restores the default.
func (n *node) override(assignment string) *KeyError {
	path, text, ok := strings.Cut(assignment, "=")
	path = strings.TrimSpace(path)
	keyError := &KeyError{File: overrideFile, Key: path}
	parts := strings.FieldsFunc(path, func(r rune) bool { return r == '.' || r == '[' || r == ']' })
	if !ok || len(parts) == 0 || len(parts) > maxDepth || strings.TrimSpace(text) == "" {
		keyError.Cause = "write key=value, such as train.steps=1000; the value null restores a default"
		return keyError
	}
	value, err := parseTree(overrideFile, []byte(text))
	if errors.As(err, keyError) {
		keyError.Key = path
		return keyError
	}
	if keyError.Cause = n.set(parts, value); keyError.Cause != "" {
		return keyError
	}
	return nil
}

// set stores value at path below n, or returns the cause of the failure.
func (n *node) set(path []string, value *node) (cause string) {
	if len(path) == 0 {
		return n.merge(value)
	}
	i, err := strconv.Atoi(path[0])
	if err == nil && n.kind == yaml.ScalarNode { // nothing yet, or a single value that stands for a list
		item := *n
		if n.kind, n.null = yaml.SequenceNode, false; !item.null {
			n.children = []*node{&item}
		}
	}
	switch {
	case n.kind == yaml.SequenceNode && (err != nil || i < 0 || i > len(n.children)):
		return fmt.Sprintf("%q is not a valid index of a list of %d items; indices start at 0", path[0], len(n.children))
	case n.kind == yaml.SequenceNode:
	case n.null || n.kind == yaml.MappingNode:
		n.kind, n.null = yaml.MappingNode, false
		if i = slices.IndexFunc(n.children, func(c *node) bool { return c.name == path[0] }); i < 0 {
			i = len(n.children)
		}
	default:
		return fmt.Sprintf("%.40q is a single value, with no key %q", n.text, path[0])
	}
	if i == len(n.children) {
		n.children = append(n.children, &node{kind: yaml.ScalarNode, name: path[0], null: true, file: overrideFile})
	}
	return n.children[i].set(path[1:], value)
}

func (n *node) merge(value *node) (cause string) {
	if n.kind != yaml.MappingNode || value.kind != yaml.MappingNode {
		value.name = n.name
		*n = *value
		return ""
	}
	for _, child := range value.children {
		if cause := n.set([]string{child.name}, child); cause != "" {
			return cause
		}
	}
	return ""
}
