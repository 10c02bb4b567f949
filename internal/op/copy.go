package op

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// Reshape returns a copy of x with another shape. gorgonia.Reshape shares its
// input's memory, so on Gorgonia's machines later ops corrupt x and the
// gradients upstream of it.
func Reshape(x *gorgonia.Node, shape ...int) (*gorgonia.Node, error) {
	if x == nil {
		return nil, errors.New("reshape: the input is nil")
	}
	if Size(shape) != Size(x.Shape()) || slices.ContainsFunc(shape, func(n int) bool { return n < 1 }) {
		return nil, fmt.Errorf("reshape: shape %v does not hold the %d elements of shape %v", tensor.Shape(shape), Size(x.Shape()), x.Shape())
	}
	if x.Dtype() == tensor.Float32 {
		return ApplyArrays("reshape", copyFunc[float32]{}, slices.Clone(shape), x)
	}
	return ApplyArrays("reshape", copyFunc[float64]{}, slices.Clone(shape), x)
}

type copyFunc[T kernel.Float] struct{}

func (copyFunc[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	backend.Copy(out, in[0])
	return nil
}

func (copyFunc[T]) Backward(grads []backend.Array[T], dOut, _ backend.Array[T], _ []backend.Array[T]) error {
	if !grads[0].IsAbsent() {
		backend.Copy(grads[0], dOut)
	}
	return nil
}

// Detach returns a copy of x through which no gradient flows.
func Detach(x *gorgonia.Node) (*gorgonia.Node, error) {
	if x.Dtype() == tensor.Float32 {
		return detach[float32](x)
	}
	return detach[float64](x)
}

func detach[T kernel.Float](x *gorgonia.Node) (*gorgonia.Node, error) {
	return addNode[T](&detachOp[T]{forwardOp[T]{f: copyFunc[T]{}}}, "detach", x.Shape(), x)
}

type detachOp[T kernel.Float] struct{ forwardOp[T] }

func (*detachOp[T]) DiffWRT(int) []bool { return []bool{false} }

func (*detachOp[T]) DoDiff(gorgonia.ExecutionContext, gorgonia.Nodes, *gorgonia.Node) error {
	return nil
}
