package ptx

// The kernels of backend.PairProduct. A block of pairProductThreadCount threads
// computes one square tile, pairDepthStep rows of A and B at a time.
const (
	pairProductThreadCount = 256
	pairDepthStep          = 16
)

// A productKernel is a product or distance kernel that is being built.
type productKernel struct {
	*Function
	t                 Type
	dst, a, b, mirror denseMatrix
	aNorms, bNorms    Register
	isRoot            Register // a predicate
	diagonalOffset    Register // S32; out of range if there is no diagonal

	// U32 indices.
	thread, tileRow, tileCol Register
	depthStart, depthEnd     Register
	sliceRow                 Register // the first row of the slice in dst
	isMirrored               Register // a predicate
}

func buildPairProducts(t Type) []*Function {
	functions := []*Function{buildPlainProduct("pair_product", t, false), buildPlainProduct("pair_distance", t, true)}
	if t == F32 {
		functions = append(functions, buildSplitProduct("pair_split_product", false), buildSplitProduct("pair_split_distance", true))
	}
	return functions
}

func newProductKernel(name string, t Type, tileSize int) *productKernel {
	k := &productKernel{Function: NewFunction(name, t, pairProductThreadCount), t: t}
	k.dst, k.a, k.b, k.mirror = k.addDenseMatrix(t), k.addDenseMatrix(t), k.addDenseMatrix(t), k.addDenseMatrix(t)
	k.aNorms, k.bNorms = k.AddParameter(U64), k.AddParameter(U64)
	rowCount, depth, sliceDepth := k.AddParameter(U32), k.AddParameter(U32), k.AddParameter(U32)
	k.isRoot, k.diagonalOffset = k.AddParameter(U32).NotEqual(0), k.AddParameter(S32)

	k.thread, k.tileRow, k.tileCol = k.ReadSpecial("tid.x"), k.ReadSpecial("ctaid.y").Mul(tileSize), k.ReadSpecial("ctaid.x").Mul(tileSize)
	slice := k.ReadSpecial("ctaid.z")
	k.depthStart, k.sliceRow = slice.Mul(sliceDepth), slice.Mul(rowCount)
	k.depthEnd = k.depthStart.Add(sliceDepth).Min(depth)

	// The tiles above the diagonal of a symmetric matrix also fill those below it.
	isSymmetric := k.mirror.address.Equal(k.dst.address)
	k.Predicate(isSymmetric.And(k.tileCol.Less(k.tileRow)), func() { k.Emit("ret") })
	k.isMirrored = k.mirror.address.NotEqual(0).And(k.mirror.address.NotEqual(k.dst.address).Or(k.tileCol.NotEqual(k.tileRow)))
	return k
}

// buildPlainProduct gives each thread 4×4 elements of a 64×64 tile. Distances
// are sums of squared differences, so they are accurate near zero.
func buildPlainProduct(name string, t Type, isDistance bool) *Function {
	const tileSize, width = 64, 4
	k := newProductKernel(name, t, tileSize)
	rowBytes := tileSize * t.GetSize()
	aTile, bTile := k.DeclareShared(pairDepthStep*rowBytes), k.DeclareShared(pairDepthStep*rowBytes)
	high, low := k.thread.DivMod(tileSize / width)
	rowOffset, colOffset := high.Mul(width), low.Mul(width)
	sums := k.newZeros(k.t, width*width)

	k.For(k.depthStart, k.depthEnd, pairDepthStep, func(depth Register) {
		stage := func(tile Register, m denseMatrix, firstCol Register) {
			values := m.getAddress(depth.Add(high), firstCol.Add(colOffset)).loadConsecutive(t, 0, width)
			k.thread.MulAdd(width*t.GetSize(), tile).storeConsecutive(0, values)
		}
		stage(aTile, k.a, k.tileRow)
		stage(bTile, k.b, k.tileCol)
		k.SynchronizeBlock()
		aStart, bStart := rowOffset.MulAdd(t.GetSize(), aTile), colOffset.MulAdd(t.GetSize(), bTile)
		k.For(k.NewVariable(U32, 0), pairDepthStep*rowBytes, rowBytes, func(offset Register) {
			as, bs := aStart.Add(offset).loadConsecutive(t, 0, width), bStart.Add(offset).loadConsecutive(t, 0, width)
			for i, sum := range sums {
				a, b := as[i/width], bs[i%width]
				if isDistance {
					a = a.Sub(b)
					b = a
				}
				k.Emit("fma.rn."+string(t), sum, a, b, sum)
			}
		})
		k.SynchronizeBlock()
	})

	if isDistance {
		k.If(k.isRoot, func() {
			for _, sum := range sums {
				sum.Set(sum.Sqrt())
			}
		})
	}
	row, col := k.tileRow.Add(rowOffset), k.tileCol.Add(colOffset)
	for i := range width {
		k.dst.getAddress(k.sliceRow.Add(row).Add(i), col).storeConsecutive(0, sums[i*width:][:width])
	}
	if isDistance {
		k.If(k.isMirrored, func() {
			for j := range width {
				k.mirror.getAddress(col.Add(j), row).storeConsecutive(0, []Register{sums[j], sums[width+j], sums[2*width+j], sums[3*width+j]})
			}
		})
	}
	return k.Function
}

// The layout of the split kernels. Eight warps, two by four, each compute 4×4
// fragments of 16×8 elements. Shared memory has two stages of four bfloat16
// planes: the high and low parts of A, then of B.
const (
	splitTileSize      = 128
	splitFragmentCount = 4
	splitRowBytes      = 2*splitTileSize + 16 // the padding avoids bank conflicts
	splitPlaneBytes    = pairDepthStep * splitRowBytes
	splitStageBytes    = 4 * splitPlaneBytes
)

// buildSplitProduct uses tensor cores. It splits each float32 into two bfloat16,
// high + low, and omits only the product of the low parts.
func buildSplitProduct(name string, isDistance bool) *Function {
	k := newProductKernel(name, F32, splitTileSize)
	k.DisableUnrolling()
	shared := k.DeclareShared(2 * splitStageBytes)
	warp, lane := k.thread.DivMod(warpSize)
	warpRow, warpCol := warp.ShiftRight(2).Mul(16*splitFragmentCount), warp.And(3).Mul(8*splitFragmentCount)
	sums := k.newZeros(k.t, splitFragmentCount*splitFragmentCount*4)

	// A thread stages four columns of the rows warp and warp+8, of A and of B.
	loadStep := func(depth Register) (quads [][]Register) {
		for _, operand := range []struct {
			denseMatrix
			firstCol Register
		}{{k.a, k.tileRow}, {k.b, k.tileCol}} {
			for _, row := range []int{0, 8} {
				quads = append(quads, operand.getAddress(depth.Add(warp).Add(row), lane.MulAdd(4, operand.firstCol)).loadConsecutive(F32, 0, 4))
			}
		}
		return quads
	}
	staging := warp.MulAdd(splitRowBytes, lane.MulAdd(8, shared))
	storeStep := func(stage Register, quads [][]Register) {
		address := staging.Add(stage)
		for i, quad := range quads {
			firstHigh, firstLow := k.splitPair(quad[0], quad[1])
			secondHigh, secondLow := k.splitPair(quad[2], quad[3])
			offset := i/2*2*splitPlaneBytes + i%2*8*splitRowBytes
			address.Store(offset, firstHigh, secondHigh)
			address.Store(offset+splitPlaneBytes, firstLow, secondLow)
		}
		k.SynchronizeBlock()
	}

	// Each lane addresses one row of the four 8×8 matrices of an ldmatrix.
	laneStart := lane.And(7).Add(lane.And(16).ShiftRight(1)).MulAdd(splitRowBytes, lane.And(8).MulAdd(2, shared))
	aStart, bStart := warpRow.MulAdd(2, laneStart), warpCol.MulAdd(2, laneStart)
	stage, lastDepth := k.NewVariable(U32, 0), k.depthEnd.Sub(pairDepthStep)
	storeStep(stage, loadStep(k.depthStart))
	k.For(k.depthStart, k.depthEnd, pairDepthStep, func(depth Register) {
		next := loadStep(depth.Add(pairDepthStep).Min(lastDepth))
		k.multiplyFragments(sums, aStart.Add(stage), bStart.Add(stage))
		stage.Set(stage.Xor(splitStageBytes))
		storeStep(stage, next)
	})

	row, col := k.tileRow.Add(warpRow).Add(lane.ShiftRight(2)), lane.And(3).MulAdd(2, k.tileCol.Add(warpCol))
	k.storeFragments(sums, row, col, isDistance)
	return k.Function
}

// splitPair returns the high and the low bfloat16 parts of two values, each packed in a register.
func (k *productKernel) splitPair(first, second Register) (high, low Register) {
	high = k.Compute(U32, "cvt.rn.bf16x2.f32", second, first)
	return high, k.Compute(U32, "cvt.rn.bf16x2.f32", second.Sub(high.And(uint64(0xffff0000)).As(F32)), first.Sub(high.ShiftLeft(16).As(F32)))
}

// multiplyFragments adds one step of the warp's product to sums.
func (k *productKernel) multiplyFragments(sums []Register, aStart, bStart Register) {
	const high, low = 0, 1
	loadMatrices := func(start Register, plane, firstCol int) []Register {
		matrices := mapRegisters(make([]Register, 4), func(int, Register) Register { return k.NewRegister(U32) })
		_, address, _ := start.formatAccess("ld", plane*splitPlaneBytes+2*firstCol, matrices)
		k.Emit("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", matrices, address)
		return matrices
	}
	var bs [2][][]Register
	for part := range bs {
		for j := 0; j < splitFragmentCount; j += 2 {
			m := loadMatrices(bStart, 2+part, 8*j)
			bs[part] = append(bs[part], []Register{m[0], m[2]}, []Register{m[1], m[3]})
		}
	}
	for i := range splitFragmentCount {
		as := [2][]Register{loadMatrices(aStart, high, 16*i), loadMatrices(aStart, low, 16*i)}
		for _, parts := range [][2]int{{low, high}, {high, low}, {high, high}} {
			for j, b := range bs[parts[1]] {
				fragment := sums[(i*splitFragmentCount+j)*4:][:4]
				k.Emit("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", fragment, as[parts[0]], b, fragment)
			}
		}
	}
}

// storeFragments writes the thread's results: pairs of adjacent elements, at
// multiples of 8 rows and 8 columns from (row, col).
func (k *productKernel) storeFragments(sums []Register, row, col Register, isDistance bool) {
	var colNorms, mirrorRows []Register
	var diagonalDistance Register
	if isDistance {
		for j := range splitFragmentCount {
			colNorms = append(colNorms, col.Convert(U64).MulAdd(4, k.bNorms).loadConsecutive(F32, 4*8*j, 2)...)
			mirrorRows = append(mirrorRows, k.mirror.getAddress(col.Add(8*j), row), k.mirror.getAddress(col.Add(8*j+1), row))
		}
		diagonalDistance = row.Sub(col).As(S32).Sub(k.diagonalOffset)
	}
	for i := range 2 * splitFragmentCount {
		address := k.dst.getAddress(k.sliceRow.Add(row).Add(8*i), col)
		var values []Register
		for j := range splitFragmentCount {
			values = append(values, sums[(i/2*splitFragmentCount+j)*4+i%2*2:][:2]...)
		}
		if isDistance {
			rowNorm := row.Convert(U64).MulAdd(4, k.aNorms).Load(F32, 4*8*i)
			values = mapRegisters(values, func(j int, dot Register) Register {
				return diagonalDistance.Equal(j/2*8+j%2-8*i).Select(F32, 0, dot.MulAdd(-2, rowNorm.Add(colNorms[j])).Max(0))
			})
			k.Predicate(k.isMirrored, func() {
				for j, value := range values {
					mirrorRows[j].Store(4*8*i, value)
				}
			})
		}
		for j := range splitFragmentCount {
			address.Store(4*8*j, values[2*j:][:2]...)
		}
	}
}
