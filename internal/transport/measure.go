package transport

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A measure is a weighted set of points. Geometries and subproblems see only its
// support, so zero weights pad it exactly.
type measure struct {
	pointsName, weightsName string // for error messages
	side                    int    // 0 for points of x, 1 for points of y
	size                    int    // the number of points, including those outside the support

	supportIndices      []int
	zeroWeightIndices   []int
	weights, logWeights []float64 // in the order of supportIndices
	mass                float64

	gridShape []int // if the points are those of ListGridPoints
	dimension int
	points    []float64 // size×dimension, after the cost's projection
	norms     []float64 // of the input rows, if they were projected to the sphere
	mean      []float64
	variance  float64   // the mean squared distance from the mean
	origin    []float64 // geometries subtract it from the points

	maxSquaredDeviation float64   // the largest squared distance from the mean
	rangeSums           []float64 // scratch memory of parallel passes

	requiresGradient bool      // in the points
	pointGradient    []float64 // size×dimension
	weightGradient   []float64 // size
	// gradientRoundingError estimates the squared error of pointGradient, in the norm of
	// computeGradientMeanSquare. A geometry may add to it.
	gradientRoundingError float64
}

// negligibleWeightFraction is the fraction of the largest weight below which a
// point cannot change a float64 sum, and is left out of the support.
const negligibleWeightFraction = 1e-20

func (m *measure) getPoint(index int) []float64 { return m.points[index*m.dimension:][:m.dimension] }

func (m *measure) getPointGradient(index int) []float64 {
	return m.pointGradient[index*m.dimension:][:m.dimension]
}

// selectPoints makes m a view of the points of source at indices, with unit weights.
func (m *measure) selectPoints(source *measure, indices []int) {
	weights := resize(m.weights, len(indices))
	kernel.Fill(weights, 1)
	*m = measure{
		side: source.side, size: source.size, supportIndices: indices, weights: weights, logWeights: m.logWeights,
		gridShape: source.gridShape, dimension: source.dimension, points: source.points, origin: source.origin,
	}
	m.updateMass()
}

// findNonFinite returns the index of the first NaN or infinity, or -1.
func findNonFinite[T kernel.Float](values []T) int {
	if total := kernel.Sum(values); total*0 == 0 {
		return -1
	}
	return slices.IndexFunc(values, func(v T) bool { return v*0 != 0 })
}

func checkFinite[T kernel.Float](name string, values []T, columnCount int) error {
	if i := findNonFinite(values); i >= 0 {
		return fmt.Errorf("%s is %w: row %d contains %v", name, kernel.ErrNotFinite, i/columnCount, values[i])
	}
	return nil
}

func loadWeights[T kernel.Float](m *measure, weights []T) error {
	if err := checkFinite(m.weightsName, weights, 1); err != nil {
		return err
	}
	m.supportIndices, m.zeroWeightIndices, m.weights = resize(m.supportIndices, m.size)[:0], m.zeroWeightIndices[:0], resize(m.weights, m.size)[:0]
	threshold := negligibleWeightFraction * float64(kernel.Max(weights))
	for index := range m.size {
		weight := 1 / float64(m.size)
		if weights != nil {
			weight = float64(weights[index])
		}
		switch {
		case weight < 0:
			return fmt.Errorf("%s has a negative weight: row %d contains %v", m.weightsName, index, weights[index])
		case weight > threshold:
			m.supportIndices, m.weights = append(m.supportIndices, index), append(m.weights, weight)
		default:
			m.zeroWeightIndices = append(m.zeroWeightIndices, index)
		}
	}
	if len(m.supportIndices) == 0 {
		return fmt.Errorf("%s has no mass: every weight is zero", m.weightsName)
	}
	m.updateMass()
	return nil
}

// updateMass recomputes mass and logWeights from weights.
func (m *measure) updateMass() {
	m.mass = kernel.Sum(m.weights)
	m.logWeights = resize(m.logWeights, len(m.weights))
	kernel.Log(m.logWeights, m.weights)
}

// equalizeMasses removes a rounding difference between the masses by changing a. It
// adds the same amount to each weight, unless that would change one by more than half:
// then it scales them, and reports so.
func equalizeMasses(a, b *measure) (isProportional bool, err error) {
	const relativeTolerance = 1e-4
	difference := b.mass - a.mass
	if math.Abs(difference) > relativeTolerance*b.mass {
		return false, fmt.Errorf("the weights a sum to %.6g and b to %.6g: make the sums equal, or use unbalanced transport", a.mass, b.mass)
	}
	shift := difference / float64(len(a.weights))
	if isProportional = 2*math.Abs(shift) > slices.Min(a.weights); isProportional {
		kernel.Scale(a.weights, a.weights, b.mass/a.mass)
	} else {
		kernel.Shift(a.weights, a.weights, shift)
	}
	a.updateMass()
	return isProportional, nil
}

func loadPoints[T kernel.Float](m *measure, points []T, cost costDefinition) error {
	dimension := len(points) / m.size
	if m.dimension = dimension; cost.projectsToSphere {
		m.dimension, m.norms = dimension+1, resize(m.norms, m.size)
	}
	m.points = resize(m.points, m.size*m.dimension)
	var hasNonFinite atomic.Bool
	forEachRowRange(m.size, dimension, func(_, start, end int) {
		rows := points[start*dimension : end*dimension]
		if findNonFinite(rows) >= 0 {
			hasNonFinite.Store(true)
		}
		if !cost.projectsToSphere {
			kernel.Convert(m.points[start*dimension:], rows)
			return
		}
		for index := start; index < end; index++ {
			kernel.Convert(m.getPoint(index), points[index*dimension:][:dimension])
			m.norms[index] = projectToSphere(m.getPoint(index))
		}
	})
	if hasNonFinite.Load() {
		return checkFinite(m.pointsName, points, dimension)
	}
	m.computeMoments()
	return nil
}

// sphereRadius is the norm at which the squared distance of two vectors is 1 - cos.
const sphereRadius = math.Sqrt2 / 2

// projectToSphere scales all but the last coordinate of point to sphereRadius, and
// returns their previous norm. A zero vector maps to the last axis, so its cost
// is 1 to any other vector and 0 to a zero vector.
func projectToSphere(point []float64) (norm float64) {
	vector, last := point[:len(point)-1], &point[len(point)-1]
	norm, *last = math.Sqrt(kernel.Dot(vector, vector)), 0
	if norm == 0 {
		*last = sphereRadius
	} else {
		kernel.Scale(vector, vector, sphereRadius/norm)
	}
	return norm
}

// computeMoments sets mean and variance. It sums differences from the first
// point, so that equal points have a variance of exactly 0.
func (m *measure) computeMoments() {
	first, count := m.getPoint(m.supportIndices[0]), len(m.weights)
	const cacheLineLength = 8 // separates the sums of different threads
	stride := m.dimension + cacheLineLength
	m.rangeSums = resizeZeroed(m.rangeSums, countRowRanges(count, m.dimension)*stride)
	forEachRowRange(count, m.dimension, func(rangeIndex, start, end int) {
		sum := m.rangeSums[rangeIndex*stride:][:m.dimension]
		for i := start; i < end; i++ {
			addScaledDifference(sum, m.getPoint(m.supportIndices[i]), first, m.weights[i])
		}
	})
	m.mean = resizeZeroed(m.mean, m.dimension)
	for sum := range slices.Chunk(m.rangeSums, stride) {
		kernel.Add(m.mean, m.mean, sum[:m.dimension])
	}
	kernel.Scale(m.mean, m.mean, 1/m.mass)
	kernel.Add(m.mean, m.mean, first)
	m.variance, m.maxSquaredDeviation = m.computeSquaredDistanceStatistics(m.mean)
}

// reduceSupport evaluates a term for each position in the support, in parallel. It
// returns the sum of the first results and the maximum of the second, or 0.
func (m *measure) reduceSupport(evaluate func(i int) (addend, candidate float64)) (sum, maximum float64) {
	rangeCount := countRowRanges(len(m.weights), m.dimension)
	m.rangeSums = resize(m.rangeSums, 2*rangeCount)
	sums, maxima := m.rangeSums[:rangeCount], m.rangeSums[rangeCount:]
	forEachRowRange(len(m.weights), m.dimension, func(rangeIndex, start, end int) {
		var sum, maximum float64
		for i := start; i < end; i++ {
			addend, candidate := evaluate(i)
			sum, maximum = sum+addend, max(maximum, candidate)
		}
		sums[rangeIndex], maxima[rangeIndex] = sum, maximum
	})
	return kernel.Sum(sums), kernel.Max(maxima)
}

// computeSquaredDistanceStatistics returns the weighted mean and the maximum of the squared distances
// from the support to center.
func (m *measure) computeSquaredDistanceStatistics(center []float64) (mean, maximum float64) {
	sum, maximum := m.reduceSupport(func(i int) (float64, float64) {
		distance := computeSquaredDistance(m.getPoint(m.supportIndices[i]), center)
		return m.weights[i] * distance, distance
	})
	return sum / m.mass, maximum
}

// computeMaxSquaredNorm returns the largest squared distance of the support from origin.
func (m *measure) computeMaxSquaredNorm() float64 {
	if slices.Equal(m.origin, m.mean) {
		return m.maxSquaredDeviation
	}
	_, maximum := m.computeSquaredDistanceStatistics(m.origin)
	return maximum
}

// computeGradientMeanSquare returns the mean squared norm of pointGradient per unit mass.
func (m *measure) computeGradientMeanSquare() float64 {
	sum, _ := m.reduceSupport(func(i int) (float64, float64) {
		return computeSquaredNorm(m.getPointGradient(m.supportIndices[i])) / m.weights[i], 0
	})
	return sum / m.mass
}

func (m *measure) clearPointGradient() {
	m.pointGradient, m.gradientRoundingError = resize(m.pointGradient, len(m.points)), 0
	forEachRowRange(m.size, m.dimension, func(_, start, end int) { clear(m.pointGradient[start*m.dimension : end*m.dimension]) })
}

// storePointGradient writes pointGradient to dst, as the gradient in the input rows.
func storePointGradient[T kernel.Float](dst []T, m *measure) {
	dimension := len(dst) / m.size
	forEachRowRange(m.size, dimension, func(_, start, end int) {
		if dimension == m.dimension {
			kernel.Convert(dst[start*dimension:], m.pointGradient[start*dimension:end*dimension])
			return
		}
		clear(dst[start*dimension : end*dimension])
		for index := start; index < end; index++ {
			if norm := m.norms[index]; norm > 0 {
				point, gradient := m.getPoint(index)[:dimension], m.getPointGradient(index)[:dimension]
				kernel.Axpy(gradient, point, -2*kernel.Dot(point, gradient))
				kernel.Scale(gradient, gradient, sphereRadius/norm)
				kernel.Convert(dst[index*dimension:], gradient)
			}
		}
	})
}
