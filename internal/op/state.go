package op

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A StateHolder is a Func whose results depend on its earlier runs.
type StateHolder interface {
	// GetState returns the live slice that holds all such state, or nil if there is none.
	GetState() []float64
}

// CollectState returns the state of each StateHolder of g with element type T. Keys are
// the op's name and its position among them, in order of creation.
func CollectState[T kernel.Float](g *gorgonia.ExprGraph) map[string][]float64 {
	states := map[string][]float64{}
	for _, node := range slices.SortedFunc(slices.Values(g.AllNodes()), func(a, b *gorgonia.Node) int { return cmp.Compare(a.ID(), b.ID()) }) {
		call, _ := Inspect[T](node.Op())
		if adapter, ok := call.Func.(*hostAdapter[T]); ok && call.GradientIndex < 0 {
			if holder, ok := adapter.f.(StateHolder); ok && holder.GetState() != nil {
				states[fmt.Sprint(call.Name, "/", len(states))] = holder.GetState()
			}
		}
	}
	return states
}
