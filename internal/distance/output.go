package distance

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sinkflow/sinkflow/internal/plot"
	"github.com/sinkflow/sinkflow/train/data"
)

// WritePlan streams the plan as CSV, with a row for each point of x.
func (s *Solution) WritePlan(w io.Writer) error {
	names := make([]string, len(s.y.Values)/s.y.Width)
	for j := range names {
		names[j] = fmt.Sprint("y", j+1)
	}
	writer, err := data.NewWriter(w, names)
	if err != nil {
		return err
	}
	const bufferedEntries = 1 << 16 // enough for the writer to format in parallel
	var buffer []float64
	err = s.VisitPlanRows(func(_, _ int, row []float64) (err error) {
		if buffer = append(buffer, row...); len(buffer) >= bufferedEntries {
			buffer, err = buffer[:0], writer.Write(buffer)
		}
		return err
	})
	if err != nil {
		return err
	}
	return writer.Write(buffer)
}

// PlotPlan draws the points and the largest entries of the plan in a PNG file.
func (s *Solution) PlotPlan(path string) error {
	var links plot.Links
	if err := s.VisitPlanRows(func(_, index int, row []float64) error { links.AddRow(index, row); return nil }); err != nil {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	return plot.Plan(root, filepath.Base(path), s.columnNames, s.x, s.y, links)
}

// WritePotentials writes f and then g as CSV, with the columns side, row and potential.
func (s *Solution) WritePotentials(w io.Writer) error {
	f, g, err := s.Potentials()
	if err != nil {
		return err
	}
	writer, err := data.NewWriter(w, []string{"side", "row", "potential"})
	if err != nil {
		return err
	}
	if err := writer.SetLevels(0, []string{"x", "y"}); err != nil {
		return err
	}
	var values []float64
	for side, potentials := range [][]float64{f.Float64s(), g.Float64s()} {
		for index, potential := range potentials {
			values = append(values, float64(side), float64(index+1), potential)
		}
	}
	return writer.Write(values)
}

// WriteMap writes the images of the points of Comparison.MapPath as CSV.
func (s *Solution) WriteMap(w io.Writer) error {
	mapped, err := s.MapPoints(newMatrix(s.mapPoints, len(s.columnNames)))
	if err != nil {
		return err
	}
	writer, err := data.NewWriter(w, s.columnNames)
	if err != nil {
		return err
	}
	return writer.Write(mapped.Float64s())
}
