package optim

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Kind names an update rule.
type Kind string

// The update rules.
const (
	SGD   Kind = "sgd"   // with momentum
	Adam  Kind = "adam"  // Kingma and Ba, 2015
	AdamW Kind = "adamw" // Adam with decoupled weight decay; Loshchilov and Hutter, 2019
)

// Schedule names a way for the learning rate to change after the warm-up.
type Schedule string

// The schedules.
const (
	Constant Schedule = "constant"
	Cosine   Schedule = "cosine" // half a cosine, down to zero at the end of the run
)

// Settings describes an optimiser. Start from [Defaults].
type Settings struct {
	Kind         Kind     `json:"kind" yaml:"kind" jsonschema:"The update rule: sgd, adam or adamw."`
	LearningRate float64  `json:"learning_rate" yaml:"learning_rate" jsonschema:"The learning rate at the end of the warm-up."`
	Schedule     Schedule `json:"schedule" yaml:"schedule" jsonschema:"How the rate changes after the warm-up: constant, or cosine (down to zero at the last step)."`
	Warmup       int      `json:"warmup" yaml:"warmup" jsonschema:"Steps over which the rate rises linearly from zero."`
	Momentum     float64  `json:"momentum" yaml:"momentum" jsonschema:"For sgd: the fraction of the last update that is kept."`
	Beta1        float64  `json:"beta1" yaml:"beta1" jsonschema:"For adam and adamw: the decay of the mean gradient."`
	Beta2        float64  `json:"beta2" yaml:"beta2" jsonschema:"For adam and adamw: the decay of the mean squared gradient."`
	Epsilon      float64  `json:"epsilon" yaml:"epsilon" jsonschema:"For adam and adamw: added to the root mean squared gradient before dividing by it."`
	WeightDecay  float64  `json:"weight_decay" yaml:"weight_decay" jsonschema:"For adamw: each step shrinks the weights by this times the learning rate."`
	ClipNorm     float64  `json:"clip_norm" yaml:"clip_norm" jsonschema:"A gradient with a larger Euclidean norm is scaled down to it. 0 turns clipping off."`
	Average      float64  `json:"average" yaml:"average" jsonschema:"The decay, such as 0.99, of a moving average of the weights that becomes the model. 0 turns averaging off."`
}

// Defaults returns Adam with a cosine schedule and clipping.
func Defaults() Settings {
	return Settings{
		Kind: Adam, LearningRate: 1e-3, Schedule: Cosine, ClipNorm: 10,
		Momentum: 0.9, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, WeightDecay: 0.01,
	}
}

// maxLearningRate keeps the update from a gradient of finite squared norm
// within the range of float32.
const maxLearningRate = 1e12

// Problems returns an error message for each invalid setting, by its YAML key.
func (s Settings) Problems() map[string]string {
	problems := map[string]string{}
	require := func(ok bool, key, expected string, got any) {
		if !ok && !slices.Contains(s.Unused(), key) {
			problems[key] = fmt.Sprintf("must be %s, not %v", expected, got)
		}
	}
	_, known := listRules[float32]()[s.Kind]
	require(known, "kind", formatChoices(listRules[float32]()), s.Kind)
	require(schedules[s.Schedule] != nil, "schedule", formatChoices(schedules), s.Schedule)
	require(s.LearningRate > 0 && s.LearningRate <= maxLearningRate, "learning_rate", fmt.Sprint("above 0 and at most ", maxLearningRate), s.LearningRate)
	require(s.Warmup >= 0, "warmup", "0 or more", s.Warmup)
	require(s.Epsilon >= 1e-15 && s.Epsilon <= 1, "epsilon", "between 1e-15 and 1", s.Epsilon)
	require(s.WeightDecay == 0 || s.WeightDecay > 0 && s.WeightDecay*s.LearningRate < 1, "weight_decay", "at least 0 and below 1/learning_rate", s.WeightDecay)
	require(s.ClipNorm >= 0 && s.ClipNorm <= math.MaxFloat64, "clip_norm", "finite and 0 or more", s.ClipNorm)
	for key, decay := range map[string]float64{"momentum": s.Momentum, "beta1": s.Beta1, "beta2": s.Beta2, "average": s.Average} {
		require(decay >= 0 && decay < 1, key, "at least 0 and below 1", decay)
	}
	return problems
}

// Unused returns the YAML keys that have no effect on this kind of optimiser.
func (s Settings) Unused() []string {
	return listRules[float32]()[s.Kind].unusedKeys
}

func formatChoices[Name ~string, V any](table map[Name]V) string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(table)) {
		names = append(names, string(name))
	}
	return "one of " + strings.Join(names, ", ")
}

// schedules maps the progress since the warm-up, in [0, 1], to a fraction of the
// learning rate.
var schedules = map[Schedule]func(progress float64) float64{
	Constant: func(float64) float64 { return 1 },
	Cosine:   func(progress float64) float64 { return (1 + math.Cos(math.Pi*progress)) / 2 },
}

// computeRate returns the learning rate of an update, counted from 0, in a run of the
// given length.
func (s Settings) computeRate(update, steps int) float64 {
	if update < s.Warmup {
		return s.LearningRate * float64(update+1) / float64(s.Warmup)
	}
	progress := float64(update-s.Warmup) / float64(max(steps-s.Warmup, 1))
	return s.LearningRate * schedules[s.Schedule](min(progress, 1))
}
