// Package vm runs Gorgonia graphs on vector kernels and all cores, or on a GPU.
//
// [New] replaces gorgonia.NewTapeMachine. Gorgonia still builds and
// differentiates the graph. The machine plans its buffers once, runs Gorgonia's
// common ops itself and fuses them, and runs any other op through its Do method.
// Results do not depend on the number of threads.
package vm

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/engine"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// An Option configures a machine.
type Option func(*options)

type options struct {
	deviceName string
	outputs    gorgonia.Nodes
}

// WithDevice selects "cpu", "cuda", "cuda:N" or "auto". The default is the
// environment variable SINKFLOW_DEVICE, or else "auto". A GPU requires the
// import of package device/cuda, which says when "auto" takes one.
func WithDevice(name string) Option { return func(o *options) { o.deviceName = name } }

// WithOutputs restricts the machine to the given nodes, the gradients in the
// inputs, and gorgonia.Read statements. Other nodes then have a nil value, which
// lets the machine fuse them away.
func WithOutputs(nodes ...*gorgonia.Node) Option {
	return func(o *options) { o.outputs = append(append(gorgonia.Nodes{}, o.outputs...), nodes...) }
}

// New compiles a graph, after any call of gorgonia.Grad on it.
//
// RunAll reads the input nodes anew and computes every node that the program
// built, and its gradient. The next run overwrites those values. Reset is not
// required, and gradients do not accumulate. One goroutine may use a machine at
// a time.
func New(g *gorgonia.ExprGraph, opts ...Option) (gorgonia.VM, error) {
	if g == nil {
		return nil, errors.New("vm: the graph is nil")
	}
	var o options
	for _, apply := range opts {
		if apply != nil {
			apply(&o)
		}
	}
	if index := slices.IndexFunc(o.outputs, func(n *gorgonia.Node) bool { return n == nil || n.Type() == nil || !g.AllNodes().Contains(n) }); index >= 0 {
		return nil, fmt.Errorf("vm: output %d is not a node of the graph with a value", index+1)
	}
	if o.outputs == nil {
		o.outputs = engine.ListUserNodes(g)
	}
	newMachineOfDtype := newMachine[float64]
	if countNodes(g, tensor.Float32) > countNodes(g, tensor.Float64) {
		newMachineOfDtype = newMachine[float32]
	}
	m, err := newMachineOfDtype(g, o)
	if err != nil {
		return nil, fmt.Errorf("vm: %w", err)
	}
	return m, nil
}

func countNodes(g *gorgonia.ExprGraph, dtype tensor.Dtype) (count int) {
	for _, n := range g.AllNodes() {
		if n.Type() != nil && n.Dtype() == dtype {
			count++
		}
	}
	return count
}

// A machine's program has three runs of outputs: the nodes that get values, the
// gradients of dualInputs, and the operands of reads.
type machine[T kernel.Float] struct {
	engine  *engine.Engine[T]
	program *engine.Program[T]
	outputs gorgonia.Nodes
	// dualInputs share their derivative node with another input, or have a
	// constant one. Solvers overwrite gradients, so each gets its own copy.
	dualInputs gorgonia.Nodes
	reads      []engine.Read
}

// assumedRunCount is the number of runs for which "auto" chooses the device.
const assumedRunCount = 1000

func newMachine[T kernel.Float](g *gorgonia.ExprGraph, o options) (_ gorgonia.VM, err error) {
	m := &machine[T]{engine: engine.New[T](g), outputs: o.outputs}
	if m.reads, err = engine.ListReads(g); err != nil {
		return nil, err
	}
	var derivatives, unboundOutputs gorgonia.Nodes
	for _, n := range g.AllNodes() {
		if derivative := n.Deriv(); derivative != nil && n.Op() == nil {
			engine.DropDualValue(n)
			if derivatives.Contains(derivative) || engine.IsLeaf(derivative) {
				m.dualInputs, unboundOutputs = append(m.dualInputs, n), append(unboundOutputs, derivative)
			} else if derivatives = append(derivatives, derivative); !m.outputs.Contains(derivative) {
				m.outputs = append(m.outputs, derivative)
			}
		}
	}
	for _, read := range m.reads {
		unboundOutputs = append(unboundOutputs, read.Node)
	}
	if m.program, err = m.engine.Compile(slices.Concat(m.outputs, unboundOutputs)...); err != nil {
		return nil, err
	}
	if m.engine.Device, err = backend.Open(o.deviceName, m.program.IsFasterOnAccelerator(assumedRunCount)); err != nil {
		return nil, err
	}
	engine.UnbindValues(g.AllNodes())
	return m, nil
}

func (m *machine[T]) RunAll() error {
	if m.program == nil {
		return errors.New("vm: the machine is closed")
	}
	err := m.run()
	if err != nil {
		m.program.UnbindOutputs()
		m.dropDualValues()
	}
	return err
}

func (m *machine[T]) run() error {
	if err := m.program.Run(); err != nil {
		return err
	}
	if err := m.program.BindOutputs(len(m.outputs)); err != nil {
		return err
	}
	for i, input := range m.dualInputs {
		gradient, err := m.program.GetOutputValue(len(m.outputs) + i)
		if err != nil {
			return err
		}
		// Gorgonia lets inputs of shapes (3) and (1, 3) share a derivative. Only
		// outputs of type T have memory of their own.
		if data, typeErr := op.Floats[T](gradient); typeErr == nil {
			gradient = op.NewValue(data, input.Shape()...)
		} else if gradient, err = gorgonia.CloneValue(gradient); err != nil {
			return err
		}
		gorgonia.WithGrad(gradient)(input)
	}
	return m.program.StoreReads(len(m.outputs)+len(m.dualInputs), m.reads)
}

func (m *machine[T]) dropDualValues() {
	for _, input := range m.dualInputs {
		engine.DropDualValue(input)
	}
}

func (*machine[T]) Reset() {}

func (m *machine[T]) Close() error {
	if m.program == nil {
		return nil
	}
	m.dropDualValues()
	m.program = nil
	return m.engine.Device.Close()
}
