package configs

// Transport holds the options of the Sinkhorn loss. A zero value leaves the
// choice to package losses.
type Transport struct {
	Value              string  `yaml:"value" enum:"divergence regularized transport" jsonschema:"What is reported and minimised."`
	Gradient           string  `yaml:"gradient" enum:"plan unrolled implicit" jsonschema:"How the gradient is found. By default it is the true gradient of the value."`
	Cost               string  `yaml:"cost" enum:"squared_euclidean euclidean cosine" jsonschema:"The cost of moving a point."`
	Epsilon            float64 `yaml:"epsilon" above:"0" jsonschema:"The regularisation, in units of the cost. A flow's costs are between scaled rows."`
	RobustEpsilon      float64 `yaml:"robust_epsilon" above:"0" jsonschema:"The regularisation as a fraction of a scale of the costs that outliers do not inflate. Set at most one of the four."`
	RelativeEpsilon    float64 `yaml:"relative_epsilon" above:"0" jsonschema:"The regularisation as a fraction of the mean cost."`
	MaxRelativeEpsilon float64 `yaml:"max_relative_epsilon" above:"0" jsonschema:"The regularisation as a fraction of the largest cost."`
	Tolerance          float64 `yaml:"tolerance" above:"0" jsonschema:"The L1 error of the marginals at which the solver stops."`
	MaxIterations      int     `yaml:"max_iterations" min:"1" jsonschema:"The iterations after which the solver fails."`
	Iterations         int     `yaml:"iterations" min:"1" jsonschema:"Runs exactly this many plain iterations, in place of a tolerance."`
	Unbalanced         float64 `yaml:"unbalanced" above:"0" jsonschema:"The penalty rho on changing mass, in units of the cost. By default mass is conserved."`
	UnbalancedX        float64 `yaml:"unbalanced_x" above:"0" jsonschema:"The penalty rho on the model's masses alone. The divergence needs equal penalties."`
	UnbalancedY        float64 `yaml:"unbalanced_y" above:"0" jsonschema:"The penalty rho on the data's masses alone."`
	Storage            string  `yaml:"storage" enum:"stored streamed multiscale" jsonschema:"Whether costs are kept or recomputed. By default the size decides."`
}
