package bijector

import (
	"math"
	"math/rand/v2"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// CountPlanarWeights returns the weight count of one planar map: w, then u, then b.
func CountPlanarWeights(dim int) int { return 2*dim + 1 }

// InitPlanar draws w and b of each map. u stays zero, which is the identity.
func InitPlanar(weights []float64, dim int, rng *rand.Rand) {
	for ; len(weights) > 0; weights = weights[CountPlanarWeights(dim):] {
		for j := range dim {
			weights[j] = rng.NormFloat64() * math.Sqrt(2/float64(dim))
		}
		weights[2*dim] = rng.NormFloat64()
	}
}

// planar is a stack of maps x + û·tanh(w·x + b), where û = u + k·w and k keeps
// w·û above -1. Tile.Saved holds each map's tanh, from which Backward recovers x.
type planar[T kernel.Float] struct {
	dim     int
	inverse bool
	table   backend.Array[T] // a column of planarParameters for each map
	allMaps planarParameters[T]
	maps    []planarParameters[T] // the columns of allMaps
}

// planarParameters views the parts of a table that has one column for each map.
// Tile.Gradient is such a table, of the gradients in w, displacement, b and wu.
type planarParameters[T kernel.Float] struct {
	w, u, b      backend.Array[T]
	wu           backend.Array[T] // w·û
	displacement backend.Array[T] // û, or -û in the inverse
}

func splitPlanarTable[T kernel.Float](table backend.Array[T], dim int) planarParameters[T] {
	return planarParameters[T]{
		table.RowRange(0, dim), table.RowRange(dim, 2*dim), table.Row(2 * dim),
		table.Row(2*dim + 1), table.RowRange(2*dim+2, table.Rows),
	}
}

// NewPlanar returns a stack of planar maps, or its inverse.
func NewPlanar[T kernel.Float](batch Batch, mapCount int, inverse bool) Bijector[T] {
	dim := batch.Dim
	p := &planar[T]{dim: dim, inverse: inverse, table: backend.NewArray[T](batch.Device, 3*dim+2, mapCount)}
	p.allMaps = splitPlanarTable(p.table, dim)
	for i := range mapCount {
		p.maps = append(p.maps, splitPlanarTable(p.table.ColRange(i, i+1), dim))
	}
	return p
}

func (p *planar[T]) GetSizes() Sizes {
	weightCount := len(p.maps) * CountPlanarWeights(p.dim)
	return Sizes{WeightCount: weightCount, SavedRows: len(p.maps), ScratchRows: p.dim + 1, GradientLength: weightCount + len(p.maps)}
}

func (p *planar[T]) SetWeights(weights backend.Array[T]) {
	rowCount := CountPlanarWeights(p.dim)
	backend.Copy(p.table.RowRange(0, rowCount), weights.Reshape(len(p.maps), rowCount).Transposed())
	backend.PlanarConstrain(p.allMaps.wu, p.allMaps.displacement, p.allMaps.w, p.allMaps.u, getDirectionSign[T](p.inverse), p.dim)
}

func (p *planar[T]) Forward(t *Tile[T]) {
	const mapsPerLog = 4 // a product of so few determinants stays in the range of float32
	backend.Copy(t.Out, t.In)
	x, logDet := splitState(t.Out)
	det := t.Scratch.Row(0)
	backend.Fill(det, backend.Constant[T](1))
	for step := range p.maps {
		i := getMapIndex(step, len(p.maps), p.inverse)
		if m := &p.maps[i]; p.inverse {
			backend.PlanarInverse(t.Saved.Row(i), det, x, m.w, m.displacement, m.b.AsScalar(), m.wu.AsScalar(), p.dim)
		} else {
			backend.Planar(t.Saved.Row(i), det, x, m.w, m.displacement, m.b.AsScalar(), m.wu.AsScalar(), p.dim)
		}
		if (step+1)%mapsPerLog == 0 || step+1 == len(p.maps) {
			backend.PlanarAddLogDet(logDet, det, getDirectionSign[T](p.inverse))
		}
	}
}

func (p *planar[T]) Backward(t *Tile[T]) {
	x, dProjection := t.Scratch.RowRange(0, p.dim), t.Scratch.Row(p.dim)
	backend.Copy(x, t.Out.RowRange(0, p.dim))
	backend.Copy(t.DIn, t.DOut)
	dx, dLogDet := splitState(t.DIn)
	dProjectionRows, mapCount := dProjection.Broadcast(p.dim, x.Cols), len(p.maps)
	for step := range mapCount {
		i := getMapIndex(step, mapCount, !p.inverse)
		m, h := &p.maps[i], t.Saved.Row(i)
		sliceGradient := func(row, rowCount int) backend.Array[T] {
			return t.Gradient.View(row*mapCount+i, rowCount, 1, mapCount, 1)
		}
		if db, dwu := sliceGradient(2*p.dim, 1), sliceGradient(2*p.dim+1, 1); p.inverse {
			backend.PlanarInverseBackward(db, dwu, dProjection, dLogDet, h, dx, m.displacement, m.wu.AsScalar(), p.dim)
		} else {
			backend.PlanarBackward(db, dwu, dProjection, dLogDet, h, dx, m.displacement, m.wu.AsScalar(), p.dim)
		}
		backend.PlanarUpdateBackward(sliceGradient(p.dim, p.dim), sliceGradient(0, p.dim), x, dx,
			h.Broadcast(p.dim, x.Cols), dProjectionRows, m.displacement.AsScalar(), m.w.AsScalar())
	}
}

func (p *planar[T]) FinishGradient(dWeights, gradient backend.Array[T]) {
	rowCount := CountPlanarWeights(p.dim)
	table := gradient.Reshape(rowCount+1, len(p.maps))
	d := splitPlanarTable(table, p.dim)
	backend.PlanarConstrainBackward(d.wu, d.w, d.u, p.allMaps.w, p.allMaps.u, getDirectionSign[T](p.inverse), p.dim)
	backend.Copy(dWeights.Reshape(len(p.maps), rowCount), table.RowRange(0, rowCount).Transposed())
}
