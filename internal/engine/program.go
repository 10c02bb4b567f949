package engine

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
)

// A Program computes some nodes of a graph.
type Program[T kernel.Float] struct {
	engine  *Engine[T]
	outputs []output[T]
	values  []*value[T] // operands first
	groups  map[*value[T]]*fusionGroup[T]

	// The first run allocates memory and fills these.
	isAllocated  bool
	instructions []instruction[T]
	runCount     int
}

// An instruction runs one routine.
type instruction[T kernel.Float] struct {
	result   *value[T]
	operands []view[T]
	arrays   []backend.Array[T]
	run      routine[T]

	// On an accelerator, recording replays this instruction and the ones after
	// it, recordedCount in all.
	transfersData bool
	recording     backend.Recording
	recordedCount int
}

func newInstruction[T kernel.Float](result *value[T], operands []view[T], run routine[T]) instruction[T] {
	return instruction[T]{result: result, operands: operands, arrays: make([]backend.Array[T], len(operands)), run: run}
}

func (in *instruction[T]) execute() error {
	for i := range in.operands {
		in.arrays[i] = in.operands[i].resolve()
	}
	return in.run(in.result.array, in.arrays)
}

// IsFasterOnAccelerator estimates whether runCount runs would finish sooner on
// an accelerator, which has a cost for each run and one for its start.
func (p *Program[T]) IsFasterOnAccelerator(runCount int) bool {
	const minOperationsPerRun, minTotalOperations = 1e8, 2e11
	var operationCount float64
	for _, v := range p.values {
		operationCount += v.operationCount
	}
	return operationCount >= minOperationsPerRun && operationCount*float64(runCount) >= minTotalOperations && p.ListHostOps() == nil
}

// ListHostOps names, once each, the ops that run on the host on any device.
func (p *Program[T]) ListHostOps() (names []string) {
	for _, v := range p.values {
		if v.isHostOnly && !slices.Contains(names, v.name) {
			names = append(names, v.name)
		}
	}
	return names
}

// SetOutputArray makes the program store an output in array, of one row. It
// must precede the first run.
func (p *Program[T]) SetOutputArray(index int, array backend.Array[T]) {
	p.outputs[index].value.array = array
}

// GetOutputArray returns an output of the latest run, as one row.
func (p *Program[T]) GetOutputArray(index int) backend.Array[T] { return p.outputs[index].value.array }

// eagerRunCount is the number of runs before a program is recorded. Ops allocate
// their workspace in the first; the second shows which of them transfer data.
const eagerRunCount = 2

// Run reads the input nodes and computes the outputs. On an accelerator it may
// return before the work has finished.
func (p *Program[T]) Run() (err error) {
	var current *value[T]
	defer func() {
		if cause := recover(); cause != nil && current != nil {
			err = fmt.Errorf("%s: internal error: %v", current.name, cause)
		} else if cause != nil {
			err = fmt.Errorf("allocating the program: internal error: %v", cause)
		}
	}()
	if err := p.engine.checkSlices(); err != nil {
		return err
	}
	if !p.isAllocated {
		p.allocate()
	}
	device := p.engine.Device
	for i := 0; i < len(p.instructions) && device.Err() == nil; {
		in, transferCount := &p.instructions[i], device.TransferCount()
		if current = in.result; in.recording != nil {
			in.recording.Replay()
			i += in.recordedCount
			continue
		}
		if err := in.execute(); err != nil {
			return err
		}
		in.transfersData = device.TransferCount() != transferCount
		i++
	}
	if p.runCount++; device != nil && device.Err() == nil && p.runCount == eagerRunCount {
		return p.record()
	}
	return device.Err()
}

// allocate gives each stored value its memory, and plans the instructions. The
// inputs come first, so that their uploads do not split a recording.
func (p *Program[T]) allocate() {
	device := p.engine.Device
	var loads, computations []instruction[T]
	for _, v := range p.values {
		isAliased := v.input != nil && (device == nil || !hasDtype[T](v.input))
		if group := p.groups[v]; group != nil && !group.isStored(v) {
			continue
		}
		for _, stored := range append([]*value[T]{v}, v.extraOutputs...) {
			if stored != nil && stored.array.IsAbsent() && !isAliased {
				stored.array = backend.NewArray[T](device, 1, stored.size)
			}
		}
		switch group := p.groups[v]; {
		case v.isConstant:
			backend.Fill(v.array, backend.Constant(v.constant))
		case v.input != nil && !v.isResident:
			loads = append(loads, newInstruction(v, nil, p.newLoadRoutine(v, isAliased)))
		case group != nil && v == group.getRoot():
			computations = append(computations, group.newInstruction(device))
		case v.newRoutine != nil:
			computations = append(computations, newInstruction(v, v.operands, v.newRoutine(v, device)))
		}
	}
	p.instructions, p.isAllocated = slices.Concat(loads, computations), true
}

// newLoadRoutine reads an input node anew in each run, since gorgonia.Let may
// have replaced its value.
func (p *Program[T]) newLoadRoutine(v *value[T], isAliased bool) routine[T] {
	var reader op.Reader[T]
	var copied []T
	var checkedValue gorgonia.Value
	var isOverwritten bool
	hasOtherDtype := !hasDtype[T](v.input)
	return func(out backend.Array[T], _ []backend.Array[T]) error {
		bound := v.input.Value()
		switch {
		case bound == nil:
			return fmt.Errorf("%s has no value", v.name)
		case hasOtherDtype:
			v.otherDtypeValue = bound
			return nil
		case !isAliased:
			return wrapError(v.name, storeValue(out, bound, &reader))
		}
		data, err := reader.Read(bound)
		if err == nil && len(data) != v.size {
			err = fmt.Errorf("its value has shape %v, not %v", bound.Shape(), v.input.Shape())
		}
		if err == nil && bound != checkedValue {
			checkedValue, isOverwritten = bound, p.overwrites(&data[0])
		}
		if isOverwritten { // an output of the last run, fed back as an input
			copied = append(copied[:0], data...)
			data = copied
		}
		v.array = backend.FromVector(data)
		return wrapError(v.name, err)
	}
}

// overwrites reports whether element is in the host memory of an output.
func (p *Program[T]) overwrites(element *T) bool {
	return slices.ContainsFunc(p.outputs, func(o output[T]) bool {
		data := o.value.array.Slice()
		offset := uintptr(unsafe.Pointer(element)) - uintptr(unsafe.Pointer(unsafe.SliceData(data)))
		return offset < uintptr(len(data)*kernel.Size[T]())
	})
}

// record captures each maximal sequence of instructions that transfer no data.
func (p *Program[T]) record() error {
	for rest := p.instructions; len(rest) > 0; {
		count := slices.IndexFunc(rest, func(in instruction[T]) bool {
			return in.transfersData || in.result.isHostOnly || in.result.input != nil
		})
		if count < 0 {
			count = len(rest)
		}
		if count > 0 {
			var executeErr error
			recording, err := p.engine.Device.Accelerator().Record(func() {
				for i := 0; i < count && executeErr == nil; i++ {
					executeErr = rest[i].execute()
				}
			})
			if err != nil || executeErr != nil {
				return wrapError("recording the program", errors.Join(err, executeErr))
			}
			rest[0].recording, rest[0].recordedCount = recording, count
		}
		rest = rest[min(count+1, len(rest)):]
	}
	return nil
}
