package cuda

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
)

// copyKernels is indexed by half the number of axes.
var copyKernels = [...]string{1: "Copy2", 2: "Copy4", 3: "Copy6"}

// Copy implements backend.Accelerator.
func (a *Accelerator) Copy(call *backend.CopyCall) {
	var storage [backend.MaxCopyAxes]backend.Axis
	axes := append(storage[:0], call.Axes...)
	// Threads along x write adjacent elements. In a transposition, those along y read adjacent ones.
	slices.SortStableFunc(axes, func(p, q backend.Axis) int { return p.DstStride - q.DstStride })
	maxWidth := blockSize
	if i := slices.IndexFunc(axes, func(axis backend.Axis) bool { return axis.SrcStride == 1 }); i > 0 && axes[0].SrcStride > 1 {
		axes[1], axes[i], maxWidth = axes[i], axes[1], warpSize
	}
	if len(axes)%2 == 1 {
		axes = append(axes, backend.Axis{Length: 1})
	}
	elementCount, lastDst, lastSrc := 1, 0, 0
	for _, axis := range axes {
		elementCount *= axis.Length
		lastDst += (axis.Length - 1) * axis.DstStride
		lastSrc += (axis.Length - 1) * axis.SrcStride
	}
	b, outerCount := a.beginLaunch(call.ElementSize), elementCount/axes[0].Length
	b.addAddress(readWrite, call.Dst, lastDst)
	b.addAddress(readOnly, call.Src, lastSrc)
	b.addIntegers(outerCount)
	for _, axis := range axes {
		b.addIntegers(axis.Length)
		b.addStrides(axis.DstStride, axis.SrcStride)
	}
	b.submit(copyKernels[len(axes)/2], coverMatrix(outerCount, axes[0].Length, maxWidth))
}

// GatherRows implements backend.Accelerator.
func (a *Accelerator) GatherRows(call *backend.GatherRowsCall) {
	b := a.beginLaunch(call.ElementSize)
	b.addIntegers(call.Rows, call.Cols)
	b.addMatrix(readWrite, call.Dst, call.Rows, call.Cols)
	b.addMatrix(readOnly, call.Src, call.SrcRows, call.Cols)
	b.addAddress(readOnly, call.Indices.Address, call.Rows-1)
	b.submit("GatherRows", coverMatrix(call.Rows, call.Cols, blockSize))
}
