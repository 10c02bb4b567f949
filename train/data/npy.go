package data

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
)

var npyMagic = []byte("\x93NUMPY")

// The header is a Python dictionary. It is matched here because npyio's reader
// panics on a damaged one.
var (
	npyType  = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=])(f[48]|[iu][1248]|b1)['"]`)
	npyOrder = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape = regexp.MustCompile(`['"]shape['"]\s*:\s*\(\s*(\d{1,12})L?\s*,(?:\s*(\d{1,9})L?\s*,?)?\s*\)`)
)

// npyReader reads a NumPy array of one or two dimensions.
type npyReader struct {
	file           io.ReaderAt
	offset         int64
	rows, width    int
	size           int // of one value, in bytes
	isFortranOrder bool
	decode         func([]byte) float64
}

func openNpy(file io.ReaderAt) (rowReader, []Column, error) {
	header := make([]byte, 4096)
	if _, err := file.ReadAt(header, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	offset := 10 + int64(binary.LittleEndian.Uint16(header[8:]))
	if version := header[6]; version > 1 {
		offset = 12 + int64(binary.LittleEndian.Uint32(header[8:]))
	}
	header = header[:min(offset, int64(len(header)))]
	dtype, shape := npyType.FindSubmatch(header), npyShape.FindSubmatch(header)
	if dtype == nil || shape == nil {
		return nil, nil, errors.New("not an array of float32, float64, integers or booleans in one or two dimensions")
	}
	order := npyOrder.FindSubmatch(header)
	if order == nil {
		return nil, nil, errors.New("the .npy header has no fortran_order of True or False")
	}
	b := &npyReader{file: file, offset: offset, width: 1, size: int(dtype[2][1] - '0'), isFortranOrder: string(order[1]) == "True"}
	b.rows, _ = strconv.Atoi(string(shape[1])) // the pattern admits only short runs of digits
	if shape[2] != nil {
		b.width, _ = strconv.Atoi(string(shape[2]))
	}
	if b.width == 0 || b.width > MaxColumns {
		return nil, nil, fmt.Errorf("%d columns; an array needs 1 to %d, with a row for each point", b.width, MaxColumns)
	}
	b.decode = npyDecoder(dtype[2][0], b.size, dtype[1][0] == '>')
	columns := make([]Column, b.width)
	for i := range columns {
		columns[i].Name = getDefaultName(i)
	}
	return b, columns, nil
}

func npyDecoder(kind byte, size int, bigEndian bool) func([]byte) float64 {
	var order binary.ByteOrder = binary.LittleEndian
	if bigEndian {
		order = binary.BigEndian
	}
	bits := map[int]func([]byte) uint64{
		1: func(b []byte) uint64 { return uint64(b[0]) },
		2: func(b []byte) uint64 { return uint64(order.Uint16(b)) },
		4: func(b []byte) uint64 { return uint64(order.Uint32(b)) },
		8: order.Uint64,
	}[size]
	switch unused := 64 - 8*size; {
	case kind == 'f' && size == 4:
		return func(b []byte) float64 { return float64(math.Float32frombits(order.Uint32(b))) }
	case kind == 'f':
		return func(b []byte) float64 { return math.Float64frombits(order.Uint64(b)) }
	case kind == 'i':
		return func(b []byte) float64 { return float64(int64(bits(b)<<unused) >> unused) }
	}
	return func(b []byte) float64 { return float64(bits(b)) }
}

func (b *npyReader) read(s *selection, yield func([]float64) bool) error {
	for _, c := range s.columns {
		if c.Kind == Text {
			return fmt.Errorf("column %q should be text, which an array cannot hold", c.Name)
		}
	}
	step := max(1, (1<<16)/b.width)
	raw := make([]byte, step*b.width*b.size)
	var values []float64
	for first := 0; first < b.rows; first += step {
		n := min(step, b.rows-first)
		rowStride, columnStride, err := b.readRows(raw, first, n)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the file ends before the last of its %d rows", b.rows)
		} else if err != nil {
			return err
		}
		values = values[:0]
		for i := range n {
			start := len(values)
			for j, index := range s.indices {
				v := b.decode(raw[i*rowStride+index*columnStride:])
				if cause := s.columns[j].describeInvalidValue(v); cause != "" {
					if !s.DropBadRows {
						return &CellError{first + i + 1, getDefaultName(index), cause}
					}
					values = values[:start]
					s.dropped++
					break
				}
				values = append(values, v)
			}
		}
		if !yield(values) {
			break
		}
	}
	return nil
}

// readRows reads n rows into raw and returns their strides in bytes.
func (b *npyReader) readRows(raw []byte, first, n int) (rowStride, columnStride int, err error) {
	at := func(element int) int64 { return b.offset + int64(element)*int64(b.size) }
	if !b.isFortranOrder {
		_, err = b.file.ReadAt(raw[:n*b.width*b.size], at(first*b.width))
		return b.width * b.size, b.size, err
	}
	for j := 0; j < b.width && err == nil; j++ {
		_, err = b.file.ReadAt(raw[j*n*b.size:][:n*b.size], at(j*b.rows+first))
	}
	return b.size, n * b.size, err
}
