package configs

import (
	"reflect"
	"slices"
	"strings"

	"github.com/sinkflow/sinkflow/internal/spelling"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train/data"
	"github.com/sinkflow/sinkflow/train/optim"
)

// key is one field of a struct that is read from YAML.
type key struct {
	reflect.StructField
	name string // the last part of path
	path string // dotted, from the top
}

// listKeys lists the keys of a struct at the dotted path prefix, inlined ones included.
func listKeys(t reflect.Type, prefix string) []key {
	var keys []key
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if field.IsExported() && name != "" && name != "-" {
			keys = append(keys, key{field, name, joinPath(prefix, name)})
		}
	}
	return keys
}

// listLeafKeys lists every key below t that is not itself a section, each with its index from t.
func listLeafKeys(t reflect.Type, prefix string) []key {
	var leaves []key
	for _, k := range listKeys(t, prefix) {
		if !k.isSection() {
			leaves = append(leaves, k)
			continue
		}
		for _, leaf := range listLeafKeys(k.Type, k.path) {
			leaf.Index = slices.Concat(k.Index, leaf.Index)
			leaves = append(leaves, leaf)
		}
	}
	return leaves
}

var (
	configType = reflect.TypeFor[Config]()
	configKeys = listLeafKeys(configType, "")
)

func joinPath(prefix, name string) string {
	if prefix == "" {
		return name
	}
	return prefix + "." + name
}

func (k key) isSection() bool { return k.Type.Kind() == reflect.Struct }

func (k key) description() string { return k.Tag.Get("jsonschema") }

// allowedValues returns the enum values of the key, or none if it is not an enum.
func (k key) allowedValues() []string {
	switch {
	case k.Type == reflect.TypeFor[optim.Kind]():
		return []string{string(optim.SGD), string(optim.Adam), string(optim.AdamW)}
	case k.Type == reflect.TypeFor[optim.Schedule]():
		return []string{string(optim.Constant), string(optim.Cosine)}
	case k.path == "model.kind":
		return append(slices.Clone(models.Kinds), MLP, Points)
	case k.path == "model.mixing":
		return models.Mixings
	case k.path == "data.generator":
		return data.Generators()
	}
	return strings.Fields(k.Tag.Get("enum"))
}

// suggestKey suggests a key for an unknown name: one of its siblings, unless a
// key elsewhere in the type root is much nearer.
func suggestKey(name string, siblings []key, root reflect.Type) string {
	best, minDistance := "", 1<<30
	for i, k := range slices.Concat(siblings, listLeafKeys(root, "")) {
		_, distance := spelling.FindNearest(name, []string{k.name, k.path})
		if distance < minDistance && (i < len(siblings) || distance <= 1) {
			best, minDistance = k.path, distance
		}
	}
	return best
}
