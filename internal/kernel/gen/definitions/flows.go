package definitions

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// defineFlows defines the kernels of flow layers. Each map is written once, in
// the direction that has a closed form. Its gradients, and those of its inverse,
// are derived.
func defineFlows(area *ir.Area) {
	defineBaseDensities(area)
	defineLikelihood(area)
	defineTransform(area, "Affine", "sets v = u·exp(s) + shift, where s is logScale softly clipped.", newAffineTransform)
	defineTransform(area, "Spline", splineDoc, newSplineTransform)
	definePlanar(area)
	defineRadial(area)
	area.Define("MaskGroup", "zeroes every member of group where mask is 0.", func(k *ir.Kernel) {
		member := k.DeclareGroup("group", ir.GroupSize).Iterate()
		k.AddLoop(ir.GroupSize, member.Assign(ir.Select(k.Load("mask").Equal(0), 0, member)))
	})
}

// softClip is close to v for small v, and tends to ±limit.
func softClip(v *ir.Value, limit float64) *ir.Value {
	factor := v.Abs().Mul(1 / limit).Add(1).DivideInto(1)
	return v.Mul(factor).WithDerivative(v, factor.Square())
}

func computeGradient(output *ir.Value, dOutput ir.Operand, x *ir.Value) *ir.Value {
	return ir.ComputeGradients([]ir.Seed{ir.NewSeed(output, dOutput)}, x)[0]
}

// computeImplicitGradients is ir.ComputeGradients for a root u of
// image(u, parameters) = t, where derivative is ∂image/∂u. It returns the gradient
// in t, then those in the parameters.
func computeImplicitGradients(seeds []ir.Seed, image, derivative, u *ir.Value, parameters ...*ir.Value) []*ir.Value {
	wrt := append([]*ir.Value{u}, parameters...)
	dImage := ir.ComputeGradients(seeds, wrt...)[0].Div(derivative)
	gradients := ir.ComputeGradients(append(seeds, ir.NewSeed(image, dImage.Neg())), wrt...)
	gradients[0] = dImage
	return gradients
}

// sumOverGroup adds a loop over groupSize members, and returns the variable that
// then holds initial + Σ term.
func sumOverGroup(k *ir.Kernel, name string, initial ir.Operand, term *ir.Value) *ir.Value {
	sum := k.GetVariable(name)
	k.AddStage(sum.Assign(initial))
	k.AddLoop(ir.GroupSize, sum.Increment(term))
	return sum
}

// defineDirections calls define for a map and for its inverse.
func defineDirections(name string, define func(name string, inverse bool)) {
	define(name, false)
	define(name+"Inverse", true)
}

func defineBaseDensities(area *ir.Area) {
	defineBase := func(name, formula string, computeTerm func(k *ir.Kernel, z *ir.Value) *ir.Value) {
		area.Define(name, "sets logDensity = logDet + constant + Σ "+formula+" over the members of z.", func(k *ir.Kernel) {
			initial := k.Load("logDet").Add(k.LoadScalar("constant"))
			k.Store("logDensity", sumOverGroup(k, "sum", initial, computeTerm(k, k.DeclareGroup("z", ir.GroupSize).Iterate())))
		})
		area.Define(name+"Backward", "is the gradient of "+name+" in a member of z.", func(k *ir.Kernel) {
			dLogDensity, z := k.Load("dLogDensity"), k.Load("z")
			k.Store("dz", computeGradient(computeTerm(k, z), dLogDensity, z))
		})
	}
	defineBase("NormalBase", "-z²/2", func(_ *ir.Kernel, z *ir.Value) *ir.Value { return z.Square().Mul(-0.5) })
	defineBase("StudentBase", "-(nu+1)/2·log(1 + z²/nu)", func(k *ir.Kernel, z *ir.Value) *ir.Value {
		nu := k.LoadScalar("nu")
		return z.Square().Div(nu).Log1p().Mul(nu.Add(1).Mul(-0.5))
	})
}

func defineLikelihood(area *ir.Area) {
	area.Define("SumWeighted", "returns Σ scale·weight·x. A weight of 0 adds 0 for any x, and a negative one NaN.", func(k *ir.Kernel) {
		x, weight := k.Load("x"), k.Load("weight")
		term := ir.Select(weight.Less(0), math.NaN(), weight.Mul(k.LoadScalar("scale")).Mul(x))
		k.ReduceSum("sum", ir.Select(weight.Equal(0), 0, term))
	})
	area.Define("ScaleByProduct", "sets dst = a·b·x.", func(k *ir.Kernel) {
		k.Store("dst", k.Load("x").Mul(k.LoadScalar("a").Mul(k.LoadScalar("b"))))
	})
}

// A transform is an increasing map u → v of one coordinate, within one kernel.
type transform interface {
	// loadParameters returns the values that the map depends on at x, which is v
	// if isImage and otherwise u.
	loadParameters(x *ir.Value, isImage bool) []*ir.Value
	apply(u *ir.Value, parameters []*ir.Value) (v, logDerivative *ir.Value)
	invert(v *ir.Value, parameters []*ir.Value) (u *ir.Value)
	// storeGradients stores the gradient in the input as the array "gradient", and
	// then those in the parameters.
	storeGradients(dIn *ir.Value, dParameters []*ir.Value)
}

// defineTransform adds the map, its inverse, and a backward kernel for each. Both
// of those take u, which is the input of the one and the output of the other.
func defineTransform(area *ir.Area, name, doc string, newTransform func(k *ir.Kernel, isBackward bool) transform) {
	area.Define(name, doc+"\nIt also stores log(dv/du).", func(k *ir.Kernel) {
		t, u := newTransform(k, false), k.Load("u")
		v, logDerivative := t.apply(u, t.loadParameters(u, false))
		k.Store("v", v)
		k.Store("logDerivative", logDerivative)
	})
	area.Define(name+"Inverse", "inverts "+name+", and stores log(du/dv).", func(k *ir.Kernel) {
		t, v := newTransform(k, false), k.Load("v")
		parameters := t.loadParameters(v, true)
		u := t.invert(v, parameters)
		_, logDerivative := t.apply(u, parameters)
		k.Store("u", u)
		k.Store("logDerivative", logDerivative.Neg())
	})
	defineDirections(name, func(name string, inverse bool) {
		area.Define(name+"Backward", "replaces gradient, that in the output of "+name+", by that in its input.", func(k *ir.Kernel) {
			t, dOut, dLogDet, u := newTransform(k, true), k.Load("gradient"), k.Load("dLogDet"), k.Load("u")
			parameters := t.loadParameters(u, false)
			v, logDerivative := t.apply(u, parameters)
			gradients := ir.ComputeGradients([]ir.Seed{ir.NewSeed(v, dOut), ir.NewSeed(logDerivative, dLogDet)}, append([]*ir.Value{u}, parameters...)...)
			if inverse {
				seeds := []ir.Seed{ir.NewSeed(u, dOut), ir.NewSeed(logDerivative, dLogDet.Neg())}
				gradients = computeImplicitGradients(seeds, v, logDerivative.Exp(), u, parameters...)
			}
			t.storeGradients(gradients[0], gradients[1:])
		})
	})
}

type affineTransform struct{ k *ir.Kernel }

const maxLogScale = 4

func newAffineTransform(k *ir.Kernel, _ bool) transform { return affineTransform{k} }

func (a affineTransform) loadParameters(*ir.Value, bool) []*ir.Value {
	return []*ir.Value{a.k.Load("shift"), a.k.Load("logScale")}
}

func (affineTransform) apply(u *ir.Value, p []*ir.Value) (v, logDerivative *ir.Value) {
	logScale := softClip(p[1], maxLogScale)
	return u.Mul(logScale.Exp()).Add(p[0]), logScale
}

func (affineTransform) invert(v *ir.Value, p []*ir.Value) *ir.Value {
	return v.Sub(p[0]).Mul(softClip(p[1], maxLogScale).Neg().Exp())
}

func (a affineTransform) storeGradients(dIn *ir.Value, dParameters []*ir.Value) {
	a.k.Store("gradient", dIn)
	a.k.Store("dShift", dParameters[0])
	a.k.Store("dLogScale", dParameters[1])
}
