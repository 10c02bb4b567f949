package engine

import (
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
)

// This file holds all that we know of Gorgonia's private types, which is true
// of this version.
const gorgoniaVersion = "v0.9.18"

// An opKind names one of Gorgonia's ops. It is the op's type name or, for
// elementwise ops and products, the name of the operator. Ops from other
// packages have the empty kind.
type opKind string

const (
	kindAdd, kindSub, kindMul, kindDiv, kindPow opKind = "+", "-", "⊙", "÷", "^"
	kindLess, kindLessOrEqual, kindEqual        opKind = "<", "<=", "=="
	kindGreater, kindGreaterOrEqual             opKind = ">", ">="
	kindNotEqual                                opKind = "!="
	kindMinimum, kindMaximum                    opKind = "minBetween", "maxBetween"

	kindAbs, kindSign, kindNeg, kindSquare, kindCube opKind = "abs", "sign", "neg", "square", "cube"
	kindSqrt, kindInverse, kindInverseSqrt           opKind = "sqrt", "inv", "invSqrt"
	kindExp, kindExpm1, kindLog, kindLog2, kindLog1p opKind = "exp", "expm1", "ln", "log2", "log1p"
	kindSin, kindCos                                 opKind = "sin", "cos"
	kindTanh, kindSigmoid, kindSoftplus              opKind = "tanh", "sigmoid", "softplus"

	kindMatMul, kindMatVec, kindDot opKind = "matMul", "matVec", "dot"
	kindOuter, kindBatchedMatMul    opKind = "outer", "batchedMatMul"

	kindSum, kindMax, kindSize             opKind = "sumOp", "maxOp", "sizeOp"
	kindSoftmax, kindSoftmaxGradient       opKind = "softmaxOp", "softmaxDiffOp"
	kindReshape, kindTranspose, kindRepeat opKind = "reshapeOp", "transposeOp", "repeatOp"
	kindSlice, kindSliceGradient           opKind = "sliceOp", "sliceIncrOp"
	kindConcat                             opKind = "concatOp"

	kindIm2Col, kindCol2Im                   opKind = "im2colOp", "col2imOp"
	kindMaxPool, kindMaxPoolGradient         opKind = "maxPoolOp", "maxPoolDiffOp"
	kindAveragePool, kindAveragePoolGradient opKind = "avgPoolOp", "avgPoolDiffOp"
	kindGlobalAveragePool                    opKind = "globalAveragePoolOp"

	kindDropoutGradient, kindSparsemax, kindByIndices opKind = "dropoutDiffOp", "sparsemaxOp", "byIndicesOp"

	kindScalarConstant, kindTensorConstant opKind = "constantScalar", "constantTensor"
	kindRead, kindSet                      opKind = "readOp", "letOp"
)

// productKinds is in the order of Gorgonia's āBinaryOperator.
var productKinds = [...]opKind{kindMatMul, kindMatVec, kindDot, kindOuter, kindBatchedMatMul}

var (
	nodeType         = reflect.TypeFor[gorgonia.Node]()
	childrenOffset   = getNodeFieldOffset[gorgonia.Nodes]("children")
	derivativeOffset = getNodeFieldOffset[*gorgonia.Node]("deriv")
	valueOffset      = getNodeFieldOffset[gorgonia.Value]("boundTo")
)

func getNodeFieldOffset[Field any](name string) uintptr {
	field, _ := nodeType.FieldByName(name)
	if field.Type != reflect.TypeFor[Field]() {
		panic("sinkflow requires gorgonia.org/gorgonia " + gorgoniaVersion)
	}
	return field.Offset
}

// getChildren returns a node's operands. ExprGraph.From searches the whole
// graph, by IDs that are not unique once a node has been removed.
func getChildren(n *gorgonia.Node) gorgonia.Nodes {
	return *(*gorgonia.Nodes)(unsafe.Add(unsafe.Pointer(n), childrenOffset))
}

// bindValue replaces a node's value. Unlike gorgonia.UnsafeLet it accepts nil,
// and drops a dual value that another machine left.
func bindValue(n *gorgonia.Node, v gorgonia.Value) {
	*(*gorgonia.Value)(unsafe.Add(unsafe.Pointer(n), valueOffset)) = v
}

// HideDerivatives makes the nodes of g undifferentiated until restore is called, so that
// gorgonia.Grad is correct for a second loss. Compile that loss's gradients before then.
func HideDerivatives(g *gorgonia.ExprGraph) (restore func()) {
	hidden := map[*gorgonia.Node]*gorgonia.Node{}
	setDerivatives := func(derivatives map[*gorgonia.Node]*gorgonia.Node) {
		for _, n := range g.AllNodes() {
			*(**gorgonia.Node)(unsafe.Add(unsafe.Pointer(n), derivativeOffset)) = derivatives[n]
		}
	}
	for _, n := range g.AllNodes() {
		hidden[n] = n.Deriv()
	}
	setDerivatives(nil)
	return func() { setDerivatives(hidden) }
}

// ListStatefulOps names, once each, the stock ops of g that keep private statistics or random state.
func ListStatefulOps(g *gorgonia.ExprGraph) (names []string) {
	namesByKind := map[opKind]string{"BatchNormOp": "gorgonia.BatchNorm", "dropoutOp": "gorgonia.Dropout", "randomOp": "Gorgonia's random nodes"}
	for _, n := range g.AllNodes() {
		if name := namesByKind[getKind(n)]; name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func reflectOp(n *gorgonia.Node) reflect.Value { return reflect.Indirect(reflect.ValueOf(n.Op())) }

func getKind(n *gorgonia.Node) opKind {
	if n.Op() == nil || reflectOp(n).Type().PkgPath() != nodeType.PkgPath() {
		return ""
	}
	switch name := reflectOp(n).Type().Name(); name {
	case "elemBinOp", "elemUnaryOp":
		return opKind(strings.Fields(n.Op().String())[0])
	case "linAlgBinOp":
		return productKinds[reflectOp(n).FieldByName("āBinaryOperator").Uint()]
	default:
		return opKind(name)
	}
}

func getIntField(n *gorgonia.Node, name string) int { return int(reflectOp(n).FieldByName(name).Int()) }

func getIntsField(n *gorgonia.Node, name string) []int {
	field := reflectOp(n).FieldByName(name)
	ints := make([]int, field.Len())
	for i := range ints {
		ints[i] = int(field.Index(i).Int())
	}
	return ints
}

func getTranspositions(product *gorgonia.Node) (first, second bool) {
	return reflectOp(product).FieldByName("transA").Bool(), reflectOp(product).FieldByName("transB").Bool()
}

func getReducedAxes(reduction *gorgonia.Node) []int { return getIntsField(reduction, "along") }
func getPermutation(transpose *gorgonia.Node) []int { return getIntsField(transpose, "pattern") }
func getRepeatedAxis(repeat *gorgonia.Node) int     { return getIntField(repeat, "along") }
func getAxis(n *gorgonia.Node) int                  { return getIntField(n, "axis") }

// getSlice returns the axis and the bounds of a slice or its gradient. Nil
// bounds select the whole axis.
func getSlice(n *gorgonia.Node) (axis int, bounds *tensor.Slice) {
	return getIntField(n, "along"), reflectOp(n).FieldByName("Slice").Addr().Interface().(*tensor.Slice)
}

// getSoftmax returns the parameters of a softmax or its gradient.
func getSoftmax(n *gorgonia.Node) (axis int, isLog bool) {
	shape := n.Shape()
	switch axis = getIntField(n, "axis"); {
	case axis == -1 && shape.IsColVec():
		axis = 0
	case axis < 0:
		axis += len(shape)
	}
	return axis, reflectOp(n).FieldByName("isLog").Bool()
}

func getReadTarget(read *gorgonia.Node) *gorgonia.Value {
	return (*gorgonia.Value)(reflectOp(read).FieldByName("into").UnsafePointer())
}

// getWindow returns the window of an im2col, a pooling or their gradients, for
// images of the given shape.
func getWindow(n *gorgonia.Node, imageShape tensor.Shape) backend.Window {
	getWindowAxis := func(inputSize int, suffix, padBefore, padAfter string) backend.WindowAxis {
		a := backend.WindowAxis{InputSize: inputSize, TapCount: getIntField(n, strings.ToLower(suffix)), Stride: getIntField(n, "stride"+suffix), Dilation: 1}
		if kind := getKind(n); kind == kindIm2Col || kind == kindCol2Im {
			a.Dilation, padBefore, padAfter = getIntField(n, "dilation"+suffix), "pad"+suffix, "pad"+suffix
		}
		a.Padding = getIntField(n, padBefore)
		a.OutputSize = (inputSize+a.Padding+getIntField(n, padAfter)-(a.TapCount-1)*a.Dilation-1)/a.Stride + 1
		return a
	}
	// Gorgonia's pooling puts the "south" and "east" padding before the first element.
	return backend.Window{Y: getWindowAxis(imageShape[2], "H", "padSouth", "padNorth"), X: getWindowAxis(imageShape[3], "W", "padEast", "padWest")}
}
