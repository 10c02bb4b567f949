package configs

import (
	"embed"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
)

//go:embed *.yaml *.csv
var examples embed.FS

// Example is a commented config that is built into the program.
type Example struct {
	Name    string
	Summary string
}

// Examples lists the examples by name.
func Examples() []Example {
	files, _ := fs.Glob(examples, "*.yaml") // the pattern is valid, and embedded files always read
	list := make([]Example, len(files))
	for i, file := range files {
		text, _ := examples.ReadFile(file)
		summary, _, _ := strings.Cut(string(text), "\n")
		list[i] = Example{strings.TrimSuffix(file, ".yaml"), strings.TrimSpace(strings.TrimPrefix(summary, "#"))}
	}
	return list
}

// ExampleFiles returns an example's config and the data that it names, by file name.
func ExampleFiles(name string) (map[string][]byte, error) {
	file := strings.TrimSuffix(name, ".yaml") + ".yaml"
	text, err := examples.ReadFile(file)
	if err != nil {
		var names []string
		for _, example := range Examples() {
			names = append(names, example.Name)
		}
		return nil, fmt.Errorf("no example %q among %s", name, strings.Join(names, ", "))
	}
	c, err := Parse(file, text)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{file: text}
	for _, path := range []Path{c.Data.File, c.Model.Start} {
		if base := filepath.Base(string(path)); path != "" {
			if files[base], err = examples.ReadFile(base); err != nil {
				return nil, err
			}
		}
	}
	return files, nil
}
