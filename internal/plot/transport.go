package plot

import (
	"cmp"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// The most points of a cloud, and the most pairs of a plan, that are drawn.
const (
	maxDots  = 1500
	maxLinks = 1500
)

// Paths draws the trajectories of points through the frames, towards a target.
func Paths(root *os.Root, fileName string, names []string, frames [][]float64, target Cloud) error {
	f, p := newPlaneFigure(names)
	start, end := Cloud{"start", target.Width, frames[0]}, Cloud{"end", target.Width, frames[len(frames)-1]}
	for i := range start.rows() {
		trajectory := make(plotter.XYs, len(frames))
		for k, frame := range frames {
			trajectory[k] = Cloud{Width: target.Width, Values: frame}.at(i, float64(k)/float64(max(len(frames)-1, 1)))
		}
		p.Add(newLine(trajectory, getSeriesColor(2, 0.5), 0.7))
	}
	addCloud(p, start, 0, 2)
	addCloud(p, target, 1, 0).Radius *= 1.6
	addCloud(p, end, 1, 1)
	return f.save(root, fileName)
}

// A Link is one entry of a transport plan.
type Link struct {
	Row, Column int
	Mass        float64
}

// Links collects the largest entries of a plan, in bounded memory.
type Links struct {
	entries   []Link
	threshold float64 // entries up to this mass are not drawn
}

// AddRow offers one row of the plan.
func (l *Links) AddRow(row int, masses []float64) {
	for column, mass := range masses {
		if mass > l.threshold {
			if l.entries = append(l.entries, Link{row, column, mass}); len(l.entries) == 2*maxLinks {
				l.keepLargest()
			}
		}
	}
}

func (l *Links) keepLargest() {
	slices.SortStableFunc(l.entries, func(a, b Link) int { return cmp.Compare(b.Mass, a.Mass) })
	if len(l.entries) > maxLinks {
		l.entries, l.threshold = l.entries[:maxLinks], l.entries[maxLinks].Mass
	}
}

// Plan draws two clouds and the largest entries of a transport plan between them.
func Plan(root *os.Root, fileName string, names []string, x, y Cloud, links Links) error {
	f, p := newPlaneFigure(names)
	links.keepLargest()
	for _, link := range links.entries {
		if fraction := link.Mass / links.entries[0].Mass; fraction > 0.02 {
			p.Add(newLine(plotter.XYs{x.at(link.Row, 0), y.at(link.Column, 1)}, getSeriesColor(2, 0.8*fraction), 1))
		}
	}
	addCloud(p, x, 0, 0)
	addCloud(p, y, 1, 1)
	return f.save(root, fileName)
}

func newPlaneFigure(names []string) (*figure, *plot.Plot) {
	f := newFigure(1, 1, 480, 420)
	names = append(slices.Clone(names), "")
	p := f.addPanel(0, 0, names[0], names[1])
	p.Legend.Left = true
	return f, p
}

func addCloud(p *plot.Plot, c Cloud, height float64, series int) *plotter.Scatter {
	var points plotter.XYs
	for i := 0; i < c.rows(); i += 1 + c.rows()/maxDots {
		points = append(points, c.at(i, height))
	}
	scatter := newScatter(points, series)
	p.Add(scatter)
	p.Legend.Add(c.Label, scatter)
	return scatter
}

func newScatter(points plotter.XYs, series int) *plotter.Scatter {
	radius := vg.Length(3)
	if len(points) > 100 {
		radius = 1.5
	}
	return &plotter.Scatter{XYs: points, Color: getSeriesColor(series, 0.85), Radius: radius, Shape: draw.CircleGlyph{}}
}
