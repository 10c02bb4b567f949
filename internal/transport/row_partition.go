package transport

import (
	"sync"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/parallel"
)

const (
	maxBlockRows     = 48
	minPairsPerShard = 1 << 15
)

// A rowPartition iterates over an n×m matrix. Rows are divided among shards, which
// run in parallel and depend only on the shape. A shard proceeds in blocks that
// fit a cache.
type rowPartition[K kernel.Float] struct {
	rowCount, columnCount int
	paddedColumnCount     int
	shardCount            int
	blockRows             int
	shardSums             kernel.Matrix[K] // one row of column sums per shard
	scratchPool           scratchPool[blockScratch[K]]
}

// blockScratch is the scratch memory of one thread.
type blockScratch[K kernel.Float] struct{ costs, gibbs, adjoint kernel.Matrix[K] }

// A rowBlock is the rows from start up to end, with scratch memory.
type rowBlock[K kernel.Float] struct {
	*blockScratch[K]
	start, end, shard int
}

func (p *rowPartition[K]) setShape(n, m int) {
	p.rowCount, p.columnCount, p.paddedColumnCount = n, m, padToLanes[K](m)
	p.shardCount = 1
	for 2*p.shardCount <= min(n*m/minPairsPerShard, n/32, 16) && p.shardCount*p.shardCount*minPairsPerShard/2 <= n*m {
		p.shardCount *= 2
	}
	// Twelve rows suit both MatVec, which takes four at a time, and MatMul, which takes six.
	rowBytes := p.paddedColumnCount * kernel.Size[K]()
	if p.blockRows = min(max(24<<10/rowBytes/12, 1)*12, maxBlockRows); rowBytes > 32<<10 {
		p.blockRows = 4
	}
	p.shardSums = resizeMatrix(p.shardSums, p.shardCount, p.paddedColumnCount)
}

func (p *rowPartition[K]) forEachBlock(visit func(block rowBlock[K])) {
	parallel.For(p.shardCount, func(shard int) {
		block := rowBlock[K]{blockScratch: p.scratchPool.acquire(), shard: shard}
		start, end := parallel.Split(p.rowCount, p.shardCount, shard)
		for block.start = start; block.start < end; block.start = block.end {
			block.end = min(block.start+p.blockRows, end)
			visit(block)
		}
		p.scratchPool.release(block.blockScratch)
	})
}

// sumColumns is forEachBlock for visitors that add to a padded row of column
// sums. The total is valid until the next call.
func (p *rowPartition[K]) sumColumns(visit func(block rowBlock[K], sums []K)) []K {
	clear(p.shardSums.Data)
	p.forEachBlock(func(block rowBlock[K]) { visit(block, p.shardSums.Row(block.shard)) })
	total := p.shardSums.Row(0)
	for shard := 1; shard < p.shardCount; shard++ {
		kernel.Add(total, total, p.shardSums.Row(shard))
	}
	return total
}

// resizeTile gives one of a block's scratch matrices the shape of the block.
func (p *rowPartition[K]) resizeTile(tile *kernel.Matrix[K], block rowBlock[K]) kernel.Matrix[K] {
	*tile = resizeMatrix(*tile, block.end-block.start, p.paddedColumnCount)
	return *tile
}

// A scratchPool is a free list. Unlike sync.Pool it survives garbage collection,
// so a steady-state solve does not allocate.
type scratchPool[S any] struct {
	mutex sync.Mutex
	idle  []*S
}

func (p *scratchPool[S]) acquire() *S {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.idle) == 0 {
		return new(S)
	}
	scratch := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return scratch
}

func (p *scratchPool[S]) release(scratch *S) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle = append(p.idle, scratch)
}
