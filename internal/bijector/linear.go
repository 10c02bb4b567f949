package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// linear maps u to v = A·u + b. Its weights are A - I, row-major, and then b.
//
// A is extended by a 1 on the diagonal and b by log|det A|, so that one product
// maps a whole state. Tile.Gradient holds Σ dv·uᵀ, then the row sums of the state dv.
type linear[T kernel.Float] struct {
	dim     int
	inverse bool

	identity, matrix, inverseMatrix backend.Array[T]
	offset, logDet                  backend.Array[T] // of this direction; logDet ends offset
	inverter                        *backend.Inverter[T]
	cachedWeights                   []T // on the CPU, those of the last inversion
}

// NewLinear returns a learned linear map, or its inverse.
func NewLinear[T kernel.Float](batch Batch, inverse bool) Bijector[T] {
	device, dim, order := batch.Device, batch.Dim, batch.Dim+1
	newIdentity := func() backend.Array[T] {
		identity := backend.NewArray[T](device, order, order)
		one := backend.NewArray[T](device, 1, 1)
		backend.Fill(one, backend.Constant[T](1))
		backend.Copy(identity.View(0, order, 1, order+1, 1), one.Broadcast(order, 1))
		return identity
	}
	l := &linear[T]{
		dim: dim, inverse: inverse, identity: newIdentity(), matrix: newIdentity(), inverseMatrix: newIdentity(),
		offset: backend.NewArray[T](device, order, 1), inverter: backend.NewInverter[T](device, order),
	}
	l.logDet = l.offset.Row(dim)
	return l
}

func (l *linear[T]) GetSizes() Sizes {
	weightCount := l.dim * (l.dim + 1)
	return Sizes{WeightCount: weightCount, ScratchRows: countDenseScratchRows(l.dim + 1), GradientLength: weightCount + 1}
}

// sliceBlock views the dim×dim block of an extended matrix.
func (l *linear[T]) sliceBlock(extended backend.Array[T]) backend.Array[T] {
	return extended.View(0, l.dim, l.dim, l.dim+1, 1)
}

func (l *linear[T]) SetWeights(weights backend.Array[T]) {
	if weights.Device() == nil {
		if kernel.EqualBits(weights.Slice(), l.cachedWeights) {
			return
		}
		l.cachedWeights = append(l.cachedWeights[:0], weights.Slice()...)
	}
	backend.Add(l.sliceBlock(l.matrix), weights.Section(0, l.dim, l.dim), l.sliceBlock(l.identity))
	l.inverter.Invert(l.inverseMatrix, l.logDet, l.matrix)
	b, shift := weights.Section(l.dim*l.dim, l.dim, 1), l.offset.RowRange(0, l.dim)
	if !l.inverse {
		backend.Copy(shift, b)
		return
	}
	backend.MatMul(shift, l.sliceBlock(l.inverseMatrix), b, backend.MatMulOptions[T]{})
	backend.Scale(l.offset, l.offset, backend.Constant[T](-1))
}

func (l *linear[T]) getMatrix() backend.Array[T] {
	if l.inverse {
		return l.inverseMatrix
	}
	return l.matrix
}

func (l *linear[T]) Forward(t *Tile[T]) {
	backend.MatMul(t.Out, l.getMatrix(), t.In, backend.MatMulOptions[T]{Bias: l.offset})
}

// Backward takes the same sums in both directions. FinishGradient sets their sign.
func (l *linear[T]) Backward(t *Tile[T]) {
	backend.MatMul(t.DIn, l.getMatrix().Transposed(), t.DOut, backend.MatMulOptions[T]{})
	if t.Gradient.IsAbsent() {
		return
	}
	u, dV := t.In, t.DOut
	if l.inverse {
		u, dV = t.Out, t.DIn
	}
	product := newOuterProduct(u.RowRange(0, l.dim), l.dim, t.Scratch)
	product.compute(t.Gradient.Section(0, l.dim, l.dim), dV.RowRange(0, l.dim), false)
	sumRows(t.Gradient.Section(l.dim*l.dim, l.dim+1, 1), dV, t.Scratch, false)
}

// FinishGradient adds the gradient through log|det A|, which is A⁻ᵀ.
func (l *linear[T]) FinishGradient(dWeights, gradient backend.Array[T]) {
	inverseTransposed, dLogDet := dWeights.Section(0, l.dim, l.dim), gradient.Section(dWeights.Cols, 1, 1)
	backend.Copy(inverseTransposed, l.sliceBlock(l.inverseMatrix).Transposed())
	backend.Axpy(gradient.Section(0, l.dim, l.dim), inverseTransposed, dLogDet.AsScalar())
	backend.Scale(dWeights, gradient.ColRange(0, dWeights.Cols), getDirectionSign[T](l.inverse))
}
