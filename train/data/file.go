package data

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a file's shape.
const (
	// MaxRowBytes is the longest row of a text file.
	MaxRowBytes = 1 << 20
	// MaxColumns is the most columns of a file.
	MaxColumns = 20_000
	// MaxLevels is the most distinct values of a text column that is read.
	MaxLevels = 1000
)

// Format resolves the ambiguities of a text file. With the zero value,
// everything is detected from the file.
type Format struct {
	Header  Header
	Decimal Decimal
	// Encoding is a WHATWG label such as windows-1252 or shift_jis. The default
	// is UTF-8. A byte-order mark takes precedence.
	Encoding string
}

// Header says where the column names are.
type Header string

// The header positions. Columns without one are named x1, x2 and so on.
const (
	FirstRow Header = "first_row"
	NoHeader Header = "none"
)

// Decimal is the mark between a number's integer part and its fraction.
type Decimal string

// The decimal marks.
const (
	Point Decimal = "point"
	Comma Decimal = "comma"
)

// Options adjust [File.Load].
type Options struct {
	// DropBadRows skips rows that hold a bad cell instead of failing.
	DropBadRows bool
	// Compact halves the memory of a large table. Values keep at least
	// float32's precision, and a column's offset costs no digits.
	Compact bool
	// CheckEmpty fails if a column of kind Empty that is not being read holds a
	// number further down. Set it when columns were picked by their kind.
	CheckEmpty bool
}

// File is an open CSV, TSV or .npy file, optionally gzip-compressed. It can be read once.
type File struct {
	// Columns lists every column, with the kind that the first rows suggest.
	Columns []Column

	path   string
	closer io.Closer
	reader rowReader
}

// rowReader reads the rows of one file format.
type rowReader interface {
	// read passes successive rows to yield, until that returns false.
	read(s *selection, yield func(rows []float64) bool) error
}

// selection is a request for some columns, and the counts that reading them produced.
type selection struct {
	Options
	columns []Column
	indices []int // of the columns in the file
	// keepsEveryRow returns a row of empty cells as NaN instead of skipping it.
	keepsEveryRow bool

	dropped, summaryLabelCount int
}

// Open opens a file and detects its format from its first rows.
func Open(path string, format Format) (*File, error) {
	if !slices.Contains([]Header{"", FirstRow, NoHeader}, format.Header) || !slices.Contains([]Decimal{"", Point, Comma}, format.Decimal) {
		return nil, fmt.Errorf("the header must be %s or %s, and the decimal mark %s or %s", FirstRow, NoHeader, Point, Comma)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f, err := newFile(path, file, format)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.closer = file
	return f, nil
}

type source interface {
	io.Reader
	io.ReaderAt
}

func newFile(path string, src source, format Format) (f *File, err error) {
	f = &File{path: path}
	f.reader, f.Columns, err = openReader(src, format)
	return f, f.wrapError(err)
}

var gzipMagic = []byte{0x1f, 0x8b}

// openReader selects the reader by the file's first bytes.
func openReader(src source, format Format) (rowReader, []Column, error) {
	raw := bufio.NewReaderSize(src, 1<<16)
	isCompressed := hasPrefix(raw, gzipMagic)
	if isCompressed {
		decompressor, err := gzip.NewReader(raw)
		if err != nil {
			return nil, nil, err
		}
		raw = bufio.NewReaderSize(decompressor, 1<<16)
	}
	if !hasPrefix(raw, npyMagic) {
		decoder, err := newDecoder(format.Encoding)
		if err != nil {
			return nil, nil, err
		}
		return openText(transform.NewReader(raw, unicode.BOMOverride(decoder)), format)
	}
	if !isCompressed {
		return openNpy(src)
	}
	array, err := io.ReadAll(raw) // Fortran order needs random access
	if err != nil {
		return nil, nil, err
	}
	return openNpy(bytes.NewReader(array))
}

func hasPrefix(reader *bufio.Reader, prefix []byte) bool {
	head, _ := reader.Peek(len(prefix)) // a read error recurs on the next read
	return bytes.Equal(head, prefix)
}

func newDecoder(label string) (transform.Transformer, error) {
	if label == "" {
		return transform.Nop, nil
	}
	encoding, err := htmlindex.Get(label)
	if err != nil {
		return nil, fmt.Errorf("unknown encoding %q; use a label such as windows-1252, iso-8859-2 or shift_jis", label)
	}
	return encoding.NewDecoder(), nil
}

// Close closes the file.
func (f *File) Close() error {
	if f == nil || f.closer == nil {
		return errNotOpen
	}
	return f.closer.Close()
}

var errNotOpen = errors.New("the file is not open; call data.Open")

// getColumns returns nil for a nil file.
func (f *File) getColumns() []Column {
	if f == nil {
		return nil
	}
	return f.Columns
}

func (f *File) wrapError(err error) error {
	if err == nil || f == nil || f.path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", f.path, err)
}

// Find returns the column of a name, which is matched as by [Find].
func (f *File) Find(name string) (Column, error) {
	i, err := Find(Names(f.getColumns()), name)
	if err != nil {
		return Column{}, f.wrapError(err)
	}
	return f.Columns[i], nil
}

// Match finds a column for each name, to be read as numbers. A file that names
// none of its columns gives them in order, if it has as many.
func (f *File) Match(names []string) (columns []Column, byPosition bool, err error) {
	fileNames, hasDefaultNames := Names(f.getColumns()), true
	for i, name := range fileNames {
		hasDefaultNames = hasDefaultNames && name == getDefaultName(i)
	}
	for _, name := range names {
		i, findErr := Find(fileNames, name)
		if err = cmp.Or(err, findErr); findErr == nil {
			name = fileNames[i]
		}
		columns = append(columns, Column{Name: name})
	}
	if err == nil {
		return columns, false, nil
	}
	if !hasDefaultNames || len(fileNames) != len(names) {
		return nil, false, err
	}
	for i := range columns {
		columns[i].Name = fileNames[i]
	}
	return columns, true, nil
}

// Numeric returns the numeric columns.
func (f *File) Numeric() []Column {
	return slices.DeleteFunc(slices.Clone(f.getColumns()), func(c Column) bool { return c.Kind != Numeric })
}

func (f *File) selectColumns(columns []Column, opts Options) (*selection, error) {
	if f == nil || f.reader == nil {
		return nil, errNotOpen
	}
	if len(columns) == 0 {
		return nil, errors.New("no numeric columns to read")
	}
	s := &selection{Options: opts, columns: slices.Clone(columns)}
	names := Names(f.Columns)
	for _, c := range columns {
		i, err := Find(names, c.Name)
		if err != nil {
			return nil, err
		}
		if !utf8.ValidString(names[i]) {
			return nil, fmt.Errorf("the name of column %d %s", i+1, notUTF8)
		}
		s.indices = append(s.indices, i)
	}
	return s, nil
}

const notUTF8 = "is not UTF-8 text; set data.encoding (or --encoding), for example to windows-1252"

var errNoRows = errors.New("no rows of data")

// Chunks streams the given columns as row-major blocks of complete rows. A chunk is
// valid until the next. Text columns should have their Levels set.
//
// Rows keep their positions: a row of empty cells, which [File.Load] skips, is
// NaN in every column, and a row that starts with "# " is not skipped.
func (f *File) Chunks(columns []Column) iter.Seq2[[]float64, error] {
	return func(yield func([]float64, error) bool) {
		s, err := f.selectColumns(columns, Options{})
		if err == nil {
			s.keepsEveryRow = true
			err = f.reader.read(s, func(rows []float64) bool { return len(rows) == 0 || yield(rows, nil) })
		}
		if err != nil {
			yield(nil, f.wrapError(err))
		}
	}
}

// Load reads the given columns into memory.
func (f *File) Load(columns []Column, opts Options) (*Table, error) {
	s, err := f.selectColumns(columns, opts)
	if err != nil {
		return nil, f.wrapError(err)
	}
	t := newTable(s.columns, opts.Compact)
	err = f.reader.read(s, func(rows []float64) bool { t.append(rows); return true })
	t.Dropped = s.dropped
	switch {
	case err != nil:
	case t.Rows() == 0 && s.dropped > 0:
		err = fmt.Errorf("all %d rows hold a bad cell", s.dropped)
	case t.Rows() == 0:
		err = errNoRows
	default:
		err = t.checkSummaryRows(s.summaryLabelCount == 1 || s.summaryLabelCount == 2) // a frequent label is a category
	}
	if err != nil {
		return nil, f.wrapError(err)
	}
	return t, nil
}

// Read loads every numeric column of a file.
func Read(path string) (*Table, error) {
	f, err := Open(path, Format{})
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Load(f.Numeric(), Options{CheckEmpty: true})
}
