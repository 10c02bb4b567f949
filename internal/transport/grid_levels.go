package transport

const (
	maxCoarsestGridSize = 256
	// minCoarsenedAxisLength is the shortest axis that a coarser level halves.
	minCoarsenedAxisLength = 8
)

// halveGridShape returns the shape of the next coarser grid, or nil if there is none.
func halveGridShape(shape []int) (coarse []int) {
	size, coarseSize := 1, 1
	for _, length := range shape {
		if size *= length; length >= minCoarsenedAxisLength {
			length = (length + 1) / 2
		}
		coarse, coarseSize = append(coarse, length), coarseSize*length
	}
	if size <= maxCoarsestGridSize || coarseSize == size {
		return nil
	}
	return coarse
}

// buildOnGrid divides each mass of fine, which is on a grid, among the nearest points of the
// grid of c, in proportions that keep its centroid.
func (c *coarseMeasure) buildOnGrid(fine *measure) error {
	shape, weights := c.gridShape, make([]float64, fine.size)
	for i, index := range fine.supportIndices {
		weights[index] = fine.weights[i]
	}
	c.cellVariance = 0
	for axis, lineCount := 0, 1; axis < len(shape); axis, lineCount = axis+1, lineCount*shape[axis] {
		if length := fine.gridShape[axis]; shape[axis] < length {
			weights = restrictAxis(weights, lineCount, length, shape[axis])
			c.cellVariance += getGridSpacing(shape[axis]) * getGridSpacing(shape[axis]) / 4
		}
	}
	c.size, c.dimension, c.origin, c.mean, c.variance = len(weights), fine.dimension, fine.origin, fine.mean, fine.variance
	return loadWeights(&c.measure, weights)
}

// restrictAxis is the transpose of linear interpolation along the middle axis of a lineCount×length×k array.
func restrictAxis(weights []float64, lineCount, length, coarseLength int) []float64 {
	stride := len(weights) / (lineCount * length)
	coarse := make([]float64, lineCount*coarseLength*stride)
	for i := range length {
		position := float64(i*(coarseLength-1)) / float64(length-1)
		lower := min(int(position), coarseLength-2)
		upperFraction := position - float64(lower)
		for line := range lineCount {
			dst := coarse[(line*coarseLength+lower)*stride:]
			for k, weight := range weights[(line*length+i)*stride:][:stride] {
				dst[k] += (1 - upperFraction) * weight
				dst[k+stride] += upperFraction * weight
			}
		}
	}
	return coarse
}
