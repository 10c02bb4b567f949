package ptx

// An operandLayout is the axis along which a product reads an operand in aligned
// vectors. The outer axis is the row of A, or the column of B.
type operandLayout string

const (
	depthVectors operandLayout = "D"
	outerVectors operandLayout = "O"
	anyStrides   operandLayout = "S"
)

// chunkDepth is the depth of one chunk, of which each lane holds laneDepth
// consecutive indices.
const chunkDepth, laneDepth = 16, 4

// An operandReader loads a lane's elements of A or B from global memory.
type operandReader struct {
	f           *Function
	layout      operandLayout
	depthStride Register
	pointers    []Register   // to the current depth, for each outer index or for their vector
	values      [][]Register // by outer index, then by depth
}

// newOperandReader appends the parameters of an operand: a [Matrix] of outer
// index by depth, and a batch stride. Outer indices past outerCount are clamped,
// and their results are never stored.
func (m *matMul) newOperandReader(layout operandLayout, firstOuter, outerCount, firstDepth Register) *operandReader {
	matrix := m.AddMatrix()
	matrix.Address = m.item.MulAdd(m.AddParameter(U64), matrix.Address)
	r := &operandReader{f: m.Function, layout: layout, depthStride: matrix.ColStride}
	for i := range m.laneWidth {
		r.values = append(r.values, m.newRegisters(m.elementType, m.chunkCount*laneDepth))
		if layout != outerVectors {
			r.pointers = append(r.pointers, matrix.GetAddress(firstOuter.Add(i).Min(outerCount.Sub(1)), firstDepth))
		}
	}
	if layout == outerVectors {
		r.pointers = []Register{matrix.GetAddress(firstOuter.Min(outerCount.Sub(m.laneWidth)), firstDepth)}
	}
	return r
}

func (f *Function) newRegisters(t Type, count int) (registers []Register) {
	for range count {
		registers = append(registers, f.NewRegister(t))
	}
	return registers
}

// emitLoads fills values, with zeros from remainingDepth on.
func (r *operandReader) emitLoads(remainingDepth Register) {
	for k := range r.values[0] {
		if r.layout == depthVectors && k%laneDepth != 0 {
			continue
		}
		offset := k/laneDepth*chunkDepth + k%laneDepth
		isInRange := remainingDepth.Compare("gt", offset)
		for i, address := range r.pointers {
			destinations, byteOffset := r.values[i][k:k+1], 0
			switch {
			case r.layout == depthVectors:
				destinations, byteOffset = r.values[i][k:k+laneDepth], offset*destinations[0].Type.GetSize()
			case offset > 0:
				address = r.depthStride.MulAdd(offset, address)
			}
			if r.layout == outerVectors {
				destinations = nil
				for _, row := range r.values {
					destinations = append(destinations, row[k])
				}
			}
			for _, destination := range destinations {
				destination.Set(0)
			}
			r.f.Predicate(isInRange, func() { address.LoadInto(byteOffset, destinations...) })
		}
	}
}

func (r *operandReader) emitAdvance(depthStep Register) {
	byteStep := depthStep.Convert(U64).Mul(r.depthStride)
	for _, pointer := range r.pointers {
		pointer.Increment(byteStep)
	}
}

// A fragment is a lane's tensor-core operands, by outer index and then by depth.
// A float32 is high + low, where high has the 11 significant bits of TF32.
type fragment struct{ high, low [][]Register }

// emitFragment copies values to new registers, which frees them for the next loads.
func (r *operandReader) emitFragment() fragment {
	const halfUnit, tf32Mask = 0x1000, uint64(0xffffe000)
	result := fragment{make([][]Register, len(r.values)), make([][]Register, len(r.values))}
	for i, row := range r.values {
		for _, x := range row {
			if x.Type == F64 {
				result.high[i] = append(result.high[i], r.f.NewVariable(F64, x))
				continue
			}
			high := x.As(U32).Add(halfUnit).And(tf32Mask).As(F32)
			result.high[i], result.low[i] = append(result.high[i], high), append(result.low[i], x.Sub(high))
		}
	}
	return result
}
