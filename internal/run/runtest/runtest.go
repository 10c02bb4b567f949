// Package runtest provides helpers for the tests of the objectives.
package runtest

import (
	"io"
	"math"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/run"
)

// Train runs c in a temporary directory and discards the log.
func Train(t testing.TB, c *configs.Config) (dir string, outcome run.Outcome, err error) {
	t.Helper()
	log, dir := logrus.New(), t.TempDir()
	log.SetOutput(io.Discard)
	outcome, err = run.Train(t.Context(), c, dir, log)
	return dir, outcome, err
}

// CheckNear reports an error unless got is within tolerance of want.
func CheckNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %v, want %v within %v", what, got, want, tolerance)
	}
}
