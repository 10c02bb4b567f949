package configs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"
)

const (
	density   = "data: {generator: moons}\nloss: {kind: likelihood}\n"
	posterior = "loss:\n  kind: elbo\n  parameters: [{name: Mu}, {name: Tau}]\n  log_density: normal(Mu, 0, Tau)\n"
)

func mustParse(t *testing.T, text string, overrides ...string) *Config {
	t.Helper()
	c, err := Parse("c.yaml", []byte(text), overrides...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestInvalidConfigsReportKeyAndLine(t *testing.T) {
	bomb := "a: &a [1, 1, 1, 1, 1, 1, 1, 1]\n"
	for name := 'b'; name < 'm'; name++ {
		bomb += fmt.Sprintf("%c: &%[1]c [%s]\n", name, strings.Repeat(fmt.Sprintf("*%c, ", name-1), 8))
	}
	for _, c := range []struct{ text, override, expected string }{
		// What Viper alone would accept or misread.
		{density + "train: {steps: 1.5}", "", "c.yaml:3: train.steps: must be an integer"},
		{density + "train: {steps: 010}", "", "c.yaml:3: train.steps: must be a finite decimal number without a leading zero"},
		{density + "train: {time_limit: 30}", "", "c.yaml:3: train.time_limit: must be a time with its unit"},
		{density + "train:\n  stpes:", "", "c.yaml:4: train.stpes: unknown key; the nearest is train.steps"},
		{density + "---\nseed: 2", "", "c.yaml:3: a second YAML document"},
		{density + "seed: 1\nSeed: 2", "", "c.yaml:4: Seed: unknown key; the nearest is seed"},
		{density + "seed: 1\nseed: 2", "", "c.yaml:4: seed: already set on line 3"},
		{density + "model: {layers: 2}", "model=maf", "--set: model: must be a mapping of keys"},
		{density + "model:\n  hidden: [8, wide]", "", "c.yaml:4: model.hidden.1: must be a finite decimal number"},
		// Keys and values.
		{"", "", "c.yaml: loss.kind: is missing"},
		{"[1]", "", "c.yaml:1: must be a mapping"},
		{"loss:\n\tkind: elbo", "", "line 2: found a tab"},
		{density + "model:\n  kind:\u00a0maf", "", "c.yaml:3: model: holds a no-break space"},
		{"data:\u00a0\n  file: a\n  rows: 2", "", "line 1 has a no-break space"},
		{"a: [", "", "c.yaml: not valid YAML: line 1"},
		{"data: {generator: moons}\nlos: {kind: elbo}", "", "c.yaml:2: los: unknown key; the nearest is loss"},
		{"data: {generator: moons}\nloss: {kind: sinkorn, epsilon: 1}", "", "c.yaml:2: loss.kind: must be one of likelihood, sinkhorn, elbo"},
		{"loss: {kind: sinkhorn}", "", "c.yaml: data.file: is missing"},
		{density + "optimizer: {lr: 1}", "", "the nearest is optimizer.learning_rate"},
		{density + "train: {learning_rate: 1}", "", "the nearest is optimizer.learning_rate"},
		{density + "train.steps: 1", "", "the nearest is train.steps"},
		{density + "train:\n  steps:", "", "c.yaml:4: train.steps: needs a value"},
		{density + "optimizer: {learning_rate: .nan}", "", "must be a finite decimal number"},
		{density + "seed: -1", "", "seed: must be at least 0"},
		{density, "data.validation=1", "--set: data.validation: must be below 1"},
		{density, "train.steps=0", "--set: train.steps: must be at least 1"},
		{density, "train.batch_size=1e9", "must be at most 1048576"},
		{density, "train.steps", "--set: train.steps: write key=value"},
		{density, "data.file=a.csv", "cannot be set beside data.file"},
		{density, "model.kind=points", "points has no density"},
		{density, "data.bounds=[{name: x, lower: 1, upper: 1}]", "data.bounds.0.upper: must be above lower"},
		{posterior, "loss.parameters.3.name=x", `"3" is not a valid index of a list of 2 items`},
		// Keys without an effect.
		{density + "model: {kind: realnvp, bins: 4}", "", "c.yaml:3: model.bins: has no effect"},
		{density + "model: {kind: planar, hidden: [4]}", "", "model.hidden: has no effect"},
		{density, "loss.epsilon=1", "loss.epsilon: has no effect here; it needs loss.kind sinkhorn"},
		{density, "optimizer.momentum=0.5", "optimizer.momentum: has no effect"},
		{posterior, "data.validation=0.2", "data.validation: has no effect"},
		// Limits.
		{bomb, "", "past the limit of 100000 values"},
		{"a: &a [*a]", "", "nested at most 16 deep"},
		{strings.Repeat("#", MaxSize+1), "", "larger than the limit"},
	} {
		_, err := Parse("c.yaml", []byte(c.text), strings.FieldsFunc(c.override, func(rune) bool { return false })...)
		if err == nil || !strings.Contains(err.Error(), c.expected) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.80q %s:\n got %v\nexpected one line with %s", c.text, c.override, err, c.expected)
		}
	}
}

func TestAlternativeValueSpellings(t *testing.T) {
	c := mustParse(t, "\ufeff---\r\n"+`seed: 18446744073709551615
data:
  file: in/a.csv
  drop_bad_rows: Yes
  columns: [no, 2019]
  given: Energy
  validation: 0
  bounds: [&b {name: no, lower: 0}, {<<: *b, name: 2019, upper: null}]
model: {kind: MAF, hidden: [7]}
loss: {kind: likelihood}
optimizer: {learning_rate: "1e-2", average: 0}
train: {steps: 1e4, batch_size: 1_024, time_limit: 1h30m}
checkpoint:
---
`)
	path, _ := filepath.Abs("in/a.csv")
	actual := []any{c.Seed, c.Data, c.Model.Kind, c.Model.Hidden, c.Optimizer.LearningRate, c.Optimizer.Average, c.Train.Steps, c.Train.BatchSize, c.Train.TimeLimit}
	expected := []any{uint64(1<<64 - 1), Data{
		File: Path(path), Rows: c.Data.Rows, DropBadRows: true, Columns: []string{"no", "2019"}, Given: []string{"Energy"},
		Bounds: []Bound{{"no", new(0.0), nil}, {"2019", new(0.0), nil}},
	}, "maf", []int{7}, 0.01, 0.0, 10_000, 1024, 90 * time.Minute}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got  %v\nexpected %v", actual, expected)
	}
}

func TestOverridesPreserveOtherKeys(t *testing.T) {
	c := mustParse(t, posterior+"optimizer: {kind: sgd, warmup: 3}\nseed: 9\n",
		"loss.parameters.1.lower=0", "loss.parameters[2]={name: v, size: 2}", "loss.log_density.1=normal(v, 0, 1)",
		"optimizer={momentum: 0.5}", "seed=null")
	expected := Variational{
		Parameters: []Parameter{{Name: "Mu"}, {Name: "Tau", Lower: new(0.0)}, {Name: "v", Size: 2}},
		LogDensity: []string{"normal(Mu, 0, Tau)", "normal(v, 0, 1)"},
		Annealing:  c.Loss.Annealing, StickingTheLanding: c.Loss.StickingTheLanding,
	}
	if o := c.Optimizer; !reflect.DeepEqual(c.Loss.Variational, expected) || o.Kind != "sgd" || o.Warmup != 3 || o.Momentum != 0.5 || c.Seed != 1 {
		t.Errorf("got %+v", c)
	}
}

func TestPathsAreRelativeToTheirSource(t *testing.T) {
	dir := t.TempDir()
	c, err := Parse(filepath.Join(dir, "c.yaml"), []byte("data: {file: a.csv}\nloss: {kind: sinkhorn}"), "start_from=run")
	if here, _ := filepath.Abs("run"); err != nil || c.Data.File != Path(filepath.Join(dir, "a.csv")) || c.StartFrom != Path(here) {
		t.Errorf("got %+v, %v", c, err)
	}
}

// checkRoundTrip checks that what a run saves loads again as the same config.
func checkRoundTrip(t *testing.T, c *Config) {
	t.Helper()
	resolved, _ := c.YAML()
	explicit, _ := c.StatedYAML()
	section, _ := json.Marshal(c.Values())
	for _, text := range [][]byte{resolved, explicit, section} {
		again, err := Parse("elsewhere/c.yaml", text)
		if err != nil {
			t.Fatalf("%s\n%v", text, err)
		}
		if changes := Changes(c, again); changes != nil {
			t.Errorf("%s\nchanged %v", text, changes)
		}
	}
}

func TestExamplesLoadAndFitTheSchema(t *testing.T) {
	text, err := Schema()
	var schema jsonschema.Schema
	if err != nil || json.Unmarshal(text, &schema) != nil {
		t.Fatal(err)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	validate := func(text []byte) error {
		var document any
		if err := yaml.Unmarshal(text, &document); err != nil {
			t.Fatal(err)
		}
		return resolved.Validate(document)
	}
	for _, example := range Examples() {
		files, err := ExampleFiles(example.Name)
		if err != nil {
			t.Fatal(err)
		}
		c := mustParse(t, string(files[example.Name+".yaml"]))
		checkRoundTrip(t, c)
		full, _ := c.YAML()
		for _, text := range [][]byte{files[example.Name+".yaml"], full} {
			if err := validate(text); err != nil {
				t.Errorf("%s: %v", example.Name, err)
			}
		}
	}
	for _, isInvalid := range []string{"stpes: 1", "model: {kind: nfs}", "model: {hidden: [0]}"} {
		if validate([]byte(density+isInvalid)) == nil {
			t.Errorf("the schema accepts %s", isInvalid)
		}
	}
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	schema, _ := Schema()
	for file, expected := range map[string]string{"schema.json": string(schema), "../docs/config.md": Reference()} {
		if text, err := os.ReadFile(file); err != nil || !strings.HasSuffix(strings.ReplaceAll(string(text), "\r", ""), expected) {
			t.Errorf("%s is stale; run go generate ./configs (%v)", file, err)
		}
	}
}

func TestEveryKeyIsDescribed(t *testing.T) {
	known := map[string]bool{}
	for _, k := range configKeys {
		if known[k.path] = true; k.description() == "" {
			t.Errorf("%s has no description", k.path)
		}
	}
	for _, e := range keyRequirements {
		for _, path := range e.keys {
			if !known[path] {
				t.Errorf("effects names the unknown key %s", path)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(density+"model: &m {hidden: [1, 2]}", "train.time_limit=3s")
	f.Add(posterior, "loss.parameters.1={lower: 0}")
	f.Add("data: {file: a, bounds: [&b {name: x, lower: 0}, {<<: *b}]}\nloss: {kind: sinkhorn}", "model.kind=points")
	f.Fuzz(func(t *testing.T, text, override string) {
		if c, err := Parse("c.yaml", []byte(text), override); err == nil {
			checkRoundTrip(t, c)
		}
	})
}
