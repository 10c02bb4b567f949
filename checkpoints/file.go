package checkpoints

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
)

const (
	// MaxHeaderSize is the limit, in bytes, on the names, shapes and sections
	// of one checkpoint.
	MaxHeaderSize = 16 << 20
	// MaxFileSize is the limit, in bytes, on a checkpoint file.
	MaxFileSize = 16 << 30
)

// ErrDamaged is wrapped by the errors for files that are truncated, altered,
// or not a checkpoint.
var ErrDamaged = errors.New("damaged or not a sinkflow checkpoint")

// Save writes c to path, creating its directory if necessary. On failure, whatever
// was at path is left as it was.
func Save(path string, c *Checkpoint) error {
	content, err := encode(c)
	if err != nil {
		return fmt.Errorf("save %s: %w", path, err)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(path, content)
}

// Load reads and verifies one checkpoint file.
func Load(path string) (*Checkpoint, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return readAndClose(file, path, decode)
}

// A decoder parses a file whose header length has been checked.
type decoder func(content []byte) (*Checkpoint, error)

func readAndClose(file fs.File, path string, decodeContent decoder) (*Checkpoint, error) {
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	c, err := readFile(file, info.Size(), decodeContent)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c.Path = path
	return c, nil
}

// readFile checks the sizes before it allocates, so that a large file of another
// kind is refused at once.
func readFile(file io.Reader, size int64, decodeContent decoder) (*Checkpoint, error) {
	if size < lengthSize || size > MaxFileSize {
		return nil, fmt.Errorf("%w: it has %d bytes", ErrDamaged, size)
	}
	var length [lengthSize]byte
	if _, err := io.ReadFull(file, length[:]); err != nil {
		return nil, err
	}
	headerSize := binary.LittleEndian.Uint64(length[:])
	if headerSize > MaxHeaderSize {
		return nil, fmt.Errorf("%w: its header exceeds the limit of %d MiB", ErrDamaged, MaxHeaderSize>>20)
	}
	if int64(headerSize) > size-lengthSize {
		return nil, fmt.Errorf("%w: it ends inside its header", ErrDamaged)
	}
	content := make([]byte, size)
	if _, err := io.ReadFull(file, content[copy(content, length[:]):]); err != nil {
		return nil, err
	}
	return decodeContent(content)
}
