package bijector

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// multiplySinglePoint sets out = matrix·in + bias for one point on the CPU, where
// vectors along the batch would use one lane. It transposes blocks of the matrix
// and runs along the units instead. The sums keep the order of kernel.MatMul, so
// the point gets the same result as in any batch.
func multiplySinglePoint[T kernel.Float](out backend.Array[T], matrix, in kernel.Matrix[T], bias []T, relu bool) {
	const blockSize = 64 // a transposed block stays in the L1 cache
	stride := padTransposedRow(blockSize)
	scratch := backend.AcquireScratch[T](blockSize*stride + len(bias))
	defer scratch.Release()
	transposed := kernel.NewMatrix(scratch.Array().Slice(), blockSize, stride)
	sums := kernel.NewMatrix(transposed.Data[blockSize*stride:], 1, len(bias))
	copy(sums.Data, bias)
	for lo := 0; lo < matrix.Rows; lo += blockSize {
		hi := min(lo+blockSize, matrix.Rows)
		for inputLo := 0; inputLo < matrix.Cols; inputLo += blockSize {
			inputHi := min(inputLo+blockSize, matrix.Cols)
			block := transposed.RowRange(0, inputHi-inputLo).ColRange(0, hi-lo)
			kernel.Transpose(block, matrix.RowRange(lo, hi).ColRange(inputLo, inputHi))
			kernel.MatMul(sums.ColRange(lo, hi), in.RowRange(inputLo, inputHi).Transposed(), block,
				kernel.MatMulOptions[T]{Accumulate: true, ReLU: relu && inputHi == matrix.Cols})
		}
	}
	backend.Copy(out, backend.FromSlice(sums.Data, len(bias), 1))
}

// The gradients in the weights of out = W·in + bias are sums along the batch,
// which is the direction of the CPU's vectors. So the CPU takes dot products or
// transposes in first, while an accelerator needs neither.

// A transposed copy of in is faster than dot products if its rows fill a vector,
// and enough outputs reuse it.
const minTransposedInputs, minTransposedOutputs = 8, 4

// padTransposedRow rounds the row length of a transposed copy up to an odd number
// of cache lines, so that rows are aligned and map to different cache sets.
func padTransposedRow(length int) int {
	return (divideRoundingUp(length, vectorWidth) | 1) * vectorWidth
}

// countDenseScratchRows returns the scratch rows that sumRows and newOuterProduct
// need for operands of up to maxRows rows.
func countDenseScratchRows(maxRows int) int { return padTransposedRow(maxRows + 1) }

// sumRows stores the sum of each row of x in the dense column sums, or adds it.
// An accelerator has one tile, and never accumulates.
func sumRows[T kernel.Float](sums, x, scratch backend.Array[T], accumulate bool) {
	if x.Device() != nil {
		backend.Sum(sums, x)
		return
	}
	ones, rowSums := scratch.Section(0, 1, x.Cols).Slice(), scratch.Section(x.Cols, 1, x.Rows).Slice()
	kernel.Fill(ones, 1)
	if kernel.MatVec(rowSums, x.AsMatrix(), ones); accumulate {
		kernel.Add(sums.Slice(), sums.Slice(), rowSums)
	} else {
		copy(sums.Slice(), rowSums)
	}
}

// An outerProduct computes dOut·inᵀ for several dOut.
type outerProduct[T kernel.Float] struct {
	transposed, scratch backend.Array[T]
	useDotProducts      bool
}

// newOuterProduct uses scratch, which has the columns of in and
// countDenseScratchRows rows, until the last call of compute.
func newOuterProduct[T kernel.Float](in backend.Array[T], outputCount int, scratch backend.Array[T]) outerProduct[T] {
	if in.Device() != nil || in.Rows < minTransposedInputs || outputCount < minTransposedOutputs {
		return outerProduct[T]{in.Transposed(), scratch, in.Device() == nil}
	}
	transposed := scratch.View(0, in.Cols, in.Rows, padTransposedRow(in.Rows), 1)
	kernel.Transpose(transposed.AsMatrix(), in.AsMatrix())
	return outerProduct[T]{transposed: transposed}
}

// compute stores in dW, or adds to it, the product of dOut with the first dW.Cols
// columns of inᵀ.
func (p *outerProduct[T]) compute(dW, dOut backend.Array[T], accumulate bool) {
	if dW.Size() == 0 {
		return
	}
	if !p.useDotProducts {
		backend.MatMul(dW, dOut, p.transposed.ColRange(0, dW.Cols), backend.MatMulOptions[T]{Accumulate: accumulate})
		return
	}
	// Each vector of the narrower operand is multiplied by all rows of the other.
	result, wide, narrow := dW.AsMatrix(), dOut.AsMatrix(), p.transposed.ColRange(0, dW.Cols).Transposed().AsMatrix()
	if result.Rows < result.Cols {
		result, wide, narrow = result.Transposed(), narrow, wide
	}
	dots := p.scratch.Section(0, 1, wide.Rows).Slice()
	for j := range narrow.Rows {
		kernel.MatVec(dots, wide, narrow.Row(j))
		for i, dot := range dots {
			if accumulate {
				dot += result.Data[i*result.RowStride+j*result.ColStride]
			}
			result.Data[i*result.RowStride+j*result.ColStride] = dot
		}
	}
}
