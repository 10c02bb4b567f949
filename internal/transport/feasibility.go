package transport

import (
	"fmt"
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// checkFeasible returns an error if no plan with finite cost meets the marginal constraints.
func checkFeasible[T kernel.Float](costs *costInput[T], x, y *measure, options *Options) error {
	isAllowed := func(i, j int) bool {
		return !isForbidden(costs.values[x.supportIndices[i]*costs.columnCount+y.supportIndices[j]])
	}
	n, m := len(x.weights), len(y.weights)
	hasFiniteCost := [2][]bool{make([]bool, n), make([]bool, m)}
	for i := range n {
		for j := range m {
			if isAllowed(i, j) {
				hasFiniteCost[0][i], hasFiniteCost[1][j] = true, true
			}
		}
	}
	for side, measure := range [2]*measure{x, y} {
		if i := slices.Index(hasFiniteCost[side], false); i >= 0 && options.Rho[side] == 0 {
			return fmt.Errorf("%w: %s %d of the cost matrix has a positive weight, and a cost of +Inf to every point with a positive weight",
				ErrInfeasible, [2]string{"row", "column"}[side], measure.supportIndices[i])
		}
	}
	if !options.isBalanced() {
		return nil
	}
	network := flowNetwork{isAllowed: isAllowed, supply: slices.Clone(x.weights), demand: slices.Clone(y.weights), inflows: make([][]inflow, m)}
	network.maximizeFlow()
	// The bound allows for the rounding of the weights.
	if unmatched := kernel.Sum(network.supply); unmatched > max(4*kernel.Epsilon[T](), 1e-12)*x.mass {
		row := slices.Index(network.supply, kernel.Max(network.supply))
		return fmt.Errorf("%w: a mass of %.3g out of %.3g, including some of row %d, can move only at a cost of +Inf; allow more pairs, or use unbalanced transport",
			ErrInfeasible, unmatched, x.mass, x.supportIndices[row])
	}
	return nil
}

// A flowNetwork is a bipartite graph with unbounded edges from rows to columns.
type flowNetwork struct {
	isAllowed      func(row, column int) bool
	supply, demand []float64  // the mass that is not yet matched
	inflows        [][]inflow // for each column

	rowLevels, columnLevels []int // breadth-first distances from the rows with supply; -1 if unreachable
	nextColumn, nextInflow  []int // the first edge of each row and column that may not be blocked
}

type inflow struct {
	row  int
	mass float64
}

// maximizeFlow is Dinic's algorithm.
func (f *flowNetwork) maximizeFlow() {
	for f.computeLevels() {
		f.nextColumn, f.nextInflow = resizeZeroed(f.nextColumn, len(f.supply)), resizeZeroed(f.nextInflow, len(f.demand))
		for row := range f.supply {
			for pushed := 1.0; pushed > 0 && f.supply[row] > 0; {
				pushed = f.pushFromRow(row, f.supply[row])
				f.supply[row] -= pushed
			}
		}
	}
}

// computeLevels reports whether an augmenting path exists.
func (f *flowNetwork) computeLevels() (hasPath bool) {
	f.rowLevels, f.columnLevels = slices.Repeat([]int{-1}, len(f.supply)), slices.Repeat([]int{-1}, len(f.demand))
	var queue []int
	for row, supply := range f.supply {
		if supply > 0 {
			f.rowLevels[row], queue = 0, append(queue, row)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		level := f.rowLevels[queue[0]]
		for column := range f.demand {
			if f.columnLevels[column] >= 0 || !f.isAllowed(queue[0], column) {
				continue
			}
			f.columnLevels[column], hasPath = level, hasPath || f.demand[column] > 0
			for _, edge := range f.inflows[column] {
				if edge.mass > 0 && f.rowLevels[edge.row] < 0 {
					f.rowLevels[edge.row], queue = level+1, append(queue, edge.row)
				}
			}
		}
	}
	return hasPath
}

// pushFromRow sends up to limit along one path of the level graph, and returns the mass sent.
func (f *flowNetwork) pushFromRow(row int, limit float64) float64 {
	for ; f.nextColumn[row] < len(f.demand); f.nextColumn[row]++ {
		column := f.nextColumn[row]
		if f.columnLevels[column] != f.rowLevels[row] || !f.isAllowed(row, column) {
			continue
		}
		if pushed := f.pushFromColumn(column, limit); pushed > 0 {
			f.inflows[column] = append(f.inflows[column], inflow{row, pushed})
			return pushed
		}
	}
	return 0
}

func (f *flowNetwork) pushFromColumn(column int, limit float64) float64 {
	if pushed := min(limit, f.demand[column]); pushed > 0 {
		f.demand[column] -= pushed
		return pushed
	}
	for ; f.nextInflow[column] < len(f.inflows[column]); f.nextInflow[column]++ {
		edge := f.inflows[column][f.nextInflow[column]]
		if edge.mass == 0 || f.rowLevels[edge.row] != f.columnLevels[column]+1 {
			continue
		}
		if pushed := f.pushFromRow(edge.row, min(limit, edge.mass)); pushed > 0 {
			f.inflows[column][f.nextInflow[column]].mass -= pushed
			return pushed
		}
	}
	return 0
}
