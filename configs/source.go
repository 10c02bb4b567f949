package configs

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// source holds the values that a file and its overrides set, validated against a struct type.
type source struct {
	file      string
	root      reflect.Type
	values    map[string]any   // typed, and nested like the YAML
	nodes     map[string]*node // by dotted key
	keyErrors KeyErrors
}

func newSource(file string, text []byte, overrides []string, root reflect.Type) (*source, error) {
	tree, err := parseTree(file, text)
	if err != nil {
		return nil, err
	}
	s := &source{file: file, root: root, nodes: map[string]*node{}}
	for _, assignment := range overrides {
		if keyError := tree.override(assignment); keyError != nil {
			s.keyErrors.add(*keyError)
		}
	}
	if s.values, _ = s.convert(tree, root, key{}).(map[string]any); tree.kind != yaml.MappingNode && !tree.null {
		return nil, s.keyErrors
	}
	return s, nil
}

// decode merges the explicit values into defaults and stores the result in target.
func (s *source) decode(target, defaults any) error {
	v := viper.New()
	base := reflect.Indirect(reflect.ValueOf(defaults))
	for _, k := range listLeafKeys(s.root, "") {
		if value, err := base.FieldByIndexErr(k.Index); err == nil && !value.IsZero() {
			v.SetDefault(escapeKey(k.path), value.Interface())
		}
	}
	if err := v.MergeConfigMap(escapeKeys(s.values).(map[string]any)); err != nil {
		return err
	}
	return v.UnmarshalExact(target, func(c *mapstructure.DecoderConfig) {
		c.TagName, c.SquashTagOption, c.WeaklyTypedInput, c.ZeroFields, c.DecodeHook = "yaml", "inline", false, true, nil
		c.MatchName = func(mapKey, fieldName string) bool { return mapKey == escapeKey(fieldName) }
	})
}

var upperCasePattern = regexp.MustCompile(`\p{Lu}`)

// escapeKey marks each upper-case letter of a key. Viper converts keys to lower
// case, which would otherwise merge keys such as n and N.
func escapeKey(name string) string {
	return strings.ToLower(upperCasePattern.ReplaceAllString(name, "^$0"))
}

// escapeKeys returns a copy of value with escapeKey applied to all nested keys.
func escapeKeys(value any) any {
	switch value := value.(type) {
	case map[string]any:
		escaped := make(map[string]any, len(value))
		for name, child := range value {
			escaped[escapeKey(name)] = escapeKeys(child)
		}
		return escaped
	case []any:
		escaped := make([]any, len(value))
		for i, item := range value {
			escaped[i] = escapeKeys(item)
		}
		return escaped
	}
	return value
}

// newKeyError returns an error located at the key path, or at its nearest ancestor that the source sets.
func (s *source) newKeyError(path, format string, args ...any) KeyError {
	m := KeyError{File: s.file, Key: path, Cause: fmt.Sprintf(format, args...)}
	for ; path != ""; path = path[:max(strings.LastIndexByte(path, '.'), 0)] {
		if n := s.nodes[path]; n != nil {
			m.File, m.Line = n.file, n.line
			break
		}
	}
	return m
}

// reject records an error at node n and returns nil, meaning no value.
func (s *source) reject(n *node, path, format string, args ...any) any {
	s.keyErrors.add(KeyError{n.file, n.line, path, fmt.Sprintf(format, args...)})
	return nil
}

// convert returns n as a value for the type t of key k, or nil if it has none.
func (s *source) convert(n *node, t reflect.Type, k key) any {
	switch {
	case n.null && (n.file == overrideFile || t.Kind() == reflect.Struct || t.Kind() == reflect.Pointer):
		return nil
	case n.null:
		return s.reject(n, k.path, "needs a value; leave the key out for its default")
	}
	s.nodes[k.path] = n
	switch t.Kind() {
	case reflect.Pointer:
		return s.convert(n, t.Elem(), k)
	case reflect.Struct:
		return s.convertSection(n, t, k.path)
	case reflect.Slice:
		return s.convertList(n, t.Elem(), k)
	case reflect.Map, reflect.Array, reflect.Interface, reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128:
		return s.reject(n, k.path, "has the unsupported Go type %v; use a struct, slice, string, boolean or number", t)
	}
	if n.kind != yaml.ScalarNode {
		return s.reject(n, k.path, "must be a single value; text with a colon or brackets needs quotes")
	}
	value, cause := parseScalar(n, t, k)
	if cause != "" {
		return s.reject(n, k.path, "%s, not %.60q", cause, n.text)
	}
	return value
}

func (s *source) convertSection(n *node, t reflect.Type, path string) any {
	keys := listKeys(t, path)
	if len(keys) == 0 {
		return s.reject(n, path, "has the Go type %v, which has no fields with yaml tags", t)
	}
	if n.kind != yaml.MappingNode {
		if strings.Contains(n.text, "\u00a0") {
			return s.reject(n, path, "holds a no-break space; type a plain one")
		}
		return s.reject(n, path, "must be a mapping of keys, such as {%s: ...}", keys[0].name)
	}
	values, seen := map[string]any{}, map[string]int{}
	for _, child := range n.children {
		i := slices.IndexFunc(keys, func(k key) bool { return k.name == child.name })
		line, repeated := seen[child.name]
		seen[child.name] = child.line
		switch {
		case len(s.keyErrors) == maxErrorCount:
		case i < 0:
			s.reject(child, joinPath(path, child.name), "unknown key; %s%s", suggestionPrefix, suggestKey(child.name, keys, s.root))
		case repeated:
			s.reject(child, keys[i].path, "already set on line %d", line)
		default:
			if value := s.convert(child, keys[i].Type, keys[i]); value != nil {
				values[child.name] = value
			}
		}
	}
	return values
}

// convertList accepts a single item as a list of length 1.
func (s *source) convertList(n *node, item reflect.Type, k key) any {
	children := n.children
	if n.kind != yaml.SequenceNode {
		children = []*node{n}
	}
	values, path := []any{}, k.path
	for i, child := range children {
		k.path = joinPath(path, strconv.Itoa(i))
		if value := s.convert(child, item, k); value != nil {
			values = append(values, value)
		}
	}
	return values
}
