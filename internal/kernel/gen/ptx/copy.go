package ptx

import "fmt"

func buildCopies(t Type) []*Function {
	return []*Function{buildCopy(t, 2), buildCopy(t, 4), buildCopy(t, 6), buildGatherRows(t)}
}

// buildCopy builds a strided copy. The grid's x axis covers the innermost axis,
// and its y axis all others. The parameters are the addresses of dst and src,
// the product of the outer lengths, and for each axis from the innermost its
// length and its byte strides in dst and src.
func buildCopy(t Type, axisCount int) *Function {
	f := NewFunction(fmt.Sprint("Copy", axisCount), t, 256)
	dst, src, outerCount := f.AddParameter(U64), f.AddParameter(U64), f.AddParameter(U64)
	innerLength, innerDstStride, innerSrcStride := f.AddParameter(U64), f.AddParameter(U64), f.AddParameter(U64)
	f.ForEachIndex("y", outerCount, func(outer Register) {
		for axis := 1; axis < axisCount; axis++ {
			length, index := f.AddParameter(U64), outer
			if axis < axisCount-1 {
				outer, index = outer.DivMod(length)
			}
			dst = index.MulAdd(f.AddParameter(U64), dst)
			src = index.MulAdd(f.AddParameter(U64), src)
		}
		f.ForEachIndex("x", innerLength, func(index Register) {
			index.MulAdd(innerDstStride, dst).Store(0, index.MulAdd(innerSrcStride, src).Load(t, 0))
		})
	})
	return f
}

// buildGatherRows copies row indices[i] of src to row i of dst. The parameters
// are the rows and columns of dst, a [Matrix] for dst and for src, and the
// address of the indices, which are of type t.
func buildGatherRows(t Type) *Function {
	f := NewFunction("GatherRows", t, 256)
	rows, cols, dst, src, indices := f.AddParameter(U64), f.AddParameter(U64), f.AddMatrix(), f.AddMatrix(), f.AddParameter(U64)
	f.ForEachIndex("y", rows, func(row Register) {
		srcRow := row.MulAdd(t.GetSize(), indices).Load(t, 0).Convert(U32)
		f.ForEachIndex("x", cols, func(col Register) { dst.GetAddress(row, col).Store(0, src.GetAddress(srcRow, col).Load(t, 0)) })
	})
	return f
}
