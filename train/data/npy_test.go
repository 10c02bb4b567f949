package data

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

// encodeNpy returns a version 1 file. The values are written little-endian unless dtype says otherwise.
func encodeNpy(dtype, fortran, shape string, values any) string {
	header := fmt.Sprintf("{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", dtype, fortran, shape)
	file := binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header)))
	var order binary.ByteOrder = binary.LittleEndian
	if dtype[1] == '>' {
		order = binary.BigEndian
	}
	file, _ = binary.Append(append(file, header...), order, values)
	return string(file)
}

func TestNpyTypesAndOrders(t *testing.T) {
	for name, file := range map[string]string{
		"float64":    encodeNpy("'<f8'", "False", "(2, 3)", []float64{1, -2, 3, 4, 5, 6}),
		"big-endian": encodeNpy("'>f4'", "False", "(2, 3)", []float32{1, -2, 3, 4, 5, 6}),
		"Fortran":    encodeNpy("'<i2'", "True", "(2, 3)", []int16{1, 4, -2, 5, 3, 6}),
		"vector":     encodeNpy("'|i1'", "False", "(6,)", []int8{1, -2, 3, 4, 5, 6}),
	} {
		if actual := mustLoad(t, file).Matrix(); !slices.Equal(actual, []float64{1, -2, 3, 4, 5, 6}) {
			t.Errorf("%s: read %v", name, actual)
		}
	}
}

func TestBadNpyNamesTheCause(t *testing.T) {
	for expected, file := range map[string]string{
		`row 2, column "x1": NaN`: encodeNpy("'<f8'", "False", "(2,)", []float64{1, math.NaN()}),
		"ends before the last":    encodeNpy("'<f8'", "False", "(999999999999, 2)", []float64{1, 2}),
		"one or two dimensions":   encodeNpy("'<f8'", "False", "(1, 1, 1)", []float64{1}),
		"not an array of float32": encodeNpy("'|O'", "False", "(1,)", []byte{0}),
	} {
		if _, err := load(file, Format{}, Options{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got error %v, expected %q", err, expected)
		}
	}
}
