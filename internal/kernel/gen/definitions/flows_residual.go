package definitions

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// A planar map adds û·h to x, where h = tanh(a) and a = w·x + b. That takes a to
// its image a + wu·h, where wu = w·û > -1. The group displacement is û, or -û in
// the inverse, and groupSize is the dimension.
func definePlanar(area *ir.Area) {
	definePlanarConstraint(area)
	defineDirections("Planar", func(name string, inverse bool) {
		area.Define(name, "maps x in place, stores h, and multiplies det by the derivative of a + wu·h.", func(k *ir.Kernel) {
			x := k.DeclareGroup("x", ir.GroupSize).Iterate()
			w, displacement := k.DeclareScalarGroup("w", ir.GroupSize).Iterate(), k.DeclareScalarGroup("displacement", ir.GroupSize).Iterate()
			a, wu := sumOverGroup(k, "projection", k.LoadScalar("b"), w.Mul(x)), k.LoadScalar("wu")
			if inverse {
				a = solvePlanar(k, a, wu)
			}
			h := a // reuses the variable
			k.AddStage(h.Assign(a.Tanh()))
			k.AddLoop(ir.GroupSize, x.Increment(displacement.Mul(h)))
			k.Store("h", h)
			k.Store("det", k.Load("det").Mul(computePlanarDerivative(h, wu)))
		})
		area.Define(name+"Backward", "stores the gradient in w·x + b, and returns those in b and wu.", func(k *ir.Kernel) {
			dx, displacement := k.DeclareGroup("dx", ir.GroupSize).Iterate(), k.DeclareScalarGroup("displacement", ir.GroupSize).Iterate()
			dh, dLogDet, wu := sumOverGroup(k, "dh", 0, displacement.Mul(dx)), k.Load("dLogDet"), k.LoadScalar("wu")
			a := k.NewSymbol("a") // only its tanh is saved
			h := k.Load("h").WithDerivative(a, k.Load("h").Square().SubtractFrom(1))
			derivative := computePlanarDerivative(h, wu)
			gradients := ir.ComputeGradients([]ir.Seed{ir.NewSeed(h, dh), ir.NewSeed(derivative.Log(), dLogDet)}, a, wu)
			if inverse {
				seeds := []ir.Seed{ir.NewSeed(h, dh), ir.NewSeed(derivative.Log(), dLogDet.Neg())}
				gradients = computeImplicitGradients(seeds, h.Mul(wu).Add(a), derivative, a, wu)
			}
			k.Store("dProjection", gradients[0])
			k.ReduceSum("db", gradients[0])
			k.ReduceSum("dwu", gradients[1])
		})
	})
	area.Define("PlanarAddLogDet", "adds sign·log(det) to logDet, and resets det to 1.", func(k *ir.Kernel) {
		k.Accumulate("logDet", k.Load("det").Log().Mul(k.LoadScalar("sign")))
		k.Store("det", 1)
	})
	area.Define("PlanarUpdateBackward", "takes one coordinate x and its gradient dx from a map's output to its input.", func(k *ir.Kernel) {
		h, dProjection, dx := k.Load("h"), k.Load("dProjection"), k.Load("dx")
		input := k.Load("x").Sub(h.Mul(k.LoadScalar("displacement")))
		k.Store("x", input)
		k.Accumulate("dx", dProjection.Mul(k.LoadScalar("w")))
		k.ReduceSum("dDisplacement", dx.Mul(h))
		k.ReduceSum("dw", dProjection.Mul(input))
	})
}

func computePlanarDerivative(h, wu *ir.Value) *ir.Value { return wu.Add(1).Sub(h.Square().Mul(wu)) }

// solvePlanar returns the root a of a + wu·tanh(a) = image. Newton's method starts
// on the side from which it cannot overshoot, and needs one more step for each
// factor of 2 between 1 + wu and 1. The step count depends only on wu, so that no
// element's result depends on the others.
func solvePlanar(k *ir.Kernel, image, wu *ir.Value) *ir.Value {
	const maxExtraSteps = 128
	a := k.GetVariable("a")
	k.AddStage(a.Assign(image.Div(wu.Add(1)).Max(image.Sub(wu.Abs())).Min(image.Add(wu.Abs()))))
	stepCount := wu.Add(1).Log().Abs().Mul(1 / math.Ln2).Min(maxExtraSteps).Add(k.ToValue(4).WithFloat32Form(k.ToValue(3)))
	residual := a.Tanh().Mul(wu).Add(a).Sub(image)
	k.AddDynamicLoop(stepCount, a.Assign(a.Sub(residual.Div(computePlanarDerivative(a.Tanh(), wu)))))
	return a
}

// definePlanarConstraint defines û = u + correction·w, where the correction makes
// 1 + w·û a softplus of w·u that is 1 at 0. Each element is one map.
func definePlanarConstraint(area *ir.Area) {
	const (
		minDerivative   = 1e-3 // keeps the inverse accurate
		linearThreshold = 30   // above it, softplus is linear to rounding
		minSquaredNorm  = 1e-12
	)
	loadConstraint := func(k *ir.Kernel) (w, u, dot, squaredNorm, wu, correction *ir.Value) {
		w, u = k.DeclareGroup("w", ir.GroupSize).Iterate(), k.DeclareGroup("u", ir.GroupSize).Iterate()
		dot, squaredNorm = sumOverGroup(k, "dot", 0, w.Mul(u)), sumOverGroup(k, "squaredNorm", 0, w.Square())
		clamped := dot.Min(linearThreshold)
		wu = clamped.Expm1().Mul(1 - 1/math.E).Log1p().Add(dot.Sub(clamped)).Mul(1 - minDerivative)
		return w, u, dot, squaredNorm, wu, wu.Sub(dot).Div(squaredNorm.Max(minSquaredNorm))
	}
	area.Define("PlanarConstrain", "sets wu = w·û and displacement = sign·û.", func(k *ir.Kernel) {
		displacement := k.DeclareGroup("displacement", ir.GroupSize).Iterate()
		w, u, dot, squaredNorm, wu, correction := loadConstraint(k)
		k.AddStage(dot.Assign(wu), squaredNorm.Assign(correction))
		wu, correction = dot, squaredNorm // reuses the variables
		k.AddLoop(ir.GroupSize, displacement.Assign(correction.Mul(w).Add(u).Mul(k.LoadScalar("sign"))))
		k.Store("wu", wu)
	})
	area.Define("PlanarConstrainBackward", "adds to dw, and replaces du, the gradient in displacement, by that in u.", func(k *ir.Kernel) {
		dw, du := k.DeclareGroup("dw", ir.GroupSize).Iterate(), k.DeclareGroup("du", ir.GroupSize).Iterate()
		w, u, dot, squaredNorm, wu, correction := loadConstraint(k)
		dConstrained := du.Mul(k.LoadScalar("sign"))
		dCorrection := sumOverGroup(k, "dCorrection", 0, dConstrained.Mul(w))
		gradients := ir.ComputeGradients([]ir.Seed{ir.NewSeed(wu, k.Load("dwu")), ir.NewSeed(correction, dCorrection)}, dot, squaredNorm)
		dDot, dSquaredNorm, savedCorrection := dot, squaredNorm, dCorrection // reuses the variables
		k.AddStage(dDot.Assign(gradients[0]), dSquaredNorm.Assign(gradients[1]), savedCorrection.Assign(correction))
		k.AddLoop(ir.GroupSize,
			dw.Increment(savedCorrection.Mul(dConstrained).Add(dDot.Mul(u)).Add(dSquaredNorm.Mul(2).Mul(w))),
			du.Assign(dConstrained.Add(dDot.Mul(w))))
	})
}

// A radialMap adds factor·(x - center) to x, and so takes the distance r from the
// center to its image r·(1 + β/(α + r)). logGain is log(1 + β/α). distance is that
// of the input: r, or in the inverse its image.
type radialMap struct{ distance, logAlpha, logGain, r, image, derivative, factor, logDet *ir.Value }

func newRadialMap(k *ir.Kernel, squaredDistance *ir.Value, inverse bool) (m radialMap) {
	const maxLog = 5
	m.logAlpha, m.logGain = k.LoadScalar("logAlpha"), k.LoadScalar("logGain")
	m.distance = squaredDistance.Add(1e-30).Sqrt()
	alpha := softClip(m.logAlpha, maxLog).Exp()
	beta := softClip(m.logGain, maxLog).Expm1().Mul(alpha)
	if m.r = m.distance; inverse {
		b := alpha.Add(beta).Sub(m.distance)
		q := b.Square().Add(alpha.Mul(4).Mul(m.distance)).Sqrt().Add(b.Abs()).Mul(0.5)
		m.r = ir.Select(b.Less(0), q, alpha.Mul(m.distance).Div(q))
	}
	reciprocal := m.r.Add(alpha).DivideInto(1)
	m.factor = beta.Mul(reciprocal)
	scale := m.factor.Add(1)
	m.image, m.derivative = m.r.Mul(scale), m.factor.Mul(alpha).Mul(reciprocal).Add(1)
	m.logDet = scale.Log().Mul(k.LoadScalar("dim").Sub(1)).Add(m.derivative.Log())
	if inverse {
		m.factor, m.logDet = m.factor.Div(scale).Neg(), m.logDet.Neg()
	}
	return m
}

func defineRadial(area *ir.Area) {
	declareCoordinates := func(k *ir.Kernel) (x, center *ir.Value) {
		return k.DeclareGroup("x", ir.GroupSize).Iterate(), k.DeclareScalarGroup("center", ir.GroupSize).Iterate()
	}
	defineDirections("Radial", func(name string, inverse bool) {
		area.Define(name, "maps x in place, stores its squared distance and factor, and adds to logDet.", func(k *ir.Kernel) {
			x, center := declareCoordinates(k)
			squaredDistance := sumOverGroup(k, "squaredDistance", 0, x.Sub(center).Square())
			m, factor, logDet := newRadialMap(k, squaredDistance, inverse), k.GetVariable("factor"), k.GetVariable("logDet")
			k.AddStage(factor.Assign(m.factor), logDet.Assign(m.logDet))
			k.AddLoop(ir.GroupSize, x.Increment(x.Sub(center).Mul(factor)))
			k.Store("squaredDistance", squaredDistance)
			k.Store("factor", factor)
			k.Accumulate("logDet", logDet)
		})
		area.Define(name+"Backward", "takes x from the map's output to its input, and stores the gradient in its squared distance.", func(k *ir.Kernel) {
			x, center := declareCoordinates(k)
			dx, dFactor := k.DeclareGroup("dx", ir.GroupSize).Iterate(), k.GetVariable("dFactor")
			offset := x.Sub(center).Div(k.Load("factor").Add(1))
			k.AddStage(dFactor.Assign(0))
			k.AddLoop(ir.GroupSize, x.Assign(offset.Add(center)), dFactor.Increment(offset.Mul(dx)))

			dLogDet, squaredDistance := k.Load("dLogDet"), k.Load("squaredDistance")
			m := newRadialMap(k, squaredDistance, inverse)
			seeds := []ir.Seed{ir.NewSeed(m.factor, dFactor), ir.NewSeed(m.logDet, dLogDet)}
			gradients := ir.ComputeGradients(seeds, m.distance, m.logAlpha, m.logGain)
			if inverse {
				gradients = computeImplicitGradients(seeds, m.image, m.derivative, m.r, m.logAlpha, m.logGain)
			}
			k.Store("dSquaredDistance", computeGradient(m.distance, gradients[0], squaredDistance))
			k.ReduceSum("dLogAlpha", gradients[1])
			k.ReduceSum("dLogGain", gradients[2])
		})
	})
	area.Define("RadialUpdateBackward", "takes the gradient dx of one coordinate from a map's output to its input x.", func(k *ir.Kernel) {
		offset := k.Load("x").Sub(k.LoadScalar("center"))
		seeds := []ir.Seed{ir.NewSeed(offset.Mul(k.Load("factor")), k.Load("dx")), ir.NewSeed(offset.Square(), k.Load("dSquaredDistance"))}
		dOffset := ir.ComputeGradients(seeds, offset)[0]
		k.Accumulate("dx", dOffset)
		k.ReduceSum("dCenter", dOffset.Neg())
	})
}
