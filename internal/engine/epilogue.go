package engine

import (
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An epilogue says which elementwise steps a product or a convolution can apply
// to its result before storing it: a bias, then a ReLU or a mask.
type epilogue struct {
	rowBias, columnBias biasAxis // the zero value accepts none
	acceptsReLU         bool
	maskRows            int // the row count of a mask, or 0 to accept none
	isRectified         bool
}

// The operand indices of a value with an epilogue.
const biasOperand, maskOperand = 2, 3

// A biasAxis is an axis of a row-major result.
type biasAxis struct{ length, stride int }

// An epilogueRole marks the elementwise functions that an epilogue can absorb.
type epilogueRole int

const (
	roleAdd epilogueRole = iota + 1
	roleReLU
	roleReLUBackward
)

// absorbIntoEpilogue turns an elementwise value into a copy of the product that
// it reads, with a longer epilogue, if nothing else needs that product.
func absorbIntoEpilogue[T kernel.Float](v *value[T], readerCounts map[*value[T]]int) {
	operands := v.elementwise.originalOperands
	for i, operand := range operands {
		product := operand.source
		if product.epilogue == (epilogue{}) || readerCounts[product] > 1 || product.isOutput || product.isMaterialized || !operand.coversSource() {
			continue
		}
		fused := *product
		fused.operands, fused.isOutput = append([]view[T](nil), product.operands...), v.isOutput
		other := operands[len(operands)-1-i]
		switch role := v.elementwise.role; {
		case role == roleReLU && product.epilogue.acceptsReLU:
			fused.epilogue = epilogue{isRectified: true}
		case role == roleReLUBackward && i == 1 && product.epilogue.maskRows > 0:
			fused.operands[maskOperand], fused.epilogue = other.makeDense(product.epilogue.maskRows), epilogue{}
		case role == roleAdd:
			if row, ok := matchBias(other, product.epilogue.rowBias); ok {
				fused.operands[biasOperand] = row
			} else if row, ok := matchBias(other, product.epilogue.columnBias); ok {
				fused.operands[biasOperand] = row.transpose(1, 0)
			} else {
				continue
			}
			fused.epilogue = epilogue{acceptsReLU: product.epilogue.acceptsReLU}
		default:
			continue
		}
		*v = fused
		return
	}
}

// matchBias returns x as one row, if x varies along the given axis only.
func matchBias[T kernel.Float](x view[T], axis biasAxis) (view[T], bool) {
	if axis.length == 0 {
		return view[T]{}, false
	}
	shape := []int{x.size() / axis.length / axis.stride, axis.length, axis.stride}
	x, ok := x.tryReshape(shape...)
	if !ok || x.strides[0] != 0 || x.strides[2] != 0 {
		return view[T]{}, false
	}
	return view[T]{x.source, x.offset, []int{1, axis.length}, []int{0, x.strides[1]}}, true
}
