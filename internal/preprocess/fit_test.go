package preprocess

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/train/data"
)

// fitRows fits columns named a, b, c and so on to n generated rows. declared describes the first.
func fitRows(t *testing.T, n int, declared Column, newRow func(*rand.Rand) []float64) (Columns, *data.Table, error) {
	t.Helper()
	var values []float64
	rng := random.New(1, "rows", 0)
	for range n {
		values = append(values, newRow(rng)...)
	}
	c := Columns{Targets: make([]Column, len(values)/n)}
	c.Targets[0] = declared
	var tableColumns []data.Column
	for j := range c.Targets {
		c.Targets[j].Name = string(rune('a' + j))
		tableColumns = append(tableColumns, data.Column{Name: c.Targets[j].Name, AllowMissing: true})
	}
	table, err := data.NewTableOfColumns(tableColumns, values)
	if err != nil {
		t.Fatal(err)
	}
	c, err = Fit(c, table, ListRows(n), Options{})
	return c, table, err
}

func drawRounded(rng *rand.Rand, mean, sd, step float64) float64 {
	return roundToStep(mean+sd*rng.NormFloat64(), step)
}

func TestInferredTypes(t *testing.T) {
	for expected, newValue := range map[string]func(*rand.Rand) float64{
		"continuous":             func(r *rand.Rand) float64 { return r.NormFloat64() },
		"continuous, at least 0": func(r *rand.Rand) float64 { return 1.7e9 + r.NormFloat64() },
		"continuous, 0 to 1":     func(r *rand.Rand) float64 { return r.Float64() },
		"constant":               func(*rand.Rand) float64 { return 2.5 },
		"binary":                 func(r *rand.Rand) float64 { return float64(r.IntN(20) / 19) },
		"integer, 1 to 5":        func(r *rand.Rand) float64 { return float64(1 + r.IntN(5)) },
		"integer, at least 0":    func(r *rand.Rand) float64 { return drawRounded(r, 100, 10, 1) },
		"categorical, 4 values":  func(r *rand.Rand) float64 { return 0.25 * float64(r.IntN(4)) },
		"binary, missing cells":  func(r *rand.Rand) float64 { return []float64{0, 1, math.NaN()}[r.IntN(3)] },
		"continuous, at least 0, point mass at 0":    func(r *rand.Rand) float64 { return max(0, r.NormFloat64()-1.7) },
		"continuous, at most 1.5, point mass at 1.5": func(r *rand.Rand) float64 { return min(1.5, drawRounded(r, 0, 1, 0.01)) },
		"integer, at least 0, point mass at -999":    func(r *rand.Rand) float64 { return []float64{-999, drawRounded(r, 50, 9, 1)}[min(r.IntN(9), 1)] },
	} {
		c, _, err := fitRows(t, 1000, Column{}, func(r *rand.Rand) []float64 { return []float64{newValue(r)} })
		if err != nil {
			t.Errorf("%s: %v", expected, err)
		} else if actual := Describe(&c, 0); actual != expected {
			t.Errorf("inferred %q, expected %q", actual, expected)
		}
	}
}

func TestDeclaredTypes(t *testing.T) {
	for expected, declared := range map[string]Column{
		"continuous":                        {Type: Continuous},
		"categorical, 30 values":            {Type: Categorical},
		"integer, 0 to 40, point mass at 7": {Upper: new(40.0), PointMasses: []float64{7}},
		`column "a": it has more than 20 different values, so its type cannot be binary`:           {Type: Binary},
		`column "a": its type is derived, but it is not a sum, product or lookup of other columns`: {Type: Derived},
	} {
		c, _, err := fitRows(t, 500, declared, func(r *rand.Rand) []float64 { return []float64{float64(r.IntN(30))} })
		if err != nil && err.Error() != expected || err == nil && Describe(&c, 0) != expected {
			t.Errorf("got %+v and error %v, expected %q", c.Targets[0], err, expected)
		}
	}
}

func TestDerivedColumns(t *testing.T) {
	for expected, newRow := range map[string]func(x, y float64, r *rand.Rand) []float64{
		"c: a + b":        func(x, y float64, _ *rand.Rand) []float64 { return []float64{x, y, roundToStep(x+y, 0.01)} },
		"a: b + c":        func(x, y float64, _ *rand.Rand) []float64 { return []float64{roundToStep(x+y, 0.01), x, y} },
		"b: 32 + 1.8 * a": func(x, y float64, _ *rand.Rand) []float64 { return []float64{x, 32 + 1.8*x, y} },
		"c: a * b^-2":     func(x, y float64, _ *rand.Rand) []float64 { return []float64{x, y, roundToDigits(x/(y*y), 4)} },
		"c: a function of a": func(x, _ float64, r *rand.Rand) []float64 {
			k := r.IntN(3)
			return []float64{float64(k), x, []float64{0.5, 9, math.NaN()}[k]}
		},
		"": func(x, y float64, r *rand.Rand) []float64 { return []float64{x, y, drawRounded(r, x+y, 0.02, 0.01)} },
	} {
		c, _, err := fitRows(t, 300, Column{}, func(r *rand.Rand) []float64 {
			return newRow(drawRounded(r, 70, 9, 0.01), drawRounded(r, 20, 4, 0.01), r)
		})
		actual := ""
		for j, column := range c.Targets {
			if column.Formula != nil {
				actual += column.Name + ": " + strings.TrimPrefix(Describe(&c, j), "derived, ")
			}
		}
		if err != nil || actual != expected {
			t.Errorf("derived %q with error %v, expected %q", actual, err, expected)
		}
	}
}

func TestInferredPrecision(t *testing.T) {
	for _, c := range []struct {
		format    byte
		precision int
		step      float64
		digits    int
	}{{'f', 1, 0.1, 0}, {'f', 4, 1e-4, 0}, {'g', 5, 0, 5}, {'g', 17, 0, 0}} {
		values, rng := make([]float64, 500), random.New(1, "values", 0)
		for i := range values {
			values[i], _ = strconv.ParseFloat(strconv.FormatFloat(20*rng.NormFloat64(), c.format, c.precision, 64), 64)
		}
		slices.Sort(values)
		if step, digits := inferPrecision(values); step != c.step || digits != c.digits {
			t.Errorf("%%.%d%c: step %v and %d digits", c.precision, c.format, step, digits)
		}
	}
}

func TestBaselineRecoversAMixtureAndInverts(t *testing.T) {
	c, table, err := fitRows(t, 600, Column{}, func(r *rand.Rand) []float64 {
		center, z := float64(8*r.IntN(3)-8), r.NormFloat64()
		return []float64{center + z, center*center/8 - z + 0.5*r.NormFloat64()}
	})
	transform, compileErr := Compile(&c)
	if err != nil || compileErr != nil || len(c.Baseline.Components) != 3 {
		t.Fatalf("baseline %+v, errors %v and %v", c.Baseline, err, compileErr)
	}
	var scores []float64
	codec, decoded := transform.NewRowCodec(), make([]float64, 2)
	for row := range slices.Chunk(append(table.Matrix(), 300, -200), 2) {
		logJacobian, _ := codec.Encode(row)
		z := codec.Coordinates
		scores = append(scores, logJacobian-(z[0]*z[0]+z[1]*z[1])/2-2*logSqrtTwoPi)
		if codec.Decode(decoded); math.Abs(decoded[0]-row[0])+math.Abs(decoded[1]-row[1]) > 1e-6 {
			t.Fatalf("%v decodes to %v", row, decoded)
		}
	}
	if actual, expected := stat.Mean(scores[:600], nil), -math.Log(3*0.5)-1-2*logSqrtTwoPi; math.Abs(actual-expected) > 0.1 {
		t.Errorf("the mean log-density is %v, expected %v", actual, expected)
	}
}

func TestOnlyAGradualTailMayCrossAnInferredBound(t *testing.T) {
	for _, isGradual := range []bool{true, false} {
		c, _, err := fitRows(t, 300, Column{}, func(r *rand.Rand) []float64 {
			if isGradual {
				return []float64{4 + r.NormFloat64()}
			}
			return []float64{r.ExpFloat64()}
		})
		transform, compileErr := Compile(&c)
		if err != nil || compileErr != nil || c.Targets[0].Lower == nil {
			t.Fatalf("column %+v, errors %v and %v", c.Targets[0], err, compileErr)
		}
		if _, invalidIndex := transform.NewRowCodec().Encode([]float64{-0.1}); (invalidIndex < 0) != isGradual {
			t.Errorf("gradual tail %v: the invalid index of -0.1 is %d", isGradual, invalidIndex)
		}
	}
}

func TestBaselineNormalizesIrregularMarginals(t *testing.T) {
	c, table, err := fitRows(t, 600, Column{}, func(r *rand.Rand) []float64 {
		row := make([]float64, 5)
		for j := range row {
			row[j] = float64(10*r.IntN(2)-5) + r.NormFloat64()
		}
		return row
	})
	transform, compileErr := Compile(&c)
	if err != nil || compileErr != nil || c.Baseline.Marginals == nil {
		t.Fatalf("baseline %+v, errors %v and %v", c.Baseline, err, compileErr)
	}
	codec, decoded, meanScore := transform.NewRowCodec(), make([]float64, 5), 0.0
	for row := range slices.Chunk(table.Matrix(), 5) {
		logJacobian, _ := codec.Encode(row)
		meanScore += (logJacobian - floats.Dot(codec.Coordinates, codec.Coordinates)/2 - 5*logSqrtTwoPi) / 600
		if codec.Decode(decoded); !floats.EqualApprox(decoded, row, 1e-5) {
			t.Fatalf("%v decodes to %v", row, decoded)
		}
	}
	if expected := -5 * (math.Ln2 + 0.5 + logSqrtTwoPi); math.Abs(meanScore-expected) > 0.2 {
		t.Errorf("the mean log-density is %v, expected %v", meanScore, expected)
	}
}

func TestDrawsKeepMixedPrecision(t *testing.T) {
	c, _, err := fitRows(t, 1000, Column{}, func(r *rand.Rand) []float64 { return []float64{drawRounded(r, 0, 1, []float64{0.1, 0.001}[r.IntN(2)])} })
	if err != nil {
		t.Fatal(err)
	}
	codec, draws := newScalarCodec(c.Targets[0]), make([]float64, 2000)
	random.Normal(draws, 1, "draws", 0)
	isCoarse := func(x float64) bool { return codec.decodeDraw(x) == roundToStep(codec.decodeDraw(x), 0.1) }
	if fraction := computeFraction(draws, isCoarse); math.Abs(fraction-0.5) > 0.06 {
		t.Errorf("%v of the draws have one decimal, expected 0.5; the column is %+v", fraction, c.Targets[0])
	}
}
