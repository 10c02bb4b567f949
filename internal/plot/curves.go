package plot

import (
	"fmt"
	"os"
	"slices"

	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// Curve is a labelled metric over the steps.
type Curve struct {
	Label  string
	Steps  []int
	Values []float64
}

const (
	maxCurvePoints = 1000
	// legendFraction is the space above the curves that the legend occupies, relative to their range.
	legendFraction = 0.3
)

// Curves draws metrics over the entire run and over its last three quarters, where
// small changes are visible, and marks keptStep. Without values it draws nothing.
func Curves(root *os.Root, fileName string, keptStep int, curves ...Curve) error {
	curves = slices.DeleteFunc(slices.Clone(curves), func(c Curve) bool { return len(c.Steps) == 0 })
	if len(curves) == 0 {
		return nil
	}
	f := newFigure(1, 2, 320, 240)
	for panelIndex, title := range []string{"whole run", "last three quarters"} {
		p := f.addPanel(0, panelIndex, "step", "loss")
		p.Title.Text = title
		var plottedValues []float64
		for k, c := range curves {
			var points plotter.XYs
			for i := panelIndex * len(c.Steps) / 4; i < len(c.Steps); i += 1 + len(c.Steps)/maxCurvePoints {
				points = append(points, plotter.XY{X: float64(c.Steps[i]), Y: c.Values[i]})
				plottedValues = append(plottedValues, c.Values[i])
			}
			trace := newLine(points, getSeriesColor(k, 1), 1.2)
			p.Add(trace)
			p.Legend.Add(c.Label, trace)
			if len(points) == 1 {
				p.Add(newScatter(points, k))
			}
		}
		yRange := computeAxisRange(plottedValues, 0)
		if x := float64(keptStep); panelIndex == 0 || x >= p.X.Min {
			marker := newLine(plotter.XYs{{X: x, Y: yRange.low}, {X: x, Y: yRange.high}}, palette[2], 1)
			marker.Dashes = []vg.Length{3, 2}
			p.Add(marker)
			p.Legend.Add(fmt.Sprint("kept step ", keptStep), marker)
		}
		yRange.high += legendFraction * (yRange.high - yRange.low)
		yRange.applyTo(&p.Y)
	}
	return f.save(root, fileName)
}
