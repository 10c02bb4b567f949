package configs

import (
	"cmp"
	"math"

	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
	"github.com/sinkflow/sinkflow/train"
	"github.com/sinkflow/sinkflow/train/optim"
)

// Size describes the data, on which some defaults depend. It is zero until the data have been read.
type Size struct {
	Rows    int // for training
	Columns int // that are flow coordinates
	Given   int // that are conditions or discrete states
	// Reach is how far points have to move, in each coordinate.
	Reach float64
}

// defaults returns the value of each key that is left out. What is not set here
// comes from [train.Defaults] and from the model's kind.
func defaults(explicit *Config, size Size) Config {
	c := Config{Settings: train.Defaults(), Precision: "float32", Data: Data{Rows: 20_000, Validation: 0.1}}
	if explicit.Loss.Kind == Sinkhorn {
		c.Loss.Transport = transportDefaults(explicit.Loss.Transport)
	}
	switch {
	case explicit.Model.Kind == Points:
		c.Precision = "float64"
		c.Model.Count = min(cmp.Or(size.Rows, 256), 256)
		c.Train.Steps, c.Train.BatchSize, c.Train.LogEvery = 300, 1024, 10
		c.Optimizer.LearningRate, c.Optimizer.Schedule, c.Optimizer.ClipNorm = 0.03*cmp.Or(size.Reach, 1), optim.Cosine, 0
		return c
	case explicit.Loss.Kind == Sinkhorn:
		// Small batches favour too small a variance.
		c.Model.Kind = "nsf"
		c.Train.Steps, c.Train.BatchSize, c.Train.ValidateEvery = 1000, 1024, 250
		c.Optimizer.LearningRate = 5e-3
		// So does a blur finer than the gaps in a batch, which widen with the columns.
		c.Loss.RobustEpsilon *= float64(min(max(size.Columns+size.Given-1, 1), 8))
		if size.Given > 0 {
			// The conditional loss has no small-batch bias, and needs this cost to be sensitive to the spread.
			c.Loss.Cost, c.Train.BatchSize = string(losses.Euclidean), 256
			// Its validation is noisy, so frequent validation would keep early weights by chance.
			c.Train.Steps, c.Train.ValidateEvery, c.Optimizer.Average = 2000, 500, 0.99
		}
	case explicit.Loss.Kind == ELBO:
		c.variationalDefaults(explicit, size)
	default:
		c.likelihoodDefaults(explicit, size)
	}
	c.Model.Kind = cmp.Or(explicit.Model.Kind, c.Model.Kind)
	a := c.Model.Architecture().WithDefaults()
	c.Model.Layers, c.Model.Hidden, c.Model.Bins, c.Model.Mixing = a.Layers, a.Hidden, a.Bins, a.Mixing
	return c
}

// likelihoodDefaults guard against overfitting, which is what limits a flow on
// most tables: fewer rows for each column get more decay and closer validation.
func (c *Config) likelihoodDefaults(explicit *Config, size Size) {
	rows, width := cmp.Or(size.Rows, 20_000), cmp.Or(size.Columns+size.Given, 10)
	c.Train.Steps, c.Train.ValidateEvery, c.Train.Patience = min(max(3*rows, 1000), 6000), 100, 15
	if rows < 5000 {
		c.Train.ValidateEvery, c.Train.Patience = 20, 30
	} else if rows > 50_000 {
		c.Train.Steps, c.Train.BatchSize, c.Train.ValidateEvery = 10_000, 512, 250
	}
	c.Optimizer.LearningRate, c.Optimizer.Average = 4e-3, 0.99
	if c.Model.Kind = "nsf_ar"; explicit.Model.Kind == "planar" || explicit.Model.Kind == "radial" {
		c.Optimizer.LearningRate = 2e-2
		return
	}
	c.Model.Layers, c.Model.Hidden = 5, []int{64, 64, 64}
	if width > 32 {
		c.Model.Hidden = []int{128, 128}
	}
	c.Optimizer.Kind = optim.AdamW
	// A narrow table cannot overfit much, and strong decay would blur its sharp features.
	maxDecay := min(max(0.3, float64(width*width)/50), 4)
	c.Optimizer.WeightDecay = min(maxDecay, math.Ceil(250_000*float64(width)/float64(rows))/1000)
	if c.Optimizer.WeightDecay > 1 {
		c.Model.Bins = 4
	}
}

// transportDefaults spells out those defaults of package losses that no stated key replaces.
func transportDefaults(explicit Transport) Transport {
	t := Transport{Value: string(losses.Divergence), Cost: string(losses.SquaredEuclidean)}
	if explicit.Epsilon == 0 && explicit.RelativeEpsilon == 0 && explicit.MaxRelativeEpsilon == 0 {
		t.RobustEpsilon = losses.DefaultRelativeEpsilon
	}
	if explicit.Iterations == 0 {
		t.Tolerance, t.MaxIterations = losses.DefaultTolerance, losses.DefaultMaxIterations
	}
	return t
}

// Architecture returns the layers that a flow's keys ask for.
func (m Model) Architecture() models.Architecture {
	return models.Architecture{Kind: m.Kind, Layers: m.Layers, Hidden: m.Hidden, Bins: m.Bins, Mixing: m.Mixing}
}
