package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sinkflow/sinkflow/"

// tiers lists every package, from the top. A package imports only from the tiers below its own.
var tiers = [][]string{
	{"cmd/sinkflow", "bench/ours", "bench/instructions", "configs/internal/generate"},
	{"internal/cli"},
	{"internal/run/runtest", "internal/sweep"},
	{"internal/run"},
	{"internal/objective/sinkhorn"},
	{"internal/distance", "internal/objective/density", "internal/objective/elbo"},
	{"internal/objective/dataset"},
	{"internal/objective"},
	{"internal/report"},
	{"configs"},
	{"train", "models", "losses"},
	{"models/nn", "internal/preprocess"},
	{"checkpoints", "train/data", "train/metrics", "train/optim"},
	{"internal/bijector", "internal/formula", "internal/plot", "internal/posterior", "internal/transport"},
	{"train/vm"},
	{"internal/engine", "device/cuda", "internal/cuda/cudatest"},
	{"internal/annotation", "internal/binding", "internal/op", "internal/random", "device/cuda/internal/libcuda", "internal/cuda", "internal/cuda/interpreter"},
	{"internal/backend"},
	{"internal/atomicfile", "internal/filelock", "internal/numeric", "internal/spelling", "internal/cuda/driver", "internal/kernel", "internal/parallel", "internal/property"},
}

// forbiddenDependencies lists words that none of a package's dependencies, however indirect, may contain.
var forbiddenDependencies = map[string][]string{
	"losses":             {"viper", "logrus", "cobra"},
	"models":             {"viper", "logrus", "cobra"},
	"train":              {"viper", "cobra", "internal/transport", "internal/bijector"},
	"internal/transport": {"gorgonia"},
	"internal/bijector":  {"gorgonia"},
}

func TestImportsRunOneWay(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	tier := func(path string) int {
		return slices.IndexFunc(tiers, func(tier []string) bool { return slices.Contains(tier, path) })
	}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(strings.TrimPrefix(line, module), "|")
		name := fields[0]
		if tier(name) < 0 {
			t.Errorf("%s is in no tier", name)
		}
		for imported := range strings.FieldsSeq(fields[1]) {
			if own, ok := strings.CutPrefix(imported, module); ok && tier(own) <= tier(name) {
				t.Errorf("%s imports %s", name, own)
			}
		}
		for _, word := range forbiddenDependencies[name] {
			if strings.Contains(fields[2], word) {
				t.Errorf("%s depends on %s", name, word)
			}
		}
	}
}
