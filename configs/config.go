// Package configs reads the YAML file that describes a run.
//
// The fields of [Config] are the one definition of the keys. Decoding, checks,
// the JSON Schema and docs/config.md all follow from them and their tags:
//
//	yaml        the key
//	jsonschema  its description
//	enum        the allowed strings
//	min, above, below, max
//	            the allowed range
//
// keyRequirements.go says when a key has an effect, and defaults.go what it is when left out.
package configs

//go:generate go run ./internal/generate

import (
	"github.com/sinkflow/sinkflow/train"
)

// Config is a checked description of a run, with its defaults filled in.
type Config struct {
	Data      Data   `yaml:"data"`
	Model     Model  `yaml:"model"`
	Loss      Loss   `yaml:"loss"`
	Precision string `yaml:"precision" enum:"float32 float64" jsonschema:"The type of the weights and of the arithmetic."`
	StartFrom Path   `yaml:"start_from" jsonschema:"A run or checkpoint of the same model, whose weights and column scaling a new run starts from."`

	train.Settings `yaml:",inline"`

	source *source
}

// Path is a file name. In a config file it is relative to that file, and in an
// override to the working directory; once loaded it is absolute.
type Path string

// Data says which rows and columns to learn from.
type Data struct {
	File        Path         `yaml:"file" jsonschema:"A CSV, TSV or .npy file, optionally gzip-compressed."`
	Generator   string       `yaml:"generator" jsonschema:"A built-in data set with the columns x and y, in place of a file."`
	Rows        int          `yaml:"rows" min:"2" max:"10000000" jsonschema:"How many rows the generator makes."`
	Columns     []string     `yaml:"columns" jsonschema:"The columns to model. By default, every column that is not named elsewhere, except identifiers and free text."`
	Given       []string     `yaml:"given" jsonschema:"Columns to condition on. They may be text."`
	Weights     string       `yaml:"weights" jsonschema:"A column of non-negative row weights."`
	Bounds      []Bound      `yaml:"bounds" jsonschema:"Limits that draws of a column never leave."`
	Types       []ColumnType `yaml:"types" jsonschema:"Column types that replace the inferred ones."`
	Validation  float64      `yaml:"validation" min:"0" below:"1" jsonschema:"The fraction of rows held out. 0 turns validation and early stopping off."`
	SplitSeed   uint64       `yaml:"split_seed" jsonschema:"Picks the held-out rows and a generator's rows. It is apart from seed, so that runs share them."`
	DropBadRows bool         `yaml:"drop_bad_rows" jsonschema:"Skip rows with a missing, non-numeric or out-of-bounds cell. By default a flow models missing cells, and the others are errors."`
	Header      string       `yaml:"header" enum:"first_row none" jsonschema:"Where the column names are. By default this is detected from the file."`
	Decimal     string       `yaml:"decimal" enum:"point comma" jsonschema:"The decimal mark. By default this is detected from the file."`
	Encoding    string       `yaml:"encoding" jsonschema:"The text encoding, such as windows-1252. The default is UTF-8."`
}

// The values of ColumnType.Type that are not types of a model's column.
const (
	NonNegativeType = "non_negative"
	IgnoredType     = "ignore"
)

// ColumnType declares the type of one column.
type ColumnType struct {
	Name        string    `yaml:"name" jsonschema:"The column."`
	Type        string    `yaml:"type" enum:"continuous non_negative integer binary categorical constant derived ignore" jsonschema:"Its type. continuous turns off inferred bounds and point masses, and ignore leaves the column out."`
	PointMasses []float64 `yaml:"point_masses" jsonschema:"Values with a probability of their own, such as 0 or a cap."`
}

// Bound limits one column.
type Bound struct {
	Name  string   `yaml:"name" jsonschema:"The column."`
	Lower *float64 `yaml:"lower" jsonschema:"Its minimum."`
	Upper *float64 `yaml:"upper" jsonschema:"Its maximum."`
}

// Points is the model kind whose weights are the points themselves.
const Points = "points"

// MLP is the model kind of a plain generator, which has no density.
const MLP = "mlp"

// Model says what to train.
type Model struct {
	Kind             string  `yaml:"kind" jsonschema:"A flow; mlp, a plain generator for the sinkhorn loss; or points, which moves a cloud of points onto the data."`
	Layers           int     `yaml:"layers" min:"1" jsonschema:"How many layers of that kind."`
	Hidden           []int   `yaml:"hidden" min:"1" jsonschema:"The widths of each layer's hidden layers."`
	Bins             int     `yaml:"bins" min:"2" jsonschema:"The number of bins of each spline."`
	Mixing           string  `yaml:"mixing" jsonschema:"What mixes the columns between layers: a learned matrix, or a fixed reordering. auto chooses by kind and width."`
	DegreesOfFreedom float64 `yaml:"degrees_of_freedom" above:"0" jsonschema:"Makes the base a Student-t, for heavy tails. By default it is normal."`
	Start            Path    `yaml:"start" jsonschema:"A file of the points to start from."`
	Count            int     `yaml:"count" min:"1" max:"10000000" jsonschema:"Without a start file, how many points to scatter over the data at random."`
}

// The kinds of loss.
const (
	Likelihood = "likelihood"
	Sinkhorn   = "sinkhorn"
	ELBO       = "elbo"
)

// Loss says what to minimise.
type Loss struct {
	Kind string `yaml:"kind" enum:"likelihood sinkhorn elbo" jsonschema:"The objective. This key is required."`

	Transport   `yaml:",inline"`
	Variational `yaml:",inline"`
}
