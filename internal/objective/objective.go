// Package objective defines what each training objective provides to a run. The objectives are
// its subpackages: density, sinkhorn and elbo.
package objective

import (
	"context"
	"os"

	"github.com/sirupsen/logrus"
	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/train"
)

// Setup holds the inputs from which a Job is built.
type Setup struct {
	// Config is replaced by the builder once the data-dependent defaults are resolved.
	Config *configs.Config
	Log    *logrus.Logger
	// Previous is the checkpoint that the run resumes or starts from, or nil.
	Previous *checkpoints.Checkpoint
	// Resuming is true if Previous is a checkpoint of this run, and false if it comes from start_from.
	Resuming bool
}

// Job is a training task together with the evaluation that follows it.
type Job struct {
	Task train.Task
	// Finish evaluates the trained model and writes its plots and other outputs. root is the
	// locked run directory: write through it, never by path, because the directory may be renamed.
	Finish func(ctx context.Context, root *os.Root) (report.Report, error)
}

// NewInput returns a named node, which holds values unless they are nil.
func NewInput[T kernel.Float](g *gorgonia.ExprGraph, name string, values []T, shape ...int) *gorgonia.Node {
	opts := []gorgonia.NodeConsOpt{gorgonia.WithName(name), gorgonia.WithShape(shape...)}
	if values != nil {
		opts = append(opts, gorgonia.WithValue(op.NewValue(values, shape...)))
	}
	return gorgonia.NewTensor(g, op.Dtype[T](), len(shape), opts...)
}

// Convert returns a copy of values in another precision.
func Convert[To, From kernel.Float](values []From) []To {
	converted := make([]To, len(values))
	kernel.Convert(converted, values)
	return converted
}
