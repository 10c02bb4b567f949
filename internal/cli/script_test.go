package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"sinkflow": func() { os.Exit(Main()) }})
}

func runScripts(t *testing.T, dir string) {
	t.Helper()
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Setenv("GOMAXPROCS", "1") // the scripts run side by side
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": waitForFile, "later": setLaterStep, "sameweights": compareWeights},
	})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata/script") }

// waitForFile waits for a file to appear.
func waitForFile(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if _, err := os.Stat(ts.MkAbs(args[0])); err == nil {
			return
		}
	}
	ts.Fatalf("%s never appeared", args[0])
}

// setLaterStep sets $LATER to a step some way past a run's newest checkpoint.
func setLaterStep(ts *testscript.TestScript, _ bool, args []string) {
	c, _, err := checkpoints.Newest(ts.MkAbs(args[0]))
	ts.Check(err)
	ts.Setenv("LATER", strconv.Itoa(c.Step+150))
}

// compareWeights compares every tensor in the newest checkpoints of two runs.
func compareWeights(ts *testscript.TestScript, negated bool, args []string) {
	var printed [2]string
	for i := range printed {
		c, _, err := checkpoints.Newest(ts.MkAbs(args[i]))
		ts.Check(err)
		printed[i] = fmt.Sprint(c.Step, c.Tensors)
	}
	if (printed[0] == printed[1]) == negated {
		ts.Fatalf("the weights are the same: %v", negated)
	}
}

// shortRunOverrides are the overrides that cut a run to a few steps.
const shortRunOverrides = " --set train.steps=3 --set train.batch_size=16"

func TestExamplesTrain(t *testing.T) {
	dir := t.TempDir()
	for _, example := range configs.Examples() {
		writeScript(t, dir, example.Name, fmt.Sprintf("sinkflow init %s\nsinkflow train %[1]s.yaml%s\nexists runs/%[1]s/loss.png\n", example.Name, shortRunOverrides))
	}
	runScripts(t, dir)
}

func writeScript(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name+".txtar"), []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
}

var (
	codeBlock   = regexp.MustCompile("(?ms)^```(sh|yaml)\n(.*?)^```")
	commandLine = regexp.MustCompile(`(?m)^(?:sinkflow|go run \./cmd/sinkflow) (.*?)(?: +#.*)?$`)
)

// TestManual runs the sinkflow commands in each page's sh blocks, in order, and
// trains each yaml block that is a whole config. The examples' files are at hand.
func TestManual(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	readme, _ := filepath.Glob("../../README.md")
	dir := t.TempDir()
	for _, page := range slices.Concat(readme, pages) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		var script, files strings.Builder
		for i, block := range codeBlock.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\r", ""), -1) {
			if block[1] == "sh" && !strings.Contains(block[2], "--slurm") { // that needs a cluster
				for _, command := range commandLine.FindAllStringSubmatch(strings.ReplaceAll(block[2], "\\\n", " "), -1) {
					script.WriteString(formatScriptLine(command[1]))
				}
			} else if block[1] == "yaml" && strings.Contains("\n"+block[2], "\nloss:") {
				name := "block" + strconv.Itoa(i) + ".yaml"
				script.WriteString(formatScriptLine("train " + name))
				fmt.Fprintf(&files, "-- %s --\n%s", name, block[2])
			}
		}
		if script.Len() > 0 {
			writeScript(t, dir, filepath.Base(page), script.String()+files.String()+archiveExampleFiles(t, script.String()))
		}
	}
	runScripts(t, dir)
}

func formatScriptLine(command string) string {
	switch verb, _, _ := strings.Cut(command, " "); {
	case verb == "train" || verb == "sweep" && strings.Contains(command, "--vary"):
		command += shortRunOverrides
	case verb == "resume":
		command += " --set train.steps=4"
	}
	return "sinkflow " + strings.ReplaceAll(command, `"`, "'") + "\n"
}

// archiveExampleFiles returns the examples as an archive, here and under configs/, but for those that the script writes itself.
func archiveExampleFiles(t *testing.T, script string) string {
	t.Helper()
	var archive strings.Builder
	for _, example := range configs.Examples() {
		files, err := configs.ExampleFiles(example.Name)
		if err != nil {
			t.Fatal(err)
		}
		for name, text := range files {
			fmt.Fprintf(&archive, "-- configs/%s --\n%s", name, text)
			if !strings.Contains(script, "init "+strings.TrimSuffix(name, ".yaml")+"\n") {
				fmt.Fprintf(&archive, "-- %s --\n%s", name, text)
			}
		}
	}
	return archive.String()
}
