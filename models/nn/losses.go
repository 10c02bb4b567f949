package nn

import "gorgonia.org/gorgonia"

// LogSoftmax returns x − log Σ exp x over the last axis of x, which has the shape (n, ..., classes).
func LogSoftmax(x *gorgonia.Node) (*gorgonia.Node, error) {
	return buildNodes("log-softmax", gorgonia.Nodes{x}, func() *gorgonia.Node {
		require(x.Dims() >= 2 && isFloat(x), "expected floats of shape (n, ..., classes)")
		return reshape(must(gorgonia.LogSoftMax(flattenRows(x, x.Shape()[x.Dims()-1]), 1)), x.Shape()...)
	})
}

// CrossEntropy returns the mean of −LogSoftmax(logits) at the labels. logits has
// the shape (n, classes), and labels holds n class indices, from 0, as gorgonia.Int.
func CrossEntropy(logits, labels *gorgonia.Node) (*gorgonia.Node, error) {
	return buildNodes("cross-entropy", gorgonia.Nodes{logits, labels}, func() *gorgonia.Node {
		require(logits.Dims() == 2 && labels.Shape().TotalSize() == logits.Shape()[0],
			"expected logits of shape (n, classes) and n labels, but %q has shape %v", labels.Name(), labels.Shape())
		classCount := logits.Shape()[1]
		selected := applyGather(must(LogSoftmax(logits)), labels, gatherLayout{indexLimit: classCount, width: 1, tableStride: classCount}, logits.Shape()[0])
		return must(gorgonia.Neg(must(gorgonia.Mean(selected))))
	})
}

// ComputeSquaredDistances returns the (n, m) matrix ‖xᵢ − yⱼ‖² for x of shape
// (n, d) and y of shape (m, d), as a cost for losses.SinkhornCost.
func ComputeSquaredDistances(x, y *gorgonia.Node) (*gorgonia.Node, error) {
	return buildNodes("squared distances", gorgonia.Nodes{x, y}, func() *gorgonia.Node {
		requireComparableRows(x, y)
		center := computeMeans(y, 1) // Centring avoids cancellation in ‖x‖² + ‖y‖² − 2x·y.
		x, y := applyAlongAxis(gorgonia.BroadcastSub, x, center, 1), applyAlongAxis(gorgonia.BroadcastSub, y, center, 1)
		cost := must(gorgonia.HadamardProd(multiplyByTransposed(x, y), newScalar(x, -2)))
		cost = applyAlongAxis(gorgonia.BroadcastAdd, cost, computeSquaredNorms(x), 0)
		return must(gorgonia.Rectify(applyAlongAxis(gorgonia.BroadcastAdd, cost, computeSquaredNorms(y), 1)))
	})
}

// ComputeCosineDistances is [ComputeSquaredDistances] for 1 − xᵢ·yⱼ/(‖xᵢ‖‖yⱼ‖). A zero row has distance 1.
func ComputeCosineDistances(x, y *gorgonia.Node) (*gorgonia.Node, error) {
	return buildNodes("cosine distances", gorgonia.Nodes{x, y}, func() *gorgonia.Node {
		requireComparableRows(x, y)
		normalizeRows := func(rows *gorgonia.Node) *gorgonia.Node {
			norms := must(gorgonia.Sqrt(must(gorgonia.Add(computeSquaredNorms(rows), newScalar(rows, 1e-24)))))
			return applyAlongAxis(gorgonia.BroadcastHadamardDiv, rows, norms, 0)
		}
		return must(gorgonia.Sub(newScalar(x, 1), multiplyByTransposed(normalizeRows(x), normalizeRows(y))))
	})
}

func requireComparableRows(x, y *gorgonia.Node) {
	require(x.Dims() == 2 && y.Dims() == 2 && x.Shape()[1] == y.Shape()[1] && x.Dtype() == y.Dtype() && isFloat(x),
		"expected two float matrices of one type and width, but %q is %v with shape %v", y.Name(), y.Dtype(), y.Shape())
}

func computeSquaredNorms(rows *gorgonia.Node) *gorgonia.Node {
	return computeSums(must(gorgonia.Square(rows)), 0)
}
