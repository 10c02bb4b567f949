package plot

import (
	"image"
	"math"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/sinkflow/sinkflow/internal/random"
)

// The most columns that a pair plot and a plot of marginals show.
const (
	MaxPairColumns     = 5
	MaxMarginalColumns = 36
)

// A Table holds up to three non-empty clouds over the same columns. NaN values are not drawn.
type Table struct {
	Names []string
	// Categories is nil, or holds the labels of each discrete column and nil for
	// any other. The values of a discrete column are indices into its labels.
	Categories [][]string
	Clouds     []Cloud
}

// A variable is one column of a Table.
type variable struct {
	name       string
	categories []string
	values     [][]float64 // by cloud
	axisRange
}

func (t Table) listVariables(limit int) (variables []variable) {
	for j, name := range t.Names[:min(len(t.Names), limit)] {
		v := variable{name: name}
		for _, cloud := range t.Clouds {
			v.values = append(v.values, cloud.column(j))
		}
		if v.axisRange = computeAxisRange(slices.Concat(v.values...), 0.004); t.Categories != nil && t.Categories[j] != nil {
			v.categories, v.axisRange = t.Categories[j], axisRange{-0.6, float64(len(t.Categories[j])) - 0.4}
		}
		variables = append(variables, v)
	}
	return variables
}

// Pairs is [Table.SavePairs] for numeric columns.
func Pairs(root *os.Root, fileName string, names []string, clouds ...Cloud) error {
	return Table{Names: names, Clouds: clouds}.SavePairs(root, fileName)
}

// Margins is [Table.SaveMargins] for numeric columns, if there are more than [Pairs] shows.
func Margins(root *os.Root, fileName string, names []string, clouds ...Cloud) error {
	if len(names) <= MaxPairColumns {
		return nil
	}
	return Table{Names: names, Clouds: clouds}.SaveMargins(root, fileName)
}

// SavePairs plots the first MaxPairColumns columns: each one's marginal, and each pair's scatter.
func (t Table) SavePairs(root *os.Root, fileName string) error {
	variables := t.listVariables(MaxPairColumns)
	count := len(variables)
	if count == 2 && len(t.Clouds) == 2 {
		return t.saveSideBySide(root, fileName, variables)
	}
	f := newFigure(count, count, 150+260/vg.Length(count), 120+200/vg.Length(count))
	for i, y := range variables {
		t.addMarginal(f.addPanel(i, i, y.name, ""), y, i == 0)
		for j, x := range variables[:i] {
			addScatter(f, f.addPanel(i, j, x.name, y.name), x, y)
		}
	}
	return f.save(root, fileName)
}

func (t Table) saveSideBySide(root *os.Root, fileName string, variables []variable) error {
	f := newFigure(2, 2, 320, 250)
	for k, cloud := range t.Clouds {
		x, y := variables[0], variables[1]
		x.values, y.values = make([][]float64, 2), make([][]float64, 2)
		x.values[k], y.values[k] = variables[0].values[k], variables[1].values[k]
		p := f.addPanel(0, k, x.name, y.name)
		p.Title.Text = cloud.Label
		addScatter(f, p, x, y)
		t.addMarginal(f.addPanel(1, k, variables[k].name, ""), variables[k], k == 0)
	}
	return f.save(root, fileName)
}

// SaveMargins plots the marginals of the first MaxMarginalColumns columns.
func (t Table) SaveMargins(root *os.Root, fileName string) error {
	variables := t.listVariables(MaxMarginalColumns)
	f, gridWidth := newGridFigure(len(variables))
	for j, v := range variables {
		t.addMarginal(f.addPanel(j/gridWidth, j%gridWidth, v.name, ""), v, j == 0)
	}
	return f.save(root, fileName)
}

// newGridFigure returns a nearly square grid for panelCount small panels.
func newGridFigure(panelCount int) (f *figure, gridWidth int) {
	gridWidth = int(math.Ceil(math.Sqrt(float64(panelCount))))
	size := 1 + 1/vg.Length(panelCount)
	return newFigure((panelCount+gridWidth-1)/gridWidth, gridWidth, 190*size, 130*size), gridWidth
}

func addScatter(f *figure, p *plot.Plot, x, y variable) {
	p.Add(rasterScatter{f.canvas.Image().(*image.RGBA), x.getJitteredValues(), y.getJitteredValues()})
	x.configureAxis(&p.X)
	y.configureAxis(&p.Y)
}

// getJitteredValues spreads the points of each category so that they do not coincide.
func (v variable) getJitteredValues() [][]float64 {
	if v.categories == nil {
		return v.values
	}
	jittered, rng := make([][]float64, len(v.values)), random.New(0, "plot jitter "+v.name, 0)
	for k, values := range v.values {
		for _, value := range values {
			jittered[k] = append(jittered[k], value+0.7*(rng.Float64()-0.5))
		}
	}
	return jittered
}

func (v variable) configureAxis(axis *plot.Axis) {
	const maxLabels, maxLabelLength = 6, 8
	if v.applyTo(axis); v.categories == nil {
		return
	}
	var ticks plot.ConstantTicks
	for i := 0; i < len(v.categories); i += 1 + (len(v.categories)-1)/maxLabels {
		label := []rune(v.categories[i])
		ticks = append(ticks, plot.Tick{Value: float64(i), Label: string(label[:min(len(label), maxLabelLength)])})
	}
	axis.Tick.Marker = ticks
}

// addMarginal draws a histogram for each cloud, or grouped bars for a discrete variable.
func (t Table) addMarginal(p *plot.Plot, v variable, hasLegend bool) {
	for k, values := range v.values {
		if v.categories != nil {
			width := 0.8 / float64(len(v.values))
			p.Add(newBars(computeFrequencies(values, -0.5, 1, len(v.categories)), -0.4+float64(k)*width, 1, width, k))
		} else {
			p.Add(v.newHistogram(k))
		}
		if hasLegend {
			p.Legend.Add(t.Clouds[k].Label, newLine(nil, palette[k], 1))
		}
	}
	v.configureAxis(&p.X)
	p.Y.Min, p.Y.Max = 0, 1.3*p.Y.Max // space for the legend
	p.HideY()
}

func (v variable) newHistogram(series int) *plotter.Line {
	start, binWidth := v.low, (v.high-v.low)/40
	if !slices.ContainsFunc(v.values[len(v.values)-1], func(value float64) bool { return math.Abs(value-math.Trunc(value)) > 0 }) {
		start, binWidth = math.Round(start)-0.5, math.Ceil(binWidth) // each bin holds equally many integers
	}
	var points plotter.XYs
	for i, frequency := range computeFrequencies(v.values[series], start, binWidth, int((v.high-start)/binWidth)+2) {
		points = append(points, plotter.XY{X: start + float64(i)*binWidth, Y: frequency})
	}
	outline := newLine(points, palette[series], 1)
	outline.StepStyle = plotter.PostStep
	return outline
}

// computeFrequencies returns the fraction of values in each of binCount bins.
func computeFrequencies(values []float64, start, binWidth float64, binCount int) []float64 {
	frequencies := make([]float64, binCount)
	for _, value := range values {
		if bin := (value - start) / binWidth; bin >= 0 && bin < float64(binCount) {
			frequencies[int(bin)] += 1 / float64(len(values))
		}
	}
	return frequencies
}

// newBars returns bars of the given heights whose left edges are at start + i·spacing.
func newBars(heights []float64, start, spacing, width float64, series int) *plotter.Histogram {
	bars := &plotter.Histogram{FillColor: getSeriesColor(series, 1), Width: width}
	for i, height := range heights {
		left := start + float64(i)*spacing
		bars.Bins = append(bars.Bins, plotter.HistogramBin{Min: left, Max: left + width, Weight: height})
	}
	return bars
}

// Ranks plots a histogram of ranks in (0, 1) for each of the first MaxMarginalColumns
// names, with lines at the 95% range of a bin under the uniform distribution.
func Ranks(root *os.Root, fileName string, names []string, ranks [][]float64) error {
	const binCount, binWidth = 10, 0.1
	names = names[:min(len(names), MaxMarginalColumns)]
	f, gridWidth := newGridFigure(len(names))
	for j, name := range names {
		p := f.addPanel(j/gridWidth, j%gridWidth, "rank of "+name, "")
		p.Add(newBars(computeFrequencies(ranks[j], 0, binWidth, binCount), 0.005, binWidth, binWidth-0.01, 0))
		margin := 1.96 * math.Sqrt(binWidth*(1-binWidth)/float64(len(ranks[j])))
		for _, y := range []float64{max(binWidth-margin, 0), binWidth + margin} {
			p.Add(newLine(plotter.XYs{{X: 0, Y: y}, {X: 1, Y: y}}, palette[1], 1))
		}
		p.Y.Min = 0
	}
	return f.save(root, fileName)
}
