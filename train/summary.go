package train

import (
	"bytes"
	"errors"
	"io/fs"

	"go.yaml.in/yaml/v3"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/plot"
	"github.com/sinkflow/sinkflow/train/metrics"
)

// ConfigName is the name of the file of settings in a run directory.
const ConfigName = "config.yaml"

const settingsHeader = "# The settings in force. train.Run rewrites this file and never reads it.\n"

// writeSettings writes config.yaml, unless the program keeps a file of its own under that name.
func (d *Directory) writeSettings(settings Settings) error {
	if existing, err := d.root.ReadFile(ConfigName); err == nil && !bytes.HasPrefix(existing, []byte(settingsHeader)) {
		return nil
	}
	text, err := yaml.Marshal(settings)
	if err != nil {
		return err
	}
	return atomicfile.WriteIn(d.root, ConfigName, append([]byte(settingsHeader), text...))
}

// PlotLosses writes the recorded training and validation losses to loss.png, and marks bestStep.
// It does nothing if no metrics have been recorded.
func (d *Directory) PlotLosses(bestStep int) error {
	if d.Root() == nil {
		return errNotOpen
	}
	curves, err := metrics.ReadFS(d.root.FS())
	if errors.Is(err, fs.ErrNotExist) { // a finished checkpoint, resumed in a new directory
		return nil
	} else if err != nil {
		return err
	}
	training, validation := curves[Loss], curves[ValidationLoss]
	return plot.Curves(d.root, "loss.png", bestStep,
		plot.Curve{Label: "training", Steps: training.Steps, Values: training.Values},
		plot.Curve{Label: "validation", Steps: validation.Steps, Values: validation.Values})
}
