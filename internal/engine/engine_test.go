package engine

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

func TestGorgoniaHasTheVersionWhosePrivateTypesWeRead(t *testing.T) {
	output, err := exec.Command("go", "list", "-m", "-f", "{{.Version}}", "gorgonia.org/gorgonia").Output()
	if version := strings.TrimSpace(string(output)); err != nil || version != gorgoniaVersion {
		t.Errorf("Gorgonia is %q (%v): check gorgonia.go and corrections.go against it, then update gorgoniaVersion", version, err)
	}
}

// listInstructions compiles the gradient of Σ tanh(y)² and returns the names of
// the instructions other than loads, sorted.
func listInstructions(t *testing.T, build func(addInput func(shape ...int) *gorgonia.Node) *gorgonia.Node) (names []string) {
	t.Helper()
	g := gorgonia.NewGraph()
	var inputs gorgonia.Nodes
	y := build(func(shape ...int) *gorgonia.Node {
		name := gorgonia.WithName(strings.Repeat("x", 1+len(inputs)))
		inputs = append(inputs, gorgonia.NewTensor(g, tensor.Float32, len(shape), gorgonia.WithShape(shape...), name, gorgonia.WithInit(gorgonia.Ones())))
		return inputs[len(inputs)-1]
	})
	gradients, err := gorgonia.Grad(gorgonia.Must(gorgonia.Sum(gorgonia.Must(gorgonia.Square(gorgonia.Must(gorgonia.Tanh(y)))))), inputs[1:]...)
	if err != nil {
		t.Fatal(err)
	}
	p, err := New[float32](g).Compile(gradients...)
	if err != nil {
		t.Fatal(err)
	}
	if err := p.Run(); err != nil {
		t.Fatal(err)
	}
	for _, in := range p.instructions {
		if in.result.input == nil {
			names = append(names, in.result.name)
		}
	}
	slices.Sort(names)
	return names
}

func TestDenseLayersAreFused(t *testing.T) {
	must := gorgonia.Must
	names := listInstructions(t, func(addInput func(shape ...int) *gorgonia.Node) *gorgonia.Node {
		hidden := must(gorgonia.BroadcastAdd(must(gorgonia.Mul(addInput(8, 3), addInput(3, 5))), addInput(1, 5), nil, []byte{0}))
		return must(gorgonia.Mul(must(gorgonia.Rectify(hidden)), addInput(5, 2)))
	})
	// The bias, the ReLU and its gradient are epilogues, and the loss's gradient is one chain.
	if expected := slices.Concat([]string{"elementwise op"}, slices.Repeat([]string{"matrix product"}, 5), []string{"reduction"}); !slices.Equal(names, expected) {
		t.Errorf("the instructions are %q, expected %q", names, expected)
	}
}

func TestConvolutionsAreFused(t *testing.T) {
	must := gorgonia.Must
	names := listInstructions(t, func(addInput func(shape ...int) *gorgonia.Node) *gorgonia.Node {
		convolve := func(x *gorgonia.Node) *gorgonia.Node {
			return must(gorgonia.Conv2d(x, addInput(4, x.Shape()[1], 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, nil))
		}
		hidden := must(gorgonia.BroadcastAdd(convolve(addInput(2, 3, 6, 5)), addInput(1, 4, 1, 1), nil, []byte{0, 2, 3}))
		return convolve(must(gorgonia.Rectify(hidden)))
	})
	if expected := slices.Concat(slices.Repeat([]string{"convolution"}, 5), []string{"elementwise op"}, slices.Repeat([]string{"reduction"}, 3)); !slices.Equal(names, expected) {
		t.Errorf("the instructions are %q, expected %q", names, expected)
	}
}
