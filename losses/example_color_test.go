package losses_test

import (
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"log"
	"math"
	"os"

	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/losses"
)

// Colour transfer: solve between the colours of two thumbnails, then map every pixel of the full image.
func ExampleResult_MapPoints() {
	// render returns the RGB pixels of a landscape, which blends three colours.
	render := func(size int, phase float64, sky, horizon, ground [3]float64) *tensor.Dense {
		var pixels []float64
		for i := range size * size {
			x, y := (float64(i%size)+0.5)/float64(size), (float64(i/size)+0.5)/float64(size)
			hill := 0.6 + 0.08*math.Sin(7*x+phase)
			for c := range 3 {
				value := sky[c] + (horizon[c]-sky[c])*y/hill
				if y > hill {
					value = ground[c] * (1.3 - y + 0.1*math.Sin(25*x*y))
				}
				pixels = append(pixels, value)
			}
		}
		return tensor.New(tensor.WithShape(size*size, 3), tensor.WithBacking(pixels))
	}
	renderNoon := func(size int) *tensor.Dense {
		return render(size, 0, [3]float64{0.2, 0.45, 0.9}, [3]float64{0.8, 0.9, 1}, [3]float64{0.3, 0.9, 0.25})
	}
	renderDusk := func(size int) *tensor.Dense {
		return render(size, 3, [3]float64{0.35, 0.15, 0.55}, [3]float64{1, 0.65, 0.3}, [3]float64{0.45, 0.2, 0.25})
	}

	result, err := losses.Solve(renderNoon(32), renderDusk(32), losses.WithEpsilon(0.002), losses.WithValue(losses.Regularized))
	if err != nil {
		log.Fatal(err)
	}
	const size = 160
	noon, dusk := renderNoon(size), renderDusk(size)
	recolored, err := result.MapPoints(noon)
	if err != nil {
		log.Fatal(err)
	}

	panels := image.NewRGBA(image.Rect(0, 0, 3*size, size))
	for panel, pixels := range []*tensor.Dense{noon, dusk, recolored} {
		var meanRed float64
		for i := range size * size {
			rgb := pixels.Float64s()[3*i:]
			panels.Set(panel*size+i%size, i/size, color.RGBA{uint8(255 * rgb[0]), uint8(255 * rgb[1]), uint8(255 * rgb[2]), 255})
			meanRed += rgb[0] / (size * size)
		}
		fmt.Printf("mean red: %.2f\n", meanRed)
	}
	file, err := os.CreateTemp("", "color-transfer-*.png")
	if err != nil {
		log.Fatal(err)
	}
	// Omit os.Remove to keep the image.
	if err := errors.Join(png.Encode(file, panels), file.Close(), os.Remove(file.Name())); err != nil {
		log.Fatal(err)
	}
	// Output:
	// mean red: 0.36
	// mean red: 0.50
	// mean red: 0.49
}
