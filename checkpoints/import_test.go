package checkpoints

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func TestImportConvertsPlainSafetensors(t *testing.T) {
	const header = `{"net.half":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]},` +
		`"net.brain":{"dtype":"BF16","shape":[1],"data_offsets":[8,10]},"count":{"dtype":"I64","shape":[],"data_offsets":[10,18]}}`
	content := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	content = must(binary.Append(content, binary.LittleEndian, []uint16{0xc100, 0x0001, 0x7bff, 0x7c00, 0x3fc0, 7, 0, 0, 0}))
	path := filepath.Join(t.TempDir(), "plain.safetensors")
	requireNoError(t, os.WriteFile(path, content, 0o666))
	expected := map[string]Tensor{
		"encoder.half":  {[]int{2, 2}, []float32{-2.5, 0x1p-24, 65504, float32(math.Inf(1))}},
		"encoder.brain": {[]int{1}, []float32{1.5}},
	}
	c := must(Import(path))
	if got := c.Select("net.", "encoder.").Tensors; !reflect.DeepEqual(got, expected) || !reflect.DeepEqual(c.Tensors["count"].Data, []float64{7}) {
		t.Errorf("got %v", c.Tensors)
	}
	if _, err := Load(path); !errors.Is(err, ErrDamaged) {
		t.Errorf("Load accepted a file without a checksum: %v", err)
	}
}

func TestImportVerifiesTheChecksumOfACheckpoint(t *testing.T) {
	content, path := must(os.ReadFile(fixturePath)), filepath.Join(t.TempDir(), "c.safetensors")
	content[len(content)-1] ^= 1
	requireNoError(t, os.WriteFile(path, content, 0o666))
	if _, err := Import(path); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
