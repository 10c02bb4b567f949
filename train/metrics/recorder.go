// Package metrics records the metrics of a run in its directory, as a CSV table
// and as TensorBoard events, and reads the table back.
package metrics

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
)

// flushInterval is how stale the files of a running job may get.
const flushInterval = time.Second

// A name of this form needs no quoting and is no formula to a spreadsheet.
var validName = regexp.MustCompile(`^\pL[\pL\pN_./-]*$`)

var (
	errNilDirectory = errors.New("the run directory is nil")
	errNotOpen      = errors.New("the recorder was not created by metrics.Open")
)

// Recorder appends rows of metrics to the files of one run directory.
type Recorder struct {
	names         []string
	table, events *bufferedFile
	lastFlush     time.Time
}

// Open prepares to record the named metrics after the given step. What the
// directory holds for later steps is dropped, so that steps only increase.
func Open(run *os.Root, names []string, step int) (*Recorder, error) {
	if run == nil {
		return nil, errNilDirectory
	}
	for i, name := range names {
		if !validName.MatchString(name) {
			return nil, fmt.Errorf("metric name %q must begin with a letter and hold only letters, digits and _ . / -", name)
		}
		if name == "step" || slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("metric name %q is taken", name)
		}
	}
	table, err := openCSV(run, names, step)
	if err != nil {
		return nil, err
	}
	events, err := openEvents(run, step)
	if err != nil {
		return nil, errors.Join(err, table.file.Close())
	}
	return &Recorder{names: names, table: table, events: events, lastFlush: time.Now()}, nil
}

// Record adds a row. A metric that is missing from values gets an empty cell.
func (r *Recorder) Record(step int, values map[string]float64) error {
	if !r.isOpen() {
		return errNotOpen
	}
	if _, err := r.table.Write(formatRow(r.names, step, values)); err != nil {
		return err
	}
	if _, err := r.events.Write(encodeSummaryEvent(r.names, step, values)); err != nil {
		return err
	}
	if time.Since(r.lastFlush) < flushInterval {
		return nil
	}
	return r.flush()
}

func (r *Recorder) isOpen() bool { return r != nil && r.table != nil }

func (r *Recorder) flush() error {
	r.lastFlush = time.Now()
	if err := r.table.Flush(); err != nil {
		return err
	}
	return r.events.Flush()
}

// Sync returns once the table is on disk. Call it before saving a checkpoint,
// so that a resumed run finds every row up to its step.
func (r *Recorder) Sync() error {
	if !r.isOpen() {
		return errNotOpen
	}
	if err := r.flush(); err != nil {
		return err
	}
	return r.table.file.Sync()
}

// Close writes what is left and closes the files.
func (r *Recorder) Close() error {
	if !r.isOpen() {
		return errNotOpen
	}
	return errors.Join(r.flush(), r.table.file.Close(), r.events.file.Close())
}

// A bufferedFile is a file behind a buffer.
type bufferedFile struct {
	*bufio.Writer
	file *os.File
}

func newBufferedFile(file *os.File) *bufferedFile {
	return &bufferedFile{bufio.NewWriterSize(file, 1<<16), file}
}
