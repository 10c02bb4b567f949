package optim

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/sinkflow/sinkflow/internal/op"
)

func draws[T float32 | float64](r *rand.Rand, sizes []int) (all [][]T) {
	for _, size := range sizes {
		values := make([]T, size)
		for i := range values {
			values[i] = T(r.NormFloat64())
		}
		all = append(all, values)
	}
	return all
}

func over[T float32 | float64](t testing.TB, weights [][]T, s Settings, steps int) *Optimizer[T] {
	g := gorgonia.NewGraph()
	var nodes gorgonia.Nodes
	for i, w := range weights {
		nodes = append(nodes, gorgonia.NodeFromAny(g, op.NewValue(w, len(w)), gorgonia.WithName(fmt.Sprint("w", i))))
	}
	o, err := New[T](nodes, s, steps)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

// textbook follows the papers, number by number, and returns the weights and
// their weighted mean over the updates.
func textbook(s Settings, w []float64, grads [][]float64) (last, average []float64) {
	m, v, average := make([]float64, len(w)), make([]float64, len(w)), make([]float64, len(w))
	var total float64
	for step, grad := range grads {
		var norm float64
		for _, g := range grad {
			norm = math.Hypot(norm, g)
		}
		t := float64(step + 1)
		for i, g := range grad {
			g *= min(1, s.ClipNorm/norm)
			if s.Kind == SGD {
				m[i] = s.Momentum*m[i] + g
				w[i] -= s.LearningRate * m[i]
			} else {
				if s.Kind == AdamW {
					w[i] -= s.LearningRate * s.WeightDecay * w[i]
				}
				m[i], v[i] = s.Beta1*m[i]+(1-s.Beta1)*g, s.Beta2*v[i]+(1-s.Beta2)*g*g
				w[i] -= s.LearningRate * m[i] / (1 - math.Pow(s.Beta1, t)) / (math.Sqrt(v[i]/(1-math.Pow(s.Beta2, t))) + s.Epsilon)
			}
			average[i] = s.Average*average[i] + w[i]
		}
		total = s.Average*total + 1
	}
	for i := range average {
		average[i] /= total
	}
	return w, average
}

func flat[T float32 | float64](parts [][]T) (all []float64) {
	for _, x := range slices.Concat(parts...) {
		all = append(all, float64(x))
	}
	return all
}

func matchTextbook[T float32 | float64](t *testing.T, s Settings, tolerance float64) {
	r, sizes := rand.New(rand.NewPCG(1, 2)), []int{1, 37, 2*taskSize + 5, 16}
	weights := draws[T](r, sizes)
	first, o := flat(weights), over(t, weights, s, 8)
	var grads [][]float64
	for range 8 {
		grad := draws[T](r, sizes)
		grads = append(grads, flat(grad))
		if err := o.Update(grad); err != nil {
			t.Fatal(err)
		}
	}
	last, average := textbook(s, first, grads)
	near := func(a, b float64) bool { return math.Abs(a-b) <= tolerance }
	if !slices.EqualFunc(flat(weights), last, near) {
		t.Errorf("%+v: the weights differ", s)
	}
	if !slices.EqualFunc(flat(o.Buffers[Averaged]), average, near) {
		t.Errorf("%+v: the averages differ", s)
	}
}

func TestUpdatesMatchTheTextbook(t *testing.T) {
	for kind := range listRules[float32]() {
		for _, clip := range []float64{10, 1e6} {
			s := Defaults()
			s.Kind, s.ClipNorm, s.Schedule, s.LearningRate, s.WeightDecay, s.Epsilon, s.Average = kind, clip, Constant, 0.1, 0.3, 1e-3, 0.8
			matchTextbook[float64](t, s, 1e-12)
			matchTextbook[float32](t, s, 1e-5)
		}
	}
}

func TestResultsDoNotDependOnThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	var results [][][]float32
	for _, threads := range []int{1, 3} {
		runtime.GOMAXPROCS(threads)
		r, sizes := rand.New(rand.NewPCG(1, 2)), []int{5*taskSize + 3, 9}
		o := over(t, draws[float32](r, sizes), Defaults(), 3)
		for range 3 {
			if err := o.Update(draws[float32](r, sizes)); err != nil {
				t.Fatal(err)
			}
		}
		results = append(results, o.Weights())
	}
	if !reflect.DeepEqual(results[0], results[1]) {
		t.Error("the weights differ")
	}
}

func TestBadGradientChangesNothing(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(-1), 1e30} {
		o := over(t, [][]float32{{1, 2}, {3}}, Defaults(), 10)
		if err := o.Update([][]float32{{1, 1}, {float32(bad)}}); !errors.Is(err, ErrNotFinite) {
			t.Errorf("%v: got %v", bad, err)
		}
		fresh := over(t, [][]float32{{1, 2}, {3}}, Defaults(), 10)
		if !reflect.DeepEqual(o.State, fresh.State) || !reflect.DeepEqual(o.Weights(), fresh.Weights()) {
			t.Errorf("%v got through", bad)
		}
	}
}

// Arithmetic on subnormal numbers is many times slower, and the state of a
// dead unit would decay into them and stay there.
func TestStateNeverTurnsSubnormal(t *testing.T) {
	for kind := range listRules[float32]() {
		s := Defaults()
		s.Kind, s.Beta2, s.Average = kind, 0.9, 0.9
		o := over(t, [][]float32{{1}}, s, 2000)
		for step := range 2000 {
			if err := o.Update([][]float32{{float32(max(1-step, 0))}}); err != nil {
				t.Fatal(err)
			}
			for name, buffer := range o.Buffers {
				if x := math.Abs(float64(buffer[0][0])); x > 0 && x < 0x1p-126 {
					t.Fatalf("%s: %s is %g after %d updates", kind, name, x, step)
				}
			}
		}
	}
}

func TestSchedules(t *testing.T) {
	cosine, constant := Settings{LearningRate: 2, Schedule: Cosine, Warmup: 4}, Settings{LearningRate: 2, Schedule: Constant, Warmup: 4}
	for update, want := range map[int][2]float64{0: {0.5, 0.5}, 3: {2, 2}, 4: {2, 2}, 24: {1.5, 2}, 34: {1, 2}, 64: {0, 2}, 99: {0, 2}} {
		if a, b := cosine.computeRate(update, 64), constant.computeRate(update, 64); math.Abs(a-want[0]) > 1e-15 || b != want[1] {
			t.Errorf("update %d: got %v and %v, want %v", update, a, b, want)
		}
	}
}

func TestEveryBadSettingIsNamed(t *testing.T) {
	s := Defaults()
	s.Kind, s.Schedule, s.LearningRate, s.Beta2, s.ClipNorm = "adamm", "linear", math.NaN(), 1, -1
	_, err := New[float32](nil, s, 1)
	for _, want := range []string{"one of adam, adamw, sgd, not adamm", "schedule", "learning_rate", "beta2", "clip_norm"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func BenchmarkAdam(b *testing.B) {
	for _, size := range []int{5_000, 50_000, 500_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r, sizes := rand.New(rand.NewPCG(1, 2)), slices.Repeat([]int{size / 10}, 10)
			o, grads := over(b, draws[float32](r, sizes), Defaults(), math.MaxInt32), draws[float32](r, sizes)
			b.ReportAllocs()
			for b.Loop() {
				if err := o.Update(grads); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestDuplicateWeightIsAnError(t *testing.T) {
	weight := gorgonia.NodeFromAny(gorgonia.NewGraph(), op.NewValue([]float64{1, 2}, 2), gorgonia.WithName("w"))
	if _, err := New[float64](gorgonia.Nodes{weight, weight}, Defaults(), 1); err == nil || !strings.Contains(err.Error(), `"w" is listed twice`) {
		t.Errorf("got the error %v", err)
	}
}
