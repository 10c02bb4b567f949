package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

const maxSparseCellCount = 384

func (g *sparseGeometry[K]) estimateCellSumsCost() int { return 4 }

// computeCellSums uses k-d cells. It merges each group of rows, which only strengthens
// the coupling between neighbouring cells, and leaves the diagonal at 0.
func (g *sparseGeometry[K]) computeCellSums(sums *cellSums, r []float64) {
	maxCellCount := min(maxSparseCellCount, len(sums.cells)/leafSize)
	shift := 0
	for (len(sums.cells)-1)>>shift >= max(maxCellCount, 1) {
		shift++
	}
	for j := range sums.cells {
		sums.cells[j] = int32(j >> shift)
	}
	clear(sums.diagonal)
	cellCount := (len(sums.cells)-1)>>shift + 1
	type shardState struct {
		gram      []K
		cells     []int
		masses    []K
		runStarts []int    // in the columns of the current tile
		_         [32]byte // avoids false sharing
	}
	var shards [sparseShardCount]shardState
	g.runPass(asColumn(nil), 0, func(group *rowGroup[K]) {
		shard, groupMass := &shards[group.shard], kernel.Sum(r[group.firstRow:][:group.rows.Rows])
		if shard.gram == nil {
			shard.gram = make([]K, cellCount*cellCount)
		}
		for i := range group.rows.Rows {
			group.scratch[i] = K(r[group.firstRow+i]/groupMass) / group.sums[i]
		}
		merged := group.growMatrix(&group.costs, 1).Data
		kernel.MatTransVec(merged, group.rows, group.scratch[:group.rows.Rows], false)
		cells, masses := shard.cells[:0], shard.masses[:0]
		if group.firstRow == group.block.start {
			shard.runStarts = listCellRuns(shard.runStarts[:0], group.columns, shift)
		}
		for run, end := range shard.runStarts[1:] {
			start := shard.runStarts[run]
			if mass := kernel.Sum(merged[start:end]); mass > 1e-5 { // smaller ones are below the ridge
				cells, masses = append(cells, int(group.columns[start]>>shift)), append(masses, mass)
			}
		}
		for a, cell := range cells {
			row, factor := shard.gram[cell*cellCount:], K(groupMass)*masses[a]
			for b := a; b < len(cells); b++ {
				row[cells[b]] += factor * masses[b]
			}
		}
		shard.cells, shard.masses = cells, masses
	})
	sums.gram = resizeContiguous(sums.gram, cellCount, cellCount)
	clear(sums.gram.Data)
	for _, shard := range shards {
		addScaledConverted(sums.gram.Data[:len(shard.gram)], shard.gram, 1)
	}
}

// listCellRuns appends the index at which each cell starts in the ascending columns, and then their count.
func listCellRuns(starts []int, columns []int32, shift int) []int {
	for j, column := range columns {
		if j == 0 || column>>shift != columns[j-1]>>shift {
			starts = append(starts, j)
		}
	}
	return append(starts, len(columns))
}
