package ptx

import (
	"fmt"
	"slices"
)

// A matMul builds a matrix product on tensor cores. Each warp computes one square
// tile over a slice of the depth, and loads its fragments straight from global
// memory. Lane 4g+t holds the laneWidth outer indices from
// laneWidth·g and the depths from 4t of each chunk, which is a permutation of
// the layout of mma that allows vector loads along either axis.
//
// tid.y selects the tile within the block and tid.z the slice; slices are added
// through shared memory. ctaid.x selects the block of tiles, ctaid.y a further
// split of the depth, and ctaid.z the batch item. The parameters are:
//
//   - rows, columns, depth, the number of blocks across the columns, and the
//     number of tiles across a block, as U32;
//   - those of [matMul.newOperandReader] for A and for B;
//   - those of [newEpilogue], and the stride of C between splits.
type matMul struct {
	*Function
	elementType           Type
	tileSize              int
	laneWidth, chunkCount int // outer indices per lane, and chunks per iteration
	item                  Register
	accumulators          [][]Register // by row, then by column
}

// The small tile minimises latency. Its block is always one tile of maxWarpCount slices.
const smallTileSize, largeTileSize, maxWarpCount = 16, 32, 8

func buildMatMuls(t Type) []*Function {
	layouts := []operandLayout{anyStrides}
	if t == F32 {
		layouts = append(layouts, depthVectors, outerVectors)
	}
	functions := []*Function{buildSplitSum(t)}
	for _, tileSize := range []int{smallTileSize, largeTileSize} {
		for _, aLayout := range layouts {
			for _, bLayout := range layouts {
				functions = append(functions, buildMatMul(t, tileSize, aLayout, bLayout))
			}
		}
	}
	return functions
}

func buildMatMul(t Type, tileSize int, aLayout, bLayout operandLayout) *Function {
	f := NewFunction(fmt.Sprint("MatMul", tileSize, aLayout, bLayout), t, maxWarpCount*warpSize)
	f.DisableUnrolling()
	m := &matMul{Function: f, elementType: t, tileSize: tileSize, laneWidth: tileSize / 8, chunkCount: largeTileSize / tileSize}
	rows, cols, depth := f.AddParameter(U32), f.AddParameter(U32), f.AddParameter(U32)
	blockRow, blockCol := f.ReadSpecial("ctaid.x").DivMod(f.AddParameter(U32))
	tilesAcross := f.AddParameter(U32)
	tileRow, tileCol := f.ReadSpecial("tid.y").DivMod(tilesAcross)
	firstRow := blockRow.MulAdd(f.ReadSpecial("ntid.y").Div(tilesAcross), tileRow).Mul(tileSize)
	firstCol := blockCol.MulAdd(tilesAcross, tileCol).Mul(tileSize)
	m.item = f.ReadSpecial("ctaid.z").Convert(U64)

	lane, split, sliceCount := f.ReadSpecial("tid.x"), f.ReadSpecial("ctaid.y"), f.ReadSpecial("ntid.z")
	laneOuter, laneOffset := lane.ShiftRight(2).Mul(m.laneWidth), lane.And(3).Mul(laneDepth)
	warpDepth := split.MulAdd(sliceCount, f.ReadSpecial("tid.z")).Mul(m.chunkCount * chunkDepth)
	a := m.newOperandReader(aLayout, firstRow.Add(laneOuter), rows, warpDepth.Add(laneOffset))
	b := m.newOperandReader(bLayout, firstCol.Add(laneOuter), cols, warpDepth.Add(laneOffset))
	e := newEpilogue(f, t, rows, cols, m.item)
	e.result.Address = split.Convert(U64).MulAdd(f.AddParameter(U64), e.result.Address)
	remainingDepth := firstRow.Less(rows).And(firstCol.Less(cols)).Select(S32, depth.Sub(warpDepth), 0)
	depthStep := f.ReadSpecial("nctaid.y").Mul(sliceCount).Mul(m.chunkCount * chunkDepth)

	// The slices of a tile divide its elements among them, in row-major order.
	firstElement := f.ReadSpecial("tid.z").MulAdd(warpSize, lane)
	row, col := firstElement.DivMod(tileSize)
	addresses := slices.Concat(a.pointers, b.pointers)
	var output outputElement
	if tileSize == smallTileSize {
		f.SetMinBlockCount(2) // room for the next kernel
		output = e.locate(firstRow.Add(row), firstCol.Add(col))
		f.WaitForDependencies(append(addresses, output.address, output.addend, output.mask)...)
		output = e.emitLoads(output)
	} else {
		f.WaitForDependencies(addresses...)
	}
	m.emitDepthLoop(a, b, remainingDepth, laneOffset, depthStep)
	tiles := m.emitSharedStores(laneOuter, lane.And(3).Mul(2*m.laneWidth))
	if tileSize == smallTileSize {
		e.emitStore(output, m.emitSliceSums(tiles, []Register{row}, col)[0])
		return f
	}
	const rowsInFlight = 8
	f.For(row, tileSize, sliceCount.Mul(rowsInFlight), func(row Register) {
		var tileRows []Register
		var outputs []outputElement
		for i := range rowsInFlight {
			tileRow := sliceCount.MulAdd(i, row)
			tileRows = append(tileRows, tileRow.And(tileSize-1))
			outputs = append(outputs, e.emitLoads(e.locate(tileRow.Less(tileSize).Select(U32, firstRow.Add(tileRow), rows), firstCol.Add(col))))
		}
		for i, sum := range m.emitSliceSums(tiles, tileRows, col) {
			e.emitStore(outputs[i], sum)
		}
	})
	return f
}

// emitDepthLoop leaves the warp's tile in the accumulators.
func (m *matMul) emitDepthLoop(a, b *operandReader, remainingDepth, laneOffset, depthStep Register) {
	emitLoads := func() {
		remaining := remainingDepth.Sub(laneOffset)
		a.emitLoads(remaining)
		b.emitLoads(remaining)
	}
	// The small tile usually needs one iteration, for which prefetching only costs registers.
	prefetches := m.tileSize == largeTileSize
	if prefetches {
		emitLoads()
	}
	for range m.laneWidth {
		row := m.newRegisters(m.elementType, 2*m.laneWidth)
		for _, accumulator := range row {
			accumulator.Set(0)
		}
		m.accumulators = append(m.accumulators, row)
	}
	m.While(func() Register { return remainingDepth.Compare("gt", 0) }, func() {
		if !prefetches {
			emitLoads()
		}
		aFragment, bFragment := a.emitFragment(), b.emitFragment()
		a.emitAdvance(depthStep)
		b.emitAdvance(depthStep)
		remainingDepth.Set(remainingDepth.Sub(depthStep))
		if prefetches {
			emitLoads()
		}
		if m.elementType == F32 {
			m.emitSplitProducts(aFragment, bFragment)
		} else {
			m.emitDoubleProducts(aFragment, bFragment)
		}
	})
}

// emitSplitProducts adds low·high + high·low + high·high (3×TF32), which is
// within 2⁻²¹ of each float32 product. Tensor cores truncate their sums, so each
// iteration starts from zero and is then added with rounding to nearest (Ootomo
// and Yokota, 2022).
func (m *matMul) emitSplitProducts(a, b fragment) {
	zero := m.NewVariable(F32, 0)
	for i := 0; i < m.laneWidth; i += 2 {
		for j := range m.laneWidth {
			sums, addends := m.newRegisters(F32, 4), []Register{zero, zero, zero, zero}
			for _, term := range [][2][][]Register{{a.low, b.high}, {a.high, b.low}, {a.high, b.high}} {
				for x, y, k := term[0], term[1], 0; k < len(y[j]); k += 2 {
					m.Emit("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32",
						sums, []Register{x[i][k], x[i+1][k], x[i][k+1], x[i+1][k+1]}, y[j][k:k+2], addends)
					addends = sums
				}
			}
			for index, sum := range sums {
				m.accumulators[i+index/2][index%2*m.laneWidth+j].Increment(sum)
			}
		}
	}
}

func (m *matMul) emitDoubleProducts(a, b fragment) {
	for k := range a.high[0] {
		for i, row := range m.accumulators {
			for j := range m.laneWidth {
				sums := []Register{row[j], row[m.laneWidth+j]}
				m.Emit("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64", sums, a.high[i][k:k+1], b.high[j][k:k+1], sums)
			}
		}
	}
}

// getSharedRowBytes includes padding against bank conflicts.
func (m *matMul) getSharedRowBytes() int { return (m.tileSize + 4) * m.elementType.GetSize() }

func (m *matMul) getSharedTileBytes() int { return m.tileSize * m.getSharedRowBytes() }

// emitSharedStores writes the accumulators, which start at (row, col), to
// shared memory. It returns the address of the first slice of the warp's tile.
func (m *matMul) emitSharedStores(row, col Register) (tiles Register) {
	size := m.elementType.GetSize()
	tiles = m.ReadSpecial("tid.y").Mul(m.ReadSpecial("ntid.z")).MulAdd(m.getSharedTileBytes(), m.GetDynamicShared())
	address := col.MulAdd(size, row.MulAdd(m.getSharedRowBytes(), m.ReadSpecial("tid.z").MulAdd(m.getSharedTileBytes(), tiles)))
	for i, values := range m.accumulators {
		for j, width := 0, 16/size; j < len(values); j += width {
			address.Store(i*m.getSharedRowBytes()+j*size, values[j:j+width]...)
		}
	}
	m.SynchronizeBlock()
	return tiles
}

// emitSliceSums returns the sum over the slices for one column of each row.
func (m *matMul) emitSliceSums(tiles Register, rows []Register, col Register) (sums []Register) {
	var addresses []Register
	for _, row := range rows {
		address := row.MulAdd(m.getSharedRowBytes(), col.MulAdd(m.elementType.GetSize(), tiles))
		addresses, sums = append(addresses, address), append(sums, address.Load(m.elementType, 0))
	}
	if m.tileSize == smallTileSize {
		for slice := 1; slice < maxWarpCount; slice++ {
			sums[0].Increment(addresses[0].Load(m.elementType, slice*m.getSharedTileBytes()))
		}
		return sums
	}
	m.For(m.NewVariable(U32, 1), m.ReadSpecial("ntid.z"), 1, func(slice Register) {
		for i, address := range addresses {
			sums[i].Increment(slice.MulAdd(m.getSharedTileBytes(), address).Load(m.elementType, 0))
		}
	})
	return sums
}
