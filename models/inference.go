package models

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sinkflow/sinkflow/internal/parallel"
)

const (
	chunkRows        = 512     // rows in one stream of noise, and in one run of a graph on the CPU
	streamValues     = 1 << 20 // the approximate number of values in one call of Stream's callback
	maxSampledValues = 1 << 31 // that Sample holds in memory
)

// InferenceOptions adjust [Model.Score], [Model.Sample] and [Model.Stream].
type InferenceOptions struct {
	// Extrapolate accepts a condition that is outside its training range by more
	// than half of that range. By default that is an error.
	Extrapolate bool
	// QuadraturePoints is the number of points over which Score averages the density
	// in the cells of integer columns that are flow coordinates. The default is 16.
	QuadraturePoints int
	// Device runs the flow's layers: "cpu", "cuda" or "cuda:N". The default is the
	// environment variable SINKFLOW_DEVICE, or else the CPU, as is "auto". A GPU
	// requires the import of package device/cuda.
	Device string
}

// WithOptions returns a model that shares m's weights and uses the given options.
func (m *Model) WithOptions(options InferenceOptions) *Model {
	if m == nil {
		return nil
	}
	return &Model{config: m.config, transform: m.transform, stateNetwork: m.stateNetwork, base: m.base, weights: m.weights, pool: m.pool,
		original: m.getOriginal(), options: options}
}

// Score returns the log-probability of each row: a probability in its discrete
// cells, times a density, in the columns' units, in its continuous cells. It is -Inf
// for a row outside the support. NaN is a missing cell. given holds the conditions
// of every row, or one row of conditions for all.
func (m *Model) Score(rows, given []float64) ([]float64, error) {
	if err := m.checkInitialized(); err != nil {
		return nil, err
	}
	width := m.transform.TargetCount
	if len(rows)%width != 0 {
		return nil, fmt.Errorf("%d values do not form complete rows of the model's %d columns", len(rows), width)
	}
	scores := make([]float64, len(rows)/width)
	if err := m.checkGiven(given, len(scores)); err != nil {
		return nil, err
	}
	score := scoreChunk[float32]
	if m.config.Float64 {
		score = scoreChunk[float64]
	}
	err := m.forEachChunk(len(scores), func(lo, hi int) error {
		return score(m.newChunk(rows[lo*width:hi*width], given, lo), scores[lo:hi])
	})
	if err != nil {
		return nil, err
	}
	return scores, nil
}

// Sample returns n draws in the columns' units, with given as for [Model.Score].
// The same seed gives the same draws, and a larger n only appends to them.
func (m *Model) Sample(n int, given []float64, seed uint64) ([]float64, error) {
	if err := m.checkGiven(given, n); err != nil {
		return nil, err
	}
	if float64(n)*float64(m.transform.TargetCount) > maxSampledValues {
		return nil, fmt.Errorf("%d draws are too many to hold at once: use Stream", n)
	}
	rows := make([]float64, n*m.transform.TargetCount)
	if err := m.drawRows(rows, given, seed, 0); err != nil {
		return nil, err
	}
	return rows, nil
}

// Stream passes the draws of [Model.Sample] to consume, some thousands at a time,
// in a slice that it reuses. It stops at the first error.
func (m *Model) Stream(n int, given []float64, seed uint64, consume func(rows []float64) error) error {
	if err := m.checkGiven(given, n); err != nil {
		return err
	}
	if consume == nil {
		return errors.New("the function passed to Stream is nil")
	}
	width := m.transform.TargetCount
	blockRows := chunkRows * max(1, streamValues/(chunkRows*width))
	rows := make([]float64, min(n, blockRows)*width)
	for first := 0; first < n; first += blockRows {
		rows = rows[:min(n-first, blockRows)*width]
		if err := m.drawRows(rows, given, seed, first); err != nil {
			return err
		}
		if err := consume(rows); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model) checkGiven(given []float64, n int) error {
	if err := m.checkInitialized(); err != nil {
		return err
	}
	if n < 0 {
		return fmt.Errorf("cannot draw %d rows", n)
	}
	if width := m.transform.GivenCount; len(given) != width && len(given) != n*width {
		return fmt.Errorf("got %d values for the model's %d conditions: pass one row of them, or one for each of the %d rows", len(given), width, n)
	}
	return nil
}

// drawRows fills rows with the draws that start at index first.
func (m *Model) drawRows(rows, given []float64, seed uint64, first int) error {
	sample, width := sampleChunk[float32], m.transform.TargetCount
	if m.config.Float64 {
		sample = sampleChunk[float64]
	}
	return m.forEachChunk(len(rows)/width, func(lo, hi int) error { return sample(m.newChunk(rows[lo*width:hi*width], given, first+lo), seed) })
}

// forEachChunk processes n rows in parallel, and returns the error of the earliest chunk.
func (m *Model) forEachChunk(n int, process func(lo, hi int) error) error {
	length := m.getChunkRows()
	errs := make([]error, (n+length-1)/length)
	parallel.For(len(errs), func(i int) { errs[i] = process(i*length, min(n, (i+1)*length)) })
	return cmp.Or(errs...)
}
