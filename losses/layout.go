package losses

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/transport"
)

// An inputRole identifies an input of a transport problem.
type inputRole int

const (
	roleX inputRole = iota
	roleY
	roleC
	roleA
	roleB
)

func (r inputRole) String() string { return [...]string{"x", "y", "the cost matrix", "a", "b"}[r] }

// An operand is a node or a tensor.
type operand interface {
	comparable
	Shape() tensor.Shape
	Dtype() tensor.Dtype
}

// A layout is the shape of a batch of problems.
type layout struct {
	roles           []inputRole // of the inputs, in order
	dtype           tensor.Dtype
	batchShape      tensor.Shape // empty, or the item count
	itemCount       int
	n, m, dimension int
	gridShape       []int // nil unless the inputs are histograms on a grid
	isInGraph       bool
}

func (l layout) hasCostMatrix() bool { return l.roles[0] == roleC }

// countPairs returns the number of costs in all items.
func (l layout) countPairs(includesSelfTerms bool) float64 {
	n, m := float64(l.n), float64(l.m)
	if includesSelfTerms {
		return float64(l.itemCount) * (n*m + n*n + m*m)
	}
	return float64(l.itemCount) * n * m
}

// getBatchedShape prepends the batch axis, if any, to the shape of one item.
func (l layout) getBatchedShape(itemShape ...int) tensor.Shape {
	return slices.Concat(l.batchShape, itemShape)
}

// newLayout validates x and y, or one cost matrix, and the weights. It returns the
// inputs that are not nil.
func newLayout[V operand](data []V, weights [2]V) (l layout, inputs []V, err error) {
	var nilOperand V
	if l.roles = []inputRole{roleX, roleY}; len(data) == 1 {
		l.roles = []inputRole{roleC}
	}
	for i, input := range data {
		if input == nilOperand {
			return l, nil, fmt.Errorf("%v is nil", l.roles[i])
		}
	}
	if err := l.setShapes(data[0].Shape(), data[len(data)-1].Shape()); err != nil {
		return l, nil, err
	}
	inputs = data
	for i, input := range weights {
		if input == nilOperand {
			continue
		}
		role, expected := roleA+inputRole(i), l.getBatchedShape([]int{l.n, l.m}[i])
		// A row or column matrix is accepted as a vector.
		if actual := input.Shape(); !slices.Equal(squeezeShape(actual), squeezeShape(expected)) {
			return l, nil, fmt.Errorf("the weights %v have shape %v, not %v", role, actual, expected)
		}
		inputs, l.roles = append(inputs, input), append(l.roles, role)
	}
	return l, inputs, setDtype(&l, inputs)
}

func setDtype[V operand](l *layout, inputs []V) error {
	if l.dtype = inputs[0].Dtype(); l.dtype != tensor.Float32 && l.dtype != tensor.Float64 {
		return fmt.Errorf("%v is %v, not float32 or float64", l.roles[0], l.dtype)
	}
	for i, input := range inputs {
		if input.Dtype() != l.dtype {
			return fmt.Errorf("%v is %v but %v is %v", l.roles[0], l.dtype, l.roles[i], input.Dtype())
		}
	}
	return nil
}

func squeezeShape(shape tensor.Shape) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(length int) bool { return length == 1 })
}

// setShapes takes the shapes of x and y, or that of the cost matrix twice.
func (l *layout) setShapes(first, last tensor.Shape) error {
	for i, shape := range []tensor.Shape{first, last}[:len(l.roles)] {
		expected := "(points, coordinates)"
		if l.hasCostMatrix() {
			expected = "(n, m)"
		}
		if len(shape) < 2 || len(shape) > 3 || op.Size(shape) == 0 {
			return fmt.Errorf("%v has shape %v; it must be %s, or a batch of those, and not empty", l.roles[i], shape, expected)
		}
	}
	rank := len(first)
	if len(last) != rank || !slices.Equal(first[:rank-2], last[:rank-2]) || first[rank-1] != last[rank-1] {
		return fmt.Errorf("x has shape %v and y has shape %v; they may differ only in the number of points", first, last)
	}
	l.batchShape = slices.Clone(first[:rank-2])
	l.itemCount, l.n, l.m, l.dimension = op.Size(l.batchShape), first[rank-2], last[rank-2], first[rank-1]
	if l.hasCostMatrix() {
		l.m, l.dimension = l.dimension, 0
	}
	return nil
}

// getItemArrays returns one item's part of each input. A nil input stays nil.
func getItemArrays[T kernel.Float](l *layout, inputs [][]T, item int) transport.Arrays[T] {
	var parts [roleB + 1][]T
	for i, input := range inputs {
		parts[l.roles[i]] = sliceItem(l, input, item)
	}
	return transport.Arrays[T]{X: parts[roleX], Y: parts[roleY], C: parts[roleC], A: parts[roleA], B: parts[roleB]}
}

func sliceItem[T any](l *layout, values []T, item int) []T {
	size := len(values) / l.itemCount
	return values[item*size : (item+1)*size]
}
