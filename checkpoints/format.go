package checkpoints

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"strings"

	"github.com/nlpodyssey/safetensors"
)

// Format is the version of the file format that this package reads and writes.
const Format = 1

// The safetensors metadata of a checkpoint.
const (
	formatKey     = "sinkflow.format"
	checksumKey   = "sinkflow.crc32c"
	stepKey       = "sinkflow.step"
	sectionPrefix = "section."
)

const (
	lengthSize    = 8 // bytes of the header length that begins the file
	blankChecksum = "00000000"
)

func encode(c *Checkpoint) ([]byte, error) {
	if c == nil {
		return nil, errNilCheckpoint
	}
	if c.Step < 0 {
		return nil, fmt.Errorf("the step is %d", c.Step)
	}
	metadata := map[string]string{
		formatKey:   strconv.Itoa(Format),
		checksumKey: blankChecksum,
		stepKey:     strconv.Itoa(c.Step),
	}
	for name, text := range c.Sections {
		if !json.Valid(text) {
			return nil, fmt.Errorf("section %q is not JSON", name)
		}
		metadata[sectionPrefix+name] = string(text)
	}
	views := make(map[string]tensorView, len(c.Tensors))
	for name, tensor := range c.Tensors {
		var err error
		if views[name], err = encodeTensor(name, tensor); err != nil {
			return nil, err
		}
	}
	content, err := safetensors.Serialize(views, metadata)
	if err != nil {
		return nil, err
	}
	if len(getHeader(content)) > MaxHeaderSize || int64(len(content)) > MaxFileSize {
		return nil, fmt.Errorf("the checkpoint exceeds the limit of %d MiB of header or %d GiB in all", MaxHeaderSize>>20, MaxFileSize>>30)
	}
	updateChecksum(content)
	return content, nil
}

// decode parses a file whose header length has been checked.
func decode(content []byte) (*Checkpoint, error) {
	if !updateChecksum(content) {
		return nil, fmt.Errorf("%w: its checksum is missing or wrong", ErrDamaged)
	}
	c := New(0)
	metadata, err := decodeTensors(c, content)
	if format := metadata[formatKey]; metadata != nil && format != strconv.Itoa(Format) {
		return nil, fmt.Errorf("the checkpoint has format %q, and this version of sinkflow reads format %d", format, Format)
	} else if err != nil {
		return nil, err
	}
	if c.Step, err = strconv.Atoi(metadata[stepKey]); err != nil || c.Step < 0 {
		return nil, fmt.Errorf("%w: its step is %q", ErrDamaged, metadata[stepKey])
	}
	for key, text := range metadata {
		if name, ok := strings.CutPrefix(key, sectionPrefix); ok {
			c.Sections[name] = json.RawMessage(text)
		}
	}
	return c, nil
}

// decodeTensors adds the tensors of a safetensors file to c. It returns the file's metadata even if
// a tensor is invalid.
func decodeTensors(c *Checkpoint, content []byte) (metadata map[string]string, err error) {
	_, layout, err := safetensors.ReadMetadata(content)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	data := content[lengthSize+len(getHeader(content)):]
	for name, info := range layout.Tensors() {
		if c.Tensors[name], err = decodeTensor(info, data); err != nil {
			return layout.Metadata(), fmt.Errorf("%w: tensor %q %w", ErrDamaged, name, err)
		}
	}
	return layout.Metadata(), nil
}

func getHeader(content []byte) []byte {
	return content[lengthSize:][:binary.LittleEndian.Uint64(content)]
}

// updateChecksum writes the checksum into a file's header, and reports whether it was
// there already. The sum covers the whole file with its own digits blank.
// Quotes inside sections are escaped, so no section can match the key.
func updateChecksum(content []byte) (wasValid bool) {
	_, rest, found := bytes.Cut(getHeader(content), []byte(`"`+checksumKey+`":"`))
	if !found || len(rest) < len(blankChecksum) {
		return false
	}
	stored := string(rest[:len(blankChecksum)])
	copy(rest, blankChecksum)
	sum := fmt.Sprintf("%08x", crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)))
	copy(rest, sum)
	return sum == stored
}

// tensorView is a safetensors.View that, unlike the library's own, can be a scalar.
type tensorView struct {
	dtype safetensors.DType
	shape []uint64
	data  []byte
}

func (v tensorView) DType() safetensors.DType { return v.dtype }
func (v tensorView) Shape() []uint64          { return v.shape }
func (v tensorView) Data() []byte             { return v.data }
func (v tensorView) DataLen() uint64          { return uint64(len(v.data)) }

func encodeTensor(name string, tensor Tensor) (v tensorView, err error) {
	if name == "__metadata__" {
		return v, fmt.Errorf("safetensors reserves the name %q", name)
	}
	switch tensor.Data.(type) {
	case []float32:
		v.dtype = safetensors.F32
	case []float64:
		v.dtype = safetensors.F64
	default:
		return v, fmt.Errorf("tensor %q holds %T, not []float32 or []float64", name, tensor.Data)
	}
	if v.data, err = binary.Append(nil, binary.LittleEndian, tensor.Data); err != nil {
		return v, err
	}
	v.shape = make([]uint64, len(tensor.Shape))
	size := v.dtype.Size()
	for i, n := range tensor.Shape {
		v.shape[i] = uint64(max(n, 0))
		size *= v.shape[i]
	}
	if size != v.DataLen() {
		return v, fmt.Errorf("tensor %q has shape %v and %d numbers", name, tensor.Shape, v.DataLen()/v.dtype.Size())
	}
	return v, nil
}

func decodeTensor(info *safetensors.TensorInfo, data []byte) (Tensor, error) {
	tensor := Tensor{Shape: make([]int, len(info.Shape))}
	for i, n := range info.Shape {
		if n > math.MaxInt32 {
			return tensor, fmt.Errorf("has an axis of length %d", n)
		}
		tensor.Shape[i] = int(n)
	}
	start, end := info.DataOffsets[0], info.DataOffsets[1]
	if end > uint64(len(data)) {
		return tensor, fmt.Errorf("ends at byte %d of %d", end, len(data))
	}
	var err error
	tensor.Data, err = decodeElements(info.DType, data[start:end])
	return tensor, err
}
