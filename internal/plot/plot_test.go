package plot

import (
	"errors"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sinkflow/sinkflow/internal/random"
)

// countColoredPixels counts the pixels of a PNG file that are nearer to blue, and to orange, than to grey.
func countColoredPixels(t *testing.T, path string) (blue, orange int) {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	plotName, err := png.Decode(file)
	if err != nil {
		t.Fatal(err)
	}
	for y := range plotName.Bounds().Dy() {
		for x := range plotName.Bounds().Dx() {
			switch r, _, b, _ := plotName.At(x, y).RGBA(); {
			case b > r+0x2000:
				blue++
			case r > b+0x2000:
				orange++
			}
		}
	}
	return blue, orange
}

func TestPlotsShowBothSeriesAtAnyScale(t *testing.T) {
	for name, c := range map[string]struct {
		width         int
		offset, scale float64
	}{"one column": {1, 0, 1}, "offset": {2, 1.7e9, 1e-3}, "constant": {2, 5, 0}, "huge": {3, 0, math.MaxFloat64 / 8}, "tiny": {6, 0, 1e-310}} {
		t.Run(name, func(t *testing.T) {
			cloud := func(label string) Cloud {
				values := make([]float64, 20*c.width)
				random.Normal(values, 1, label, 0)
				for i, v := range values {
					values[i] = c.offset + c.scale*v
				}
				return Cloud{label, c.width, values}
			}
			x, y, names := cloud("x"), cloud("y"), strings.Fields("a b c d e f")[:c.width]
			plotFunctions := map[string]func(*os.Root, string) error{
				"pairs": func(root *os.Root, path string) error { return Pairs(root, path, names[:min(c.width, 3)], x, y) },
				"paths": func(root *os.Root, path string) error {
					return Paths(root, path, names, [][]float64{x.Values, y.Values}, x)
				},
				"plan": func(root *os.Root, path string) error {
					var links Links
					links.AddRow(19, append(make([]float64, 19), 1))
					return Plan(root, path, names, x, y, links)
				},
				"bars": func(root *os.Root, path string) error {
					return Table{names[:1], [][]string{{"a", "b"}}, []Cloud{{"x", 1, []float64{0, 1}}, {"y", 1, []float64{1, math.NaN()}}}}.SaveMargins(root, path)
				},
				"ranks": func(root *os.Root, path string) error { return Ranks(root, path, names[:1], [][]float64{{0.1, 0.7}}) },
				"curves": func(root *os.Root, path string) error {
					return Curves(root, path, 2, Curve{"x", []int{1, 2}, x.Values}, Curve{"y", []int{2}, y.Values})
				},
			}
			if c.width > MaxPairColumns {
				plotFunctions["margins"] = func(root *os.Root, path string) error { return Margins(root, path, names, x, y) }
			}
			for plotName, draw := range plotFunctions {
				root, err := os.OpenRoot(t.TempDir())
				if err != nil {
					t.Fatal(err)
				}
				path := filepath.Join(root.Name(), plotName+".png")
				if err := errors.Join(draw(root, plotName+".png"), root.Close()); err != nil {
					t.Fatal(err)
				}
				if blue, orange := countColoredPixels(t, path); blue < 10 || orange < 10 {
					t.Errorf("%s has %d blue and %d orange pixels", plotName, blue, orange)
				}
			}
		})
	}
}
