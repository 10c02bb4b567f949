package ptx

// An epilogue stores max(sum + addend, floor), or 0 where the mask is not positive.
type epilogue struct {
	elementType          Type
	rows, cols           Register
	result, addend, mask Matrix
	hasAddend, hasMask   Register
	floor                Register
}

// newEpilogue appends a [Matrix] and a batch stride for each of C, the addend and
// the mask, of which the last two may have address 0, and then the floor.
func newEpilogue(f *Function, t Type, rows, cols, item Register) *epilogue {
	addOperand := func() (matrix Matrix, isPresent Register) {
		matrix = f.AddMatrix()
		isPresent = matrix.Address.NotEqual(0)
		matrix.Address = item.MulAdd(f.AddParameter(U64), matrix.Address)
		return matrix, isPresent
	}
	e := &epilogue{elementType: t, rows: rows, cols: cols}
	e.result, _ = addOperand()
	e.addend, e.hasAddend = addOperand()
	e.mask, e.hasMask = addOperand()
	e.floor = f.AddParameter(t)
	return e
}

// An outputElement is an element of C. Its addend and mask are addresses until
// emitLoads replaces them by values.
type outputElement struct{ isInRange, address, addend, mask Register }

func (e *epilogue) locate(row, col Register) outputElement {
	isInRange := row.Less(e.rows).And(col.Less(e.cols))
	row, col = row.Convert(U64), col.Convert(U64)
	// The column's term comes first, so that the rows of one thread share it.
	getAddress := func(m Matrix) Register { return row.MulAdd(m.RowStride, col.MulAdd(m.ColStride, m.Address)) }
	return outputElement{isInRange, getAddress(e.result), getAddress(e.addend), getAddress(e.mask)}
}

func (e *epilogue) emitLoads(output outputElement) outputElement {
	output.addend = output.addend.LoadIf(output.isInRange.And(e.hasAddend), e.elementType, 0)
	output.mask = output.mask.LoadIf(output.isInRange.And(e.hasMask), e.elementType, 1)
	return output
}

func (e *epilogue) emitStore(output outputElement, sum Register) {
	sum = sum.Add(output.addend)
	sum = sum.Less(e.floor).Select(e.elementType, e.floor, sum)
	output.address.StoreIf(output.isInRange, output.mask.Compare("gt", 0).Select(e.elementType, sum, 0))
}

// loadsInFlight is how many independent loads a thread of a serial sum issues at once.
const loadsInFlight = 8

// buildSplitSum completes a product whose depth was split across blocks. The
// grid's axes cover columns, rows and batch items. The parameters are the rows,
// the columns and the number of splits as U32; a [Matrix] of partial sums with
// its batch stride and split stride; and those of [newEpilogue].
func buildSplitSum(t Type) *Function {
	f := NewFunction("SplitSum", t, 256)
	rows, cols, splitCount := f.AddParameter(U32), f.AddParameter(U32), f.AddParameter(U32)
	partials, item := f.AddMatrix(), f.ReadSpecial("ctaid.z").Convert(U64)
	partials.Address = item.MulAdd(f.AddParameter(U64), partials.Address)
	splitStride := f.AddParameter(U64)
	e := newEpilogue(f, t, rows, cols, item)
	f.ForEachIndex("y", rows.Convert(U64), func(row Register) {
		f.ForEachIndex("x", cols.Convert(U64), func(col Register) {
			output, address, sum := e.emitLoads(e.locate(row.Convert(U32), col.Convert(U32))), partials.GetAddress(row, col), f.NewVariable(t, 0)
			f.For(f.NewVariable(U32, 0), splitCount, loadsInFlight, func(split Register) {
				var terms []Register
				for i := range loadsInFlight {
					terms = append(terms, address.LoadIf(split.Add(i).Less(splitCount), t, 0))
					address.Increment(splitStride)
				}
				for _, term := range terms {
					sum.Increment(term)
				}
			})
			e.emitStore(output, sum)
		})
	})
	return f
}
