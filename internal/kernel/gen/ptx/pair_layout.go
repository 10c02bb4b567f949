package ptx

// A denseMatrix is a kernel parameter whose rows are contiguous and aligned to 16 bytes.
type denseMatrix struct {
	t                  Type
	address, rowStride Register // U64, in bytes
}

func (f *Function) addDenseMatrix(t Type) denseMatrix {
	return denseMatrix{t, f.AddParameter(U64), f.AddParameter(U64)}
}

// getAddress returns the address of an element. row is an int or a register.
func (m denseMatrix) getAddress(row Operand, col Register) Register {
	if r, ok := row.(Register); ok {
		row = r.Convert(U64)
	}
	start := m.address
	if row != 0 {
		start = m.rowStride.MulAdd(row, start)
	}
	return col.Convert(U64).MulAdd(m.t.GetSize(), start)
}

const maxAccessBytes = 16

// loadConsecutive reads count elements from the address r + offset with the widest accesses.
func (r Register) loadConsecutive(t Type, offset, count int) []Register {
	values := mapRegisters(make([]Register, count), func(int, Register) Register { return r.f.NewRegister(t) })
	for i, width := 0, min(count, maxAccessBytes/t.GetSize()); i < count; i += width {
		r.LoadInto(offset+i*t.GetSize(), values[i:i+width]...)
	}
	return values
}

// storeConsecutive writes values from the address r + offset with the widest accesses.
func (r Register) storeConsecutive(offset int, values []Register) {
	size := values[0].Type.GetSize()
	for i, width := 0, min(len(values), maxAccessBytes/size); i < len(values); i += width {
		r.Store(offset+i*size, values[i:i+width]...)
	}
}

func (f *Function) newZeros(t Type, count int) []Register {
	return mapRegisters(make([]Register, count), func(int, Register) Register { return f.NewVariable(t, 0) })
}

func mapRegisters(registers []Register, transform func(index int, r Register) Register) []Register {
	results := make([]Register, len(registers))
	for i, r := range registers {
		results[i] = transform(i, r)
	}
	return results
}

// buildPairLayouts returns the kernels of PairwiseQueue.Transpose and SumSlices.
func buildPairLayouts(t Type) []*Function {
	return []*Function{buildPairTranspose(t), buildSliceSum(t)}
}

// buildPairTranspose gives each thread four consecutive elements of one source
// row. Lanes run along the rows, which coalesces the stores.
func buildPairTranspose(t Type) *Function {
	const width = 4
	f := NewFunction("pair_transpose", t, 256)
	dst, src, rowCount, groupCount := f.addDenseMatrix(t), f.addDenseMatrix(t), f.AddParameter(U64), f.AddParameter(U64)
	f.DisableUnrolling()
	f.ForEachIndex("y", groupCount, func(group Register) {
		f.ForEachIndex("x", rowCount, func(row Register) {
			col := group.Mul(width)
			for i, value := range src.getAddress(row, col).loadConsecutive(t, 0, width) {
				dst.getAddress(col.Add(i), row).Store(0, value)
			}
		})
	})
	return f
}

func buildSliceSum(t Type) *Function {
	f := NewFunction("pair_slice_sum", t, 256)
	dst, points, slices, factors := f.addDenseMatrix(t), f.addDenseMatrix(t), f.addDenseMatrix(t), f.AddParameter(U64)
	rowCount, colCount, sliceCount := f.AddParameter(U64), f.AddParameter(U64), f.AddParameter(U64)
	f.DisableUnrolling()
	f.ForEachIndex("y", rowCount, func(row Register) {
		f.ForEachIndex("x", colCount, func(col Register) {
			sum := f.NewVariable(t, 0)
			f.For(row, rowCount.Mul(sliceCount), rowCount, func(sliceRow Register) {
				sum.Set(sum.Sub(slices.getAddress(sliceRow, col).Load(t, 0)))
			})
			f.If(points.address.NotEqual(0), func() {
				sum.Set(row.MulAdd(t.GetSize(), factors).Load(t, 0).MulAdd(points.getAddress(row, col).Load(t, 0), sum))
			})
			dst.getAddress(row, col).Store(0, sum)
		})
	})
	return f
}
