package transport

import "github.com/sinkflow/sinkflow/internal/kernel"

// minKernelDimension is the dimension below which a scalar loop over one point
// is faster than a kernel call.
const minKernelDimension = 16

func computeSquaredDistance(p, q []float64) (sum float64) {
	if len(p) >= minKernelDimension {
		return kernel.SquaredDistance(p, q)
	}
	for k, v := range p {
		sum += (v - q[k]) * (v - q[k])
	}
	return sum
}

func computeSquaredNorm(point []float64) (sum float64) {
	if len(point) >= minKernelDimension {
		return kernel.Dot(point, point)
	}
	for _, v := range point {
		sum += v * v
	}
	return sum
}

// addScaledDifference adds scale·(p - q) to sum.
func addScaledDifference(sum, p, q []float64, scale float64) {
	if len(p) >= minKernelDimension {
		kernel.AddScaledDifference(sum, p, q, scale)
		return
	}
	for k, v := range p {
		sum[k] += scale * (v - q[k])
	}
}

// addScaled adds scale·p to sum.
func addScaled[K kernel.Float](sum, p []K, scale K) {
	if len(p) >= minKernelDimension {
		kernel.Axpy(sum, p, scale)
		return
	}
	for k, v := range p {
		sum[k] += scale * v
	}
}

// conversionChunkLength is the length of the stack buffers of mixed-precision operations.
const conversionChunkLength = 256

// convertDifference sets dst to p - q.
func convertDifference[K kernel.Float](dst []K, p, q []float64) {
	if len(p) < minKernelDimension {
		for k, v := range p {
			dst[k] = K(v - q[k])
		}
		return
	}
	var buffer [conversionChunkLength]float64
	for start := 0; start < len(p); start += len(buffer) {
		end := min(start+len(buffer), len(p))
		kernel.Sub(buffer[:end-start], p[start:end], q[start:end])
		kernel.Convert(dst[start:end], buffer[:end-start])
	}
}

// addScaledConverted adds scale times the start of p to sum.
func addScaledConverted[K kernel.Float](sum []float64, p []K, scale float64) {
	var buffer [conversionChunkLength]float64
	for start := 0; start < len(sum); start += len(buffer) {
		end := min(start+len(buffer), len(sum))
		kernel.Convert(buffer[:end-start], p[start:end])
		addScaled(sum[start:end], buffer[:end-start], scale)
	}
}
