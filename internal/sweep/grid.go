package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxTrials is the limit on the size of a sweep.
const MaxTrials = 10_000

// A Setting is one varied key with one of its values, as YAML on one line.
type Setting struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

func (s Setting) String() string { return s.Key + "=" + s.Value }

// ExpandGrid returns every combination of axes such as "model.hidden=[64,64],[128]".
// The last axis changes fastest.
func ExpandGrid(axes []string) ([][]Setting, error) {
	grid := [][]Setting{nil}
	for _, text := range axes {
		axis, err := parseAxis(text)
		if err != nil {
			return nil, fmt.Errorf("--vary %s: %w", text, err)
		}
		if slices.ContainsFunc(grid[0], func(s Setting) bool { return s.Key == axis[0].Key }) {
			return nil, fmt.Errorf("--vary names %s twice", axis[0].Key)
		}
		if len(grid)*len(axis) > MaxTrials {
			return nil, fmt.Errorf("the sweep exceeds the limit of %d trials", MaxTrials)
		}
		var expanded [][]Setting
		for _, settings := range grid {
			for _, setting := range axis {
				expanded = append(expanded, append(slices.Clip(settings), setting))
			}
		}
		grid = expanded
	}
	return grid, nil
}

func parseAxis(text string) ([]Setting, error) {
	key, values, _ := strings.Cut(text, "=")
	var list []yaml.Node
	if err := yaml.Unmarshal([]byte("["+values+"]"), &list); err != nil {
		return nil, fmt.Errorf("the values are not YAML with commas between them: %w", err)
	}
	if key = strings.TrimSpace(key); key == "" || len(list) == 0 {
		return nil, errors.New("expected the form key=value1,value2")
	}
	var axis []Setting
	for _, node := range list {
		value, err := yaml.Marshal(&node)
		if err != nil {
			return nil, err
		}
		axis = append(axis, Setting{key, strings.TrimSpace(string(value))})
	}
	return axis, nil
}

func formatSettings(settings []Setting) string {
	words := make([]string, len(settings))
	for i, setting := range settings {
		words[i] = setting.String()
	}
	return strings.Join(words, " ")
}
