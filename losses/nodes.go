package losses

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// checkSameGraph returns an error unless the non-nil nodes belong to one graph.
func checkSameGraph(nodes ...*gorgonia.Node) error {
	var graph *gorgonia.ExprGraph
	for _, node := range nodes {
		switch {
		case node == nil:
		case node.Type() == nil:
			return errors.New("an input is a zero-value node: create it with a constructor such as gorgonia.NewMatrix")
		case node.Graph() == nil: // a constant, which joins the graph of the other inputs
		case graph != nil && node.Graph() != graph:
			return errors.New("the input nodes belong to different graphs")
		default:
			graph = node.Graph()
		}
	}
	return nil
}

// checkNotMerged returns an error if two inputs are one node that depends on an
// unnamed input. Gorgonia merges unnamed inputs of one shape, and then every pair
// of equal expressions of them.
func checkNotMerged(roles []inputRole, inputs []*gorgonia.Node) error {
	for i, input := range inputs {
		if first := slices.Index(inputs, input); first < i && dependsOnUnnamedInput(input, map[*gorgonia.Node]bool{}) {
			return fmt.Errorf("%v and %v are the same node, because Gorgonia merges unnamed inputs of one shape: name each input with gorgonia.WithName", roles[first], roles[i])
		}
	}
	return nil
}

func dependsOnUnnamedInput(node *gorgonia.Node, visited map[*gorgonia.Node]bool) bool {
	if visited[node] || node.Graph() == nil {
		return false
	}
	visited[node] = true
	if node.IsVar() {
		return node.Name() == new(gorgonia.Node).Name()
	}
	for operands := node.Graph().From(node.ID()); operands != nil && operands.Next(); {
		if dependsOnUnnamedInput(operands.Node().(*gorgonia.Node), visited) {
			return true
		}
	}
	return false
}
