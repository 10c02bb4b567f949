package ir

import "slices"

// An Area is a named group of kernels that shares one set of generated files.
type Area struct {
	Name    string
	Kernels []*Kernel
}

// Define adds a kernel. doc completes a sentence that starts with name.
func (a *Area) Define(name, doc string, build func(k *Kernel)) {
	k := &Kernel{Name: name, Doc: doc, interned: map[string]*Value{}}
	build(k)
	a.Kernels = append(a.Kernels, k)
}

// A Kernel is an elementwise routine over arrays of one length. Its Go function
// takes the arrays that it writes, then those that it only reads, then its
// groups, then its scalars, each in declaration order, and returns its reductions.
type Kernel struct {
	Name, Doc  string
	Inputs     []string
	Scalars    []string
	Groups     []*Group
	Stages     []Stage
	Stores     []Result
	Reductions []Result

	interned map[string]*Value
}

// A Result is a value that is stored in the array Name, or reduced by Op.
type Result struct {
	Name  string
	Op    Op // OpAdd or OpMax, for a reduction
	Value *Value
}

// Load declares an array to read. Passing the same name to Store updates it in place.
func (k *Kernel) Load(name string) *Value {
	if !slices.Contains(k.Inputs, name) {
		k.Inputs = append(k.Inputs, name)
	}
	return k.Intern(Value{Op: OpInput, Name: name})
}

// LoadScalar declares one number for all elements. Values that depend only on
// scalars are hoisted out of the loop.
func (k *Kernel) LoadScalar(name string) *Value {
	if !slices.Contains(k.Scalars, name) {
		k.Scalars = append(k.Scalars, name)
	}
	return k.Intern(Value{Op: OpScalar, Name: name})
}

// NewSymbol returns a variable to differentiate by. No result may depend on its value.
func (k *Kernel) NewSymbol(name string) *Value { return k.Intern(Value{Op: OpSymbol, Name: name}) }

// Store declares an array to write. An element is read before it is written, so
// the caller may pass one array as both an input and an output.
func (k *Kernel) Store(name string, x Operand) {
	k.Stores = append(k.Stores, Result{Name: name, Value: k.materialize(x)})
}

// materialize gives a value that is only a load an instruction of its own, so
// that the load precedes every store.
func (k *Kernel) materialize(x Operand) *Value {
	v := k.ToValue(x)
	if loaded := RemoveOp([]*Value{v}, OpWithDerivative)[0]; loaded.IsLeaf() && !loaded.IsUniform() {
		return v.Max(v)
	}
	return v
}

// Accumulate declares an array to which x is added.
func (k *Kernel) Accumulate(name string, x Operand) { k.Store(name, k.Load(name).Add(x)) }

// ReduceSum declares a returned sum.
func (k *Kernel) ReduceSum(name string, v *Value) {
	k.Reductions = append(k.Reductions, Result{name, OpAdd, v})
}

// ReduceMax declares a returned maximum, which ignores NaN and is -Inf for no elements.
func (k *Kernel) ReduceMax(name string, v *Value) {
	k.Reductions = append(k.Reductions, Result{name, OpMax, v})
}

// GetNames returns the names of the results.
func GetNames(results []Result) (names []string) {
	for _, r := range results {
		names = append(names, r.Name)
	}
	return names
}

// GetArrayNames returns the written arrays, then the read-only ones.
func (k *Kernel) GetArrayNames() []string {
	names := GetNames(k.Stores)
	for _, name := range k.Inputs {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// GetRoots returns the stored values, then the reduced ones, without
// derivative annotations.
func (k *Kernel) GetRoots() (roots []*Value) {
	for _, r := range slices.Concat(k.Stores, k.Reductions) {
		roots = append(roots, r.Value)
	}
	return RemoveOp(roots, OpWithDerivative)
}
