package engine

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// A convolutionPass runs one of a convolution's three products. out has one row.
type convolutionPass[T kernel.Float] func(c *backend.Convolution[T], out backend.Array[T], in []backend.Array[T], isRectified bool)

// newConvolutionValue returns a pass of the convolution whose im2col, or col2im,
// is windowNode.
func newConvolutionValue[T kernel.Float](windowNode *gorgonia.Node, imageShape tensor.Shape, outputChannels, size int, first, second view[T], pass convolutionPass[T]) *value[T] {
	w := getWindow(windowNode, imageShape)
	return &value[T]{
		name: "convolution", size: size, operands: []view[T]{first, second, biasOperand: {}, maskOperand: {}},
		operationCount: 2 * float64(op.Size([]int{imageShape[0], imageShape[1], outputChannels, w.Y.OutputSize, w.X.OutputSize, w.Y.TapCount, w.X.TapCount})),
		newRoutine: func(v *value[T], device *backend.Device) routine[T] {
			convolution := backend.NewConvolution[T](device, w, imageShape[0], imageShape[1], outputChannels)
			return func(out backend.Array[T], in []backend.Array[T]) error {
				pass(convolution, out, in, v.epilogue.isRectified)
				return nil
			}
		},
	}
}

// matchConvolution lowers gorgonia.Conv2d, which is im2col(x)·filterᵀ between
// reshapes and a transpose.
func matchConvolution[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	path := followConvolution(n)
	if path == nil {
		return view[T]{}, false
	}
	x, shape := e.lowerChild(path[4], 0), n.Shape()
	v := newConvolutionValue(path[4], x.shape, shape[1], op.Size(shape), x.makeDense(shape[0]), e.lowerChild(path[2], 1).makeDense(shape[1]),
		func(c *backend.Convolution[T], out backend.Array[T], in []backend.Array[T], isRectified bool) {
			c.Forward(out.Reshape(shape[0], out.Cols/shape[0]), in[0], in[1], backend.MatMulOptions[T]{Bias: in[biasOperand], ReLU: isRectified})
		})
	v.epilogue = epilogue{acceptsReLU: true, columnBias: biasAxis{shape[1], shape[2] * shape[3]}}
	return v.viewAs(shape...), true
}

// matchFilterGradient lowers dyᵀ·im2col(x).
func matchFilterGradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	dyNode, path := getChannelsFirstNode(getChildren(n)[0]), followFirstChildren(getChildren(n)[1], kindReshape, kindIm2Col)
	if dyNode == nil || path == nil || !hasTranspositions(n, true, false) || !isFlattenedNHWC(path[0]) {
		return view[T]{}, false
	}
	x, dy := e.lowerChild(path[1], 0), e.lower(dyNode)
	return newConvolutionValue(path[1], x.shape, dy.shape[1], op.Size(n.Shape()), dy.makeDense(dy.shape[0]), x.makeDense(x.shape[0]),
		func(c *backend.Convolution[T], out backend.Array[T], in []backend.Array[T], _ bool) {
			c.BackwardFilter(out, in[0], in[1])
		}).viewAs(n.Shape()...), true
}

// matchImageGradient lowers col2im(dy·filter), or col2im of a sum of such
// products, which arises where convolutions share their input.
func matchImageGradient[T kernel.Float](e *Engine[T], n *gorgonia.Node) (view[T], bool) {
	shape := n.Shape()
	var matchTerm func(term *gorgonia.Node) (view[T], bool)
	matchTerm = func(term *gorgonia.Node) (view[T], bool) {
		if getKind(term) == kindAdd {
			first, isFirstMatched := matchTerm(getChildren(term)[0])
			if second, isSecondMatched := matchTerm(getChildren(term)[1]); isFirstMatched && isSecondMatched {
				return add(first, second), true
			}
		}
		if getKind(term) != kindMatMul || !hasTranspositions(term, false, false) || getChannelsFirstNode(getChildren(term)[0]) == nil {
			return view[T]{}, false
		}
		dy := e.lower(getChannelsFirstNode(getChildren(term)[0]))
		v := newConvolutionValue(n, shape, dy.shape[1], op.Size(shape), dy.makeDense(shape[0]), e.lowerChild(term, 1).makeDense(dy.shape[1]),
			func(c *backend.Convolution[T], out backend.Array[T], in []backend.Array[T], _ bool) {
				c.BackwardInput(out.Reshape(shape[0], out.Cols/shape[0]), in[0], in[1], in[maskOperand])
			})
		v.epilogue.maskRows = shape[0]
		return v.viewAs(shape...), true
	}
	if patches := getChildren(n)[0]; getKind(patches) == kindReshape {
		return matchTerm(getChildren(patches)[0])
	}
	return view[T]{}, false
}

// lowerPooling lowers a pooling of x, or its gradient, whose children are x, y
// and dy. Gorgonia's own average pooling divides by the image's width, not the
// window's area, and its gradient is wrong; both are correct here.
func lowerPooling[T kernel.Float](kind backend.Reduction) rule[T] {
	return func(e *Engine[T], n *gorgonia.Node) (view[T], bool) {
		imageShape := getChildren(n)[0].Shape()
		window, planeCount := getWindow(n, imageShape), imageShape[0]*imageShape[1]
		v := &value[T]{name: "pooling", size: op.Size(n.Shape()), operationCount: float64(op.Size(imageShape))}
		for _, child := range getChildren(n) {
			v.operands = append(v.operands, e.lower(child).makeDense(planeCount))
		}
		v.newRoutine = func(_ *value[T], device *backend.Device) routine[T] {
			pooling := backend.NewPooling[T](device, kind, window, planeCount)
			return func(out backend.Array[T], in []backend.Array[T]) error {
				if out = out.Reshape(planeCount, out.Cols/planeCount); len(in) == 1 {
					pooling.Forward(out, in[0])
				} else {
					pooling.Backward(out, in[2], in[0], in[1])
				}
				return nil
			}
		}
		return v.viewAs(n.Shape()...), true
	}
}
