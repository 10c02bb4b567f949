package data

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/sinkflow/sinkflow/internal/property"
	"github.com/sinkflow/sinkflow/internal/random"
)

func open(text string, format Format) (*File, error) {
	return newFile("t.csv", strings.NewReader(text), format)
}

func load(text string, format Format, opts Options) (*Table, error) {
	f, err := open(text, format)
	if err != nil {
		return nil, err
	}
	opts.CheckEmpty = true
	return f.Load(f.Numeric(), opts)
}

func mustLoad(t testing.TB, text string) *Table {
	t.Helper()
	table, err := load(text, Format{}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func encodeUTF16(text string) string {
	raw := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		raw = append(raw, byte(unit), byte(unit>>8))
	}
	return string(raw)
}

func TestSavedFormsGiveOneTable(t *testing.T) {
	const rows = "1.5,-2\n3,4.25\n5,6\n"
	for name, text := range map[string]string{
		"plain":               "a,b\n" + rows,
		"CRLF and BOM":        "\ufeffa,b\r\n1.5,-2\r\n3,4.25\r\n5,6",
		"bare CR":             "a,b\r1.5,-2\r3,4.25\r5,6\r",
		"UTF-16 with tabs":    encodeUTF16("a\tb\r\n1.5\t-2\r\n3\t4.25\r\n5\t6\r\n"),
		"decimal commas":      "a;b\n1,5;-2\n3;4,25\n5;6\n",
		"quoted commas":       "a,b\n\"1,5\",-2\n3,\"4,25\"\n5,6\n",
		"quotes and spaces":   "\"a\" , \"b\"\n\"1.5\", -2 \n3,\" 4.25\"\n5,6\n",
		"blank rows":          "\na,b\n\n1.5,-2\n  \n3,4.25\n,\n5,6\n,\n\n",
		"title":               "Results of 2024\n\na,b\n" + rows,
		"padded title":        "Results,\na,b\n" + rows,
		"export details":      "Exported by,Lab\nRows,3\n\na,b\n" + rows,
		"group names":         "size,size\na,b\n" + rows,
		"Excel's hint":        "sep=;\na;b\n1.5;-2\n3;4.25\n5;6\n",
		"pandas index":        ",a,b\n0,1.5,-2\n1,3,4.25\n2,5,6\n",
		"R row names":         "\"a\" \"b\"\n\"1\" 1.5 -2\n\"2\" 3 4.25\n\"3\" 5 6\n",
		"trailing separator":  "a,b\n1.5,-2,\n3,4.25,\n5,6,\n",
		"numpy.savetxt":       "# a b\n1.500e+00 -2.000e+00\n3.000e+00 4.250e+00\n5.000e+00 6.000e+00\n",
		"comments":            "# made by, a tool\na,b\n1.5,-2\n# 7,8\n3,4.25\n5,6\n",
		"Markdown fence":      "```csv\na,b\n" + rows + "```\n",
		"typographic numbers": "a,b\n１.５,−2\n3,4.25\u00a0\n5,6\n",
		"text columns":        "id,a,note,b,day\nA1,1.5,\"x,\ny\",-2,01.02.2024\nA2,3,5\" pipe,4.25,02.02.2024\nA3,5,p;q,6,2024-02-03\n",
		"empty column":        "a,c,b\n1.5,,-2\n3,,4.25\n5,,6\n",
	} {
		t.Run(name, func(t *testing.T) {
			table := mustLoad(t, text)
			if names, actual := Names(table.Columns), table.Matrix(); !slices.Equal(names, []string{"a", "b"}) ||
				!slices.Equal(actual, []float64{1.5, -2, 3, 4.25, 5, 6}) {
				t.Errorf("read %q = %v", names, actual)
			}
		})
	}
}

func TestHeadersAndMarks(t *testing.T) {
	for _, c := range []struct {
		text     string
		format   Format
		expected string
	}{
		{"1,2\n3,4\n", Format{}, "[x1 x2] [1 2 3 4]"},
		{"0,1\n1,0.5\n", Format{}, "[x1 x2] [0 1 1 0.5]"},
		{"1,2,g\n3,4,h\n", Format{}, "[x1 x2] [1 2 3 4]"},
		{"Points\n1,2,3\n4,5,6\n", Format{}, "[x1 x2 x3] [1 2 3 4 5 6]"},
		{"0,1\n0.5,1.5\n", Format{}, "[x1 x2] [0 1 0.5 1.5]"},
		{"0,1\n" + strings.Repeat("0.0,1.5\n", 8), Format{}, "[0 1] [" + strings.Repeat("0 1.5 ", 7) + "0 1.5]"},
		{",0\n0,7\n1,8\n", Format{}, "[0] [7 8]"},
		{"x\n1,5\n2,25\n", Format{}, "[x] [1.5 2.25]"},
		{"Points\n\n1.5,2\n3,4\n", Format{}, "[x1 x2] [1.5 2 3 4]"},
		{"x\n1\n2\n", Format{}, "[x] [1 2]"},
		{"body mass\n1\n2\n", Format{}, "[body mass] [1 2]"},
		{"a,b\n1,2\n", Format{}, "[a b] [1 2]"},
		{"2019,2020\n1,2\n", Format{Header: FirstRow}, "[2019 2020] [1 2]"},
		{"0\n" + strings.Repeat("1.0\n", 8), Format{Header: NoHeader}, "[x1] [0 1 1 1 1 1 1 1 1]"},
		{"a\tb\n1,234\t2\n", Format{Decimal: Comma}, "[a b] [1.234 2]"},
		{"1,5\n2,5\n", Format{Decimal: Comma}, "[x1] [1.5 2.5]"},
	} {
		table, err := load(c.text, c.format, Options{})
		if err != nil {
			t.Errorf("%q: %v", c.text, err)
		} else if actual := fmt.Sprint(Names(table.Columns), table.Matrix()); actual != c.expected {
			t.Errorf("%q: read %s, expected %s", c.text, actual, c.expected)
		}
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	many := strings.Repeat("1,2\n", 300_000)
	for text, expected := range map[string]string{
		"":                           "the file is empty",
		"a,b\n":                      "no rows of data",
		"PK\x03\x04\x14\x00\x06":     "not a text, gzip or .npy file",
		"a,b\n1,2\n3,\n5,6\n":        `row 3, column "b": the cell is empty`,
		"a,b\n1,n/a\n3,4\n":          `row 2, column "b": "n/a" is not a finite number`,
		"a,b\nNA,NA\n3,4\n":          `row 2, column "a"`,
		"a,b\n1,2\nNA,NA\n3,4\n":     `row 3, column "a"`,
		"1,2\n3,4\nlost,gone\n5,6\n": `row 3, column "x1"`,
		"a,b\n1,2\n3,1e999\n":        `row 3, column "b"`,
		"a,b\n1,lost\n2,lost\n3,lost\n4,7\n5,8\n":                `row 2, column "b"`,
		"a,b\nkg,m\n1,2\n3,4\n":                                  `row 2, column "a": "kg"`,
		"a\tb\n1,234\t2\n":                                       "could be a decimal mark or a thousands separator",
		"a,b\n1,2\n3\n5,6\n":                                     `row 3, column "b": the row ends after 1 of 2 cells`,
		"a,b\n1,2\n3,4,5\n5,6\n":                                 "row 3, column \"b\": the row has 3 cells",
		"a,b\n7,5,2,5\n3,5,4,5\n":                                "the header in row 1 has 2 cells",
		"a,b\n1,2\n3,\"4\n5,6\n":                                 "row 3 opens a quote",
		"a\n\"\"\n1\n2\n":                                        `row 2, column "a": the cell is empty`,
		"n,a,b\np,1.5,900\nq,-9,200\nr,2,300\nTotal,-5.5,1400\n": "remove the totals",
		"NA,NA\n1,2\n":                                           `row 1, column "x1"`,
		"a,a\n1,2\n":                                             `columns 1 and 2 are both named "a"`,
		"caf\xe9,b\n1,2\n":                                       "not UTF-8",
		"a,b\n" + many + "x,2\n":                                 `row 300002, column "a"`,
		"a,b\n1,2\n3,\"4\n" + many:                               "row 3 is longer than the limit",
		"a,b\n" + many[:28] + "7,14\n":                           "remove the totals",
		strings.Repeat("1,", MaxColumns) + "1":                   "the limit is 20000",
		"a,b\n" + strings.Repeat("1,\n", 3000) + "1,2\n":         `row 3002, column "b": a number in a column that starts empty`,
	} {
		if _, err := load(text, Format{}, Options{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: got error %v, expected %q", text, err, expected)
		}
	}
}

func TestDropBadRows(t *testing.T) {
	table, err := load("a,b\n1,2\n3,\nx,4\n5,6\n7\n", Format{}, Options{DropBadRows: true})
	if err != nil || table.Dropped != 3 || !slices.Equal(table.Matrix(), []float64{1, 2, 5, 6}) {
		t.Fatalf("got %+v, %v", table, err)
	}
}

func TestColumnsAreMatchedByName(t *testing.T) {
	f, _ := open("Body Mass,kind,x,X\n1,cat,2,3\n4,dog,5,6\n7,cat,8,9\n", Format{})
	table, err := f.Load([]Column{{Name: "X"}, {Name: "body_mass"}, {Name: "KIND", Kind: Text}}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if actual := fmt.Sprint(table.Matrix(), table.Columns[2].Levels); actual != "[3 1 0 6 4 1 9 7 0] [cat dog]" {
		t.Error(actual)
	}
}

func TestChunksCheckLevelsAndBounds(t *testing.T) {
	for expected, column := range map[string]Column{
		`"dog" is not one of ant, cat`: {Name: "kind", Kind: Text, Levels: []string{"ant", "cat"}},
		"4 is above the upper bound 3": {Name: "x", Upper: new(3.0)},
	} {
		f, _ := open("x,kind\n3,cat\n4,dog\n", Format{})
		var actual *CellError
		for _, err := range f.Chunks([]Column{column}) {
			errors.As(err, &actual)
		}
		if actual == nil || actual.Row != 3 || actual.Cause != expected {
			t.Errorf("got %v, expected %s", actual, expected)
		}
	}
}

func TestQuotedLinesAndLevelsAcrossChunks(t *testing.T) {
	var text bytes.Buffer
	text.WriteString("i,note\r\n")
	const rows = 120_000
	for i := range rows {
		fmt.Fprintf(&text, "%d,\"say \"\"%d\"\",\r\n7\"\r\n", i, i/1000)
	}
	f, _ := open(text.String(), Format{})
	table, err := f.Load(f.Columns, Options{})
	if err != nil || table.Rows() != rows {
		t.Fatal(table, err)
	}
	for i, code := range table.Values(1) {
		if actual, expected := table.Columns[1].Levels[int(code)], fmt.Sprintf("say \"%d\",\r\n7", i/1000); actual != expected {
			t.Fatalf("row %d holds %q, expected %q", i, actual, expected)
		}
	}
}

func TestNumbersMatchStrconv(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`-?\d{0,9}\.?\d{0,19}(e[-+][012]\d)?`).Draw(t, "text")
		expected, err := strconv.ParseFloat(text, 64)
		for decimalMark, cell := range map[byte]string{'.': text, ',': strings.Replace(text, ".", ",", 1)} {
			if actual, ok := parseNumber([]byte(cell), decimalMark); ok != (err == nil) || ok && actual != expected {
				t.Fatalf("%q = %v, %v; expected %v", cell, actual, ok, expected)
			}
		}
	})
}

// A space before a row sends it through the general scanner.
func TestRowsOfPlainNumbersReadAsAnyOther(t *testing.T) {
	const cell = `(-?\d{1,3}(\.\d{0,21})?(e[-+]?\d{0,3})?|[-.x ]\d?)`
	row := rapid.StringMatching(cell + "(;" + cell + "){0,2}(\n|\r\n|\r)")
	property.Check(t, func(t *rapid.T) {
		rows, options := rapid.SliceOf(row).Draw(t, "rows"), Options{DropBadRows: rapid.Bool().Draw(t, "drop")}
		read := func(indent string) string {
			text := "a;b\n" + strings.Repeat("1.5;2.25\n", 200)
			for _, row := range rows {
				text += indent + row
			}
			table, err := load(text, Format{}, options)
			if err != nil {
				return err.Error()
			}
			return fmt.Sprint(table.Dropped, table.Matrix()[400:])
		}
		if plain, indented := read(""), read(" "); plain != indented {
			t.Fatalf("got %s, but with indented rows %s", plain, indented)
		}
	})
}

func TestLongNumbersAreRoundedCorrectly(t *testing.T) {
	r := random.New(1, "numbers", 0)
	for range 100_000 {
		v := math.Exp(6 * r.NormFloat64())
		tie := 1<<53 + 2*r.Uint64N(1<<52) + 1 // halfway between two float64
		for _, text := range []string{fmt.Sprint(v), fmt.Sprintf("%.18e", v), fmt.Sprint(r.Uint64(), "e-07"), fmt.Sprint(tie, ".00")} {
			expected, _ := strconv.ParseFloat(text, 64)
			if actual, _ := parseNumber([]byte(text), '.'); actual != expected {
				t.Fatalf("%s = %v, expected %v", text, actual, expected)
			}
		}
	}
}

func TestWrittenTablesReadBack(t *testing.T) {
	names := []string{"=cmd()", "a \"b\", c", "-x"}
	property.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float64(), 6, 6).Draw(t, "values")
		var text strings.Builder
		w, err := NewWriter(&text, names)
		if err = errors.Join(err, w.Write(values)); err != nil || !strings.HasPrefix(text.String(), "'=cmd(),") {
			t.Fatal(text.String(), err)
		}
		table, err := load(text.String(), Format{}, Options{})
		if err != nil || !slices.Equal(table.Matrix(), values) || !slices.Equal(Names(table.Columns), names) {
			t.Fatalf("%s read back as %+v, %v", &text, table, err)
		}
	})
}

func FuzzOpen(f *testing.F) {
	for _, seed := range []string{
		"a,b\n1,2\n", "t\n\n;a;b\r\n0;\"1,5\";x\r\n", "# a b\n1 2\n", encodeUTF16("a\tb\n1\t2\n"),
		encodeNpy("'<f4'", "True", "(1, 2)", make([]byte, 8)),
	} {
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, drop bool) {
		file, err := open(text, Format{})
		if err != nil {
			return
		}
		table, err := file.Load(file.Columns, Options{DropBadRows: drop})
		if err != nil {
			return
		}
		if slices.ContainsFunc(table.Matrix(), func(v float64) bool { return math.IsNaN(v - v) }) {
			t.Error("read a value that is not finite")
		}
		if training, heldOut := table.Split(0.3, 1); len(training)+len(heldOut) != table.Rows() {
			t.Error("the split lost rows")
		}
	})
}
