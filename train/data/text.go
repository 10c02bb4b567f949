package data

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sinkflow/sinkflow/internal/parallel"
)

// textReader reads delimited text, one chunk per core.
type textReader struct {
	*layout
	reader *bufio.Reader
}

func openText(r io.Reader, format Format) (rowReader, []Column, error) {
	reader := bufio.NewReaderSize(r, MaxRowBytes)
	head, err := reader.Peek(MaxRowBytes)
	switch {
	case err == nil:
		if head = head[:bytes.LastIndexAny(head, "\r\n")+1]; len(head) == 0 {
			return nil, nil, newRowTooLongError(1)
		}
	case !errors.Is(err, io.EOF):
		return nil, nil, err
	case len(bytes.TrimSpace(head)) == 0:
		return nil, nil, errors.New("the file is empty")
	}
	if bytes.IndexByte(head[:min(len(head), 16)], 0) >= 0 {
		return nil, nil, errors.New("not a text, gzip or .npy file; save it as CSV, or set data.encoding (or --encoding) if it is UTF-16")
	}
	l, err := detectLayout(head, format)
	if err != nil {
		return nil, nil, err
	}
	_, err = reader.Discard(l.offset)
	return &textReader{l, reader}, slices.Clone(l.columns), err
}

func newRowTooLongError(row int) error {
	return fmt.Errorf("row %d is longer than the limit of %d bytes, or opens a quote that never closes", row, MaxRowBytes)
}

func (b *textReader) read(s *selection, yield func([]float64) bool) error {
	chunks := make([]chunk, 8)
	initialColumns := slices.Clone(s.columns) // before any level is added
	for {
		n, err := b.fillChunks(chunks, func(c *chunk) { c.parse(b.layout, initialColumns, s) })
		if err != nil {
			return err
		}
		if n == 0 {
			return b.checkEnd()
		}
		for i := range chunks[:n] {
			c := &chunks[i]
			if c.err != nil {
				return c.err(b.lines + c.failedLine + 1)
			}
			if err := c.mergeLevels(s.columns); err != nil {
				return err
			}
			b.lines += c.lineCount
			s.dropped += c.droppedCount
			s.summaryLabelCount += c.summaryLabelCount
			if !yield(c.values) {
				return nil
			}
		}
	}
}

// fillChunks reads complete records into up to len(chunks) chunks and parses them.
// Reading is serialized and overlaps with parsing.
func (b *textReader) fillChunks(chunks []chunk, parse func(*chunk)) (n int, err error) {
	var readMutex sync.Mutex
	readChunk := func() *chunk {
		readMutex.Lock()
		defer readMutex.Unlock()
		c := &chunks[n]
		if err == nil {
			c.text, err = b.appendRecords(c.text[:0])
		}
		if err != nil || len(c.text) == 0 {
			return nil
		}
		n++
		return c
	}
	parallel.For(len(chunks), func(int) {
		if c := readChunk(); c != nil {
			parse(c)
		}
	})
	return n, err
}

// appendRecords moves the complete records in the reader's buffer to dst.
func (b *textReader) appendRecords(dst []byte) ([]byte, error) {
	text, err := b.reader.Peek(MaxRowBytes)
	if err == nil {
		text = text[:findLastRecordEnd(text, b.separator)]
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	dst = append(dst, text...)
	if err != nil && len(text) > 0 { // blank lines at the end of the file are not rows
		dst = append(bytes.TrimRight(dst, "\r\n "), '\n')
	}
	_, err = b.reader.Discard(len(text))
	return dst, err
}

// checkEnd returns an error if unread bytes remain, which means that a row exceeds MaxRowBytes.
func (b *textReader) checkEnd() error {
	if b.reader.Buffered() > 0 {
		return newRowTooLongError(b.lines + 1)
	}
	return nil
}
