package train

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/train/optim"
)

// Settings are the choices of a run that hold for any model. Start from
// [Defaults], and unmarshal YAML over them if you like.
type Settings struct {
	Seed       uint64             `json:"seed" yaml:"seed" jsonschema:"The seed of all random numbers."`
	Device     string             `json:"device,omitempty" yaml:"device" jsonschema:"Where to compute: auto, cpu, cuda or cuda:N. auto is the CPU until the GPU back end has run on hardware. The default is the environment variable SINKFLOW_DEVICE, or else auto."`
	Optimizer  optim.Settings     `json:"optimizer" yaml:"optimizer"`
	Train      LoopSettings       `json:"train" yaml:"train"`
	Checkpoint CheckpointSettings `json:"checkpoint" yaml:"checkpoint"`
}

// LoopSettings say how long to train, and how often to log and validate.
type LoopSettings struct {
	Steps         int           `json:"steps" yaml:"steps" jsonschema:"The step to train to."`
	BatchSize     int           `json:"batch_size" yaml:"batch_size" jsonschema:"Rows in each step."`
	LogEvery      int           `json:"log_every" yaml:"log_every" jsonschema:"Steps between rows of metrics. A row holds the mean loss since the row before."`
	ValidateEvery int           `json:"validate_every" yaml:"validate_every" jsonschema:"Steps between validations."`
	Patience      int           `json:"patience" yaml:"patience" jsonschema:"Stop after this many validations without a new best. 0 never stops early."`
	TimeLimit     time.Duration `json:"time_limit" yaml:"time_limit" jsonschema:"Save and stop after this long, such as 90m. It starts anew on resume. 0s is no limit."`
}

// CheckpointSettings say when to save, besides at the start and at every stop.
type CheckpointSettings struct {
	Every    int           `json:"every" yaml:"every" jsonschema:"Steps between checkpoints. 0 saves by time alone."`
	Interval time.Duration `json:"interval" yaml:"interval" jsonschema:"The longest time between checkpoints, such as 30s. 0s saves by steps alone."`
	Keep     int           `json:"keep" yaml:"keep" jsonschema:"How many of the newest checkpoints to keep, besides the best."`
}

// Defaults returns settings that suit a small network.
func Defaults() Settings {
	return Settings{
		Seed:       1,
		Optimizer:  optim.Defaults(),
		Train:      LoopSettings{Steps: 5000, BatchSize: 256, LogEvery: 100, ValidateEvery: 100, Patience: 20},
		Checkpoint: CheckpointSettings{Every: 1000, Interval: time.Minute, Keep: 3},
	}
}

// Problems returns an error message for each invalid setting, by its dotted YAML key.
func (s Settings) Problems() map[string]string {
	problems := map[string]string{}
	for key, problem := range s.Optimizer.Problems() {
		problems["optimizer."+key] = problem
	}
	if backend.CheckDeviceName(s.Device) != nil {
		problems["device"] = fmt.Sprintf("must be auto, cpu, cuda or cuda:N, not %q", s.Device)
	}
	requireAtLeast(problems, "train.steps", s.Train.Steps, 1)
	requireAtLeast(problems, "train.batch_size", s.Train.BatchSize, 1)
	requireAtLeast(problems, "train.log_every", s.Train.LogEvery, 1)
	requireAtLeast(problems, "train.validate_every", s.Train.ValidateEvery, 1)
	requireAtLeast(problems, "train.patience", s.Train.Patience, 0)
	requireAtLeast(problems, "train.time_limit", s.Train.TimeLimit, 0)
	requireAtLeast(problems, "checkpoint.every", s.Checkpoint.Every, 0)
	requireAtLeast(problems, "checkpoint.interval", s.Checkpoint.Interval, 0)
	requireAtLeast(problems, "checkpoint.keep", s.Checkpoint.Keep, 1)
	return problems
}

func requireAtLeast[N int | time.Duration](problems map[string]string, key string, value, minimum N) {
	if value < minimum {
		problems[key] = fmt.Sprintf("must be at least %v, not %v", minimum, value)
	}
}

func (s Settings) validate() (err error) {
	problems := s.Problems()
	for _, key := range slices.Sorted(maps.Keys(problems)) {
		err = errors.Join(err, fmt.Errorf("%s %s", key, problems[key]))
	}
	return err
}
