package distance

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"gonum.org/v1/gonum/floats"

	"github.com/sinkflow/sinkflow/internal/objective/dataset"
	"github.com/sinkflow/sinkflow/train/data"
)

// A pointsFile is an open file and the columns to read from it.
type pointsFile struct {
	*data.File
	path                 string
	coordinates, weights []data.Column
}

// ReadPoints reads a file whose coordinates correspond to expectedNames.
func (c *Comparison) ReadPoints(path string, expectedNames []string, log *logrus.Logger) (dataset.Rows, error) {
	file, err := c.openPoints(path, expectedNames)
	if err != nil {
		return dataset.Rows{}, err
	}
	defer file.Close()
	return c.loadPoints(file, log)
}

// openPoints selects the coordinates. They correspond to expectedNames, unless that is empty.
func (c *Comparison) openPoints(path string, expectedNames []string) (*pointsFile, error) {
	file, err := data.Open(path, c.Format)
	if err != nil {
		return nil, err
	}
	coordinates, weights, err := c.selectColumns(file, expectedNames)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return &pointsFile{file, path, coordinates, weights}, nil
}

func (c *Comparison) loadPoints(file *pointsFile, log *logrus.Logger) (dataset.Rows, error) {
	table, err := file.Load(slices.Concat(file.coordinates, file.weights), data.Options{CheckEmpty: len(c.Columns) == 0})
	if err != nil {
		return dataset.Rows{}, err
	}
	dataset.LogColumns(log.WithField("file", file.path), file.File, table)
	points := (&dataset.Dataset{Table: table, Targets: len(file.coordinates)}).Gather(dataset.Rows{}, dataset.MakeIndices(table.Rows()))
	if file.weights != nil && isBalanced(c.Transport) {
		total := floats.Sum(points.Weights)
		if total == 0 {
			return dataset.Rows{}, fmt.Errorf("%s: every weight is 0", file.path)
		}
		floats.Scale(1/total, points.Weights)
	}
	return points, nil
}

func (c *Comparison) selectColumns(file *data.File, expectedNames []string) (coordinates, weights []data.Column, err error) {
	fileNames, coordinates := data.Names(file.Columns), file.Numeric()
	if weightsName := c.Weights + c.ignoredColumn; weightsName != "" {
		i, err := data.Find(fileNames, weightsName)
		if err == nil {
			coordinates = slices.DeleteFunc(coordinates, func(column data.Column) bool { return column.Name == fileNames[i] })
		}
		if c.Weights != "" && err != nil {
			return nil, nil, err
		} else if c.Weights != "" {
			weights = []data.Column{{Name: fileNames[i], Lower: new(0.0)}}
		}
	}
	sharesName := slices.ContainsFunc(expectedNames, func(name string) bool { _, err := data.Find(fileNames, name); return err == nil })
	switch {
	case len(c.Columns) == 0 && len(expectedNames) > 0 && len(coordinates) != len(expectedNames):
		err = fmt.Errorf("%d numeric columns, but the other points have %d (%.200s)", len(coordinates), len(expectedNames), strings.Join(expectedNames, ", "))
	case len(c.Columns) > 0 || sharesName:
		coordinates, _, err = file.Match(expectedNames)
	case len(coordinates) == 0:
		err = errors.New("no numeric columns")
	}
	return coordinates, weights, err
}
