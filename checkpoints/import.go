package checkpoints

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/nlpodyssey/safetensors"
)

// Import is [Open] that also accepts a plain safetensors file, such as the state_dict of a PyTorch
// model. That has no checksum, sections or step. Its F16, BF16 and I64 tensors are converted.
func Import(path string) (*Checkpoint, error) {
	if isDirectory(path) {
		return Open(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return readAndClose(file, path, func(content []byte) (*Checkpoint, error) {
		if bytes.Contains(getHeader(content), []byte(`"sinkflow.`)) {
			return decode(content)
		}
		c := New(0)
		if _, err := decodeTensors(c, content); err != nil {
			return nil, err
		}
		return c, nil
	})
}

// Select returns the tensors whose names begin with prefix, with newPrefix in its place. The result
// shares their memory, and has no sections.
func (c *Checkpoint) Select(prefix, newPrefix string) *Checkpoint {
	if c == nil {
		return New(0)
	}
	selected := New(c.Step)
	selected.Path = c.Path
	for name, tensor := range c.Tensors {
		if suffix, ok := strings.CutPrefix(name, prefix); ok {
			selected.Tensors[newPrefix+suffix] = tensor
		}
	}
	return selected
}

// decodeElements returns little-endian elements as a []float32 or a []float64.
func decodeElements(dtype safetensors.DType, data []byte) (elements any, err error) {
	switch dtype {
	case safetensors.F32:
		elements = make([]float32, len(data)/4)
	case safetensors.F64:
		elements = make([]float64, len(data)/8)
	case safetensors.F16:
		return convertElements(data, 2, func(b []byte) float32 { return convertFloat16(binary.LittleEndian.Uint16(b)) }), nil
	case safetensors.BF16:
		return convertElements(data, 2, func(b []byte) float32 { return math.Float32frombits(uint32(binary.LittleEndian.Uint16(b)) << 16) }), nil
	case safetensors.I64:
		return convertElements(data, 8, func(b []byte) float64 { return float64(int64(binary.LittleEndian.Uint64(b))) }), nil
	default:
		return nil, fmt.Errorf("has type %v, not F16, BF16, F32, F64 or I64", dtype)
	}
	_, err = binary.Decode(data, binary.LittleEndian, elements)
	return elements, err
}

func convertElements[T any](data []byte, elementSize int, convert func([]byte) T) []T {
	elements := make([]T, len(data)/elementSize)
	for i := range elements {
		elements[i] = convert(data[i*elementSize:])
	}
	return elements
}

// convertFloat16 decodes IEEE 754 binary16: a sign bit, 5 exponent bits with bias 15, and 10 fraction bits.
func convertFloat16(bits uint16) float32 {
	sign, magnitude := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)<<13
	if bits&0x7c00 == 0x7c00 { // an infinity or NaN
		return math.Float32frombits(sign | 0x7f800000 | magnitude)
	}
	return math.Float32frombits(sign|magnitude) * 0x1p112 // 112 is the difference of the exponent biases.
}
