package nn

import (
	"fmt"
	"hash"
	"hash/crc32"
	"math/rand/v2"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// NewEmbedding returns the layer that replaces each element of a gorgonia.Int
// tensor by that row of NAME.weight, which has the shape (rowCount, width).
func NewEmbedding(p *Parameters, name string, rowCount, width int) Layer {
	weight := p.declareWeight(name+".weight", (*rand.Rand).NormFloat64, rowCount, width)
	return func(indices *gorgonia.Node) (*gorgonia.Node, error) {
		return buildNodes(name, gorgonia.Nodes{indices}, func() *gorgonia.Node {
			return applyGather(weight.getNode(indices.Graph()), indices, gatherLayout{indexLimit: rowCount, width: width}, append(indices.Shape().Clone(), width)...)
		})
	}
}

// A gatherLayout says which elements of a source the i-th index k selects: width
// of them, from i·tableStride + k·width on. k must be below indexLimit.
type gatherLayout struct{ indexLimit, width, tableStride int }

// maxExactIndex is the limit below which float32 holds every integer.
const maxExactIndex = 1 << 24

func applyGather(source, indices *gorgonia.Node, layout gatherLayout, outputShape ...int) *gorgonia.Node {
	require(indices.Dtype() == tensor.Int && indices.Dims() > 0, "the indices %q must be a tensor of gorgonia.Int, not %v", indices.Name(), indices.Type())
	require(layout.indexLimit <= maxExactIndex, "indices may range up to %d, not %d", maxExactIndex, layout.indexLimit)
	converted := must(gorgonia.ApplyOp(indexConversion{indices.Name(), indices.Dims(), layout.indexLimit, source.Dtype()}, indices))
	if source.Dtype() == tensor.Float32 {
		return must(op.Apply[float32]("gather", gather[float32](layout), outputShape, source, converted))
	}
	return must(op.Apply[float64]("gather", gather[float64](layout), outputShape, source, converted))
}

// gather is the op.Func of a source and of indices that are in range.
type gather[T kernel.Float] gatherLayout

func (g gather[T]) Forward(out []T, in [][]T) error {
	for i, index := range in[1] {
		copy(out[i*g.width:][:g.width], in[0][i*g.tableStride+int(index)*g.width:])
	}
	return nil
}

func (g gather[T]) Backward(grads [][]T, dOut, _ []T, in [][]T) error {
	if len(grads[0]) == 0 {
		return nil
	}
	clear(grads[0])
	for i, index := range in[1] {
		destination := grads[0][i*g.tableStride+int(index)*g.width:]
		for j, gradient := range dOut[i*g.width:][:g.width] {
			destination[j] += gradient
		}
	}
	return nil
}

// indexConversion is the gorgonia.Op that checks the range of integer indices and
// converts them to floats, since an op.Func takes inputs of one type.
type indexConversion struct {
	nodeName         string
	dims, indexLimit int
	dtype            tensor.Dtype
}

func (c indexConversion) Do(inputs ...gorgonia.Value) (gorgonia.Value, error) {
	dense, ok := inputs[0].(*tensor.Dense)
	if !ok || dense.Dtype() != tensor.Int {
		return nil, fmt.Errorf("the value of %q is not a dense tensor of gorgonia.Int", c.nodeName)
	}
	indices := dense.Materialize().(*tensor.Dense).Ints()
	for i, index := range indices {
		if index < 0 || index >= c.indexLimit {
			return nil, fmt.Errorf("element %d of %q is %d, but must be between 0 and %d", i, c.nodeName, index, c.indexLimit-1)
		}
	}
	converted := tensor.New(tensor.Of(c.dtype), tensor.WithShape(dense.Shape()...))
	fillTensor(converted, func(i int) float64 { return float64(indices[i]) })
	return converted, nil
}

func (c indexConversion) Type() hm.Type {
	return hm.NewFnType(gorgonia.TensorType{Dims: c.dims, Of: tensor.Int}, gorgonia.TensorType{Dims: c.dims, Of: c.dtype})
}

func (indexConversion) InferShape(inputs ...gorgonia.DimSizer) (tensor.Shape, error) {
	return inputs[0].(tensor.Shape).Clone(), nil
}

func (indexConversion) Arity() int              { return 1 }
func (indexConversion) ReturnsPtr() bool        { return false }
func (indexConversion) CallsExtern() bool       { return false }
func (indexConversion) OverwritesInput() int    { return -1 }
func (c indexConversion) WriteHash(h hash.Hash) { _, _ = h.Write([]byte(c.String())) }
func (c indexConversion) Hashcode() uint32      { return crc32.ChecksumIEEE([]byte(c.String())) }
func (c indexConversion) String() string {
	return fmt.Sprintf("%v indices below %d", c.dtype, c.indexLimit)
}

// DiffWRT and SymDiff are required of every op below a loss.
func (indexConversion) DiffWRT(int) []bool { return []bool{false} }

func (c indexConversion) SymDiff(gorgonia.Nodes, *gorgonia.Node, *gorgonia.Node) (gorgonia.Nodes, error) {
	return nil, fmt.Errorf("the indices %q have no gradient", c.nodeName)
}
