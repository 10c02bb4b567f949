package definitions

import (
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

func defineTransport(area *ir.Area) {
	defineTransportCosts(area)
	defineTransportIteration(area)
	defineTransportAdjoints(area)
	defineTransportSparse(area)
}

// isFiniteCost is false for +Inf, the cost of a forbidden pair.
func isFiniteCost(cost *ir.Value) ir.Condition { return cost.Less(math.Inf(1)) }

func defineTransportCosts(area *ir.Area) {
	addSquaredDifferences := func(coordinates ...string) func(k *ir.Kernel) {
		return func(k *ir.Kernel) {
			sum := k.Load("sum")
			for _, i := range coordinates {
				sum = sum.Add(k.Load("y" + i).Mul(0.5).Add(k.LoadScalar("x" + i)).Square())
			}
			k.Store("sum", sum)
		}
	}
	area.Define("AddSquaredDifference", "adds (x + y/2)² to sum: one coordinate of squared distances,\nwhere y holds that coordinate times -2.", addSquaredDifferences(""))
	area.Define("AddFourSquaredDifferences", "is AddSquaredDifference for four coordinates.", addSquaredDifferences("1", "2", "3", "4"))
	area.Define("AddScaledDifference", "adds scale·(x - y) to sum.", func(k *ir.Kernel) {
		k.Accumulate("sum", k.Load("x").Sub(k.Load("y")).Mul(k.LoadScalar("scale")))
	})
	area.Define("AddSquares", "adds x² to sum.", func(k *ir.Kernel) { k.Accumulate("sum", k.Load("x").Square()) })
	area.Define("SquaredDistance", "returns Σ (x - y)².", func(k *ir.Kernel) { k.ReduceSum("total", k.Load("x").Sub(k.Load("y")).Square()) })
	area.Define("SqrtBackward", "divides gradient by 2·root, and sets it to zero where root is zero.", func(k *ir.Kernel) {
		gradient, root := k.Load("gradient"), k.Load("root")
		k.Store("gradient", ir.Select(root.Equal(0), 0, gradient.Mul(0.5).Div(root)))
	})
	area.Define("MaskInfiniteCosts", "sets dst = x, or 0 where cost is +Inf.", func(k *ir.Kernel) {
		x := k.Load("x")
		k.Store("dst", ir.Select(isFiniteCost(k.Load("cost")), x, 0))
	})
	area.Define("AccumulateCostStatistics", "computes q = 1/(1 + damping·|cost|) and ψ = (|cost| - scale)·q\nover the finite costs. It adds a·ψ to columns, and returns Σ b·ψ, Σ b·q, Σ b·q² and\nthe largest |cost|.", func(k *ir.Kernel) {
		cost, b, a, scale := k.Load("cost"), k.Load("b"), k.LoadScalar("a"), k.LoadScalar("scale")
		magnitude := ir.Select(isFiniteCost(cost), cost.Abs(), 0)
		q := ir.Select(isFiniteCost(cost), magnitude.Mul(k.LoadScalar("damping")).Add(1).DivideInto(1), 0)
		residual, weighted := magnitude.Sub(scale).Mul(q), b.Mul(q)
		k.Accumulate("columns", residual.Mul(a))
		k.ReduceSum("residualSum", residual.Mul(b))
		k.ReduceSum("weightSum", weighted)
		k.ReduceSum("squaredSum", weighted.Mul(q))
		k.ReduceMax("maxCost", magnitude)
	})

	area.Define("UpdateNearestCell", "sets nearest = distance + shift and cells = cell where that lowers\nnearest, and returns the largest nearest.", func(k *ir.Kernel) {
		distance, nearest := k.Load("distance").Add(k.LoadScalar("shift")), k.Load("nearest")
		k.Store("cells", ir.Select(distance.Less(nearest), k.LoadScalar("cell"), k.Load("cells")))
		k.Store("nearest", distance.Min(nearest))
		k.ReduceMax("maximum", distance.Min(nearest))
	})

	loadExponent := func(k *ir.Kernel) *ir.Value {
		return k.Load("cost").Mul(k.LoadScalar("scale")).SubtractFrom(k.Load("shift"))
	}
	area.Define("FindMaxGibbsExponent", "returns the largest shift - scale·cost.", func(k *ir.Kernel) { k.ReduceMax("maximum", loadExponent(k)) })
	area.Define("ComputeGibbsRow", "sets dst = 2^max(shift - scale·cost - maximum, floor). The\nresult must be a normal number.", func(k *ir.Kernel) {
		k.Store("dst", loadExponent(k).Sub(k.LoadScalar("maximum")).Max(k.LoadScalar("floor")).Exp2())
	})
}

func defineTransportIteration(area *ir.Area) {
	area.Define("SubWithRange", "sets dst = x - y, and returns its maximum and its negated minimum.", func(k *ir.Kernel) {
		difference := k.Load("x").Sub(k.Load("y"))
		k.Store("dst", difference)
		k.ReduceMax("maximum", difference)
		k.ReduceMax("negatedMinimum", difference.Neg())
	})
	area.Define("WeightedExp", "sets dst = w·exp(scale·x + shift).", func(k *ir.Kernel) {
		k.Store("dst", k.Load("w").Mul(k.Load("x").Mul(k.LoadScalar("scale")).Add(k.LoadScalar("shift")).Exp()))
	})
	area.Define("ShiftedLog", "sets dst = scale·(log x + offset + shift).", func(k *ir.Kernel) {
		k.Store("dst", k.LoadScalar("scale").Mul(k.Load("x").Log().Add(k.Load("offset")).Add(k.LoadScalar("shift"))))
	})
	area.Define("Expm1Dot", "returns Σ w·(exp(scale·x) - 1).", func(k *ir.Kernel) {
		k.ReduceSum("total", k.Load("w").Mul(k.Load("x").Mul(k.LoadScalar("scale")).Expm1()))
	})
	area.Define("ComputeMarginalError", "sets residual = target - marginal, and preconditioner such that\npreconditioner·residual = log(target/marginal), with floor·w added to both. It\nreturns Σ|residual| and the largest logarithm.", func(k *ir.Kernel) {
		target, marginal, floor := k.Load("target"), k.Load("marginal"), k.Load("w").Mul(k.LoadScalar("floor"))
		residual, flooredTarget := target.Sub(marginal), target.Add(floor)
		logRatio := flooredTarget.Div(marginal.Add(floor)).Log()
		isSmall := logRatio.Abs().Less(1e-4)
		k.Store("residual", residual)
		k.Store("preconditioner", ir.Select(isSmall, 1, logRatio).Div(ir.Select(isSmall, flooredTarget, residual)))
		k.ReduceSum("total", residual.Abs())
		k.ReduceMax("maxLogRatio", logRatio)
	})
	area.Define("Clip", "limits x to ±radius and returns the largest |x| before.", func(k *ir.Kernel) {
		x, radius := k.Load("x"), k.LoadScalar("radius")
		k.Store("x", x.Min(radius).Max(radius.Neg()))
		k.ReduceMax("maximum", x.Abs())
	})
}

// defineTransportAdjoints defines rows of the plan, u·gibbs·v, and of gradients in the costs.
func defineTransportAdjoints(area *ir.Area) {
	loadPlan := func(k *ir.Kernel) *ir.Value { return k.Load("gibbs").Mul(k.Load("v")).Mul(k.LoadScalar("u")) }
	area.Define("ComputePlanRow", "sets dst = u·gibbs·v.", func(k *ir.Kernel) { k.Store("dst", loadPlan(k)) })
	area.Define("AccumulatePlanCost", "adds weight·u·gibbs·v·cost to columns, and returns Σ u·gibbs·v·cost.", func(k *ir.Kernel) {
		product := loadPlan(k).Mul(k.Load("cost"))
		k.Accumulate("columns", product.Mul(k.LoadScalar("weight")))
		k.ReduceSum("total", product)
	})
	area.Define("ComputeTransportCostAdjointRow", "sets dst = u·gibbs·v·(lambda + mu - scale·cost).", func(k *ir.Kernel) {
		k.Store("dst", loadPlan(k).Mul(k.Load("mu").Add(k.LoadScalar("lambda")).Sub(k.Load("cost").Mul(k.LoadScalar("scale")))))
	})
	area.Define("ComputeScaleAdjointRow", "sets dst = a·b·sign(cost)/(1 + damping·|cost|)².", func(k *ir.Kernel) {
		weight, cost := k.Load("b").Mul(k.LoadScalar("a")), k.Load("cost")
		magnitude := weight.Div(cost.Abs().Mul(k.LoadScalar("damping")).Add(1).Square())
		k.Store("dst", ir.Select(cost.Less(0), magnitude.Neg(), magnitude))
	})
}

// defineTransportSparse defines the kernels of the block-sparse geometry, over points
// whose three coordinates are in separate slices y1, y2 and y3.
func defineTransportSparse(area *ir.Area) {
	axes := []string{"1", "2", "3"}
	area.Define("SubtractSquaredDistances", "sets dst = g - scale·|y - x|², and returns its maximum.", func(k *ir.Kernel) {
		g := k.Load("g")
		var sum *ir.Value
		for _, axis := range axes {
			if square := k.Load("y" + axis).Sub(k.LoadScalar("x" + axis)).Square(); sum == nil {
				sum = square
			} else {
				sum = sum.Add(square)
			}
		}
		result := g.Sub(sum.Mul(k.LoadScalar("scale")))
		k.Store("dst", result)
		k.ReduceMax("maximum", result)
	})
	area.Define("SumCenteredProducts", "returns Σ (x - offset)·(y - center) for each coordinate.", func(k *ir.Kernel) {
		x := k.Load("x").Sub(k.LoadScalar("offset"))
		for _, axis := range axes {
			k.ReduceSum("sum"+axis, x.Mul(k.Load("y"+axis).Sub(k.LoadScalar("center"+axis))))
		}
	})
	area.Define("SumExponentialMoments", "returns Σ p and Σ p·y, with p = w·exp(x - shift).", func(k *ir.Kernel) {
		p := k.Load("x").Sub(k.LoadScalar("shift")).Max(-80).Exp().Mul(k.Load("w"))
		k.ReduceSum("total", p)
		for _, axis := range axes {
			k.ReduceSum("sum"+axis, p.Mul(k.Load("y"+axis)))
		}
	})
	area.Define("AddAbsoluteDifferences", "sets dst = x + Σ scale·|y - center| over the coordinates.", func(k *ir.Kernel) {
		sum := k.Load("x")
		var differences []*ir.Value
		for _, axis := range axes {
			differences = append(differences, k.Load("y"+axis).Sub(k.LoadScalar("center"+axis)).Abs())
		}
		for i, axis := range axes {
			sum = sum.Add(differences[i].Mul(k.LoadScalar("scale" + axis)))
		}
		k.Store("dst", sum)
	})
	area.Define("BoundExponentsOverBoxes", "sets dst to the largest value, over the corners y = center ± half of\neach box, of intercept + gradient·(y - center) + scale·(|y - center|² - |y - x|²) +\nΣ spread·|y - target|.", func(k *ir.Kernel) {
		sum, scale := k.Load("intercept"), k.LoadScalar("scale")
		for _, axis := range axes {
			center, half, gradient := k.Load("center"+axis), k.Load("half"+axis), k.Load("gradient"+axis)
			offset, fromTarget, spread := k.LoadScalar("x"+axis).Sub(center), center.Sub(k.LoadScalar("target"+axis)), k.LoadScalar("spread"+axis)
			scaled := offset.Mul(scale)
			linear := gradient.Add(scaled).Add(scaled).Mul(half)
			atUpper, atLower := fromTarget.Add(half).Abs().Mul(spread).Add(linear), fromTarget.Sub(half).Abs().Mul(spread).Sub(linear)
			sum = sum.Add(atUpper.Max(atLower)).Sub(scaled.Mul(offset))
		}
		k.Store("dst", sum)
	})
	loadAffine := func(k *ir.Kernel) *ir.Value {
		sum := k.Load("intercept")
		for _, axis := range axes {
			sum = sum.Add(k.Load("y" + axis).Mul(k.LoadScalar("x" + axis)))
		}
		return sum
	}
	area.Define("FindMaxAffine", "returns the largest intercept + x·y.", func(k *ir.Kernel) { k.ReduceMax("maximum", loadAffine(k)) })
	area.Define("ComputeAffineGibbsRow", "sets dst = 2^(intercept + x·y - shift), with the exponent\nclamped to [floor, ceiling], and returns its sum.", func(k *ir.Kernel) {
		entry := loadAffine(k).Sub(k.LoadScalar("shift")).Max(k.LoadScalar("floor")).Min(k.LoadScalar("ceiling")).Exp2()
		k.Store("dst", entry)
		k.ReduceSum("total", entry)
	})
}
