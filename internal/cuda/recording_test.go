package cuda

import (
	"slices"
	"testing"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

func TestRecorderAddsOnlyRequiredEdges(t *testing.T) {
	read := func(start, end uint64) access { return access{start, end, false} }
	write := func(start, end uint64) access { return access{start, end, true} }
	var r recorder
	for i, c := range []struct {
		accesses []access
		expected []int
	}{
		{[]access{write(0, 8)}, nil},
		{[]access{read(0, 8), write(8, 16)}, []int{0}},
		{[]access{read(4, 8), write(16, 24)}, []int{0}}, // two reads do not conflict, nor do adjacent ranges
		{[]access{write(24, 32)}, nil},
		{[]access{write(4, 5)}, []int{2, 1}}, // the edge from node 0 is implied
	} {
		if r.addNode(driver.GraphNode{}, c.accesses); !slices.Equal(r.nodes[i].Dependencies, c.expected) {
			t.Errorf("node %d depends on %v, expected %v", i, r.nodes[i].Dependencies, c.expected)
		}
	}
}

func TestRecorderOrdersSegmentsByABarrier(t *testing.T) {
	var r recorder
	for range segmentLength + 3 {
		r.addNode(driver.GraphNode{}, nil)
	}
	if count := len(r.nodes[segmentLength].Dependencies); count != segmentLength {
		t.Errorf("the barrier has %d dependencies, expected %d", count, segmentLength)
	}
	if actual := r.nodes[segmentLength+2].Dependencies; !slices.Equal(actual, []int{segmentLength}) {
		t.Errorf("a node after the barrier depends on %v, expected [%d]", actual, segmentLength)
	}
}
