package configs

// Variational states a posterior and how to approach it.
type Variational struct {
	Parameters         []Parameter `yaml:"parameters" jsonschema:"The unknowns."`
	Definitions        []string    `yaml:"definitions" jsonschema:"Named intermediate values, each written as name = formula. They are reported as derived quantities."`
	LogDensity         []string    `yaml:"log_density" jsonschema:"The terms of log p(data, parameters), as formulas."`
	Draws              int         `yaml:"draws" min:"2048" max:"1000000" jsonschema:"The number of rows in draws.csv. By default 20,000, or fewer with over 100 columns."`
	Annealing          *int        `yaml:"annealing" min:"0" jsonschema:"Steps over which the target sharpens to its full strength. 0 turns annealing off."`
	StickingTheLanding *bool       `yaml:"sticking_the_landing" jsonschema:"Use the gradient whose noise vanishes as the fit becomes exact. By default it is on where it is cheap."`
}

// Parameter is one unknown of a posterior.
type Parameter struct {
	Name  string    `yaml:"name" jsonschema:"Its name in the formulas."`
	Size  int       `yaml:"size" min:"1" jsonschema:"Its length, if it is a vector."`
	Type  string    `yaml:"type" enum:"ordered simplex" jsonschema:"Makes a vector increasing, or positive with a sum of 1."`
	Lower *float64  `yaml:"lower" jsonschema:"Its lower bound."`
	Upper *float64  `yaml:"upper" jsonschema:"Its upper bound."`
	Init  []float64 `yaml:"init" jsonschema:"A further starting point for the mode search: one value, or one for each element."`
}

// variationalDefaults allow for a hard posterior, as an easy one converges and stops early. Draws
// are cheap with few parameters and few rows, and a large batch then prevents mode collapse. In
// many dimensions no flow is accurate and the draws come from MCMC, so training is short.
func (c *Config) variationalDefaults(explicit *Config, size Size) {
	c.Precision, c.Model.Kind = "float64", "nsf"
	c.Train.Steps, c.Train.BatchSize, c.Train.ValidateEvery = 4000, 256, 200
	if size.Columns > 4 || size.Rows > 1000 {
		c.Train.BatchSize = 64
	}
	if size.Columns > 64 {
		c.Train.Steps = 200
	}
	c.Optimizer.LearningRate, c.Optimizer.Warmup, c.Optimizer.ClipNorm, c.Optimizer.Average = 4e-3, 100, 2, 0.98
	isResidual := explicit.Model.Kind == "planar" || explicit.Model.Kind == "radial"
	c.Loss.Annealing, c.Loss.StickingTheLanding = new(0), new(!isResidual)
	switch {
	case isResidual:
		c.Optimizer.LearningRate = 1e-2
	case size.Columns <= 4:
		c.Model.Layers, c.Model.Hidden = 6, []int{32, 32}
	case size.Columns <= 32:
		c.Model.Layers, c.Model.Hidden = 4, []int{32, 32}
	default:
		c.Model.Kind, c.Model.Layers, c.Model.Hidden = "iaf", 4, []int{64}
		c.Optimizer.LearningRate = 2e-3
	}
}
