package models

import (
	"errors"
	"math"
	"math/rand/v2"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/kernel"
	"github.com/sinkflow/sinkflow/internal/op"
	"github.com/sinkflow/sinkflow/internal/preprocess"
)

const stateHiddenUnits = 64

// A stateNetwork is P(states | conditions), a neural autoregressive distribution
// estimator (Larochelle and Murray, 2011). For state variable j,
//
//	P(sⱼ | s₁…sⱼ₋₁, c) = softmax(log frequenciesⱼ + bⱼ + Vⱼ·relu(a + W·c + Σᵢ Eᵢ[sᵢ]))
//
// V and b start at zero, which gives independent variables with their marginal frequencies.
type stateNetwork struct {
	*preprocess.Transform
	offsets []int // of each variable among the states of all variables, then their total
	// inactiveLogDensity is what the base adds for an inactive coordinate, which is 0.
	inactiveLogDensity float64
}

func newStateNetwork(t *preprocess.Transform, inactiveLogDensity float64) *stateNetwork {
	s := &stateNetwork{Transform: t, offsets: []int{0}, inactiveLogDensity: inactiveLogDensity}
	for j, variable := range t.States {
		s.offsets = append(s.offsets, s.offsets[j]+len(variable.LogFrequencies))
	}
	return s
}

func (s *stateNetwork) countStates() int { return s.offsets[len(s.States)] }

// describeWeight returns the packed vector of W, a, E, V and b.
func (s *stateNetwork) describeWeight() Weight {
	inputSize := stateHiddenUnits * (s.ConditionWidth + 1 + s.countStates())
	return Weight{Name: "states/network", Shape: []int{inputSize + (stateHiddenUnits+1)*s.countStates()}, Init: func(values []float64, rng *rand.Rand) {
		limit := math.Sqrt(2 / float64(s.ConditionWidth+len(s.States)))
		for i := range inputSize {
			values[i] = limit * (2*rng.Float64() - 1)
		}
	}}
}

// stateWeights are views of a packed vector. embeddings and outputs have one row per state.
type stateWeights[T kernel.Float] struct {
	inputs, embeddings, outputs kernel.Matrix[T]
	hiddenBias, outputBias      []T
}

func (s *stateNetwork) unpack[T kernel.Float](packed []T) (w stateWeights[T]) {
	takeMatrix := func(rows, columns int) kernel.Matrix[T] {
		m := kernel.NewMatrix(packed[:rows*columns], rows, columns)
		packed = packed[rows*columns:]
		return m
	}
	w.inputs, w.hiddenBias = takeMatrix(stateHiddenUnits, s.ConditionWidth), takeMatrix(1, stateHiddenUnits).Data
	w.embeddings, w.outputs = takeMatrix(s.countStates(), stateHiddenUnits), takeMatrix(s.countStates(), stateHiddenUnits)
	w.outputBias = packed
	return w
}

// A statePass runs the network on n rows. Its matrices have one column per row.
type statePass[T kernel.Float] struct {
	*stateNetwork
	n int
	// hidden and probabilities hold every variable's values for training, and otherwise the latest.
	isTraining                                        bool
	conditions, preactivations, hidden, probabilities kernel.Matrix[T]
	maxima, totals, logProbabilities                  []T
}

func newMatrix[T kernel.Float](rows, columns int) kernel.Matrix[T] {
	return kernel.NewMatrix(make([]T, rows*columns), rows, columns)
}

func (s *stateNetwork) newPass[T kernel.Float](n int, isTraining bool) *statePass[T] {
	hiddenRows, stateRows := stateHiddenUnits*len(s.States), s.countStates()
	if !isTraining {
		hiddenRows, stateRows = stateHiddenUnits, 0
		for _, variable := range s.States {
			stateRows = max(stateRows, len(variable.LogFrequencies))
		}
	}
	return &statePass[T]{
		stateNetwork: s, n: n, isTraining: isTraining,
		conditions: newMatrix[T](s.ConditionWidth, n), preactivations: newMatrix[T](stateHiddenUnits, n),
		hidden: newMatrix[T](hiddenRows, n), probabilities: newMatrix[T](stateRows, n),
		maxima: make([]T, n), totals: make([]T, n), logProbabilities: make([]T, n),
	}
}

// getBuffers returns the hidden units and the probabilities of variable j.
func (p *statePass[T]) getBuffers(j int) (hidden, probabilities kernel.Matrix[T]) {
	if !p.isTraining {
		return p.hidden, p.probabilities.RowRange(0, p.offsets[j+1]-p.offsets[j])
	}
	return p.hidden.RowRange(j*stateHiddenUnits, (j+1)*stateHiddenUnits), p.probabilities.RowRange(p.offsets[j], p.offsets[j+1])
}

func (p *statePass[T]) viewConditions(given []T) kernel.Matrix[T] {
	return kernel.NewMatrix(given, p.n, p.GivenWidth).ColRange(0, p.ConditionWidth)
}

// run sets logProbabilities for row-major states. If uniforms is not nil, it
// instead draws the states, with one uniform number for each.
func (p *statePass[T]) run(packed, states, given []T, uniforms []float64) {
	w, variableCount := p.unpack(packed), len(p.States)
	for unit, bias := range w.hiddenBias {
		kernel.Fill(p.preactivations.Row(unit), bias)
	}
	if p.ConditionWidth > 0 {
		kernel.Transpose(p.conditions, p.viewConditions(given))
		kernel.MatMul(p.preactivations, w.inputs, p.conditions, kernel.MatMulOptions[T]{Accumulate: true})
	}
	clear(p.logProbabilities)
	for j, variable := range p.States {
		hidden, probabilities := p.getBuffers(j)
		p.computeLogits(w, j)
		for i := 0; i < p.n && uniforms == nil; i++ {
			state := int(states[i*variableCount+j])
			if p.logProbabilities[i] += probabilities.Data[state*p.n+i]; variable.HasCoordinate && state > 0 {
				p.logProbabilities[i] -= T(p.inactiveLogDensity)
			}
		}
		p.normalize(probabilities)
		for i := range p.n {
			if uniforms != nil {
				states[i*variableCount+j] = T(drawState(probabilities, i, uniforms[i*variableCount+j]))
			}
			for unit, embedding := range w.embeddings.Row(p.offsets[j] + int(states[i*variableCount+j])) {
				p.preactivations.Data[unit*hidden.Cols+i] += embedding
			}
		}
	}
}

// computeLogits writes the logits of variable j, minus their maximum, to its probability buffer.
func (p *statePass[T]) computeLogits(w stateWeights[T], j int) {
	hidden, logits := p.getBuffers(j)
	for i, preactivation := range p.preactivations.Data {
		hidden.Data[i] = max(preactivation, 0)
	}
	first, end := p.offsets[j], p.offsets[j+1]
	kernel.MatMul(logits, w.outputs.RowRange(first, end), hidden, kernel.MatMulOptions[T]{Bias: w.outputBias[first:end]})
	kernel.Fill(p.maxima, T(math.Inf(-1)))
	for state, logFrequency := range p.States[j].LogFrequencies {
		kernel.Shift(logits.Row(state), logits.Row(state), T(logFrequency))
		for i, logit := range logits.Row(state) {
			p.maxima[i] = max(p.maxima[i], logit)
		}
	}
	for state := range logits.Rows {
		kernel.Sub(logits.Row(state), logits.Row(state), p.maxima)
	}
}

// normalize turns logits into probabilities, and subtracts the log-normalizer from logProbabilities.
func (p *statePass[T]) normalize(logits kernel.Matrix[T]) {
	clear(p.totals)
	for state := range logits.Rows {
		kernel.Exp(logits.Row(state), logits.Row(state))
		kernel.Add(p.totals, p.totals, logits.Row(state))
	}
	for state := range logits.Rows {
		kernel.Div(logits.Row(state), logits.Row(state), p.totals)
	}
	kernel.Log(p.totals, p.totals)
	kernel.Sub(p.logProbabilities, p.logProbabilities, p.totals)
}

// drawState inverts the cumulative distribution in column i. If rounding leaves
// the total below uniform, it returns the most probable state.
func drawState[T kernel.Float](probabilities kernel.Matrix[T], i int, uniform float64) (mode int) {
	for state := range probabilities.Rows {
		probability := probabilities.Row(state)[i]
		if uniform -= float64(probability); uniform < 0 {
			return state
		} else if probability > probabilities.Row(mode)[i] {
			mode = state
		}
	}
	return mode
}

// stateOp is the graph op of a stateNetwork. Its inputs are the weights, the
// states, the flow's conditions and optionally log-densities, which it adds.
type stateOp[T kernel.Float] struct {
	network *stateNetwork
	pass    *statePass[T]
	// dPreactivations accumulates over the variables, from the last to the first.
	dPreactivations, dHidden, dLogits, transposed kernel.Matrix[T]
}

func (o *stateOp[T]) Forward(out []T, in [][]T) error {
	if n := len(out); o.pass == nil {
		o.pass, o.transposed = o.network.newPass[T](n, true), newMatrix[T](n, stateHiddenUnits)
		o.dPreactivations, o.dHidden, o.dLogits = newMatrix[T](stateHiddenUnits, n), newMatrix[T](stateHiddenUnits, n), newMatrix[T](o.network.countStates(), n)
	}
	for i, state := range in[1] {
		if count := len(o.network.States[i%len(o.network.States)].LogFrequencies); state < 0 || state >= T(count) || math.IsNaN(float64(state)) {
			return errors.New("the states must be codes from Model.Encode")
		}
	}
	o.pass.run(in[0], in[1], in[2], nil)
	if copy(out, o.pass.logProbabilities); len(in) > 3 {
		kernel.Add(out, out, in[3])
	}
	return nil
}

func (o *stateOp[T]) Backward(grads [][]T, dOut, _ []T, in [][]T) error {
	if grads[1] != nil || grads[2] != nil {
		return errors.New("the probability of the states has no gradient in the states or conditions")
	}
	if len(grads) > 3 {
		copy(grads[3], dOut)
	}
	if grads[0] == nil {
		return nil
	}
	clear(grads[0])
	clear(o.dPreactivations.Data)
	p, states := o.pass, in[1]
	w, dW := p.unpack(in[0]), p.unpack(grads[0])
	for j := len(p.States) - 1; j >= 0; j-- {
		first, end := p.offsets[j], p.offsets[j+1]
		hidden, probabilities := p.getBuffers(j)
		dLogits := o.dLogits.RowRange(first, end)
		for state := range dLogits.Rows {
			kernel.Mul(dLogits.Row(state), probabilities.Row(state), dOut)
			kernel.Scale(dLogits.Row(state), dLogits.Row(state), -1)
		}
		kernel.Transpose(o.transposed, o.dPreactivations)
		for i := range p.n {
			state := int(states[i*len(p.States)+j])
			dLogits.Row(state)[i] += dOut[i]
			kernel.Add(dW.embeddings.Row(first+state), dW.embeddings.Row(first+state), o.transposed.Row(i))
		}
		for state := range dLogits.Rows {
			dW.outputBias[first+state] = kernel.Sum(dLogits.Row(state))
		}
		kernel.Transpose(o.transposed, hidden)
		kernel.MatMul(dW.outputs.RowRange(first, end), dLogits, o.transposed, kernel.MatMulOptions[T]{})
		kernel.MatMul(o.dHidden, w.outputs.RowRange(first, end).Transposed(), dLogits, kernel.MatMulOptions[T]{ReLUMask: hidden.Data})
		kernel.Add(o.dPreactivations.Data, o.dPreactivations.Data, o.dHidden.Data)
	}
	for unit := range dW.hiddenBias {
		dW.hiddenBias[unit] = kernel.Sum(o.dPreactivations.Row(unit))
	}
	if p.ConditionWidth > 0 {
		kernel.MatMul(dW.inputs, o.dPreactivations, p.viewConditions(in[2]), kernel.MatMulOptions[T]{})
	}
	return nil
}

// LogProbability returns the log-probability of encoded rows, with shape (n): that of
// their discrete states plus the flow's log-density. Its arguments hold the slices of
// [EncodedRows], and are nil where those are empty. If x is nil, it covers only the states.
func (f *Flow) LogProbability(x, given, states *gorgonia.Node) (*gorgonia.Node, error) {
	if err := f.checkBound(); err != nil {
		return nil, err
	}
	network := f.model.stateNetwork
	if network == nil {
		return f.LogDensity(x, given)
	}
	if err := errors.Join(checkMatrix("the states", states, len(network.States)), checkMatrix("the conditions", given, network.GivenWidth)); err != nil {
		return nil, err
	}
	if states.Shape()[0] != given.Shape()[0] {
		return nil, errors.New("the states and the conditions have different numbers of rows")
	}
	inputs := gorgonia.Nodes{f.weights[len(f.weights)-1][0], states, given}
	if x != nil {
		logDensity, err := f.LogDensity(x, given)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, logDensity)
	}
	if f.model.config.Float64 {
		return op.Apply[float64]("states", &stateOp[float64]{network: network}, []int{states.Shape()[0]}, inputs...)
	}
	return op.Apply[float32]("states", &stateOp[float32]{network: network}, []int{states.Shape()[0]}, inputs...)
}
