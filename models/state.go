package models

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// Between layers, n rows of dim numbers are held as a state of shape (dim+1, n):
// the rows transposed, then their log-determinants so far. Kernels then run along
// the batch, however small dim is. The ops in this file convert to and from it.

// applyArrayOp adds whichever of two ops has the precision of the first input.
func applyArrayOp(name string, single op.ArrayFunc[float32], double op.ArrayFunc[float64], shape []int, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	if inputs[0].Dtype() == tensor.Float32 {
		return op.ApplyArrays(name, single, shape, inputs...)
	}
	return op.ApplyArrays(name, double, shape, inputs...)
}

// newState returns the state of the rows x. Its log-determinants are zero, or the
// sum of the optional inputs: a log-determinant and the previous state.
func newState(x *gorgonia.Node, logDetAndPrevious ...*gorgonia.Node) (*gorgonia.Node, error) {
	n, dim := x.Shape()[0], x.Shape()[1]
	inputs := append(gorgonia.Nodes{x}, logDetAndPrevious...)
	return applyArrayOp("to state", rowsToState[float32]{n, dim}, rowsToState[float64]{n, dim}, []int{dim + 1, n}, inputs...)
}

func extractRows(state *gorgonia.Node) (*gorgonia.Node, error) {
	n, dim := state.Shape()[1], state.Shape()[0]-1
	return applyArrayOp("rows", stateToRows[float32]{n, dim}, stateToRows[float64]{n, dim}, []int{n, dim}, state)
}

func splitState(state *gorgonia.Node) (x, logDet *gorgonia.Node, err error) {
	if x, err = extractRows(state); err != nil {
		return nil, nil, err
	}
	logDet, err = applyArrayOp("log-determinant", stateToLogDet[float32]{}, stateToLogDet[float64]{}, []int{x.Shape()[0]}, state)
	return x, logDet, err
}

// subtractNodes returns a - b. On Gorgonia's machines its own op may overwrite a.
func subtractNodes(a, b *gorgonia.Node) (*gorgonia.Node, error) {
	return applyArrayOp("subtract", subtraction[float32]{}, subtraction[float64]{}, b.Shape().Clone(), a, b)
}

// sliceState views the parts of a state of n points that is given as one row.
func sliceState[T kernel.Float](state backend.Array[T], n int) (coordinates, logDet backend.Array[T]) {
	return state.Section(0, state.Cols/n-1, n), state.Section(state.Cols-n, 1, n)
}

type rowsToState[T kernel.Float] struct{ n, dim int }

func (s rowsToState[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	coordinates, total := sliceState(out, s.n)
	backend.Copy(coordinates, in[0].Reshape(s.n, s.dim).Transposed())
	if len(in) == 1 {
		backend.Fill(total, backend.Constant[T](0))
		return nil
	}
	_, previous := sliceState(in[2], s.n)
	backend.Copy(total, in[1].Broadcast(1, s.n))
	backend.Add(total, total, previous)
	return nil
}

func (s rowsToState[T]) Backward(grads []backend.Array[T], dOut, out backend.Array[T], _ []backend.Array[T]) error {
	dCoordinates, dTotal := sliceState(dOut, s.n)
	if !grads[0].IsAbsent() {
		backend.Copy(grads[0].Reshape(s.n, s.dim), dCoordinates.Transposed())
	}
	if len(grads) == 1 {
		return nil
	}
	switch dLogDet := grads[1]; {
	case dLogDet.IsAbsent():
	case dLogDet.Cols == s.n:
		backend.Copy(dLogDet, dTotal)
	default:
		backend.Sum(dLogDet, dTotal)
	}
	if grads[2].IsAbsent() {
		return nil
	}
	return stateToLogDet[T]{}.Backward(grads[2:], dTotal, out, nil)
}

type stateToRows[T kernel.Float] struct{ n, dim int }

func (s stateToRows[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	coordinates, _ := sliceState(in[0], s.n)
	backend.Copy(out.Reshape(s.n, s.dim), coordinates.Transposed())
	return nil
}

func (s stateToRows[T]) Backward(grads []backend.Array[T], dOut, _ backend.Array[T], _ []backend.Array[T]) error {
	return rowsToState[T](s).Forward(grads[0], []backend.Array[T]{dOut})
}

type stateToLogDet[T kernel.Float] struct{}

func (stateToLogDet[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	_, logDet := sliceState(in[0], out.Cols)
	backend.Copy(out, logDet)
	return nil
}

func (stateToLogDet[T]) Backward(grads []backend.Array[T], dOut, _ backend.Array[T], _ []backend.Array[T]) error {
	dCoordinates, dLogDet := sliceState(grads[0], dOut.Cols)
	backend.Fill(dCoordinates, backend.Constant[T](0))
	backend.Copy(dLogDet, dOut)
	return nil
}

type subtraction[T kernel.Float] struct{}

func (subtraction[T]) Forward(out backend.Array[T], in []backend.Array[T]) error {
	backend.Sub(out, in[0], in[1])
	return nil
}

func (subtraction[T]) Backward(grads []backend.Array[T], dOut, _ backend.Array[T], _ []backend.Array[T]) error {
	for i, sign := range [...]T{1, -1} {
		if !grads[i].IsAbsent() {
			backend.Scale(grads[i], dOut, backend.Constant(sign))
		}
	}
	return nil
}
