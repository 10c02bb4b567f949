// Package cudatest lets tests use the device "cuda" without a GPU.
package cudatest

import (
	"testing"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
	"github.com/sinkflow/sinkflow/internal/cuda/interpreter"
)

// RegisterInterpreter makes a new PTX interpreter serve the device name "cuda"
// until the test ends. The registration is global, so the test must not be parallel.
func RegisterInterpreter(t testing.TB) *interpreter.Driver {
	d := interpreter.NewDriver()
	t.Cleanup(backend.Register(cuda.NewOpener(func() (driver.Driver, error) { return d, nil })))
	return d
}
