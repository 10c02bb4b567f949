package formula

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An operand is a value in the form that evaluates it, one tile of elements at a time.
//
// The parts that read a single number, such as a regression's coefficients, are one matrix
// product: offset + design·scalars. The other parts are gathered and added to that.
type operand[T kernel.Float] struct {
	offset           []T
	hasUniformOffset bool
	design           kernel.Matrix[T] // (elements, len(scalars))
	scalars          []scalarPart
	vectors          []vectorPart[T]
}

type scalarPart struct{ input, row int }

type vectorPart[T kernel.Float] struct {
	input   int
	rows    []int
	weights []T
}

func newOperand[T kernel.Float](v value, length int, sources []*step) *operand[T] {
	o := &operand[T]{offset: broadcastSeries[T](v.offset, length), hasUniformOffset: slices.Min(v.offset) == slices.Max(v.offset)}
	var columns []T
	for _, p := range v.parts {
		input, weights := slices.Index(sources, p.source), broadcastSeries[T](p.weights, length)
		if len(p.rows) == 1 {
			o.scalars, columns = append(o.scalars, scalarPart{input, p.rows[0]}), append(columns, weights...)
		} else {
			o.vectors = append(o.vectors, vectorPart[T]{input, p.rows, weights})
		}
	}
	o.design = kernel.NewMatrix(columns, len(o.scalars), length).Transposed()
	return o
}

// A boundOperand is an operand with the memory for one group of draws. It serves either to load
// values or to scatter gradients.
type boundOperand[T kernel.Float] struct {
	*operand[T]
	scalarRows backend.Array[T] // the values or gradients of the scalars, (len(scalars), lanes)
}

func bindOperands[T kernel.Float](operands []*operand[T], lanes int) []boundOperand[T] {
	bound := make([]boundOperand[T], len(operands))
	for i, o := range operands {
		bound[i] = boundOperand[T]{o, backend.NewArray[T](nil, len(o.scalars), lanes)}
	}
	return bound
}

// loadTile sets tile to the elements from firstRow on. A pass must begin with row 0.
func (o *boundOperand[T]) loadTile(tile backend.Array[T], inputs []backend.Array[T], firstRow int) {
	end, lanes := firstRow+tile.Rows, tile.Cols
	if firstRow == 0 {
		for k, p := range o.scalars {
			copy(o.scalarRows.Slice()[k*lanes:][:lanes], inputs[p.input].Slice()[p.row*lanes:])
		}
	}
	elements := tile.Slice()
	if len(o.scalars) == 0 && o.hasUniformOffset {
		kernel.Fill(elements, o.offset[0])
	} else {
		kernel.MatMul(tile.AsMatrix(), o.design.RowRange(firstRow, end), o.scalarRows.AsMatrix(), kernel.MatMulOptions[T]{Bias: o.offset[firstRow:end]})
	}
	for _, p := range o.vectors {
		kernel.GatherRows(elements, inputs[p.input].Slice(), lanes, p.rows[firstRow:end], p.weights[firstRow:end])
	}
}

// scatterTile is the transpose of loadTile: it adds to the gradients in the inputs. A pass must
// cover all the rows, in order.
func (o *boundOperand[T]) scatterTile(gradients []backend.Array[T], tile backend.Array[T], firstRow int) {
	end, lanes := firstRow+tile.Rows, tile.Cols
	if len(o.scalars) > 0 {
		kernel.MatMul(o.scalarRows.AsMatrix(), o.design.RowRange(firstRow, end).Transposed(), tile.AsMatrix(), kernel.MatMulOptions[T]{Accumulate: firstRow > 0})
	}
	for _, p := range o.vectors {
		kernel.ScatterRows(gradients[p.input].Slice(), tile.Slice(), lanes, p.rows[firstRow:end], p.weights[firstRow:end])
	}
	if end == len(o.offset) {
		for k, p := range o.scalars {
			backend.Axpy(gradients[p.input].Row(p.row), o.scalarRows.Row(k), backend.Constant[T](1))
		}
	}
}
