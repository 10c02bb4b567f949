package configs

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func decodeText(t *testing.T, text string, target any) error {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return Decode(path, target)
}

func TestMergeListPrefersExplicitThenEarlierKeys(t *testing.T) {
	c := mustParse(t, `loss: {kind: likelihood}
data:
  generator: moons
  bounds: [&a {name: a, lower: 1}, &b {name: b, lower: 2, upper: 9}, {<<: [*a, *b], name: c}]`)
	if actual, expected := c.Data.Bounds[2], (Bound{"c", new(1.0), new(9.0)}); !reflect.DeepEqual(actual, expected) {
		t.Errorf("merged %+v, expected %+v", actual, expected)
	}
	if _, err := Parse("c.yaml", []byte(density+"<<: [1]")); err == nil || !strings.Contains(err.Error(), "c.yaml:3: the value of <<") {
		t.Errorf("a merged scalar gave the error %v", err)
	}
}

func TestDecodeRejectsValuesThatDoNotFitTheField(t *testing.T) {
	var target struct {
		Signed   int8           `yaml:"signed"`
		Unsigned []uint8        `yaml:"unsigned"`
		Single   float32        `yaml:"single"`
		Table    map[string]int `yaml:"table"`
		Date     time.Time      `yaml:"date"`
	}
	for text, expected := range map[string]string{
		"signed: 300":     "signed: must be in the range of int8",
		"signed: -129":    "signed: must be in the range of int8",
		"unsigned: [300]": "unsigned.0: must be in the range of uint8",
		"single: 1e39":    "single: must be in the range of float32",
		"table: {a: 1}":   "unsupported Go type map[string]int",
		"date: today":     "no fields with yaml tags",
	} {
		if err := decodeText(t, text, &target); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: error %v, expected %q", text, err, expected)
		}
	}
}

func TestDecodeDistinguishesLetterCase(t *testing.T) {
	type pair struct {
		Lower int `yaml:"n"`
		Upper int `yaml:"N"`
	}
	type settings struct {
		Stated  pair   `yaml:"Stated"`
		Partial pair   `yaml:"partial"`
		List    []pair `yaml:"list"`
	}
	actual := settings{Partial: pair{7, 8}}
	err := decodeText(t, "Stated: {n: 1, N: 2}\npartial: {n: 3}\nlist: [{N: 4}, {n: 5}]", &actual)
	if expected := (settings{pair{1, 2}, pair{3, 8}, []pair{{0, 4}, {5, 0}}}); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("decoded %+v, %v; expected %+v", actual, err, expected)
	}
}

func TestNilAndZeroConfigsAreEmpty(t *testing.T) {
	for _, c := range []*Config{nil, {}} {
		resolved, resolveErr := c.For(Size{})
		_, yamlErr := c.YAML()
		_, statedErr := c.StatedYAML()
		if resolveErr != nil || yamlErr != nil || statedErr != nil || resolved.Precision != "float32" {
			t.Errorf("errors %v, %v, %v", resolveErr, yamlErr, statedErr)
		}
		if c.Stated("seed") || Changes(c, nil) != nil || c.Errorf("seed", "cause").Error() != "config: seed: cause" {
			t.Errorf("config %v is not empty", c)
		}
	}
	if Decode("", nil) == nil {
		t.Error("Decode accepted a nil target")
	}
}
