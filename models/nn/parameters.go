package nn

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/internal/annotation"
	"github.com/sinkflow/sinkflow/internal/random"
)

// Parameters holds the weights and buffers of a set of layers. Every graph that
// a layer is applied in shares their memory, so training one trains them all.
type Parameters struct {
	dtype      tensor.Dtype
	seed       uint64
	parameters []*parameter
}

// NewParameters returns an empty set of the type gorgonia.Float32 or gorgonia.Float64.
// A weight's initial value depends only on the seed and its name.
func NewParameters(dtype tensor.Dtype, seed uint64) *Parameters {
	return &Parameters{dtype: dtype, seed: seed}
}

// GetWeights returns the trainable nodes that g has of the layer with the given
// name and of those below it: "encoder" selects "encoder.0.weight". The empty
// name selects all.
func (p *Parameters) GetWeights(g *gorgonia.ExprGraph, name string) (weights gorgonia.Nodes) {
	if p == nil || g == nil {
		return nil
	}
	for _, candidate := range p.parameters {
		if !candidate.isBuffer && (name == "" || strings.HasPrefix(candidate.name+".", name+".")) {
			weights = append(weights, g.ByName(candidate.name)...)
		}
	}
	return weights
}

// Load sets every weight and buffer from a run directory, a checkpoint or a
// plain safetensors file. After an error none has changed.
func (p *Parameters) Load(path string) error {
	if p == nil || len(p.parameters) == 0 {
		return errors.New("nn: there are no parameters to load: create the layers first")
	}
	c, err := checkpoints.Import(path)
	if err != nil {
		return err
	}
	loaded := make([][]float64, len(p.parameters))
	for i, target := range p.parameters {
		if target.err != nil {
			return fmt.Errorf("nn: %w", target.err)
		}
		loaded[i] = make([]float64, target.value.Size())
		if err := checkpoints.Read(c, target.name, target.value.Shape(), loaded[i]); err != nil {
			return err
		}
	}
	for i, target := range p.parameters {
		fillTensor(target.value, func(j int) float64 { return loaded[i][j] })
	}
	return nil
}

// A parameter is one weight or buffer.
type parameter struct {
	name     string
	value    *tensor.Dense
	isBuffer bool
	err      error // of its declaration
}

// maxParameterSize is the limit on the elements of one parameter.
const maxParameterSize = 1 << 30

// An initializer returns one initial element.
type initializer func(*rand.Rand) float64

func newConstantInitializer(value float64) initializer {
	return func(*rand.Rand) float64 { return value }
}

// newUniformInitializer draws from ±1/√fanIn, as PyTorch does.
func newUniformInitializer(fanIn int) initializer {
	return func(r *rand.Rand) float64 { return (2*r.Float64() - 1) / math.Sqrt(float64(fanIn)) }
}

func (p *Parameters) declareWeight(name string, initialize initializer, shape ...int) *parameter {
	size := 1.0
	for _, length := range shape {
		size *= float64(max(length, 0))
	}
	declared := &parameter{name: name}
	switch {
	case p == nil || p.dtype != tensor.Float32 && p.dtype != tensor.Float64:
		declared.err = errors.New("the Parameters must come from NewParameters, with the type Float32 or Float64")
		return declared
	case size < 1 || size > maxParameterSize:
		declared.err = fmt.Errorf("%q has shape %v, but must have between 1 and %d elements", name, shape, maxParameterSize)
	case slices.ContainsFunc(p.parameters, func(other *parameter) bool { return other.name == name }):
		declared.err = fmt.Errorf("two layers have a parameter named %q", name)
	default:
		source := random.New(p.seed, "initial "+name, 0)
		declared.value = tensor.New(tensor.Of(p.dtype), tensor.WithShape(shape...))
		fillTensor(declared.value, func(int) float64 { return initialize(source) })
	}
	p.parameters = append(p.parameters, declared)
	return declared
}

func (p *Parameters) declareBuffer(name string, initialValue float64, shape ...int) *parameter {
	declared := p.declareWeight(name, newConstantInitializer(initialValue), shape...)
	declared.isBuffer = true
	return declared
}

// bindTo returns the parameter's node in the graph of x, which must have the parameter's type.
func (p *parameter) bindTo(x *gorgonia.Node) *gorgonia.Node {
	node := p.getNode(x.Graph())
	require(x.Dtype() == node.Dtype(), "the input is %v, but the parameters are %v", x.Dtype(), node.Dtype())
	return node
}

func (p *parameter) getNode(g *gorgonia.ExprGraph) *gorgonia.Node {
	require(p.err == nil, "%v", p.err)
	if existing := g.ByName(p.name); len(existing) > 0 {
		require(existing[0].Value() == gorgonia.Value(p.value), "the graph has another node named %q", p.name)
		return existing[0]
	}
	return newInput(g, p.name, p.value, annotation.Annotation{IsSaved: true})
}

func newInput(g *gorgonia.ExprGraph, name string, value *tensor.Dense, a annotation.Annotation) *gorgonia.Node {
	node := gorgonia.NewTensor(g, value.Dtype(), value.Dims(), gorgonia.WithName(name), gorgonia.WithShape(value.Shape()...), gorgonia.WithValue(value))
	annotation.Set(node, a)
	return node
}

// newUniqueName returns prefix and the lowest number that gives a name that g does not have.
func newUniqueName(g *gorgonia.ExprGraph, prefix string) string {
	for number := 1; ; number++ {
		if name := fmt.Sprint(prefix, number); len(g.ByName(name)) == 0 {
			return name
		}
	}
}

// fillTensor sets each element of a float tensor, in order, to getElement of its index.
func fillTensor(t *tensor.Dense, getElement func(index int) float64) {
	if t.Dtype() == tensor.Float32 {
		for i, elements := 0, t.Float32s(); i < len(elements); i++ {
			elements[i] = float32(getElement(i))
		}
		return
	}
	for i, elements := 0, t.Float64s(); i < len(elements); i++ {
		elements[i] = getElement(i)
	}
}
