package interpreter

import (
	"math/bits"
	"slices"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

const (
	allLanes = 1<<warpSize - 1
	// maxStepCount bounds the instructions of one warp, which turns an infinite loop into a fault.
	maxStepCount = 1 << 26
)

// A block is the state that the warps of a thread block share.
type block struct {
	device                *device
	arguments             []uint64
	gridSize, size, index [3]int

	shared           []byte
	writers, readers []accessRecord // per word of shared
	epoch            uint32         // advanced by every barrier and every new block
	running          *warp
}

// A path is a set of lanes at one instruction.
type path struct {
	pc   int
	mask uint32
}

type warp struct {
	block *block
	index int
	epoch uint32 // advanced by bar.warp.sync

	registers []lanes
	defined   []uint32 // per register, the lanes that have been written
	scratch   lanes

	live      uint32 // the lanes that have not exited
	path             // the lanes that are running
	suspended []path // the other live lanes, by descending pc
	stepCount int
}

// runGrid runs the blocks of a launch one after another.
func runGrid(d *device, f *function, config driver.LaunchConfig, arguments []uint64) {
	b := &block{device: d, arguments: arguments, shared: make([]byte, f.staticSharedBytes+config.SharedBytes)}
	b.gridSize, b.size = config.GetDimensions()
	b.writers, b.readers = make([]accessRecord, len(b.shared)/4+1), make([]accessRecord, len(b.shared)/4+1)
	err := catchFault(func() {
		for i := range b.gridSize[0] * b.gridSize[1] * b.gridSize[2] {
			b.index = [3]int{i % b.gridSize[0], i / b.gridSize[0] % b.gridSize[1], i / (b.gridSize[0] * b.gridSize[1])}
			b.run(f)
		}
	})
	if err != nil {
		raiseFault("kernel %s, block %v, warp %d: %s: %v", f.name, b.index, b.running.index, f.instructions[b.running.pc].text, err)
	}
}

// run advances each warp to the next barrier in turn, until all have exited.
func (b *block) run(f *function) {
	fillWithPoison(b.shared)
	b.epoch++
	threadCount := b.size[0] * b.size[1] * b.size[2]
	warpCount := (threadCount + warpSize - 1) / warpSize
	var waiting []*warp
	advance := func(w *warp) {
		if b.running = w; w.run(f) {
			waiting = append(waiting, w)
		} else {
			f.warpPool.Put(w)
		}
	}
	for index := range warpCount {
		advance(b.startWarp(f, index, min(threadCount-index*warpSize, warpSize)))
	}
	for len(waiting) > 0 {
		b.running = waiting[0]
		if len(waiting) < warpCount || slices.ContainsFunc(waiting, func(w *warp) bool { return w.pc != b.running.pc }) {
			raiseFault("divergent barrier: another warp has exited or waits at a different barrier")
		}
		b.epoch++
		released := waiting
		waiting = waiting[:0]
		for _, w := range released {
			w.pc++
			advance(w)
		}
	}
}

func (b *block) startWarp(f *function, index, laneCount int) *warp {
	w, ok := f.warpPool.Get().(*warp)
	if !ok {
		w = &warp{registers: make([]lanes, len(f.registerNames)), defined: make([]uint32, len(f.registerNames))}
		for register, value := range f.constants {
			for lane := range warpSize {
				w.registers[register][lane] = value
			}
		}
	}
	w.block, w.index, w.live, w.stepCount = b, index, 1<<laneCount-1, 0
	w.path = path{0, w.live}
	clear(w.defined)
	for register := range f.constants {
		w.defined[register] = allLanes
	}
	for register, read := range f.specials {
		for lane := range warpSize {
			w.registers[register][lane] = uint64(read(w, lane))
		}
		w.defined[register] = allLanes
	}
	return w
}

// run executes until the warp exits or reaches a barrier, and reports whether it
// reached one. Diverged lanes run in order of pc, so they reconverge at the first
// instruction that they have in common.
func (w *warp) run(f *function) (atBarrier bool) {
	for {
		if last := len(w.suspended) - 1; last >= 0 && (w.mask == 0 || w.suspended[last].pc <= w.pc) {
			w.suspend(w.path)
			last = len(w.suspended) - 1
			w.path, w.suspended = w.suspended[last], w.suspended[:last]
		}
		if w.mask == 0 {
			return false
		}
		if w.stepCount++; w.stepCount > maxStepCount {
			raiseFault("no exit after %d instructions", maxStepCount)
		}
		in, mask := &f.instructions[w.pc], w.mask
		if in.guard >= 0 {
			w.requireDefined(f, in.guard, mask)
			if set := packPredicate(&w.registers[in.guard]); in.guardNegated {
				mask &^= set
			} else {
				mask &= set
			}
		}
		switch {
		case mask == 0:
		case in.control == controlNone:
			w.step(f, in, mask)
		case in.control == controlExit:
			w.live, w.mask = w.live&^mask, w.mask&^mask
		case in.control == controlBranch:
			w.suspend(path{w.pc + 1, w.mask &^ mask})
			w.path = path{in.target, mask}
			continue
		case mask != w.live:
			raiseFault("divergent barrier: only lanes %#x of %#x reach it", mask, w.live)
		default:
			return true
		}
		w.pc++
	}
}

// suspend adds p to the suspended paths, merging it with one at the same pc.
func (w *warp) suspend(p path) {
	if p.mask == 0 {
		return
	}
	i, found := slices.BinarySearchFunc(w.suspended, p.pc, func(other path, pc int) int { return pc - other.pc })
	if found {
		w.suspended[i].mask |= p.mask
	} else {
		w.suspended = slices.Insert(w.suspended, i, p)
	}
}

func (w *warp) requireDefined(f *function, register int, mask uint32) {
	if missing := mask &^ w.defined[register]; missing != 0 {
		raiseFault("uninitialised read of register %s in lane %d", f.registerNames[register], bits.TrailingZeros32(missing))
	}
}

func packPredicate(predicate *lanes) (mask uint32) {
	for lane, value := range predicate {
		mask |= uint32(value&1) << lane
	}
	return mask
}

// step runs a data instruction in the lanes of mask.
func (w *warp) step(f *function, in *instruction, mask uint32) {
	for _, register := range in.sources {
		if mask&^w.defined[register] != 0 {
			w.requireDefined(f, register, mask)
		}
	}
	if in.compute == nil {
		in.execute(w, mask)
	} else {
		last, d := len(in.sources)-1, in.destinations[0]
		a, b, c := &w.registers[in.sources[0]], &w.registers[in.sources[min(1, last)]], &w.registers[in.sources[last]]
		// Lanes that have exited are never read again, so they may be overwritten.
		if mask == w.live {
			in.compute(&w.registers[d], a, b, c)
		} else {
			in.compute(&w.scratch, a, b, c)
			w.storeLanes(d, &w.scratch, mask)
		}
	}
	for _, register := range in.destinations {
		w.defined[register] |= mask
	}
}

// storeLanes copies the lanes of mask to a register.
func (w *warp) storeLanes(register int, values *lanes, mask uint32) {
	for d := &w.registers[register]; mask != 0; mask &= mask - 1 {
		lane := bits.TrailingZeros32(mask)
		d[lane] = values[lane]
	}
}
