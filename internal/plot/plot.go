// Package plot writes the plots of a run as PNG files.
package plot

import (
	"bytes"
	"image"
	"image/color"
	"image/png"
	"math"
	"os"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
)

// palette holds colors that color-blind readers can distinguish.
var palette = []color.NRGBA{{0, 114, 178, 255}, {213, 94, 0, 255}, {120, 120, 120, 255}}

func getSeriesColor(series int, alpha float64) color.NRGBA {
	c := palette[series%len(palette)]
	c.A = uint8(255 * alpha)
	return c
}

// Cloud is a labelled set of points.
type Cloud struct {
	Label  string
	Width  int
	Values []float64 // row-major
}

func (c Cloud) rows() int { return len(c.Values) / c.Width }

// at returns point i's position in a plot of the first two coordinates. Points
// on a line are drawn at the given height.
func (c Cloud) at(i int, height float64) plotter.XY {
	if c.Width == 1 {
		return plotter.XY{X: c.Values[i], Y: height}
	}
	return plotter.XY{X: c.Values[i*c.Width], Y: c.Values[i*c.Width+1]}
}

func (c Cloud) column(j int) []float64 {
	values := make([]float64, c.rows())
	for i := range values {
		values[i] = c.Values[i*c.Width+j]
	}
	return values
}

// A figure is a grid of panels on one image.
type figure struct {
	canvas *vgimg.Canvas
	panels [][]*plot.Plot
}

func newFigure(rows, columns int, width, height vg.Length) *figure {
	f := &figure{canvas: vgimg.New(width*vg.Length(columns), height*vg.Length(rows))}
	for range rows {
		f.panels = append(f.panels, make([]*plot.Plot, columns))
	}
	return f
}

func (f *figure) addPanel(row, column int, xLabel, yLabel string) *plot.Plot {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text, p.Legend.Top = xLabel, yLabel, true
	p.X.Tick.Marker, p.Y.Tick.Marker = roundTicks{}, roundTicks{}
	sansFont := func(size vg.Length) font.Font { return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size} }
	p.Title.TextStyle.Font, p.Legend.TextStyle.Font = sansFont(12), sansFont(10)
	p.X.Label.TextStyle.Font, p.Y.Label.TextStyle.Font = sansFont(10), sansFont(10)
	p.X.Tick.Label.Font, p.Y.Tick.Label.Font = sansFont(8), sansFont(8)
	f.panels[row][column] = p
	return p
}

func (f *figure) save(root *os.Root, fileName string) error {
	const gap = 8
	tiles := draw.Tiles{
		Rows: len(f.panels), Cols: len(f.panels[0]),
		PadX: gap, PadY: gap, PadLeft: gap, PadRight: 2 * gap, PadTop: gap, PadBottom: gap,
	}
	for i, row := range plot.Align(f.panels, tiles, draw.New(f.canvas)) {
		for j, canvas := range row {
			if p := f.panels[i][j]; p != nil {
				p.Draw(canvas)
			}
		}
	}
	var file bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&file, f.canvas.Image()); err != nil {
		return err
	}
	return atomicfile.WriteIn(root, fileName, file.Bytes())
}

// An axisRange is the range of an axis.
type axisRange struct{ low, high float64 }

// computeAxisRange returns the range of values without trimFraction of them at each end, plus a margin.
func computeAxisRange(values []float64, trimFraction float64) axisRange {
	sorted := slices.DeleteFunc(slices.Sorted(slices.Values(values)), math.IsNaN)
	if len(sorted) == 0 {
		return axisRange{0, 1}
	}
	trimCount := int(trimFraction * float64(len(sorted)))
	const maxMagnitude = 1e300 // so that the width is finite
	low, high := min(max(sorted[trimCount], -maxMagnitude), maxMagnitude), min(max(sorted[len(sorted)-1-trimCount], -maxMagnitude), maxMagnitude)
	margin := max(0.08*(high-low), 1e-12*math.Abs(low), 1e-300)
	if low == high {
		margin = max(0.5, margin)
	}
	return axisRange{low - margin, high + margin}
}

func (s axisRange) applyTo(axis *plot.Axis) { axis.Min, axis.Max = s.low, s.high }

// roundTicks marks multiples of 1, 2 or 5 times a power of ten. Unlike the
// default, it takes the same short time on any range.
type roundTicks struct{}

func (roundTicks) Ticks(low, high float64) (ticks []plot.Tick) {
	power := math.Pow(10, math.Floor(math.Log10((high-low)/5)))
	step := 10 * power
	for _, multiple := range []float64{5, 2} {
		if (high-low)/(multiple*power) < 5.5 {
			step = multiple * power
		}
	}
	for k := math.Ceil(low / step); k*step <= high && len(ticks) < 7; k++ {
		ticks = append(ticks, plot.Tick{Value: k * step, Label: strconv.FormatFloat(k*step+0, 'g', 14, 64)})
	}
	return ticks
}

// rasterScatter is a scatter plot that blends its points straight into the image,
// which is many times faster than drawing each as a path.
type rasterScatter struct {
	image *image.RGBA
	x, y  [][]float64 // for each series; an empty one is skipped
}

func (s rasterScatter) Plot(c draw.Canvas, p *plot.Plot) {
	transformX, transformY := p.Transforms(&c)
	longest := len(slices.MaxFunc(s.x, func(a, b []float64) int { return len(a) - len(b) }))
	for i := range longest { // interleaved, so that no series occludes another
		for series := range s.x {
			if i >= len(s.x[series]) {
				continue
			}
			if at := (vg.Point{X: transformX(s.x[series][i]), Y: transformY(s.y[series][i])}); c.Contains(at) {
				s.blendPixel(int(at.X.Dots(vgimg.DefaultDPI)), s.image.Rect.Dy()-int(at.Y.Dots(vgimg.DefaultDPI)), palette[series])
			}
		}
	}
}

func (s rasterScatter) blendPixel(x, y int, lineColor color.NRGBA) {
	mix := func(old, lineColor uint8) uint8 { return uint8((int(old) + int(lineColor)) / 2) }
	for i := range 4 {
		old := s.image.RGBAAt(x+i%2, y-i/2)
		s.image.SetRGBA(x+i%2, y-i/2, color.RGBA{mix(old.R, lineColor.R), mix(old.G, lineColor.G), mix(old.B, lineColor.B), 255})
	}
}

func newLine(points plotter.XYs, lineColor color.Color, width vg.Length) *plotter.Line {
	return &plotter.Line{XYs: points, Color: lineColor, Width: width}
}
