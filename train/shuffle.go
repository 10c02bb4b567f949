package train

import (
	"math"
	"math/bits"
	"strings"

	"github.com/sinkflow/sinkflow/internal/random"
)

// A shuffle orders the rows of a data set, differently in each epoch, without storing
// the order. It lays the rows out on a near-square grid and permutes the cells
// with a keyed Feistel network. A cell past the last row is permuted again
// until it is a row (cycle walking; Black and Rogaway, 2002).
type shuffle struct {
	streamName          string
	seed                uint64
	rows, height, width uint64
	epoch               int
	keys                [6]uint64
}

func newShuffle(seed uint64, datasetName string, rows int) *shuffle {
	width := uint64(math.Ceil(math.Sqrt(float64(rows))))
	return &shuffle{seed: seed, streamName: strings.TrimSpace("shuffle " + datasetName), rows: uint64(rows), width: width, height: (uint64(rows) + width - 1) / width, epoch: -1}
}

// fillBatch sets batch to the rows of the batch with the given index. Batches follow each other without a
// gap, so one may hold the end of an epoch and the start of the next. A batch
// of all rows keeps them in order.
func (s *shuffle) fillBatch(batch []int, batchIndex int) {
	if uint64(len(batch)) == s.rows {
		for i := range batch {
			batch[i] = i
		}
		return
	}
	for position := uint64(batchIndex) * uint64(len(batch)); len(batch) > 0; {
		s.setEpoch(int(position / s.rows))
		first := position % s.rows
		count := min(uint64(len(batch)), s.rows-first)
		s.fillFromPosition(batch[:count], first)
		batch, position = batch[count:], position+count
	}
}

func (s *shuffle) setEpoch(epoch int) {
	if epoch == s.epoch {
		return
	}
	s.epoch = epoch
	source := random.New(s.seed, s.streamName, epoch)
	for i := range s.keys {
		s.keys[i] = source.Uint64()
	}
}

func (s *shuffle) fillFromPosition(batch []int, first uint64) {
	y, x := first/s.width, first%s.width
	for i := range batch {
		toY, toX := s.permute(y, x)
		for toY*s.width+toX >= s.rows {
			toY, toX = s.permute(toY, toX)
		}
		batch[i] = int(toY*s.width + toX)
		if x++; x == s.width {
			y, x = y+1, 0
		}
	}
}

func (s *shuffle) permute(y, x uint64) (uint64, uint64) {
	for i := 0; i < len(s.keys); i += 2 {
		y = addHash(y, x^s.keys[i], s.height)
		x = addHash(x, y^s.keys[i+1], s.width)
	}
	return y, x
}

// addHash adds a hash of key to value, modulo size.
func addHash(value, key, size uint64) uint64 {
	high, low := bits.Mul64(key, key^0x9e3779b97f4a7c15)
	offset, _ := bits.Mul64(high^low, size)
	return min(value+offset, value+offset-size) // The difference wraps round if it is negative.
}
