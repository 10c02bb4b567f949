package backend

import (
	"math"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An Inverter inverts square matrices of one order, in float64 and with partial pivoting.
type Inverter[T kernel.Float] struct {
	order     int
	workspace Array[float64]
	pivots    []int
}

// NewInverter allocates the workspace of an Inverter on the device.
func NewInverter[T kernel.Float](device *Device, order int) *Inverter[T] {
	workspaceRows := order + 1
	if device != nil {
		workspaceRows *= 2
	}
	return &Inverter[T]{order, NewArray[float64](device, workspaceRows, order), make([]int, order)}
}

// An InvertCall is [Inverter.Invert]. Workspace is the address of
// 2·Order·(Order+1) float64 numbers.
type InvertCall struct {
	ElementSize, Order      int
	Inverse, LogDet, Matrix Operand
	Workspace               uint64
}

// Invert sets inverse = matrix⁻¹ and the 1×1 array logDet = log|det matrix|. Both
// matrices are row-major without padding. A singular matrix gives results that
// are not finite.
func (v *Inverter[T]) Invert(inverse, logDet, matrix Array[T]) {
	inverse, matrix = inverse.Reshape(v.order, v.order), matrix.Reshape(v.order, v.order)
	if matrix.buffer != nil {
		if queue := matrix.getQueue(); queue != nil {
			queue.Invert(&InvertCall{kernel.Size[T](), v.order, inverse.Operand(), logDet.Operand(), matrix.Operand(), v.workspace.Operand().Address})
		}
		return
	}
	lu := blas64.General{Rows: v.order, Cols: v.order, Stride: v.order, Data: v.workspace.RowRange(0, v.order).Slice()}
	kernel.Convert(lu.Data, matrix.Slice())
	isRegular, sum := lapack64.Getrf(lu, v.pivots), 0.0
	for i := range v.order {
		sum += math.Log(math.Abs(lu.Data[i*v.order+i]))
	}
	logDet.Slice()[0] = T(sum)
	if !isRegular || !lapack64.Getri(lu, v.pivots, v.workspace.Row(v.order).Slice(), v.order) {
		kernel.Fill(lu.Data, math.NaN())
	}
	kernel.Convert(inverse.Slice(), lu.Data)
}
