package cuda

import (
	"math/big"
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// segmentLength is how many nodes follow a barrier, a node that is ordered with
// all others. It keeps the dependency analysis linear in the number of nodes.
const segmentLength = 512

// A recorder turns a sequence of launches into a graph. A launch depends on the
// earlier ones with which it shares memory that either may write.
type recorder struct {
	nodes []driver.GraphNode
	// For the nodes from the last barrier on: their accesses, and the sets of their ancestors.
	accesses  [][]access
	ancestors []*big.Int
}

func haveConflict(first, second []access) bool {
	for _, a := range first {
		for _, b := range second {
			if (a.isWrite || b.isWrite) && a.start < b.end && b.start < a.end {
				return true
			}
		}
	}
	return false
}

// addNode appends a launch, with no edge that other edges imply.
func (r *recorder) addNode(node driver.GraphNode, accesses []access) {
	segmentStart := len(r.nodes) - len(r.accesses)
	isBarrier, ancestors := len(r.accesses) == segmentLength, new(big.Int)
	for i, earlier := range slices.Backward(r.accesses) {
		followsBarrier := i == 0 && segmentStart > 0
		if ancestors.Bit(i) == 0 && (isBarrier || followsBarrier || haveConflict(earlier, accesses)) {
			node.Dependencies = append(node.Dependencies, segmentStart+i)
			ancestors.Or(ancestors, r.ancestors[i]).SetBit(ancestors, i, 1)
		}
	}
	if isBarrier {
		r.accesses, r.ancestors, ancestors = nil, nil, new(big.Int)
	}
	node.Arguments = slices.Clone(node.Arguments)
	r.nodes, r.accesses, r.ancestors = append(r.nodes, node), append(r.accesses, slices.Clone(accesses)), append(r.ancestors, ancestors)
}

type recording struct {
	accelerator *Accelerator
	graph       driver.Graph
}

// Record implements backend.Accelerator.
func (a *Accelerator) Record(queue func()) (backend.Recording, error) {
	r := new(recorder)
	a.recorder = r
	defer func() { a.recorder = nil }()
	if queue(); a.err != nil {
		return nil, a.err
	}
	for i := range r.nodes {
		r.nodes[i].StartsEarly = a.attributes.ComputeCapability >= overlapComputeCapability
	}
	graph, err := a.device.CreateGraph(r.nodes)
	if a.setError(err); a.err != nil {
		return nil, a.err
	}
	a.graphs[graph] = true
	return recording{a, graph}, nil
}

func (r recording) Replay() {
	if a := r.accelerator; a.recorder != nil {
		a.setError(errRecording)
	} else if a.err == nil {
		a.setError(a.stream.Replay(r.graph))
	}
}

func (r recording) Release() {
	if a := r.accelerator; a.graphs[r.graph] {
		delete(a.graphs, r.graph)
		a.setError(r.graph.Close())
	}
}
