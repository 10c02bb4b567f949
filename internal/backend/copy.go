package backend

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// An Axis is one loop of a strided copy. Strides are in elements, and not negative.
type Axis struct{ Length, DstStride, SrcStride int }

// Copy sets dst = src. They have one shape and any strides, and do not overlap.
func Copy[T kernel.Float](dst, src Array[T]) {
	src.checkShape(dst.Rows, dst.Cols)
	CopyStrided(dst, src, Axis{dst.Rows, dst.RowStride, src.RowStride}, Axis{dst.Cols, dst.ColStride, src.ColStride})
}

// CopyStrided copies an array of any rank, whose axes are listed outermost first.
// dst and src give only the first element of each side.
func CopyStrided[T kernel.Float](dst, src Array[T], axes ...Axis) {
	var storage [2 * MaxCopyAxes]Axis
	merged := storage[:0]
	for _, axis := range axes {
		switch last := len(merged) - 1; {
		case axis.Length <= 0:
			return
		case axis.Length == 1:
		case last >= 0 && merged[last].DstStride == axis.Length*axis.DstStride && merged[last].SrcStride == axis.Length*axis.SrcStride:
			merged[last] = Axis{merged[last].Length * axis.Length, axis.DstStride, axis.SrcStride}
		default:
			merged = append(merged, axis)
		}
	}
	if len(merged) == 0 {
		merged = append(merged, Axis{1, 1, 1})
	}
	if dst.buffer == nil {
		copyOnHost(dst.host, src.host, merged)
	} else {
		copyOnAccelerator(dst, src, merged)
	}
}

func copyOnAccelerator[T kernel.Float](dst, src Array[T], axes []Axis) {
	if len(axes) > MaxCopyAxes {
		for i := range axes[0].Length {
			copyOnAccelerator(dst.Section(i*axes[0].DstStride, 1, 1), src.Section(i*axes[0].SrcStride, 1, 1), axes[1:])
		}
		return
	}
	dstExtent, srcExtent := 1, 1
	for _, axis := range axes {
		dstExtent += (axis.Length - 1) * axis.DstStride
		srcExtent += (axis.Length - 1) * axis.SrcStride
	}
	if dst, src = dst.Section(0, 1, dstExtent), src.Section(0, 1, srcExtent); dst.getQueue() != nil {
		dst.getQueue().Copy(&CopyCall{kernel.Size[T](), dst.Operand().Address, src.Operand().Address, slices.Clone(axes)})
	}
}

func copyOnHost[T kernel.Float](dst, src []T, axes []Axis) {
	outer, inner := Axis{Length: 1}, axes[len(axes)-1]
	switch {
	case len(axes) > 2:
		for i := range axes[0].Length {
			copyOnHost(dst[i*axes[0].DstStride:], src[i*axes[0].SrcStride:], axes[1:])
		}
		return
	case len(axes) == 2:
		outer = axes[0]
	}
	// minRunLength is the length from which a call is faster than a scalar loop.
	const minRunLength = 4
	if outer.DstStride == 1 || inner.Length < minRunLength && outer.Length > inner.Length && outer.SrcStride != 1 {
		outer, inner = inner, outer
	}
	switch isRun := inner.DstStride == 1 && inner.Length >= minRunLength; {
	case isRun && inner.SrcStride == 1:
		kernel.CopyRows(
			kernel.Matrix[T]{Data: dst, Rows: outer.Length, Cols: inner.Length, RowStride: outer.DstStride, ColStride: 1},
			kernel.Matrix[T]{Data: src, Rows: outer.Length, Cols: inner.Length, RowStride: outer.SrcStride, ColStride: 1})
	case isRun && inner.SrcStride == 0:
		for i := range outer.Length {
			kernel.Fill(dst[i*outer.DstStride:][:inner.Length], src[i*outer.SrcStride])
		}
	case inner.DstStride == 1 && outer.SrcStride == 1:
		kernel.Transpose(
			kernel.Matrix[T]{Data: dst, Rows: outer.Length, Cols: inner.Length, RowStride: outer.DstStride, ColStride: 1},
			kernel.Matrix[T]{Data: src, Rows: inner.Length, Cols: outer.Length, RowStride: inner.SrcStride, ColStride: 1})
	default:
		for i := range outer.Length {
			to, from := i*outer.DstStride, i*outer.SrcStride
			for range inner.Length {
				dst[to] = src[from]
				to, from = to+inner.DstStride, from+inner.SrcStride
			}
		}
	}
}
