package main

import (
	"os"
	"path/filepath"

	"codeberg.org/sbinet/npyio"

	"github.com/sinkflow/sinkflow/losses"
)

// prepareLargeSinkhorn is the Sinkhorn divergence with default settings. The
// gradient is too large for JSON, so it goes to gradient.npy.
func (t task) prepareLargeSinkhorn(result outcome) (func() error, error) {
	var solution losses.Result
	options := []losses.Option{losses.WithTolerance(t.Tolerance), losses.WithResult(&solution)}
	if t.Epsilon > 0 {
		options = append(options, losses.WithEpsilon(t.Epsilon))
	}
	run, gradient, err := t.evaluateLoss(result, options...)
	if err != nil {
		return nil, err
	}
	result["iterations"] = solution.Iterations
	file, err := os.Create(filepath.Join(t.Directory, "gradient.npy"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return run, npyio.Write(file, gradient)
}
