package formula

import (
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A compiledStep holds the constants of a step in one precision. All groups of draws share it.
type compiledStep[T kernel.Float] struct {
	*step
	kernels[T]
	sources []int // the indices of the steps that it reads
	// gradientOperands are the operands, multiplied by the step's sumWeights if it has them.
	operands, gradientOperands []*operand[T]
	weights                    backend.Array[T] // the sumWeights, (1, elements)
}

func compileSteps[T kernel.Float](steps []*step, replacements map[*step]*step) []*compiledStep[T] {
	compiled, kernelsByFunction := make([]*compiledStep[T], len(steps)), bindKernels[T]()
	for i, s := range steps {
		s = resolveStep(s, replacements)
		c := &compiledStep[T]{step: s, kernels: kernelsByFunction[s.function]}
		var sources []*step
		for _, p := range s.parts() {
			if !slices.Contains(sources, p.source) {
				sources, c.sources = append(sources, p.source), append(c.sources, slices.Index(steps, p.source))
			}
		}
		for _, arg := range s.args {
			o := newOperand[T](arg, s.length, sources)
			if c.operands = append(c.operands, o); s.sumWeights != nil {
				o = newOperand[T](arg.mapCoefficients(value{offset: s.sumWeights}, multiplyScalars), s.length, sources)
			}
			c.gradientOperands = append(c.gradientOperands, o)
		}
		if s.sumWeights != nil {
			c.weights = backend.FromVector(broadcastSeries[T](s.sumWeights, s.length))
		}
		compiled[i] = c
	}
	return compiled
}

// A stage is a step with the memory for one group of draws.
type stage[T kernel.Float] struct {
	*compiledStep[T]
	stageOp
	out, dOut           backend.Array[T]
	inputs, gradients   []backend.Array[T] // the sources' out and dOut
	loaders, scatterers []boundOperand[T]
}

// A stageOp is the arithmetic of a stage.
type stageOp interface {
	// evaluate sets out. If addGradients is to follow, withGradient must be set.
	evaluate(withGradient bool)
	// addGradients adds to gradients, given dOut.
	addGradients()
}

// A stageList has a stage for each step. The first holds the parameters, and has no stageOp.
type stageList[T kernel.Float] []*stage[T]

func newStages[T kernel.Float](steps []*compiledStep[T], lanes int) (stages stageList[T]) {
	for _, c := range steps {
		s := &stage[T]{
			compiledStep: c, out: backend.NewArray[T](nil, c.outputCount(), lanes),
			loaders: bindOperands(c.operands, lanes), scatterers: bindOperands(c.gradientOperands, lanes),
		}
		for _, source := range c.sources {
			s.inputs = append(s.inputs, stages[source].out)
		}
		switch {
		case c.function == "":
		case c.function == recurrence:
			s.stageOp = newRecurrenceStage(s)
		case c.sumWeights != nil:
			s.stageOp = newSumStage(s)
		default:
			s.stageOp = newMapStage(s)
		}
		stages = append(stages, s)
	}
	return stages
}

func (stages stageList[T]) evaluate(withGradient bool) {
	for _, s := range stages[1:] {
		s.evaluate(withGradient)
	}
}

// backpropagate sets the first stage's dOut, given that of the last. It allocates the gradients on
// first use, since a graph without them never needs that memory.
func (stages stageList[T]) backpropagate(dOut []T) {
	for _, s := range stages {
		if s.dOut.IsAbsent() {
			s.dOut = backend.NewArray[T](nil, s.out.Rows, s.out.Cols)
			for _, source := range s.sources {
				s.gradients = append(s.gradients, stages[source].dOut)
			}
		}
		clear(s.dOut.Slice())
	}
	stages[len(stages)-1].dOut.Upload(dOut)
	for _, s := range slices.Backward(stages[1:]) {
		s.addGradients()
	}
}

// newFusion returns the fusion that loads a tile of each argument, applies the stage's function,
// and calls finish. Its slots are the result, the arguments and their derivatives. If finish is nil,
// the result is the fusion's one operand.
func (s *stage[T]) newFusion(withDerivatives bool, finish func(result backend.Array[T], derivatives []backend.Array[T], firstRow int)) *backend.Fusion[T] {
	var fusion *backend.Fusion[T]
	steps := []backend.FusionStep[T]{func(slots []backend.Array[T]) {
		for i := range s.loaders {
			s.loaders[i].loadTile(slots[1+i], s.inputs, fusion.GetTileRow())
		}
	}}
	temporaryCount := s.arity
	if withDerivatives {
		temporaryCount += s.arity
		steps = append(steps, func(slots []backend.Array[T]) { s.withDerivatives(slots[0], slots[1+s.arity:], slots[1:]) })
	} else {
		steps = append(steps, func(slots []backend.Array[T]) { s.forward(slots[0], slots[1:]) })
	}
	if finish != nil {
		temporaryCount++
		steps = append(steps, func(slots []backend.Array[T]) { finish(slots[0], slots[1+s.arity:], fusion.GetTileRow()) })
	}
	fusion = backend.NewSequentialFusion(s.length, s.out.Cols, temporaryCount, steps...)
	return fusion
}

// A mapStage stores its elements. Its backward pass computes the derivatives again.
type mapStage[T kernel.Float] struct {
	forward, backward *backend.Fusion[T]
	outputs           []backend.Array[T]
}

func newMapStage[T kernel.Float](s *stage[T]) *mapStage[T] {
	backward := s.newFusion(true, func(_ backend.Array[T], derivatives []backend.Array[T], firstRow int) {
		for i, derivative := range derivatives {
			backend.ApplyChainRule(derivative, derivative, s.dOut.RowRange(firstRow, firstRow+derivative.Rows))
			s.scatterers[i].scatterTile(s.gradients, derivative, firstRow)
		}
	})
	return &mapStage[T]{s.newFusion(false, nil), backward, []backend.Array[T]{s.out}}
}

func (m *mapStage[T]) evaluate(bool) { m.forward.Run(m.outputs) }
func (m *mapStage[T]) addGradients() { m.backward.Run(nil) }

// A sumStage sums its elements. With one output per draw, its gradient is known up to a factor as
// soon as its value is, so one pass over the rows gives both.
type sumStage[T kernel.Float] struct {
	stage                *stage[T]
	plain, withJacobians *backend.Fusion[T]
	sums                 []float64          // by lane; tiles add up in float64, so long sums stay accurate
	jacobians            []backend.Array[T] // of the output in each input
}

func newSumStage[T kernel.Float](s *stage[T]) *sumStage[T] {
	o := &sumStage[T]{stage: s, sums: make([]float64, s.out.Cols)}
	o.plain, o.withJacobians = s.newFusion(false, o.addTile), s.newFusion(true, o.addTile)
	return o
}

func (o *sumStage[T]) addTile(result backend.Array[T], derivatives []backend.Array[T], firstRow int) {
	s := o.stage
	backend.MatMul(s.out, s.weights.ColRange(firstRow, firstRow+result.Rows), result, backend.MatMulOptions[T]{})
	for lane, sum := range s.out.Slice() {
		o.sums[lane] += float64(sum)
	}
	for i, derivative := range derivatives {
		s.scatterers[i].scatterTile(o.jacobians, derivative, firstRow)
	}
}

func (o *sumStage[T]) evaluate(withGradient bool) {
	clear(o.sums)
	if withGradient {
		for _, input := range o.stage.inputs[len(o.jacobians):] {
			o.jacobians = append(o.jacobians, backend.NewArray[T](nil, input.Rows, input.Cols))
		}
		for _, jacobian := range o.jacobians {
			clear(jacobian.Slice())
		}
		o.withJacobians.Run(nil)
	} else {
		o.plain.Run(nil)
	}
	kernel.Convert(o.stage.out.Slice(), o.sums)
}

func (o *sumStage[T]) addGradients() {
	for i, jacobian := range o.jacobians {
		backend.AccumulateChainRule(o.stage.gradients[i], jacobian, o.stage.dOut.Broadcast(jacobian.Rows, jacobian.Cols))
	}
}
