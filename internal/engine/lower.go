package engine

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// A rule lowers a node, to a view of the node's size in any shape, or declines.
// It lowers only those children whose values it needs.
type rule[T kernel.Float] func(e *Engine[T], n *gorgonia.Node) (_ view[T], ok bool)

// newTotalRule returns a rule that never declines.
func newTotalRule[T kernel.Float](lower func(e *Engine[T], n *gorgonia.Node) view[T]) rule[T] {
	return func(e *Engine[T], n *gorgonia.Node) (view[T], bool) { return lower(e, n), true }
}

// listRules returns the rules for each kind of op, in the order in which they
// are tried. To lower another op, write its rule and list it here.
func listRules[T kernel.Float]() map[opKind][]rule[T] {
	rules := map[opKind][]rule[T]{
		kindMul: {matchReLU[T], matchReLUGradient[T]},
		kindNeg: {correctInverseSqrtGradient[T]},
		kindDiv: {correctLog2Gradient[T]},
		kindPow: {lowerPower[T]},

		kindDropoutGradient: {newTotalRule(correctDropoutGradient[T])},

		kindMatMul:        {matchFilterGradient[T], newTotalRule(lowerProduct[T])},
		kindMatVec:        {newTotalRule(lowerProduct[T])},
		kindDot:           {newTotalRule(lowerProduct[T])},
		kindOuter:         {newTotalRule(lowerProduct[T])},
		kindBatchedMatMul: {newTotalRule(lowerProduct[T])},

		kindSum:               {lowerReduction[T](backend.ReduceSum)},
		kindMax:               {lowerReduction[T](backend.ReduceMax)},
		kindSoftmax:           {newTotalRule(lowerSoftmax[T])},
		kindSoftmaxGradient:   {newTotalRule(lowerSoftmaxGradient[T])},
		kindGlobalAveragePool: {newTotalRule(lowerGlobalAveragePool[T])},

		kindScalarConstant: {newTotalRule(lowerScalarConstant[T])},
		kindSize:           {newTotalRule(lowerSize[T])},
		kindReshape:        {newTotalRule(lowerReshape[T])},
		kindTranspose:      {matchConvolution[T], newTotalRule(lowerTranspose[T])},
		kindRepeat:         {newTotalRule(lowerRepeat[T])},
		kindSlice:          {newTotalRule(lowerSlice[T])},
		kindSliceGradient:  {newTotalRule(lowerSliceGradient[T])},
		kindConcat:         {newTotalRule(lowerConcat[T])},

		kindCol2Im:              {matchImageGradient[T]},
		kindMaxPool:             {lowerPooling[T](backend.ReduceMax)},
		kindMaxPoolGradient:     {lowerPooling[T](backend.ReduceMax)},
		kindAveragePool:         {lowerPooling[T](backend.ReduceSum)},
		kindAveragePoolGradient: {lowerPooling[T](backend.ReduceSum)},

		"": {lowerSinkflowOp[T]},
	}
	for kind, formula := range listElementwiseFormulas[T]() {
		rules[kind] = append(rules[kind], func(e *Engine[T], n *gorgonia.Node) (view[T], bool) {
			operands := e.lowerElementwiseOperands(n)
			return formula(operands[0], operands[len(operands)-1]), true
		})
	}
	return rules
}

// lower returns the view of a node's value, in the node's shape.
func (e *Engine[T]) lower(n *gorgonia.Node) view[T] {
	if lowered, ok := e.views[n]; ok {
		return lowered
	}
	parent := e.currentNode
	e.currentNode = n
	e.views[n] = e.applyRules(n).reshape(n.Shape()...)
	e.currentNode = parent
	return e.views[n]
}

func (e *Engine[T]) lowerChild(n *gorgonia.Node, index int) view[T] {
	return e.lower(getChildren(n)[index])
}

func (e *Engine[T]) applyRules(n *gorgonia.Node) view[T] {
	kind, size := getKind(n), op.Size(n.Shape())
	rejectIncorrectOp(n)
	if size < 1 {
		failf("its shape %v is empty", n.Shape())
	}
	if n.Op() == nil || kind == kindTensorConstant {
		return (&value[T]{name: describeNode(n), size: size, input: n}).viewAs(size)
	}
	if hasDtype[T](n) && !slices.ContainsFunc(getChildren(n), func(child *gorgonia.Node) bool { return !hasDtype[T](child) }) {
		for _, rule := range e.rules[kind] {
			if lowered, ok := rule(e, n); ok {
				return lowered
			}
		}
	}
	return e.lowerToHostFallback(n).viewAs(size)
}

func hasDtype[T kernel.Float](n *gorgonia.Node) bool { return n.Dtype() == op.Dtype[T]() }

func lowerScalarConstant[T kernel.Float](_ *Engine[T], n *gorgonia.Node) view[T] {
	return newConstant(n.Value().Data().(T))
}

// describeNode names a node in an error or a log.
func describeNode(n *gorgonia.Node) string {
	if n.Op() == nil {
		return fmt.Sprintf("input %q", n.Name())
	}
	return fmt.Sprintf("%v of shape %v", n.Op(), n.Shape())
}
