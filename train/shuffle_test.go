package train

import (
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat/distuv"
	"pgregory.net/rapid"

	"github.com/sinkflow/sinkflow/internal/property"
)

func TestEachEpochVisitsEveryRowOnce(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rows, seed := rapid.IntRange(1, 3000).Draw(t, "rows"), rapid.Uint64().Draw(t, "seed")
		batch := make([]int, rapid.IntRange(1, 300).Draw(t, "batch"))
		var order []int
		for batchIndex := 0; len(order) < 3*rows; batchIndex++ {
			newShuffle(seed, "", rows).fillBatch(batch, batchIndex)
			order = append(order, batch...)
		}
		for epoch := range slices.Chunk(order[:3*rows], rows) {
			slices.Sort(epoch)
			if len(slices.Compact(epoch)) != rows || epoch[0] != 0 || epoch[rows-1] != rows-1 {
				t.Fatalf("an epoch visited %v", epoch)
			}
		}
	})
}

// Sorted data must mix well: any two rows are as likely as any others to be
// neighbours in a batch.
func TestNeighboursAreUniform(t *testing.T) {
	for _, rows := range []int{30, 100} {
		const perPair = 20
		pairs := rows * (rows - 1)
		counts, s, batch := make([]float64, rows*rows), newShuffle(1, "", rows), make([]int, 2)
		for epoch := range perPair * pairs {
			s.fillBatch(batch, epoch*rows/2)
			counts[batch[0]*rows+batch[1]]++
		}
		var chi2 float64
		for i, count := range counts {
			if i/rows != i%rows {
				chi2 += (count - perPair) * (count - perPair) / perPair
			}
		}
		if p := (distuv.ChiSquared{K: float64(pairs - 1)}).Survival(chi2); p < 1e-4 {
			t.Errorf("%d rows: χ² = %.0f for %d pairs", rows, chi2, pairs)
		}
	}
}
