package metrics

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// CSVName is the name of the metrics table in a run directory.
const CSVName = "metrics.csv"

// openCSV opens the table for appending after the given step. It drops later
// rows, and a last row that a crash left unfinished.
func openCSV(run *os.Root, names []string, step int) (*bufferedFile, error) {
	file, err := run.OpenFile(CSVName, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	header := "step," + strings.Join(names, ",") + "\n"
	size, err := measurePrefix(file, header, step)
	if err == nil {
		err = file.Truncate(size)
	}
	if err == nil {
		_, err = file.Seek(size, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s := newBufferedFile(file)
	if size == 0 {
		_, err = s.WriteString(header)
	}
	return s, err
}

// measurePrefix returns the length of the header and the complete rows up to step.
func measurePrefix(file *os.File, header string, step int) (size int64, err error) {
	lines := bufio.NewReader(file)
	for step > 0 {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, err
		}
		if size == 0 && strings.TrimSpace(line) != strings.TrimSpace(header) {
			return 0, fmt.Errorf("%s does not begin with this run's columns (%s): move it away to start a new one", file.Name(), strings.TrimSpace(header))
		}
		if size > 0 && !isRowUpTo(line, step) {
			break
		}
		size += int64(len(line))
	}
	return size, nil
}

func isRowUpTo(line string, step int) bool {
	first, _, _ := strings.Cut(line, ",")
	rowStep, err := strconv.Atoi(first)
	return err == nil && rowStep <= step
}

func formatRow(names []string, step int, values map[string]float64) []byte {
	row := strconv.AppendInt(nil, int64(step), 10)
	for _, name := range names {
		row = append(row, ',')
		if value, ok := values[name]; ok {
			row = strconv.AppendFloat(row, value, 'g', -1, 64)
		}
	}
	return append(row, '\n')
}

// Curve is one metric over the steps at which it was recorded.
type Curve struct {
	Steps  []int
	Values []float64
}

// Read returns the curves of a run directory's metrics table, by name.
func Read(run string) (map[string]Curve, error) {
	curves, err := ReadFS(os.DirFS(cmp.Or(run, ".")))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", run, err)
	}
	return curves, nil
}

// ReadFS is [Read] for an open run directory.
func ReadFS(run fs.FS) (map[string]Curve, error) {
	if run == nil {
		return nil, errNilDirectory
	}
	content, err := fs.ReadFile(run, CSVName)
	if err != nil {
		return nil, err
	}
	text := string(content) // A run that is under way may have written part of a row.
	rows, err := csv.NewReader(strings.NewReader(text[:strings.LastIndexByte(text, '\n')+1])).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", CSVName, err)
	}
	curves := map[string]Curve{}
	for i := 1; i < len(rows); i++ {
		if err := addRow(curves, rows[0], rows[i]); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", CSVName, i+1, err)
		}
	}
	return curves, nil
}

func addRow(curves map[string]Curve, names, cells []string) error {
	step, err := strconv.Atoi(cells[0])
	if err != nil {
		return err
	}
	for i, cell := range cells[1:] {
		if cell == "" {
			continue
		}
		value, err := strconv.ParseFloat(cell, 64)
		if err != nil {
			return err
		}
		curve := curves[names[i+1]]
		curves[names[i+1]] = Curve{append(curve.Steps, step), append(curve.Values, value)}
	}
	return nil
}
