package configs

import (
	"reflect"
	"slices"
	"strings"
)

// An keyRequirement is a condition that must hold for its keys to have an effect.
type keyRequirement struct {
	keys        []string
	requirement string // completes "has an effect only with"
	isSatisfied func(c *Config, path string) bool
}

const requiresFlow = "a flow"

var keyRequirements = []keyRequirement{
	{
		listKeyPaths[Transport]("loss"), "loss.kind sinkhorn",
		func(c *Config, _ string) bool { return c.Loss.Kind == Sinkhorn },
	}, {
		listKeyPaths[Variational]("loss"), "loss.kind elbo",
		func(c *Config, _ string) bool { return c.Loss.Kind == ELBO },
	}, {
		strings.Fields("loss.tolerance loss.max_iterations"), "no loss.iterations",
		func(c *Config, _ string) bool { return c.Loss.Iterations == 0 },
	}, {
		strings.Fields("data.generator data.columns data.given data.weights data.types data.bounds data.validation data.split_seed"),
		"loss.kind likelihood or sinkhorn",
		func(c *Config, _ string) bool { return c.Loss.Kind != ELBO },
	}, {
		strings.Fields("data.given data.types data.bounds data.validation train.validate_every train.patience " +
			"model.layers model.hidden model.bins model.mixing model.degrees_of_freedom"), requiresFlow,
		func(c *Config, _ string) bool { return c.Model.Kind != Points },
	}, {
		strings.Fields("model.start model.count"), "model.kind points",
		func(c *Config, _ string) bool { return c.Model.Kind == Points },
	}, {
		strings.Fields("model.layers model.bins model.mixing"), "a model.kind other than mlp",
		func(c *Config, _ string) bool { return c.Model.Kind != MLP },
	}, {
		[]string{"model.count"}, "no model.start",
		func(c *Config, _ string) bool { return c.Model.Start == "" },
	}, {
		strings.Fields("model.hidden model.bins"), "a model.kind that has it",
		func(c *Config, path string) bool {
			return !slices.Contains(c.Model.Architecture().Unused(), strings.TrimPrefix(path, "model."))
		},
	}, {
		[]string{"data.rows"}, "data.generator",
		func(c *Config, _ string) bool { return c.Data.Generator != "" },
	}, {
		strings.Fields("data.drop_bad_rows data.header data.decimal data.encoding"), "data.file",
		func(c *Config, _ string) bool { return c.Data.File != "" },
	}, {
		strings.Fields("optimizer.momentum optimizer.beta1 optimizer.beta2 optimizer.epsilon optimizer.weight_decay"),
		"an optimizer.kind that has it",
		func(c *Config, path string) bool {
			return !slices.Contains(c.Optimizer.Unused(), strings.TrimPrefix(path, "optimizer."))
		},
	},
}

func listKeyPaths[Section any](prefix string) (paths []string) {
	for _, k := range listKeys(reflect.TypeFor[Section](), prefix) {
		paths = append(paths, k.path)
	}
	return paths
}

// getUnmetRequirement returns the requirement of the key path that the config does not satisfy, or "".
func (c *Config) getUnmetRequirement(path string) string {
	for _, e := range keyRequirements {
		if slices.Contains(e.keys, path) && !e.isSatisfied(c, path) {
			return e.requirement
		}
	}
	return ""
}

func (c *Config) checkRequirements(onlyOverrides bool) {
	for _, k := range configKeys {
		n := c.source.nodes[k.path]
		if n == nil || onlyOverrides && n.file != overrideFile {
			continue
		}
		if requirement := c.getUnmetRequirement(k.path); requirement != "" {
			c.reject(k.path, "has no effect here; it needs %s", requirement)
		}
	}
}
