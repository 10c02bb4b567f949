package formula

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
)

// quantityLanes is the number of draws whose quantities are evaluated together.
const quantityLanes = 32

// Quantities are the values that a run reports: the parameters, then the derived quantities.
type Quantities struct {
	// Names holds the name of each scalar element. The first ParameterCount belong to parameters.
	Names          []string
	ParameterCount int
	steps, outputs []*step
}

// newQuantities selects the parameters, and the definitions that depend on them. It omits matrices,
// vectors over long data, and definitions that would exceed maxDimensions derived elements.
func (s *scope) newQuantities(parameters []Parameter, definedNames []string) *Quantities {
	q := &Quantities{}
	addQuantity := func(name string, size int) {
		q.Names, q.outputs = append(q.Names, listElementNames(name, size, s.levels[name])...), append(q.outputs, newStep(identity, s.names[name]))
	}
	for _, p := range parameters {
		addQuantity(p.Name, p.Size)
	}
	q.ParameterCount = len(q.Names)
	for _, name := range definedNames {
		switch v := s.names[name]; {
		case v.isData(), v.length == s.rowCount && v.length > maxReportedRows, len(q.Names)-q.ParameterCount+v.length > maxDimensions:
		case v.length == 1:
			addQuantity(name, 0)
		default:
			addQuantity(name, v.length)
		}
	}
	q.steps = scheduleSteps(s.parameters, nil, q.outputs...)
	return q
}

// Evaluate maps rows of the Dimensions to rows of the quantities.
func (q *Quantities) Evaluate(draws []float64) []float64 {
	dimensionCount, width := q.steps[0].length, len(q.Names)
	drawCount := len(draws) / dimensionCount
	src, dst := backend.FromSlice(draws, drawCount, dimensionCount), backend.NewArray[float64](nil, drawCount, width)
	stages := newStages(compileSteps[float64](q.steps, nil), quantityLanes)
	for first := 0; first < drawCount; first += quantityLanes {
		count := min(quantityLanes, drawCount-first)
		backend.Copy(stages[0].out.ColRange(0, count), src.RowRange(first, first+count).Transposed())
		stages.evaluate(false)
		column := 0
		for _, output := range q.outputs {
			elements := stages[slices.Index(q.steps, output)].out.ColRange(0, count)
			backend.Copy(dst.RowRange(first, first+count).ColRange(column, column+output.length), elements.Transposed())
			column += output.length
		}
	}
	return dst.Slice()
}
