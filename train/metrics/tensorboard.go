package metrics

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of TensorFlow's Event, SessionLog, Summary and Summary.Value messages.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5
	eventSessionLog  = 7
	sessionStatus    = 1
	summaryValue     = 1
	valueTag         = 1
	valueSimple      = 2
)

const statusStart = 1

// openEvents starts a new event file after the given step. TensorBoard reads a
// directory's files in the order of their names, and at a START event discards
// what it has read from that step on, so a resumed run shows as one curve.
func openEvents(run *os.Root, step int) (*bufferedFile, error) {
	const directory = "tensorboard"
	if err := run.MkdirAll(directory, 0o777); err != nil {
		return nil, err
	}
	for n := 1; ; n++ {
		path := filepath.Join(directory, fmt.Sprintf("events.out.tfevents.%06d", n))
		file, err := run.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		start := appendVarint(nil, sessionStatus, statusStart)
		s := newBufferedFile(file)
		_, err = s.Write(append(encodeEvent(0, eventFileVersion, []byte("brain.Event:2")), encodeEvent(step+1, eventSessionLog, start)...))
		return s, err
	}
}

func encodeSummaryEvent(names []string, step int, values map[string]float64) []byte {
	var summary []byte
	for _, name := range names {
		if number, ok := values[name]; ok {
			value := appendBytes(nil, valueTag, []byte(name))
			value = protowire.AppendTag(value, valueSimple, protowire.Fixed32Type)
			value = protowire.AppendFixed32(value, math.Float32bits(float32(number)))
			summary = appendBytes(summary, summaryValue, value)
		}
	}
	return encodeEvent(step, eventSummary, summary)
}

// encodeEvent returns an Event message framed as a TFRecord: its length, then its
// bytes, each followed by a checksum.
func encodeEvent(step int, field protowire.Number, content []byte) []byte {
	message := protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type)
	message = protowire.AppendFixed64(message, math.Float64bits(float64(time.Now().UnixMicro())/1e6))
	message = appendVarint(message, eventStep, uint64(step))
	message = appendBytes(message, field, content)
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(message)))
	return appendWithChecksum(appendWithChecksum(nil, length), message)
}

// appendWithChecksum appends data and its CRC-32C, masked as TFRecord asks.
func appendWithChecksum(record, data []byte) []byte {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(append(record, data...), bits.RotateLeft32(sum, -15)+0xa282ead8)
}

func appendBytes(message []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), content)
}

func appendVarint(message []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.VarintType), value)
}
