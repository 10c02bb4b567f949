package preprocess

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/train/data"
)

// EncodedRows holds rows as the input nodes of a flow take them. Each slice is
// row-major, and empty if the model has no such input.
type EncodedRows[T kernel.Float] struct {
	Count                  int
	Targets, Given, States []T
	// LogJacobian is the mean over the rows of what to add to their
	// log-probability to get it in the columns' units.
	LogJacobian float64
}

// EncodeTable encodes the given rows of a table whose columns start with the
// targets and then the conditions. rng dequantizes the values unless it is nil.
func EncodeTable[T kernel.Float](t *Transform, table *data.Table, rows []int32, rng *rand.Rand) (*EncodedRows[T], error) {
	n, codec, row := len(rows), t.NewRowCodec(), make([]float64, t.TargetCount+t.GivenCount)
	e := &EncodedRows[T]{Count: n, Targets: make([]T, n*t.Dim), Given: make([]T, n*t.GivenWidth), States: make([]T, n*len(t.States))}
	codec.Rng, codec.Extrapolate = rng, true
	for i, index := range rows {
		table.Row(row, int(index))
		if err := codec.SetGiven(row[t.TargetCount:], int(index)); err != nil {
			return nil, err
		}
		logJacobian, invalidIndex := codec.Encode(row[:t.TargetCount])
		if invalidIndex >= 0 {
			return nil, t.targets[invalidIndex].newCellError(int(index), row[invalidIndex])
		}
		e.LogJacobian += logJacobian / float64(n)
		e.SetRow(i, codec)
	}
	return e, nil
}

// SetRow copies the current row of codec to row i.
func (e *EncodedRows[T]) SetRow(i int, codec *RowCodec) {
	kernel.Convert(e.Targets[i*codec.Dim:], codec.Coordinates)
	if codec.GivenWidth > 0 {
		kernel.Convert(e.Given[i*codec.GivenWidth:], codec.Conditions)
		kernel.Convert(e.States[i*len(codec.States):], codec.StateCodes)
	}
}

var errNotScalingOnly = errors.New("the columns have states, formulas or a baseline, so targets and conditions must be encoded together: use Model.Encode")

// EncodeTargets implements models.EncodeTargets.
func EncodeTargets[T kernel.Float](c *Columns, dst []T, rows []float64, rng *rand.Rand) (logJacobian float64, err error) {
	t, err := Compile(c)
	if err != nil {
		return 0, err
	}
	if !t.IsScalingOnly() {
		return 0, errNotScalingOnly
	}
	if len(rows)%t.Dim != 0 || len(dst) != len(rows) {
		return 0, fmt.Errorf("cannot encode %d values into %d as rows of %d columns", len(rows), len(dst), t.Dim)
	}
	codec := t.NewRowCodec()
	codec.Rng = rng
	for i := 0; i < len(rows); i += t.Dim {
		rowLogJacobian, invalidIndex := codec.Encode(rows[i : i+t.Dim])
		if invalidIndex >= 0 {
			return 0, t.targets[invalidIndex].newCellError(i/t.Dim, rows[i+invalidIndex])
		}
		logJacobian += rowLogJacobian
		kernel.Convert(dst[i:], codec.Coordinates)
	}
	return logJacobian, nil
}

// EncodeGiven implements models.EncodeGiven.
func EncodeGiven[T kernel.Float](c *Columns, dst []T, rows []float64) error {
	t, err := Compile(c)
	if err != nil {
		return err
	}
	if t.States != nil {
		return errNotScalingOnly
	}
	n, codec := len(rows)/max(1, t.GivenCount), t.NewRowCodec()
	if len(rows) != n*t.GivenCount || len(dst) != n*t.GivenWidth {
		return fmt.Errorf("cannot encode %d values as rows of %d conditions into %d as rows of %d", len(rows), t.GivenCount, len(dst), t.GivenWidth)
	}
	codec.Extrapolate = true
	for i := range n {
		if err := codec.SetGiven(rows[i*t.GivenCount:][:t.GivenCount], i); err != nil {
			return err
		}
		kernel.Convert(dst[i*t.GivenWidth:], codec.Conditions)
	}
	return nil
}
