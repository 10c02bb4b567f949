package configs

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Load reads a config file and applies overrides of the form "key=value",
// whose values are YAML. If the config is invalid, the error lists every [KeyError].
func Load(path string, overrides ...string) (*Config, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text, overrides...)
}

// Parse is [Load] for text that has been read from the named file.
func Parse(file string, text []byte, overrides ...string) (*Config, error) {
	return parse(file, text, overrides, false)
}

// ParseResolved is [Parse] for the output of [Config.YAML]. There defaults stand
// beside the user's choices, so a key that an override leaves without effect is not an error.
func ParseResolved(file string, text []byte, overrides ...string) (*Config, error) {
	return parse(file, text, overrides, true)
}

func parse(file string, text []byte, overrides []string, resolved bool) (*Config, error) {
	s, err := newSource(file, text, overrides, configType)
	if err != nil {
		return nil, err
	}
	c, err := s.resolve(Size{})
	if err != nil {
		return nil, err
	}
	if c.checkKinds() {
		c.checkRequirements(resolved)
		c.checkSections()
	}
	problems := c.Problems()
	for _, path := range slices.Sorted(maps.Keys(problems)) {
		c.reject(path, "%s", problems[path])
	}
	if err := s.keyErrors.sortedOrNil(); err != nil {
		return nil, err
	}
	return c, nil
}

// resolve decodes twice, since defaults depend on the explicit values.
func (s *source) resolve(size Size) (*Config, error) {
	var explicit Config
	if err := s.decode(&explicit, Config{}); err != nil {
		return nil, err
	}
	c := &Config{source: s}
	return c, s.decode(c, defaults(&explicit, size))
}

// getSource returns an empty source for a Config that was not loaded.
func (c *Config) getSource() *source {
	if c == nil || c.source == nil {
		return &source{file: "config", root: configType}
	}
	return c.source
}

// For returns the config with the defaults that suit data of the given size.
func (c *Config) For(size Size) (*Config, error) { return c.getSource().resolve(size) }

// Stated reports whether the file or an override sets a dotted key.
func (c *Config) Stated(key string) bool { return c.getSource().nodes[key] != nil }

// Errorf returns a [KeyError] at the line of a dotted key, such as "loss.log_density.0".
func (c *Config) Errorf(key, format string, args ...any) error {
	return c.getSource().newKeyError(key, format, args...)
}

// Decode reads a file into a struct of your own with yaml tags, as strictly as
// [Load]. What the struct holds already serves as the defaults.
func Decode(path string, target any, overrides ...string) error {
	t := reflect.TypeOf(target)
	if t == nil || t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct || reflect.ValueOf(target).IsNil() {
		return fmt.Errorf("cannot decode into %T, which is not a pointer to a struct", target)
	}
	if len(listKeys(t.Elem(), "")) == 0 {
		return errors.New("the struct has no fields with yaml tags")
	}
	text, err := readFile(path)
	if err != nil {
		return err
	}
	s, err := newSource(path, text, overrides, t.Elem())
	if err != nil {
		return err
	}
	if err := s.keyErrors.sortedOrNil(); err != nil {
		return err
	}
	return s.decode(target, target)
}
