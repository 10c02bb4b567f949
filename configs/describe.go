package configs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
)

// Schema returns the JSON Schema of a config file, for editors.
func Schema() ([]byte, error) {
	schema := buildSchema(configType, key{})
	schema.Schema, schema.Title = "http://json-schema.org/draft-07/schema#", "sinkflow config"
	schema.Required, schema.Properties["loss"].Required = []string{"loss"}, []string{"kind"}
	text, err := json.MarshalIndent(schema, "", "  ")
	return append(text, '\n'), err
}

func buildSchema(t reflect.Type, k key) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: getJSONType(t)}
	switch t.Kind() {
	case reflect.Pointer:
		return buildSchema(t.Elem(), k)
	case reflect.Slice:
		s.Items = buildSchema(t.Elem(), k)
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{s, buildSchema(t.Elem(), k)}}
	case reflect.Struct:
		s.Properties, s.AdditionalProperties = map[string]*jsonschema.Schema{}, &jsonschema.Schema{Not: &jsonschema.Schema{}}
		for _, child := range listKeys(t, k.path) {
			s.Properties[child.name] = buildSchema(child.Type, child)
			s.Properties[child.name].Description = child.description()
			s.PropertyOrder = append(s.PropertyOrder, child.name)
		}
		return s
	}
	for _, choice := range k.allowedValues() {
		s.Enum = append(s.Enum, choice)
	}
	s.Minimum, s.ExclusiveMinimum, s.ExclusiveMaximum, s.Maximum = k.limit("min"), k.limit("above"), k.limit("below"), k.limit("max")
	return s
}

// getJSONType returns the JSON type of t.
func getJSONType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		return getJSONType(t.Elem())
	case t.Kind() == reflect.String, t == reflect.TypeFor[time.Duration]():
		return "string"
	case zero.CanInt(), zero.CanUint():
		return "integer"
	case zero.CanFloat():
		return "number"
	}
	return map[reflect.Kind]string{reflect.Bool: "boolean", reflect.Slice: "array", reflect.Struct: "object"}[t.Kind()]
}

// Reference returns a Markdown table for each section, with every key's
// meaning, values and default.
func Reference() string {
	var text strings.Builder
	keys := listKeys(configType, "")
	writeTable(&text, "Top level", slices.DeleteFunc(slices.Clone(keys), key.isSection))
	for _, section := range keys {
		if section.isSection() {
			writeTable(&text, section.name, slices.DeleteFunc(slices.Clone(configKeys), func(k key) bool { return !isWithinSection(k.path, section.path) }))
		}
	}
	return text.String()
}

func writeTable(text *strings.Builder, title string, keys []key) {
	fmt.Fprintf(text, "\n### %s\n\n| Key | Meaning | Values | Default | Needs |\n|---|---|---|---|---|\n", title)
	for _, k := range keys {
		var requirement []string
		for _, e := range keyRequirements {
			if slices.Contains(e.keys, k.path) {
				requirement = append(requirement, e.requirement)
			}
		}
		fmt.Fprintf(text, "| `%s` | %s | %s | %s | %s |\n", k.name, k.description(), k.describeValues(), k.describeDefault(), strings.Join(requirement, "; "))
		if k.Type.Kind() == reflect.Slice && k.Type.Elem().Kind() == reflect.Struct {
			for _, item := range listKeys(k.Type.Elem(), k.name+".N") {
				fmt.Fprintf(text, "| `%s` | %s | %s | | |\n", item.path, item.description(), item.describeValues())
			}
		}
	}
}

func (k key) describeValues() string {
	if allowedValues := k.allowedValues(); len(allowedValues) > 0 {
		return "`" + strings.Join(allowedValues, "`, `") + "`"
	}
	words := []string{getJSONType(k.Type)}
	if k.Type.Kind() == reflect.Slice {
		words[0] = "list of " + getJSONType(k.Type.Elem()) + "s"
	}
	for _, r := range rangeTags {
		if k.limit(r.tag) != nil {
			words = append(words, r.words+" "+k.Tag.Get(r.tag))
		}
	}
	return strings.Join(words, ", ")
}

// describeDefault gives one value, or one for each kind of run where they differ.
func (k key) describeDefault() string {
	var values, labeledValues []string
	for _, kind := range []string{Likelihood, Sinkhorn, ELBO, Points} {
		explicit := &Config{Loss: Loss{Kind: kind}}
		if kind == Points {
			explicit = &Config{Loss: Loss{Kind: Sinkhorn}, Model: Model{Kind: Points}}
		}
		c := defaults(explicit, Size{})
		value := c.formatValue(k)
		c.Loss.Kind, c.Model.Kind = explicit.Loss.Kind, cmp.Or(c.Model.Kind, Points)
		if value != unset && c.getUnmetRequirement(k.path) != requiresFlow {
			values, labeledValues = append(values, value), append(labeledValues, fmt.Sprintf("%s: `%s`", kind, value))
		}
	}
	if values = slices.Compact(values); len(values) == 1 {
		return "`" + values[0] + "`"
	}
	return strings.Join(labeledValues, ", ")
}
