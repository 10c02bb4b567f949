package ptx

import "math"

func buildGroupReductions(t Type) []*Function {
	propagateMax := func(a, b Register) Register { return a.Less(b).Or(b.Compare("neu", b)).Select(t, b, a) }
	return []*Function{
		buildGroupReduction("GroupSum", t, 0, func(a, b Register) Register { return a.Add(b) }),
		buildGroupReduction("GroupMax", t, math.Inf(-1), propagateMax),
	}
}

// buildGroupReduction reduces groups of consecutive rows, column by column. The
// grid's x axis covers columns, its y axis the rows of a group, and its z axis
// the groups. ntid.y is a power of two. Group g gives the rows of dst from
// g·nctaid.y, one for each block along y. The parameters are the number of
// groups, the columns, the group size, and a [Matrix] for dst and for src.
func buildGroupReduction(name string, t Type, identity float64, combine func(a, b Register) Register) *Function {
	const maxThreadCount = 256
	f := NewFunction(name, t, maxThreadCount)
	groupCount, cols, groupSize, dst, src := f.AddParameter(U64), f.AddParameter(U64), f.AddParameter(U64), f.AddMatrix(), f.AddMatrix()
	y, width, height := f.ReadSpecial("tid.y"), f.ReadSpecial("ntid.x"), f.ReadSpecial("ntid.y")
	thread := f.ReadSpecial("tid.z").MulAdd(height, y).MulAdd(width, f.ReadSpecial("tid.x"))
	slot := thread.MulAdd(t.GetSize(), f.DeclareShared(maxThreadCount*t.GetSize()))
	blockStart, offset, step := f.getGridRange("y")
	f.ForEachIndexConverged("z", groupCount, func(group Register) {
		f.ForEachIndexConverged("x", cols, func(col Register) {
			isInRange, result := group.Less(groupCount).And(col.Less(cols)), f.NewVariable(t, identity)
			f.For(blockStart.Add(offset), isInRange.Select(U64, groupSize, 0), step.Mul(loadsInFlight), func(first Register) {
				var terms []Register
				for i := range loadsInFlight {
					index := step.MulAdd(i, first)
					terms = append(terms, src.GetAddress(group.MulAdd(groupSize, index), col).LoadIf(index.Less(groupSize), t, identity))
				}
				for _, term := range terms {
					result.Set(combine(result, term))
				}
			})
			distance := f.NewVariable(U32, height)
			f.While(func() Register { return distance.Compare("gt", 1) }, func() {
				slot.Store(0, result)
				f.SynchronizeBlock()
				distance.Set(distance.ShiftRight(1))
				result.Set(combine(result, distance.Mul(width).MulAdd(t.GetSize(), slot).LoadIf(y.Less(distance), t, identity)))
				f.SynchronizeBlock()
			})
			row := group.MulAdd(f.ReadSpecial("nctaid.y").Convert(U64), f.ReadSpecial("ctaid.y").Convert(U64))
			dst.GetAddress(row, col).StoreIf(isInRange.And(y.Equal(0)), result)
		})
	})
	return f
}
