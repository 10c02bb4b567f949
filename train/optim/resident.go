package optim

import (
	"fmt"
	"math"

	"github.com/sinkflow/sinkflow/internal/backend"
)

// Resident keeps an optimiser's weights, gradients and state on a GPU, each
// concatenated so that an update is one kernel launch. It serves package train;
// programs select a device in train.Settings. It does not support groups.
type Resident[T float32 | float64] struct {
	optimizer *Optimizer[T]
	offsets   []int // of each weight
	weights   backend.Array[T]
	grads     backend.Array[T]
	buffers   map[string]backend.Array[T]
	// scalars holds the loss and the gradient's sum of squares.
	scalars backend.Array[T]
	// isAuthoritative says whether the device or the host has the current state.
	isAuthoritative bool
}

// NewResident allocates the optimiser's arrays on the device.
func NewResident[T float32 | float64](o *Optimizer[T], device *backend.Device) *Resident[T] {
	const alignment = 64 // elements
	r := &Resident[T]{optimizer: o, buffers: map[string]backend.Array[T]{}, scalars: backend.NewArray[T](device, 2, 1)}
	size := 0
	for _, values := range o.weights {
		r.offsets, size = append(r.offsets, size), size+(len(values)+alignment-1)/alignment*alignment
	}
	r.weights, r.grads = backend.NewArray[T](device, 1, size), backend.NewArray[T](device, 1, size)
	for name := range o.Buffers {
		r.buffers[name] = backend.NewArray[T](device, 1, size)
	}
	return r
}

func (r *Resident[T]) getPart(all backend.Array[T], index int) backend.Array[T] {
	return all.Section(r.offsets[index], 1, len(r.optimizer.weights[index]))
}

// GetArrays returns a weight, and the array in which Update expects its gradient.
func (r *Resident[T]) GetArrays(index int) (weight, grad backend.Array[T]) {
	return r.getPart(r.weights, index), r.getPart(r.grads, index)
}

// GetLossArray returns the array in which Update expects the loss.
func (r *Resident[T]) GetLossArray() backend.Array[T] { return r.scalars.Row(0) }

// Upload moves the current state to the device, if it is on the host.
func (r *Resident[T]) Upload() error {
	if r.isAuthoritative {
		return nil
	}
	if err := r.optimizer.LoadWeights(); err != nil {
		return err
	}
	r.isAuthoritative = true
	return r.forEachPart(func(array backend.Array[T], values []T) error {
		array.Upload(values)
		return nil
	})
}

// Download moves the current state to the host, if it is on the device.
func (r *Resident[T]) Download() error {
	if !r.isAuthoritative {
		return nil
	}
	if err := r.forEachPart(backend.Array[T].Download); err != nil {
		return err
	}
	r.isAuthoritative = false
	return r.optimizer.StoreWeights()
}

func (r *Resident[T]) forEachPart(transfer func(array backend.Array[T], values []T) error) error {
	for i, values := range r.optimizer.weights {
		if err := transfer(r.getPart(r.weights, i), values); err != nil {
			return err
		}
		for name, buffer := range r.buffers {
			if err := transfer(r.getPart(buffer, i), r.optimizer.Buffers[name][i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Update waits for the loss and the gradient, and queues the update unless
// either is not finite.
func (r *Resident[T]) Update() (loss float64, err error) {
	backend.Dot(r.scalars.Row(1), r.grads, r.grads)
	var scalars [2]T
	if err := r.scalars.Download(scalars[:]); err != nil {
		return 0, err
	}
	if loss = float64(scalars[0]); math.IsNaN(loss) || math.IsInf(loss, 0) {
		return loss, fmt.Errorf("the loss is %w", ErrNotFinite)
	}
	if err := r.optimizer.beginUpdate(float64(scalars[1])); err != nil {
		return loss, err
	}
	r.optimizer.applyUpdate(&r.optimizer.coefficients, r.weights, r.grads, func(name string) backend.Array[T] { return r.buffers[name] })
	return loss, nil
}
