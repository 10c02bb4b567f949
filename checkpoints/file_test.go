package checkpoints

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sinkflow/sinkflow/internal/property"
)

const fixturePath = "testdata/format1.safetensors"

// newFixture is what the file at fixturePath holds.
func newFixture() *Checkpoint {
	return &Checkpoint{
		Step: 42,
		Tensors: map[string]Tensor{
			"w":     {Shape: []int{2, 3}, Data: []float32{1, 2, 3, -4, 0.5, 1e-30}},
			"scale": {Shape: []int{}, Data: []float64{0.1}},
		},
		Sections: map[string]json.RawMessage{"model": json.RawMessage(`{"columns":["größe","y"],"sinkflow.crc32c":"12345678"}`)},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parseContent(content []byte) (*Checkpoint, error) {
	return readFile(bytes.NewReader(content), int64(len(content)), decode)
}

func TestFormat1IsUnchanged(t *testing.T) {
	content := must(os.ReadFile(fixturePath))
	if got := must(parseContent(content)); !reflect.DeepEqual(got, newFixture()) {
		t.Errorf("read %+v, expected %+v", got, newFixture())
	}
	if !bytes.Equal(must(encode(newFixture())), content) {
		t.Error("the fixture is now written differently")
	}
}

func TestRoundTrip(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		expected := New(rapid.IntMin(0).Draw(t, "step"))
		for _, name := range rapid.SliceOfN(rapid.String(), 0, 4).Draw(t, "names") {
			shape := rapid.SliceOfN(rapid.IntRange(0, 3), 0, 3).Draw(t, "shape")
			size := 1
			for _, n := range shape {
				size *= n
			}
			expected.Tensors[name] = Tensor{shape, rapid.OneOf(
				rapid.SliceOfN(rapid.Float32(), size, size).AsAny(),
				rapid.SliceOfN(rapid.Float64(), size, size).AsAny()).Draw(t, "data")}
			if err := expected.SetSection(name, name); err != nil {
				t.Fatal(err)
			}
		}
		if got := must(parseContent(must(encode(expected)))); !reflect.DeepEqual(got, expected) {
			t.Fatalf("got %+v, expected %+v", got, expected)
		}
	})
}

func TestEveryFlipAndTruncationIsFound(t *testing.T) {
	valid := must(encode(newFixture()))
	for i := range valid {
		if _, err := parseContent(valid[:i]); !errors.Is(err, ErrDamaged) {
			t.Fatalf("cut to %d bytes: %v", i, err)
		}
		for bit := range 8 {
			flipped := slices.Clone(valid)
			flipped[i] ^= 1 << bit
			if _, err := parseContent(flipped); !errors.Is(err, ErrDamaged) {
				t.Fatalf("byte %d, bit %d: %v", i, bit, err)
			}
		}
	}
}

func TestLaterFormatIsNotReportedAsDamaged(t *testing.T) {
	content := bytes.Replace(must(encode(newFixture())), []byte(`format":"1"`), []byte(`format":"2"`), 1)
	updateChecksum(content)
	if _, err := parseContent(content); err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), `format "2"`) {
		t.Errorf("got %v", err)
	}
}

func TestHugeHeaderIsRefusedUnread(t *testing.T) {
	start := binary.LittleEndian.AppendUint64(nil, MaxHeaderSize+1)
	if _, err := readFile(bytes.NewReader(start), 1<<30, decode); err == nil || !strings.Contains(err.Error(), "limit of 16 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestSaveRejectsInvalidCheckpoints(t *testing.T) {
	for expected, c := range map[string]*Checkpoint{
		"shape [3] and 1":   {Tensors: map[string]Tensor{"w": {[]int{3}, []float32{1}}}},
		"holds []int":       {Tensors: map[string]Tensor{"w": {[]int{1}, []int{1}}}},
		"reserves":          {Tensors: map[string]Tensor{"__metadata__": {nil, []float32{1}}}},
		"not JSON":          {Sections: map[string]json.RawMessage{"s": []byte("{")}},
		"exceeds the limit": {Tensors: map[string]Tensor{strings.Repeat("w", MaxHeaderSize): {nil, []float32{1}}}},
		"step is -1":        {Step: -1},
	} {
		err := Save(filepath.Join(t.TempDir(), "c.safetensors"), c)
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestReadChecksNameAndShape(t *testing.T) {
	dst := make([]float32, 6)
	for expected, err := range map[string]error{
		`no tensor "v"`:          Read(newFixture(), "v", []int{2, 3}, dst),
		"shape [2 3], not [3 2]": Read(newFixture(), "w", []int{3, 2}, dst),
		"does not hold 5":        Read(newFixture(), "w", []int{2, 3}, dst[:5]),
		`no section "config"`:    newFixture().Section("config", new(int)),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

// FuzzRead gives each input a true length and checksum as well, so that the
// fuzzer gets past them into the parser.
func FuzzRead(f *testing.F) {
	valid := must(encode(newFixture()))
	f.Add(getHeader(valid), valid[lengthSize+len(getHeader(valid)):])
	f.Fuzz(func(t *testing.T, head, data []byte) {
		_, _ = parseContent(data)
		content := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(head))), head, data)
		updateChecksum(content)
		c, err := parseContent(content)
		if err != nil {
			return
		}
		for name, tensor := range c.Tensors {
			if _, err := encodeTensor(name, tensor); err != nil {
				t.Errorf("accepted a malformed tensor: %v", err)
			}
		}
	})
}
