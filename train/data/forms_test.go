package data

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sinkflow/sinkflow/internal/random"
)

func compress(text string) string {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(w, text) // a bytes.Buffer does not fail
	_ = w.Close()
	return compressed.String()
}

func TestFormattedFilesGiveTheirValues(t *testing.T) {
	for _, c := range []struct {
		text     string
		format   Format
		expected string
	}{
		{"a;b\n7.998;1\n640;2\n", Format{Decimal: Comma}, "[a b] [7998 1 640 2]"},
		{"a;b\n7,998;1\n640;2\n", Format{Decimal: Point}, "[a b] [7998 1 640 2]"},
		{"a;b\n7.998;1\n640;2\n", Format{Decimal: Point}, "[a b] [7.998 1 640 2]"},
		{"a;b\n7.998;1,5\n640;2\n", Format{}, "[a b] [7998 1.5 640 2]"},
		{"a;b\n7.998;0.125\n640;2\n", Format{}, "[a b] [7.998 0.125 640 2]"},
		{"a;b\n1.234.567;1\n7.998;2\n", Format{}, "[a b] [1.234567e+06 1 7998 2]"},
		{"a,b\n7.998,1\n640,2\n", Format{}, "[a b] [7.998 1 640 2]"},
		{"a,b\n\"1,234.5\",1\n\"12,34,567\",2\n", Format{}, "[a b] [1234.5 1 1.234567e+06 2]"},
		{"a;b\n1\u00a0234,5;1'000\n-2 000;2\n", Format{}, "[a b] [1234.5 1000 -2000 2]"},
		{"a,b\n12.5%,$2\n-7%,\"-$1,234\"\n0,($3.50)\n", Format{}, "[a b] [0.125 2 -0.07 -1234 0 -3.5]"},
		{"a;b\n12,5 %;1.234,50 €\n7 %;2 €\n", Format{}, "[a b] [0.125 1234.5 0.07 2]"},
		{"region,2019,2020\nr0,6.5,5\nr1,4,4\nr2,6,6.5\n", Format{}, "[2019 2020] [6.5 5 4 4 6 6.5]"},
		{"Sales\nregion,2019\nr0,6\nr1,4\nr2,7\n", Format{}, "[2019] [6 4 7]"},
		{"sample,400,410,420\ns,0.5,1,2\nt,1,2,3\nu,2,4,4\n", Format{}, "[400 410 420] [0.5 1 2 1 2 3 2 4 4]"},
		{"r,2019,2020\ns,2001,2002\nt,2010,2015\nu,1990,1999\n", Format{}, "[x2 x3] [2019 2020 2001 2002 2010 2015 1990 1999]"},
		{"y\n0\n" + strings.Repeat("0.5\n", 9), Format{}, "[y] [0" + strings.Repeat(" 0.5", 9) + "]"},
		{"name,a\n# 1 Main St,1\nx,2\n# a note\n", Format{}, "[a] [1 2]"},
		{"caf\xe9,b\n1,2\n", Format{Encoding: "windows-1252"}, "[café b] [1 2]"},
		{compress("a,b\n1,2\n"), Format{}, "[a b] [1 2]"},
		{compress(encodeNpy("'<i2'", "True", "(2, 2)", []int16{1, 3, 2, 4})), Format{}, "[x1 x2] [1 2 3 4]"},
		{strings.Replace(encodeNpy("'<i2'", "True", "( 2 , 2 )", []int16{1, 3, 2, 4}), "', 'fortran_order':", "','fortran_order' :", 1), Format{}, "[x1 x2] [1 2 3 4]"},
	} {
		table, err := load(c.text, c.format, Options{})
		if err != nil {
			t.Errorf("%q: %v", c.text, err)
		} else if actual := fmt.Sprint(Names(table.Columns), table.Matrix()); actual != c.expected {
			t.Errorf("%q: read %s, expected %s", c.text, actual, c.expected)
		}
	}
}

func TestAmbiguousFilesNameTheCause(t *testing.T) {
	const rows = "p,1.25,900.5\nq,-9.5,200.25\nr,2.75,300\ns,7.125,50\n"
	integers := strings.Repeat("640;2\n", 3000)
	for text, expected := range map[string]string{
		"a;b\n640;1\n7.998;2\n":                               `row 3, column "a": the mark in 7.998 could be`,
		"a;b\n640;1\n7,998;2\n":                               "set data.decimal",
		"a\tb\n640\t1\n7.998\t2\n":                            "set data.decimal",
		"a;b\n" + integers + "7.998;2\n":                      `row 3002, column "a": the mark in 7.998`,
		"a,b\n1,$2\n3,€4\n":                                   `row 3, column "b": "€4" does not have the same`,
		"a,b\n1,2%\n3,4\n":                                    `row 3, column "b": "4" does not have the same`,
		"a,b\n1.5,\"12,34\"\n2.5,1\n":                         `"12,34" is not a number in the file's format`,
		"r,2019,2020\ns,1500,2700\nt,2310,1215\nu,990,1999\n": "set data.header",
		"n,a,b\nAll,1.625,1450.75\n" + rows:                   "the first row holds the sums",
		"n,a,b\nAll,0.40625,362.6875\n" + rows:                "the first row holds the sums or means",
		"n,a,b\n" + rows + "Mean,0.4,363\n":                   "the last row holds the sums or means",
		"n,a\n\"p,1\nq,2\nr\",3\ns,4\n":                       "row 2 opens a quote that encloses the next 2 rows",
		"a,n\n1,x\n2,\"\n3,\"\n4,y\n":                         "row 3 opens a quote that encloses",
		"a,n,m\r1,\"p,q\",\"x\r2,y,z\"\r3,y,z\r":              "row 2 opens a quote that encloses",
		"caf\xe9,b\n1,2\n":                                    "set data.encoding",
		compress("a,b\n" + rows)[:30]:                         "unexpected EOF",
		encodeNpy("'<i2'", "1", "(1,)", []int16{1}):           "no fortran_order",
	} {
		if _, err := load(text, Format{}, Options{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.60q: error %v, expected %q", text, err, expected)
		}
	}
	if _, err := open("a\n1\n", Format{Encoding: "ebcdic"}); err == nil || !strings.Contains(err.Error(), "unknown encoding") {
		t.Errorf("an unknown encoding gave the error %v", err)
	}
}

func TestChunksKeepRowPositions(t *testing.T) {
	for text, expected := range map[string]string{
		"n,a\np,1\n,\n# q,2\n\n# note\nr,3\n": "[1 NaN 2 3] <nil>",
		"a\n1\n\n\"\"\n2\n\n":                 "[1 NaN NaN 2] <nil>",
		"a,b\n1,2\n# 3,4\n5,6\n":              `[] t.csv: row 3, column "a": "# 3" is not a finite number`,
	} {
		f, err := open(text, Format{})
		if err != nil {
			t.Fatal(err)
		}
		var values []float64
		for chunk, chunkErr := range f.Chunks([]Column{{Name: "a"}}) {
			values, err = append(values, chunk...), chunkErr
		}
		if actual := fmt.Sprint(values, " ", err); actual != expected {
			t.Errorf("%q: read %s, expected %s", text, actual, expected)
		}
	}
}

func TestMissingCellsAndLevelsRoundTrip(t *testing.T) {
	levels, values := []string{"=1+1", "a, \"b\"", "# c", "NA"}, []float64{0, 1.5, 1, math.NaN(), math.NaN(), 2, 2, 3, 3, 4}
	var text strings.Builder
	w, err := NewWriter(&text, []string{"kind", "x"})
	if err = errors.Join(err, w.SetLevels(0, levels), w.Write(values)); err != nil || !strings.Contains(text.String(), "'=1+1") {
		t.Fatal(text.String(), err)
	}
	columns := []Column{{Name: "kind", Kind: Text, AllowMissing: true}, {Name: "x", AllowMissing: true}}
	f, _ := open(text.String()+"NA,n/a\n", Format{})
	table, err := f.Load(columns, Options{})
	if err != nil || fmt.Sprint(table.Matrix()) != fmt.Sprint(append(values, 3, math.NaN())) || !slices.Equal(table.Columns[0].Levels, levels) {
		t.Fatalf("%s read back as %v, %v", &text, table.Matrix(), err)
	}
	for _, cell := range []string{"lost", "inf"} {
		f, _ = open(text.String()+"NA,"+cell+"\n", Format{})
		if _, err := f.Load(columns, Options{}); err == nil {
			t.Errorf("the cell %q was accepted", cell)
		}
	}
}

func TestFileWithoutNumbersHasTextColumns(t *testing.T) {
	f, err := open("hair;eyes;name\nred;blue;Ann\nred;green;Bo\nred;blue;Cy\n", Format{})
	if err != nil || f.Columns[1].Name != "eyes" || f.Columns[1].Kind != Text || f.Columns[1].IsFreeText() || !f.Columns[2].IsFreeText() {
		t.Fatalf("columns %+v, error %v", f.Columns, err)
	}
}

func TestManyCopiesOfContinuousRowsStayOnOneSide(t *testing.T) {
	for width := 1; width <= 3; width++ {
		distinct := make([]float64, 50*width)
		random.Normal(distinct, 1, "rows", 0)
		table, _ := NewTable([]string{"a", "b", "c"}[:width], slices.Repeat(distinct, 20))
		training, heldOut := table.Split(0.1, 0)
		if a, b := len(table.Deduplicate(training)), len(table.Deduplicate(heldOut)); a != 45 || b != 5 {
			t.Errorf("width %d: %d distinct training rows and %d held out, expected 45 and 5", width, a, b)
		}
	}
}

func TestNilAndZeroValuesDoNotPanic(t *testing.T) {
	for _, f := range []*File{nil, {}} {
		_, findErr := f.Find("a")
		_, _, matchErr := f.Match([]string{"a"})
		_, loadErr := f.Load([]Column{{}}, Options{})
		errs := []error{findErr, matchErr, loadErr, f.Close()}
		for _, err := range f.Chunks(f.Numeric()) {
			errs = append(errs, err)
		}
		if len(errs) != 5 || slices.Contains(errs, nil) {
			t.Errorf("errors %v", errs)
		}
	}
	for _, table := range []*Table{nil, {}} {
		table.Row(nil, 0)
		training, _ := table.Split(0.5, 0)
		_, err := table.Select(nil)
		if size := len(training) + len(table.Matrix()) + len(table.Values(0)) + len(table.Deduplicate(nil)) + table.ExactRows(); size != 0 ||
			err == nil || !math.IsNaN(table.At(0, 0)) || table.Fingerprint() == "" {
			t.Errorf("table %v is not empty", table)
		}
	}
	_, err := NewWriter(nil, nil)
	for _, w := range []*Writer{nil, {}} {
		if err == nil || w.Write([]float64{1}) == nil || w.SetLevels(0, nil) == nil {
			t.Error("an uninitialized writer returned no error")
		}
	}
}

func TestRoundedValuesAreNotDuplicates(t *testing.T) {
	values := make([]float64, 5000)
	random.Normal(values, 1, "rows", 0)
	for i, v := range values {
		values[i] = math.Round(100*v) / 100
	}
	table, _ := NewTable([]string{"a"}, values)
	if rows, _ := table.Split(0, 0); len(table.Deduplicate(rows)) != len(values) {
		t.Errorf("%d of %d rows are left", len(table.Deduplicate(rows)), len(values))
	}
}
