package definitions

import "github.com/sinkflow/sinkflow/internal/kernel/gen/ir"

func defineOptim(area *ir.Area) {
	// The state of a weight that gets no gradient decays towards zero. Left
	// alone it would stick at a subnormal number, on which arithmetic is slow.
	flushToZero := func(v *ir.Value) *ir.Value { return ir.Select(v.Abs().Less(1e-25), 0, v) }
	const minRoot = 1e-15

	area.Define("Momentum", "sets velocity = momentum·velocity + clip·grad, then subtracts rate·velocity from w.", func(k *ir.Kernel) {
		grad := k.Load("grad").Mul(k.LoadScalar("clip"))
		velocity := flushToZero(k.Load("velocity").Mul(k.LoadScalar("momentum")).Add(grad))
		k.Store("w", k.Load("w").Sub(velocity.Mul(k.LoadScalar("rate"))))
		k.Store("velocity", velocity)
	})

	area.Define("Adam", "moves mean and square towards clip·grad and its square, then sets w = decayFactor·w - rate·mean/(√square + epsilon).", func(k *ir.Kernel) {
		interpolate := func(old, next, rate *ir.Value) *ir.Value { return old.Mul(rate.SubtractFrom(1)).Add(next.Mul(rate)) }
		grad := k.Load("grad").Mul(k.LoadScalar("clip"))
		mean := flushToZero(interpolate(k.Load("mean"), grad, k.LoadScalar("meanRate")))
		square := interpolate(k.Load("square"), grad.Abs().Max(minRoot).Square(), k.LoadScalar("squareRate"))
		step := mean.Mul(k.LoadScalar("rate")).Div(square.Sqrt().Add(k.LoadScalar("epsilon")))
		k.Store("w", k.Load("w").Mul(k.LoadScalar("decayFactor")).Sub(step))
		k.Store("mean", mean)
		k.Store("square", square)
	})

	area.Define("UpdateMovingAverage", "adds rate·(target - x) to x.", func(k *ir.Kernel) {
		k.Accumulate("x", k.Load("target").Sub(k.Load("x")).Mul(k.LoadScalar("rate")))
	})
}
