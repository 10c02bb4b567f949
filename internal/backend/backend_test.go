package backend

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func newRandomArray(random *rand.Rand, rows, cols int) Array[float64] {
	a := NewArray[float64](nil, rows, cols)
	for i := range a.host {
		a.host[i] = random.NormFloat64()
	}
	return a
}

func getElement(a Array[float64], i, j int) float64 { return a.host[i*a.RowStride+j*a.ColStride] }

func checkElements(t *testing.T, label string, actual Array[float64], getExpected func(i, j int) float64) {
	t.Helper()
	for i := range actual.Rows {
		for j := range actual.Cols {
			if got, expected := getElement(actual, i, j), getExpected(i, j); !(math.Abs(got-expected) <= 1e-10) {
				t.Fatalf("%s: element (%d, %d) is %v, expected %v", label, i, j, got, expected)
			}
		}
	}
}

func TestMatMulMatchesTheDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	sizes := []int{1, 2, 7, 33, 100, 256, 270} // a stride of 256 elements is packed
	for range 60 {
		rows, cols, depth := sizes[random.IntN(len(sizes))], sizes[random.IntN(len(sizes))], sizes[random.IntN(len(sizes))]
		a, b := newRandomArray(random, rows, depth), newRandomArray(random, depth, cols)
		if random.IntN(2) == 0 {
			a = a.Reshape(depth, rows).Transposed()
		}
		if random.IntN(2) == 0 {
			b = b.Reshape(cols, depth).Transposed()
		}
		c, options := newRandomArray(random, rows, cols), MatMulOptions[float64]{ReLU: random.IntN(2) == 0}
		initial := NewArray[float64](nil, rows, cols)
		switch random.IntN(4) {
		case 0:
			options.Accumulate = true
			Copy(initial, c)
		case 1:
			options.Bias = newRandomArray(random, rows, 1)
			initial = options.Bias.Broadcast(rows, cols)
		case 2:
			options.Bias = newRandomArray(random, 1, cols)
			initial = options.Bias.Broadcast(rows, cols)
		default:
			options.Mask = newRandomArray(random, rows, cols)
		}
		MatMul(c, a, b, options)
		checkElements(t, fmt.Sprint(a, b), c, func(i, j int) float64 {
			sum := getElement(initial, i, j)
			for k := range depth {
				sum += getElement(a, i, k) * getElement(b, k, j)
			}
			if options.ReLU && sum < 0 || !options.Mask.IsAbsent() && getElement(options.Mask, i, j) <= 0 {
				return 0
			}
			return sum
		})
	}
}

func TestElementwiseScalarsAndReductions(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 1))
	x, row, factors := newRandomArray(random, 5, 9).ColRange(1, 8), newRandomArray(random, 1, 7), newRandomArray(random, 5, 1)
	result, rowSums, total := NewArray[float64](nil, 5, 7), newRandomArray(random, 5, 1), newRandomArray(random, 1, 1)
	Add(result, x, row.Broadcast(5, 7))
	Scale(result, result, factors.AsScalar())
	getExpected := func(i, j int) float64 { return (getElement(x, i, j) + row.host[j]) * factors.host[i] }
	checkElements(t, "result", result, getExpected)

	Sum(rowSums, result)
	Sum(total, result.ColRange(0, 1))
	checkElements(t, "row sums", rowSums, func(i, _ int) (sum float64) {
		for j := range 7 {
			sum += getExpected(i, j)
		}
		return sum
	})
	checkElements(t, "total", total, func(_, _ int) (sum float64) {
		for i := range 5 {
			sum += getExpected(i, 0)
		}
		return sum
	})
}

func TestFusionCoversEveryTile(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 1))
	for _, shape := range [][2]int{{1, 1}, {3000, 3}, {70, 300}, {9, 2500}} {
		rows, cols := shape[0], shape[1]
		operands := []Array[float64]{
			NewArray[float64](nil, rows, cols), newRandomArray(random, cols, rows).Transposed(),
			newRandomArray(random, 1, cols).Broadcast(rows, cols), newRandomArray(random, rows, 1).Broadcast(rows, cols),
		}
		NewFusion(nil, rows, cols, 1,
			func(slots []Array[float64]) { Add(slots[4], slots[1], slots[2]) },
			func(slots []Array[float64]) { Mul(slots[0], slots[4], slots[3]) }).Run(operands)
		checkElements(t, fmt.Sprint(shape), operands[0], func(i, j int) float64 {
			return (getElement(operands[1], i, j) + getElement(operands[2], i, j)) * getElement(operands[3], i, j)
		})
	}
}

func drawWindowAxis(random *rand.Rand, maxDilation int) WindowAxis {
	a := WindowAxis{TapCount: 1 + random.IntN(4), Stride: 1 + random.IntN(3), Dilation: 1 + random.IntN(maxDilation)}
	span := (a.TapCount-1)*a.Dilation + 1
	a.Padding, a.InputSize = random.IntN(a.TapCount), span+random.IntN(20)
	a.OutputSize = (a.InputSize+2*a.Padding-span)/a.Stride + 1
	return a
}

// visitTaps calls visit for each pair of an output and a tap that is inside the image.
func visitTaps(w Window, visit func(outputIndex, tap, inputIndex int)) {
	for outputIndex := range w.Y.OutputSize * w.X.OutputSize {
		for tap := range w.Y.TapCount * w.X.TapCount {
			y := outputIndex/w.X.OutputSize*w.Y.Stride + tap/w.X.TapCount*w.Y.Dilation - w.Y.Padding
			x := outputIndex%w.X.OutputSize*w.X.Stride + tap%w.X.TapCount*w.X.Dilation - w.X.Padding
			if 0 <= y && y < w.Y.InputSize && 0 <= x && x < w.X.InputSize {
				visit(outputIndex, tap, y*w.X.InputSize+x)
			}
		}
	}
}

func checkEqualArrays(t *testing.T, label string, actual, expected Array[float64]) {
	t.Helper()
	checkElements(t, label, actual, func(i, j int) float64 { return getElement(expected, i, j) })
}

func TestConvolutionMatchesTheDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 1))
	for range 100 {
		w := Window{drawWindowAxis(random, 2), drawWindowAxis(random, 2)}
		imageCount, inputChannels, outputChannels := 1+random.IntN(40), 1+random.IntN(4), 1+random.IntN(4)
		inputPlane, outputPlane, tapCount := w.Y.InputSize*w.X.InputSize, w.Y.OutputSize*w.X.OutputSize, w.Y.TapCount*w.X.TapCount
		// Each triple is the input, the filter and the output.
		shapes := [3][2]int{{imageCount, inputChannels * inputPlane}, {outputChannels, inputChannels * tapCount}, {imageCount, outputChannels * outputPlane}}
		var given, actual, expected [3]Array[float64]
		for i, shape := range shapes {
			given[i], actual[i], expected[i] = newRandomArray(random, shape[0], shape[1]), newRandomArray(random, shape[0], shape[1]), NewArray[float64](nil, shape[0], shape[1])
		}
		for index := range imageCount * inputChannels * outputChannels {
			image, in, out := index/inputChannels/outputChannels, index/outputChannels%inputChannels, index%outputChannels
			visitTaps(w, func(outputIndex, tap, inputIndex int) {
				i, f, o := (image*inputChannels+in)*inputPlane+inputIndex, (out*inputChannels+in)*tapCount+tap, (image*outputChannels+out)*outputPlane+outputIndex
				expected[0].host[i] += given[1].host[f] * given[2].host[o]
				expected[1].host[f] += given[0].host[i] * given[2].host[o]
				expected[2].host[o] += given[0].host[i] * given[1].host[f]
			})
		}
		c := NewConvolution[float64](nil, w, imageCount, inputChannels, outputChannels)
		c.BackwardInput(actual[0], given[2], given[1], Array[float64]{})
		c.BackwardFilter(actual[1], given[2], given[0])
		c.Forward(actual[2], given[0], given[1], MatMulOptions[float64]{})
		for i := range actual {
			checkEqualArrays(t, fmt.Sprint(w, " result ", i), actual[i], expected[i])
		}
	}
}

func TestPoolingMatchesTheDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 1))
	for trial := range 100 {
		w, kind, planeCount := Window{drawWindowAxis(random, 1), drawWindowAxis(random, 1)}, Reduction(trial%2), 1+random.IntN(40)
		x, dy := newRandomArray(random, planeCount, w.Y.InputSize*w.X.InputSize), newRandomArray(random, planeCount, w.Y.OutputSize*w.X.OutputSize)
		for i := range x.host {
			x.host[i] = math.Round(x.host[i]) // makes ties
		}
		expectedY, expectedDX := NewArray[float64](nil, planeCount, dy.Cols), NewArray[float64](nil, planeCount, x.Cols)
		for plane := range planeCount {
			x, dy, y, dx := x.Row(plane).host, dy.Row(plane).host, expectedY.Row(plane).host, expectedDX.Row(plane).host
			argmax := map[int]int{}
			visitTaps(w, func(o, _, i int) {
				if area := float64(w.Y.TapCount * w.X.TapCount); kind == ReduceSum {
					y[o], dx[i] = y[o]+x[i]/area, dx[i]+dy[o]/area
				} else if _, isSet := argmax[o]; !isSet || x[i] > y[o] {
					y[o], argmax[o] = x[i], i
				}
			})
			for o, i := range argmax {
				dx[i] += dy[o]
			}
		}
		y, dx, pooling := newRandomArray(random, planeCount, dy.Cols), newRandomArray(random, planeCount, x.Cols), NewPooling[float64](nil, kind, w, planeCount)
		pooling.Forward(y, x)
		pooling.Backward(dx, dy, x, y)
		checkEqualArrays(t, fmt.Sprint(w, kind, " y"), y, expectedY)
		checkEqualArrays(t, fmt.Sprint(w, kind, " dx"), dx, expectedDX)
	}
}

func TestOpenWithoutAnAccelerator(t *testing.T) {
	t.Setenv(DeviceVariable, "cuda") // applies only where an accelerator is linked
	for _, name := range []string{"", CPU, Auto} {
		if device, err := Open(name, true); device != nil || err != nil {
			t.Errorf("Open(%q) = %v, %v; expected the CPU", name, device, err)
		}
	}
	for name, expected := range map[string]string{"cuda": "device/cuda", "cuda:1": "device/cuda", "gpu": "not one of", "cuda:-1": "not one of"} {
		if _, err := Open(name, true); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Open(%q) gave %v; expected an error containing %q", name, err, expected)
		}
	}
}
