package data

import (
	"bytes"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/sinkflow/sinkflow/internal/random"
)

func TestCompactTableKeepsDigitsAndBounds(t *testing.T) {
	const rows = 400_000
	r := random.New(1, "test", 0)
	table := newTable(make([]Column, 4), true)
	var values []float64
	for i := range rows {
		values = append(values, 1.7e9+r.NormFloat64(), math.Exp(5*r.NormFloat64()), min(0.1, r.Float64()/5), float64(i))
	}
	values[len(values)-4*2*blockRows+1] = 1e300 // fits no float32
	table.append(values)
	if table.blocks[len(table.blocks)-5].offsets == nil {
		t.Error("the table is not compact")
	}
	for i, actual := range table.Matrix() {
		expected := values[i]
		if tolerance := []float64{1e-6, 1e-7 * expected, 1e-7 * expected, 0}[i%4]; math.Abs(actual-expected) > tolerance || i%4 == 2 && actual > 0.1 {
			t.Fatalf("value %d is %v, expected %v", i, actual, expected)
		}
	}
}

func TestFingerprintFollowsValuesNotForm(t *testing.T) {
	expected := mustLoad(t, "a,b\n1.5,0\n3,4\n").Fingerprint()
	for text, same := range map[string]bool{
		"a;b\r\n1,50;-0\r\n3;4": true, "a,b\n1.5,0\n3,4.0000000001\n": false, "a,b\n3,4\n1.5,0\n": false,
	} {
		if actual := mustLoad(t, text).Fingerprint(); (actual == expected) != same {
			t.Errorf("%q: fingerprint %s beside %s", text, actual, expected)
		}
	}
}

func TestSplitKeepsCopiesTogetherAndMixesClasses(t *testing.T) {
	var values []float64
	for i := range 3000 { // sorted by class, and each row three times
		values = append(values, float64(i/1500), float64(i/3)+0.5)
	}
	table, _ := NewTable([]string{"class", "x"}, values)
	training, heldOut := table.Split(0.2, 7)
	if len(heldOut) != 600 || len(training) != 2400 {
		t.Fatalf("split %d and %d", len(training), len(heldOut))
	}
	var second float64
	for _, i := range heldOut {
		second += values[2*i]
		if !slices.Contains(heldOut, i/3*3) || !slices.Contains(heldOut, i/3*3+2) {
			t.Fatalf("row %d was parted from its copies", i)
		}
	}
	if second < 240 || second > 360 {
		t.Errorf("%v of 600 held-out rows are of the second class", second)
	}
	if _, other := table.Split(0.2, 8); slices.Equal(other, heldOut) {
		t.Error("the seed has no effect")
	}
	if _, none := table.Split(0, 7); len(none) > 0 {
		t.Errorf("a share of 0 held out %d rows", len(none))
	}
}

func TestSplitSharesOutCommonValues(t *testing.T) {
	values := make([]float64, 5000)
	for i := range values {
		values[i] = float64(i % 5)
	}
	table, _ := NewTable([]string{"rating"}, values)
	_, heldOut := table.Split(0.1, 0)
	var counts [5]int
	for _, i := range heldOut {
		counts[i%5]++
	}
	if slices.Min(counts[:]) < 70 || slices.Max(counts[:]) > 130 {
		t.Errorf("held out %v of each value, expected about 100", counts)
	}
}

func TestGeneratorsAreSeededAndCentred(t *testing.T) {
	for _, name := range Generators() {
		a, _ := Generate(name, 20_000, 1)
		b, _ := Generate(name, 20_000, 1)
		expected := map[string]float64{"moons": 0.5}[name]
		if mean := a.summaries[0].sum / 20_000; a.Fingerprint() != b.Fingerprint() || math.Abs(mean-expected) > 0.04 {
			t.Errorf("%s: mean x %v, expected %v; fingerprints %s, %s", name, mean, expected, a.Fingerprint(), b.Fingerprint())
		}
	}
}

func benchmarkRows(decimals int) (names []string, values []float64) {
	values = make([]float64, 200_000*10)
	random.Normal(values, 1, "benchmark", 0)
	for i, v := range values {
		values[i] = math.Round(v*math.Pow10(decimals)) / math.Pow10(decimals)
	}
	return []string{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j"}, values
}

func BenchmarkLoad(b *testing.B) {
	for name, decimals := range map[string]int{"short": 5, "long": 17} {
		b.Run(name, func(b *testing.B) {
			names, values := benchmarkRows(decimals)
			var text bytes.Buffer
			if w, err := NewWriter(&text, names); err != nil || w.Write(values) != nil {
				b.Fatal("writing failed")
			}
			file := text.String()
			b.SetBytes(int64(len(file)))
			for b.Loop() {
				mustLoad(b, file)
			}
		})
	}
}

func BenchmarkWrite(b *testing.B) {
	names, values := benchmarkRows(17)
	w, err := NewWriter(io.Discard, names)
	for b.Loop() && err == nil {
		err = w.Write(values)
	}
	if err != nil {
		b.Fatal(err)
	}
}
