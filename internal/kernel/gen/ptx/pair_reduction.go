package ptx

import (
	"fmt"
	"math"

	"github.com/sinkflow/sinkflow/internal/kernel/gen/ir"
)

// The kernels of backend.PairReduction. A block has up to pairWarpCount warps.
// Each lane owns one output, and the warps take turns at chunks of inputs. The
// first warp then merges the partial results, in the order of the warps.
const (
	pairWarpCount  = 16
	pairChunkBytes = 32 // of each input vector
)

// A pairKernel is a reduction that is being built.
type pairKernel struct {
	*Function
	t         Type
	dimension int // of the points, or 0 if the costs are a matrix
	isRoot    bool

	source, inputPoints, outputVectors, inputVectors, weights, results denseMatrix
	reduced, inputCount, scale, coefficient, dividesWeights            Register

	output Register // the thread's U64 output index
}

// A pairChunk holds the costs of consecutive inputs.
type pairChunk struct {
	first       Register // the U64 index of the first input
	costs       []Register
	differences [][]Register // by coordinate, then by input
}

func buildPairReductions(t Type) (functions []*Function) {
	add := func(kind string, dimension int, isRoot bool, emit func(*pairKernel)) {
		name := "pair_" + kind
		if dimension > 0 {
			name += fmt.Sprint(map[bool]string{false: "_squared", true: "_root"}[isRoot], dimension)
		}
		k := newPairKernel(name, t)
		k.dimension, k.isRoot = dimension, isRoot
		emit(k)
		functions = append(functions, k.Function)
	}
	addKinds := func(dimension int, isRoot bool) {
		add("log_sum", dimension, isRoot, (*pairKernel).emitLogSum)
		add("statistics", dimension, isRoot, (*pairKernel).emitStatistics)
		add("plan", dimension, isRoot, func(k *pairKernel) { k.emitWeights(k.computePlanWeights) })
		add("sign", dimension, isRoot, func(k *pairKernel) { k.emitWeights(k.computeSignWeights) })
	}
	for _, dimension := range []int{3, 8} {
		addKinds(dimension, false)
		addKinds(dimension, true)
	}
	addKinds(0, false)
	add("masked_plan", 0, false, func(k *pairKernel) { k.emitWeights(k.computeMaskedWeights) })
	return functions
}

func newPairKernel(name string, t Type) *pairKernel {
	k := &pairKernel{Function: NewFunction(name, t, pairWarpCount*warpSize), t: t}
	k.DisableUnrolling()
	for _, m := range []*denseMatrix{&k.source, &k.inputPoints, &k.outputVectors, &k.inputVectors, &k.weights} {
		*m = k.addDenseMatrix(t)
	}
	k.results, k.reduced, k.inputCount = k.addDenseMatrix(F64), k.AddParameter(U64), k.AddParameter(U64)
	k.scale, k.coefficient, k.dividesWeights = k.AddParameter(t), k.AddParameter(t), k.AddParameter(U32)
	k.output = k.ReadSpecial("ctaid.x").MulAdd(warpSize, k.ReadSpecial("tid.x")).Convert(U64)
	return k
}

// getChunkLength halves the chunks of the widest points, which would otherwise spill registers.
func (k *pairKernel) getChunkLength() int {
	return pairChunkBytes / k.t.GetSize() / (1 + k.dimension/8)
}

func (k *pairKernel) loadOutputVector(row int) Register {
	return k.outputVectors.getAddress(row, k.output).Load(k.t, 0)
}

func (k *pairKernel) loadInputs(m denseMatrix, row int, c pairChunk) []Register {
	return m.getAddress(row, c.first).loadConsecutive(k.t, 0, k.getChunkLength())
}

// getChunkAddresses returns the thread's elements of a matrix with a row for each input.
func (k *pairKernel) getChunkAddresses(m denseMatrix, c pairChunk) []Register {
	addresses := []Register{m.getAddress(c.first, k.output)}
	for i := 1; i < k.getChunkLength(); i++ {
		addresses = append(addresses, addresses[i-1].Add(m.rowStride))
	}
	return addresses
}

// forEachChunk runs body on the warp's chunks.
func (k *pairKernel) forEachChunk(body func(c pairChunk)) {
	var point []Register
	for row := range k.dimension {
		point = append(point, k.source.getAddress(row, k.output).Load(k.t, 0))
	}
	toInputs := func(special string) Register { return k.ReadSpecial(special).Mul(k.getChunkLength()).Convert(U64) }
	k.For(toInputs("tid.y"), k.inputCount, toInputs("ntid.y"), func(first Register) {
		c := pairChunk{first: first}
		if k.dimension == 0 {
			c.costs = mapRegisters(k.getChunkAddresses(k.source, c), func(_ int, a Register) Register { return a.Load(k.t, 0) })
		}
		for row, x := range point {
			differences := mapRegisters(k.loadInputs(k.inputPoints, row, c), func(_ int, y Register) Register { return x.Sub(y) })
			c.differences = append(c.differences, differences)
			c.costs = mapRegisters(differences, func(i int, d Register) Register {
				if row == 0 {
					return d.Mul(d)
				}
				return d.MulAdd(d, c.costs[i])
			})
		}
		if k.isRoot {
			c.costs = mapRegisters(c.costs, func(_ int, cost Register) Register { return cost.Sqrt() })
		}
		body(c)
	})
}

// mergeWarps merges the other warps' accumulators into those of the first warp,
// which then runs finish.
func (k *pairKernel) mergeWarps(accumulators []Register, merge func(other []Register), finish func()) {
	rowBytes := warpSize * k.t.GetSize()
	warpBytes, warp := rowBytes*len(accumulators), k.ReadSpecial("tid.y")
	slots := k.ReadSpecial("tid.x").MulAdd(k.t.GetSize(), k.DeclareShared(pairWarpCount*warpBytes))
	slot := warp.MulAdd(warpBytes, slots)
	for i, value := range accumulators {
		slot.Store(i*rowBytes, value)
	}
	k.SynchronizeBlock()
	k.If(warp.Equal(0), func() {
		k.For(k.NewVariable(U32, 1), k.ReadSpecial("ntid.y"), 1, func(other Register) {
			slot := other.MulAdd(warpBytes, slots)
			merge(mapRegisters(accumulators, func(i int, _ Register) Register { return slot.Load(k.t, i*rowBytes) }))
		})
		finish()
	})
}

func (k *pairKernel) storeResults(values ...Register) {
	for row, value := range values {
		k.results.getAddress(row, k.output).Store(0, value.Convert(F64))
	}
}

func (k *pairKernel) storeReduced(value Register) {
	k.output.MulAdd(k.t.GetSize(), k.reduced).Store(0, value.Convert(k.t))
}

// evaluateUnary emits a function of the IR.
func (k *pairKernel) evaluateUnary(x Register, function func(*ir.Value) *ir.Value) Register {
	var root *ir.Value
	new(ir.Area).Define("", "", func(kernel *ir.Kernel) { root = function(kernel.Load("x")) })
	return k.Evaluate(k.t, []*ir.Value{root}, func(*ir.Value) Register { return x })[0]
}

// exp2 returns 2ˣ, for x up to the largest exponent and down to -Inf.
func (k *pairKernel) exp2(x Register) Register {
	if k.t == F32 {
		return x.apply("ex2.approx.ftz.f32")
	}
	return k.evaluateUnary(x.Max(-1023), (*ir.Value).Exp2) // a biased exponent of 0 gives exactly 0
}

// computeExponents returns βᵣ - Scale·C.
func (k *pairKernel) computeExponents(c pairChunk) []Register {
	negatedScale := k.scale.Neg()
	return mapRegisters(k.loadInputs(k.inputVectors, 0, c), func(i int, beta Register) Register { return c.costs[i].MulAdd(negatedScale, beta) })
}

// emitLogSum keeps a running maximum, and the sum relative to it.
func (k *pairKernel) emitLogSum() {
	lowest := map[Type]float64{F32: -math.MaxFloat32, F64: -math.MaxFloat64}[k.t]
	maximum, sum := k.NewVariable(k.t, lowest), k.NewVariable(k.t, 0)
	raiseMaximum := func(candidates ...Register) {
		raised := maximum
		for _, candidate := range candidates {
			raised = raised.Max(candidate)
		}
		sum.Set(sum.Mul(k.exp2(maximum.Sub(raised))))
		maximum.Set(raised)
	}
	k.forEachChunk(func(c pairChunk) {
		exponents := k.computeExponents(c)
		raiseMaximum(exponents...)
		// Summing the chunk first keeps small terms from being absorbed one by one.
		chunkSum := k.exp2(exponents[0].Sub(maximum))
		for _, exponent := range exponents[1:] {
			chunkSum.Increment(k.exp2(exponent.Sub(maximum)))
		}
		sum.Increment(chunkSum)
	})
	k.mergeWarps([]Register{maximum, sum}, func(other []Register) {
		raiseMaximum(other[0])
		sum.Set(other[1].MulAdd(k.exp2(other[0].Sub(maximum)), sum))
	}, func() {
		logSum := k.evaluateUnary(sum, (*ir.Value).Log).Convert(F64).MulAdd(math.Log2E, maximum.Convert(F64))
		k.storeResults(logSum)
		next := logSum.MulAdd(k.coefficient.Convert(F64), k.loadOutputVector(0).Convert(F64))
		k.storeReduced(sum.Equal(0).Select(F64, math.Inf(-1), next))
	})
}

// getFiniteCosts replaces infinite costs, which only a matrix can hold, by 0.
func (k *pairKernel) getFiniteCosts(c pairChunk) []Register {
	if k.dimension > 0 {
		return c.costs
	}
	return mapRegisters(c.costs, func(_ int, cost Register) Register { return cost.Less(math.Inf(1)).Select(k.t, cost, 0) })
}

// A weightFunc returns W for a chunk, given its finite costs and the output's α and λ.
type weightFunc func(c pairChunk, costs []Register, alpha, lambda Register) []Register

func (k *pairKernel) computePlanWeights(c pairChunk, costs []Register, alpha, lambda Register) []Register {
	mu, slope := k.loadInputs(k.inputVectors, 1, c), k.coefficient.Neg()
	return mapRegisters(k.computeExponents(c), func(i int, exponent Register) Register {
		return k.exp2(exponent.Add(alpha)).Mul(costs[i].MulAdd(slope, lambda.Add(mu[i])))
	})
}

func (k *pairKernel) computeMaskedWeights(c pairChunk, _ []Register, alpha, _ Register) []Register {
	masks := k.getChunkAddresses(k.weights, c)
	return mapRegisters(k.computeExponents(c), func(i int, exponent Register) Register {
		return k.exp2(exponent.Add(alpha)).Mul(masks[i].Load(k.t, 0))
	})
}

func (k *pairKernel) computeSignWeights(c pairChunk, costs []Register, alpha, _ Register) []Register {
	return mapRegisters(k.loadInputs(k.inputVectors, 0, c), func(i int, beta Register) Register {
		denominator := costs[i].Abs().MulAdd(k.coefficient, 1)
		magnitude := alpha.Mul(beta).Div(denominator.Mul(denominator))
		return costs[i].Equal(0).Select(k.t, 0, costs[i].Less(0).Select(k.t, magnitude.Neg(), magnitude))
	})
}

func (k *pairKernel) emitWeights(computeWeights weightFunc) {
	sums := k.newZeros(k.t, 2+k.dimension) // ΣW, ΣW·C, and ΣW·(x - y) by coordinate
	alpha, lambda := k.loadOutputVector(0), k.loadOutputVector(1)
	k.forEachChunk(func(c pairChunk) {
		costs := k.getFiniteCosts(c)
		weights := computeWeights(c, costs, alpha, lambda)
		accumulateProducts(sums[1], weights, costs)
		divideByCosts := func() {
			for i, weight := range weights {
				weight.Set(costs[i].Equal(0).Select(k.t, 0, weight.Div(costs[i].Add(costs[i]))))
			}
		}
		if k.dimension == 0 {
			k.If(k.dividesWeights.NotEqual(0), divideByCosts)
			k.If(k.weights.address.NotEqual(0), func() {
				for i, address := range k.getChunkAddresses(k.weights, c) {
					address.Store(0, weights[i])
				}
			})
		}
		chunkSum := weights[0]
		for _, weight := range weights[1:] {
			chunkSum = chunkSum.Add(weight)
		}
		if sums[0].Increment(chunkSum); k.isRoot {
			divideByCosts()
		}
		for row, differences := range c.differences {
			accumulateProducts(sums[2+row], weights, differences)
		}
	})
	k.mergeWarps(sums, func(other []Register) {
		for i, sum := range sums {
			sum.Increment(other[i])
		}
	}, func() {
		k.storeResults(sums...)
		k.storeReduced(sums[0])
	})
}

func (k *pairKernel) emitStatistics() {
	results := k.newZeros(k.t, 4)
	merge := func(other []Register) {
		for i, sum := range results[:3] {
			sum.Increment(other[i])
		}
		results[3].Set(results[3].Max(other[3]))
	}
	k.forEachChunk(func(c pairChunk) {
		for i, beta := range k.loadInputs(k.inputVectors, 0, c) {
			magnitude := c.costs[i].Abs()
			isCounted := magnitude.Less(math.Inf(1)).And(beta.Compare("gt", 0))
			magnitude = isCounted.Select(k.t, magnitude, 0)
			q := magnitude.MulAdd(k.coefficient, 1).apply("rcp.rn." + string(k.t))
			weight := isCounted.Select(k.t, beta.Mul(q), 0)
			merge([]Register{weight.Mul(magnitude.Sub(k.scale)), weight, weight.Mul(q), magnitude})
		}
	})
	k.mergeWarps(results, merge, func() { k.storeResults(results...) })
}

// accumulateProducts adds the dot product of a and b to sum.
func accumulateProducts(sum Register, a, b []Register) {
	dot := a[0].Mul(b[0])
	for i := 1; i < len(a); i++ {
		dot = a[i].MulAdd(b[i], dot)
	}
	sum.Increment(dot)
}
