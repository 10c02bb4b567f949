package configs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"go.yaml.in/yaml/v3"
)

// Values returns the keys in force, nested like the YAML: those that have a
// value and an effect.
func (c *Config) Values() map[string]any {
	c = cmp.Or(c, &Config{})
	return c.toPlainSection(reflect.ValueOf(*c), "")
}

func (c *Config) toPlainSection(v reflect.Value, prefix string) map[string]any {
	values := map[string]any{}
	for _, k := range listKeys(v.Type(), prefix) {
		if value := c.toPlainValue(v.FieldByIndex(k.Index), k); value != nil && c.getUnmetRequirement(k.path) == "" {
			values[k.name] = value
		}
	}
	return values
}

// toPlainValue returns v as maps, lists and scalars, or nil if v stands for an absent key.
func (c *Config) toPlainValue(v reflect.Value, k key) any {
	switch {
	case v.Kind() == reflect.Struct:
		if values := c.toPlainSection(v, k.path); len(values) > 0 {
			return values
		}
		return nil
	case v.IsZero() && !k.allowsZero():
		return nil
	case v.Kind() == reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = c.toPlainValue(v.Index(i), k)
		}
		return items
	case v.Type() == reflect.TypeFor[time.Duration]():
		return fmt.Sprint(v)
	}
	return reflect.Indirect(v).Interface()
}

// allowsZero reports whether the zero of the key's type is a value like any other.
func (k key) allowsZero() bool {
	switch k.Type.Kind() {
	case reflect.String, reflect.Slice, reflect.Pointer:
		return false
	}
	_, cause := parseNumber("0", reflect.TypeFor[float64](), k)
	return cause == ""
}

// YAML returns a config file that states every key in force, with absolute paths.
func (c *Config) YAML() ([]byte, error) { return encodeYAML(c.Values()) }

// StatedYAML returns a config file that states only what the file and its
// overrides did, with absolute paths. Its defaults can still follow the data.
func (c *Config) StatedYAML() ([]byte, error) { return encodeYAML(c.getSource().values) }

func encodeYAML(values map[string]any) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(values), encoder.Close())
	return text.Bytes(), err
}

// Change is a key whose value differs between two configs.
type Change struct {
	Key      string
	From, To string
}

// Changes lists the keys in force in both configs that differ.
func Changes(from, to *Config) []Change {
	from, to = cmp.Or(from, &Config{}), cmp.Or(to, &Config{})
	var changes []Change
	for _, k := range configKeys {
		if a, b := from.formatValue(k), to.formatValue(k); a != b && from.getUnmetRequirement(k.path)+to.getUnmetRequirement(k.path) == "" {
			changes = append(changes, Change{k.path, a, b})
		}
	}
	return changes
}

const unset = "unset"

// formatValue returns the value of a key as one line.
func (c *Config) formatValue(k key) string {
	value := c.toPlainValue(reflect.ValueOf(*c).FieldByIndex(k.Index), k)
	if list, ok := value.([]any); ok && len(list) > 0 {
		text, _ := json.Marshal(list) // maps, strings and finite numbers cannot fail
		return string(text)
	} else if ok || value == nil {
		return unset
	}
	return fmt.Sprint(value)
}
