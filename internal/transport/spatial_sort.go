package transport

import (
	"math"
	"math/bits"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// MaxMultiscaleDimension is the largest dimension that Options.Multiscale supports.
// Fewer coordinates are padded with zeros.
const MaxMultiscaleDimension = 3

type vector3 = [MaxMultiscaleDimension]float64

// A sortedCloud holds the support of a measure, relative to its origin, in k-d order:
// each aligned range of 2ᵏ ≥ minSortedCellSize points is one cell of a k-d tree.
type sortedCloud struct {
	*measure
	coordinates [MaxMultiscaleDimension][]float64
	tree        []treeLevel // leaves first; the last level has at most treeFanOut nodes
}

type sortEntry struct {
	point  vector3
	weight float64
	index  int
}

// sortSupport reorders the support of the measure, and rebuilds coordinates and tree.
func (c *sortedCloud) sortSupport() {
	entries := make([]sortEntry, len(c.weights))
	for i, index := range c.supportIndices {
		entries[i].weight, entries[i].index = c.weights[i], index
		for k, coordinate := range c.getPoint(index) {
			entries[i].point[k] = coordinate - c.origin[k]
		}
	}
	sortIntoCells(entries)
	for k := range c.coordinates {
		c.coordinates[k] = resize(c.coordinates[k], len(entries))
	}
	for i, entry := range entries {
		c.weights[i], c.supportIndices[i] = entry.weight, entry.index
		for k, coordinate := range entry.point {
			c.coordinates[k][i] = coordinate
		}
	}
	kernel.Log(c.logWeights, c.weights)
	c.buildTree()
}

// minSortedCellSize is the size of the cells within which the order is arbitrary.
const minSortedCellSize = 4

// sortIntoCells splits along the widest axis, at the largest power of two below the length.
func sortIntoCells(entries []sortEntry) {
	if len(entries) <= minSortedCellSize {
		return
	}
	lower, upper := entries[0].point, entries[0].point
	for i := range entries {
		for k, coordinate := range &entries[i].point {
			if coordinate < lower[k] {
				lower[k] = coordinate
			} else if coordinate > upper[k] {
				upper[k] = coordinate
			}
		}
	}
	axis := 0
	for k := range lower {
		if upper[k]-lower[k] > upper[axis]-lower[axis] {
			axis = k
		}
	}
	split := getCellSplit(len(entries))
	selectByAxis(entries, split, axis)
	sortIntoCells(entries[:split])
	sortIntoCells(entries[split:])
}

func getCellSplit(count int) int { return 1 << (bits.Len(uint(count-1)) - 1) }

// selectByAxis moves the rank smallest entries along axis to the front (quickselect).
// Pivots are pseudo-random, so that sorted input takes linear time.
func selectByAxis(entries []sortEntry, rank, axis int) {
	for low, high, state := 0, len(entries)-1, uint64(1); low < high; {
		state = state*6364136223846793005 + 1442695040888963407
		pivot, i, j := entries[low+int(state>>33)%(high-low+1)].point[axis], low, high
		for i <= j {
			for entries[i].point[axis] < pivot {
				i++
			}
			for entries[j].point[axis] > pivot {
				j--
			}
			if i <= j {
				entries[i], entries[j] = entries[j], entries[i]
				i, j = i+1, j-1
			}
		}
		switch {
		case rank <= j:
			high = j
		case rank >= i:
			low = i
		default:
			return
		}
	}
}

// getCoordinates returns the coordinates of the points from start up to end.
func (c *sortedCloud) getCoordinates(start, end int) (y1, y2, y3 []float64) {
	return c.coordinates[0][start:end], c.coordinates[1][start:end], c.coordinates[2][start:end]
}

// A box is an axis-aligned bounding box.
type box struct{ center, halfWidth vector3 }

func (c *sortedCloud) computeBox(start, end int) (b box) {
	for k, coordinates := range c.coordinates {
		lower, upper := math.Inf(1), kernel.Max(coordinates[start:end])
		for _, coordinate := range coordinates[start:end] {
			if coordinate < lower {
				lower = coordinate
			}
		}
		b.center[k], b.halfWidth[k] = (lower+upper)/2, (upper-lower)/2
	}
	return b
}
