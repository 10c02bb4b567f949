package op

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A Func is an [ArrayFunc] on host slices, with nil for an absent array. Under
// an accelerator it runs on the host, between transfers.
type Func[T kernel.Float] interface {
	Forward(out []T, in [][]T) error
	Backward(grads [][]T, dOut, out []T, in [][]T) error
}

// A DeviceObserver is a Func that can use the accelerator itself, so it does not
// count as host-only. SetDevice precedes each Forward.
type DeviceObserver interface{ SetDevice(*backend.Device) }

// Apply is [ApplyArrays] for a Func.
func Apply[T kernel.Float](name string, f Func[T], shape tensor.Shape, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	n := len(inputs)
	return ApplyArrays(name, &hostAdapter[T]{f: f, slices: make([][]T, 2*n+2), mirrors: make([]HostMirror[T], 2*n+2)}, shape, inputs...)
}

// A hostAdapter runs a Func as an ArrayFunc. Both lists are in the order dOut,
// out, inputs, gradients.
type hostAdapter[T kernel.Float] struct {
	f       Func[T]
	slices  [][]T
	mirrors []HostMirror[T]
}

func (h *hostAdapter[T]) Forward(out backend.Array[T], in []backend.Array[T]) (err error) {
	if observer, ok := h.f.(DeviceObserver); ok {
		observer.SetDevice(out.Device())
	}
	for i := range in {
		if h.slices[2+i], err = h.mirrors[2+i].Download(in[i]); err != nil {
			return err
		}
	}
	h.slices[1] = h.mirrors[1].getSlice(out)
	if err := h.f.Forward(h.slices[1], h.slices[2:][:len(in)]); err != nil {
		return err
	}
	h.mirrors[1].upload(out)
	return nil
}

func (h *hostAdapter[T]) Backward(grads []backend.Array[T], dOut, out backend.Array[T], in []backend.Array[T]) error {
	hostDOut, err := h.mirrors[0].Download(dOut)
	if err != nil {
		return err
	}
	// On an accelerator, the mirrors of out and in are current since Forward.
	n := len(in)
	for i := range n {
		h.slices[2+i], h.slices[2+n+i] = h.mirrors[2+i].getSlice(in[i]), h.mirrors[2+n+i].getSlice(grads[i])
	}
	if err := h.f.Backward(h.slices[2+n:], hostDOut, h.mirrors[1].getSlice(out), h.slices[2:][:n]); err != nil {
		return err
	}
	for i := range n {
		h.mirrors[2+n+i].upload(grads[i])
	}
	return nil
}

// A HostMirror gives host access to a dense array of one row: to its own
// memory on the CPU, and to a copy otherwise.
type HostMirror[T kernel.Float] struct {
	copied  []T
	shape   tensor.Shape
	wrapper valueWrapper[T]
}

// getSlice returns the host memory for a, without a transfer.
func (m *HostMirror[T]) getSlice(a backend.Array[T]) []T {
	switch {
	case a.IsAbsent():
		return nil
	case a.Device() == nil:
		return a.Slice()
	}
	m.copied = slices.Grow(m.copied[:0], a.Size())[:a.Size()]
	return m.copied
}

func (m *HostMirror[T]) upload(a backend.Array[T]) {
	if a.Device() != nil {
		a.Upload(m.copied)
	}
}

// Download returns the elements of a, which are valid until the next call.
func (m *HostMirror[T]) Download(a backend.Array[T]) ([]T, error) {
	data := m.getSlice(a)
	if a.Device() == nil {
		return data, nil
	}
	return data, a.Download(data)
}

// GetValue is Download for the value of node n. With forceCopy it never shares
// the memory of a.
func (m *HostMirror[T]) GetValue(a backend.Array[T], n *gorgonia.Node, forceCopy bool) (gorgonia.Value, error) {
	data, err := m.Download(a)
	if forceCopy && a.Device() == nil {
		m.copied = append(m.copied[:0], data...)
		data = m.copied
	}
	if m.shape == nil {
		m.shape = n.Shape()
	}
	return m.wrapper.wrap(data, m.shape), err
}

// A hostBuffer is an op's result on Gorgonia's machines, allocated on first use.
type hostBuffer[T kernel.Float] struct {
	array   backend.Array[T]
	wrapper valueWrapper[T]
}

func (b *hostBuffer[T]) getArray(shape tensor.Shape) backend.Array[T] {
	if b.array.IsAbsent() {
		b.array = backend.NewArray[T](nil, 1, Size(shape))
	}
	return b.array
}

func (b *hostBuffer[T]) getValue(shape tensor.Shape) gorgonia.Value {
	return b.wrapper.wrap(b.getArray(shape).Slice(), shape)
}

// A valueWrapper caches the result of NewValue.
type valueWrapper[T kernel.Float] struct {
	firstElement *T
	value        gorgonia.Value
}

// wrap makes a new value if the memory has moved, or if a stock op has reshaped
// or transposed the last one in place.
func (w *valueWrapper[T]) wrap(data []T, shape tensor.Shape) gorgonia.Value {
	dense, isDense := w.value.(*tensor.Dense)
	if w.firstElement != &data[0] || isDense && (!isRowMajor(dense) || !slices.Equal(dense.Shape(), shape)) {
		w.firstElement, w.value = &data[0], NewValue(data, shape...)
	}
	return w.value
}
