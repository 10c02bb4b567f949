package cuda

import (
	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

// Invert implements backend.Accelerator.
func (a *Accelerator) Invert(call *backend.InvertCall) {
	const maxWarpsPerBlock, float64Size = 32, 8
	n, b := call.Order, a.beginLaunch(call.ElementSize)
	b.addIntegers(n)
	b.addMatrix(readWrite, call.Inverse, n, n)
	b.addAddress(readWrite, call.LogDet.Address, 0)
	b.addMatrix(readOnly, call.Matrix, n, n)
	b.addAddress(readWrite, call.Workspace, 2*n*n*float64Size/call.ElementSize-1)
	b.addIntegers(2*n*float64Size, float64Size)
	b.submit("Invert", driver.LaunchConfig{Grid: [3]int{1}, Block: [3]int{warpSize * min(roundUpToPowerOfTwo(n/2), maxWarpsPerBlock)}})
}
