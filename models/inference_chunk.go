package models

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/numeric"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/preprocess"
	"github.com/sinkflow/sinkflow/internal/random"
)

const (
	defaultQuadraturePoints = 16
	// maxDrawAttempts limits the redraws of a row whose derived column is out of bounds.
	maxDrawAttempts = 20
)

// A chunk is a range of consecutive rows of a call to Score or Sample.
type chunk struct {
	model       *Model
	codec       *preprocess.RowCodec
	rows, given []float64 // given covers the entire call
	first, n    int
}

func (m *Model) newChunk(rows, given []float64, first int) *chunk {
	codec := m.transform.NewRowCodec()
	codec.Extrapolate = m.options.Extrapolate
	return &chunk{model: m, codec: codec, rows: rows, given: given, first: first, n: len(rows) / codec.TargetCount}
}

func (c *chunk) getRow(i int) []float64 { return c.rows[i*c.codec.TargetCount:][:c.codec.TargetCount] }

// selectGiven sets the codec's conditions to those of row i. Rows must be visited from 0.
func (c *chunk) selectGiven(i int) error {
	switch width := c.codec.GivenCount; {
	case len(c.given) != width:
		return c.codec.SetGiven(c.given[(c.first+i)*width:][:width], c.first+i)
	case i == 0:
		return c.codec.SetGiven(c.given, 0)
	}
	return nil
}

// withBatch calls use with the input memory of a flow program, and a function that runs it.
func (c *chunk) withBatch[T kernel.Float](to Direction, use func(batch *EncodedRows[T], runFlow func() ([]T, error)) error) error {
	batch := &EncodedRows[T]{Count: c.n, States: make([]T, c.n*len(c.codec.States))}
	if c.codec.Dim == 0 {
		batch.Given = make([]T, c.n*c.codec.GivenWidth)
		return use(batch, func() ([]T, error) { return make([]T, c.n), nil })
	}
	return withProgram(c.model, to, c.n, func(p *program[T]) error {
		batch.Targets, batch.Given = p.rows[:c.n*c.codec.Dim], p.given[:c.n*c.codec.GivenWidth]
		return use(batch, p.run)
	})
}

// runStateNetwork scores batch.States, or draws them if uniforms is not nil.
func (c *chunk) runStateNetwork[T kernel.Float](batch *EncodedRows[T], uniforms []float64) (logProbabilities []T) {
	pass := c.model.stateNetwork.newPass[T](c.n, false)
	pass.run(c.model.weights[len(c.model.weights)-1].data.([]T), batch.States, batch.Given, uniforms)
	return pass.logProbabilities
}

// listCellPositions returns, for each quadrature point, the position of every
// coordinate within its cell, as a Latin hypercube. The single nil is the center.
func (m *Model) listCellPositions() [][]float64 {
	count := cmp.Or(max(m.options.QuadraturePoints, 0), defaultQuadraturePoints)
	needsQuadrature := func(c Column) bool { return c.Type == preprocess.Integer && c.HasCoordinate() }
	if !slices.ContainsFunc(m.config.Columns.Targets, needsQuadrature) {
		return [][]float64{nil}
	}
	positions, rng := make([][]float64, count), random.New(0, "quadrature", 0)
	for range m.transform.Dim {
		for point, stratum := range rng.Perm(count) {
			positions[point] = append(positions[point], (float64(stratum)+0.5)/float64(count))
		}
	}
	return positions
}

func scoreChunk[T kernel.Float](c *chunk, scores []float64) error {
	return c.withBatch(ToBase, func(batch *EncodedRows[T], runFlow func() ([]T, error)) error {
		positions, pointScores := c.model.listCellPositions(), scores
		for point := range positions {
			if c.codec.CellPositions = positions[point]; point == 1 {
				pointScores = make([]float64, c.n)
			}
			if err := c.scoreCoordinates(pointScores, batch, runFlow); err != nil {
				return err
			}
			for i := 0; i < c.n && point > 0; i++ {
				scores[i] = floats.LogSumExp([]float64{scores[i], pointScores[i]})
			}
		}
		floats.AddConst(-math.Log(float64(len(positions))), scores)
		if c.model.stateNetwork != nil {
			for i, logProbability := range c.runStateNetwork(batch, nil) {
				scores[i] += float64(logProbability)
			}
		}
		return nil
	})
}

// scoreCoordinates encodes the rows into batch, and sets scores to the flow's log-density in the columns' units.
func (c *chunk) scoreCoordinates[T kernel.Float](scores []float64, batch *EncodedRows[T], runFlow func() ([]T, error)) error {
	for i := range scores {
		if err := c.selectGiven(i); err != nil {
			return err
		}
		var invalidIndex int
		if scores[i], invalidIndex = c.codec.Encode(c.getRow(i)); invalidIndex >= 0 {
			if err := c.codec.CheckFinite(c.getRow(i), c.first+i); err != nil {
				return err
			}
			scores[i] = math.Inf(-1)
		}
		batch.SetRow(i, c.codec)
	}
	logDensities, err := runFlow()
	if err != nil {
		return err
	}
	for i := range scores {
		// NaN only results from overflow, for a row far in the tails.
		if scores[i] += float64(logDensities[i]); math.IsNaN(scores[i]) {
			scores[i] = math.Inf(-1)
		}
	}
	return nil
}

func sampleChunk[T kernel.Float](c *chunk, seed uint64) error {
	return c.withBatch(ToData, func(batch *EncodedRows[T], runFlow func() ([]T, error)) error {
		isAccepted, purpose := make([]bool, c.n), "sample"
		for attempt := 1; attempt <= maxDrawAttempts && slices.Contains(isAccepted, false); attempt++ {
			if attempt > 1 {
				purpose = fmt.Sprint("sample attempt ", attempt)
			}
			if err := c.drawInputs(batch, seed, purpose); err != nil {
				return err
			}
			coordinates, err := runFlow()
			if err != nil {
				return err
			}
			if err := c.decodeRows(batch, coordinates, isAccepted); err != nil {
				return err
			}
		}
		return nil
	})
}

// drawInputs fills batch with base noise, drawn states and the encoded conditions.
func (c *chunk) drawInputs[T kernel.Float](batch *EncodedRows[T], seed uint64, purpose string) error {
	codec, firstStream := c.codec, c.first/chunkRows
	for lo := 0; lo < c.n; lo += chunkRows {
		random.Normal(batch.Targets[lo*codec.Dim:min(lo+chunkRows, c.n)*codec.Dim], seed, purpose, firstStream+lo/chunkRows)
	}
	for i := 0; i < c.n && codec.GivenCount > 0; i++ {
		if err := c.selectGiven(i); err != nil {
			return err
		}
		kernel.Convert(batch.Given[i*codec.GivenWidth:], codec.Conditions)
	}
	if codec.States == nil {
		return nil
	}
	uniforms := make([]float64, len(batch.States))
	for stream, values := range slices.Collect(slices.Chunk(uniforms, chunkRows*len(codec.States))) {
		rng := random.New(seed, purpose+" states", firstStream+stream)
		for i := range values {
			values[i] = rng.Float64()
		}
	}
	c.runStateNetwork(batch, uniforms)
	for i := range c.n {
		c.selectStates(batch, i)
		kernel.Convert(batch.Given[i*codec.GivenWidth+codec.ConditionWidth:], codec.Conditions[codec.ConditionWidth:])
		for j := range codec.Masks {
			if !codec.IsActive(j, codec.Conditions) {
				batch.Targets[i*codec.Dim+j] = 0
			}
		}
	}
	return nil
}

// selectStates sets the codec's states to those of row i.
func (c *chunk) selectStates[T kernel.Float](batch *EncodedRows[T], i int) {
	count := len(c.codec.States)
	kernel.Convert(c.codec.StateCodes, batch.States[i*count:][:count])
	c.codec.EncodeStates()
}

// decodeRows writes each row that is not yet accepted, and accepts it if it is in the support.
func (c *chunk) decodeRows[T kernel.Float](batch *EncodedRows[T], coordinates []T, isAccepted []bool) error {
	codec := c.codec
	if coordinates = coordinates[:c.n*codec.Dim]; codec.IsScalingOnly() && numeric.IsFinite(kernel.Sum(coordinates)) {
		kernel.Convert(c.rows, coordinates)
		codec.DecodeScaledRows(c.rows)
		for i := range isAccepted {
			isAccepted[i] = true
		}
		return nil
	}
	for i := range c.n {
		if isAccepted[i] {
			continue
		}
		if err := c.selectGiven(i); err != nil {
			return err
		}
		c.selectStates(batch, i)
		for j, x := range coordinates[i*codec.Dim:][:codec.Dim] {
			if codec.Coordinates[j] = float64(x); !numeric.IsFinite(x) {
				return fmt.Errorf("draw %d: the layers overflowed, so coordinate %d is %w", c.first+i+1, j+1, op.ErrNotFinite)
			}
		}
		isAccepted[i] = codec.Decode(c.getRow(i))
	}
	return nil
}
