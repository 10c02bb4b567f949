package configs

import (
	"fmt"
	"slices"
	"strings"
)

// maxBatchSize keeps a mistyped batch from exhausting memory.
const maxBatchSize = 1 << 20

func (c *Config) reject(path, format string, args ...any) {
	c.source.keyErrors.add(c.source.newKeyError(path, format, args...))
}

// require reports a missing key, unless a misspelling of it has been reported.
func (c *Config) require(present bool, path, hint string) {
	isMisspelling := func(m KeyError) bool {
		_, suggestion, ok := strings.Cut(m.Cause, suggestionPrefix)
		return ok && isWithinSection(path, suggestion)
	}
	if !present && !slices.ContainsFunc(c.source.keyErrors, isMisspelling) {
		c.reject(path, "is missing; %s", hint)
	}
}

// checkKinds reports whether the kinds, on which all other checks depend, are valid.
func (c *Config) checkKinds() bool {
	c.require(c.Loss.Kind != "", "loss.kind", "choose likelihood, sinkhorn or elbo")
	if (c.Model.Kind == Points || c.Model.Kind == MLP) && c.Loss.Kind != Sinkhorn && c.Loss.Kind != "" {
		c.reject("model.kind", "the kind %s has no density, so it needs loss.kind sinkhorn", c.Model.Kind)
	}
	return c.Loss.Kind != "" && !slices.ContainsFunc(c.source.keyErrors, func(m KeyError) bool {
		return strings.HasSuffix(m.Key, ".kind")
	})
}

func (c *Config) checkSections() {
	c.checkExclusive("data.file", "data.generator")
	c.checkExclusive("loss.epsilon", "loss.robust_epsilon", "loss.relative_epsilon", "loss.max_relative_epsilon")
	if c.Loss.Kind == ELBO {
		c.require(len(c.Loss.Parameters) > 0, "loss.parameters", "list the unknowns, such as [{name: mu}]")
		c.require(len(c.Loss.LogDensity) > 0, "loss.log_density", `list its terms, such as ["normal(mu, 0, 1)"]`)
	} else {
		c.require(c.Stated("data.file") || c.Stated("data.generator"), "data.file", "name a file, or set data.generator")
	}
	for i, p := range c.Loss.Parameters {
		c.checkBound(fmt.Sprint("loss.parameters.", i), Bound{p.Name, p.Lower, p.Upper})
	}
	for i, b := range c.Data.Bounds {
		c.checkBound(fmt.Sprint("data.bounds.", i), b)
		c.require(b.Lower != nil || b.Upper != nil, fmt.Sprint("data.bounds.", i, ".lower"), "give lower, upper or both")
	}
	for i, t := range c.Data.Types {
		path := fmt.Sprint("data.types.", i)
		c.require(t.Name != "", path+".name", "every item needs one")
		c.require(t.Type != "" || t.PointMasses != nil, path+".type", "give type, point_masses or both")
		if t.PointMasses != nil && !slices.Contains([]string{"", "continuous", NonNegativeType, "integer"}, t.Type) {
			c.reject(path+".point_masses", "has no effect with the type %s", t.Type)
		}
	}
	if c.Train.BatchSize > maxBatchSize {
		c.reject("train.batch_size", "must be at most %d", maxBatchSize)
	}
}

func (c *Config) checkBound(path string, b Bound) {
	c.require(b.Name != "", path+".name", "every item needs one")
	if b.Lower != nil && b.Upper != nil && *b.Lower >= *b.Upper {
		c.reject(path+".upper", "must be above lower, which is %v", *b.Lower)
	}
}

func (c *Config) checkExclusive(paths ...string) {
	paths = slices.DeleteFunc(paths, func(path string) bool { return !c.Stated(path) })
	if len(paths) > 1 {
		c.reject(paths[1], "cannot be set beside %s; remove one, or set it to null with --set", paths[0])
	}
}
